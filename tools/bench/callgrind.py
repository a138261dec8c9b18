"""Reads callgrind's dumps, leaving out the verbs library."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class Part:
    name: str
    instructions: int


def _is_verbs(library: str) -> bool:
    return Path(library).name.startswith(("libibverbs.", "libfaultline_verbs."))


def read_part(dump: Path) -> Part:
    """Needs --compress-strings=no and --compress-pos=no.

    Calls into libibverbs are left out whole, with whatever they call in turn.
    """
    name = ""
    total = 0
    left_out = 0
    library = ""
    callee_library = ""
    in_call = False
    for line in dump.read_text(errors="replace").splitlines():
        if line.startswith("desc: Trigger: Client Request: "):
            name = line.rsplit(" ", 1)[1]
        elif line.startswith("ob="):
            library = line[3:]
        elif line.startswith("cob="):
            callee_library = line[4:]
        elif line.startswith("calls="):
            in_call = True
        elif line[:1].isdigit():
            fields = line.split()
            cost = int(fields[1]) if len(fields) > 1 else 0
            if not in_call:
                total += cost
            elif _is_verbs(callee_library) and not _is_verbs(library):
                left_out += cost
            if in_call:
                callee_library = ""
            in_call = False
    return Part(name, total - left_out)
