"""Starts llama.cpp's own server, from the package that Rateio's libllama comes from."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from completions import MODEL, Speaker
from process import BenchError, pinned, running
from server import HOST, Server, free_ports

NAME = "llama-server"
# No prompt comes twice, so saving them in host memory would only cost it time.
_ALWAYS = ["--cache-ram", "0", "--fit", "off", "--no-webui", "--offline", "--alias", MODEL]
# In place of a flag: it runs only when nothing else wants the core.
IDLE = "chrt --idle 0"


def version() -> str:
    records = Path(os.environ.get("RATEIO_PREFIX", ""), "conda-meta").glob("llama.cpp-*.json")
    return next((f"build {json.loads(file.read_text())['version']}" for file in records), "")


@contextlib.contextmanager
def serving(model: Path, flags: str, folder: Path, cores: str) -> Iterator[Speaker]:
    if not shutil.which(NAME):
        raise BenchError(f"{NAME} is not on PATH; start the benchmark with ./run bench")
    [port] = free_ports(1)
    command: list[object] = [*IDLE.split()] if flags.startswith(IDLE) else []
    command += [NAME, "--model", model, "--host", HOST, "--port", port, *_ALWAYS]
    command += flags.removeprefix(IDLE).split()
    log = Path(tempfile.mkdtemp(dir=folder), f"{NAME}.log")
    with running(pinned(cores, command), log) as process:
        server = Server(process, port, grpc_port=0, metrics_port=0)
        process.wait_for("was ready", lambda: server.get("/health") is not None)
        yield Speaker(NAME, server, flags)
