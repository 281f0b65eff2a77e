"""Rateio's scheduler on a real control plane with fake nodes, beside the stock kube-scheduler."""

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cluster_traces as traces
import report
from cluster_rows import simulate
from kubernetes_stage import (
    CARD_MIB,
    CREATORS,
    NAMESPACE,
    Manifest,
    Row,
    Stage,
    kubernetes_version,
    open_stage,
    rateio_pod,
    stock_pod,
)
from memory_report import Finding
from process import BenchError

# Calls a second. A burst is twice that, as it is by default.
USUAL_RATE = 50
NO_LIMIT = 5000
PODS_AT_USUAL_RATE = 1200
PODS_AT_NO_LIMIT = 3000
# In points of all the cards.
TOLERANCE = 0.3


@dataclass(frozen=True)
class Terms:
    nodes: list[Row]
    pods: list[Row]
    scratch: Path
    scale: float

    def first(self, count: int) -> list[Row]:
        return self.pods[: round(count * self.scale)]


def read_terms(trace: Path, scratch: Path, scale: float) -> Terms:
    nodes, pods = traces.read(trace / "nodes.csv"), traces.read(trace / "pods-default.csv")
    # The file has like nodes together, so a part of them is taken at even steps.
    count = max(1, round(len(nodes) * scale))
    return Terms([nodes[i * len(nodes) // count] for i in range(count)], pods, scratch, scale)


def conditions(terms: Terms) -> str:
    return (
        f"{report.hardware()}. {kubernetes_version()}, with {len(terms.nodes):,} **fake nodes**."
        f" etcd, the API server, the schedulers and the load share {len(os.sched_getaffinity(0))}"
        f" cores, with `--scale {terms.scale:g}`."
    )


@dataclass(frozen=True)
class Turn:
    pods_per_second: float
    # By program, for each pod.
    cpu_ms: dict[str, float]


def _time(name: str, stage: Stage, to_create: list[Manifest], count: int) -> Turn:
    begun, before = time.monotonic(), stage.cpu_seconds()
    stage.create(to_create)
    # The stock scheduler spreads pods, so the few that want a whole node may find none.
    stage.wait_for_bindings(count)
    times = list(stage.bound.values())
    if len(times) < 0.95 * count:
        raise BenchError(f"{name} bound only {len(times)} of {count} pods")
    rate = len(times) / (max(times) - min(begun, *times))
    print(f" {name}: {len(times)} of {count} pods, {rate:.0f} a second", file=sys.stderr)
    used = stage.cpu_seconds()
    return Turn(rate, {each: 1000 * (used[each] - before[each]) / len(times) for each in used})


def _stock_turn(terms: Terms, rows: list[Row], limit: int, is_backlog: bool = False) -> Turn:
    pods = list(map(stock_pod, rows))
    with open_stage(terms.scratch, terms.nodes) as stage:
        stage.create(pods if is_backlog else [])
        stage.start_stock(limit)
        return _time("kube-scheduler", stage, [] if is_backlog else pods, len(pods))


def _rateio_turn(terms: Terms, rows: list[Row], limit: int, is_backlog: bool = False) -> Turn:
    pods = list(map(rateio_pod, rows))
    with open_stage(terms.scratch, terms.nodes) as stage:
        replica = stage.install_rateio(limit)
        stage.create(pods if is_backlog else [])
        replica.kube_scheduler.start()
        replica.rateio.wait_for_log("leading")
        return _time("Rateio", stage, [] if is_backlog else pods, len(pods))


def _beside_stock(work: str, ours: Turn, stock: Turn, note: str, has_target: bool) -> Finding:
    rates = {"rateio": ours.pods_per_second, "kube_scheduler": stock.pods_per_second}
    ratio = ours.pods_per_second / stock.pods_per_second
    costs = [
        [name, *(f"{turn.cpu_ms.get(each, 0):.2f}" for each in ours.cpu_ms)]
        for name, turn in [("With Rateio", ours), ("Without", stock)]
    ]
    return Finding(
        f"Pods bound a second, {work}",
        "Rateio {rateio:.0f}, kube-scheduler {kube_scheduler:.0f}: {0:.2f} times".format(
            ratio, **rates
        ),
        rates,
        "at least half" if has_target else "",
        ratio >= 0.5 if has_target else None,
        notes=[note],
        details=[["CPU ms a pod", *ours.cpu_ms], *costs] if has_target else [],
    )


def binding(terms: Terms) -> Iterator[Finding]:
    rows = terms.first(PODS_AT_USUAL_RATE)
    ours = _rateio_turn(terms, rows, USUAL_RATE)
    yield _beside_stock(
        f"at the default limit of {USUAL_RATE} calls a second",
        ours,
        _stock_turn(terms, rows, USUAL_RATE),
        f"The trace's first {len(rows):,} pods, from when {CREATORS} clients begin to create them"
        " until the last is bound. kube-scheduler runs with nothing of Rateio installed, and gives"
        " whole cards. Each turn has a new control plane.",
        True,
    )
    yield _beside_stock(
        "with kube-scheduler at twice that limit",
        ours,
        _stock_turn(terms, rows, 2 * USUAL_RATE),
        "Rateio lifts a gate and creates a binding for each pod, and has the limit for each.",
        False,
    )
    rows = terms.first(PODS_AT_NO_LIMIT)
    yield _beside_stock(
        "with no limit",
        _rateio_turn(terms, rows, NO_LIMIT),
        _stock_turn(terms, rows, NO_LIMIT),
        f"{len(rows):,} pods. The cores are the limit, and creating the pods takes a part of them.",
        True,
    )
    yield _beside_stock(
        "with no limit, from a backlog",
        _rateio_turn(terms, rows, NO_LIMIT, is_backlog=True),
        _stock_turn(terms, rows, NO_LIMIT, is_backlog=True),
        "The same pods, created before the scheduler leads, so that only scheduling is timed.",
        False,
    )


def allocation(terms: Terms) -> Iterator[Finding]:
    rows = terms.first(len(terms.pods))
    simulated = simulate(
        traces.write(terms.scratch / "nodes.csv", terms.nodes),
        traces.write(terms.scratch / "pods.csv", rows),
        ["rateio"],
    )["rateio"]
    with open_stage(terms.scratch, terms.nodes) as stage:
        # As in the simulation, nothing is evicted, and no room is kept for a pod that does not fit.
        replica = stage.install_rateio(NO_LIMIT, min_run="off", patience="off", impossible="admit")
        replica.kube_scheduler.start()
        replica.wait_until_leading()
        stage.create(list(map(rateio_pod, rows)), creators=1)
        stage.wait_for_bindings(len(rows))
        pods = stage.api.list("pods", NAMESPACE)

    taken: Counter[str] = Counter()
    for pod in pods:
        cards = json.loads(pod["metadata"].get("annotations", {}).get("rateio.dev/cards", "{}"))
        for grant in cards.get("main", []):
            taken[grant["uuid"]] += grant["mib"]
    if max(taken.values(), default=0) > CARD_MIB:
        raise BenchError(f"card {taken.most_common(1)[0][0]} is overcommitted")
    percent = 100 * taken.total() / CARD_MIB / sum(int(node["gpu"]) for node in terms.nodes)
    gap = percent - simulated["allocated_percent"]
    stuck = sum(not {"nodeName", "schedulingGates"} & pod["spec"].keys() for pod in pods)
    yield Finding(
        f"Cards allocated to the trace's {len(rows):,} pods, created in order",
        f"{percent:.2f}%, and {simulated['allocated_percent']:.2f}% in `rateio simulate`",
        {"kubernetes": percent, "simulated": simulated["allocated_percent"]},
        f"within {TOLERANCE} points",
        abs(gap) <= TOLERANCE,
        notes=[
            f"{len(stage.bound):,} pods were bound, and {simulated['placed']:,} in the simulation."
            " The figure is the sum of what the bindings wrote on the pods."
        ],
        warnings=[f"{stuck} pods had their gates lifted and were not bound"] if stuck else [],
    )


ROWS: dict[str, Callable[[Terms], Iterator[Finding]]] = {
    row.__name__: row for row in (binding, allocation)
}
