"""The neighbours suite's ground rules: the SLO, capacity, and how Triton's best setup is found."""

import contextlib
import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import models
from contestants import BareRuntime, bare_runtime
from hosts import ONLINE, Host, Setup, rateio_host, triton_host
from models import Model
from request import Form, check_answer, prepare
from traffic import Traffic

T = TypeVar("T")

SLO_IN_LONE_REQUESTS = 10
CAPACITY_BATCH = 8
GAUGE_SECONDS = 0.4
FINALISTS = 3
# The trials' seeds are not those of the rounds that count.
TRIAL_SEED = 1000


@dataclass(frozen=True)
class Lineup:
    # Rateio, and then Triton in its best setup if it plays.
    hosts: list[Host]
    # The mean score of each of Triton's setups.
    trials: dict[str, float]


@dataclass
class Arena:
    model: Model
    bare: BareRuntime
    traffic: Traffic
    # Seconds.
    slo: float
    effort: float
    with_triton: bool
    versions: dict[str, str]
    # Each measurement of capacity, in requests a second.
    capacities: list[float] = field(default_factory=list)

    def gauge(self, seconds: float = GAUGE_SECONDS) -> float:
        """Measures capacity."""
        self.capacities.append(self.bare.at_batch("", CAPACITY_BATCH).take_turn(0, seconds).rate)
        return self.capacities[-1]

    def capacity(self) -> float:
        """Follows the machine's drift, but not one odd measurement."""
        self.gauge()
        return statistics.median(self.capacities[-3:])

    def rounds(self, usual: int, sides: Sequence[T]) -> Iterator[tuple[T, int, float]]:
        """Gives each side a turn a round, with that round's seed and capacity.

        Every other round is in reverse order, so that a drift falls on all alike.
        """
        for index in range(max(2, round(usual * self.effort))):
            capacity = self.capacity()
            for side in reversed(sides) if index % 2 else sides:
                yield side, index + 1, capacity
            print(".", end="", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def lineup(
        self, setups: Sequence[Setup], score: Callable[[Host, int, float], float]
    ) -> Iterator[Lineup]:
        """Fresh servers. `score` plays a short turn from a seed and capacity; more is better."""
        folder, core = self.traffic.folder, self.traffic.server_core
        with contextlib.ExitStack() as stack:
            rateio = stack.enter_context(rateio_host(self.model, self.slo, folder, core))
            self._check(rateio)
            # Rateio learns its run times from this turn.
            score(rateio, TRIAL_SEED, self.capacity())
            if not self.with_triton:
                yield Lineup([rateio], {})
                return
            tritons = [
                stack.enter_context(triton_host(self.model, setup, folder, core))
                for setup in setups
            ]
            for triton in tritons:
                # Each takes seconds to exit, so all are told before any is waited for.
                stack.callback(triton.server.process.child.terminate)
            for triton in tritons:
                self._check(triton)
            best, trials = self._best_of(tritons, score)
            yield Lineup([rateio, best], trials)

    def _check(self, host: Host) -> None:
        self.versions[host.name] = host.server.version()
        if host.server.get(f"/v2/models/{host.route(ONLINE)['model']}/ready") is not None:
            check_answer(host.server, prepare(self.model, Form.BINARY, self.traffic.folder))

    def _best_of(
        self, hosts: list[Host], score: Callable[[Host, int, float], float]
    ) -> tuple[Host, dict[str, float]]:
        """Each plays once, and the best few again."""
        scores: dict[str, list[float]] = {host.setup: [] for host in hosts}
        for seed in range(TRIAL_SEED, TRIAL_SEED + 1 + math.ceil(self.effort)):
            capacity = self.capacity()
            for host in hosts:
                scores[host.setup].append(score(host, seed, capacity))
                print("-", end="", file=sys.stderr, flush=True)
            hosts = sorted(hosts, key=lambda host: -sum(scores[host.setup]))[:FINALISTS]
        return hosts[0], {setup: statistics.mean(each) for setup, each in scores.items()}


def lone_seconds(bare: BareRuntime) -> float:
    return bare.at_batch("", 1).take_turn(0.3, 2).p50


@contextlib.contextmanager
def open_arena(
    folder: Path, server_core: int, load_core: int, effort: float, with_triton: bool
) -> Iterator[Arena]:
    model = replace(models.minilm(), any_length=True)
    with bare_runtime(model, folder, server_core) as bare:
        lone = lone_seconds(bare)
        traffic = Traffic(folder, server_core, load_core)
        versions = {"ONNX Runtime": bare.version}
        arena = Arena(
            model, bare, traffic, SLO_IN_LONE_REQUESTS * lone, effort, with_triton, versions
        )
        for _ in range(2):
            arena.gauge()
        yield arena
