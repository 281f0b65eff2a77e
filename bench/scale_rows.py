"""Whether a request costs the same among 1,000 models and tenants as among 10."""

import contextlib
import hashlib
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import models
import rateio_server
from memory_report import Finding, Terms
from process import BUILD, output_of, pinned
from report import Report
from request import Form, check_answer, prepare
from rows import MANY_CONNECTIONS
from server import Server
from suite import Job, Suite, on_this_machine

SIZES = (10, 100, 1000)
MOST_GROWTH = 1.5
LOADS = ("idle", "busy", "backlogged", "overloaded")
CARDS = (1, 4)
POOL_ROUNDS = 2
SERVER_ROUNDS = 4
# Long enough for the meter to be read, and the ledger written, several times.
TURN_SECONDS = 1


@dataclass(frozen=True)
class Shape:
    """What there are many of."""

    name: str
    models: bool
    tenants: bool
    mixed: bool = False

    def counts(self, size: int) -> tuple[int, int]:
        return size if self.models else 1, size if self.tenants else 1


OWN_MODELS = Shape("tenants, each with its own model", models=True, tenants=True)
SHAPES = (
    Shape("models", models=True, tenants=False),
    Shape("tenants", models=False, tenants=True),
    OWN_MODELS,
    Shape("tenants, each using every model", models=True, tenants=True, mixed=True),
)


def _microseconds(costs: Mapping[int, float]) -> str:
    return ", ".join(f"{costs[size] * 1e6:.1f}" for size in SIZES) + " µs"


def _verdict(work: str, growths: Mapping[str, float], details: list[list[str]]) -> Finding:
    worst = max(growths, key=growths.__getitem__)
    return Finding(
        work,
        f"{min(growths.values()):.2f} to {growths[worst]:.2f} times the cost at {SIZES[0]}",
        dict(growths),
        f"at most {MOST_GROWTH} times",
        growths[worst] <= MOST_GROWTH,
        [f"It grows most with {worst}."],
        details=details,
    )


def _simulate(terms: Terms, shape: Shape, size: int, cards: int, load: str) -> dict[str, float]:
    model_count, tenant_count = shape.counts(size)
    command = [BUILD / "bench" / "bench_scale", "--models", model_count, "--tenants", tenant_count]
    command += ["--cards", cards, "--load", load, *(["--mixed"] if shape.mixed else [])]
    return dict(json.loads(output_of(pinned(terms.server_core, command), 600)))


def scheduler(terms: Terms, _folder: Path) -> Iterator[Finding]:
    """The least of several rounds counts, since each does the very same work."""
    for load in LOADS:
        growths = {}
        details = [["Many", "Cards", "CPU time a request", "Growth", "Rows a run", "On time"]]
        for shape, cards in ((shape, cards) for shape in SHAPES for cards in CARDS):
            rounds = [
                {size: _simulate(terms, shape, size, cards, load) for size in SIZES}
                for _ in range(terms.rounds(POOL_ROUNDS))
            ]
            runs = list(rounds[0].values())
            costs = {n: min(each[n]["cpu"] / each[n]["answered"] for each in rounds) for n in SIZES}
            growth = costs[SIZES[-1]] / costs[SIZES[0]]
            growths[f"{shape.name}, on {cards} card{'s' * (cards > 1)}"] = growth
            rows = ", ".join(f"{run['served'] / run['runs']:.1f}" for run in runs)
            on_time = ", ".join(f"{run['on_time'] / run['answered']:.0%}" for run in runs)
            details.append(
                [shape.name, str(cards), _microseconds(costs), f"{growth:.2f}", rows, on_time]
            )
        yield _verdict(f"The scheduler at {SIZES[-1]:,}, {load} (simulated)", growths, details)


@dataclass(frozen=True)
class Entrant:
    server: Server
    # bench_load's, with one request for each model or tenant.
    command: Sequence[object]

    def answers(self) -> int:
        """In one turn."""
        turn = output_of([*self.command, "--warmup", 0, "--seconds", TURN_SECONDS], 60)
        return int(json.loads(turn)["answers"])

    def cost(self) -> float:
        """The server's CPU seconds for each request of one turn."""
        clock = self.server.process.cpu_clock()
        before = clock()
        answers = self.answers()
        return (clock() - before) / answers


@contextlib.contextmanager
def _entered(
    terms: Terms, shape: Shape, size: int, folder: Path, settings: Mapping[str, object]
) -> Iterator[Entrant]:
    folder.mkdir(parents=True)
    trivial = models.trivial(folder)
    model_count, tenant_count = shape.counts(size)
    keys = [f"key-of-tenant-{number:08}" for number in range(tenant_count)]
    config = {
        "models": {f"m{n}": {"path": trivial.path, **settings} for n in range(model_count)},
        "tenants": {
            f"t{number}": {"keys": [f"sha256:{hashlib.sha256(key.encode()).hexdigest()}"]}
            for number, key in enumerate(keys)
        },
    }
    requests = [
        prepare(replace(trivial, name=f"m{n % model_count}"), Form.JSON, folder).with_header(
            f"Authorization: Bearer {keys[n % tenant_count]}", f".{n}"
        )
        for n in range(size)
    ]
    with rateio_server.configured(config, folder, terms.server_core) as running:
        check_answer(running, requests[-1])
        load: list[object] = [
            BUILD / "bench" / "bench_load",
            *(request.file for request in requests),
        ]
        load += ["--port", running.http_port, "--connections", MANY_CONNECTIONS]
        entrant = Entrant(running, pinned(terms.load_core, load))
        # A model's first run and a pair's first request cost far more, and every turn starts again
        # from the first. So one has to get through them all.
        running.process.wait_for("had served each", lambda: entrant.answers() >= 2 * size)
        yield entrant


def _server(terms: Terms, folder: Path, work: str, **settings: object) -> Finding:
    growths = {}
    details = [["Many", "CPU time a request", "Growth"]]
    for index, shape in enumerate(shape for shape in SHAPES if not shape.mixed):
        with contextlib.ExitStack() as stack:
            entrants = {
                size: stack.enter_context(
                    _entered(terms, shape, size, folder / f"{index}-{size}", settings)
                )
                for size in SIZES
            }
            rounds = [
                {size: entrants[size].cost() for size in SIZES[:: (-1) ** number]}
                for number in range(terms.rounds(SERVER_ROUNDS))
            ]
        growth = statistics.median(each[SIZES[-1]] / each[SIZES[0]] for each in rounds)
        growths[shape.name] = growth
        costs = {size: statistics.median(each[size] for each in rounds) for size in SIZES}
        details.append([shape.name, _microseconds(costs), f"{growth:.2f}"])
    return _verdict(work, growths, details)


def server(terms: Terms, folder: Path) -> Iterator[Finding]:
    work = f"The whole server at {SIZES[-1]:,}, on a trivial model"
    yield _server(terms, folder / "batched", work, slo="1s")
    # Among many models no two requests share a run. Here none do among few, either.
    yield _server(terms, folder / "unbatched", f"{work} with no batching", slo="1s", max_batch=1)


ROWS = {"scale_scheduler": scheduler, "scale_server": server}


def _run(job: Job) -> Report:
    terms = job.terms()
    findings = job.measure(lambda name, own: ROWS[name](terms, own))
    return on_this_machine(f"--effort {terms.effort:g}", findings)


SUITE = Suite(
    "scale",
    "A request's cost among 10, 100 and 1,000 models and tenants. Also takes --effort.",
    _run,
    rows=list(ROWS),
    on_two_cores=True,
)
