"""Shares, quotas, devices, and the metrics that say who hurt whom."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import models
from harness.long_run import blocker, long_run, slow_body
from harness.plain_http import inputs, tensor
from harness.server import ONE_LANE, Server, write_config
from harness.tenants import endless, tenants
from harness.triton import OVER_QUOTA, Client, floats, refused

SMALL = inputs(tensor([1, 2]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    slow = models.save_all(folder, slow=models.slow())["slow"]
    served = {
        **blocker(folder),
        **models.save_all(folder, double=models.scale(2)),
        "light": slow,
        "heavy": slow,
        # Long enough for a run on a machine that is busy with other things.
        "sheds": {**slow, "slo": "500ms"},
        "late": {**slow, "slo": "100ms", "overload": "queue"},
    }
    teams = tenants(
        big={"share": 3},
        small={},
        hourly={"quota": {"requests_per_second": 0.001, "burst": 2}},
        brisk={"quota": {"requests_per_second": 2, "burst": 1}},
        frugal={"quota": {"device_time": "0.1%"}},
        narrow={"quota": {"queued_size": "1KiB"}},
    )
    config = write_config(folder, devices=ONE_LANE, models=served, tenants=teams)
    with Server(folder, "--config", config) as running:
        yield running


@contextmanager
def backlog(server, model, tenant, seconds, clients):
    """Keeps that many requests in flight. Yields the list of their statuses."""
    statuses, done = [], threading.Event()
    body = slow_body(seconds)

    def ask():
        while not done.is_set():
            statuses.append(server.infer(model, body, key=tenant).status)
            if statuses[-1] != 200:
                done.wait(0.02)

    with ThreadPoolExecutor(clients) as threads:
        asking = [threads.submit(ask) for _ in range(clients)]
        try:
            yield statuses
        finally:
            done.set()
    for future in asking:
        future.result()


def test_backlogged_tenants_get_device_time_by_share_whatever_they_send(server):
    def charged():
        scrape = server.metrics()
        return [scrape.total("rateio_device_seconds_total", tenant=t) for t in ["big", "small"]]

    with backlog(server, "light", "big", 0.004, 24), backlog(server, "heavy", "small", 0.032, 4):
        server.wait_until(lambda: min(charged()) > 0.2, "both to be served")
        before = charged()
        server.wait_until(lambda: sum(charged()) > sum(before) + 3, "three seconds of work")
        big, small = (after - first for after, first in zip(charged(), before, strict=True))
    assert big / (big + small) == pytest.approx(0.75, abs=0.1)


def test_a_flood_is_shed_from_its_sender_alone(server):
    with backlog(server, "sheds", "small", 0.01, 96) as flood:
        server.wait_until(lambda: flood.count(503) > 50, "the flood to be shed")
        for _ in range(20):
            assert server.infer("sheds", slow_body(0.01), key="big").status == 200
    assert server.total("rateio_slo_misses_total", tenant="small", cause="own_load") > 0
    assert server.total("rateio_waiting_seconds_total", tenant="big", holder="small") > 0


def test_the_rate_quota_allows_its_burst_and_then_names_itself(server):
    assert [server.infer("double", SMALL, key="hourly").status for _ in range(2)] == [200, 200]
    reply = server.infer("double", SMALL, key="hourly")
    reply.assert_refused(429, '"hourly"', "quota.requests_per_second", "retry in")
    assert 900 < int(reply.headers["Retry-After"]) <= 1000
    for protocol in ["binary", "grpc"]:
        with refused(OVER_QUOTA, "requests_per_second"):
            Client(server, protocol, "hourly").infer("double", floats([1]))
    assert server.infer("double", SMALL, key="big").status == 200
    assert server.outcomes("over_quota", tenant="hourly") == 3
    assert (
        server.total("rateio_quota_refusals_total", quota="requests_per_second", tenant="hourly")
        == 3
    )


def test_a_retry_at_the_time_named_succeeds(server):
    while (reply := server.infer("double", SMALL, key="brisk")).status == 200:
        pass
    time.sleep(int(re.search(r"retry in (\d+) ?ms", reply.json()["error"])[1]) / 1000)
    assert server.infer("double", SMALL, key="brisk").status == 200


def test_the_device_time_quota_holds_on_an_idle_device(server):
    assert server.infer("light", slow_body(0.1), key="frugal").status == 200
    reply = server.infer("double", SMALL, key="frugal")
    reply.assert_refused(429, "quota.device_time", "0.1%")
    used = server.total("rateio_device_seconds_total", tenant="frugal")
    assert int(reply.headers["Retry-After"]) == pytest.approx(used / 0.001, abs=15)


def test_stopping_does_not_wait_for_a_quota(tmp_path):
    teams = tenants(frugal={"quota": {"device_time": "0.01%"}}, other={})
    served = blocker(tmp_path) | models.save_all(tmp_path, slow=models.slow())
    config = write_config(tmp_path, devices=ONE_LANE, models=served, tenants=teams)
    with ThreadPoolExecutor() as threads, Server(tmp_path, "--config", config) as server:
        with long_run(server, "other"):
            body = slow_body(0.1)
            replies = [threads.submit(server.infer, "slow", body, key="frugal") for _ in range(2)]
            server.wait_for_in_flight(2, tenant="frugal")
        server.wait_for_in_flight(1, tenant="frugal")
    assert sorted(reply.result().status for reply in replies) == [200, 429]


def test_the_queued_bytes_quota_counts_only_what_waits(server):
    body = inputs(tensor([1] * 200))
    with long_run(server, "big") as submit:
        admitted = submit(server.infer, "double", body, key="narrow")
        server.wait_for_in_flight(1, tenant="narrow")
        reply = server.infer("double", body, key="narrow")
    reply.assert_refused(429, "quota.queued_size", "1 KiB")
    assert int(reply.headers["Retry-After"]) >= 1
    assert admitted.result().status == server.infer("double", body, key="narrow").status == 200


@pytest.mark.parametrize(("holder", "cause"), [("small", "neighbour"), ("big", "own_load")])
def test_a_miss_behind_a_long_run_is_blamed_on_whose_run_it_was(server, holder, cause):
    def blamed():
        scrape = server.metrics()
        return (
            scrape.total("rateio_slo_misses_total", model="late", cause=cause),
            scrape.total("rateio_waiting_seconds_total", tenant="big", holder=holder),
        )

    for _ in range(3):
        assert server.infer("late", slow_body(0), key="big").status == 200
    misses, waited = blamed()
    with long_run(server, holder) as submit:
        late = submit(server.infer, "late", slow_body(0), key="big")
        server.wait_for_in_flight(1, model="late")
        time.sleep(0.3)
    queued = float(re.search(r"queue;dur=([\d.]+)", late.result().headers["Server-Timing"])[1])
    assert blamed() == (misses + 1, pytest.approx(waited + queued / 1000, abs=0.1))


def test_a_miss_that_its_own_run_explains_is_a_slow_run(server):
    for seconds in [0, 0, 0, 0.3]:
        assert server.infer("late", slow_body(seconds), key="small").status == 200
    assert (
        server.total("rateio_slo_misses_total", model="late", tenant="small", cause="slow_run") >= 1
    )


@pytest.fixture
def two_devices():
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("needs two cores")
    return {f"cpu{i}": {"kind": "cpu", "cores": [cores[i]]} for i in range(2)}


def test_a_hot_model_gets_a_copy_on_the_free_device(tmp_path, two_devices):
    served = models.save_all(tmp_path, slow=models.slow())
    config = write_config(tmp_path, devices=two_devices, models=served)
    with Server(tmp_path, "--config", config) as server:
        assert server.infer("slow", slow_body(0)).status == 200
        assert server.total("rateio_model_copies") == 1
        with endless(server, "slow", "default"):
            assert server.infer("slow", slow_body(0.01)).status == 200
            assert server.total("rateio_model_copies") == 2


def test_a_dedicated_device_runs_its_tenant_and_nobody_else(tmp_path, two_devices):
    teams = tenants(alone={"isolation": "dedicated", "devices": ["cpu1"]}, rest={})
    config = write_config(tmp_path, devices=two_devices, models=blocker(tmp_path), tenants=teams)
    with Server(tmp_path, "--config", config) as server:
        for busy, free in [("rest", "alone"), ("alone", "rest")]:
            with endless(server, "blocker", busy):
                assert server.infer("blocker", slow_body(0.01), key=free).status == 200
                waiting = server.infer("blocker", slow_body(0, timeout=300_000), key=busy)
                assert waiting.status == 504
        for tenant, device in [("alone", "cpu0"), ("rest", "cpu1")]:
            assert server.total("rateio_device_seconds_total", tenant=tenant, device=device) == 0
