"""Orders events by holding a server's only lane with a long run of its model "blocker"."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import models
from harness.plain_http import Connection, inputs, post, tensor


def blocker(folder):
    """The entry that a config needs under `models`."""
    path = models.save(models.slow(), folder / "blocker.onnx")
    return {"blocker": {"path": path, "interruptible": False}}


def slow_body(seconds, **parameters):
    """A request that keeps the slow model running for about that long."""
    return inputs(
        tensor(models.work(seconds).tolist(), [1], datatype="INT64"), parameters=parameters
    )


@contextmanager
def long_run(server, key=None):
    """Holds the lane with an hour's work, which the server drops when the block hangs up on it.

    Yields a function that makes a call in the background and returns its future, which is finished
    after the block.
    """
    headers = [f"Authorization: Bearer {key}"] if key else []
    with ThreadPoolExecutor(64) as threads, Connection(server.http) as holder:
        # The lane is free once this is answered.
        holder.send(post("blocker", slow_body(0), *headers))
        assert holder.read().status == 200
        holder.send(post("blocker", slow_body(3600), *headers))
        server.wait_for_in_flight(1, model="blocker")
        yield threads.submit


def queued_together(server, calls, key=None):
    """Has all the calls waiting at one time. Returns their finished futures, and two scrapes."""
    with long_run(server, key) as submit:
        before = server.metrics()
        futures = [submit(call) for call in calls]
        server.wait_for_in_flight(len(calls) + 1)
    return futures, before, server.metrics()


def mean_batch(before, after, **labels):
    """The mean size of the runs that the requests between two scrapes were in."""
    rows, requests = (
        after.total(name, **labels) - before.total(name, **labels)
        for name in ["rateio_batch_size_sum", "rateio_batch_size_count"]
    )
    return rows / requests
