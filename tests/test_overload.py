"""Requests are served by deadline, and shed only under overload and only if they have an SLO."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from tritonclient.utils import InferenceServerException

from harness import models
from harness.long_run import blocker, long_run, slow_body
from harness.plain_http import Connection, post
from harness.server import ONE_LANE, Server, write_config
from harness.triton import OVERLOADED, Client, assert_refused


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overload")
    slow = models.save_all(folder, slow=models.slow())["slow"]
    served = {
        **blocker(folder),
        "no_slo": slow,
        "sheds": {**slow, "slo": "30ms"},
        "queues": {**slow, "slo": "30ms", "overload": "queue"},
        "impossible": {**slow, "slo": "1ms"},
        "soon": {**slow, "slo": "60s", "interruptible": False},
        "later": {**slow, "slo": "600s"},
    }
    with Server(
        folder, "--config", write_config(folder, devices=ONE_LANE, models=served)
    ) as running:
        yield running


@contextmanager
def flood(server, send, clients=16):
    """Keeps five times as much work outstanding as fits in the SLO. Yields the results so far."""
    results = []
    done = threading.Event()

    def keep_sending():
        while not done.is_set():
            results.append(send())

    with ThreadPoolExecutor(clients) as threads:
        senders = [threads.submit(keep_sending) for _ in range(clients)]
        try:
            yield results
        finally:
            done.set()
    for sender in senders:
        sender.result()
    server.wait_for_in_flight(0)


def test_one_request_at_a_time_is_never_refused_even_if_it_must_be_late(server):
    with Connection(server.http) as connection:
        for _ in range(30):
            connection.send(post("impossible", slow_body(0.01)))
            assert connection.read().status == 200
    assert server.total("rateio_slo_requests_total", model="impossible", result="missed") == 30


def test_a_burst_that_fits_in_its_slo_is_not_shed(server):
    with ThreadPoolExecutor(16) as threads:
        replies = threads.map(partial(server.infer, "soon"), [slow_body(0.005)] * 48)
        assert {reply.status for reply in replies} == {200}


def test_overload_sheds_some_serves_others_and_ends_with_the_load(server):
    before = server.outcomes("shed", model="sheds")
    with flood(server, partial(server.infer, "sheds", slow_body(0.01))) as replies:
        server.wait_until(lambda: any(each.status != 200 for each in replies), "a refusal")
        since = len(replies)
        server.wait_until(lambda: any(each.status == 200 for each in replies[since:]), "an answer")
    shed = [reply for reply in replies if reply.status != 200]
    for reply in shed:
        reply.assert_refused(503, "sheds", "SLO")
        assert int(reply.headers["Retry-After"]) >= 1
    assert server.outcomes("shed", model="sheds") == before + len(shed)
    assert [server.infer("sheds", slow_body(0.01)).status for _ in range(5)] == [200] * 5


def test_grpc_is_told_of_shedding_with_a_code_that_clients_do_not_retry(server):
    def send():
        try:
            Client(server, "grpc").infer("sheds", models.work(0.01))
        except InferenceServerException as error:
            return error
        return None

    with flood(server, send) as errors:
        server.wait_until(lambda: any(errors), "a refusal")
    for error in filter(None, errors):
        assert_refused(error, OVERLOADED, "sheds")


@pytest.mark.parametrize("model", ["no_slo", "queues"])
def test_a_model_that_did_not_ask_for_shedding_is_answered_late_instead(server, model):
    with ThreadPoolExecutor(16) as threads:
        with flood(server, partial(server.infer, "sheds", slow_body(0.01))) as others:
            server.wait_until(lambda: any(each.status == 503 for each in others), "overload")
            replies = threads.map(partial(server.infer, model), [slow_body(0.01)] * 16)
            since = len(others)
            server.wait_until(
                lambda: sum(r.status == 200 for r in others[since:]) > 10, "more load"
            )
        assert {reply.status for reply in replies} == {200}


def test_the_earlier_deadline_goes_first_across_models(server):
    answered = server.outcomes("ok", model="soon")

    def ask_later():
        assert server.infer("later", slow_body(0.02)).status == 200
        return server.outcomes("ok", model="soon") - answered

    with long_run(server) as submit:
        answered_before_it = submit(ask_later)
        server.wait_for_in_flight(1, model="later")
        for _ in range(3):
            submit(server.infer, "soon", slow_body(0.02))
        server.wait_for_in_flight(3, model="soon")
    assert answered_before_it.result() == 3
