"""Runs a page's commands, and compares what they print with what it shows."""

import os
import re
import signal
import subprocess
from pathlib import Path

from pages import Mistake
from project import TOOL

_PATIENCE_SECONDS = 600


class Shell:
    """A folder that looks like the top of the checkout, with the tool on PATH.

    Bazel works in it only if it is inside the checkout.
    """

    def __init__(self, root: Path, folder: Path) -> None:
        self.folder = folder
        for name in ["bazel-bin", "examples", "tests"]:
            (folder / name).symlink_to(root / name)
        programs = folder / "bin"
        programs.mkdir()
        (programs / "faultline").symlink_to(root / TOOL)
        (programs / "bazel").write_text('#!/bin/sh\nexec "$CHECKOUT/tools/bazel" "$@"')
        (programs / "bazel").chmod(0o755)
        self._environment = os.environ | {
            "CHECKOUT": str(root),
            "PATH": f"{programs}:{os.environ['PATH']}",
        }

    def run(self, script: str, status: int = 0, isolated: bool = False) -> str:
        """Returns both streams. `isolated` leaves it only a loopback of its own."""
        prefix = ["unshare", "--map-root-user", "--net"] if isolated else []
        prelude = "ulimit -c 0; " + ("ip link set lo up; " if isolated else "")
        with subprocess.Popen(
            [*prefix, "bash", "-eo", "pipefail", "-c", prelude + script],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output: str = process.communicate(timeout=_PATIENCE_SECONDS)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Mistake(f"`{script.strip()}` did not end") from None
        if process.returncode != status:
            raise Mistake(
                f"`{script.strip()}` exits with {process.returncode}, not {status}:\n{output}"
            )
        return output


def _pattern(line: str, numbers_vary: bool) -> str:
    if line == "...":
        return r"(?:.*\n)*?"
    return ".*".join(map(re.escape, _plain(line, numbers_vary).split("..."))) + r"\n"


def _plain(line: str, numbers_vary: bool) -> str:
    if not numbers_vary:
        return line.rstrip()
    # A table shows zero as a dash, and its columns move.
    number = r"\d+(?:\.\d+)?(?:[mun]?s\b)?|(?<= )-(?= |$)"
    return " ".join(re.sub(number, "0", line).split())


def compare(shown: list[str], output: str, numbers_vary: bool) -> None:
    """`...` stands for any lines, or inside a line for any text."""
    printed = "".join(_plain(line, numbers_vary) + "\n" for line in output.splitlines())
    pattern = ""
    for line in shown:
        pattern += _pattern(line, numbers_vary)
        if not re.match(pattern, printed):
            raise Mistake(f"the output lacks `{line}` at that place. It is:\n{output}")
    if not re.fullmatch(pattern, printed):
        raise Mistake(f"the output goes on beyond what is shown. It is:\n{output}")
