"""Runs a soak: rounds of traffic and faults, a sample after each, and SIGTERM under load."""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import rateio_server
from process import STOP_SECONDS, BenchError, cpu_seconds, pinned
from server import Server
from soak import cast, gauges
from soak.clients import PATIENCE, Clients
from soak.faults import Faults, as_text
from soak.record import Record, Route, Sample

ROUND_SECONDS = 10
# A worker that dies within a minute of the last one restarts ever more slowly.
ROUNDS_BETWEEN_KILLS = 7
PAUSE_BETWEEN_CHANGES = 0.3
FLOOD_SIZE = 80
# Sent before each sample, so that the same workers are up for all of them.
ROLL_CALL = [
    Route("search", "chain"),
    Route("ads", "frail"),
    Route("ads", "far"),
    Route("boxed", "double"),
    Route("vault", "double"),
    Route("metered", "chat_apart"),
]


class Soak:
    def __init__(
        self, server: Server, upstream: Server, folder: Path, heap: gauges.HeapProbe, record: Record
    ):
        self._server, self._upstream, self._heap, self._record = server, upstream, heap, record
        self._clients = Clients(server, record)
        self._faults = Faults(server, folder, upstream.http_port, record)
        self._scrapes = gauges.Scrapes()
        self._own_cpu = time.process_time()

    async def run(self, seconds: float, seed: int) -> None:
        count = max(1, round(seconds / ROUND_SECONDS))
        for number in range(count):
            end = self._record.started + seconds * (number + 1) / count
            # A run of one round still kills one worker of each kind.
            victims = [
                victim
                for place, victim in enumerate(cast.VICTIMS)
                if number == 0 or (number - 2 * place) % ROUNDS_BETWEEN_KILLS == 0
            ]
            length = max(end - time.monotonic(), seconds / count / 2)
            async with self._clients.connected():
                await self._round(length, victims, Random(f"{seed} {number}"))
                for route in ROLL_CALL:
                    await self._clients.over_http(self._clients.ask(route), "json")
            await self._sample()
            # The record would make each collection longer than the last.
            gc.collect()
            gc.freeze()
        await self._stop_under_load()

    async def _round(self, seconds: float, victims: list[cast.Victim], random: Random) -> None:
        start = time.monotonic()

        async def until(moment: float) -> None:
            await asyncio.sleep(start + moment - time.monotonic())

        async def trickle(random: Random) -> None:
            mix = cast.mix(self._faults.now)
            routes, rates, moment = list(mix), list(mix.values()), 0.0
            while moment < seconds:
                await until(moment)
                # Several at once, which spares this process most of its wake-ups.
                for route in random.choices(routes, rates, k=4):
                    tasks.create_task(self._clients.any_way(route, random))
                moment += random.expovariate(sum(rates) / 4)

        async def flood(route: Route, random: Random) -> None:
            await until(random.uniform(0, seconds * 0.8))
            for _ in range(FLOOD_SIZE):
                tasks.create_task(self._clients.any_way(route, random, nap_ms=10))

        async def change(random: Random) -> None:
            await self._faults.change_guests()
            while time.monotonic() < start + seconds:
                await self._faults.change_something(random)
                await asyncio.sleep(PAUSE_BETWEEN_CHANGES)

        async def kill(victim: cast.Victim, random: Random) -> None:
            await until(random.uniform(0, seconds * 0.5))
            # So that it is likely to die in a run.
            route = next(each for each in ROLL_CALL if victim.serves in each[:2])
            for _ in range(8):
                tasks.create_task(self._clients.any_way(route, random, nap_ms=10))
            await asyncio.sleep(0.003)
            await self._faults.kill(victim, self._clients)

        def own() -> Random:
            return Random(random.getrandbits(64))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(trickle(own()))
            tasks.create_task(change(own()))
            for route in cast.FLOODS:
                tasks.create_task(flood(route, own()))
            for victim in victims:
                tasks.create_task(kill(victim, own()))

    async def _sample(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while True:
            await asyncio.sleep(0.1)
            self._scrapes.add(self._server.metrics())
            if not self._scrapes.in_flight or time.monotonic() > deadline:
                break
        record, process = self._record, self._server.process
        pids = {"server": process.child.pid, "upstream": self._upstream.process.child.pid}
        workers = gauges.children(process)
        for name, title in cast.SPARED.items():
            if title in workers:
                pids[name] = workers[title]
            else:
                record.surprises.append(f"the worker {title} has gone")
        levels = {
            (name, quantity): level
            for name, pid in pids.items()
            for quantity, level in gauges.levels(pid).items()
        }
        levels["server", "heap"] = self._heap.read(PATIENCE)
        levels["server", "child processes"] = len(process.family()) - 1
        levels["server", "series"] = self._scrapes.series
        reloads = record.faults["reloads"] + record.faults["bad configs"]
        in_flight, guests = self._scrapes.in_flight, self._scrapes.guests
        now = time.monotonic()
        record.samples.append(
            Sample(now, len(record.exchanges), reloads, in_flight, levels, guests)
        )
        record.metrics, record.counters = self._scrapes.requests(), self._scrapes.counters()
        if len(record.samples) % 6 == 0:
            print(
                f" {(now - record.started) / 60:.0f} min: {len(record.exchanges):,} requests,"
                f" {reloads:,} reloads, a heap of {levels['server', 'heap'] / 2**20:.1f} MiB",
                file=sys.stderr,
            )

    async def _stop_under_load(self) -> None:
        record, process = self._record, self._server.process
        workers = process.family()[1:]
        used = sum(map(cpu_seconds, [*process.family(), self._upstream.process.child.pid]))
        record.cpu = (used + time.process_time() - self._own_cpu) / (
            time.monotonic() - record.started
        )

        def taken_in() -> float:
            scrapes = gauges.Scrapes()
            scrapes.add(self._server.metrics())
            return scrapes.requests()["search", "nap", "ok"] + scrapes.in_flight

        asks = [self._clients.ask(Route("search", "nap"), nap_ms=100) for _ in range(4)]
        wanted = taken_in() + len(asks)
        calls = asyncio.gather(*(self._clients.over_http(ask, "json") for ask in asks))
        while not calls.done() and taken_in() < wanted:
            await asyncio.sleep(0.01)
        process.child.terminate()
        await calls
        with contextlib.suppress(subprocess.TimeoutExpired):
            record.status = process.child.wait(PATIENCE)
        record.orphans = sum(Path(f"/proc/{pid}").exists() for pid in workers)


def _serving(
    config: dict[str, object], folder: Path, environment: dict[str, str]
) -> contextlib.AbstractContextManager[Server]:
    folder.mkdir(exist_ok=True)
    (folder / "rateio.yaml").write_text(as_text({"state": "state", **config}))
    # Two lanes on any machine, so that the same floods overload it. In a session of its own, as a
    # service is, its lower classes yield to its online work and not to every busy process.
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    serve = ["setsid", rateio_server.PROGRAM, "serve", "--config", folder / "rateio.yaml"]
    return rateio_server.started(pinned(cores, serve), folder, environment)


def run(folder: Path, seconds: float, seed: int) -> Record:
    """Leaves the server's log in `folder`, as rateio.log."""
    cast.write_models(folder)
    heap = gauges.HeapProbe(folder)
    with (
        _serving(cast.upstream_config(folder), folder / "upstream", {}) as upstream,
        _serving(
            cast.config(folder, upstream.http_port, cast.Standing()), folder, heap.environment
        ) as server,
    ):
        server.process.wait_for(
            "reached its upstream", lambda: server.total("rateio_upstream_up") > 0
        )
        record = Record(time.monotonic())
        try:
            asyncio.run(Soak(server, upstream, folder, heap, record).run(seconds, seed))
        except* (OSError, EOFError, BenchError) as errors:
            # Its connections break a moment before it has a status.
            with contextlib.suppress(subprocess.TimeoutExpired):
                record.status = server.process.child.wait(STOP_SECONDS)
            record.surprises.append(f"it stopped answering, with {errors.exceptions[0]!r}")
    record.ledger = gauges.ledger(folder / "state")
    return record
