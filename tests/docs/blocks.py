"""Checks one fenced block. docs/contributing.md lists the kinds and their notes."""

import re

from pages import Block, Mistake
from project import Project
from shell import Shell, compare

_NOTES = {"exit", "from", "isolated", "not run", "numbers vary", "output of", "setup"}

# What must accept a block in one of Faultline's own formats.
_READERS = {
    "plan": "faultline check block",
    "profile": "faultline run --device=./block -- true",
    "json": "faultline report block",
}


def _without_layout(code: str) -> str:
    return re.sub(r"\s+", "", code.replace("@faultline//", "//"))


def _check_excerpt(project: Project, block: Block) -> None:
    name = block.notes["from"]
    if name not in project.built_files:
        raise Mistake(f"CI builds no file {name}")
    source = _without_layout((project.root / name).read_text())
    text = block.text
    if block.language == "text":
        # A message that a test expects, perhaps as several string literals.
        source = source.replace('""', "").replace("\\n", "")
    position = 0
    for piece in re.split(r"(?:(?://|#) )?\.\.\.", text):
        position = source.find(_without_layout(piece), position)
        if position < 0:
            raise Mistake(f"{name} does not have this:\n{piece}")
        position += len(_without_layout(piece))


def _commands(block: Block) -> list[tuple[str, list[str]]]:
    """Those of a console block, each with the output that is shown for it."""
    commands: list[tuple[str, list[str]]] = []
    for line in block.lines:
        if commands and commands[-1][0].endswith("\\"):
            commands[-1] = (commands[-1][0] + "\n" + line, [])
        elif line.startswith("$ "):
            commands.append((line[2:], []))
        elif commands:
            commands[-1][1].append(line)
        else:
            raise Mistake("a console block starts with `$ COMMAND`")
    return commands


def _run(shell: Shell, block: Block) -> None:
    statuses = [int(word) for word in block.notes.get("exit", "").split()]
    isolated = "isolated" in block.notes
    if block.language == "sh":
        shell.run(block.text, statuses[0] if statuses else 0, isolated)
        return
    if block.language == "console":
        commands = _commands(block)
    else:
        commands = [(block.notes["output of"], ["...", *block.lines, "..."])]
    statuses = statuses or [0] * len(commands)
    if len(statuses) != len(commands):
        raise Mistake("`exit` needs one status for each command")
    for (command, shown), status in zip(commands, statuses):
        shows_file = re.fullmatch(r"cat ([\w.]+)", command)
        if shows_file and not (shell.folder / shows_file[1]).exists():
            (shell.folder / shows_file[1]).write_text("\n".join([*shown, ""]))
        output = shell.run(command, status, isolated)
        compare(shown, output, "numbers vary" in block.notes)


def check_block(project: Project, shell: Shell, block: Block) -> None:
    if unknown := set(block.notes) - _NOTES:
        raise Mistake(f"unknown note: {', '.join(sorted(unknown))}")
    if "setup" in block.notes:
        shell.run(block.notes["setup"])
    if "not run" in block.notes:
        if not block.notes["not run"]:
            raise Mistake("say why it is not run")
    elif "from" in block.notes:
        _check_excerpt(project, block)
    elif block.language in _READERS:
        (shell.folder / "block").write_text(block.text)
        shell.run(_READERS[block.language])
    elif block.language in ("sh", "console") or "output of" in block.notes:
        _run(shell, block)
    else:
        raise Mistake("nothing checks this block; see docs/contributing.md#the-manual")
