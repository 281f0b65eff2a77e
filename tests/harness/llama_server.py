"""llama.cpp's own server, for comparing answers."""

import subprocess
from contextlib import contextmanager

import httpx

from harness.waiting import PATIENCE, wait_until


@contextmanager
def llama_server(folder, model, *options):
    """A client of it. It listens on a socket in `folder`."""
    path = folder / "llama.sock"
    command = ["llama-server", "-m", model, "--host", path.name, "-c", "512", "-np", "1", *options]
    with (folder / "llama.log").open("wb") as log:
        process = subprocess.Popen([*command, "--no-warmup"], cwd=folder, stdout=log, stderr=log)
    try:
        transport = httpx.HTTPTransport(uds=str(path))
        with httpx.Client(transport=transport, base_url="http://peer", timeout=PATIENCE) as peer:

            def is_ready():
                assert process.poll() is None, (folder / "llama.log").read_text()
                try:
                    return peer.get("/health").status_code == 200
                except httpx.ConnectError:
                    return False

            wait_until(is_ready, "llama-server")
            yield peer
    finally:
        process.kill()
        process.wait()
