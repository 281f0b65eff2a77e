"""What `rateio load` measured, in a form that adds up over turns."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

PROMISED = 0.99


@dataclass
class Tally:
    """One tenant's requests."""

    seconds: float = 0
    requests: int = 0
    on_time: int = 0
    # Answers that came back within those seconds.
    completed: float = 0
    # How many were answered in each time, in milliseconds.
    latencies: Counter[float] = field(default_factory=Counter)

    @staticmethod
    def of(stream: dict[str, Any], seconds: float) -> "Tally":
        return Tally(
            seconds,
            stream["requests"],
            stream["outcomes"]["on_time"],
            stream["throughput"] * seconds,
            Counter(dict(stream["latency_histogram"])),
        )

    @staticmethod
    def pooled(tallies: Iterable["Tally"]) -> "Tally":
        total = Tally()
        for tally in tallies:
            total.seconds += tally.seconds
            total.requests += tally.requests
            total.on_time += tally.on_time
            total.completed += tally.completed
            total.latencies += tally.latencies
        return total

    @property
    def attainment(self) -> float:
        return self.on_time / self.requests if self.requests else 0

    @property
    def goodput(self) -> float:
        return self.on_time / self.seconds

    @property
    def throughput(self) -> float:
        return self.completed / self.seconds

    def quantile_ms(self, part: float, of_answered: bool = False) -> float:
        """A request with no answer counts as infinitely slow, unless `of_answered`."""
        left = math.ceil(part * (self.latencies.total() if of_answered else self.requests))
        for latency, count in sorted(self.latencies.items()):
            left -= count
            if left <= 0:
                return latency
        return math.inf


@dataclass(frozen=True)
class Turn:
    """One run of `rateio load` against one server."""

    tallies: dict[str, Tally]
    # From its start to its end, warm-up included, and the server's CPU time meanwhile.
    elapsed: float
    server_cpu: float
    # By tenant, over the same time.
    device_seconds: dict[str, float]


def pooled(turns: Iterable[Turn], tenant: str) -> Tally:
    return Tally.pooled(turn.tallies[tenant] for turn in turns)
