"""The figures of docs/performance.md: what each compares, and its target."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

import counts
import measures
import searches


@dataclass
class Figure:
    key: str
    samples: Callable[[], list[float]]
    at_most: float | None = None
    at_least: float | None = None

    def verdict(self, value: float) -> str:
        if self.at_most is not None:
            return f"at most {self.at_most:g}" + ", missed" * (value > self.at_most)
        if self.at_least is not None:
            return f"at least {self.at_least:g}" + ", missed" * (value < self.at_least)
        return ""


def note(text: str) -> None:
    print(f"  {text}", file=sys.stderr)


def ratios(top: list[float], bottom: list[float]) -> list[float]:
    note(f"{median(top):.4g} against {median(bottom):.4g}")
    return [one / other for one, other in zip(top, bottom, strict=True)]


def time_ratio(top: str, bottom: str) -> list[float]:
    seconds = measures.loop_seconds(top, bottom)
    return ratios(seconds[top], seconds[bottom])


def instructions(part: str) -> list[float]:
    peers = {f"UCX {name}": found[part] for name, found in counts.ucx().items()}
    row = {
        "ours": counts.ours()[part],
        **peers,
        "bare verbs": counts.bare_verbs()[part],
    }
    note(", ".join(f"{name} {count:.0f}" for name, count in row.items()))
    return [row["ours"]]


def against_ucx(part: str, **target: float) -> Figure:
    def ratio() -> list[float]:
        least = min(found[part] for found in counts.ucx().values())
        return [instructions(part)[0] / least]

    return Figure(f"{part}_vs_ucx", ratio, **target)


def counted(part: str, **target: float) -> Figure:
    return Figure(f"{part}_instructions", partial(instructions, part), **target)


def recorder() -> list[float]:
    return [counts.ours("--recorder")["tag_send"] - counts.ours()["tag_send"]]


def cell_against_process(*mode: str) -> list[float]:
    """The two take turns, so that a busy spell of the machine slows both."""
    cells: list[float] = []
    processes: list[float] = []
    for _ in range(measures.REPEATS):
        cells.append(searches.seconds_a_cell(*mode))
        processes += measures.loop_seconds("Process", repeats=1)["Process"]
    return ratios(cells, processes)


def worst_hang() -> list[float]:
    return max(map(cell_against_process, ["wait", "hang"]), key=median)


def worst_determinism() -> list[float]:
    pairs = searches.PAIRS.values()
    return max((ratios(*searches.in_turns(pair)) for pair in pairs), key=median)


def trace_memory() -> list[float]:
    peak, size = searches.report_memory()
    return ratios([peak], [size])


def simulator_rate() -> list[float]:
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(measures.REPEATS):
        (seconds,) = measures.loop_seconds("Writes/small", repeats=1)["Writes/small"]
        ours.append(1 / seconds)
        theirs += measures.ucx_messages_a_second("self", 8, 3_000_000, repeats=1)
    return ratios(ours, theirs)


def dropin_bandwidth() -> list[float]:
    return ratios(
        measures.dropin_messages_a_second(65536, 20_000),
        measures.ucx_messages_a_second("tcp", 65536, 10_000),
    )


def worst_scaling() -> list[float]:
    works: dict[str, tuple[Callable[[int], float], int]] = {
        work: (partial(counts.in_one_process, work), 1000)
        for work in ("qps", "regions", "tags", "masked_tags")
    }
    works["reg_mr under run"] = (counts.reg_mr_under_run, 1000)
    works["chained at rules"] = (counts.chained_at_under_run, 200)
    worst = 0.0
    for name, (count, size) in works.items():
        large, small = count(10 * size), count(size)
        note(f"{name}: {large:.0f} at {10 * size}, against {small:.0f} at {size}")
        worst = max(worst, large / small)
    return [worst]


def capacity(key: str, **target: float) -> Figure:
    return Figure(key, partial(measures.capacity, key), **target)


FIGURES = [
    against_ucx("tag_send", at_most=0.7),
    against_ucx("tag_recv", at_most=0.7),
    against_ucx("tag_recv_alone"),
    against_ucx("put", at_most=0.7),
    against_ucx("pingpong", at_most=0.8),
    against_ucx("zero_copy_put", at_most=0.4),
    against_ucx("rendezvous", at_most=0.5),
    counted("callback_send", at_most=300),
    counted("batch_piece", at_most=80),
    Figure("recorder_instructions", recorder, at_most=60),
    Figure("sim_bw_vs_memcpy", partial(time_ratio, "Memcpy", "Writes/large")),
    Figure("sim_rate_vs_ucx_self", simulator_rate),
    Figure("dropin_bw_vs_tcp", dropin_bandwidth, at_least=2),
    Figure("sweep_cell_vs_process", cell_against_process, at_most=12),
    Figure("hang_cell_vs_process", worst_hang, at_most=25),
    Figure("cell_vs_process", partial(time_ratio, "Cell", "Process"), at_most=0.25),
    Figure("deterministic_vs_real", worst_determinism, at_most=2),
    Figure("scale_10x", worst_scaling, at_most=1.2),
    Figure("trace_memory_ratio", trace_memory, at_most=1),
    capacity("ring_4096_mib", at_most=2048),
    capacity("mesh_256_mib", at_most=2048),
    capacity("idle_connection_bytes"),
    capacity("idle_connection_srq_bytes"),
    capacity("stripe_4_nics", at_least=0.9),
    capacity("stripe_after_loss", at_least=0.9),
    capacity("churn_growth", at_most=1.05),
    capacity("idle_hour_speedup", at_least=10_000),
    Figure("softroce_vs_ib_write_bw", measures.softroce_ratio),
]


def main() -> int:
    known = {figure.key: figure for figure in FIGURES}
    parser = argparse.ArgumentParser(prog="tools/dev bench")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("keys", nargs="*", metavar="KEY", help=", ".join(known))
    arguments = parser.parse_intermixed_args()
    for key in arguments.keys:
        if key not in known:
            parser.error(f"no figure is called '{key}'; there are {', '.join(known)}")

    values: dict[str, float] = {}
    table = sys.stderr if arguments.json else sys.stdout
    keys = list(dict.fromkeys(arguments.keys or known))
    for key in keys:
        print(f"measuring {key}", file=sys.stderr)
        try:
            samples = known[key].samples()
        except measures.MeasureError as error:
            print(f"tools/dev bench: {key}: {error}", file=sys.stderr)
            continue
        value = values[key] = round(median(samples), 3)
        spread = f"{min(samples):.3g} to {max(samples):.3g}" if samples[1:] else ""
        row = f"{key:<28} {value:>10g}  {spread:<16} {known[key].verdict(value)}"
        print(row.rstrip(), file=table, flush=True)
    if arguments.json:
        print(json.dumps(values))
    return 0 if len(values) == len(keys) else 1


if __name__ == "__main__":
    sys.exit(main())
