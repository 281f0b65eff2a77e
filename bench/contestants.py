"""What takes turns on the server's core: a server under bench_load, or the bare runtime."""

import contextlib
import json
import select
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from models import Model
from process import BUILD, Process, output_of, pinned, running
from request import Form, Request, check_answer
from rounds import Contestant, Turn
from server import HOST, Server

# Beyond its warm-up and length, a turn has this long to start and to finish its last lap.
SPARE_SECONDS = 60


def load_command(request: Request, port: int, connections: int, core: int) -> list[str]:
    grpc = ["--grpc"] if request.form is Form.GRPC else []
    options = [*grpc, "--port", port, "--connections", connections]
    return pinned(core, [BUILD / "bench" / "bench_load", request.file, *options])


def under_load(
    name: str, server: Server, request: Request, connections: int, core: int
) -> Contestant:
    """Checks the server's answer, and enters it with closed-loop load from `core`."""
    check_answer(server, request)
    return _loaded(name, server, request, connections, core)


def health_check(
    name: str, server: Server, beside: Request, connections: int, core: int
) -> Contestant:
    """The least that the server can be asked over HTTP: no body, no model, no other thread."""
    file = beside.file.with_name("health.request")
    file.write_bytes(f"GET /v2/health/live HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
    return _loaded(name, server, replace(beside, file=file), connections, core)


def _loaded(name: str, server: Server, request: Request, connections: int, core: int) -> Contestant:
    port = server.grpc_port if request.form is Form.GRPC else server.http_port
    return loaded_by(load_command(request, port, connections, core), name, server)


def loaded_by(command: list[str], name: str, server: Server) -> Contestant:
    """`command` runs bench_load, and lacks only the length of a turn."""

    def take_turn(warmup: float, seconds: float) -> Turn:
        timed = [*command, "--warmup", warmup, "--seconds", seconds]
        figures = json.loads(output_of(timed, warmup + seconds + SPARE_SECONDS))
        return Turn(figures["rate"], figures["p50"], figures["p99"], figures["load_cpu"])

    return Contestant(name, take_turn, server.process.cpu_clock())


class BareRuntime:
    """A running bench_bare, with its model loaded."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.version = str(self._order(1, 0, 0.001)["runtime"])

    def at_batch(self, name: str, rows: int) -> Contestant:
        """Its rate counts rows, as a server's does when each request is one row."""

        def take_turn(warmup: float, seconds: float) -> Turn:
            figures = self._order(rows, warmup, seconds)
            return Turn(figures["rate"] * rows, figures["p50"], figures["p99"], load_cpu=0)

        return Contestant(name, take_turn, self.process.cpu_clock())

    def _order(self, rows: int, warmup: float, seconds: float) -> dict[str, float]:
        orders, answers = self.process.child.stdin, self.process.child.stdout
        assert orders is not None
        assert answers is not None
        print(rows, warmup, seconds, file=orders, flush=True)
        ready, _, _ = select.select([answers], [], [], warmup + seconds + SPARE_SECONDS)
        if not ready or not (line := answers.readline()):
            raise self.process.failure("gave no figures")
        return dict(json.loads(line))


@contextlib.contextmanager
def bare_runtime(model: Model, folder: Path, core: int) -> Iterator[BareRuntime]:
    for name, tensor in model.inputs.items():
        dimensions = " ".join(map(str, tensor.shape[1:]))
        (folder / f"{name}.row").write_bytes(f"{dimensions}\n".encode() + tensor.tobytes())
    command = pinned(core, [BUILD / "bench" / "bench_bare", model.path, folder])
    with running(command, folder / "bench_bare.log") as process:
        yield BareRuntime(process)
