"""The cluster's scheduler beside FGD, best-fit and first-fit, through `rateio simulate`."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cluster_traces as traces
import paper_draws
from memory_report import Finding
from process import BUILD, BenchError, output_of

RUN_SECONDS = 3600
# How far a baseline may be from its published mean, in points.
TOLERANCE = 0.15
# Ties between nodes fall at random, which moves a mean over ten orders by up to 0.15 points.
TIE_DRAWS = 5
POINTS = {"100": "allocated_percent_at_100", "130": "allocated_percent"}
FLOORS = {("default", "130"): 95.8, ("gpushare100", "130"): 87.7, ("gpuspec33", "100"): 92}
BASELINES = {"fgd": "FGD", "best-fit": "BestFit"}


@dataclass(frozen=True)
class Terms:
    # Holds nodes.csv, pods-MIX.csv and published-allocation.csv.
    trace: Path
    scratch: Path
    seeds: int

    @property
    def nodes(self) -> Path:
        return self.trace / "nodes.csv"

    @property
    def pods(self) -> Path:
        return self.trace / "pods-default.csv"


def _command(nodes: Path, pods: Path, *flags: object) -> list[object]:
    return [BUILD / "bin" / "rateio", "simulate", "--nodes", nodes, "--pods", pods, *flags]


def simulate(
    nodes: Path, pods: Path, policies: Sequence[str], *flags: object
) -> dict[str, dict[str, Any]]:
    """Each policy's figures, with its timing where that was asked for."""
    chosen = [f"--policy={policy}" for policy in policies]
    command = _command(nodes, pods, *flags, *chosen, "--format", "json")
    report = json.loads(output_of(command, RUN_SECONDS))
    figures: dict[str, dict[str, Any]] = {policy: {} for policy in policies}
    for line in report["policies"] + report.get("timing", []):
        figures[line["policy"]] |= line
    return figures


def _pair(figures: dict[str, Any]) -> str:
    return " / ".join(f"{figures[key]:.2f}" for key in POINTS.values())


def _published(terms: Terms) -> dict[tuple[str, str], dict[str, float]]:
    """By mix and our name for the policy, under the keys of our own figures."""
    return {
        (row["trace"], ours): {key: float(row[f"mean_{point}"]) for point, key in POINTS.items()}
        for row in traces.read(terms.trace / "published-allocation.csv")
        for ours, theirs in BASELINES.items()
        if row["policy"].endswith(theirs)
    }


def _on_papers_draws(terms: Terms, file: Path) -> dict[str, dict[str, float]]:
    pods, policies = traces.read(file), ["rateio", *BASELINES]
    cards = sum(int(node["gpu"]) for node in traces.read(terms.nodes))
    runs = []
    for seed in paper_draws.SEEDS:
        drawn = traces.write(
            terms.scratch / "pods.csv", paper_draws.inflated(pods, 1.3 * cards, seed)
        )
        runs += [
            simulate(terms.nodes, drawn, policies, "--seed", seed + 100 * draw)
            for draw in range(TIE_DRAWS)
        ]
    return {
        name: {key: statistics.mean(run[name][key] for run in runs) for key in POINTS.values()}
        for name in policies
    }


def packing(terms: Terms) -> Iterator[Finding]:
    published = _published(terms)
    table = [
        [
            "Mix",
            "Rateio",
            f"on {terms.seeds} other seeds",
            "FGD",
            "published",
            "Best-fit",
            "published",
        ]
    ]
    leads, figures, errors, other_errors = {}, {}, {}, []
    for file in sorted(terms.trace.glob("pods-*.csv")):
        mix = file.stem.removeprefix("pods-")
        if (mix, "fgd") not in published:
            continue
        got = _on_papers_draws(terms, file)
        other = simulate(terms.nodes, file, list(got), "--experiment", "--seeds", terms.seeds)
        columns = [both for name in BASELINES for both in (got[name], published[mix, name])]
        table.append([mix, *map(_pair, [got["rateio"], other["rateio"], *columns])])
        for point, key in POINTS.items():
            figures[mix, point] = min(got["rateio"][key], other["rateio"][key])
            leads[f"{mix} at {point}%"] = figures[mix, point] - published[mix, "fgd"][key]
            for name in BASELINES:
                errors[f"{name} on {mix} at {point}%"] = got[name][key] - published[mix, name][key]
                other_errors.append(abs(other[name][key] - published[mix, name][key]))
    if not leads:
        raise BenchError(f"{terms.trace} has no pods-MIX.csv with published figures")
    floors = {place: least for place, least in FLOORS.items() if place in figures}
    yield Finding(
        "Cards allocated, at 100% / 130% asked for",
        f"{min(leads.values()):+.2f} to {max(leads.values()):+.2f} points beside the published FGD",
        leads,
        "; ".join(["ahead on every mix", *(f"{m} {v} at {p}%" for (m, p), v in floors.items())]),
        min(leads.values()) > 0 and all(figures[place] >= least for place, least in floors.items()),
        notes=[
            f"Means over the paper's ten orders of pods, with {TIE_DRAWS} draws of the ties each.",
            "Rateio's lower mean of the two counts.",
        ],
        details=table,
    )
    worst = max(map(abs, errors.values()))
    yield Finding(
        "Our baselines beside the published ones",
        f"at most {worst:.2f} points apart, and {max(other_errors):.2f} on the other seeds",
        errors,
        f"{TOLERANCE} points on the paper's orders",
        worst <= TOLERANCE,
    )


def mig(terms: Terms) -> Iterator[Finding]:
    nodes = traces.write(terms.scratch / "nodes.csv", traces.mig_nodes())
    policies = ["rateio", "best-fit", "first-fit"]
    table = [["Profiles", "Rateio", "Best-fit", "First-fit"]]
    leads = {}
    for mix, weights in traces.MIG_MIXES.items():
        pods = traces.write(terms.scratch / "pods.csv", traces.mig_pods(weights))
        got = simulate(nodes, pods, policies, "--experiment", "--seeds", terms.seeds)
        table.append([mix, *(_pair(got[policy]) for policy in policies)])
        for point, key in POINTS.items():
            best = max(got[policy][key] for policy in policies[1:])
            leads[f"{mix} at {point}%"] = got["rateio"][key] - best
    yield Finding(
        f"MIG slices allocated on {traces.MIG_CARDS} A100s, at 100% / 130% asked for",
        f"{min(leads.values()):+.2f} to {max(leads.values()):+.2f} points beside the better of"
        " best-fit and first-fit",
        leads,
        "ahead of both",
        min(leads.values()) > 0,
        notes=["All three start an instance where it leaves the most room for large ones."],
        details=table,
    )


def turnover(terms: Terms) -> Iterator[Finding]:
    cards, policies = 600, ["rateio", *BASELINES]
    pods = traces.read(terms.pods)
    table = [["Load", "Rateio", "FGD", "Best-fit"]]
    figures: dict[str, float] = {}
    for load in (0.8, 0.88, 0.94):
        runs = []
        for seed in range(max(2, terms.seeds // 4)):
            rows = traces.steady(pods, load * cards, 12_000, seed, with_classes=False)
            file = traces.write(terms.scratch / "pods.csv", rows)
            runs.append(simulate(terms.nodes, file, policies, "--replay", "--cards", cards))
        waits = [
            statistics.mean(run[name]["wait_mean_seconds"] for run in runs) for name in policies
        ]
        figures |= {
            f"{name} at {load:.0%}": wait for name, wait in zip(policies, waits, strict=True)
        }
        table.append([f"{load:.0%}", *(f"{wait:.0f} s" for wait in waits)])
    yield Finding(
        f"The mean wait on {cards} cards, where pods come and go",
        "; ".join(f"{row[0]} load: {' / '.join(row[1:])}" for row in table[1:]),
        figures,
        details=table,
    )


def _decisions(work: str, got: dict[str, dict[str, Any]], most_ms: float | None) -> Finding:
    times = {policy: figures["decision_p99_ms"] for policy, figures in got.items()}
    return Finding(
        f"A decision's p99 {work}",
        ", ".join(f"{policy} {ms:.2f} ms" for policy, ms in times.items()),
        times,
        f"under {most_ms:g} ms" if most_ms else "",
        times["rateio"] < most_ms if most_ms else None,
    )


def _whole_run(terms: Terms) -> Finding:
    peak = terms.scratch / "peak"
    # A child's peak starts at its parent's size, so a small process stands between.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[2:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open(sys.argv[1], 'w'))"
    )
    command = _command(terms.nodes, terms.pods, "--placements", terms.scratch / "out.csv")
    began = time.monotonic()
    output_of([sys.executable, "-c", script, peak, *command], RUN_SECONDS)
    seconds, megabytes = time.monotonic() - began, int(peak.read_text()) * 1024 / 1e6
    return Finding(
        "The whole trace, from its files to its placements",
        f"{seconds:.2f} s and {megabytes:.0f} MB",
        {"seconds": seconds, "megabytes": megabytes},
        "under 2 s and 200 MB",
        seconds < 2 and megabytes < 200,
    )


def decisions(terms: Terms) -> Iterator[Finding]:
    nodes = traces.read(terms.nodes)
    cards = sum(int(node["gpu"]) for node in nodes)
    for times, most_ms in ((1, 1), (10, 10)):
        flags = ["--experiment", "--seeds", 1, "--timing", "--cards", times * cards]
        got = simulate(terms.nodes, terms.pods, ["rateio", *BASELINES], *flags)
        yield _decisions(f"on {times * len(nodes):,} nodes", got, most_ms)
    rows = traces.steady(traces.read(terms.pods), 1.1 * cards, 25_000, 1, with_classes=True)
    file = traces.write(terms.scratch / "pods.csv", rows)
    got = simulate(terms.nodes, file, ["rateio"], "--replay", "--tenants", 4, "--timing")
    yield _decisions("over a whole queue, with four tenants, evictions and 110% load", got, None)
    yield _whole_run(terms)


ROWS: dict[str, Callable[[Terms], Iterator[Finding]]] = {
    row.__name__: row for row in (packing, mig, turnover, decisions)
}
