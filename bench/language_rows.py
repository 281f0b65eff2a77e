"""Each row of the language suite: the flags that llama-server tries, the result and its target."""

import contextlib
import functools
import operator
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import language_turns as turns
import llama_server
from completions import Speaker
from hosts import ONLINE, RATEIO, Host
from language_arena import SLO_IN_GAPS, Arena, Match
from language_turns import Interrupted, Streamed
from llama_server import NAME as LLAMA
from memory_report import Finding
from process import BUILD
from rounds import Spread
from tally import PROMISED, Tally
from traffic import Traffic

T = TypeVar("T")

# What `./run build --llama` makes.
OTHER_PROGRAM = BUILD.with_name("release-llama") / "bin" / "rateio"
ONE_STREAM, EIGHT_STREAMS = (1, 64), (8, 32)
ENCODER_RATE_PER_CORE = 50
ENCODER_SECONDS = 3


def _setups(arena: Arena, *each: str) -> list[str]:
    """A thread for each core, unless a setup says otherwise. The likeliest to win comes first."""
    return [
        flags if flags.startswith("-t ") else f"-t {len(arena.cores)} {flags}" for flags in each
    ]


def _flag_notes(match: Match[T], shown: Callable[[list[T]], str]) -> list[str]:
    tried = "; ".join(f"`{flags}`, {shown(played)}" for flags, played in match.trials.items())
    return [f"{LLAMA} had `{match.flags}`.", *([f"In trials: {tried}."] if tried else [])]


def compared(
    work: str,
    match: Match[T],
    figure: Callable[[T], float],
    form: str,
    *,
    target: str = "",
    meets: Callable[[float], bool] | None = None,
    rival: str = LLAMA,
    notes: Sequence[str] = (),
) -> Finding:
    """`meets` judges the median of each round's own ratio, ours to theirs."""

    def shown(played: list[T]) -> str:
        return form.format(statistics.median(map(figure, played)))

    ours, theirs = [*map(figure, match.ours)], [*map(figure, match.theirs)]
    ratio = Spread.of([*map(operator.truediv, ours, theirs)])
    return Finding(
        work,
        f"{shown(match.ours)} against {rival}'s {shown(match.theirs)}:"
        f" {ratio.median:.2f} times ({ratio.low:.2f} to {ratio.high:.2f})",
        {"ours": statistics.median(ours), "theirs": statistics.median(theirs), **vars(ratio)},
        target,
        meets(ratio.median) if meets else None,
        [*notes, *(_flag_notes(match, shown) if match.flags else [])],
        match.warnings,
    )


def _streams(
    arena: Arena, work: str, shape: tuple[int, int], setups: list[str], rounds: int
) -> Finding:
    play = functools.partial(turns.streams, arena.prompts, *shape)
    with arena.rateio() as rateio:
        # Rateio learns its run times from a first turn, here and in the other rows.
        play(rateio, arena.seed())
        match = arena.against_best(rateio, setups, play, lambda turn: -turn.rate, rounds)
    same = [
        ours == theirs
        for pair in zip(match.ours, match.theirs, strict=True)
        for ours, theirs in zip(*(turn.texts for turn in pair), strict=True)
    ]
    return compared(
        work,
        match,
        lambda turn: turn.rate,
        "{:.1f} tokens a second",
        target=f"At least {LLAMA}'s",
        meets=lambda ratio: ratio >= 1,
        notes=[f"{sum(same)} of {len(same)} answers were the same from both, to the last token."],
    )


def one_stream(arena: Arena) -> Iterator[Finding]:
    setups = _setups(
        arena,
        "-np 1 -c 2048 -fa on",
        "-np 1 -c 2048 -fa off",
        f"-t 1 -tb {len(arena.cores)} -np 1 -c 2048 -fa on",
        "-np 1 -c 2048 -fa on --no-mmap",
        "-np 1 -c 2048 -fa on --backend-sampling",
    )
    yield _streams(arena, "One stream", ONE_STREAM, setups, rounds=10)


def eight_streams(arena: Arena) -> Iterator[Finding]:
    setups = _setups(
        arena,
        "-np 8 -c 2048 -no-kvu -fa on",
        "-np 8 -c 2048 -no-kvu -fa off",
        "-np 8 -c 2048 -kvu -fa on",
        "-np 8 -c 2048 -kvu -fa off",
    )
    yield _streams(arena, "Eight streams", EIGHT_STREAMS, setups, rounds=5)


def _interruption(arena: Arena, match: Match[Interrupted]) -> Finding:
    def figures(played: list[Interrupted]) -> dict[str, float]:
        gaps = [gap for turn in played for gap in turn.gaps]
        return {
            "gaps": len(gaps),
            "on_time": sum(gap <= arena.slo for gap in gaps) / len(gaps),
            "longest_ms": 1000 * max(gaps),
            "prompt_s": statistics.median(turn.prompt_seconds for turn in played),
        }

    def shown(played: list[Interrupted]) -> str:
        form = "{on_time:.1%} of {gaps} on time, at worst {longest_ms:.0f} ms"
        return f"{form}, the prompt in {{prompt_s:.1f}} s".format(**figures(played))

    ours, theirs = figures(match.ours), figures(match.theirs)
    return Finding(
        f"A stream's tokens while a prompt of {turns.LONG_PROMPT} arrives",
        f"{shown(match.ours)}. {LLAMA}: {shown(match.theirs)}",
        ours | {f"their_{name}": value for name, value in theirs.items()},
        f"99% within {SLO_IN_GAPS} usual gaps",
        ours["on_time"] >= PROMISED,
        [
            f"Rateio's usual gap was {1000 * arena.usual_gap:.1f} ms, so the SLO is"
            f" {1000 * arena.slo:.0f} ms.",
            *_flag_notes(match, shown),
        ],
        match.warnings,
    )


def long_prompt(arena: Arena) -> Iterator[Finding]:
    def cost(turn: Interrupted) -> float:
        """Of the flags that keep the SLO, the quickest; failing that, those that come closest."""
        kept = sum(gap <= arena.slo for gap in turn.gaps) >= PROMISED * len(turn.gaps)
        return turn.prompt_seconds if kept else 1e6 * max(turn.gaps)

    alone = functools.partial(turns.lone_prompt, arena.prompts)
    beside = functools.partial(turns.prompt_beside_stream, arena.prompts)
    large = _setups(
        arena,
        "-np 1 -c 2048 -ub 1024 -fa on",
        "-np 1 -c 2048 -ub 1024 -fa off",
        "-np 1 -c 2048 -ub 256 -fa on",
        "-np 1 -c 2048 -ub 128 -fa off",
    )
    small = _setups(
        arena,
        "-np 2 -c 4096 -kvu -b 8 -ub 8 -fa off",
        "-np 2 -c 4096 -no-kvu -b 8 -ub 8 -fa on",
        "-np 2 -c 4096 -kvu -b 32 -ub 32 -fa on",
    )
    with arena.rateio() as rateio:
        alone(rateio, arena.seed())
        lone = arena.against_best(rateio, large, alone, float, rounds=5)
        shared = arena.against_best(rateio, small, beside, cost, rounds=2, finals=0)
    yield _interruption(arena, shared)
    yield compared(
        "That prompt alone, on the same Rateio",
        lone,
        float,
        "{:.2f} s",
        target=f"Within 1.1 times {LLAMA}'s",
        meets=lambda ratio: ratio <= 1.1,
    )


def twelve(arena: Arena) -> Iterator[Finding]:
    play = functools.partial(turns.behind_crowd, arena.prompts)
    # With a slot for every request it waits for no answer, and with small batches maybe for no
    # prompt either, since it reads them in the order of their slots.
    setups = _setups(
        arena,
        "-np 13 -c 4096 -kvu -b 64 -ub 64 -fa on",
        "-np 13 -c 4096 -no-kvu -b 128 -ub 128 -fa off",
        "-np 13 -c 4096 -no-kvu -fa on",
    )
    with arena.rateio() as rateio:
        play(rateio, arena.seed())
        match = arena.against_best(rateio, setups, play, float, rounds=5)
    yield compared(
        "A short request's first token, behind twelve of another tenant's",
        match,
        float,
        "{:.2f} s",
        target=f"A fifth of {LLAMA}'s",
        meets=lambda ratio: ratio <= 0.2,
    )


def encoder(arena: Arena) -> Iterator[Finding]:
    rate = ENCODER_RATE_PER_CORE * len(arena.cores)
    traffic = Traffic(arena.folder, arena.cores[0], arena.load_cores)
    flags = f"{llama_server.IDLE} -t {len(arena.cores)} -np {turns.JOB_STREAMS} -c 2048"
    tallies, written, seconds = defaultdict(list), Counter[str](), defaultdict[str, float](float)

    with arena.rateio() as rateio, arena.llama_server(flags) as llama:
        host = Host(RATEIO, "", rateio.server, lambda _: {"model": "minilm"}, lambda _: 0)

        def play(neighbour: Speaker | None, seed: int, name: str) -> None:
            with (
                turns.job(arena.prompts, neighbour, arena.seed)
                if neighbour
                else contextlib.nullcontext(lambda: 0)
            ) as tokens:
                start, before = time.monotonic(), tokens()
                streams = {ONLINE: {"rate": rate, "length": 16}}
                tallies[name].append(traffic.send(host, streams, ENCODER_SECONDS, seed)[ONLINE])
                written[name] += tokens() - before
                seconds[name] += time.monotonic() - start

        play(rateio, arena.seed(), "learning")
        with arena.watching(rateio, llama) as warnings:
            for neighbour, seed in arena.rounds(6, [rateio, None, llama]):
                play(neighbour, seed, neighbour.name if neighbour else "alone")

    p99 = {name: Tally.pooled(each).quantile_ms(PROMISED) for name, each in tallies.items()}
    ratio = {name: p99[name] / p99["alone"] for name in p99}
    speed = {name: written[name] / seconds[name] for name in p99}

    def shown(name: str) -> str:
        return f"{p99[name]:.1f} ms, {ratio[name]:.2f} times, at {speed[name]:.0f} tokens a second"

    yield Finding(
        "An online MiniLM's p99, beside a saturated batch-class chat model",
        f"{p99['alone']:.1f} ms alone, and {shown(RATEIO)}. Beside {LLAMA}: {shown(LLAMA)}",
        {"p99_alone_ms": p99["alone"], "p99_ms": p99[RATEIO], "their_p99_ms": p99[LLAMA]}
        | {"job_rate": speed[RATEIO], "their_job_rate": speed[LLAMA]},
        "Within 1.3 times its p99 alone",
        ratio[RATEIO] <= 1.3 and written[RATEIO] > 0,
        [
            f"Each p99 is of about {Tally.pooled(tallies[RATEIO]).requests:,} requests, at {rate} a"
            f" second. Rateio serves MiniLM in every turn. {LLAMA} had `{flags}`."
        ],
        warnings + traffic.take_warnings(),
    )


def llama_build(arena: Arena) -> Iterator[Finding]:
    def rate(turn: Streamed) -> float:
        return turn.rate

    with arena.rateio(OTHER_PROGRAM) as other, arena.rateio() as usual:

        def compare(
            work: str, play: Callable[[Speaker, int], T], figure: Callable[[T], float]
        ) -> Finding:
            for speaker in (other, usual):
                play(speaker, arena.seed())
            match = arena.match(other, usual, play, rounds=4)
            title = f"With the llama.cpp in {arena.other_llama}: {work}"
            return compared(title, match, figure, "{:.0f} tokens a second", rival="the package")

        for work, shape in {"one stream": ONE_STREAM, "eight streams": EIGHT_STREAMS}.items():
            yield compare(work, functools.partial(turns.streams, arena.prompts, *shape), rate)
        read = functools.partial(turns.lone_prompt, arena.prompts)
        yield compare("a long prompt", read, lambda seconds: turns.LONG_PROMPT / seconds)


ROWS = {
    row.__name__: row
    for row in (one_stream, eight_streams, long_prompt, twelve, encoder, llama_build)
}
