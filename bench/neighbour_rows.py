"""What each row of the neighbours suite sends, what it measures, and its target."""

import functools
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import models
import triton_setups
from arena import TRIAL_SEED, Arena, Lineup
from contestants import bare_runtime
from hosts import FLOODER, JOB, MAJOR, MINOR, ONLINE, RATEIO, TRITON, Host
from ladder import CLIMBED, Ladder
from neighbour_report import Finding, figures_of
from tally import PROMISED, Tally, Turn, pooled

# By server.
Figures = dict[str, dict[str, float]]

TOKENS = 16
TRIAL_SECONDS = 1.5
TURN_SECONDS = 2.5


def _online(arena: Arena, rate: float) -> dict[str, object]:
    return {"rate": round(rate, 2), "length": TOKENS, "slo": f"{1000 * arena.slo:.1f}ms"}


def _play(
    arena: Arena,
    load: float,
    host: Host,
    seed: int,
    capacity: float,
    seconds: float = TRIAL_SECONDS,
    job: bool = False,
) -> Turn:
    """A turn of the online tenant, at a part of capacity."""
    return arena.traffic.turn(host, {ONLINE: _online(arena, load * capacity)}, seconds, seed, job)


def _finding(
    arena: Arena,
    lineup: Lineup,
    figures: Figures,
    *,
    work: str,
    cell: str,
    target: str,
    met: bool | None,
    score: str,
    notes: Sequence[str] = (),
) -> Finding:
    """`cell` is a format for a server's figures, and `score` for a trial's score."""
    cells = {name: cell.format(**each) for name, each in figures.items()}
    setup = lineup.hosts[-1].setup or None
    warnings = arena.traffic.take_warnings()
    return Finding(
        work, target, met, cells, figures, [*notes], setup, score, lineup.trials, warnings
    )


def _pooled_figures(turns: dict[str, list[Turn]]) -> Figures:
    return {name: figures_of(pooled(played, ONLINE)) for name, played in turns.items()}


def half(arena: Arena) -> Finding:
    play = functools.partial(_play, arena, 0.5)

    def score(host: Host, seed: int, capacity: float) -> float:
        return -play(host, seed, capacity).tallies[ONLINE].quantile_ms(PROMISED)

    turns = defaultdict(list)
    with arena.lineup(triton_setups.alone(arena.slo), score) as lineup:
        for host, seed, capacity in arena.rounds(5, lineup.hosts):
            turns[host.name].append(play(host, seed, capacity, TURN_SECONDS))
    figures = _pooled_figures(turns)
    return _finding(
        arena,
        lineup,
        figures,
        work="Half of capacity, alone",
        cell="{attainment:.1%} of {requests:,} on time, p99 {p99_ms:.0f} ms",
        target="99% on time",
        met=figures[RATEIO]["attainment"] >= PROMISED,
        score="p99 {:.0f} ms",
    )


def overload(arena: Arena) -> Finding:
    play = functools.partial(_play, arena, 2)

    def score(host: Host, seed: int, capacity: float) -> float:
        return play(host, seed, capacity).tallies[ONLINE].goodput

    turns, bare_rates = defaultdict(list), []
    with arena.lineup(triton_setups.overloaded(arena.slo), score) as lineup:
        # The bare runtime plays between the two, so that it is next to both in time.
        sides = [lineup.hosts[0], None, *lineup.hosts[1:]]
        for host, seed, capacity in arena.rounds(8, sides):
            if host is None:
                bare_rates.append(arena.gauge(1))
            else:
                turns[host.name].append(play(host, seed, capacity))
    figures = _pooled_figures(turns)
    for each in figures.values():
        each["of_capacity"] = each["goodput"] / statistics.mean(bare_rates)
    ours = figures[RATEIO]["of_capacity"]
    return _finding(
        arena,
        lineup,
        figures,
        work="Twice capacity",
        cell="{goodput:.0f} a second on time, {of_capacity:.0%} of capacity",
        target="90% of capacity, and no fewer than Triton's",
        met=ours >= 0.9 and (ours >= figures[TRITON]["of_capacity"] if arena.with_triton else None),
        score="{:.0f} a second on time",
    )


def _job_figures(alone: Sequence[Turn], beside: Sequence[Turn]) -> dict[str, float]:
    def part(turns: Sequence[Turn], seconds: Callable[[Turn], float]) -> float:
        return sum(map(seconds, turns)) / sum(turn.elapsed for turn in turns)

    figures = figures_of(pooled(beside, ONLINE))
    p99_alone = pooled(alone, ONLINE).quantile_ms(PROMISED)
    idle = 1 - part(alone, lambda turn: turn.server_cpu)
    return {
        **figures,
        "p99_alone_ms": p99_alone,
        "p99_ratio": figures["p99_ms"] / p99_alone,
        "idle_alone": idle,
        "job_of_idle": part(beside, lambda turn: turn.device_seconds[JOB]) / idle,
        "charged_of_cpu": part(beside, lambda turn: sum(turn.device_seconds.values()))
        / part(beside, lambda turn: turn.server_cpu),
    }


def job(arena: Arena) -> Finding:
    play = functools.partial(_play, arena, 0.3)

    def score(host: Host, seed: int, capacity: float) -> float:
        turn = play(host, seed, capacity, TURN_SECONDS, job=True)
        return -turn.tallies[ONLINE].quantile_ms(PROMISED)

    turns = defaultdict(list)
    with arena.lineup(triton_setups.beside_job(), score) as lineup:
        sides = list(itertools.product(lineup.hosts, (False, True)))
        for (host, beside), seed, capacity in arena.rounds(8, sides):
            turns[host.name, beside].append(play(host, seed, capacity, TURN_SECONDS, beside))
    figures = {name: _job_figures(turns[name, False], turns[name, True]) for name, _ in turns}
    ours = figures[RATEIO]
    return _finding(
        arena,
        lineup,
        figures,
        work="30% of capacity, beside an endless batch job",
        cell="p99 {p99_ms:.1f} ms, {p99_ratio:.2f} times its {p99_alone_ms:.1f} alone;"
        " the job gets {job_of_idle:.0%} of the idle time",
        target="p99 within 1.2 times; the job gets 85%",
        met=ours["p99_ratio"] <= 1.2 and ours["job_of_idle"] >= 0.85,
        score="p99 {:.0f} ms",
        notes=[
            f"Each p99 is of about {ours['requests']:,} requests, and a refusal counts as endless.",
            f"Without the job, Rateio left the core idle {ours['idle_alone']:.0%} of the time.",
            f"With it, Rateio's device time was {ours['charged_of_cpu']:.1%} of its CPU time.",
        ],
    )


def highest(arena: Arena) -> Finding:
    def play(host: Host, load: float, seed: int, capacity: float) -> Tally:
        # Low loads get longer turns, or they would have too few requests to judge.
        seconds = TURN_SECONDS * min(2, max(1, 0.3 / load))
        return _play(arena, load, host, seed, capacity, seconds, job=True).tallies[ONLINE]

    def score(host: Host, seed: int, capacity: float) -> float:
        return -play(host, 0.25, seed, capacity).quantile_ms(PROMISED)

    with arena.lineup(triton_setups.beside_job(), score) as lineup:
        ladders = {host.name: Ladder(functools.partial(play, host)) for host in lineup.hosts}
        for load in CLIMBED:
            capacity = arena.capacity()
            for ladder in ladders.values():
                ladder.climb(load, TRIAL_SEED - 1, capacity)
        for ladder, seed, capacity in arena.rounds(8, list(ladders.values())):
            ladder.refine(seed, capacity)
    figures = {
        name: {"load": ladder.highest(), "offered": 0.0, "requests": 0}
        | (figures_of(ladder.tallies[ladder.highest()]) if ladder.highest() else {})
        for name, ladder in ladders.items()
    }
    ours = figures[RATEIO]["load"]
    finding = _finding(
        arena,
        lineup,
        figures,
        work="The highest rate that keeps 99% on time beside that job",
        cell="{load:.1%} of capacity, {offered:.0f} a second",
        target="3 times Triton's",
        met=ours > 0
        and (round(ours - 3 * figures[TRITON]["load"], 6) >= 0 if arena.with_triton else None),
        score="p99 {:.0f} ms",
        notes=[
            f"{name}, on time at each load: "
            + ", ".join(
                f"{tally.attainment:.1%} of {tally.requests:,} at {load:.1%}"
                for load, tally in sorted(ladder.tallies.items())
            )
            + "."
            for name, ladder in ladders.items()
        ],
    )
    finding.warnings.extend(
        f"{name} missed at {load:.1%} of capacity, below its highest"
        for name, ladder in ladders.items()
        for load in ladder.failed_below()
    )
    return replace(finding, ladders={name: ladder.tallies for name, ladder in ladders.items()})


def flood(arena: Arena) -> Finding:
    def play(host: Host, seed: int, capacity: float) -> Turn:
        streams = {ONLINE: _online(arena, 0.2 * capacity), FLOODER: _online(arena, 2 * capacity)}
        return arena.traffic.turn(host, streams, TURN_SECONDS, seed)

    def score(host: Host, seed: int, capacity: float) -> float:
        tallies = play(host, seed, capacity).tallies
        # What the flood gets only breaks a tie.
        return tallies[ONLINE].attainment + tallies[FLOODER].goodput / 1e6

    turns = defaultdict(list)
    with arena.lineup(triton_setups.flooded(arena.slo), score) as lineup:
        for host, seed, capacity in arena.rounds(6, lineup.hosts):
            turns[host.name].append(play(host, seed, capacity))
        figures = _pooled_figures(turns)
        for host in lineup.hosts:
            figures[host.name]["resident_mb"] = host.server.process.resident_bytes() / 1e6
            figures[host.name]["flood_goodput"] = pooled(turns[host.name], FLOODER).goodput
    bare = arena.bare.process.resident_bytes() / 1e6
    weights = arena.model.path.stat().st_size / 1e6
    ours = figures[RATEIO]
    return _finding(
        arena,
        lineup,
        figures,
        work="20% of capacity, beside a flood of twice capacity",
        cell="{attainment:.1%} of {requests:,} on time, and {flood_goodput:.0f} a second of the"
        " flood; {resident_mb:.0f} MB",
        target="99% on time, with one copy of the weights",
        met=ours["attainment"] >= PROMISED and ours["resident_mb"] < bare + weights,
        score="{:.0%} on time",
        notes=[
            f"The bare runtime, with one copy of the {weights:.0f} MB of weights, held {bare:.0f}"
            f" MB. A server with two would hold over {bare + weights:.0f}."
        ],
    )


def shares(arena: Arena) -> Finding:
    def play(host: Host, large: str, seed: int, capacity: float) -> Turn:
        # Even arrivals, each tenant's beyond what the whole core can do, keep both backlogged.
        even = {"arrivals": "constant"}
        streams = dict.fromkeys((MAJOR, MINOR), _online(arena, 1.5 * capacity) | even)
        streams[large] = _online(arena, capacity / 2) | even | {"length": 8 * TOKENS}
        return arena.traffic.backlogged_turn(host, streams, 1 + TURN_SECONDS, seed)

    def major_part(seconds: Callable[[str], float]) -> float:
        return seconds(MAJOR) / (seconds(MAJOR) + seconds(MINOR) or 1)

    def device_time(turns: Sequence[Turn]) -> float:
        return sum(sum(turn.device_seconds.values()) for turn in turns)

    def charged(turns: Sequence[Turn]) -> float:
        return major_part(lambda tenant: sum(turn.device_seconds[tenant] for turn in turns))

    def score(host: Host, seed: int, capacity: float) -> float:
        played = (play(host, large, seed, capacity) for large in (MAJOR, MINOR))
        return -100 * max(abs(charged([turn]) - 0.75) for turn in played)

    turns, large_costs = defaultdict(list), []
    folder = arena.traffic.folder / "large"
    folder.mkdir()
    with (
        arena.lineup(triton_setups.shared_three_to_one(arena.slo), score) as lineup,
        bare_runtime(models.minilm(8 * TOKENS), folder, arena.traffic.server_core) as bare,
    ):
        sides = list(itertools.product(lineup.hosts, (MAJOR, MINOR)))
        for (host, large), seed, capacity in arena.rounds(2, sides):
            turns[host.name, large].append(play(host, large, seed, capacity))
            large_costs.append(bare.at_batch("", 1).take_turn(0, 0.2).p50)

    def by_work(large: str) -> float:
        """From the large requests alone, whose cost does not depend on their batches."""
        played = turns[RATEIO, large]
        busy = device_time(played) / sum(turn.elapsed for turn in played)
        part = pooled(played, large).throughput * statistics.median(large_costs) / busy
        return part if large == MAJOR else 1 - part

    figures = {
        name: {f"{large}_large": charged(turns[name, large]) for large in (MAJOR, MINOR)}
        for name, _ in turns
    }
    played = turns[RATEIO, MAJOR] + turns[RATEIO, MINOR]
    of_cpu = device_time(played) / sum(turn.server_cpu for turn in played)
    return _finding(
        arena,
        lineup,
        figures,
        work="Two backlogged tenants with shares 3 and 1",
        cell="the first gets {major_large:.1%} when its requests are the large ones,"
        " and {minor_large:.1%} when the other's are",
        target="72% to 78% of device time",
        met=all(abs(part - 0.75) <= 0.03 for part in figures[RATEIO].values()),
        score="{:.1f} points off",
        notes=[
            f"Requests have {TOKENS} and {8 * TOKENS} tokens. Rateio's device time was"
            f" {of_cpu:.1%} of its CPU time.",
            "Counting its large answers at the bare runtime's time for one, and the rest of its"
            f" device time as the other's, gives {by_work(MAJOR):.0%} and {by_work(MINOR):.0%}.",
        ],
    )


def lengths(arena: Arena) -> Finding:
    def play(host: Host, way: str, seed: int, capacity: float, length: object = "4..20") -> Tally:
        count, kind = way.split(maxsplit=1)
        pace = (
            {"concurrency": int(count)}
            if kind == "in flight"
            else {"rate": round(int(count) * capacity)}
        )
        streams = {ONLINE: {"length": length, **pace}}
        return arena.traffic.turn(host, streams, TRIAL_SECONDS, seed).tallies[ONLINE]

    def score(host: Host, seed: int, capacity: float) -> float:
        return play(host, "16 in flight", seed, capacity).throughput

    # An open loop would only pile up in a Triton that refuses nothing.
    ways = {
        RATEIO: ["8 in flight", "16 in flight", "2 times capacity", "3 times capacity"],
        TRITON: ["4 in flight", "16 in flight", "64 in flight"],
    }
    tallies, best = defaultdict(list), {}
    with arena.lineup(triton_setups.mixed_lengths(), score) as lineup:
        for host in lineup.hosts:
            capacity = arena.capacity()
            rates = {
                way: play(host, way, TRIAL_SEED, capacity).throughput for way in ways[host.name]
            }
            best[host.name] = max(rates, key=rates.__getitem__)
        for host, seed, capacity in arena.rounds(8, lineup.hosts):
            tallies[host.name].append(play(host, best[host.name], seed, capacity))
    figures = {name: figures_of(Tally.pooled(each)) for name, each in tallies.items()}
    notes = [
        f"{name} did best with {way}, of: {', '.join(ways[name])}." for name, way in best.items()
    ]
    met = None
    if arena.with_triton:
        ratio = figures[RATEIO]["throughput"] / figures[TRITON]["throughput"]
        met = ratio >= 1.5
        notes.insert(0, f"Rateio gave {ratio:.2f} times Triton's throughput.")
    return _finding(
        arena,
        lineup,
        figures,
        work="Lengths from 4 to 20 tokens, at saturation",
        cell="{throughput:.0f} answers a second",
        target="1.5 times Triton's",
        met=met,
        score="{:.0f} a second",
        notes=notes,
    )


ROWS = {row.__name__: row for row in (half, overload, job, highest, flood, shares, lengths)}
