"""check.py [PAGE]...: holds the README and docs/ to the product. See tools/dev docs."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from blocks import check_block
from pages import Mistake, read_page
from project import Project, load_project
from prose import prose_mistakes
from shell import Shell


def page_mistakes(project: Project, path: Path) -> Iterator[str]:
    try:
        page = read_page(path)
    except Mistake as mistake:
        yield f"{path}: {mistake}"
        return
    for line, message in prose_mistakes(project, page):
        yield f"{path}:{line}: {message}"
    # .bazelignore keeps this folder out of //...
    scratch = project.root / ".scratch"
    scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        shell = Shell(project.root, Path(folder))
        for block in page.blocks:
            try:
                check_block(project, shell, block)
            except Mistake as mistake:
                yield f"{path}:{block.line}: {mistake}"


def main() -> int:
    paths = [Path(name) for name in sys.argv[1:]]
    paths = paths or [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
    for path in paths:
        if not path.is_file():
            print(f"docs: there is no page {path}", file=sys.stderr)
            return 2
    project = load_project(Path.cwd())
    mistakes = 0
    for path in paths:
        for message in page_mistakes(project, path):
            print(message, file=sys.stderr)
            mistakes += 1
    print(f"docs: {len(paths)} pages, {mistakes} mistakes")
    return 1 if mistakes else 0


if __name__ == "__main__":
    sys.exit(main())
