"""What each row of the memory suite measures, and its target."""

import contextlib
import json
import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import onnxruntime

import models
import rateio_server
import triton_server
from contestants import under_load
from crowd import crowd
from eviction import eviction
from hosts import RATEIO
from memory_report import Finding, Terms
from models import Model
from process import pinned
from request import Form, Request, check_answer, prepare
from results import doubts
from rounds import Rounds, Spread, play
from rows import FRESH_STARTS, SATURATING_CONNECTIONS
from server import Server
from triton_server import Tuning

CYCLES = 100
CYCLED_MODELS = 5
REPOSITORY_MODELS = 1000
SHARED, SANDBOXED = "shared", "sandboxed"
BRIEFLY_LOADED = {"default": "on_demand", "unload_after": "20ms"}


def _seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _cycle(server: Server, request: Request) -> float:
    """Has a model loaded and unloaded, and gives the seconds to its answer."""

    def unloads() -> float:
        return server.total("rateio_model_unloads_total")

    before = unloads()
    seconds = _seconds_of(lambda: check_answer(server, request))
    server.process.wait_for("unloaded the model", lambda: unloads() > before)
    server.process.wait_for("fell idle", server.process.is_idle)
    return seconds


def _reload_in_rateio(server: Server, request: Request) -> tuple[float, float]:
    """Seconds for the load, and to the first answer."""

    def loading() -> float:
        return server.total("rateio_model_load_seconds_total", {"from": "cache"})

    before = loading()
    answered = _cycle(server, request)
    if loading() == before:
        raise server.process.failure("did not load the model from its cache")
    return loading() - before, answered


def _load_in_triton(server: Server, request: Request) -> tuple[float, float]:
    def is_unloaded() -> bool:
        (entry,) = json.loads(server.post("/v2/repository/index"))
        return bool(entry["state"] == "UNAVAILABLE")

    path = f"/v2/repository/models/{request.model.name}"
    loaded = _seconds_of(lambda: server.post(f"{path}/load"))
    answered = loaded + _seconds_of(lambda: check_answer(server, request))
    server.post(f"{path}/unload")
    server.process.wait_for("unloaded the model", is_unloaded)
    return loaded, answered


def _load_in_runtime(model: Model, core: int) -> tuple[float, float]:
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        start = time.perf_counter()
        session = model.session()
        loaded = time.perf_counter() - start
        return loaded, loaded + _seconds_of(lambda: session.run(None, model.inputs))
    finally:
        os.sched_setaffinity(0, own)


def reload(terms: Terms, folder: Path) -> Iterator[Finding]:
    model, core = models.minilm(), terms.server_core
    request = prepare(model, Form.BINARY, folder)
    config = {"loading": BRIEFLY_LOADED, "models": {model.name: {"path": model.path}}}
    # By side: each round's seconds for the load, and to the first answer.
    times = defaultdict(list)
    with (
        rateio_server.configured(config, folder, core) as rateio,
        triton_server.serving([(model, Tuning())], folder, core, explicit=True) as triton,
    ):
        terms.versions[RATEIO] = rateio.version()
        terms.versions["Triton (Python backend)"] = triton.version()
        terms.versions["Python's ONNX Runtime"] = onnxruntime.__version__
        sides: dict[str, Callable[[], tuple[float, float]]] = {
            "Triton": lambda: _load_in_triton(triton, request),
            RATEIO: lambda: _reload_in_rateio(rateio, request),
            "the bare runtime": lambda: _load_in_runtime(model, core),
        }
        first = _cycle(rateio, request)
        for index in range(terms.rounds(10)):
            for name in reversed(sides) if index % 2 else sides:
                times[name].append(sides[name]())

    def against(peer: str) -> Finding:
        figures: dict[str, float] = {}
        parts = []
        for index, (name, words) in enumerate((("load", "to load"), ("answer", "to the answer"))):
            ours, theirs = ([each[index] for each in times[side]] for side in (RATEIO, peer))
            ratio = Spread.of([a / b for a, b in zip(ours, theirs, strict=True)])
            ours_ms, theirs_ms = (1000 * statistics.median(each) for each in (ours, theirs))
            figures |= {f"{name}_ms": ours_ms, f"peer_{name}_ms": theirs_ms, name: ratio.median}
            parts.append(
                f"{ours_ms:.0f} ms {words}, {ratio.median:.2f} of its {theirs_ms:.0f}"
                f" ({ratio.low:.2f} to {ratio.high:.2f})"
            )
        return Finding(f"MiniLM from the cache, against {peer}", "; ".join(parts), figures)

    finding = against("Triton")
    yield replace(
        finding,
        target="0.2",
        met=max(finding.figures["load"], finding.figures["answer"]) <= 0.2,
        notes=[
            "Triton's load includes starting its Python process. Its native backend would take at"
            " least the bare runtime's time to create a session.",
            f"With an empty cache, Rateio's first answer took {1000 * first:,.0f} ms.",
        ],
    )
    yield against("the bare runtime")


def cycles(terms: Terms, folder: Path) -> Iterator[Finding]:
    cycled = models.different_minilms(folder, CYCLED_MODELS)
    requests = [prepare(model, Form.BINARY, folder) for model in cycled]
    config = {"loading": BRIEFLY_LOADED, "models": {m.name: {"path": m.path} for m in cycled}}
    with rateio_server.configured(config, folder, terms.server_core) as server:
        terms.versions[RATEIO] = server.version()
        sizes = [server.process.resident_bytes() / 1e6]
        for index in range(CYCLES):
            _cycle(server, requests[index % len(requests)])
            sizes.append(server.process.resident_bytes() / 1e6)
        loads = server.total("rateio_model_loads_total")
        peak = server.process.peak_resident_bytes() / 1e6
    growth = sizes[-1] - sizes[0]
    yield Finding(
        work=f"Resident memory after {loads:.0f} loads and unloads",
        result=f"{sizes[-1]:.0f} MB, {growth:.0f} more than when it was ready with nothing loaded",
        figures={"ready_mb": sizes[0], "first_mb": sizes[1], "last_mb": sizes[-1], "loads": loads},
        target="within 50 MB",
        met=growth <= 50 and loads >= CYCLES,
        notes=[
            f"{CYCLED_MODELS} different MiniLMs took turns, from an empty graph cache, and each"
            f" load answered a request. The server held {sizes[1]:.0f} MB after the first cycle,"
            f" {sizes[CYCLES // 2]:.0f} MB halfway, and {peak:.0f} MB at its peak."
        ],
    )


def startup(terms: Terms, folder: Path) -> Iterator[Finding]:
    model = replace(models.minilm(), any_length=True)
    file = shutil.copy(model.path, folder)
    repository = folder / "repository"
    text = triton_server.config_text(model, Tuning(batching=True), "onnxruntime")
    names = [f"model{index:04}" for index in range(REPOSITORY_MODELS)]
    for name in names:
        (repository / name / "1").mkdir(parents=True)
        (repository / name / "1" / "model.onnx").hardlink_to(file)
        (repository / name / "config.pbtxt").write_text(text.replace(model.name, name))
    request = prepare(replace(model, name=names[-1]), Form.BINARY, folder)
    serve = [rateio_server.PROGRAM, "serve", "--model-repository", repository]
    ready, answered = [], []
    for index in range(terms.rounds(3)):
        caches = {"RATEIO_CACHE": str(folder / f"cache{index}")}
        start = time.perf_counter()
        with rateio_server.started(pinned(terms.server_core, serve), folder, caches) as server:
            ready.append(time.perf_counter() - start)
            check_answer(server, request)
            answered.append(time.perf_counter() - start)
            terms.versions[RATEIO] = server.version()
    yield Finding(
        work=f"{REPOSITORY_MODELS:,} MiniLMs in a Triton repository",
        result=f"ready in {max(ready):.2f} s; the last has answered by {max(answered):.2f} s",
        figures={"ready_s": max(ready), "answered_s": max(answered)},
        target="ready in 2 s",
        met=max(ready) <= 2,
        notes=[f"The slowest of {len(ready)} starts, each with an empty graph cache."],
    )


def _isolated(
    terms: Terms, folder: Path, model: Model, connections: int, starts: int, seconds: float
) -> Rounds:
    """Two starts of one program differ by about as much as is looked for, so there are several."""
    request = prepare(model, Form.BINARY, folder)
    limit = {"max_batch": model.max_batch} if model.max_batch else {}
    sittings = []
    for start in range(starts):
        with contextlib.ExitStack() as stack:
            entered = []
            for isolation in (SANDBOXED, SHARED) if start % 2 else (SHARED, SANDBOXED):
                config = {
                    "tenants": {"only": {"anonymous": True, "isolation": isolation}},
                    "models": {model.name: {"path": model.path, **limit}},
                }
                serving = rateio_server.configured(config, folder / isolation, terms.server_core)
                server = stack.enter_context(serving)
                terms.versions[RATEIO] = server.version()
                entered.append(under_load(isolation, server, request, connections, terms.load_core))
                if (len(server.process.family()) > 1) != (isolation == SANDBOXED):
                    raise server.process.failure(f"did not run its model {isolation}")
            sittings.append(play(entered, terms.server_core, terms.rounds(12), seconds))
    return Rounds.joined(sittings)


def sandbox(terms: Terms, folder: Path) -> Iterator[Finding]:
    rounds = _isolated(terms, folder, models.minilm(), SATURATING_CONNECTIONS, 2, 0.4)
    kept = rounds.paired(SANDBOXED, SHARED, lambda inside, outside: inside.rate / outside.rate)
    rates = {name: rounds.typical(name).rate for name in rounds.turns}
    yield Finding(
        work="A sandbox, MiniLM at saturation",
        result=f"{rates[SANDBOXED]:.0f} a second against {rates[SHARED]:.0f} shared:"
        f" {kept.median:.3f} times ({kept.low:.3f} to {kept.high:.3f})",
        figures={**rates, "ratio": kept.median},
        target="over 0.95 times",
        met=kept.median > 0.95,
        warnings=doubts(rounds),
    )
    for name, model, starts in (
        ("MiniLM", models.minilm(), FRESH_STARTS),
        ("a trivial model", models.trivial(folder), 2),
    ):
        rounds = _isolated(terms, folder, model, 1, starts, 0.1)
        added = rounds.paired(SANDBOXED, SHARED, lambda a, b: 1000 * (a.p50 - b.p50))
        medians = {side: 1000 * rounds.typical(side).p50 for side in rounds.turns}
        yield Finding(
            work=f"A sandbox, {name}, one request at a time",
            result=f"{medians[SANDBOXED]:.3f} ms against {medians[SHARED]:.3f} shared:"
            f" {added.median:.3f} ms more ({added.low:.3f} to {added.high:.3f})",
            figures={**medians, "added_ms": added.median},
            target="under 0.2 ms",
            met=added.median < 0.2,
            warnings=doubts(rounds),
        )


ROWS = {row.__name__: row for row in (crowd, reload, cycles, eviction, startup, sandbox)}
