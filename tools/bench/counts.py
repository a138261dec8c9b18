"""Counts instructions, under callgrind."""

import os
import re
import tempfile
from functools import cache
from pathlib import Path

import callgrind
from measures import BIN, FAULTLINE, output_of

UCX_ON_VERBS = {
    "UCX_TLS": "rc_verbs,ud_verbs",
    "UCX_NET_DEVICES": "sim0:1",
    "UCX_IB_GID_INDEX": "1",
    "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
    "UCX_MEMTYPE_CACHE": "n",
    # By its own estimates for this device, UCX would copy the large payloads.
    "UCX_ZCOPY_THRESH": "8k",
    "UCX_RNDV_THRESH": "64k",
    # Before 1.16, only with this does it use the memory handle that it is given.
    "UCX_PROTO_ENABLE": "y",
    "UCX_MEM_EVENTS": "n",
}

Counts = dict[str, float]


def each_part(program: list[str], settings: dict[str, str]) -> tuple[Counts, str]:
    """Instructions an operation for each part of counted.h, and what was printed."""
    with tempfile.TemporaryDirectory() as folder:
        printed = output_of(
            [
                *[FAULTLINE, "run", "--deterministic", "--", "env"],
                *[f"{name}={value}" for name, value in settings.items()],
                *["valgrind", *callgrind.FLAGS, "--collect-atstart=no"],
                f"--callgrind-out-file={folder}/dump",
                str(BIN / "bench" / program[0]),
                *program[1:],
            ]
        )
        parts = [callgrind.read_part(dump) for dump in Path(folder).iterdir()]
    cost = {part.name: part.instructions for part in parts}
    operations = re.findall(r"^(\w+) (\d+)$", printed, re.MULTILINE)
    return {name: cost[name] / int(count) for name, count in operations}, printed


@cache
def ours(*arguments: str) -> Counts:
    return each_part(["count_transport", *arguments], {})[0]


@cache
def bare_verbs() -> Counts:
    return each_part(["count_verbs"], {})[0]


@cache
def ucx() -> dict[str, Counts]:
    """For each release: Debian's, with each set of protocols, and conda-forge's."""
    found: dict[str, Counts] = {}
    variants: list[dict[str, str]] = [
        {"UCX_PROTO_ENABLE": "n"},
        {},
        {"LD_LIBRARY_PATH": os.environ["CURRENT_LIBRARIES"]},
    ]
    for settings in variants:
        counts, printed = each_part(["count_ucx"], UCX_ON_VERBS | settings)
        known = found.setdefault(re.findall(r"version (\S+)", printed)[0], counts)
        known.update({part: min(known[part], counts[part]) for part in counts})
    return found


def total(command: list[str], *flags: str) -> tuple[int, str]:
    """The instructions of the command's own process, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", *callgrind.FLAGS, *flags]
        printed = output_of(
            [*valgrind, f"--callgrind-out-file={folder}/%p", *command],
        )
        first = min(Path(folder).iterdir(), key=lambda dump: int(dump.name))
        return callgrind.read_total(first), printed


def in_one_process(work: str, size: int) -> float:
    growth = [str(BIN / "bench/growth"), work, str(size)]
    instructions, printed = total(growth, "--collect-atstart=no")
    return instructions / int(printed)


def reg_mr_under_run(mappings: int) -> float:
    calls = 1000
    growth = [FAULTLINE, "run", "--", str(BIN / "bench/growth"), "mappings"]
    many, few = (total([*growth, str(mappings), str(n)])[0] for n in (calls, 0))
    return (many - few) / calls


def chained_at_under_run(rules: int) -> float:
    """Each rule waits for the one before it. `run` fails unless all have fired."""

    def chain(length: int) -> int:
        lines = ["faultline-plan 1", "m0: open_device nth=1 -> pass"]
        for i in range(length):
            lines.append(f"m{i + 1}: at m{i}+1us -> port_{'up' if i % 2 else 'down'}")
        with tempfile.NamedTemporaryFile("w") as plan:
            print(*lines, sep="\n", file=plan, flush=True)
            run = [FAULTLINE, "run", f"--plan={plan.name}", "--"]
            return total([*run, "ibv_devinfo"])[0]

    return (chain(rules) - chain(0)) / rules
