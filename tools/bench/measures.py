"""Times the simulator and its peers. Each function gives a sample for each repeat."""

import json
import os
import re
import subprocess
from pathlib import Path

BIN = Path("bazel-bin/tools")
FAULTLINE = str(BIN / "faultline")
RUN = [FAULTLINE, "run", "--"]
REPEATS = 5
# Stock servers bind the wildcard address, so a pair runs in a network namespace.
PAIR = """ip link set lo up
"$@" >/dev/null & server=$!
until [ -n "$(ss -Hltn)" ]; do kill -0 $server || exit 1; sleep 0.05; done
"$@" 127.0.0.1 && wait $server"""
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net"]


class MeasureError(Exception):
    pass


def output_of(command: list[str], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    if done.returncode != 0:
        raise MeasureError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def loop_seconds(*names: str, repeats: int = REPEATS) -> dict[str, list[float]]:
    """Seconds an iteration of each loop of loops.cc, with repeats interleaved."""
    report = output_of(
        [
            str(BIN / "bench/loops"),
            f"--benchmark_filter=^({'|'.join(names)})(/real_time)?$",
            f"--benchmark_repetitions={repeats}",
            "--benchmark_enable_random_interleaving",
            "--benchmark_min_time=0.2",
            "--benchmark_format=json",
        ]
    )
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for row in json.loads(report)["benchmarks"]:
        if row["run_type"] == "iteration":
            name = row["name"].removesuffix("/real_time")
            seconds[name].append(row["real_time"] * 1e-9)
    return seconds


def ucx_messages_a_second(
    transport: str, size: int, count: int, repeats: int = REPEATS
) -> list[float]:
    test = ["ucx_perftest", "-t", "tag_bw", "-s", str(size), "-n", str(count), "-f"]
    test += ["-w", str(count // 10)]
    if transport == "self":
        command = [*test, "-l"]
    else:
        command = [*PRIVATE_NETWORK, "sh", "-c", PAIR, "sh", *test]
    env = {"UCX_TLS": transport}
    return [float(output_of(command, env).split()[-1]) for _ in range(repeats)]


def write_bw_messages_a_second(printed: str, size: int) -> float:
    row = re.search(rf"^\s*{size}\s.*\s([\d.]+)\s*$", printed, re.MULTILINE)
    if not row:
        raise MeasureError(f"ib_write_bw printed no result:\n{printed}")
    return float(row[1]) * 1e6


def write_bw(size: int, count: int) -> list[str]:
    test = ["ib_write_bw", "-F", "-x", "1", "-s", str(size), "-n", str(count)]
    return ["sh", "-c", PAIR, "sh", *test]


def dropin_messages_a_second(size: int, count: int) -> list[float]:
    command = [*PRIVATE_NETWORK, *RUN, *write_bw(size, count)]
    return [
        write_bw_messages_a_second(output_of(command), size) for _ in range(REPEATS)
    ]


def softroce_ratio() -> list[float]:
    """Our puts against ib_write_bw's, at 64 KiB with 128 in flight, in one guest."""
    size = 65536
    rank = f"PMI_SIZE=2 {BIN / 'multinode'} --pattern=broadcast --method=rma"
    rank += f" --bytes={size} --window=128 --rounds=4"
    script = f'"$@" && {{ PMI_RANK=1 {rank} & PMI_RANK=0 {rank} && wait $!; }}'
    guest = ["tools/interop/softroce-vm", "sh", "-c", script, "sh"]
    printed = output_of([*guest, *write_bw(size, 512)])
    ours = re.search(r"^broadcast .* ([\d.]+)$", printed, re.MULTILINE)
    if not ours:
        raise MeasureError(f"multinode printed no result:\n{printed}")
    return [float(ours[1]) * 1e6 / size / write_bw_messages_a_second(printed, size)]


def capacity(key: str) -> list[float]:
    return [float(output_of([str(BIN / "bench/capacity"), key]))]
