"""Orders events by holding a server's only lane with a long run of its model "blocker"."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.models import work
from harness.triton import Client


class _EndedEarlyError(Exception):
    pass


class LongRun:
    def __init__(self, server, threads, answer):
        self._server = server
        self._threads = threads
        self.answer = answer

    def wait_for(self, condition, what):
        """Waits for something that must happen before the run ends."""

        def holds():
            if self.answer.done():
                raise _EndedEarlyError(what)
            return condition()

        self._server.wait_until(holds, what)

    def wait_for_in_flight(self, count, **labels):
        self.wait_for(lambda: self._server.in_flight(**labels) == count, f"{count} in flight")

    def submit(self, call, *arguments, **options):
        return self._threads.submit(call, *arguments, **options)

    def finish(self, call, *arguments, **options):
        """Makes a call that must end before the run does, and returns its future."""
        future = self.submit(call, *arguments, **options)
        self.wait_for(future.done, "an answer")
        return future

    def confirm(self):
        """Checks that the run is still going."""
        if self._server.in_flight(model="blocker") != 1:
            raise _EndedEarlyError("the last step")


def during_long_run(server, scenario, key=None, then=None):
    """Returns what `scenario(run)` returns, once all the calls that it submitted have ended.

    The whole scenario has then taken place while the lane was held. On a machine too slow for that
    it is repeated under a longer run, so it should only act and observe, and leave asserting to its
    caller. What a server does only after the run ends fails at every length. `then` is a last
    step that cannot be repeated.
    """
    client = Client(server, "binary", key)
    for seconds in (0.3, 1, 3, 9):
        # The lane is free once this is answered.
        client.infer("blocker", work(0))
        server.wait_until(lambda: server.in_flight() == 0, "an idle server")
        with ThreadPoolExecutor(64) as threads:
            run = LongRun(server, threads, threads.submit(client.infer, "blocker", work(seconds)))
            try:
                run.wait_for_in_flight(1, model="blocker")
                result = scenario(run)
                run.confirm()
                if then:
                    then()
            except _EndedEarlyError as error:
                missed = error
                continue
            finally:
                run.answer.result()
        return result
    return pytest.fail(f"a run of {seconds} s ended before {missed}")


def queued_together(server, calls, key=None):
    """Has all the calls waiting at one time. Returns their finished futures, and two scrapes."""

    def scenario(run):
        before = server.metrics()
        futures = [run.submit(call) for call in calls]
        run.wait_for_in_flight(len(calls) + 1)
        return futures, before

    futures, before = during_long_run(server, scenario, key)
    server.wait_until(lambda: server.in_flight() == 0, "an idle server")
    return futures, before, server.metrics()


def mean_batch(before, after, **labels):
    """The mean size of the runs that the requests between two scrapes were in."""
    rows, requests = (
        after.total(name, **labels) - before.total(name, **labels)
        for name in ["rateio_batch_size_sum", "rateio_batch_size_count"]
    )
    return rows / requests
