"""Judges a soak's record."""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from soak.record import Counts, Exchange, Permit, Record, Sample

MIB = 1 << 20
REFUSED = {"shed", "queue_full", "over_quota", "unavailable"}
# These name no tenant's model, so they are in no tenant's count.
UNCOUNTED = {"not_found", "unauthenticated"}
# How long the metrics keep a name that has left, and a margin for the next scrape and reload.
SERIES_SECONDS = 300 + 30
# Until then memory also grows with the series of such names.
LEAST_WARM_UP = 360
LEAST_JUDGED = 180
# What each level may gain in twenty minutes, or in a shorter run.
GROWTH_SECONDS = 1200
MOST_GROWTH = {
    "heap": 2 * MIB,
    "memory": MIB,
    "descriptors": 2,
    "threads": 2,
    "mappings": 50,
    "child processes": 0.5,
    "series": 50,
}
# What is free within its heap comes and goes by megabytes.
MOST_SERVER_MEMORY = 12 * MIB
# A server remembers every name that it has had. Each guest is a tenant, and a model with an entry
# for the server and for each of two sandboxes.
HEAP_FOR_A_GUEST = 20 << 10


@dataclass(frozen=True)
class Verdict:
    subject: str
    result: str
    target: str
    # It is met if there are none. None where the run was too short to tell.
    problems: list[str] | None
    details: list[list[str]] = field(default_factory=list)


def _is_explained(record: Record, exchange: Exchange) -> bool:
    answer = exchange.answers[0]
    licences = record.licences.get(Permit(exchange.route, answer.outcome, answer.factor), [])
    return any(each.start <= exchange.ended and exchange.sent <= each.end for each in licences)


def one_answer_each(record: Record) -> Verdict:
    awaited = [exchange for exchange in record.exchanges if not exchange.left]
    problems = [f"nobody asked for {stray}" for stray in record.strays]
    for each in awaited:
        if len(each.answers) != 1 or not _is_explained(record, each):
            problems.append(
                f"request {each.number} ({', '.join([*each.route, each.transport])}) at"
                f" {each.sent - record.started:.2f} s got {list(each.answers) or 'no answer'}"
            )
    problems += [
        f"{sample.in_flight} were in flight at {sample.time - record.started:.0f} s with no client"
        for sample in record.samples
        if sample.in_flight
    ]
    outcomes = Counter(answer.outcome for each in awaited for answer in each.answers)
    listed = ", ".join(f"{count:,} `{outcome}`" for outcome, count in outcomes.most_common())
    return Verdict(
        "Answers",
        f"{len(problems):,} faults in {len(awaited):,} requests: {listed}",
        "Exactly one each, its own, and an error only where a fault explains it",
        problems,
    )


def _seen(exchanges: Sequence[Exchange]) -> Counts:
    return Counter(
        (each.route.tenant, each.route.model, answer.outcome)
        for each in exchanges
        for answer in each.answers
        if answer.outcome not in UNCOUNTED
    )


def _before_and_after_last_scrape(record: Record) -> tuple[list[Exchange], list[Exchange]]:
    cut = record.samples[-1].requests if record.samples else 0
    return record.exchanges[:cut], record.exchanges[cut:]


def _unseen(record: Record) -> Counts:
    """What the server counted and no client saw, which only hanging up explains."""
    return record.metrics - _seen(_before_and_after_last_scrape(record)[0])


def _abandoned_problems(record: Record) -> Iterator[str]:
    """One that was sent whole may have been dropped unread, so only its bounds are known."""
    least: Counter[tuple[str, str]] = Counter()
    most: Counter[tuple[str, str]] = Counter()
    possible = set()
    for each in record.exchanges:
        if each.left in {"waiting", "reading"}:
            pair = each.route.tenant, each.route.model
            # An answer that had begun is certain to count, unless it may be a 404.
            may_be_unknown = Permit(each.route, "not_found") in record.licences
            least[pair] += each.left == "reading" and not may_be_unknown
            most[pair] += 1
            possible.add((*pair, "cancelled"))
    possible |= {(*permit.route[:2], permit.outcome) for permit in record.licences}
    counted: Counter[tuple[str, str]] = Counter()
    for (tenant, model, outcome), count in _unseen(record).items():
        counted[tenant, model] += count
        if (tenant, model, outcome) not in possible:
            yield f"{tenant}, {model}: {count} `{outcome}` that nothing explains"
    for pair in sorted(counted.keys() | most.keys()):
        if not least[pair] <= counted[pair] <= most[pair]:
            yield (
                f"{', '.join(pair)}: {counted[pair]} that no client saw end, where"
                f" {least[pair]} to {most[pair]} were abandoned"
            )


def metrics_agree(record: Record) -> Verdict:
    scraped, _ = _before_and_after_last_scrape(record)
    problems = [
        f"{', '.join(key)}: {count} fewer than the clients saw"
        for key, count in (_seen(scraped) - record.metrics).items()
    ]
    problems += _abandoned_problems(record)
    strangers = sum(
        answer.outcome == "unauthenticated" for each in scraped for answer in each.answers
    )
    problems += [
        f"{name} is {record.counters[name]}, and not {count}"
        for name, count in {
            "rateio_unauthenticated_requests_total": strangers,
            "rateio_config_reloads_total applied": record.faults["reloads"],
            "rateio_config_reloads_total refused": record.faults["bad configs"],
            "rateio_sandbox_restarts_total": record.faults["kills"],
        }.items()
        if record.counters[name] != count
    ]
    left = Counter(each.left for each in record.exchanges if each.left)
    return Verdict(
        "Metrics",
        f"{len(problems):,} differences in {len(record.metrics):,} counts. Of"
        f" {left['waiting'] + left['reading']:,} requests that were sent whole and abandoned,"
        f" {_unseen(record).total():,} count, and {left['sending']:,} more were cut short",
        "The clients' count for each tenant, model and outcome",
        problems,
    )


def ledger_agrees(record: Record) -> Verdict:
    expected: Counts = Counter()
    for (tenant, model, outcome), count in (_seen(record.exchanges) + _unseen(record)).items():
        column = "requests" if outcome == "ok" else "refused" if outcome in REFUSED else "failed"
        expected[tenant, model, column] += count
    # Tokens that were written for a client that then lost them are billed too.
    cut_off = set()
    for each in record.exchanges:
        tenant, model, _ = each.route
        if each.left or any(answer.outcome == "unavailable" for answer in each.answers):
            cut_off |= {(tenant, model, "input_tokens"), (tenant, model, "output_tokens")}
        for answer in each.answers:
            expected[tenant, model, "input_tokens"] += answer.tokens_in
            expected[tenant, model, "output_tokens"] += answer.tokens_out
    problems = [
        f"{', '.join(key)}: {record.ledger[key]} in the ledger, and {expected[key]} for the clients"
        for key in sorted(expected.keys() | record.ledger.keys())
        if record.ledger[key] != expected[key]
        and not (key in cut_off and record.ledger[key] > expected[key])
    ]
    return Verdict(
        "Ledger",
        f"{len(problems):,} differences in {len(record.ledger):,} sums",
        "The clients' count of requests and tokens for each tenant and model",
        problems,
    )


def _growth(samples: Sequence[Sample], key: tuple[str, str]) -> float:
    """By the median slope between any two samples, which a few outliers do not move."""
    points = [(sample.time, sample.levels[key]) for sample in samples if key in sample.levels]
    slopes = [(b - a) / (end - start) for (start, a), (end, b) in itertools.combinations(points, 2)]
    return statistics.median(slopes or [0]) * (samples[-1].time - samples[0].time)


def _amount(quantity: str, value: float, sign: str = "") -> str:
    return (
        f"{value / MIB:{sign}.2f} MiB" if quantity in {"heap", "memory"} else f"{value:{sign},.1f}"
    )


def stays_flat(record: Record) -> Verdict:
    subject, target = "Memory and other levels", "No growth beyond each limit, after the warm-up"
    length = record.samples[-1].time - record.started if record.samples else 0
    warm_up = max(LEAST_WARM_UP, length / 3)
    if length < warm_up + LEAST_JUDGED:
        least = (LEAST_WARM_UP + LEAST_JUDGED) / 60
        return Verdict(subject, f"Not judged in under {least:g} minutes", target, None)
    samples = [sample for sample in record.samples if sample.time >= record.started + warm_up]
    first, last = samples[0], samples[-1]
    guests = sum(time > first.time for time in record.departures.values())
    problems, details = [], [["Process", "Level", "At the end", "Growth", "Limit"]]
    for key, level in last.levels.items():
        process, quantity = key
        limit = MOST_SERVER_MEMORY if key == ("server", "memory") else MOST_GROWTH[quantity]
        limit *= max(1, (last.time - first.time) / GROWTH_SECONDS)
        if quantity == "heap":
            limit += guests * HEAP_FOR_A_GUEST
        growth = _growth(samples, key)
        shown = _amount(quantity, level), _amount(quantity, growth, "+"), _amount(quantity, limit)
        details.append([process, quantity, *shown])
        if growth > limit:
            problems.append(f"the {process}'s {quantity}: {shown[1]}")
    stale = {
        name
        for sample in samples
        for name in sample.guests
        if sample.time > record.departures.get(name, sample.time) + SERIES_SECONDS
    }
    if stale:
        problems.append(f"the metrics kept {len(stale)} names that had long left the config")
    growth = _growth(samples, ("server", "heap"))
    return Verdict(
        subject,
        f"The server's heap moved by {_amount('heap', growth, '+')} in"
        f" {(last.time - first.time) / 60:.0f} minutes, {last.requests - first.requests:,} requests"
        f" and {last.reloads - first.reloads:,} reloads, with {2 * guests:,} new names",
        target,
        problems,
        details,
    )


def faults_happened(record: Record) -> Verdict:
    """A soak in which nothing went wrong would have shown nothing."""
    outcomes: Counter[str] = Counter()
    for (_, _, outcome), count in record.metrics.items():
        outcomes[outcome] += count
    kinds = "reloads", "bad configs", "loads and unloads", "kills"
    counts = {kind: record.faults[kind] for kind in kinds}
    counts["new names"] = 2 * len(record.departures)
    counts["evictions"] = record.counters["rateio_model_unloads_total evicted"]
    wanted = *sorted(REFUSED), "timeout", "cancelled"
    missing = [name for name, count in counts.items() if not count]
    missing += [f"`{outcome}`" for outcome in wanted if not outcomes[outcome]]
    return Verdict(
        "Faults",
        ", ".join(f"{count:,} {name}" for name, count in counts.items()),
        "Every kind of fault and of refusal happens",
        [f"no {name}" for name in missing],
    )


def stays_in_control(record: Record) -> Verdict:
    problems = list(record.surprises)
    if record.status != 0:
        problems.append(
            "it did not end" if record.status is None else f"its status was {record.status}"
        )
    if record.orphans:
        problems.append(f"{record.orphans} workers outlived it")
    return Verdict(
        "Control",
        f"{len(record.surprises)} surprises; it ended with status {record.status}",
        "Good configs apply, bad ones are refused, killed workers return, and SIGTERM gives 0",
        problems,
    )


VERDICTS = (
    one_answer_each,
    metrics_agree,
    ledger_agrees,
    stays_flat,
    stays_in_control,
    faults_happened,
)
