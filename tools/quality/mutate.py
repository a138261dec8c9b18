#!/usr/bin/env python3
"""Makes mutants of the transport, and counts those that the matrices catch.

The mutants are chosen by seed from its error and teardown paths. All go into
one build of a copy of the tree, each behind a switch. Each is then run against
the matrices that reach it, the quickest first, until one fails.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from checkout import ROOT, bazel, copy_checkout, is_measured, tracked_files
from mutants import Mutant, find_mutants, with_switches

# Optimised, for speed, but with the transport's assertions.
BUILD_FLAGS = ["-c", "opt", "--per_file_copt=(^|/)transport[/:]@-UNDEBUG"]
RUN_FLAGS = ["--jobs=1", "--cell_timeout=3s"]
# Every other matrix runs only the sample that it runs in CI.
DEEP_MATRIX = "Transport.ConnectTransferTeardown/strict"


@dataclass
class MatrixTest:
    """One matrix on one profile."""

    program: list[str]
    name: str
    seconds: float = 0
    reaches: set[int] = field(default_factory=set)

    def run(self, environment: dict[str, str], timeout: float | None) -> str:
        """Returns how it failed, or nothing if it passed."""
        with subprocess.Popen(
            [*self.program, f"--gtest_filter={self.name}", *RUN_FLAGS],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=timeout)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return "timed out"
        if process.returncode == 0:
            return ""
        lines = output.decode(errors="replace").splitlines()
        findings = (line for line in lines if line.startswith("faultline: "))
        return next(findings, f"exit status {process.returncode}")


def all_mutants() -> list[Mutant]:
    # The verbs folder holds the recorder and names, which have no teardown.
    paths = tracked_files("transport/*.cc", ":!transport/verbs")
    return [
        mutant
        for path in filter(is_measured, paths)
        for mutant in find_mutants(path, (ROOT / path).read_text())
    ]


def copy_with_mutants(work: Path, chosen: list[Mutant]) -> None:
    copy_checkout(work)
    for path in {mutant.path for mutant in chosen}:
        numbered = [pair for pair in enumerate(chosen) if pair[1].path == path]
        (work / path).write_text(with_switches((ROOT / path).read_text(), numbered))


def build_matrices(work: Path, arguments: argparse.Namespace) -> Iterator[MatrixTest]:
    targets = arguments.targets
    query = f"attr(generator_function, fault_matrix_test, tests({targets}))"
    query += f" - attr(tags, manual, {targets})"
    rules = ElementTree.fromstring(bazel(work, "query", "--output=xml", query))
    bazel(work, "build", *BUILD_FLAGS, *(rule.attrib["name"] for rule in rules))
    for rule in rules:
        path = rule.attrib["name"].removeprefix("//").replace(":", "/")
        flags = [word.attrib["value"] for word in rule.iterfind("list[@name='args']/*")]
        program = [str(work / "bazel-bin" / path), *flags]
        wanted = f"--gtest_filter={arguments.filter}"
        command = [*program, "--gtest_list_tests", wanted]
        suite = ""
        for line in subprocess.check_output(command, text=True).splitlines():
            if not line.startswith(" "):
                suite = line
            elif "/" in line and "#" not in line:  # Plain tests do not count.
                name = suite + line.strip()
                yield MatrixTest(program, name)
                if arguments.deep and name == DEEP_MATRIX:
                    yield MatrixTest([*program, "--max_singles=100000"], name)
    bazel(work, "shutdown")


def measure(test: MatrixTest) -> None:
    with tempfile.TemporaryDirectory() as reached:
        start = time.monotonic()
        if failure := test.run({"MUTANTS_REACHED": reached}, None):
            sys.exit(f"{test.name} fails with no mutant on: {failure}")
        test.seconds = time.monotonic() - start
        test.reaches = {int(name) for name in os.listdir(reached)}


def catch(number: int, mutant: Mutant, tests: list[MatrixTest]) -> bool:
    reaching = [test for test in tests if number in test.reaches]
    for test in reaching:
        if failure := test.run({"MUTANT": str(number)}, 30 + 10 * test.seconds):
            print(f"caught    {mutant}\n  {test.name}: {failure[:160]}", flush=True)
            return True
    print(f"SURVIVED  {mutant}\n  reached by {len(reaching)} matrices", flush=True)
    return False


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=60, help="mutants to make")
    add("--seed", type=int, default=1, help="chooses them")
    add("--match", default="", help="a regular expression that they must match")
    add("--list", action="store_true", help="only print them")
    add("--jobs", type=int, default=os.cpu_count(), help="matrices run at once")
    add("--targets", default="//tests/matrices/...", help="a Bazel target pattern")
    add("--filter", default="*", help="a GoogleTest filter for the matrices")
    add(
        "--work",
        type=Path,
        default=Path.home() / ".cache/faultline/mutants",
        help="where the tree is copied; keeping it keeps Bazel's outputs",
    )
    add(
        "--deep",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also run the main matrix with no limit on its single faults",
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    possible = [each for each in all_mutants() if re.search(arguments.match, str(each))]
    if not possible:
        sys.exit(f"no mutant matches {arguments.match}; --list shows them")
    count = max(1, min(arguments.count, len(possible)))
    chosen = random.Random(arguments.seed).sample(possible, count)
    print(f"{count} of {len(possible)} possible mutants, by seed {arguments.seed}")
    if arguments.list:
        print(*chosen, sep="\n")
        return 0

    work = arguments.work.resolve()
    copy_with_mutants(work, chosen)
    tests = list(build_matrices(work, arguments))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(measure, tests))
        tests.sort(key=lambda test: test.seconds)
        caught = sum(pool.map(lambda i: catch(i, chosen[i], tests), range(count)))
    print(f"{len(tests)} matrices caught {caught} of {count} ({caught / count:.0%})")
    return 0


if __name__ == "__main__":
    sys.exit(main())
