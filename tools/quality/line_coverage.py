#!/usr/bin/env python3
"""Measures the line coverage of `transport` from the simulator alone.

Only the transport is compiled again, with gcov's counters. Its hardware and
socket code is left out of the figure.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from checkout import ROOT, bazel, is_measured, tracked_files

TARGET_SHARE = 0.95
# The tests that run the transport on the simulator, in their own process.
DEFAULT_TARGETS = [
    f"//tests/{folder}/..."
    for folder in (
        "field",
        "group",
        "incident",
        "matrices",
        "promises",
        "transport",
        "workloads",
    )
]

# For each file, whether each line with code ran.
Lines = dict[str, dict[int, bool]]


def run_tests(targets: list[str], counts: Path) -> None:
    # The compiler's notes are no output that Bazel knows of. A sandbox would
    # drop them and a cache would skip them; the define defeats the cache.
    options = f"--coverage,-fprofile-update=atomic,-DCOVERAGE_RUN={time.time_ns()}"
    bazel(
        ROOT,
        "test",
        "--spawn_strategy=local",
        f"--per_file_copt=(^|/)transport/.*,-_test@{options}",
        # Worker processes end with _exit, and so write their counts by hand.
        "--linkopt=--coverage",
        "--linkopt=-Wl,--undefined=__gcov_dump",
        f"--test_env=GCOV_PREFIX={counts}",
        "--test_timeout=3600",
        "--build_tests_only",
        "--",
        *targets,
    )


def read_lines(counts: Path) -> Lines:
    objects = (ROOT / "bazel-bin").resolve()
    data = {str(path).rsplit("/bin/", 1)[1]: path for path in counts.rglob("*.gcda")}
    sources = set(tracked_files("transport"))
    lines: Lines = defaultdict(dict)
    for notes in objects.glob("transport/**/*.gcno"):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(notes, Path(folder, "unit.gcno"))
            # With no data, gcov takes every line as not run.
            if ran := data.get(str(notes.relative_to(objects).with_suffix(".gcda"))):
                shutil.copy(ran, Path(folder, "unit.gcda"))
            command = ["gcov", "--json-format", "--stdout", "unit.gcno"]
            report = subprocess.run(
                command, cwd=folder, capture_output=True, check=True
            )
        notes.unlink()  # So that a later run cannot take it for its own.
        for file in json.loads(report.stdout)["files"]:
            path = file["file"].removeprefix("./")
            if path in sources and is_measured(path):
                for line in file["lines"]:
                    known = lines[path].get(line["line_number"], False)
                    lines[path][line["line_number"]] = known or line["count"] > 0
    return lines


def missed_ranges(lines: dict[int, bool]) -> str:
    ranges = []
    for ran, group in groupby(sorted(lines), key=lines.__getitem__):
        first, *rest = group
        if not ran:
            ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return " ".join(ranges)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "targets", nargs="*", default=DEFAULT_TARGETS, help="the tests to run"
    )
    with tempfile.TemporaryDirectory() as counts:
        run_tests(parser.parse_args().targets, Path(counts))
        files = read_lines(Path(counts))
    if not files:
        sys.exit("these tests link none of the transport")

    for path, lines in sorted(files.items()):
        share = sum(lines.values()) / len(lines)
        print(f"{share:6.1%} {len(lines):4} {path} {missed_ranges(lines)}".rstrip())
    unlinked = [
        path
        for path in tracked_files("transport/*.cc")
        if is_measured(path) and path not in files
    ]
    for path in unlinked:
        print(f"{'-':>6} {'-':>4} {path} is in none of these tests")
    ran = sum(sum(lines.values()) for lines in files.values())
    total = sum(len(lines) for lines in files.values())
    print(f"{ran} of {total} lines ran ({ran / total:.1%})")
    return 0 if ran >= TARGET_SHARE * total and not unlinked else 1


if __name__ == "__main__":
    sys.exit(main())
