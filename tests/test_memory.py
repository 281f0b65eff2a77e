"""More models than memory: the budget holds, and what is in use is never taken away."""

import os
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import models
from harness.long_run import blocker, long_run, mean_batch, queued_together, slow_body
from harness.residency import (
    MIB,
    ask,
    held,
    loads,
    marked,
    on_demand,
    process_memory,
    resident,
    unloads,
)
from harness.tenants import endless, tenants
from harness.triton import OVER_QUOTA, TIMED_OUT, TOO_LARGE, UNAVAILABLE, Client, floats, refused

# What the process may hold beyond its ledger, in MiB: code paged in, stacks and buffers.
OVERHEAD = 32
# A budget, in MiB, in which one model of SIZE can be loaded, but not a second beside it.
SIZE, ROOM_FOR_ONE = 16, 30


def stated_mebibytes(text):
    units = {"K": 1 / 1024, "M": 1, "G": 1024}
    return [float(size) * units[unit] for size, unit in re.findall(r"([\d.]+) ?([KMG])iB", text)]


def eating(mebibytes):
    """A row for which the hungry model needs that much."""
    return np.arange(16 * mebibytes, dtype=np.float32)[np.newaxis]


def test_clients_never_race_with_loads_and_evictions(tmp_path):
    """Known failure S1."""
    served = marked(tmp_path, *[8] * 12)
    with on_demand(tmp_path, served, 48) as server:
        start = process_memory(server)

        def wander(seed):
            client = Client(server, ["json", "binary", "grpc"][seed % 3])
            for name in random.Random(seed).sample(list(served) * 2, 2 * len(served)):
                ask(client, name)
                assert held(server) <= 48

        with ThreadPoolExecutor(6) as threads:
            list(threads.map(wander, range(6)))
        assert unloads(server, reason="evicted") >= 6
        assert server.total("rateio_device_memory_budget_bytes") == 48 * MIB
        assert process_memory(server, "VmHWM") - start < 48 + OVERHEAD


@pytest.mark.parametrize("cache_size", ["1GiB", "0MiB"])
def test_memory_returns_to_its_baseline_over_many_cycles(tmp_path, cache_size):
    """Known failure S2."""
    loading = {"unload_after": "1ms", "cache_size": cache_size}
    with on_demand(tmp_path, marked(tmp_path, 12), loading=loading) as server:

        def cycle():
            ask(Client(server, "binary"), "m1")
            server.wait_until(lambda: held(server) == 0 and not resident(server), "the unload")
            return process_memory(server)

        start = process_memory(server)
        sizes = [cycle() for _ in range(15)]
        assert loads(server) >= 15
        assert sizes[-1] - sizes[0] < 6
        assert sizes[-1] - start < OVERHEAD
        assert process_memory(server, "VmHWM") - sizes[-1] > 10


def test_a_batch_is_made_small_enough_for_the_memory_that_it_needs(tmp_path):
    """Known failure S3."""
    served = models.save_all(tmp_path, hungry=models.hungry()) | blocker(tmp_path)
    with on_demand(tmp_path, served, 64) as server:
        client = Client(server, "binary")
        client.infer("hungry", eating(1))
        start = process_memory(server)

        def mean_batch_at(mebibytes):
            rows = [eating(mebibytes) + number for number in range(16)]
            calls = [lambda row=row: client.infer("hungry", row) for row in rows]
            futures, before, after = queued_together(server, calls)
            np.testing.assert_array_equal([future.result() for future in futures], rows)
            return mean_batch(before, after, model="hungry")

        assert mean_batch_at(1) > 8
        assert 1 < mean_batch_at(12) <= 64 / 12
        assert process_memory(server, "VmHWM") - start < 64 + OVERHEAD


def test_a_request_that_can_never_fit_fails_alone_with_the_numbers(tmp_path, transport):
    served = models.save_all(tmp_path, hungry=models.hungry()) | blocker(tmp_path)
    with on_demand(tmp_path, served, 64) as server:
        infer = Client(server, transport).infer
        infer("hungry", eating(1))
        rows = [eating(4), eating(4).repeat(25, axis=0), eating(4)]
        calls = [lambda row=row: infer("hungry", row) for row in rows]
        (before, greedy, after), _, _ = queued_together(server, calls)
        with refused(TOO_LARGE, "hungry", "cpu0") as caught:
            greedy.result()
        sizes = stated_mebibytes(caught.value.message())
        assert max(sizes) >= 100
        assert 60 <= min(size for size in sizes if size > 4) <= 64
        np.testing.assert_array_equal([before.result(), after.result()], [eating(4)] * 2)
        np.testing.assert_array_equal(infer("hungry", eating(48)), eating(48))


def test_a_model_that_can_never_fit_is_refused_at_once_with_the_numbers(tmp_path, transport):
    """Known failure S9. Nothing is evicted for it, and it does not wait for what is in use."""
    served = marked(tmp_path, 1, 20) | blocker(tmp_path)
    with on_demand(tmp_path, served, 24, device={"reserve": "8MiB"}) as server:
        client = Client(server, transport)
        ask(client, "m1")
        with long_run(server), refused(UNAVAILABLE, "m2", "cpu0", "reserve") as caught:
            ask(client, "m2")
        needed, *rest = stated_mebibytes(caught.value.message())
        assert needed >= 20
        assert {16, 8} <= {*rest}
        assert unloads(server) == 0


@pytest.fixture
def rivals(tmp_path):
    """Starts a server with "m1", "m2" and the slow model "busy", of which one fits at a time."""
    served = marked(tmp_path, SIZE, SIZE)
    served |= models.save_all(tmp_path, busy=models.weighing(SIZE, models.slow()))

    def start(**loading):
        return on_demand(tmp_path, served, ROOM_FOR_ONE, loading, tenants=tenants(team={}))

    return start


def test_a_model_in_use_finishes_before_it_gives_way(rivals):
    """Known failure S10."""
    with rivals(max_wait="1ms") as server, ThreadPoolExecutor() as threads:
        client = Client(server, "grpc", "team")
        client.infer("busy", models.work(0))
        with endless(server, "busy", "team"):
            newcomer = threads.submit(ask, client, "m1")
            server.wait_for_in_flight(1, model="m1")
            # Far longer than max_wait, by the server's own clock.
            with refused(TIMED_OUT):
                client.infer("m2", floats([1]), timeout=200_000)
            assert loads(server) == 1
            assert held(server, use="weights") >= SIZE
            assert server.total("rateio_requests_in_flight", model="busy") == 1
            assert not newcomer.done()
        newcomer.result()
        assert resident(server) == {"m1"}


def test_a_stream_of_requests_cannot_keep_the_model_that_must_give_way(rivals):
    """Known failure S9: a request revived the victim, and the newcomer waited for ever."""
    with rivals(max_wait="50ms") as server, ThreadPoolExecutor(4) as threads:
        client = Client(server, "binary", "team")
        client.infer("busy", models.work(0))
        enough = threading.Event()

        def keep_busy():
            while not enough.is_set():
                assert server.infer("busy", slow_body(0.01), key="team").status == 200

        streams = [threads.submit(keep_busy) for _ in range(4)]
        try:
            server.wait_until(lambda: server.outcomes("ok", model="busy") > 4, "the streams")
            ask(client, "m1")
            server.wait_until(lambda: loads(server, model="busy") > 1, "the streams to resume")
        finally:
            enough.set()
        for stream in streams:
            stream.result()
        assert loads(server, model="busy") == 2


def test_alternating_requests_are_grouped_by_model(rivals):
    """Known failure S12."""
    with rivals() as server, ThreadPoolExecutor(20) as threads:
        client = Client(server, "binary", "team")
        client.infer("busy", models.work(0))
        with endless(server, "busy", "team"):
            futures = []
            for name in ["m1", "m2"] * 10:
                futures.append(threads.submit(ask, client, name))
                server.wait_for_in_flight(1 + len(futures))
        for future in futures:
            future.result()
        assert (loads(server, model="m1"), loads(server, model="m2")) == (1, 1)
        assert len(resident(server)) == 1


def test_eviction_counts_bytes_and_not_models(tmp_path):
    """Known failure S11."""
    served = marked(tmp_path, 24, *[2] * 12)
    large, *small = served
    with on_demand(tmp_path, served, 44) as server:
        client = Client(server, "grpc")
        for name in small:
            ask(client, name)
        assert resident(server) == {*small}
        ask(client, large)
        assert unloads(server, reason="evicted") > 1
        assert held(server) <= 44


def test_a_pinned_model_is_never_evicted_and_a_preloaded_one_may_be(tmp_path):
    served = marked(tmp_path, 4, SIZE, SIZE)
    served["m1"]["load"], served["m2"]["load"] = "pinned", "preload"
    with on_demand(tmp_path, served, ROOM_FOR_ONE + 4) as server:
        for name in ["m3", "m2"] * 3:
            ask(Client(server, "binary"), name)
            assert resident(server) == {"m1", name}
        assert unloads(server, model="m1") == 0


def test_alternating_models_do_not_pile_up_working_memory(tmp_path):
    """Known failure S14. Each request is larger than the last, which no arena can reuse."""
    served = models.save_all(tmp_path, left=models.hungry(), right=models.hungry())
    with on_demand(tmp_path, served, 64) as server:
        client = Client(server, "binary")
        for name in served:
            client.infer(name, eating(1))
        start = process_memory(server)
        for mebibytes in range(30, 56, 2):
            for name in served:
                client.infer(name, eating(mebibytes))
        assert process_memory(server, "VmHWM") - start < 64 + OVERHEAD
        server.wait_until(lambda: process_memory(server) - start < 20, "it to shrink when idle")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_lanes_share_one_copy_of_the_weights(tmp_path):
    """Known failure S15."""
    served = models.save_all(tmp_path, busy=models.weighing(SIZE, models.slow()))
    served["busy"]["interruptible"] = False
    two_lanes = {"cores": sorted(os.sched_getaffinity(0))[:2]}
    with on_demand(tmp_path, served, device=two_lanes, tenants=tenants(team={})) as server:
        client = Client(server, "binary", "team")
        client.infer("busy", models.work(0))
        with_one_lane = process_memory(server)
        with endless(server, "busy", "team"):
            assert client.infer("busy", np.array([3]), "mark").item() == 3
            assert process_memory(server) - with_one_lane < SIZE / 2
        assert loads(server) == 1
        assert SIZE <= held(server, use="weights") < 1.5 * SIZE


def test_two_entries_with_the_same_file_share_their_weights(tmp_path):
    (entry,) = marked(tmp_path, SIZE).values()
    with on_demand(tmp_path, {"m1": entry, "twin": {**entry, "max_batch": 2}}) as server:
        client = Client(server, "grpc")
        ask(client, "m1")
        weights, size = held(server, use="weights"), process_memory(server)
        assert client.infer("twin", floats([7]), "mark").item() == 7
        assert loads(server, **{"model": "twin", "from": "shared_weights"}) == 1
        assert resident(server) == {"m1", "twin"}
        assert held(server, use="weights") == weights
        assert process_memory(server) - size < SIZE / 2


def test_links_to_one_file_share_weights_only_while_it_is_one_file(tmp_path):
    first, second = (entry["path"] for entry in marked(tmp_path, SIZE, SIZE).values())
    os.link(first, tmp_path / "hard.onnx")
    (tmp_path / "soft.onnx").symlink_to(first)
    served = {"m1": {"path": first}} | {name: {"path": f"{name}.onnx"} for name in ["hard", "soft"]}
    with on_demand(tmp_path, served) as server:
        client = Client(server, "grpc")
        ask(client, "m1")
        client.infer("hard", floats([7]))
        assert loads(server, **{"model": "hard", "from": "shared_weights"}) == 1
        os.replace(second, tmp_path / "soft.onnx")
        with refused(UNAVAILABLE, "soft", "same file", "restart"):
            client.infer("soft", floats([7]))


def test_a_tenant_at_its_memory_quota_evicts_only_its_own_models(tmp_path):
    served = marked(tmp_path, SIZE, SIZE, SIZE)
    teams = tenants(small={"quota": {"memory": f"{ROOM_FOR_ONE}MiB"}}, other={})
    with on_demand(tmp_path, served, tenants=teams) as server:
        small, other = (Client(server, "binary", key) for key in teams)
        ask(other, "m1")
        for name in ["m2", "m3", "m2"]:
            ask(small, name)
            assert resident(server) == {"m1", name}
            assert (
                SIZE
                <= server.total("rateio_tenant_memory_bytes", tenant="small") / MIB
                <= ROOM_FOR_ONE
            )
        assert unloads(server, reason="quota") == 2


def test_a_model_larger_than_the_quota_is_refused_to_that_tenant_alone(tmp_path):
    teams = tenants(small={"quota": {"memory": "3MiB"}}, other={})
    with on_demand(tmp_path, marked(tmp_path, 4), tenants=teams) as server:
        for protocol in ["binary", "grpc"]:
            with refused(OVER_QUOTA, "small", "m1", "quota.memory", "3 MiB"):
                ask(Client(server, protocol, "small"), "m1")
        ask(Client(server, "grpc", "other"), "m1")
