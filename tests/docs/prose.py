"""Checks a page's links, and the labels, files, commands and flags that it names."""

import re
from collections.abc import Iterator
from pathlib import Path

from pages import Page, read_page
from project import Project

_IN_CHECKOUT = (
    r"(?:docs|examples|faults|tests|text|tools|transport|verbs_sim)/[\w./{},*-]*"
)


def _anchors(path: Path) -> set[str]:
    titles = [line for _, line in read_page(path).prose if re.match("#+ ", line)]
    return {
        re.sub(r"[^\w -]", "", title).strip().lower().replace(" ", "-")
        for title in titles
    }


def _link_mistakes(page: Page, target: str) -> Iterator[str]:
    if re.match("https?://", target):
        return
    name, _, anchor = target.partition("#")
    path = page.path.parent / name if name else page.path
    if not path.exists():
        yield f"the link to {target} leads nowhere"
    elif anchor and anchor not in _anchors(path):
        yield f"{path.name} has no heading for #{anchor}"


def _expand_braces(word: str) -> list[str]:
    braces = re.fullmatch(r"(.*?)\{(.*?)\}(.*)", word)
    if not braces:
        return [word]
    before, choices, after = braces.groups()
    return [
        expanded
        for choice in choices.split(",")
        for expanded in _expand_braces(before + choice + after)
    ]


def _code_mistakes(project: Project, code: str) -> Iterator[str]:
    for package, name in re.findall(r"(?<![\w:])//([\w/]+)(?::([\w.]+))?", code):
        label = f"//{package}:{name or package.split('/')[-1]}"
        if label not in project.labels:
            yield f"there is no target {label}"
    for word in re.findall(rf"(?:^| )(?:faultline/)?({_IN_CHECKOUT})", code):
        for path in _expand_braces(word):
            if not any(project.root.glob(path)):
                yield f"there is no file {path}"
    for command in re.findall(r"tools/dev ([a-z-]+)", code):
        if command not in project.dev_commands:
            yield f"tools/dev has no command {command}"
    if call := re.search(r"(?:^|[ /])faultline ([a-z][a-z-]*)(.*?)(?: -- |$)", code):
        if call[1] not in project.flags:
            yield f"faultline has no command {call[1]}"
            return
        for flag in set(re.findall(r"--[a-z-]+", call[2])) - project.flags[call[1]]:
            yield f"faultline {call[1]} has no flag {flag}"


def prose_mistakes(project: Project, page: Page) -> Iterator[tuple[int, str]]:
    """Each with its line."""
    text = "\n".join(line for _, line in page.prose)

    def line_of(found: re.Match[str]) -> int:
        return page.prose[text.count("\n", 0, found.start())][0]

    for link in re.finditer(r"\]\(([^)\s]+)\)", text):
        for mistake in _link_mistakes(page, link[1]):
            yield line_of(link), mistake
    for code in re.finditer(r"`([^`]+)`", text):
        for mistake in _code_mistakes(project, code[1].replace("\n", " ")):
            yield line_of(code), mistake
    for indented in re.finditer(r"(?<=\n\n)(?:    |\t)", text):
        yield line_of(indented), "fence this block, so that it is checked"
