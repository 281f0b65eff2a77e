"""Drives `rateio load`: turns of measured traffic, and the batch job that may run beside them."""

import contextlib
import json
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from hosts import JOB, KEYS, Host
from process import BenchError, busy_seconds, pinned, running
from rateio_server import PROGRAM
from results import disturbance
from server import HOST
from tally import Tally, Turn

# The keys of a scenario's streams, by tenant.
Streams = Mapping[str, Mapping[str, object]]

WARMUP_SECONDS = 0.3
SETTLED_SECONDS = 1
SPARE_SECONDS = 60
WORDS = {"input_ids": "2000..29999", "attention_mask": 1, "token_type_ids": 0}
# One request runs while the next waits, so the job never lets go of the core.
JOB_STREAM = {"concurrency": 2, "rows": 16, "length": 128}


@dataclass
class Traffic:
    folder: Path
    server_core: int
    load_core: int | str
    _turns: Counter[str] = field(default_factory=Counter)
    _held_up: Counter[str] = field(default_factory=Counter)
    _elapsed: float = 0
    _outside: float = 0

    def turn(
        self, host: Host, streams: Streams, seconds: float, seed: int, job: bool = False
    ) -> Turn:
        """Finds the server idle, and leaves it so."""
        process = host.server.process
        clock = process.cpu_clock()
        tenants = [*streams, JOB] if job else list(streams)
        before = {tenant: host.device_seconds(tenant) for tenant in tenants}
        cpu_before = clock()
        with self._job(host) if job else contextlib.nullcontext():
            start, cpu, busy = time.monotonic(), clock(), busy_seconds(self.server_core)
            tallies = self.send(host, streams, seconds, seed)
            elapsed, cpu = time.monotonic() - start, clock() - cpu
            self._outside += busy_seconds(self.server_core) - busy - cpu
            self._elapsed += elapsed
        process.wait_for("fell idle", process.is_idle)
        used = {tenant: host.device_seconds(tenant) - before[tenant] for tenant in tenants}
        if job:
            # The job starts earlier and ends later. All that the server did then was the job's.
            used[JOB] -= clock() - cpu_before - cpu
        return Turn(tallies, elapsed, cpu, used)

    def backlogged_turn(self, host: Host, streams: Streams, seconds: float, seed: int) -> Turn:
        """Reads the times while all streams are sending.

        That leaves out the generator's trial requests, and what is answered after it has stopped.
        """
        process = host.server.process
        clock = process.cpu_clock()

        def read() -> tuple[float, float, dict[str, float]]:
            return time.monotonic(), clock(), {name: host.device_seconds(name) for name in streams}

        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(self.turn, host, streams, seconds, seed)
            time.sleep(SETTLED_SECONDS)
            start, cpu_before, before = read()
            time.sleep(seconds - SETTLED_SECONDS)
            end, cpu, used = read()
        used = {name: used[name] - before[name] for name in streams}
        return Turn(sending.result().tallies, end - start, cpu - cpu_before, used)

    def send(self, host: Host, streams: Streams, seconds: float, seed: int) -> dict[str, Tally]:
        times = {"duration": f"{seconds:.3f}s", "warmup": f"{WARMUP_SECONDS}s"}
        command = self._command("turn", host, streams, seed=seed, **times)
        with running(command, self.folder / "load.log", KEYS) as load:
            try:
                # Its status is 1 on a missed SLO, which is a result like any other.
                output, _ = load.child.communicate(timeout=seconds + SPARE_SECONDS)
                run = json.loads(output)["runs"][0]
            except (subprocess.TimeoutExpired, ValueError, LookupError) as error:
                raise load.failure(f"gave no report on {host.name}") from error
        for stream in run["streams"]:
            if stream["outcomes"]["error"]:
                raise BenchError(f"{host.name} answered {stream['first_errors']['error']}")
        self._turns[host.name] += 1
        self._held_up[host.name] += run["generator"]["bottleneck"]
        return {stream["name"]: Tally.of(stream, run["duration_s"]) for stream in run["streams"]}

    def take_warnings(self) -> list[str]:
        """Reasons to doubt the turns since the last call."""
        found = [
            f"the load generator fell behind in {count} of {self._turns[name]} turns against {name}"
            for name, count in self._held_up.items()
            if count
        ]
        found += disturbance(self._outside / (self._elapsed or 1))
        self._turns, self._held_up, self._elapsed, self._outside = Counter(), Counter(), 0, 0
        return found

    def _command(self, name: str, host: Host, streams: Streams, **settings: object) -> list[str]:
        scenario = {
            "url": f"http://{HOST}:{host.server.http_port}",
            **settings,
            "streams": {
                tenant: {"values": WORDS, **host.route(tenant), **stream}
                for tenant, stream in streams.items()
            },
        }
        file = self.folder / f"{name}.yaml"
        file.write_text(json.dumps(scenario, indent=1))
        return pinned(self.load_core, [PROGRAM, "load", file, "--format", "json"])

    @contextlib.contextmanager
    def _job(self, host: Host) -> Iterator[None]:
        clock = host.server.process.cpu_clock()
        busy_at = clock() + 0.05
        command = self._command("job", host, {JOB: JOB_STREAM}, duration="1h", timeout="5m")
        with running(command, self.folder / "job.log", KEYS) as load:
            load.wait_for("kept the server busy", lambda: clock() > busy_at)
            yield
            if load.child.poll() is not None:
                raise load.failure("ended early")
            # It has nothing to report, and its answers need not be waited for.
            load.child.kill()
