"""The memory suite's row of forty MiniLMs, of which a quarter fit, and one is pinned."""

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import models
import rateio_server
from hosts import ONLINE, RATEIO, Host
from memory_report import MIB, Finding, Terms
from process import BenchError
from request import Form, Request, check_answer, prepare
from server import Server
from tally import PROMISED, Tally
from traces import poisson, zipf
from traffic import WARMUP_SECONDS, Traffic

MODELS = 40
BUDGET = 1024 * MIB
# The runs then take about 40% of a core, and the loads compete for the rest.
PINNED_RATE = 50
CROWD_RATE = 10
SKEW = 1
TURN_SECONDS = 8
# Covers the start of `rateio load` and its trial requests.
LEAD_SECONDS = 0.2
# The server's own limit on a wait for a load.
PATIENCE_SECONDS = 300
MOST_WAITING = 512


@dataclass
class Crowd:
    """Asks for the models that are not pinned, and checks each answer against that model's own.

    `rateio load` would not do: its trial requests would load all of them before each turn.
    """

    server: Server
    # From the most popular down.
    requests: Sequence[Request]
    # Seconds, from when each answered request was due.
    latencies: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def ask(self, request: Request, due: float) -> None:
        try:
            check_answer(self.server, request, PATIENCE_SECONDS)
            self.latencies.append(time.monotonic() - due)
        except BenchError as error:
            self.failures.append(str(error).partition(" Its log ends:")[0])

    def send(self, seconds: float, seed: int) -> None:
        """In an open loop. Returns once all have been answered."""
        random = np.random.default_rng(seed)
        times = poisson(random, CROWD_RATE, seconds)
        chosen = zipf(random, len(self.requests), SKEW, len(times))
        start = time.monotonic()
        with ThreadPoolExecutor(MOST_WAITING) as threads:
            asked = []
            for at, index in zip(times, chosen, strict=True):
                time.sleep(max(0, start + at - time.monotonic()))
                asked.append(threads.submit(self.ask, self.requests[index], start + at))
        for each in asked:
            each.result()


def _play(
    terms: Terms, traffic: Traffic, crowd: Crowd, pinned: str, seeds: range
) -> tuple[Tally, Tally]:
    """The pinned model's requests alone, and beside the crowd."""
    host = Host(RATEIO, "", crowd.server, lambda _: {"model": pinned}, lambda _: 0)
    streams = {ONLINE: {"rate": PINNED_RATE, "length": 16}}
    tallies: dict[bool, list[Tally]] = {False: [], True: []}
    for seed in seeds:
        for beside in (False, True) if seed % 2 else (True, False):
            with ThreadPoolExecutor(1) as thread:
                length = LEAD_SECONDS + WARMUP_SECONDS + TURN_SECONDS if beside else 0
                sending = thread.submit(crowd.send, length, seed)
                turn = traffic.turn(host, streams, TURN_SECONDS, seed)
            sending.result()
            tallies[beside].append(turn.tallies[ONLINE])
        print(".", end="", file=sys.stderr, flush=True)
    terms.versions[RATEIO] = crowd.server.version()
    return Tally.pooled(tallies[False]), Tally.pooled(tallies[True])


def _loads(server: Server, source: str) -> str:
    count = server.total("rateio_model_loads_total", {"from": source})
    seconds = server.total("rateio_model_load_seconds_total", {"from": source})
    return f"{count:.0f} loads from the {source}" + (f" in {seconds:.1f} s" if count else "")


def _finding(cache: str, crowd: Crowd, alone: Tally, beside: Tally, warnings: list[str]) -> Finding:
    lost = sum(tally.requests - tally.latencies.total() for tally in (alone, beside))
    figures = {
        "requests": alone.requests + beside.requests + len(crowd.latencies) + len(crowd.failures),
        "failed": lost + len(crowd.failures),
        "peak_mib": crowd.server.process.peak_resident_bytes() / MIB,
        "p99_ms": beside.quantile_ms(PROMISED),
        "p99_alone_ms": alone.quantile_ms(PROMISED),
    }
    peak = figures["peak_mib"] * MIB / BUDGET
    slowdown = figures["p99_ms"] / figures["p99_alone_ms"]
    median, p99 = np.quantile(crowd.latencies or [np.inf], [0.5, PROMISED])
    return Finding(
        work=f"{MODELS} MiniLMs in {BUDGET // MIB:,} MiB, from {cache} graph cache",
        result=f"{figures['failed']} of {figures['requests']:,} requests failed;"
        f" a peak of {figures['peak_mib']:,.0f} MiB, {peak:.0%} of the budget;"
        f" the pinned model's p99 is {figures['p99_ms']:.1f} ms,"
        f" {slowdown:.2f} times its {figures['p99_alone_ms']:.1f} alone",
        figures=figures,
        target="none; 115%; 1.5 times",
        met=figures["failed"] == 0 and peak <= 1.15 and slowdown <= 1.5,
        notes=[
            f"The pinned model got {PINNED_RATE} requests a second, {beside.requests:,} for each"
            f" p99. The others got {CROWD_RATE} a second in all, by Zipf's law with exponent"
            f" {SKEW}, and were answered in a median of {1000 * median:,.0f} ms and a p99 of"
            f" {1000 * p99:,.0f} ms.",
            f"There were {_loads(crowd.server, 'file')}, and {_loads(crowd.server, 'cache')}.",
            *(f"The first failure: {failure}" for failure in crowd.failures[:1]),
        ],
        warnings=warnings,
    )


def crowd(terms: Terms, folder: Path) -> Iterator[Finding]:
    pinned, *others = models.different_minilms(folder, MODELS)
    requests = [prepare(model, Form.BINARY, folder) for model in others]
    config = {
        "devices": {"cpu0": {"kind": "cpu", "memory": f"{BUDGET // MIB}MiB"}},
        "models": {
            pinned.name: {
                "path": pinned.path,
                "load": "pinned",
                "slo": "60ms",
                "overload": "queue",
            },
            **{model.name: {"path": model.path} for model in others},
        },
    }
    traffic = Traffic(folder, terms.server_core, terms.load_core)
    rounds = terms.rounds(5)
    for index, cache in enumerate(("an empty", "a warm")):
        with rateio_server.configured(config, folder, terms.server_core) as server:
            check_answer(server, prepare(pinned, Form.BINARY, folder))
            asking = Crowd(server, requests)
            seeds = range(index * rounds, (index + 1) * rounds)
            alone, beside = _play(terms, traffic, asking, pinned.name, seeds)
            # Even the rarest model is served, and is in the cache for the next server.
            for request in requests:
                if not server.total("rateio_model_loads_total", {"model": request.model.name}):
                    asking.ask(request, time.monotonic())
            yield _finding(cache, asking, alone, beside, traffic.take_warnings())
