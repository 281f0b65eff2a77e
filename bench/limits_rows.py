"""How soon a client that asks too much is refused, and what that costs another tenant."""

import contextlib
import functools
import hashlib
import json
import multiprocessing
import os
import select
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rateio_server
from memory_report import MIB, Finding
from process import BUILD, pinned
from report import Report
from suite import Job, Suite, on_this_machine

sys.path.append(str(BUILD.parent.parent / "tests"))

from harness import models, nuisance
from harness.nuisance import Crowd, Neighbour, Target, Told, post, together

CAP = 2048 * MIB
# What follows from the cap.
REQUEST_SIZE = 32 * MIB
USUAL_DESCRIPTORS, FEW_DESCRIPTORS = 16_384, 512
SLO = 0.05
LEAST_ATTAINMENT = 0.99
GAP = 0.01
SECONDS = 4.0

Nuisance = Callable[[Target], list[Told]]


def _huge(target: Target) -> list[Told]:
    with Crowd(target) as crowd:
        for _ in range(32):
            crowd.join(target.http, target.head(1 << 40), bytes(64 << 10))
        return list(crowd.hear(32))


_bomb = functools.cache(nuisance.bomb)
_deep = functools.cache(nuisance.deep)


def _bombs(target: Target) -> list[Told]:
    return list(together(16, post, target, _bomb(1024), "Content-Encoding: gzip"))


def _deep_json(target: Target) -> list[Told]:
    return list(together(4, post, target, _deep(REQUEST_SIZE)))


def _half_sent(target: Target) -> list[Told]:
    with Crowd(target) as crowd:
        crowd.half_send(100, REQUEST_SIZE)
        return list(crowd.hear(96))


def _stalled_calls(target: Target) -> list[Told]:
    with Crowd(target) as crowd:
        return list(crowd.hear_frames(crowd.stall_calls(1000, MIB // 2), 700))


def _unread(target: Target) -> list[Told]:
    body, header = nuisance.amplified(MIB)
    with Crowd(target) as crowd:
        for _ in range(19):
            crowd.join(target.http, target.head(len(body), header), body, deaf=True).recv(1)
        return [post(target, body, header) for _ in range(4)]


def _idle(count: int) -> Nuisance:
    def flood(target: Target) -> list[Told]:
        """A connection's time runs from the arrival of the one that takes its place."""
        with Crowd(target.keyed(None)) as crowd:
            crowd.idle(target.http, count)
            time.sleep(1)
            poll, by_number = select.poll(), {each.fileno(): each for each in crowd.members}
            for number in by_number:
                poll.register(number, select.POLLIN)
            for number, _ in poll.poll(0):
                poll.unregister(number)
            told: list[Told] = []
            while len(told) < 50:
                since = time.monotonic()
                poll.register(newcomer := crowd.join(target.http), select.POLLIN)
                by_number[newcomer.fileno()] = newcomer
                for number, _ in poll.poll(20):
                    poll.unregister(number)
                    told.append(nuisance.hear(by_number[number], since))
            return told

    return flood


def _slow(target: Target) -> list[Told]:
    """Heads and bodies that come a byte a second, and calls that stop."""
    with Crowd(target) as crowd, Crowd(target) as calls, ThreadPoolExecutor(2) as threads:
        for _ in range(100):
            crowd.join(target.http, b"POST / HTTP/1.1\r\nSlow: ")
            crowd.join(target.http, target.head(50_000))
        heard = threads.submit(crowd.hear, 200)
        ended = threads.submit(calls.hear_frames, calls.stall_calls(100, 50_000), 100)
        while not heard.done():
            time.sleep(1)
            for connection in crowd.members:
                with contextlib.suppress(OSError):
                    connection.send(b" ")
        return [*heard.result(), *ended.result()]


def _nothing(_: Target) -> list[Told]:
    time.sleep(SECONDS)
    return []


@dataclass(frozen=True)
class Case:
    work: str
    nuisance: Nuisance
    descriptors: int = USUAL_DESCRIPTORS


CASES = {
    "huge_body": Case("32 bodies of 1 TiB at once", _huge),
    "gzip_bomb": Case("16 gzip bombs of 1 GiB at once", _bombs),
    "deep_json": Case("4 bodies of 32 MiB of brackets at once", _deep_json),
    "half_sent": Case("100 bodies of 32 MiB that lack their last byte", _half_sent),
    "stalled_calls": Case("1,000 gRPC calls that announce 512 KiB and stop", _stalled_calls),
    "unread": Case("Answers of 14 MiB that nobody reads", _unread),
    "slow_clients": Case("100 slow heads, 100 slow bodies and 100 stalled calls", _slow),
    "idle_connections": Case("10,000 idle connections", _idle(10_000)),
    "no_descriptors": Case("2,000 idle connections, 512 descriptors", _idle(2000), FEW_DESCRIPTORS),
}


def _be_neighbour(target: Target, pipe: Any, stop: Any) -> None:
    ways = Neighbour.WAYS
    with Neighbour(target) as neighbour, ThreadPoolExecutor(len(ways)) as threads:
        pipe.send("ready")
        asked = threads.map(lambda way: neighbour.keep_asking(stop, GAP * len(ways), [way]), ways)
        pipe.send([each for own in asked for each in own])


def _repeat(trouble: Nuisance, target: Target) -> list[Told]:
    # This thread and those that it starts share a core with the neighbour, and must not delay it.
    os.nice(10)
    told: list[Told] = []
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        told += trouble(target)
    return told


def _beside(target: Target, trouble: Nuisance) -> tuple[list[Told], list[tuple[str | None, float]]]:
    """The neighbour has a process of its own, so that it never waits for the nuisance's threads."""
    context = multiprocessing.get_context("spawn")
    (ours, theirs), stop = context.Pipe(), context.Event()
    neighbour = context.Process(
        target=_be_neighbour, args=(target.keyed("calm"), theirs, stop), daemon=True
    )
    neighbour.start()
    theirs.close()
    ours.recv()
    with ThreadPoolExecutor(1) as thread:
        told = thread.submit(_repeat, trouble, target.keyed("rude")).result()
    stop.set()
    asked = ours.recv()
    neighbour.join()
    return told, asked


def _measure(case: Case, folder: Path, core: int) -> Finding:
    config = folder / "rateio.yaml"
    served = models.save_all(folder, double=models.scale(2))
    served["double"] |= {"slo": f"{SLO}s", "overload": "queue"}
    keys = {name: hashlib.sha256(name.encode()).hexdigest() for name in ("rude", "calm")}
    tenants = {name: {"keys": f"sha256:{key}"} for name, key in keys.items()}
    config.write_text(
        json.dumps({"state": "state", "tenants": tenants, "models": served}, default=str)
    )
    caps = ["prlimit", f"--data={CAP}", f"--nofile={case.descriptors}"]
    serve = pinned(core, [*caps, rateio_server.PROGRAM, "serve", "--config", config])
    with rateio_server.started(serve, folder) as server:
        target = Target(server.http_port, server.grpc_port, server.metrics_port)
        told, asked = _beside(target, case.nuisance)
        peak = nuisance.memory_of(server.process.child.pid, "VmHWM") / MIB

    failures = [failure for failure, _ in asked if failure]
    attainment = sum(not failure and seconds <= SLO for failure, seconds in asked) / len(asked)
    p99 = statistics.quantiles([seconds for _, seconds in asked], n=100, method="inclusive")[-1]
    figures = {"attainment": attainment, "p99": p99, "failed": len(failures), "peak_mib": peak}
    result = f"the neighbour's SLO {attainment:.1%}, p99 {p99 * 1e3:.1f} ms; peak {peak:.0f} MiB"
    notes = [f"Of the neighbour's {len(asked):,} requests, {len(failures)} failed."]
    if not told:
        return Finding(case.work, result, figures, notes=notes)
    waits = sorted(each.seconds for each in told)
    median, longest = statistics.median(waits), waits[-1]
    statuses = Counter(each.status for each in told)
    notes.append(f"Refusals: {', '.join(f'{name} ({n:,})' for name, n in statuses.items())}.")
    return Finding(
        case.work,
        f"refused in {median * 1e3:,.1f} ms, at most {longest * 1e3:,.0f} ms; {result}",
        figures | {"median_refusal": median, "longest_refusal": longest},
        f">= {LEAST_ATTAINMENT:.0%}, none failed",
        attainment >= LEAST_ATTAINMENT and not failures,
        notes,
        [*failures[:1], *(["some were served, not refused"] if 200 in statuses else [])],
    )


def _run(job: Job) -> Report:
    core = job.terms().server_core

    def row(name: str, folder: Path) -> Iterator[Finding]:
        yield _measure(CASES[name], folder, core)

    alone = _measure(Case("The neighbour alone", _nothing), job.folder, core)
    return on_this_machine("--only limits", [alone, *job.measure(row)])


SUITE = Suite(
    "limits",
    f"One tenant misbehaves on a server with one core and a `ulimit -d` of {CAP >> 30} GiB,"
    " while another sends"
    f" {1 / GAP:.0f} requests a second with an SLO of {SLO * 1e3:.0f} ms, over HTTP and gRPC and on"
    " old and new connections.",
    _run,
    rows=list(CASES),
    on_two_cores=True,
)
