"""Installs and starts NVIDIA's Triton, with its Python backend running an ONNX file."""

import contextlib
import hashlib
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import np_to_triton_dtype

from models import Model, cache_folder
from process import output_of, pinned, running
from server import HOST, Server, free_ports

HERE = Path(__file__).resolve().parent
PYTHON = sysconfig.get_python_version()
SERVER_FOLDER = Path("pytriton/tritonserver")
DEFAULT_MAX_BATCH = 64
TUNED_MALLOC = f"glibc.malloc.mmap_threshold={32 << 20}:glibc.malloc.trim_threshold={256 << 20}"


@dataclass(frozen=True)
class Tuning:
    """One way to configure Triton. The defaults are its own."""

    batching: bool = False
    queue_delay_us: int = 0
    instances: int = 1
    # In place of the model's own.
    max_batch: int | None = None
    # Requests that have waited this long are refused.
    queue_timeout_us: int = 0
    # Requests with `priority: 1` go before the rest.
    priority_levels: bool = False
    # The rate limiter lets one instance run at a time, and chooses one with 2 half as often as 1.
    limiter_priority: int = 0
    http_threads: int = 8
    # Stops malloc from handing large buffers back to the kernel after each request.
    tuned_malloc: bool = False

    def __str__(self) -> str:
        parts = ["dynamic batching" if self.batching else "no batching"]
        if self.max_batch:
            parts[0] += f" up to {self.max_batch}"
        if self.queue_timeout_us:
            parts.append(f"{self.queue_timeout_us / 1000:.0f} ms queue timeout")
        if self.priority_levels:
            parts.append("priority levels")
        if self.limiter_priority:
            parts.append(f"rate limiter priority {self.limiter_priority}")
        if self.queue_delay_us:
            parts.append(f"{self.queue_delay_us / 1000:g} ms queue delay")
        if self.instances != Tuning.instances:
            parts.append(f"{self.instances} instances")
        if self.http_threads != Tuning.http_threads:
            parts.append(f"{self.http_threads} HTTP thread" + "s" * (self.http_threads > 1))
        if self.tuned_malloc:
            parts.append("tuned malloc")
        return ", ".join(parts)


def install() -> Path:
    """The folder that holds requirements.txt's packages, filled on first use."""
    requirements = HERE / "requirements.txt"
    digest = hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]
    target = cache_folder() / "triton" / f"python{PYTHON}-{digest}"
    if not target.exists():
        print(f"Installing Triton into {target} (once)", file=sys.stderr)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            staged = Path(scratch) / "packages"
            pip = [sys.executable, "-m", "pip", "install", "--no-deps"]
            output_of([*pip, "--target", staged, "--requirement", requirements], seconds=1800)
            server = staged / SERVER_FOLDER
            stub = server / "python_backend_stubs" / PYTHON / "triton_python_backend_stub"
            shutil.copy(stub, server / "backends" / "python")
            staged.rename(target)
    return target


def config_text(model: Model, tuning: Tuning, backend: str = "python") -> str:
    max_batch = tuning.max_batch or model.max_batch or DEFAULT_MAX_BATCH
    config = model_config_pb2.ModelConfig(
        name=model.name, backend=backend, max_batch_size=max_batch
    )
    for listed, tensors in ((config.input, model.inputs), (config.output, model.outputs)):
        for name, tensor in tensors.items():
            data_type = f"TYPE_{np_to_triton_dtype(tensor.dtype)}"
            dims = [-1, *tensor.shape[2:]] if model.any_length else tensor.shape[1:]
            listed.add(name=name, data_type=data_type, dims=dims)
    group = config.instance_group.add(kind="KIND_CPU", count=tuning.instances)
    if tuning.limiter_priority:
        group.rate_limiter.priority = tuning.limiter_priority
        group.rate_limiter.resources.add(**{"name": "core", "global": True, "count": 1})
    if tuning.batching:
        config.dynamic_batching.max_queue_delay_microseconds = tuning.queue_delay_us
    if tuning.queue_timeout_us:
        batcher = config.dynamic_batching
        batcher.default_queue_policy.default_timeout_microseconds = tuning.queue_timeout_us
        batcher.preferred_batch_size.extend(range(1, max_batch + 1))
    if tuning.priority_levels:
        config.dynamic_batching.priority_levels = 2
        config.dynamic_batching.default_priority_level = 2
    if backend == "python":
        config.parameters["onnx"].string_value = str(model.path)
    return str(text_format.MessageToString(config))


@contextlib.contextmanager
def serving(
    served: Sequence[tuple[Model, Tuning]], folder: Path, core: int, explicit: bool = False
) -> Iterator[Server]:
    """One Triton. The first model's tuning also sets its HTTP threads and its malloc.

    With `explicit` it loads a model only when told to.
    """
    repository = Path(tempfile.mkdtemp(prefix="triton-", dir=folder))
    for model, tuning in served:
        version = repository / model.name / "1"
        version.mkdir(parents=True)
        shutil.copy(HERE / "triton_model.py", version / "model.py")
        (version.parent / "config.pbtxt").write_text(config_text(model, tuning))
    limited = any(each.limiter_priority for _, each in served)
    with serving_repository(repository, core, served[0][1], explicit, limited) as server:
        yield server


@contextlib.contextmanager
def serving_repository(
    repository: Path, core: int, tuning: Tuning, explicit: bool = False, limited: bool = False
) -> Iterator[Server]:
    """Of the tuning, only what is no model's counts."""
    packages = install()
    ports = dict(zip(("http", "grpc", "metrics"), free_ports(3), strict=True))
    command = [
        packages / SERVER_FOLDER / "bin" / "tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={packages / SERVER_FOLDER / 'backends'}",
        "--disable-auto-complete-config",
        f"--model-control-mode={'explicit' if explicit else 'none'}",
        f"--rate-limit={'execution_count' if limited else 'off'}",
        f"--http-thread-count={tuning.http_threads}",
        *(f"--{name}-address={HOST}" for name in ports),
        *(f"--{name}-port={port}" for name, port in ports.items()),
    ]
    environment = {
        "LD_LIBRARY_PATH": str(Path(sys.base_prefix) / "lib"),
        # The backend takes the packages of the first python3 on PATH.
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "TRITON_PACKAGES": str(packages),
        # The comparison is on a core, also on a machine that has a card.
        "CUDA_VISIBLE_DEVICES": "",
    }
    if tuning.tuned_malloc:
        environment["GLIBC_TUNABLES"] = TUNED_MALLOC
    with running(pinned(core, command), repository / "triton.log", environment) as process:
        server = Server(process, ports["http"], ports["grpc"], ports["metrics"])
        server.wait_until_ready()
        yield server


@contextlib.contextmanager
def serving_each(
    model: Model, tunings: Sequence[Tuning], folder: Path, core: int
) -> Iterator[dict[str, Server]]:
    """A server for each tuning, by its description."""
    with contextlib.ExitStack() as stack:
        servers = {
            str(tuning): stack.enter_context(serving([(model, tuning)], folder, core))
            for tuning in tunings
        }
        # Each takes seconds to exit, so all are told before any is waited for.
        for server in servers.values():
            stack.callback(server.process.child.terminate)
        yield servers
