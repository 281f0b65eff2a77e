"""What each row of the benchmark measures, against whom, and its target."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import models
import rateio_server
import triton_server
from contestants import BareRuntime, bare_runtime, health_check, under_load
from models import Model
from request import Form, prepare
from results import Result, Target, Unit
from rounds import Contestant, Rounds, Spread, Turn, play
from server import Server
from triton_server import Tuning

RATEIO = "Rateio"
BARE = "the bare runtime"
HEALTH = "Rateio's health check"

# One batch running, one waiting, and one on its way back to the load and in again.
SATURATING_CONNECTIONS = 3 * models.MINILM_MAX_BATCH
MANY_CONNECTIONS = 64
# Enough that the server never waits for the load.
LARGE_CONNECTIONS = 4
FRESH_STARTS = 6

# Triton plays every round in each of a row's tunings, and the best one counts. A queue delay only
# helps a crowd, and a second instance does not pay on one core.
BATCHING_OR_NOT = [Tuning(batching=True), Tuning()]
LONE_REQUEST = [Tuning(http_threads=1), Tuning(), Tuning(batching=True, http_threads=1)]
LARGE_TENSORS = [replace(tuning, tuned_malloc=True) for tuning in LONE_REQUEST]
GRPC_CROWD = [Tuning(batching=True, queue_delay_us=delay) for delay in (0, 500, 5000)] + [Tuning()]
HTTP_CROWD = [Tuning(batching=True, queue_delay_us=500, http_threads=1), *GRPC_CROWD]


@dataclass(frozen=True)
class Bench:
    folder: Path
    server_core: int
    load_core: int
    rounds: int
    seconds: float
    # Filled in as programs are started.
    versions: dict[str, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def servers(self, model: Model, tunings: Sequence[Tuning]) -> Iterator[dict[str, Server]]:
        """Fresh servers with only this model: Rateio, then Triton by its tuning."""
        with (
            rateio_server.serving(model, self.folder, self.server_core) as rateio,
            triton_server.serving_each(model, tunings, self.folder, self.server_core) as tritons,
        ):
            self.versions["Rateio"] = rateio.version()
            self.versions["Triton (Python backend)"] = tritons[str(tunings[0])].version()
            yield {RATEIO: rateio, **tritons}

    @contextlib.contextmanager
    def bare(self, model: Model) -> Iterator[BareRuntime]:
        with bare_runtime(model, self.folder, self.server_core) as runtime:
            self.versions["ONNX Runtime"] = runtime.version
            yield runtime

    def enter(
        self, servers: dict[str, Server], model: Model, form: Form, connections: int
    ) -> list[Contestant]:
        request = prepare(model, form, self.folder)
        return [
            under_load(name, server, request, connections, self.load_core)
            for name, server in servers.items()
        ]

    def against_triton(
        self,
        model: Model,
        form: Form,
        connections: int,
        tunings: Sequence[Tuning],
        with_health: bool = False,
    ) -> Rounds:
        with self.servers(model, tunings) as servers, contextlib.ExitStack() as stack:
            entered = self.enter(servers, model, form, connections)
            if with_health:
                # A server of its own, since each contestant's CPU time is counted.
                (folder := self.folder / "health").mkdir(exist_ok=True)
                other = stack.enter_context(rateio_server.serving(model, folder, self.server_core))
                request = prepare(model, form, folder)
                entered.append(health_check(HEALTH, other, request, connections, self.load_core))
            return play(entered, self.server_core, self.rounds, self.seconds)


def _rate_ratio(ours: Turn, theirs: Turn) -> float:
    return ours.rate / theirs.rate


def _latency_ratio(ours: Turn, theirs: Turn) -> float:
    return ours.p50 / theirs.p50


def _extra_ms(ours: Turn, theirs: Turn) -> float:
    return 1000 * (ours.p50 - theirs.p50)


def _result(
    work: str,
    rounds: Rounds,
    measure: str,
    compare: Callable[[Turn, Turn], float],
    target: Target,
    notes: Sequence[str] = (),
) -> Result:
    """Compares Rateio with the bare runtime where that played, or else with Triton's best."""
    unit: Unit = "/s" if compare is _rate_ratio else "ms"
    typical = {name: rounds.typical(name) for name in rounds.turns}
    figures = {name: t.rate if unit == "/s" else 1000 * t.p50 for name, t in typical.items()}
    rateio, bare = figures.pop(RATEIO), figures.pop(BARE, None)
    health = figures.pop(HEALTH, None)
    # Triton's best is the tuning beside which Rateio looks worst.
    worst = min if unit == "/s" else max
    best = worst(figures, key=lambda name: rounds.paired(RATEIO, name, compare).median)
    if health is not None:
        limit = rounds.paired(HEALTH, best, compare).median
        notes = [*notes, f"{HEALTH}, which runs no model, gets {limit:.2f} times {measure}."]
    return Result(
        work=work,
        unit=unit,
        rateio=rateio,
        triton=figures[best],
        bare=bare,
        measure=measure,
        measured=rounds.paired(RATEIO, best if bare is None else BARE, compare),
        target=target,
        triton_tuning=best,
        triton_tunings=figures,
        notes=[
            *notes,
            f"Rateio's p50 was {1000 * typical[RATEIO].p50:.3g} ms"
            f" and its p99 {1000 * typical[RATEIO].p99:.3g} ms.",
            f"The load used {typical[RATEIO].load_cpu:.0%} of its core against Rateio,"
            f" and idle contestants at most {rounds.idle_cpu:.2%} of the server's.",
        ],
        rounds=rounds,
    )


def _batch_meter(server: Server, model: Model) -> Callable[[], float]:
    """Gives the mean rows in a run from now on, by the server's own statistics."""
    rows_before, runs_before = server.rows_and_runs(model.name)

    def mean() -> float:
        rows, runs = server.rows_and_runs(model.name)
        return (rows - rows_before) / (runs - runs_before)

    return mean


def saturation(bench: Bench) -> Iterator[Result]:
    model = models.minilm()
    with bench.servers(model, BATCHING_OR_NOT) as servers, bench.bare(model) as bare:
        entered = bench.enter(servers, model, Form.BINARY, SATURATING_CONNECTIONS)
        mean_batch = _batch_meter(servers[RATEIO], model)
        entered[0].take_turn(0, max(bench.seconds, 1))
        # Rounded up, which favours the bare runtime.
        rows = math.ceil(mean_batch())
        mean_batch = _batch_meter(servers[RATEIO], model)
        entered.insert(0, bare.at_batch(BARE, rows))
        rounds = play(entered, bench.server_core, 2 * bench.rounds, bench.seconds)
        note = (
            f"With max_batch {model.max_batch} and {SATURATING_CONNECTIONS} connections, Rateio's"
            f" mean batch was {mean_batch():.2f}, counting the part-filled runs that begin and end"
            f" a turn; the bare runtime ran batches of {rows}."
        )
    target = Target(">=", 0.95, "x")
    yield _result("MiniLM at saturation", rounds, "the bare rate", _rate_ratio, target, [note])


def single(bench: Bench) -> Iterator[Result]:
    model = models.minilm()
    sittings = []
    # The difference is a few percent of a run: less than the machine drifts in a second, and about
    # what two starts of one program differ by. So turns are short, and the programs start afresh.
    for start in range(FRESH_STARTS):
        with contextlib.ExitStack() as stack:
            # Whichever program starts first runs a little slower, so they take that in turn.
            early = stack.enter_context(bench.bare(model)) if start % 2 else None
            servers = stack.enter_context(bench.servers(model, BATCHING_OR_NOT))
            bare = early or stack.enter_context(bench.bare(model))
            entered = [bare.at_batch(BARE, 1), *bench.enter(servers, model, Form.BINARY, 1)]
            sittings.append(play(entered, bench.server_core, 2 * bench.rounds, bench.seconds / 4))
    rounds = Rounds.joined(sittings)
    work = "MiniLM, one request at a time"
    yield _result(work, rounds, "over the bare median", _extra_ms, Target("<", 0.3, "ms"))


def http(bench: Bench) -> Iterator[Result]:
    model = models.trivial(bench.folder)
    rounds = bench.against_triton(model, Form.JSON, MANY_CONNECTIONS, HTTP_CROWD, with_health=True)
    work = f"Trivial model, {MANY_CONNECTIONS} connections, HTTP"
    yield _result(work, rounds, "Triton's rate", _rate_ratio, Target(">=", 5, "x"))


def grpc(bench: Bench) -> Iterator[Result]:
    model = models.trivial(bench.folder)
    rounds = bench.against_triton(model, Form.GRPC, MANY_CONNECTIONS, GRPC_CROWD)
    work = f"Trivial model, {MANY_CONNECTIONS} connections, gRPC"
    yield _result(work, rounds, "Triton's rate", _rate_ratio, Target(">=", 2, "x"))


def latency(bench: Bench) -> Iterator[Result]:
    model = models.trivial(bench.folder)
    rounds = bench.against_triton(model, Form.JSON, 1, LONE_REQUEST, with_health=True)
    work = "Trivial model, one connection, HTTP"
    yield _result(work, rounds, "Triton's median", _latency_ratio, Target("<=", 1 / 3, "x"))


def large(bench: Bench) -> Iterator[Result]:
    model = models.large(bench.folder)
    for form, name, target in (
        (Form.JSON, "JSON", Target(">=", 4, "x")),
        (Form.BINARY, "binary", Target(">", 1, "x")),
    ):
        rounds = bench.against_triton(model, form, LARGE_CONNECTIONS, LARGE_TENSORS)
        work = f"{model.inputs['x'].size:,} floats in and out, {name}"
        note = f"Over HTTP, on {LARGE_CONNECTIONS} connections."
        yield _result(work, rounds, "Triton's rate", _rate_ratio, target, [note])


def resident(bench: Bench) -> Iterator[Result]:
    model = models.trivial(bench.folder)
    with bench.servers(model, BATCHING_OR_NOT) as servers:
        for form in (Form.JSON, Form.GRPC):
            for contestant in bench.enter(servers, model, form, MANY_CONNECTIONS):
                contestant.take_turn(0, 3 * bench.seconds)
        sizes = {name: server.process.resident_bytes() / 1e6 for name, server in servers.items()}
    rateio = sizes.pop(RATEIO)
    best = min(sizes, key=sizes.__getitem__)
    yield Result(
        work="Memory with one trivial model",
        unit="MB",
        rateio=rateio,
        triton=sizes[best],
        bare=None,
        measure="resident",
        measured=Spread.of([rateio]),
        target=Target("<", 80, "MB"),
        triton_tuning=best,
        triton_tunings=sizes,
        notes=[
            f"After load on {MANY_CONNECTIONS} connections over HTTP and over gRPC.",
            "Triton's figure adds its Python stub's, so pages that they share count twice.",
        ],
    )


ROWS = {row.__name__: row for row in (saturation, single, http, grpc, latency, large, resident)}
