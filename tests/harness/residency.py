"""Servers that load on demand within a budget, and what they hold."""

from pathlib import Path

from harness import models
from harness.server import ONE_LANE, Server, write_config
from harness.triton import floats

MIB = 1 << 20


def on_demand(folder, served, mebibytes=None, loading=None, device=None, env=None, **config):
    """With one lane unless `device` says otherwise, and a graph cache of its own."""
    memory = {"memory": f"{mebibytes}MiB"} if mebibytes else {}
    file = write_config(
        folder,
        state="state",
        devices={"cpu0": ONE_LANE["cpu0"] | memory | (device or {})},
        loading={"default": "on_demand", **(loading or {})},
        models=served,
        **config,
    )
    return Server(folder, "--config", file, env=env)


def marked(folder, *sizes):
    """The `models` of a config: "m1", "m2" and so on, of those MiB, each marked with its number."""
    protos = {
        f"m{number}": models.weighing(size, models.identity(), number)
        for number, size in enumerate(sizes, 1)
    }
    return models.save_all(folder, **protos)


def ask(client, name):
    """Fails unless the answer is from that marked model's own weights."""
    assert client.infer(name, floats([1]), "mark").item() == int(name.removeprefix("m"))


def loads(server, **labels):
    return server.total("rateio_model_loads_total", **labels)


def unloads(server, **labels):
    return server.total("rateio_model_unloads_total", **labels)


def held(server, **labels):
    """MiB on the device, by the server's ledger."""
    return server.total("rateio_device_memory_bytes", **labels) / MIB


def resident(server):
    """The names of the models that are loaded."""
    copies = server.metrics().samples("rateio_model_copies")
    return {sample.labels["model"] for sample in copies if sample.value}


def process_memory(server, field="VmRSS"):
    """MiB by the kernel's count. "VmHWM" is the most so far."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024
