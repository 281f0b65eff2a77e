"""`rateio plan` on ParvaGPU's six workloads: under that paper's rule, and by simulation."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mig_check
from decide_terms import Terms
from memory_report import Finding
from process import BUILD, output_of

BUDGET = 0.45
RULE = ("--latency-budget", BUDGET, "--headroom", 0)
PAPER = (2, 3, 5, 7, 13, 16)
TARGET = (2, 3, 5, 7, 12, 15)
MOST_SECONDS = 10


def _plan(terms: Terms, scenario: Path, *flags: object) -> tuple[dict[str, Any], float]:
    """The options by strategy, and the seconds that all five took."""
    command = [BUILD / "bin" / "rateio", "plan", "--workloads", scenario, "--card", "A100-80GB"]
    command += ["--profiles", terms.data / "a100-profiles", "--format", "json"]
    start = time.perf_counter()
    report = json.loads(output_of([*command, *flags], 60 * MOST_SECONDS))
    return {each["strategy"]: each for each in report["options"]}, time.perf_counter() - start


def _listed(values: Any) -> str:
    return ", ".join(map(str, values))


def scenarios(terms: Terms) -> Iterator[Finding]:
    files = [terms.data / "a100-scenarios" / f"s{n}.csv" for n in range(1, len(PAPER) + 1)]
    if not all(file.exists() for file in files):
        yield Finding("Planning", f"skipped: {terms.data} has no a100-scenarios; see --data", {})
        return
    files = files[: max(1, round(terms.scale * len(files)))]
    ruled = [_plan(terms, file, *RULE) for file in files]
    simulated = [_plan(terms, file) for file in files]
    migs = [options["mig"] for options, _ in ruled]
    cards = [mig["cards"] for mig in migs]
    faults = [
        f"{file.stem}: {fault}"
        for file, mig in zip(files, migs, strict=True)
        for fault in mig_check.faults(terms.data, file, mig, BUDGET)
    ]
    proven = sum(mig["least_cards"] == mig["cards"] for mig in migs)
    yield Finding(
        "MIG cards for ParvaGPU's workloads, under its rule",
        f"{_listed(cards)}, against the paper's {_listed(PAPER[: len(files)])}",
        {f"{file.stem}_cards": count for file, count in zip(files, cards, strict=True)},
        target=f"at most {_listed(TARGET[: len(files)])}, and every layout legal",
        met=not faults and all(ours <= most for ours, most in zip(cards, TARGET, strict=False)),
        notes=[
            f"{proven} of {len(files)} are proven the fewest. The rule leaves no room for queues:"
            " with Poisson arrivals, the worst model of each plan is on time for "
            + _listed(f"{mig['slo_attainment']:.1%}" for mig in migs)
            + " of its requests (simulated)."
        ],
        warnings=faults,
    )
    by_strategy = {name: [plan[name] for plan, _ in simulated] for name in simulated[0][0]}
    yield Finding(
        "Cards that keep 99% on time, with 10% headroom (simulated)",
        "; ".join(
            f"{name} {_listed(each['cards'] for each in options)}"
            for name, options in by_strategy.items()
        ),
        {
            f"{file.stem}_{name}_cards": each["cards"]
            for name, options in by_strategy.items()
            for file, each in zip(files, options, strict=True)
        },
        warnings=[
            f"{name} misses an SLO"
            for name, options in by_strategy.items()
            if not all(each["meets_slo"] for each in options)
        ],
    )
    seconds = [taken for _, taken in ruled + simulated]
    yield Finding(
        "A plan of all five ways of sharing",
        f"{min(seconds):.1f} to {max(seconds):.1f} s",
        {"least_seconds": min(seconds), "most_seconds": max(seconds)},
        target=f"under {MOST_SECONDS} s",
        met=max(seconds) < MOST_SECONDS,
    )


ROWS: dict[str, Callable[[Terms], Iterator[Finding]]] = {"plan": scenarios}
