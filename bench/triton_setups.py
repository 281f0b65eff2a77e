"""The configurations that Triton tries in each row of the neighbours suite."""

from dataclasses import replace

from hosts import FLOODER, JOB, MAJOR, MINOR, ONLINE, Setup
from triton_server import Tuning

PLAIN = Tuning()
BATCHING = Tuning(batching=True)
JOB_COPY = Tuning(max_batch=16)


def _shedding(slo: float, max_batch: int, part: float) -> Tuning:
    """Refuses what has waited for that part of the SLO."""
    return Tuning(batching=True, max_batch=max_batch, queue_timeout_us=round(1e6 * part * slo))


def alone(slo: float) -> list[Setup]:
    tunings = [BATCHING, PLAIN, replace(BATCHING, queue_delay_us=1000), _shedding(slo, 4, 0.65)]
    return [Setup(tuning) for tuning in tunings]


def overloaded(slo: float) -> list[Setup]:
    pairs = [(12, 0.2), (8, 0.22), (8, 0.3), (8, 0.4), (6, 0.3), (4, 0.5)]
    return [Setup(_shedding(slo, max_batch, part)) for max_batch, part in pairs]


def beside_job() -> list[Setup]:
    """More instances of the online model get it more of the core from the kernel."""
    online = [BATCHING, replace(BATCHING, instances=2), Tuning(instances=5)]
    limited = {
        ONLINE: replace(BATCHING, limiter_priority=1),
        JOB: replace(JOB_COPY, limiter_priority=100),
    }
    return [
        *(Setup(copies={ONLINE: each, JOB: JOB_COPY}) for each in online),
        Setup(copies=limited),
    ]


def flooded(slo: float) -> list[Setup]:
    shedding = _shedding(slo, 4, 0.55)
    # Short runs for the flood, since the online tenant may have to wait one out.
    flood = _shedding(slo, 2, 0.3)
    limited = {
        ONLINE: replace(BATCHING, limiter_priority=1),
        FLOODER: replace(flood, limiter_priority=100),
    }
    return [
        Setup(shedding),
        Setup(replace(shedding, priority_levels=True)),
        Setup(replace(_shedding(slo, 2, 0.55), priority_levels=True)),
        Setup(copies={ONLINE: replace(BATCHING, instances=3), FLOODER: flood}),
        Setup(copies=limited),
    ]


def shared_three_to_one(slo: float) -> list[Setup]:
    each = _shedding(slo, 8, 0.55)
    limited = {MAJOR: replace(each, limiter_priority=1), MINOR: replace(each, limiter_priority=3)}
    return [Setup(copies=limited), Setup(copies={MAJOR: replace(each, instances=3), MINOR: each})]


def mixed_lengths() -> list[Setup]:
    tunings = [PLAIN, BATCHING, replace(BATCHING, instances=2), Tuning(instances=2)]
    return [Setup(tuning) for tuning in tunings]
