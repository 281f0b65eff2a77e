"""All that a soak saw. Times are those of `time.monotonic`."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# By tenant, model, and an outcome or a column.
Counts = Counter[tuple[str, str, str]]


class Route(NamedTuple):
    """Who asks what."""

    tenant: str
    model: str
    # "hurried" has a timeout that it may miss, and "endless" would run for hours.
    manner: Literal["plain", "malformed", "hurried", "endless"] = "plain"


class Answer(NamedTuple):
    # As the metrics name it, or "not_found", "unauthenticated", or "wrong" for one that is garbled
    # or another request's.
    outcome: str
    # What the model multiplied its input by, which tells it from other models and versions.
    factor: int = 0
    # An error's message, or what is wrong.
    text: str = ""
    tokens_in: int = 0
    tokens_out: int = 0


class Exchange(NamedTuple):
    number: int
    route: Route
    transport: str
    sent: float
    ended: float
    answers: tuple[Answer, ...]
    # How far it had got when its client hung up on purpose: part of it was "sending", all of it
    # had gone and it was "waiting", or some of the answer had come and it was "reading".
    left: Literal["sending", "waiting", "reading"] | None = None


@dataclass
class Licence:
    """A time in which the config, or a fault, explains a certain answer."""

    start: float
    end: float = math.inf


class Permit(NamedTuple):
    route: Route
    outcome: str
    factor: int = 0


@dataclass(frozen=True)
class Sample:
    """Taken between two rounds, when no client is waiting."""

    time: float
    requests: int
    reloads: int
    in_flight: int
    # By process and quantity, such as ("server", "threads").
    levels: dict[tuple[str, str], int]
    # The short-lived names that the metrics still show.
    guests: frozenset[str] = frozenset()


@dataclass
class Record:
    started: float
    exchanges: list[Exchange] = field(default_factory=list)
    licences: defaultdict[Permit, list[Licence]] = field(default_factory=lambda: defaultdict(list))
    # What came on a connection though nobody had asked.
    strays: list[str] = field(default_factory=list)
    # Reloads, loads and kills by kind, and those that did not end as they should have.
    faults: Counter[str] = field(default_factory=Counter)
    surprises: list[str] = field(default_factory=list)
    # When each short-lived name left the config.
    departures: dict[str, float] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    # The metrics at the last sample: requests by outcome, and other counters by name.
    metrics: Counts = field(default_factory=Counter)
    counters: Counter[str] = field(default_factory=Counter)
    ledger: Counts = field(default_factory=Counter)
    # After SIGTERM. None if it did not end.
    status: int | None = None
    orphans: int = 0
    # Of the server, its living workers, the upstream and the clients, as a part of one core.
    cpu: float | None = None
