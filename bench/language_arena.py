"""The language suite's ground rules: the cores, the SLO, and how llama-server's flags are found."""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import llama_server
import models
import rateio_server
from completions import Speaker, turn_of
from hosts import KEYS, ONLINE, RATEIO
from process import BUILD, BenchError, busy_seconds, pinned
from prompts import Prompts
from results import disturbance

T = TypeVar("T")
S = TypeVar("S")

CONFIG = Path(__file__).resolve().parent / "language.yaml"
CONVERTER = BUILD.parent.parent / "examples/demo/smollm2.py"
SHORT_PROMPT = 20
SLO_IN_GAPS = 8
FINALISTS = 2


def _chat_model() -> Path:
    made = subprocess.run([sys.executable, CONVERTER], stdout=subprocess.PIPE, check=False)
    if made.returncode:
        raise BenchError("there is no chat model to measure")
    return Path(os.fsdecode(made.stdout.rstrip(b"\n")))


@dataclass(frozen=True)
class Match(Generic[T]):
    """What each side's turns gave, one a round."""

    ours: list[T]
    theirs: list[T]
    # llama-server's, and the turns of all the flags that were tried.
    flags: str = ""
    trials: dict[str, list[T]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Arena:
    def __init__(
        self, folder: Path, cores: list[int], effort: float, quick: bool, other_llama: Path | None
    ) -> None:
        self.folder, self.cores, self.other_llama = folder, cores, other_llama
        self.core_list = ",".join(map(str, cores))
        self.load_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        self.model = _chat_model()
        self.prompts = Prompts(self.model)
        self.versions = {"llama.cpp": llama_server.version()}
        self._effort, self._quick = effort, quick
        self._seeds = itertools.count()

    def seed(self) -> int:
        """One that no server has had."""
        return next(self._seeds)

    @cached_property
    def usual_gap(self) -> float:
        """Seconds between the tokens of Rateio's only stream, under an SLO that asks nothing."""
        with self._rateio(rateio_server.PROGRAM, next_token=60) as rateio, turn_of(rateio) as turn:
            answer = turn.ask(ONLINE, self.prompts.make(SHORT_PROMPT, self.seed()), 128)
            answer.finish()
        return statistics.median(b - a for a, b in itertools.pairwise(answer.arrivals))

    @property
    def slo(self) -> float:
        """On each next token, in seconds."""
        return round(SLO_IN_GAPS * self.usual_gap, 4)

    def rateio(
        self, program: Path = rateio_server.PROGRAM
    ) -> contextlib.AbstractContextManager[Speaker]:
        return self._rateio(program, self.slo)

    def llama_server(self, flags: str) -> contextlib.AbstractContextManager[Speaker]:
        return llama_server.serving(self.model, flags, self.folder, self.core_list)

    def rounds(self, usual: int, sides: Sequence[S]) -> Iterator[tuple[S, int]]:
        """Gives each side a turn a round, with that round's seed, in an order that reverses."""
        for index in range(2 if self._quick else max(2, round(usual * self._effort))):
            seed = self.seed()
            for side in reversed(sides) if index % 2 else sides:
                yield side, seed
            print(".", end="", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def watching(self, *speakers: Speaker) -> Iterator[list[str]]:
        """On the way out, its list gets a warning if other programs took the servers' cores."""
        clocks = [speaker.server.process.cpu_clock() for speaker in speakers]
        if os.sched_getaffinity(0) & {*self.cores}:
            clocks.append(lambda: sum(os.times()[:4]))

        def outside() -> float:
            return sum(map(busy_seconds, self.cores)) - sum(clock() for clock in clocks)

        warnings: list[str] = []
        start, before = time.monotonic(), outside()
        yield warnings
        warnings += disturbance((outside() - before) / (time.monotonic() - start) / len(self.cores))

    def match(
        self, ours: Speaker, theirs: Speaker, play: Callable[[Speaker, int], T], rounds: int
    ) -> Match[T]:
        first: list[T] = []
        second: list[T] = []
        with self.watching(ours, theirs) as warnings:
            for (speaker, turns), seed in self.rounds(rounds, [(ours, first), (theirs, second)]):
                turns.append(play(speaker, seed))
        return Match(first, second, theirs.flags, warnings=warnings)

    def against_best(
        self,
        rateio: Speaker,
        setups: Sequence[str],
        play: Callable[[Speaker, int], T],
        cost: Callable[[T], float],
        rounds: int,
        finals: int = 1,
    ) -> Match[T]:
        """Each of llama-server's `setups` plays once, and the best few `finals` times more.

        The one of the least mean `cost` then meets Rateio. A quick run takes the first.
        """
        setups = [*dict.fromkeys(setups)][: 1 if self._quick else None]
        trials: dict[str, list[T]] = {flags: [] for flags in setups}
        with contextlib.ExitStack() as stack:
            left = [stack.enter_context(self.llama_server(flags)) for flags in setups]
            for _ in range(0 if self._quick else 1 + round(finals * self._effort)):
                seed = self.seed()
                for speaker in left:
                    trials[speaker.flags].append(play(speaker, seed))
                    print("-", end="", file=sys.stderr, flush=True)
                left.sort(key=lambda speaker: statistics.mean(map(cost, trials[speaker.flags])))
                del left[FINALISTS:]
            match = self.match(rateio, left[0], play, rounds)
        match.trials.update({} if self._quick else trials)
        return match

    @contextlib.contextmanager
    def _rateio(self, program: Path, next_token: float) -> Iterator[Speaker]:
        text = CONFIG.read_text().replace("$NEXT_TOKEN", f"{1000 * next_token:.1f}ms")
        text = text.replace("$CHAT", json.dumps(str(self.model)))
        text = text.replace("$MINILM", json.dumps(str(models.minilm().path)))
        config = Path(tempfile.mkdtemp(dir=self.folder), CONFIG.name)
        config.write_text(text)
        command = pinned(self.core_list, [program, "serve", "--config", config])
        with rateio_server.started(command, config.parent, KEYS) as server:
            self.versions[RATEIO] = server.version()
            yield Speaker(RATEIO, server)
