"""A tokenizer, MiniLM and a pooling step as one ensemble, on sentences of mixed length."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tritonclient.http
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

import ensemble_repository
import rateio_server
import triton_server
from contestants import loaded_by
from hosts import RATEIO
from memory_report import Finding, Terms
from process import BUILD, pinned
from request import JSON_LENGTH
from results import doubts
from rounds import Contestant, Rounds, play
from server import HOST, Server
from triton_server import Tuning

TARGET = 1.3
MODEL = "embed"
UNPADDED = "Rateio without pad"
CONNECTIONS = 64
SENTENCES = 256
TURN_SECONDS = 2
WORDS = (
    "the of and to in a is that for it as was with be by on not this are or from at which but "
    "have an they you were there would their we been has when who will more if out so what up "
    "about into than them can only other new some could time these two may first any like now "
    "server request invoice password delivery refund account weather museum recipe battery "
    "unsubscribed overcharged troubleshooting microservices rescheduling"
)


@dataclass(frozen=True)
class Setup:
    """One way to configure the repository for Triton, which batches only equal shapes."""

    # The tokenizer pads each text to a multiple of this many tokens.
    multiple: int = 1
    queue_delay_us: int = 0
    instances: int = 1

    def __str__(self) -> str:
        parts = ["Triton, dynamic batching"]
        if self.multiple > 1:
            parts.append(f"texts padded to a multiple of {self.multiple}")
        if self.queue_delay_us:
            parts.append(f"{self.queue_delay_us / 1000:g} ms queue delay")
        if self.instances > 1:
            parts.append(f"{self.instances} instances")
        return ", ".join(parts)


SETUPS = [
    Setup(),
    Setup(instances=2),
    Setup(queue_delay_us=20_000),
    Setup(multiple=8, queue_delay_us=20_000),
    Setup(multiple=16, queue_delay_us=20_000),
    Setup(multiple=32, queue_delay_us=20_000),
]


def _sentences() -> list[str]:
    """From 2 to 80 words, with a median of 12: most are short, and a few are long."""
    draw = random.Random(0)
    lengths = [min(80, max(2, round(draw.lognormvariate(2.5, 0.6)))) for _ in range(SENTENCES)]
    return [" ".join(draw.choices(WORDS.split(), k=length)) + "." for length in lengths]


def _input(sentence: str) -> tritonclient.http.InferInput:
    text = tritonclient.http.InferInput("text", [1, 1], "BYTES")
    return text.set_data_from_numpy(np.array([[sentence]], object))


def _write_request(sentence: str, file: Path) -> Path:
    client = tritonclient.http.InferenceServerClient
    body, json_length = client.generate_request_body([_input(sentence)])
    head = [f"POST /v2/models/{MODEL}/infer HTTP/1.1", f"Host: {HOST}"]
    head += [f"Content-Length: {len(body)}", f"{JSON_LENGTH}: {json_length}", "", ""]
    file.write_bytes("\r\n".join(head).encode() + bytes(body))
    return file


def _embed(server: Server, sentence: str) -> list[float]:
    with tritonclient.http.InferenceServerClient(f"{HOST}:{server.http_port}") as client:
        return list(client.infer(MODEL, [_input(sentence)]).as_numpy("embedding")[0])


@contextlib.contextmanager
def _triton(setup: Setup, repository: Path, folder: Path, core: int) -> Iterator[Server]:
    own = ensemble_repository.for_triton(repository, folder / f"triton{SETUPS.index(setup)}")
    for name in ("tokenize", "minilm", "pool"):
        file = own / name / "config.pbtxt"
        config = text_format.Parse(file.read_text(), model_config_pb2.ModelConfig())
        if name == "minilm":
            config.instance_group.add(kind="KIND_CPU", count=setup.instances)
        else:
            # Under load, the cheap steps can wait for a crowd while MiniLM has the core.
            config.dynamic_batching.max_queue_delay_microseconds = setup.queue_delay_us
        if name == "tokenize":
            config.parameters["pad_to_multiple_of"].string_value = str(setup.multiple)
        file.write_text(text_format.MessageToString(config))
    with triton_server.serving_repository(own, core, Tuning(http_threads=1)) as server:
        yield server


def _enter(name: str, server: Server, requests: list[Path], core: int) -> Contestant:
    options = ["--port", server.http_port, "--connections", CONNECTIONS]
    command = pinned(core, [BUILD / "bench" / "bench_load", *requests, *options])
    return loaded_by(command, name, server)


def _play(terms: Terms, folder: Path) -> tuple[Rounds, Rounds]:
    """A trial of every contestant, and then Rateio against Triton's best two."""
    repository = ensemble_repository.lay_out(folder / "example")
    sentences = _sentences()
    requests = [_write_request(text, folder / f"{i}.request") for i, text in enumerate(sentences)]
    core = terms.server_core
    with contextlib.ExitStack() as stack:
        serve = [rateio_server.PROGRAM, "serve", "--config", repository.with_name("rateio.yaml")]
        servers = {
            RATEIO: stack.enter_context(rateio_server.started(pinned(core, serve), folder)),
            UNPADDED: stack.enter_context(
                rateio_server.configured({"repository": repository}, folder / "unpadded", core)
            ),
        }
        for setup in SETUPS:
            triton = servers[str(setup)] = stack.enter_context(
                _triton(setup, repository, folder, core)
            )
        # Each takes seconds to exit, so all are told before any is waited for.
        for server in servers.values():
            stack.callback(server.process.child.terminate)
        terms.versions[RATEIO] = servers[RATEIO].version()
        terms.versions["Triton (Python backend)"] = triton.version()
        expected = _embed(triton, sentences[0])
        for server in servers.values():
            if not np.allclose(_embed(server, sentences[0]), expected, atol=1e-4):
                raise server.process.failure("gave another embedding than Triton's")
        entered = {n: _enter(n, server, requests, terms.load_core) for n, server in servers.items()}
        trial = play(list(entered.values()), core, 1, TURN_SECONDS * 0.75)
        best = sorted(map(str, SETUPS), key=lambda name: -trial.typical(name).rate)
        finalists = [entered[name] for name in (best[0], RATEIO, best[1])]
        return trial, play(finalists, core, terms.rounds(5), TURN_SECONDS)


def measure(terms: Terms, folder: Path) -> Finding:
    trial, final = _play(terms, folder)
    ratios = {
        name: final.paired(RATEIO, name, lambda ours, theirs: ours.rate / theirs.rate)
        for name in final.turns
        if name != RATEIO
    }
    best = min(ratios, key=lambda name: ratios[name].median)
    ratio, ours, theirs = ratios[best], final.typical(RATEIO).rate, final.typical(best).rate
    return Finding(
        "Tokenizer, MiniLM and pooling, on sentences of mixed length",
        f"{ours:.0f} a second against Triton's {theirs:.0f}:"
        f" {ratio.median:.2f} times ({ratio.low:.2f} to {ratio.high:.2f})",
        {"rateio": ours, "triton": theirs, **vars(ratio)},
        f"{TARGET} times Triton's",
        ratio.median >= TARGET,
        notes=[
            f"One sentence a request, on {CONNECTIONS} connections. Rateio has the example's"
            f" rateio.yaml. The best of the others: {best}. Each had one trial first:"
        ],
        warnings=doubts(final),
        details=[["Server", "A second"]]
        + [[name, f"{trial.typical(name).rate:.0f}"] for name in trial.turns],
    )
