"""The turns that a server of the chat model plays, and what each measures."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

from completions import Completion, Speaker, turn_of
from hosts import FLOODER, JOB, ONLINE
from language_arena import SHORT_PROMPT
from prompts import MOST_IN_A_TURN, Prompts

LONG_PROMPT = 600
# With its prompt, it just fits the context.
ENDLESS_ANSWER = 2000
CROWD, CROWD_PROMPT, CROWD_ANSWER = 12, 80, 64
CROWD_LEAD_SECONDS = 0.2
JOB_STREAMS, JOB_PROMPT, JOB_ANSWER = 4, 32, 24


@dataclass(frozen=True)
class Streamed:
    # Tokens written a second, from the first request to the last token.
    rate: float
    texts: list[str]


def streams(prompts: Prompts, count: int, tokens: int, speaker: Speaker, seed: int) -> Streamed:
    made = [prompts.make(SHORT_PROMPT, seed, index) for index in range(count)]
    with turn_of(speaker) as turn:
        answers = [turn.ask(ONLINE, prompt, tokens) for prompt in made]
        for answer in answers:
            answer.finish()
    seconds = max(answer.arrivals[-1] for answer in answers) - answers[0].sent
    return Streamed(count * tokens / seconds, [answer.text for answer in answers])


def lone_prompt(prompts: Prompts, speaker: Speaker, seed: int) -> float:
    """Seconds to the first token."""
    with turn_of(speaker) as turn:
        answer = turn.ask(ONLINE, prompts.make(LONG_PROMPT, seed), 2)
        answer.finish()
    return answer.first_token


@dataclass(frozen=True)
class Interrupted:
    # The running stream's, of which any part fell between the long request and its first token.
    gaps: list[float]
    prompt_seconds: float


def prompt_beside_stream(prompts: Prompts, speaker: Speaker, seed: int) -> Interrupted:
    with turn_of(speaker) as turn:
        stream = turn.ask(ONLINE, prompts.make(SHORT_PROMPT, seed), ENDLESS_ANSWER)
        stream.wait_for(8)
        long = turn.ask(FLOODER, prompts.make(LONG_PROMPT, seed, 1), 2)
        long.finish()
        stream.wait_for(len(stream.arrivals) + 1)
    pairs = itertools.pairwise(stream.arrivals)
    gaps = [end - start for start, end in pairs if end > long.sent and start < long.arrivals[0]]
    return Interrupted(gaps, long.first_token)


def behind_crowd(prompts: Prompts, speaker: Speaker, seed: int) -> float:
    """Seconds to the short request's first token."""
    with turn_of(speaker) as turn:
        for index in range(CROWD):
            turn.ask(FLOODER, prompts.make(CROWD_PROMPT, seed, index), CROWD_ANSWER)
        time.sleep(CROWD_LEAD_SECONDS)
        short = turn.ask(ONLINE, prompts.make(SHORT_PROMPT, seed, CROWD), 2)
        short.finish()
    return short.first_token


@contextlib.contextmanager
def job(
    prompts: Prompts, speaker: Speaker, seeds: Callable[[], int]
) -> Iterator[Callable[[], int]]:
    """Keeps a server saturated with batch-class requests. Yields a count of their tokens so far."""
    stop = Event()
    serials = ((seed, index) for seed in iter(seeds, None) for index in range(MOST_IN_A_TURN))
    with turn_of(speaker) as turn, ThreadPoolExecutor(1) as thread:

        def ask() -> Completion:
            return turn.ask(JOB, prompts.make(JOB_PROMPT, *next(serials)), JOB_ANSWER)

        def replace_the_finished() -> None:
            while not stop.wait(0.05):
                for index, answer in enumerate(running):
                    if answer.ended:
                        answer.finish()
                        running[index] = ask()

        running = [ask() for _ in range(JOB_STREAMS)]
        replacing = thread.submit(replace_the_finished)
        try:
            turn.sent[0].wait_for(1)
            yield lambda: sum(len(answer.arrivals) for answer in turn.sent)
        finally:
            stop.set()
        replacing.result()
