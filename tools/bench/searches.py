"""Times sweeps and deterministic runs, and weighs `report`."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from measures import (
    BIN,
    FAULTLINE,
    PRIVATE_NETWORK,
    REPEATS,
    MeasureError,
    output_of,
)

PAIR = "tests/interop/stock/pair"
PAIRS = {
    "ib_send_lat": [PAIR, "ib_send_lat -F -x 1 -n 10000"],
    "rping": [PAIR, "rping -s -C 1000", "rping -c -a 127.0.0.1 -C 1000"],
}


def seconds_a_cell(*mode: str) -> float:
    """Of a whole sweep of two_qps.c. Each of these faults makes it give up."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        sweep = [FAULTLINE, "sweep", "--jobs=1", "--seeds=0", f"--json={results}"]
        sweep += ["--kinds=call-error,completion-error", "--"]
        start = time.monotonic()
        done = subprocess.run(
            [*sweep, str(BIN / "bench/two_qps"), *mode],
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.monotonic() - start
        cells = json.loads(results.read_text())["cells"] if results.exists() else {}
    wanted = "findings" if mode == ("hang",) else "failed_cleanly"
    if not cells or cells[wanted] != cells["total"]:
        raise MeasureError(f"the sweep went wrong:\n{done.stdout}{done.stderr}")
    return seconds / int(cells["total"])


def seconds_under_run(pair: list[str], *flags: str) -> float:
    loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    start = time.monotonic()
    output_of([*PRIVATE_NETWORK, *loopback, FAULTLINE, "run", *flags, "--", *pair])
    return time.monotonic() - start


def in_turns(pair: list[str]) -> tuple[list[float], list[float]]:
    """The seconds of deterministic runs, and of plain ones."""
    runs = [
        (seconds_under_run(pair, "--deterministic"), seconds_under_run(pair))
        for _ in range(REPEATS)
    ]
    return [run[0] for run in runs], [run[1] for run in runs]


def report_memory() -> tuple[float, float]:
    """The peak bytes of `report`, and those of its trace: rping's, 20,000 times."""
    pair = [PAIR, "rping -s -C 20000", "rping -c -a 127.0.0.1 -C 20000"]
    with tempfile.TemporaryDirectory() as folder:
        trace, peak = Path(folder, "trace"), Path(folder, "peak")
        seconds_under_run(pair, f"--trace={trace}")
        gnu_time = ["time", "--format=%M", f"--output={peak}"]
        output_of([*gnu_time, FAULTLINE, "report", str(trace)])
        return float(peak.read_text()) * 1024, trace.stat().st_size
