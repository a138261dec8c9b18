"""The checkout that these scripts measure."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# No simulated run reaches these: they are the hardware and socket code, and
# what only tests use.
NOT_SIMULATED = re.compile(
    r"transport/(testing/|verbs/(hardware|mock_|test_)|platform/(real_|socket_|backend))|_test\.cc$"
)


def tracked_files(*patterns: str) -> list[str]:
    """The files that git knows or would add, from the top of the checkout."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output([*command, *patterns], cwd=ROOT, text=True)
    return sorted(name for name in names.splitlines() if (ROOT / name).is_file())


def copy_checkout(work: Path) -> None:
    """Copies those files, and the user's Bazel settings, to `work`."""
    if work == ROOT or ROOT in work.parents:
        sys.exit("--work must be outside the checkout")
    for name in [*tracked_files(), "user.bazelrc"]:
        if (ROOT / name).exists():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, work / name)


def is_measured(path: str) -> bool:
    """Whether `path` is transport code that runs on the simulator."""
    return path.startswith("transport/") and not NOT_SIMULATED.search(path)


def bazel(workspace: Path, *words: str) -> str:
    """Runs Bazel in `workspace`, and returns its standard output."""
    return subprocess.check_output(["tools/bazel", *words], cwd=workspace, text=True)
