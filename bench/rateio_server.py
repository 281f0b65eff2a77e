"""Starts Rateio as a user would."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from models import Model
from process import BUILD, pinned, running
from server import Server

PROGRAM = BUILD / "bin" / "rateio"
FREE_PORTS = ["--http-port", "0", "--grpc-port", "0", "--metrics-port", "0"]
LISTENING = re.compile(r"listening: http=\S+:(\d+) grpc=\S+:(\d+) metrics=\S+:(\d+)\D")


def command(model: Model, folder: Path, core: int) -> list[str]:
    """Writes a config for one model, and gives the command that serves it."""
    lines = ["models:", f"  {model.name}:", f"    path: {json.dumps(str(model.path))}"]
    if model.max_batch:
        lines.append(f"    max_batch: {model.max_batch}")
    config = folder / f"{model.name}.yaml"
    config.write_text("\n".join([*lines, ""]))
    return pinned(core, [PROGRAM, "serve", "--config", config])


def serving(model: Model, folder: Path, core: int) -> contextlib.AbstractContextManager[Server]:
    return started(command(model, folder, core), folder)


def configured(
    config: Mapping[str, object], folder: Path, core: int
) -> contextlib.AbstractContextManager[Server]:
    """Keeps its config, its log and its graph cache in `folder`."""
    folder.mkdir(exist_ok=True)
    file = folder / "rateio.yaml"
    file.write_text(json.dumps({"state": "state", **config}, indent=1, default=str))
    return started(pinned(core, [PROGRAM, "serve", "--config", file]), folder)


@contextlib.contextmanager
def started(
    serve: list[str], folder: Path, environment: Mapping[str, str] | None = None
) -> Iterator[Server]:
    with running(serve + FREE_PORTS, folder / "rateio.log", environment) as process:
        ports = process.wait_for("listened", lambda: LISTENING.search(process.log.read_text()))
        server = Server(process, *map(int, ports.groups()))
        server.wait_until_ready()
        yield server
