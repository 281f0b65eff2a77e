"""Tenants whose key is their name."""

import hashlib
from contextlib import contextmanager

from harness.long_run import slow_body
from harness.plain_http import Connection, post


def tenants(**settings):
    """The `tenants` of a config."""
    return {
        name: {"keys": [f"sha256:{hashlib.sha256(name.encode()).hexdigest()}"], **own}
        for name, own in settings.items()
    }


@contextmanager
def endless(server, model, tenant, **parameters):
    """An hour's request to a slow model, which the server drops when the block ends."""
    labels = {"model": model, "tenant": tenant}
    before = server.total("rateio_requests_in_flight", **labels)
    with Connection(server.http) as connection:
        connection.send(
            post(model, slow_body(3600, **parameters), f"Authorization: Bearer {tenant}")
        )
        server.wait_for_in_flight(before + 1, **labels)
        yield
    server.wait_for_in_flight(before, **labels)
