"""Sends a round's requests, each in one of many ways, and records what comes of them."""

import asyncio
import contextlib
import dataclasses
import itertools
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from random import Random
from typing import Any, Literal

from server import Server
from soak import cast, http_calls
from soak.grpc_calls import Channel
from soak.http_calls import Connection
from soak.messages import Ask
from soak.record import Answer, Exchange, Record, Route

# An answer that takes longer counts as lost.
PATIENCE = 60
BROKEN = OSError, EOFError, ValueError, asyncio.LimitOverrunError
# 1 MiB, so that the server is still writing it when its client leaves.
LONG_ANSWER_ROWS = 1 << 16

Call = Coroutine[Any, Any, None]


class Clients:
    def __init__(self, server: Server, record: Record):
        self._server, self._record = server, record
        self._numbers = itertools.count(1)
        self._idle: list[Connection] = []
        self._channel: Channel

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """At its end every connection is closed, and what was left on it is a stray."""
        self._channel = Channel(self._server.grpc_port)
        yield
        await self._channel.close()
        while self._idle:
            try:
                stray = await asyncio.wait_for(self._idle.pop().finish(), PATIENCE)
            except BROKEN as error:
                stray = repr(error).encode()
            if stray:
                self._record.strays.append(repr(stray[:300]))

    def ask(self, route: Route, rows: int = 1, nap_ms: int = 0) -> Ask:
        return Ask(next(self._numbers), route, rows, nap_ms)

    def any_way(self, route: Route, random: Random, nap_ms: int = 0) -> Call:
        """Draws all that it needs now, so that a seed gives the same calls whatever the timing."""
        most = 24 if route.model in cast.LANGUAGE_MODELS else 4
        if route.model in cast.NAPPERS and not nap_ms:
            nap_ms = random.choice([0, 0, 1, 5, 20])
        ask = self.ask(route, random.randint(1, most), nap_ms)
        leaves = random.random() < (0.7 if route.tenant == "fickle" else 0.1)
        if route.manner == "endless" or (route.tenant in cast.FICKLE and leaves):
            return self._abandon_anywhere(ask, random)
        if ask.is_text:
            return self.over_http(ask, random.choice(["json", "events"]))
        way = random.choices(["json", "binary", "grpc", "stream"], [8, 8, 3, 1])[0]
        # A revoked key ends a stream, and leaves its requests unread.
        may_be_revoked = route.tenant == "visitor" or route.tenant.startswith(cast.GUEST)
        if way == "stream" and not may_be_revoked:
            return self._in_stream([ask, *(self.ask(route) for _ in range(random.randint(0, 7)))])
        return self.over_http(ask, way) if way in {"json", "binary"} else self._over_grpc(ask)

    def _file(
        self,
        ask: Ask,
        transport: str,
        sent: float,
        answers: Sequence[Answer] = (),
        left: Literal["sending", "waiting", "reading"] | None = None,
    ) -> None:
        self._record.exchanges.append(
            Exchange(ask.number, ask.route, transport, sent, time.monotonic(), (*answers,), left)
        )

    async def over_http(self, ask: Ask, form: str) -> None:
        sent, answers, connection = time.monotonic(), [], None
        try:
            async with asyncio.timeout(PATIENCE):
                port = self._server.http_port
                connection = self._idle.pop() if self._idle else await Connection.open(port)
                response = await connection.call(http_calls.encode(ask, form))
            answers.append(http_calls.judge(ask, response))
            self._idle.append(connection)
        except BROKEN as error:
            form += f", {error!r}"
            if connection:
                connection.hang_up(reset=False)
        self._file(ask, form, sent, answers)

    async def _over_grpc(self, ask: Ask) -> None:
        sent, answers = time.monotonic(), []
        with contextlib.suppress(TimeoutError):
            answers.append(await asyncio.wait_for(self._channel.call(ask), PATIENCE))
        self._file(ask, "grpc", sent, answers)

    async def _in_stream(self, asks: Sequence[Ask]) -> None:
        sent = time.monotonic()
        answers: dict[str, list[Answer]] = {}
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._channel.stream(asks, answers), PATIENCE)
        for ask in asks:
            self._file(ask, "stream", sent, answers.pop(str(ask.number), []))
        self._record.strays += (f"in a stream, {each}" for each in answers.items())

    def _abandon_anywhere(self, ask: Ask, random: Random) -> Call:
        ways = ["sending", "waiting"]
        if not ask.is_text:
            ways += ["grpc", "stream"]
        if ask.route.manner != "endless":
            ways += ["reading"]
        way, seconds = random.choice(ways), random.choice([0, 0.001, 0.005, 0.03])
        if ask.is_text:
            ask = dataclasses.replace(ask, rows=100)
        elif way == "reading" and ask.route == Route("fickle", "double"):
            ask = dataclasses.replace(ask, rows=LONG_ANSWER_ROWS)
        if way in {"grpc", "stream"}:
            return self._cancel(ask, way, seconds)
        request = http_calls.encode(ask, "events" if ask.is_text else "binary")
        reset = random.random() < 0.5
        if way == "sending":
            request = request[: random.randrange(len(request))]
            return self._hang_up(ask, request, "sending", seconds, reset)
        return self._hang_up(
            ask, request, "reading" if way == "reading" else "waiting", seconds, reset
        )

    async def _cancel(self, ask: Ask, way: str, seconds: float) -> None:
        sent = time.monotonic()
        await self._channel.abandon(ask, seconds, way == "stream")
        self._file(ask, way, sent, left="waiting")

    async def _hang_up(
        self,
        ask: Ask,
        request: bytes,
        stage: Literal["sending", "waiting", "reading"],
        seconds: float,
        reset: bool,
    ) -> None:
        sent = time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE):
                connection = await Connection.open(self._server.http_port)
                connection.writer.write(request)
                if stage == "reading":
                    await connection.reader.readexactly(len("HTTP/1.1 200"))
                else:
                    await asyncio.sleep(seconds)
                connection.hang_up(reset)
        except BROKEN as error:
            self._file(ask, f"http, {error!r}", sent)
        else:
            self._file(ask, "http", sent, left=stage)
