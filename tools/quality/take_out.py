#!/usr/bin/env python3
"""Takes out each safeguard of the promises, and expects generated workloads to fail.

All go into one build of a copy of the tree, each behind a switch. That build has
no assertions, so it is the model or the simulator that must notice.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from checkout import ROOT, bazel, copy_checkout
from mutants import SWITCH
from safeguards import SAFEGUARDS, Safeguard

TARGET = "tests/workloads:matrix_test"
FIRST_ROUND = 250


def with_switches() -> dict[str, str]:
    """The text of each file that has a safeguard, with each behind a switch."""
    texts: dict[str, str] = {}
    for number, safeguard in enumerate(SAFEGUARDS):
        for edit in safeguard.edits:
            text = texts.get(edit.path) or (ROOT / edit.path).read_text()
            found = list(
                re.finditer(r"\s+".join(map(re.escape, edit.old.split())), text)
            )
            if len(found) != 1:
                sys.exit(
                    f"{safeguard.name}: {edit.path} has `{edit.old}` {len(found)} times"
                )
            new = edit.new.replace("OFF", f"::MutantIsOn<{number}>()")
            new = new.replace("SAME", found[0][0])
            texts[edit.path] = text[: found[0].start()] + new + text[found[0].end() :]
    return {path: SWITCH + text for path, text in texts.items()}


def search(program: Path, taken_out: Safeguard | None, most: int) -> tuple[int, str]:
    """Searches ever more workloads. Returns how many, and the first finding."""
    number = "" if taken_out is None else str(SAFEGUARDS.index(taken_out))
    done = 0
    while done < most:
        count = min(max(done, FIRST_ROUND), 8 * FIRST_ROUND, most - done)
        flags = [f"--first_seed={done + 1}", f"--seeds={count}", "--shrink_runs=0"]
        result = subprocess.run(
            [
                program,
                "--gtest_filter=*/strict",
                "--depth=1",
                "--max_singles=0",
                *flags,
            ],
            env=os.environ | {"MUTANT": number},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        done += count
        if result.returncode != 0:
            lines = result.stdout.splitlines()
            findings = [line for line in lines if line.startswith("faultline: ")]
            if not findings:
                sys.exit(f"the search failed with no finding:\n{result.stdout}")
            return done, findings[0].removeprefix("faultline: ")
    return done, ""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--match", default="", help="a regular expression for the safeguards' names")
    add("--workloads", type=int, default=16000, help="the most to try for each")
    add("--list", action="store_true", help="only check that each applies, and list it")
    add(
        "--control",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="first check that those workloads pass with nothing taken out",
    )
    add(
        "--work",
        type=Path,
        default=Path.home() / ".cache/faultline/safeguards",
        help="where the tree is copied; keeping it keeps Bazel's outputs",
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    texts = with_switches()
    chosen = [each for each in SAFEGUARDS if re.search(arguments.match, each.name)]
    if not chosen:
        sys.exit(f"no safeguard matches {arguments.match}; --list shows them")
    if arguments.list:
        print(*(f"promise {each.promise}: {each.name}" for each in chosen), sep="\n")
        return 0

    work = arguments.work.resolve()
    copy_checkout(work)
    for path, text in texts.items():
        (work / path).write_text(text)
    bazel(work, "build", "-c", "opt", f"//{TARGET}")
    program = work / "bazel-bin" / TARGET.replace(":", "/")
    if arguments.control and (finding := search(program, None, arguments.workloads)[1]):
        sys.exit(f"the search fails with nothing taken out: {finding}")
    missed = 0
    for each in chosen:
        count, finding = search(program, each, arguments.workloads)
        missed += not finding
        verdict = "noticed within" if finding else "NOT NOTICED in"
        print(f"promise {each.promise}: {each.name}: {verdict} {count} workloads")
        print(f"  {finding[:150]}", flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} were noticed")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
