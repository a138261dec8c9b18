"""Reads callgrind's dumps. They need --compress-strings=no and --compress-pos=no."""

import re
from dataclasses import dataclass
from pathlib import Path

FLAGS = ["-q", "--tool=callgrind", "--compress-strings=no", "--compress-pos=no"]


@dataclass
class Part:
    name: str
    instructions: int


def _is_measured(library: str) -> bool:
    """The benchmark, with our transport in it; or a library of UCX."""
    return "/bench/" in library or Path(library).name.startswith("libuc")


def _is_left_out(library: str, function: str) -> bool:
    # The first of these is where main is called from.
    return function.startswith(("__libc_start_main", "ibv_")) or Path(
        library
    ).name.startswith(("libibverbs.", "libfaultline_verbs."))


def read_part(dump: Path) -> Part:
    """What is measured, and all that it calls but libibverbs.

    This adds up, since callgrind's cost of a call into the drop-in is a little
    less than the costs of what is in it.
    """
    part = Part("", 0)
    library = ""
    callee_library = ""
    callee = ""
    in_call = False
    for line in dump.read_text(errors="replace").splitlines():
        if line.startswith("desc: Trigger: Client Request: "):
            part.name = line.rsplit(" ", 1)[1]
        elif line.startswith("ob="):
            library = line[3:]
        elif line.startswith("cob="):
            callee_library = line[4:]
        elif line.startswith("cfn="):
            callee = line[4:]
        elif line.startswith("calls="):
            in_call = True
        elif line[:1].isdigit():
            counts = not in_call or not (
                _is_measured(callee_library or library)
                or _is_left_out(callee_library, callee)
            )
            if counts and _is_measured(library):
                part.instructions += sum(map(int, line.split()[1:]))
            if in_call:
                callee_library = ""
            in_call = False
    return part


def read_total(dump: Path) -> int:
    text = dump.read_text(errors="replace")
    return int(re.findall(r"^totals: (\d+)$", text, re.MULTILINE)[0])
