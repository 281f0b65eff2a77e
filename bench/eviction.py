"""The memory suite's row of time spent loading, against a cache that evicts the least recent."""

import json
import statistics
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import card_replay
import models
import rateio_server
from memory_report import MIB, Finding, Terms
from process import BUILD, busy_seconds, output_of
from request import Form, check_answer, prepare
from results import disturbance
from traces import poisson, zipf

MODELS = 100
SMALLEST, LARGEST = 20 * MIB, 2000 * MIB
BYTES_A_SECOND = 2000 * MIB
# Low enough that requests seldom wait behind other models' loads. The pool would serve those in
# groups, which saves loads in a way that LRU is not given here.
RATE = 1
SECONDS = 4 * 3600
DRIFT_SECONDS = 600
TARGET = 0.8

REAL_SIZES_MIB = [round(size) for size in np.geomspace(2, 48, 24)]
REAL_REQUESTS = 1500


@dataclass(frozen=True)
class Family:
    """A kind of trace. Sizes are spread evenly on a log scale."""

    name: str
    skew: float = 1
    # As a part of all the models' bytes.
    budget: float = 0.25
    # A load takes this, and then its bytes at BYTES_A_SECOND.
    fixed_seconds: float = 0.1
    # Each model's load time is multiplied by a factor from 1 / scatter to scatter.
    scatter: float = 1
    # 1 makes the largest the most popular, and -1 the smallest. With 0, size says nothing of it.
    size_order: int = 0
    # So many models, chosen at random, change places in popularity every DRIFT_SECONDS.
    drift: int = 0
    # Every model has bursts of its own: these times, from a start of its own and thinned.
    bursts: Sequence[float] = ()


FAMILIES = [
    Family("The base case"),
    Family("Skew 0.6", skew=0.6),
    Family("Skew 1.4", skew=1.4),
    Family("A tenth fits", budget=0.1),
    Family("Half fits", budget=0.5),
    Family("No fixed part in a load", fixed_seconds=0),
    Family("A fixed part of 0.5 s", fixed_seconds=0.5),
    Family("Load times scattered 3 times each way", scatter=3),
    Family("The largest are the most popular", size_order=1),
    Family("The smallest are the most popular", size_order=-1),
    Family("A fifth change popularity every 10 minutes", drift=MODELS // 5),
    Family("All change popularity every 10 minutes", drift=MODELS),
]


@dataclass(frozen=True)
class Trace:
    budget: int
    # By model.
    sizes: NDArray[np.int64]
    load_seconds: NDArray[np.float64]
    # By request.
    times: NDArray[np.float64]
    asked: NDArray[np.int64]

    def replay(self) -> dict[str, float]:
        """Seconds spent loading by the `pool` and by `lru`, on a simulated clock."""
        lines: list[Iterable[object]] = [
            [self.budget],
            self.sizes,
            self.load_seconds,
            self.times,
            self.asked,
        ]
        text = "".join(f"{' '.join(map(str, line))}\n" for line in lines)
        return dict(json.loads(output_of([BUILD / "bench" / "bench_eviction"], 600, text)))

    def with_best_fixed_set(self) -> float:
        """With hindsight, keeps what saves most for its bytes. The rest need no room to load."""
        counts = np.bincount(self.asked, minlength=len(self.sizes))
        loads, room = counts.copy(), self.budget
        for model in np.argsort(-counts * self.load_seconds / self.sizes):
            if counts[model] and self.sizes[model] <= room:
                room -= self.sizes[model]
                loads[model] = 1
        return float(loads @ self.load_seconds)


def _draw(family: Family, seed: int) -> Trace:
    random = np.random.default_rng(seed)
    sizes = np.exp(random.uniform(np.log(SMALLEST), np.log(LARGEST), MODELS)).astype(np.int64)
    if family.size_order:
        sizes = np.sort(sizes)[:: -family.size_order]
    factors = family.scatter ** random.uniform(-1, 1, MODELS)
    load_seconds = (family.fixed_seconds + sizes / BYTES_A_SECOND) * factors
    times = poisson(random, RATE, SECONDS)
    asked = zipf(random, MODELS, family.skew, len(times))
    if family.bursts:
        starts = random.uniform(0, 1, MODELS)
        parts = random.choice(np.divide(family.bursts, max(family.bursts)), len(asked))
        times = (parts + starts[asked]) % 1 * SECONDS
        times, asked = np.sort(times), asked[np.argsort(times)]
    by_rank = np.arange(MODELS)
    for period in range(SECONDS // DRIFT_SECONDS):
        within = times // DRIFT_SECONDS == period
        asked[within] = by_rank[asked[within]]
        moved = random.choice(MODELS, family.drift, replace=False)
        by_rank[moved] = by_rank[random.permutation(moved)]
    return Trace(int(family.budget * sizes.sum()), sizes, load_seconds, times, asked)


def _simulated(terms: Terms) -> Finding:
    recorded = [
        Family(f"Bursts from `{file.stem}`", bursts=card_replay.read_trace(file))
        for file in sorted(terms.data.glob("arrivals/*.csv"))
    ]
    seeds = range(terms.rounds(5))
    means, details = {}, [["Trace", "Rateio over LRU", "Range", "The best fixed set over LRU"]]
    for family in [*FAMILIES, *recorded]:
        ours, fixed = [], []
        for seed in seeds:
            trace = _draw(family, seed)
            spent = trace.replay()
            ours.append(spent["pool"] / spent["lru"])
            fixed.append(trace.with_best_fixed_set() / spent["lru"])
        means[family.name] = statistics.mean(ours)
        cells = [f"{means[family.name]:.2f}", f"{min(ours):.2f} to {max(ours):.2f}"]
        details.append([family.name, *cells, f"{statistics.mean(fixed):.2f}"])
        print(".", end="", file=sys.stderr, flush=True)
    base = FAMILIES[0]
    return Finding(
        work="Time spent loading, simulated",
        result=f"{means[base.name]:.2f} of LRU's in the base case; {min(means.values()):.2f} to"
        f" {max(means.values()):.2f} over {len(means)} kinds of trace, of which"
        f" {sum(mean <= TARGET for mean in means.values())} are within the target",
        figures=means,
        target=f"{TARGET}",
        met=means[base.name] <= TARGET,
        notes=[
            f"The verdict is on the base case: {MODELS} models of {SMALLEST // MIB} to"
            f" {LARGEST // MIB:,} MiB, of which {base.budget:.0%} by size fit; popularity by Zipf's"
            f" law with exponent {base.skew}, whatever the size; loads of {base.fixed_seconds} s"
            f" and {BYTES_A_SECOND // MIB:,} MiB a second; {RATE} request a second for"
            f" {SECONDS // 3600} hours. Each other kind changes one thing. Means of"
            f" {len(seeds)} seeds.",
            *([] if recorded else [f"Skipped bursts: {terms.data} has no arrivals/*.csv."]),
        ],
        details=details,
    )


def _real(terms: Terms, folder: Path) -> Finding:
    random = np.random.default_rng(0)
    served = [
        models.perceptron(folder, f"model{index}", int(size), index)
        for index, size in enumerate(random.permutation(REAL_SIZES_MIB))
    ]
    requests = [prepare(model, Form.BINARY, folder) for model in served]
    budget = sum(REAL_SIZES_MIB) // 3
    config = {
        "loading": {"default": "on_demand"},
        "models": {m.name: {"path": m.path} for m in served},
    }
    with rateio_server.configured(config, folder, terms.server_core) as server:
        for request in requests:
            check_answer(server, request)
    devices = {"cpu0": {"kind": "cpu", "memory": f"{budget}MiB", "reserve": "0MiB"}}
    asked = zipf(random, len(served), 1, REAL_REQUESTS)
    with rateio_server.configured(
        {**config, "devices": devices}, folder, terms.server_core
    ) as server:
        terms.versions["Rateio"] = server.version()
        clock = server.process.cpu_clock()
        start, times, outside = time.monotonic(), [], busy_seconds(terms.server_core) - clock()
        for index in asked:
            times.append(time.monotonic() - start)
            check_answer(server, requests[index])
        outside = (busy_seconds(terms.server_core) - clock() - outside) / times[-1]
        loads, seconds = (
            np.array([server.total(metric, {"model": model.name}) for model in served])
            for metric in ("rateio_model_loads_total", "rateio_model_load_seconds_total")
        )
    sizes = np.array([model.path.stat().st_size for model in served])
    trace = Trace(budget * MIB, sizes, seconds / np.maximum(loads, 1), np.array(times), asked)
    spent = trace.replay()
    ratio = seconds.sum() / spent["lru"]
    return Finding(
        work="Time spent loading, on the real server",
        result=f"{seconds.sum():.2f} s in {loads.sum():.0f} loads, {ratio:.2f} of LRU's",
        figures={"real": seconds.sum(), "ratio": ratio, **spent},
        notes=[
            f"{len(served)} models of {min(REAL_SIZES_MIB)} to {max(REAL_SIZES_MIB)} MiB, a budget"
            f" of {budget} MiB, a warm graph cache, and {REAL_REQUESTS:,} requests one at a time."
            " LRU is simulated, at each model's mean load time in this run, and needs no room"
            " beyond the files' sizes. The pool, simulated in the same way, gave"
            f" {spent['pool'] / spent['lru']:.2f}."
        ],
        warnings=disturbance(outside),
    )


def eviction(terms: Terms, folder: Path) -> Iterator[Finding]:
    yield _simulated(terms)
    yield _real(terms, folder)
