"""Interleaves contestants in short turns, so that a machine's drifting speed falls on all alike."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from process import busy_seconds

# Each turn begins with a warm-up, of this part of its length, that is not counted.
WARMUP = 0.2


@dataclass(frozen=True)
class Turn:
    rate: float
    # Seconds.
    p50: float
    p99: float
    # The part of its core that the load generator used.
    load_cpu: float


@dataclass(frozen=True)
class Contestant:
    name: str
    # Takes the seconds of warm-up and of measurement, and leaves the contestant idle.
    take_turn: Callable[[float, float], Turn]
    cpu_seconds: Callable[[], float]


@dataclass(frozen=True)
class Spread:
    """A median between its quartiles."""

    low: float
    median: float
    high: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        return Spread(*map(float, np.quantile(values, [0.25, 0.5, 0.75])))


@dataclass(frozen=True)
class Rounds:
    # By contestant, one a round.
    turns: dict[str, list[Turn]]
    # The largest part of the server's core that the others used while one had its turns.
    idle_cpu: float
    # The part of that core that went to programs outside the benchmark.
    outside_cpu: float

    @staticmethod
    def joined(parts: Sequence["Rounds"]) -> "Rounds":
        return Rounds(
            {name: [t for part in parts for t in part.turns[name]] for name in parts[0].turns},
            idle_cpu=max(part.idle_cpu for part in parts),
            outside_cpu=max(part.outside_cpu for part in parts),
        )

    def paired(self, ours: str, theirs: str, compare: Callable[[Turn, Turn], float]) -> Spread:
        """Compares two contestants within each round."""
        return Spread.of(list(map(compare, self.turns[ours], self.turns[theirs])))

    def typical(self, name: str) -> Turn:
        """The median of each figure."""
        figures = [(turn.rate, turn.p50, turn.p99, turn.load_cpu) for turn in self.turns[name]]
        return Turn(*map(float, np.median(figures, axis=0)))


def play(contestants: Sequence[Contestant], core: int, rounds: int, seconds: float) -> Rounds:
    """Every other round is in reverse order, so neighbours in the list are neighbours in time."""

    def outside_seconds() -> float:
        return busy_seconds(core) - sum(contestant.cpu_seconds() for contestant in contestants)

    for contestant in contestants:
        contestant.take_turn(0, seconds / 2)
    outside_before = outside_seconds()
    turns: dict[str, list[Turn]] = {contestant.name: [] for contestant in contestants}
    elapsed = dict.fromkeys(turns, 0.0)
    stolen = dict.fromkeys(turns, 0.0)
    for index in range(rounds):
        for contestant in reversed(contestants) if index % 2 else contestants:
            others = [other.cpu_seconds for other in contestants if other is not contestant]
            start, used = time.monotonic(), sum(clock() for clock in others)
            turns[contestant.name].append(contestant.take_turn(WARMUP * seconds, seconds))
            stolen[contestant.name] += sum(clock() for clock in others) - used
            elapsed[contestant.name] += time.monotonic() - start
        if (index + 1) * 10 // rounds > index * 10 // rounds:
            print(".", end="", file=sys.stderr, flush=True)
    return Rounds(
        turns,
        idle_cpu=max(stolen[name] / elapsed[name] for name in turns),
        outside_cpu=max(0, outside_seconds() - outside_before) / sum(elapsed.values()),
    )
