#!/usr/bin/python3
"""round_trip.py COMMAND...: sweeps the command, gives each different output to
`faultline from-log`, and runs the plan that results. Fails if from-log was sure
of a plan under which the command does not print the same message."""

import collections
import pathlib
import re
import subprocess
import sys
import tempfile

FAULTLINE = "./faultline"
MOST_CELLS = 100
# Each cell keeps its output under the checksum of its plan.
KEEP = 'exec >"$0/$(cksum <"$FAULTLINE_RUN/plan")" 2>&1; exec "$@"'


def wording(line: str) -> str:
    """The line without what differs from run to run, or from host to host."""
    if line.startswith("./pair: "):  # The shell's, when a process is killed.
        return ""
    # UCX calls its second thread "a".
    line = re.sub(r"\b(client|server)\b|(?<=:)a(?=:\d)", "", line)
    words = re.split(r"[\s:,=()\[\]]+", line)
    return " ".join(word for word in words if not re.search(r"\d", word)).strip()


def faultline(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [FAULTLINE, *words],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def output_under(plan: pathlib.Path, command: list[str]) -> str:
    """The command's own output, and not what `run` says of it."""
    output = plan.with_name("output")
    flags = ["--deterministic", "--timeout=3s", f"--plan={plan}"]
    faultline(
        "run", *flags, "--", "sh", "-c", 'exec "$@" >"$0" 2>&1', str(output), *command
    )
    return output.read_text(errors="replace")


def wordings(text: str) -> list[str]:
    return [wording(line) for line in text.splitlines()]


def judge(log: pathlib.Path, complaint: str, command: list[str]) -> str:
    plan = log.with_name("plan")
    written = faultline("from-log", str(log))
    if written.returncode == 1:
        return "could not tell, and wrote no plan"
    plan.write_text(written.stdout)
    if complaint in wordings(output_under(plan, command)):
        return "same message"
    if "cannot tell" not in written.stderr and "is missing" not in written.stderr:
        print(f"wrong for '{complaint}':\n{written.stdout}")
        return "wrong"
    tried = faultline("from-log", "--try", "--timeout=1s", str(log), "--", *command)
    plan.write_text(tried.stdout)
    if tried.stdout and complaint in wordings(output_under(plan, command)):
        return "could not tell, but same message after --try"
    return "could not tell"


def main(command: list[str]) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "empty").write_text("")
        usual = {"", *wordings(output_under(folder / "empty", command))}
        flags = ["--deterministic", "--timeout=2s", "--seeds=0"]
        flags.append(f"--max-cells={MOST_CELLS}")
        sweep = faultline("sweep", *flags, "--", "sh", "-c", KEEP, name, *command)
        logs: dict[tuple[str, ...], pathlib.Path] = {}
        for log in sorted(folder.iterdir()):
            lines = wordings(log.read_text(errors="replace"))
            if news := tuple(dict.fromkeys(x for x in lines if x not in usual)):
                logs.setdefault(news, log)
        counts = collections.Counter(
            judge(log, news[0], command) for news, log in logs.items()
        )
    if not counts:
        print(f"the sweep brought no complaint:\n{sweep.stderr}")
    print("; ".join(f"{verdict}: {n}" for verdict, n in sorted(counts.items())))
    return int(not counts or counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
