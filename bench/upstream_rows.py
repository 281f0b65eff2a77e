"""Rateio in front of a real Triton and a real llama-server, beside each of them alone."""

import contextlib
import functools
import http.client
import json
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import models
import rateio_server
import triton_server
from completions import MODEL, PATIENCE_SECONDS, Speaker, turn_of
from contestants import load_command, under_load
from hosts import FLOODER, KEYS, ONLINE, RATEIO
from language_arena import SHORT_PROMPT, Arena
from language_rows import compared
from llama_server import NAME as LLAMA
from memory_report import Finding, Terms
from models import Model
from process import pinned, running
from prompts import Prompts
from request import Form, Request, prepare
from results import doubts
from rounds import Contestant, Rounds, Spread, Turn, play
from rows import MANY_CONNECTIONS, SATURATING_CONNECTIONS
from server import HOST, Server
from triton_server import Tuning

ALONE = "alone"
MOST_ADDED_MS = 0.5
LEAST_KEPT = 0.95
MOST_WAIT = 1 / 3
# The gateway is given this long under load to learn its upstream's concurrency.
LEARNING_SECONDS = 3
SLOTS = 4
ANSWER_TOKENS = (8, 40)
LONE_REQUESTS = 400


@contextlib.contextmanager
def _gateway(
    protocol: str, model: str, upstream: Server, folder: Path, cores: int | str
) -> Iterator[Server]:
    """It has no setting but the upstream's address."""
    urls = [f"http://{HOST}:{upstream.http_port}"]
    config = {
        "state": "state",
        "tenants": {ONLINE: {"anonymous": True}, FLOODER: {"keys": ["env:FLOODER_KEY"]}},
        "models": {model: {"upstream": {"protocol": protocol, "urls": urls}}},
    }
    file = folder / "gateway.yaml"
    file.write_text(json.dumps(config))
    command = pinned(cores, [rateio_server.PROGRAM, "serve", "--config", file])
    with rateio_server.started(command, folder, KEYS) as gateway:
        ready = f"/v2/models/{model}/ready"
        gateway.process.wait_for("reached its upstream", lambda: gateway.get(ready) is not None)
        yield gateway


def _added(work: str, extra_ms: Spread, alone_ms: float, warnings: list[str]) -> Finding:
    return Finding(
        work,
        f"adds {extra_ms.median:.2f} ms ({extra_ms.low:.2f} to {extra_ms.high:.2f})"
        f" to {alone_ms:.2f} ms",
        {"alone_ms": alone_ms, **vars(extra_ms)},
        f"< {MOST_ADDED_MS} ms",
        extra_ms.median < MOST_ADDED_MS,
        warnings=warnings,
    )


def _from_flooder(request: Request) -> Request:
    return request.with_header(f"Authorization: Bearer {KEYS['FLOODER_KEY']}", ".flood")


def _beside_flood(contestant: Contestant, flood: list[str], folder: Path) -> Contestant:
    def take_turn(warmup: float, seconds: float) -> Turn:
        with running([*flood, "--seconds", "300"], folder / "flood.log") as flooder:
            time.sleep(0.5)
            turn = contestant.take_turn(warmup, seconds)
            if flooder.child.poll() is not None:
                raise flooder.failure("ended early")
        return turn

    return replace(contestant, take_turn=take_turn)


def _play_triton(
    terms: Terms, folder: Path, model: Model, connections: int, seconds: float, flood: int = 0
) -> Rounds:
    """One Triton serves both sides. The gateway shares the load's core."""
    request = prepare(model, Form.BINARY, folder)
    tuning = Tuning(batching=True) if connections + flood > 1 else Tuning(http_threads=1)
    with (
        triton_server.serving([(model, tuning)], folder, terms.server_core) as triton,
        _gateway("kserve", model.name, triton, folder, terms.load_core) as gateway,
    ):
        terms.versions.update(
            {RATEIO: gateway.version(), "Triton (Python backend)": triton.version()}
        )

        def enter(name: str, server: Server) -> Contestant:
            entered = under_load(name, server, request, connections, terms.load_core)
            if flood:
                port = server.http_port
                command = load_command(_from_flooder(request), port, flood, terms.load_core)
                entered = _beside_flood(entered, command, folder)

            def take_turn(warmup: float, seconds: float) -> Turn:
                turn = entered.take_turn(warmup, seconds)
                triton.process.wait_for("fell idle", triton.process.is_idle)
                return turn

            return replace(entered, take_turn=take_turn)

        # Triton's time is counted once.
        through = replace(enter(RATEIO, gateway), cpu_seconds=lambda: 0)
        through.take_turn(0, LEARNING_SECONDS)
        played = play([through, enter(ALONE, triton)], terms.server_core, terms.rounds(8), seconds)
    return replace(played, idle_cpu=0)


def before_triton(terms: Terms, folder: Path) -> Iterator[Finding]:
    trivial, minilm = models.trivial(folder), models.minilm()
    played = _play_triton(terms, folder, trivial, 1, 0.4)
    extra = played.paired(RATEIO, ALONE, lambda ours, theirs: 1000 * (ours.p50 - theirs.p50))
    alone_ms = 1000 * played.typical(ALONE).p50
    yield _added("Triton, a trivial model, one request at a time", extra, alone_ms, doubts(played))

    for name, model, connections in [
        ("MiniLM", minilm, SATURATING_CONNECTIONS),
        ("a trivial model", trivial, MANY_CONNECTIONS),
    ]:
        played = _play_triton(terms, folder, model, connections, 1)
        kept = played.paired(RATEIO, ALONE, lambda ours, theirs: ours.rate / theirs.rate)
        yield Finding(
            f"Triton, {name}, {connections} connections",
            f"keeps {kept.median:.0%} ({kept.low:.0%} to {kept.high:.0%})"
            f" of {played.typical(ALONE).rate:,.0f} requests a second",
            {"alone": played.typical(ALONE).rate, **vars(kept)},
            f">= {LEAST_KEPT:.0%}",
            kept.median >= LEAST_KEPT,
            warnings=doubts(played),
        )

    played = _play_triton(terms, folder, minilm, 1, 1, flood=MANY_CONNECTIONS)
    wait = played.paired(RATEIO, ALONE, lambda ours, theirs: ours.p50 / theirs.p50)
    ours, theirs = (1000 * played.typical(name).p50 for name in (RATEIO, ALONE))
    yield Finding(
        f"Triton, MiniLM, behind another tenant's {MANY_CONNECTIONS} connections",
        f"{ours:.0f} ms against {theirs:.0f} ms alone:"
        f" {wait.median:.2f} times ({wait.low:.2f} to {wait.high:.2f})",
        {"ours_ms": ours, "alone_ms": theirs, **vars(wait)},
        "A third",
        wait.median <= MOST_WAIT,
        warnings=doubts(played),
    )


def _lone_token_ms(connection: http.client.HTTPConnection) -> float:
    body = {"model": MODEL, "prompt": "1,", "max_tokens": 1, "temperature": 0}
    start = time.monotonic()
    connection.request("POST", "/v1/completions", json.dumps(body).encode())
    answer = connection.getresponse()
    text = answer.read()
    elapsed = time.monotonic() - start
    if answer.status != 200:
        raise http.client.HTTPException(f"status {answer.status}, {text[:300]!r}")
    return 1000 * elapsed


def _lone_tokens(ours: Speaker, theirs: Speaker) -> tuple[list[float], list[float]]:
    """The sides alternate request by request, since a token's time drifts by more than we add."""
    times: tuple[list[float], list[float]] = ([], [])
    with contextlib.ExitStack() as stack:
        sides = []
        for speaker, own in zip((ours, theirs), times, strict=True):
            connection = http.client.HTTPConnection(
                HOST, speaker.server.http_port, PATIENCE_SECONDS
            )
            sides.append((stack.enter_context(contextlib.closing(connection)), own))
        for index in range(LONE_REQUESTS):
            for connection, own in reversed(sides) if index % 2 else sides:
                own.append(_lone_token_ms(connection))
    return times


def _lengths(seed: int, count: int) -> list[int]:
    draw = random.Random(seed)
    return [draw.randint(*ANSWER_TOKENS) for _ in range(count)]


def _token_rate(prompts: Prompts, speaker: Speaker, seed: int) -> float:
    lengths = _lengths(seed, 4 * SLOTS)
    with turn_of(speaker) as turn:
        for index, tokens in enumerate(lengths):
            turn.ask(FLOODER, prompts.make(SHORT_PROMPT, seed, index), tokens)
        for answer in turn.sent:
            answer.finish()
    return sum(lengths) / (max(answer.arrivals[-1] for answer in turn.sent) - turn.sent[0].sent)


def _behind(prompts: Prompts, flood: int, speaker: Speaker, seed: int) -> float:
    """Seconds to the last token of a short answer."""
    with turn_of(speaker) as turn:
        for index, tokens in enumerate(_lengths(seed, flood)):
            turn.ask(FLOODER, prompts.make(SHORT_PROMPT, seed, index), tokens)
        turn.sent[0].wait_for(1)
        short = turn.ask(ONLINE, prompts.make(SHORT_PROMPT, seed, flood), 4)
        short.finish()
    return short.arrivals[-1] - short.sent


def before_llama(arena: Arena) -> Iterator[Finding]:
    # One server gets each prompt twice, so it must not find it in a slot.
    flags = f"-t {len(arena.cores)} -np {SLOTS} -c 2048 -fa on --no-cache-prompt"
    with (
        arena.llama_server(flags) as llama,
        _gateway("openai", MODEL, llama.server, arena.folder, arena.load_cores) as gateway,
    ):
        arena.versions[RATEIO] = gateway.version()
        # A turn ends when llama-server is idle, whichever way its requests came.
        through = Speaker(RATEIO, replace(llama.server, http_port=gateway.http_port))
        ours, theirs = _lone_tokens(through, llama)
        extra = Spread.of([a - b for a, b in zip(ours, theirs, strict=True)])
        yield _added(
            f"{LLAMA}, one token, one request at a time", extra, statistics.median(theirs), []
        )

        rate = functools.partial(_token_rate, arena.prompts)
        for _ in range(2):
            rate(through, arena.seed())
        yield compared(
            f"{LLAMA}, {4 * SLOTS} streams on {SLOTS} slots",
            arena.match(through, llama, rate, rounds=6),
            float,
            "{:.1f} tokens a second",
            target=f">= {LEAST_KEPT:.0%}",
            meets=lambda ratio: ratio >= LEAST_KEPT,
        )
        for flood in (8 * SLOTS, 3 * SLOTS):
            is_flood = flood > 3 * SLOTS
            yield compared(
                f"{LLAMA}, a short answer behind {flood} of another tenant's",
                arena.match(through, llama, functools.partial(_behind, arena.prompts, flood), 3),
                float,
                "{:.2f} s",
                target="A third" if is_flood else "",
                meets=(lambda ratio: ratio <= MOST_WAIT) if is_flood else None,
            )
