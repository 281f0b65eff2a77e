"""Starts Rateio as a user would."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from models import Model
from process import BUILD, pinned, running
from server import Server

PROGRAM = BUILD / "bin" / "rateio"
FREE_PORTS = ["--http-port", "0", "--grpc-port", "0", "--metrics-port", "0"]
LISTENING = re.compile(r"listening: http=\S+:(\d+) grpc=\S+:(\d+) ")


def command(model: Model, folder: Path, core: int) -> list[str]:
    """Writes a config for one model, and gives the command that serves it."""
    lines = ["models:", f"  {model.name}:", f"    path: {json.dumps(str(model.path))}"]
    if model.max_batch:
        lines.append(f"    max_batch: {model.max_batch}")
    config = folder / f"{model.name}.yaml"
    config.write_text("\n".join([*lines, ""]))
    return pinned(core, [PROGRAM, "serve", "--config", config])


@contextlib.contextmanager
def serving(model: Model, folder: Path, core: int) -> Iterator[Server]:
    with running(command(model, folder, core) + FREE_PORTS, folder / "rateio.log") as process:
        ports = process.wait_for("listened", lambda: LISTENING.search(process.log.read_text()))
        server = Server(process, int(ports[1]), int(ports[2]))
        server.wait_until_ready()
        yield server
