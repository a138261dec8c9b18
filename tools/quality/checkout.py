"""The checkout that these scripts measure."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# No simulated run reaches these: they are the hardware and socket code, and
# what only tests use.
NOT_SIMULATED = re.compile(
    r"transport/(verbs/(hardware|mock_|test_)|platform/(real_|socket_|backend))|_test\.cc$"
)


def tracked_files(*patterns: str) -> list[str]:
    """The files that git knows or would add, from the top of the checkout."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output([*command, *patterns], cwd=ROOT, text=True)
    return sorted(name for name in names.splitlines() if (ROOT / name).is_file())


def is_measured(path: str) -> bool:
    """Whether `path` is transport code that runs on the simulator."""
    return path.startswith("transport/") and not NOT_SIMULATED.search(path)


def bazel(workspace: Path, *words: str) -> str:
    """Runs Bazel in `workspace`, and returns its standard output."""
    return subprocess.check_output(["tools/bazel", *words], cwd=workspace, text=True)
