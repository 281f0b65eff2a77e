"""The demo's tenants, and the requests that they send."""

import http.client
import json
import queue
import random
import secrets
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from pool import HOST, DemoError

# Requests a second from one tenant. Beyond this, Python would be measuring itself.
_MAX_RATE = 200.0
_CONNECTIONS = 64
_TIMEOUT_SECONDS = 60

# Ids in MiniLM's vocabulary, between its marks for the start (101) and the end (102) of a text.
# fmt: off
# "How do I reset my password?"
QUESTION = [101, 2129, 2079, 1045, 25141, 2026, 20786, 1029, 102]
# "Teams share one machine and each pays for the time that it used."
SENTENCE = [101, 2780, 3745, 2028, 3698, 1998, 2169, 12778, 2005, 1996, 2051, 2008, 2009, 2109,
            1012, 102]
# "The train to the coast leaves every morning at seven, and the trip takes about three hours when
# the weather is good."
PASSAGE = [101, 1996, 3345, 2000, 1996, 3023, 3727, 2296, 2851, 2012, 2698, 1010, 1998, 1996, 4440,
           3138, 2055, 2093, 2847, 2043, 1996, 4633, 2003, 2204, 1012, 102]
# fmt: on


@dataclass(frozen=True)
class Tenant:
    name: str
    model: str
    # Each request is one of these, with this many copies as its rows.
    texts: list[list[int]]
    rows: int
    # The part of the demo's load that it sends, in device time.
    load: float
    key: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def path(self) -> str:
        return f"/v2/models/{self.model}/infer"


@dataclass(frozen=True)
class Answer:
    status: int
    # From when the request was due, so that a late sender cannot hide a slow server.
    seconds: float


def request_body(tokens: list[int], rows: int = 1, binary_output: bool = False) -> str:
    tensors = {
        "input_ids": tokens,
        "attention_mask": [1] * len(tokens),
        "token_type_ids": [0] * len(tokens),
    }
    inputs = [
        {"name": name, "datatype": "INT64", "shape": [rows, len(tokens)], "data": data * rows}
        for name, data in tensors.items()
    ]
    parameters = {"parameters": {"binary_data_output": True}} if binary_output else {}
    return json.dumps({"inputs": inputs, **parameters}, separators=(",", ":"))


def _send(
    connection: http.client.HTTPConnection, tenant: Tenant, text: list[int]
) -> tuple[int, bytes]:
    body = request_body(text, tenant.rows, binary_output=True).encode()
    connection.request("POST", tenant.path, body, {"Authorization": f"Bearer {tenant.key}"})
    reply = connection.getresponse()
    return reply.status, reply.read()


def time_alone(port: int, tenant: Tenant) -> float:
    """The seconds that one of the tenant's requests takes on an idle pool."""
    with closing(http.client.HTTPConnection(HOST, port, _TIMEOUT_SECONDS)) as connection:

        def once(text: list[int]) -> float:
            start = time.monotonic()
            status, body = _send(connection, tenant, text)
            if status != 200:
                raise DemoError(f"{tenant.model} answered {status}: {body.decode()}")
            return time.monotonic() - start

        return statistics.mean(
            statistics.median(once(text) for _ in range(7)) for text in tenant.texts
        )


def rate_for(tenant: Tenant, seconds_alone: float, lanes: float) -> float:
    """Requests a second, such that all tenants together keep about half of the lanes busy."""
    return min(_MAX_RATE, 0.5 * lanes * tenant.load / seconds_alone)


def _arrivals(
    tenants: list[Tenant], rates: dict[str, float], seconds: float
) -> list[tuple[float, Tenant]]:
    """Independent arrivals, at least one a tenant, in order of time."""
    arrivals = [
        (random.uniform(0, seconds), tenant)
        for tenant in tenants
        for _ in range(max(1, round(rates[tenant.name] * seconds)))
    ]
    return sorted(arrivals, key=lambda arrival: arrival[0])


def send_open_loop(
    port: int, tenants: list[Tenant], rates: dict[str, float], seconds: float
) -> dict[str, list[Answer]]:
    """Sends each request when it is due, whether or not earlier ones have been answered."""
    connections = [
        http.client.HTTPConnection(HOST, port, _TIMEOUT_SECONDS) for _ in range(_CONNECTIONS)
    ]
    idle: queue.LifoQueue[http.client.HTTPConnection] = queue.LifoQueue()
    for connection in connections:
        idle.put(connection)

    def ask(tenant: Tenant, due: float) -> Answer:
        connection = idle.get()
        try:
            status, _ = _send(connection, tenant, random.choice(tenant.texts))
        finally:
            idle.put(connection)
        return Answer(status, time.monotonic() - due)

    senders = ThreadPoolExecutor(_CONNECTIONS)
    try:
        sent = []
        arrivals = _arrivals(tenants, rates, seconds)
        start = time.monotonic()
        for offset, tenant in arrivals:
            time.sleep(max(0, start + offset - time.monotonic()))
            sent.append((tenant.name, senders.submit(ask, tenant, start + offset)))
        return {
            tenant.name: [future.result() for name, future in sent if name == tenant.name]
            for tenant in tenants
        }
    finally:
        senders.shutdown(cancel_futures=True)
        for connection in connections:
            connection.close()
