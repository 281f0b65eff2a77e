"""The benchmark's results as Markdown or JSON."""

import dataclasses
import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from results import Result, Unit


@dataclass(frozen=True)
class Conditions:
    hardware: str
    versions: dict[str, str]
    # Several are written as "0,1".
    server_core: int | str
    load_core: int | str
    options: str

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        servers, load = (
            f"cores {cores}" if "," in str(cores) else f"core {cores}"
            for cores in (self.server_core, self.load_core)
        )
        return (
            f"{self.hardware}. {versions}.\nServers on {servers} and the load on {load},"
            f" with `{self.options}`."
        )


@dataclass(frozen=True)
class Report:
    """A suite's results."""

    markdown: str
    # For JSON.
    data: dict[str, object]


def hardware() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cpu = name[1] if name else platform.machine()
    return f"{cpu}, {os.cpu_count()} cores, {memory:.0f} GiB, Linux {platform.release()}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _suffix(unit: Unit) -> str:
    return unit if unit in {"/s", "x"} else f" {unit}"


def _figure(value: float | None, unit: Unit) -> str:
    return "" if value is None else _number(value) + _suffix(unit)


def comparison(result: Result) -> str:
    low, median, high = dataclasses.astuple(result.measured)
    spread = f" ({_number(low)} to {_number(high)})" if low < high else ""
    return f"{_figure(median, result.target.unit)} {result.measure}{spread}"


def _cells(result: Result) -> list[str]:
    target = result.target
    return [
        result.work,
        *(_figure(value, result.unit) for value in (result.rateio, result.bare, result.triton)),
        comparison(result),
        f"{target.relation} {target.bound:.3g}{_suffix(target.unit)}",
        "met" if result.met else "**missed**",
    ]


def _remarks(result: Result) -> str:
    others = "; ".join(
        f"{tuning}: {_figure(value, result.unit)}"
        for tuning, value in result.triton_tunings.items()
        if tuning != result.triton_tuning
    )
    sentences = [
        *result.notes,
        f"Triton's best: {result.triton_tuning} (also tried {others}).",
        *(f"**Warning:** {warning}." for warning in result.warnings),
    ]
    return f"- **{result.work}.** {' '.join(sentences)}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows)]


def as_markdown(conditions: Conditions, results: Sequence[Result]) -> str:
    head = ["Work", "Rateio", "Bare runtime", "Triton", "Rateio's result", "Target", "Verdict"]
    return "\n".join(
        [
            str(conditions),
            "Figures are medians over the rounds. A result is the median of each round's own"
            " comparison, with its quartiles.",
            "",
            *table(head, map(_cells, results)),
            "",
            *map(_remarks, results),
        ]
    )


def as_data(conditions: Conditions, results: Sequence[Result]) -> dict[str, object]:
    rows = [
        {**dataclasses.asdict(result), "met": result.met, "warnings": result.warnings}
        for result in results
    ]
    return {**dataclasses.asdict(conditions), "rows": rows}
