"""A row of the benchmark's table, and whether it meets its target."""

import operator
from dataclasses import dataclass, field
from typing import Literal

from rounds import Rounds, Spread

NEARLY_FULL_CORE = 0.9
TOLERATED_IDLE_CPU = 0.01
TOLERATED_OUTSIDE_CPU = 0.05

Unit = Literal["/s", "ms", "MB", "x"]


@dataclass(frozen=True)
class Target:
    relation: Literal[">=", ">", "<=", "<"]
    bound: float
    unit: Unit

    def met_by(self, value: float) -> bool:
        holds = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
        return bool(holds[self.relation](value, self.bound))


@dataclass(frozen=True)
class Result:
    work: str
    # Of the three figures, which are medians over the rounds.
    unit: Unit
    rateio: float
    triton: float
    bare: float | None
    # What the target is about, in words and over the rounds, in the target's unit.
    measure: str
    measured: Spread
    target: Target
    # The tuning that gave `triton`, and the figures of all that were tried.
    triton_tuning: str
    triton_tunings: dict[str, float]
    notes: list[str] = field(default_factory=list)
    rounds: Rounds | None = None

    @property
    def met(self) -> bool:
        return self.target.met_by(self.measured.median)

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the figures."""
        return doubts(self.rounds) if self.rounds else []


def doubts(rounds: Rounds) -> list[str]:
    found = [
        f"the load used {used:.0%} of its core against {name}, which may be faster than shown"
        for name in rounds.turns
        if (used := rounds.typical(name).load_cpu) > NEARLY_FULL_CORE
    ]
    if rounds.idle_cpu > TOLERATED_IDLE_CPU:
        found.append(f"idle contestants took {rounds.idle_cpu:.1%} of the server's core")
    return found + disturbance(rounds.outside_cpu)


def disturbance(outside_cpu: float) -> list[str]:
    if outside_cpu <= TOLERATED_OUTSIDE_CPU:
        return []
    return [f"other programs took {outside_cpu:.0%} of the server's core"]
