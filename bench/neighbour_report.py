"""The neighbours suite's results as Markdown and JSON."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import report
from arena import CAPACITY_BATCH, SLO_IN_LONE_REQUESTS, Arena, lone_seconds
from hosts import RATEIO, TRITON
from report import Conditions, Report
from tally import Tally


@dataclass(frozen=True)
class Finding:
    """A row of the table."""

    work: str
    target: str
    # None if it takes Triton's figure to tell, and Triton did not play.
    met: bool | None
    # By server: its cell, and the numbers behind that.
    cells: dict[str, str]
    figures: dict[str, dict[str, float]]
    notes: list[str]
    triton_setup: str | None
    # What the trials were scored by, as a format for a score, and each setup's.
    score_format: str
    trials: dict[str, float]
    warnings: list[str]
    # By server and load, for the plot.
    ladders: dict[str, dict[float, Tally]] = field(default_factory=dict)


def figures_of(tally: Tally) -> dict[str, float]:
    return {
        "requests": tally.requests,
        "offered": tally.requests / tally.seconds,
        "attainment": tally.attainment,
        "goodput": tally.goodput,
        "throughput": tally.throughput,
        "p50_ms": tally.quantile_ms(0.5),
        "p99_ms": tally.quantile_ms(0.99),
    }


def _remarks(finding: Finding) -> list[str]:
    warnings = (f"**Warning:** {warning}." for warning in finding.warnings)
    remarks = [*finding.notes, *warnings]
    lines = [" ".join([f"- **{finding.work}.**", *remarks])] if remarks or finding.trials else []
    for setup, score in finding.trials.items():
        title = "Triton's best" if setup == finding.triton_setup else "Also tried"
        lines.append(f"  - {title}: {setup}; {finding.score_format.format(abs(score))} in trials.")
    return lines


def finite(figures: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no infinity."""
    return {name: value if math.isfinite(value) else None for name, value in figures.items()}


def _data(finding: Finding) -> dict[str, object]:
    return {
        **vars(finding),
        "figures": {name: finite(figures) for name, figures in finding.figures.items()},
        "trials": finite({setup: abs(score) for setup, score in finding.trials.items()}),
        "ladders": {
            name: [{"load": load, **finite(figures_of(rungs[load]))} for load in sorted(rungs)]
            for name, rungs in finding.ladders.items()
        },
    }


def write(arena: Arena, findings: Sequence[Finding]) -> Report:
    cores = arena.traffic.server_core, arena.traffic.load_core
    conditions = Conditions(report.hardware(), arena.versions, *cores, f"--effort {arena.effort:g}")
    verdicts = {True: "met", False: "**missed**", None: "needs Triton"}
    rows = [
        [row.work, row.cells[RATEIO], row.cells.get(TRITON, ""), row.target, verdicts[row.met]]
        for row in findings
    ]
    low, median, high = statistics.quantiles(arena.capacities)
    lines = [
        str(conditions),
        f"The SLO is {1000 * arena.slo:.1f} ms, {SLO_IN_LONE_REQUESTS} lone runs in the bare"
        f" runtime at the start; at the end, one took {1000 * lone_seconds(arena.bare):.2f} ms.",
        "Capacity, the bare runtime's rate in batches of"
        f" {CAPACITY_BATCH}, was {median:.0f} a second (quartiles {low:.0f} to {high:.0f}).",
        "",
        *report.table(["Work", RATEIO, TRITON, "Target", "Verdict"], rows),
        "",
        *(line for finding in findings for line in _remarks(finding)),
    ]
    terms = {"slo_ms": 1000 * arena.slo, "capacities": arena.capacities}
    data = {**dataclasses.asdict(conditions), **terms, "rows": list(map(_data, findings))}
    return Report("\n".join(lines), data)
