"""Splits a Markdown page into its prose and its fenced blocks."""

import re
from dataclasses import dataclass, field
from pathlib import Path


class Mistake(Exception):
    """Something that a page says, and that is not so."""


@dataclass
class Block:
    line: int
    language: str
    # From the `<!-- KEY: VALUE -->` lines just above it.
    notes: dict[str, str]
    lines: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(line + "\n" for line in self.lines)


@dataclass
class Page:
    path: Path
    prose: list[tuple[int, str]] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)


def read_page(path: Path) -> Page:
    page = Page(path)
    notes: dict[str, str] = {}
    block: Block | None = None
    for number, line in enumerate(path.read_text().splitlines(), 1):
        fence = re.fullmatch(r"\s*(?:```|~~~)+\s*(.*)", line)
        if block is not None:
            if fence:
                block = None
            else:
                block.lines.append(line)
        elif fence:
            block = Block(number, fence[1], notes)
            page.blocks.append(block)
            notes = {}
        elif note := re.fullmatch(r"<!-- ([a-z ]+)(?:: (.*))? -->", line):
            notes[note[1]] = note[2] or ""
        elif notes:
            raise Mistake(f"line {number}: a note must be just above its block")
        else:
            page.prose.append((number, line))
    if block is not None:
        raise Mistake(f"line {block.line}: this block never ends")
    return page
