"""A server whose models are upstream."""

import json
import os
from contextlib import contextmanager

from harness.server import ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants

UPSTREAM_KEY = "the-upstreams-own-key"
ADMIN_KEY = "admin"


def upstream(protocol, *servers, **keys):
    """A model's entry. Each server is a URL, a fake or a real one."""
    urls = [
        each if isinstance(each, str) else getattr(each, "url", 0) or f"127.0.0.1:{each.http}"
        for each in servers
    ]
    return {"upstream": {"protocol": protocol, "urls": urls, "health_interval": "100ms", **keys}}


def configure(folder, served, **config):
    admin = tenants(admin={})[ADMIN_KEY]["keys"]
    usual = {"state": "state", "devices": ONE_LANE, "admin_keys": admin}
    return write_config(folder, models=served, **usual | config)


@contextmanager
def gateway(folder, served, under=(), **config):
    environment = {**os.environ, "UPSTREAM_KEY": UPSTREAM_KEY}
    file = configure(folder, served, **config)
    with Server(folder, "--config", file, env=environment, under=under) as server:
        server.folder = folder
        yield server


def bill(server, *arguments):
    result = rateio("usage", server.folder / "state", "--from", "2025-01-01", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "json" in arguments else result.stdout


def events_of(reply):
    assert reply.status == 200, reply.body
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    lines = [line[6:] for line in reply.body.decode().splitlines() if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]
