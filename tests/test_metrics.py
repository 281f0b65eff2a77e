"""/metrics tells, by model and tenant, what happened to a known set of requests."""

import os
import time

import pytest

from harness import models
from harness.server import ONE_LANE, Server, write_config
from harness.triton import INVALID, NOT_FOUND, Client, floats, refused

HISTOGRAMS = [
    "rateio_request_duration_seconds",
    "rateio_queue_duration_seconds",
    "rateio_batch_size",
]


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    """A scrape after the requests below, and the seconds that they took."""
    folder = tmp_path_factory.mktemp("metrics")
    served = models.save_all(folder, double=models.scale(2), slow=models.slow())
    served["double"]["slo"] = "600s"
    served["slow"]["slo"] = "1ms"
    tenants = {"search": {"keys": ["env:SEARCH_KEY"]}, "guests": {"anonymous": True}}
    config = write_config(folder, devices=ONE_LANE, tenants=tenants, models=served)
    with Server(
        folder, "--config", config, env={**os.environ, "SEARCH_KEY": "key-8c21f0"}
    ) as server:
        search, guests = Client(server, "grpc", "key-8c21f0"), Client(server, "json")
        start = time.monotonic()
        for rows in [1, 2, 3]:
            search.infer("double", floats(*[[1]] * rows))
        guests.infer("double", floats([1]))
        guests.infer("slow", models.work(0.2))
        for client in [search, guests, guests]:
            with refused(INVALID):
                client.infer("double", floats(1))
        with refused(NOT_FOUND):
            guests.infer("made_up_by_a_client", floats([1]))
        server.wait_until(lambda: server.total("rateio_requests_total") >= 8, "the last count")
        return server.metrics(), time.monotonic() - start


@pytest.fixture
def metrics(observed):
    return observed[0]


def test_requests_are_counted_by_model_tenant_and_outcome(metrics):
    counts = {
        tuple(
            sample.labels[name] for name in ["model", "version", "tenant", "outcome"]
        ): sample.value
        for sample in metrics.samples("rateio_requests_total")
        if sample.value
    }
    assert counts == {
        ("double", "1", "search", "ok"): 3,
        ("double", "1", "search", "invalid"): 1,
        ("double", "1", "guests", "ok"): 1,
        ("double", "1", "guests", "invalid"): 2,
        ("slow", "1", "guests", "ok"): 1,
    }
    assert metrics.total("rateio_requests_in_flight") == 0


def test_tritons_series_add_up_the_tenants_under_its_own_labels(metrics):
    lines = [line.rsplit(" ", 1) for line in metrics.text.splitlines() if line.startswith("nv_")]
    assert not [value for _, value in lines if "e" in value]
    values = {series: float(value) for series, value in lines}
    double, slow = '{model="double",version="1"}', '{model="slow",version="1"}'
    assert values["nv_inference_request_success" + double] == 4
    assert values["nv_inference_exec_count" + double] == 4
    assert values["nv_inference_count" + double] == 1 + 2 + 3 + 1
    assert values['nv_inference_request_failure{model="double",reason="OTHER",version="1"}'] == 3
    assert values['nv_inference_request_failure{model="slow",reason="REJECTED",version="1"}'] == 0
    whole, queue, compute = (
        values[f"nv_inference_{part}_duration_us{slow}"]
        for part in ["request", "queue", "compute_infer"]
    )
    seconds = metrics.total("rateio_request_duration_seconds_sum", model="slow")
    assert 20_000 < queue + compute <= whole == pytest.approx(seconds * 1e6, abs=2)
    assert values["nv_model_load_duration_secs" + slow] > 0
    assert 0 < values["nv_cpu_utilization"] <= 1
    assert 0 < values["nv_cpu_memory_used_bytes"] < values["nv_cpu_memory_total_bytes"]


def test_a_client_cannot_add_series(metrics):
    assert "made_up_by_a_client" not in metrics.text


def test_every_family_has_a_type_and_a_description(metrics):
    assert metrics.families
    for family in metrics.families:
        assert family.type in {"counter", "gauge", "histogram"}, family.name
        assert family.documentation, family.name


@pytest.mark.parametrize("name", HISTOGRAMS)
def test_each_histogram_holds_the_answered_requests(metrics, name):
    labels = {"model": "double", "tenant": "search"}
    buckets = metrics.samples(name + "_bucket", **labels)
    counts = [each.value for each in sorted(buckets, key=lambda each: float(each.labels["le"]))]
    assert len(counts) > 3
    assert counts == sorted(counts)
    assert counts[-1] == metrics.total(name + "_count", **labels) == 3


def test_batch_size_is_in_rows(metrics):
    assert metrics.total("rateio_batch_size_sum", model="double", tenant="search") == 1 + 2 + 3


def test_latency_covers_queueing_and_device_time_in_seconds(observed):
    metrics, elapsed = observed
    latency, queued = (metrics.total(name + "_sum", model="slow") for name in HISTOGRAMS[:2])
    used = metrics.total("rateio_device_seconds_total", model="slow")
    assert used > 0.02
    assert queued + used <= latency * 1.01 <= elapsed * 1.01


def test_device_time_is_charged_to_whoever_used_it(observed):
    metrics, elapsed = observed
    name = "rateio_device_seconds_total"
    assert metrics.total(name, model="double", tenant="search", device="cpu0") > 0
    assert metrics.total(name, model="slow", tenant="search") == 0
    busy = metrics.total("rateio_device_busy_seconds_total", device="cpu0")
    assert 0.99 * metrics.total(name) <= busy <= elapsed


def test_slo_attainment_is_the_part_that_was_on_time(metrics):
    met, missed = {"model": "double", "tenant": "search"}, {"model": "slow", "tenant": "guests"}
    assert metrics.total("rateio_slo_requests_total", result="met", **met) == 3
    assert metrics.total("rateio_slo_requests_total", result="missed", **met) == 0
    assert metrics.total("rateio_slo_requests_total", result="missed", **missed) == 1
    assert metrics.total("rateio_slo_attainment_ratio", **met) == 1
    assert [each.value for each in metrics.samples("rateio_slo_attainment_ratio", **missed)] == [0]


def test_gauges_describe_the_models_and_devices(metrics):
    assert metrics.total("rateio_device_lanes", device="cpu0") == 1
    assert metrics.total("rateio_model_ready", model="double", version="1") == 1
    assert metrics.total("rateio_model_slo_seconds", model="slow") == pytest.approx(0.001)
