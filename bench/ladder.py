"""Finds the highest load that keeps its SLO, on a ladder of loads that is the same for everyone."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from tally import PROMISED, Tally

# Parts of capacity.
RUNGS = [n / 1000 for n in (*range(50, 300, 25), *range(300, 1001, 50))]
# The first pass takes these. The others are played only near the answer.
CLIMBED = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
# Below this attainment, higher rungs would only build a backlog.
HOPELESS = 0.6


@dataclass
class Ladder:
    # Plays a turn at a load, given a seed and capacity.
    play: Callable[[float, int, float], Tally]
    tallies: dict[float, Tally] = field(default_factory=dict)

    def climb(self, load: float, seed: int, capacity: float) -> None:
        if all(tally.attainment >= HOPELESS for tally in self.tallies.values()):
            self._add(load, seed, capacity)

    def refine(self, seed: int, capacity: float) -> None:
        """Narrows the gap above the highest rung that passes, then adds turns where in doubt."""
        best = self.highest()
        above = [load for load in RUNGS if load > best]
        if gap := list(itertools.takewhile(lambda load: load not in self.tallies, above)):
            load = gap[len(gap) // 2]
        else:
            sides = [load for load in (best, *above[:1], *self.failed_below()) if load]
            load = min(sides, key=lambda load: self.tallies[load].seconds)
        self._add(load, seed, capacity)

    def highest(self) -> float:
        """Zero if no rung passes."""
        kept = (load for load, tally in self.tallies.items() if tally.attainment >= PROMISED)
        return max(kept, default=0)

    def failed_below(self) -> list[float]:
        """Rungs that cast doubt on the highest."""
        failed = (load for load, tally in self.tallies.items() if tally.attainment < PROMISED)
        return sorted(load for load in failed if load < self.highest())

    def _add(self, load: float, seed: int, capacity: float) -> None:
        earlier = self.tallies.get(load, Tally())
        self.tallies[load] = Tally.pooled([earlier, self.play(load, seed, capacity)])
