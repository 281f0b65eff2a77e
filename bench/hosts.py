"""Servers that several tenants share: Rateio in its one config, and Triton in any of its setups."""

import contextlib
import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import rateio_server
import triton_server
from models import Model
from process import cpu_seconds, pinned
from server import Server
from triton_server import Tuning

RATEIO, TRITON = "Rateio", "Triton"
ONLINE, FLOODER, JOB, MAJOR, MINOR = "online", "flooder", "job", "major", "minor"
KEYS = {f"{tenant.upper()}_KEY": secrets.token_hex(16) for tenant in (FLOODER, JOB, MAJOR, MINOR)}
CONFIG = Path(__file__).resolve().parent / "neighbours.yaml"


@dataclass(frozen=True)
class Host:
    # RATEIO or TRITON.
    name: str
    setup: str
    server: Server
    # The keys of a scenario's stream that make it a tenant's.
    route: Callable[[str], dict[str, object]]
    # How long the core has worked for a tenant so far.
    device_seconds: Callable[[str], float]


@dataclass(frozen=True)
class Setup:
    """One Triton, which knows tenants only by the model that they call."""

    # The tuning of the model that tenants share, if they have no copy.
    shared: Tuning | None = None
    copies: dict[str, Tuning] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [str(self.shared)] if self.shared else []
        parts += [f"a copy for `{tenant}` ({tuning})" for tenant, tuning in self.copies.items()]
        return " and ".join(parts)


@contextlib.contextmanager
def rateio_host(model: Model, slo: float, folder: Path, core: int) -> Iterator[Host]:
    config = folder / CONFIG.name
    text = CONFIG.read_text().replace("$PATH", json.dumps(str(model.path)))
    config.write_text(text.replace("$SLO", f"{1000 * slo:.1f}ms"))
    command = pinned(core, [rateio_server.PROGRAM, "serve", "--config", config])

    def route(tenant: str) -> dict[str, object]:
        key = {} if tenant == ONLINE else {"key": f"env:{tenant.upper()}_KEY"}
        return {"model": model.name, **key}

    with rateio_server.started(command, folder, KEYS) as server:

        def device_seconds(tenant: str) -> float:
            return server.total("rateio_device_seconds_total", {"tenant": tenant})

        yield Host(RATEIO, "", server, route, device_seconds)


@contextlib.contextmanager
def triton_host(model: Model, setup: Setup, folder: Path, core: int) -> Iterator[Host]:
    def name_for(tenant: str) -> str:
        # The online tenant calls the model by one name in every setup.
        is_own = tenant in setup.copies and tenant != ONLINE
        return f"{tenant}-{model.name}" if is_own else model.name

    def route(tenant: str) -> dict[str, object]:
        goes_first = tenant == ONLINE and setup.shared and setup.shared.priority_levels
        return {"model": name_for(tenant), "parameters": {"priority": 1} if goes_first else {}}

    served = [(model, setup.shared)] if setup.shared else []
    served += [(replace(model, name=name_for(t)), tuning) for t, tuning in setup.copies.items()]
    with triton_server.serving(served, folder, core) as server:

        def device_seconds(tenant: str) -> float:
            """The CPU time of its model's instances, each of which is a process."""
            script = f"/{name_for(tenant)}/1/model.py".encode()
            return sum(
                cpu_seconds(pid)
                for pid in server.process.family()
                if script in Path(f"/proc/{pid}/cmdline").read_bytes()
            )

        yield Host(TRITON, str(setup), server, route, device_seconds)
