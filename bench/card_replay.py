"""Replays an A100's measured run times and real arrivals on a simulated clock."""

import csv
import json
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import report
from process import BUILD, BenchError, output_of

T = TypeVar("T")
# What bench_replay prints, with the model, trace and SLO.
Case = dict[str, Any]

LOADS = [0.5, 0.9, 1.5]
SLO_IN_LONE_RUNS = 10
WHOLE_CARD_SLICES = 7
CASE_SECONDS = 600
CONTESTANTS = ["rateio", "delay", "delay_and_timeout"]


def _read(file: Path, parse: Callable[[dict[str, str]], T]) -> list[T]:
    """Parses each row, whose keys are the header's names in lower case."""
    try:
        lines = file.read_text(encoding="utf-8-sig").strip().splitlines() or [""]
        rows = csv.DictReader(lines, delimiter=max(",;\t", key=lines[0].count), restval="")
        rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or []]
        return [parse(row) for row in rows]
    except KeyError as error:
        raise BenchError(f"{file} has no column {error}") from error
    except (ValueError, csv.Error) as error:
        raise BenchError(f"{file}: {error}") from error


def read_curve(file: Path) -> dict[int, float]:
    """Seconds by batch size, for one process on a whole card."""
    columns = ["mig instance", "workload number", "batch size", "throughput"]
    rows = _read(file, lambda row: [float(row[name]) for name in columns])
    # The file's own latencies are rounded to a millisecond. A zero was not measured.
    curve = {
        int(batch): batch / throughput
        for slices, processes, batch, throughput in sorted(rows)
        if slices == WHOLE_CARD_SLICES and processes == 1 and throughput > 0
    }
    if 1 not in curve:
        raise BenchError(f"{file} has no batch of 1 for one process on a whole card")
    return curve


def read_trace(file: Path) -> list[float]:
    times = _read(file, lambda row: datetime.fromisoformat(row["timestamp"].strip()))
    first = min(times, default=datetime.min)
    return [(time - first).total_seconds() for time in times]


def measure(data: Path, max_batch: int) -> list[Case]:
    """Every model under every trace. It is empty where the data is absent."""
    profiles = sorted(data.glob("a100-profiles/*.csv"))
    cases = []
    for trace in sorted(data.glob("arrivals/*.csv")):
        print(f"==> Replaying {trace.stem}", file=sys.stderr)
        arrivals = read_trace(trace)
        for profile in profiles:
            curve = read_curve(profile)
            slo = SLO_IN_LONE_RUNS * curve[1]
            lines: list[Iterable[float]] = [
                [slo, max_batch],
                LOADS,
                curve,
                curve.values(),
                arrivals,
            ]
            text = "".join(f"{' '.join(map(str, line))}\n" for line in lines)
            figures = json.loads(output_of([BUILD / "bench" / "bench_replay"], CASE_SECONDS, text))
            cases.append({"model": profile.stem, "trace": trace.stem, "slo": slo, **figures})
    return cases


def _setting(tuned: dict[str, Any] | None) -> str:
    if tuned is None:
        return "none keeps it"
    timeout = "none" if tuned["timeout"] is None else f"{1000 * tuned['timeout']:.0f} ms"
    return f"{tuned['max_batch']}, {1000 * tuned['delay']:.1f} ms, {timeout}"


def _figures(cases: Sequence[Case]) -> list[str]:
    """The means over some cases."""

    def on_time(name: str, load: int) -> str:
        return f"{100 * statistics.mean(c[name]['at_loads'][load]['on_time'] for c in cases):.1f}"

    def highest(name: str) -> str:
        return f"{statistics.mean(case[name]['highest_rate'] for case in cases):,.0f}"

    return [
        *(" / ".join(on_time(name, load) for name in CONTESTANTS) for load in range(len(LOADS))),
        " / ".join(map(highest, CONTESTANTS)),
    ]


def as_markdown(cases: Sequence[Case], max_batch: int) -> str:
    lines = [
        f"**Simulated.** One model on a whole A100, with an SLO of {SLO_IN_LONE_RUNS} lone runs."
        " Loads are parts of its best throughput at any batch that runs within the SLO."
        f" Each cell gives Rateio with `max_batch: {max_batch}` / fixed-delay batching / the same"
        " with a queue timeout, both at their best setting for that cell."
    ]
    head = ["Model", "SLO", *(f"% on time at {load:.0%}" for load in LOADS)]
    head += ["Highest rate with 99% on time", "Its best batch, delay and timeout"]
    for trace in dict.fromkeys(case["trace"] for case in cases):
        played = [case for case in cases if case["trace"] == trace]
        rows = [
            [
                case["model"],
                f"{1000 * case['slo']:.0f} ms",
                *_figures([case]),
                _setting(case["delay_and_timeout"]["at_highest_rate"]),
            ]
            for case in played
        ]
        lines += ["", f"Arrivals of `{trace}`:", ""]
        lines += report.table(head, [*rows, ["Mean", "", *_figures(played), ""]])
    return "\n".join(lines)
