"""What is done to the server while it serves: reloads, loads, unloads and kills."""

import asyncio
import contextlib
import json
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from server import Server
from soak import cast, gauges
from soak.cast import Standing, Victim
from soak.clients import PATIENCE, Clients
from soak.http_calls import Connection, message
from soak.record import Licence, Permit, Record, Route

APPLIED, REFUSED = b"reloaded the config", b"the new config is refused"


def as_text(config: dict[str, Any]) -> str:
    return json.dumps(config, default=str)


class Faults:
    """One thing at a time is done to the config. Kills may come meanwhile."""

    def __init__(self, server: Server, folder: Path, upstream_port: int, record: Record):
        self._server, self._folder, self._record = server, folder, record
        self._upstream_port = upstream_port
        self._licences: dict[Permit, Licence] = {}
        self.now = Standing()
        self._grant(cast.permits(self.now))

    def _grant(self, permits: set[Permit]) -> None:
        for permit in permits - self._licences.keys():
            self._licences[permit] = Licence(time.monotonic())
            self._record.licences[permit].append(self._licences[permit])

    @contextlib.contextmanager
    def _moving_to(self, after: Standing) -> Iterator[None]:
        """Within it either config may answer, and from its end only the new one."""
        permits = cast.permits(after)
        self._grant(permits)
        yield
        self.now = after
        for permit in self._licences.keys() - permits:
            self._licences.pop(permit).end = time.monotonic()

    def _config(self, standing: Standing) -> dict[str, Any]:
        return cast.config(self._folder, self._upstream_port, standing)

    def _write(self, text: str) -> None:
        (self._folder / "rateio.yaml").write_text(text)

    async def _post(self, kind: str, path: str, status: int = 200) -> None:
        connection = await Connection.open(self._server.http_port)
        response = await asyncio.wait_for(connection.call(message(path, cast.ADMIN_KEY)), PATIENCE)
        connection.hang_up(reset=False)
        self._record.faults[kind] += 1
        if response.status != status:
            self._record.surprises.append(f"{path} gave {response.status}, {response.body!r}")

    async def _reload(self, text: str, by_signal: bool, is_good: bool = True) -> None:
        self._write(text)
        kind = "reloads" if is_good else "bad configs"
        if not by_signal:
            await self._post(kind, "/admin/reload", 200 if is_good else 400)
            return
        with self._server.process.log.open("rb") as log:
            log.seek(0, os.SEEK_END)
            self._server.process.child.send_signal(signal.SIGHUP)
            lines = b""
            async with asyncio.timeout(PATIENCE):
                while APPLIED not in lines and REFUSED not in lines:
                    await asyncio.sleep(0.01)
                    lines += log.read()
        self._record.faults[kind] += 1
        if (APPLIED in lines) != is_good:
            self._record.surprises.append(f"after SIGHUP, the log has {lines[-300:]!r}")

    async def _reload_to(self, after: Standing, by_signal: bool) -> None:
        with self._moving_to(after):
            await self._reload(as_text(self._config(after)), by_signal)

    async def _spoil(self, random: Random) -> None:
        """Each bad config also has a good change, which must not take effect."""
        config = self._config(replace(self.now, shift=1 - self.now.shift))
        broken = {"broken": {"path": self._folder / "broken.onnx", "load": "preload"}}
        bad = [
            as_text(config)[:-20],
            as_text(config | {"tennants": {}}),
            as_text(config | {"limits": {"connections": 5}}),
            as_text(config | {"models": config["models"] | broken}),
        ]
        await self._reload(random.choice(bad), random.random() < 0.5, is_good=False)
        self._write(as_text(self._config(self.now)))

    async def change_guests(self) -> None:
        leaving = self.now.guest_name
        await self._reload_to(replace(self.now, guest=self.now.guest + 1), by_signal=True)
        self._record.departures[leaving] = time.monotonic()

    async def change_something(self, random: Random) -> None:
        now = self.now
        reloads = {
            "share": replace(now, share=random.randint(1, 3)),
            "shift": replace(now, shift=1 - now.shift),
            "season": replace(now, in_season=not now.in_season),
        }
        kind = random.choices(
            [*reloads, "spoil", "load", "warm", "rollout"], [5, 5, 5, 4, 3, 1, 1]
        )[0]
        if kind in reloads:
            await self._reload_to(reloads[kind], random.random() < 0.7)
        elif kind == "spoil":
            await self._spoil(random)
        elif kind == "load":
            verb = "unload" if now.is_loaded else "load"
            with self._moving_to(replace(now, is_loaded=not now.is_loaded)):
                await self._post("loads and unloads", f"/v2/repository/models/optional/{verb}")
        elif kind == "warm":
            name = random.choice([*cast.HEAVY, "chain", "chat_apart", "shifting"])
            await self._post("loads and unloads", f"/v2/repository/models/{name}/load")
        else:
            await self._post("rollouts", "/admin/rollouts/tried/restart")

    async def kill(self, victim: Victim, clients: Clients) -> None:
        """Its requests may fail from now until one that is sent afterwards has been answered."""
        routes = [route for route in cast.mix(self.now) if victim.serves in route[:2]]
        pid = gauges.children(self._server.process).get(victim.title)
        if pid is None:
            self._record.surprises.append(f"there is no worker {victim.title} to kill")
            return
        licence = Licence(time.monotonic())
        for route in routes:
            self._record.licences[Permit(route, "unavailable")].append(licence)
        os.kill(pid, signal.SIGKILL)
        self._record.faults["kills"] += 1
        async with asyncio.timeout(PATIENCE):
            while not await self._is_back(victim, pid, routes[0], clients):
                await asyncio.sleep(0.1)
        licence.end = time.monotonic()

    async def _is_back(self, victim: Victim, killed: int, route: Route, clients: Clients) -> bool:
        if gauges.children(self._server.process).get(victim.title, killed) == killed:
            return False
        await clients.over_http(clients.ask(route), "json")
        return [answer.outcome for answer in self._record.exchanges[-1].answers] == ["ok"]
