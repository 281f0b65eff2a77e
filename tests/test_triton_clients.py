"""What Triton's clients, KServe's and perf_analyzer rely on beyond the written protocol."""

import json
import re

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from harness import models
from harness.long_run import long_run
from harness.plain_http import HEADER_LENGTH, Connection, inputs, post, tensor
from harness.server import Server, rateio
from harness.triton import Client, floats, message, stub
from harness.waiting import PATIENCE

PAIR = {"left": floats([5, 6, 7, 8]), "right": floats([1, 1, 1, 1])}
TIMES = ["success", "fail", "queue", "compute_input", "compute_infer", "compute_output"]


def statistics(server, model):
    (entry,) = server.get(f"/v2/models/{model}/stats").json()["model_stats"]
    return entry


def test_health_and_readiness(server, transport):
    client = Client(server, transport)
    assert client.call("is_server_live")
    assert client.call("is_server_ready")
    assert client.call("is_model_ready", "double")
    assert client.call("is_model_ready", "double", "1")


def test_an_unknown_model_is_not_ready(server):
    assert not Client(server, "binary").call("is_model_ready", "absent")


def test_server_metadata_names_the_version_and_the_extensions(server, transport):
    metadata = Client(server, transport).call("get_server_metadata")
    assert metadata["name"] == "rateio"
    assert metadata["version"] in rateio("--version").stdout.split()
    assert {"binary_tensor_data", "model_configuration", "statistics"} <= {*metadata["extensions"]}


def test_model_metadata_is_read_from_the_model(server, transport):
    metadata = Client(server, transport).call("get_model_metadata", "lookup")
    assert (metadata["name"], metadata["versions"]) == ("lookup", ["1"])
    assert [
        (each["name"], each["datatype"], [int(axis) for axis in each["shape"]])
        for each in metadata["inputs"] + metadata["outputs"]
    ] == [("x", "INT64", [-1, -1]), ("y", "FP32", [-1, -1, 3])]


def test_the_config_is_the_same_over_both_transports(server):
    over_http = Client(server, "binary").call("get_model_config", "pair")
    over_grpc = Client(server, "grpc").call("get_model_config", "pair")["config"]
    for config in (over_http, over_grpc):
        assert (config["name"], config["max_batch_size"]) == ("pair", 32)
        assert [(each["name"], each["data_type"]) for each in config["input"]] == [
            ("left", "TYPE_FP32"),
            ("right", "TYPE_FP32"),
        ]


def test_statistics_count_requests_and_rows(server, transport):
    client = Client(server, transport)

    def counts():
        (entry,) = client.call("get_inference_statistics", "volume")["model_stats"]
        success = entry["inference_stats"].get("success", {})
        found = [success.get("count"), entry.get("inference_count"), entry.get("execution_count")]
        return np.array([int(count or 0) for count in found])

    before = counts()
    for _ in range(2):
        client.infer("volume", np.ones((3, 1, 1), np.float32))
    assert (counts() - before).tolist() == [2, 6, 2]
    everything = client.call("get_inference_statistics")["model_stats"]
    assert {"volume", "double"} <= {entry["name"] for entry in everything}


def test_the_request_id_comes_back(server):
    assert Client(server, "json").result("pair", PAIR, request_id="r1").get_response()["id"] == "r1"
    reply = Client(server, "grpc").result("pair", PAIR, request_id="r2").get_response()
    assert (reply.id, reply.model_name, reply.model_version) == ("r2", "pair", "1")


def test_grpc_reports_timing_in_a_trailer(server):
    with stub(server) as service:
        _, call = service.ModelInfer.with_call(message("double", [1, 1], bytes(4)))
    assert re.search(r"queue;dur=.*compute;dur=", dict(call.trailing_metadata())["server-timing"])


@pytest.mark.parametrize("route", ["live", "ready"])
def test_health_bodies_have_both_keys_that_kserve_reads(server, route):
    assert server.get(f"/v2/health/{route}").json() == {"live": True, "ready": True}


def test_model_readiness_has_the_body_that_kserve_reads(server):
    assert server.get("/v2/models/double/ready").json()["ready"] is True


def test_every_success_is_exactly_200(server):
    routes = ["/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/stats"]
    for model in ["/v2/models/double", "/v2/models/double/versions/1"]:
        routes += [model + tail for tail in ["", "/ready", "/config", "/stats"]]
        assert server.post(model + "/infer", inputs(tensor([], [0, 2]))).status == 200
    assert {route: server.get(route).status for route in routes} == dict.fromkeys(routes, 200)


def test_a_client_that_names_no_outputs_gets_them_all_in_binary(server):
    result = Client(server, "json").result("pair", PAIR)
    sizes = [
        output["parameters"]["binary_data_size"] for output in result.get_response()["outputs"]
    ]
    assert sizes == [16, 16]
    assert result.as_numpy("sum").tolist() == [[6, 7, 8, 9]]
    assert result.as_numpy("difference").tolist() == [[4, 5, 6, 7]]


@pytest.mark.parametrize("order", [["sum", "difference"], ["difference", "sum"]])
def test_grpc_outputs_are_raw_and_in_the_order_of_their_names(server, order):
    reply = Client(server, "grpc").result("pair", PAIR, order).get_response()
    wanted = {"sum": floats(6, 7, 8, 9), "difference": floats(4, 5, 6, 7)}
    assert [output.name for output in reply.outputs] == order
    assert reply.raw_output_contents == [wanted[name].tobytes() for name in order]


def test_priority_and_timeout_are_taken_as_the_client_sends_them(client):
    assert client.infer("double", floats([1]), priority=3, timeout=60_000_000).item() == 2


@pytest.mark.parametrize("field", ["int64_param", "uint64_param"])
def test_grpc_priority_and_timeout_may_be_signed_or_unsigned(server, field):
    request = message("double", [1, 1], fp32_contents=[1])
    setattr(request.parameters["priority"], field, 2)
    setattr(request.parameters["timeout"], field, 2**63 - 1)
    with stub(server) as service:
        assert service.ModelInfer(request).raw_output_contents == [floats(2).tobytes()]


def test_http_statistics_are_whole_numbers_with_every_field_present(server):
    Client(server, "binary").infer("double", floats([1]))
    for entry in server.get("/v2/models/stats").json()["model_stats"]:
        numbers = [entry[name] for name in ["last_inference", "inference_count", "execution_count"]]
        for name in [*TIMES, "cache_hit", "cache_miss"]:
            numbers += [
                entry["inference_stats"][name]["count"],
                entry["inference_stats"][name]["ns"],
            ]
        assert all(type(number) is int and number >= 0 for number in numbers), entry
        assert isinstance(entry["batch_stats"], list)
        assert entry["version"] == "1"


def test_the_active_version_is_a_number_whose_queue_count_rises(server):
    before = statistics(server, "double")["inference_stats"]["queue"]["count"]
    Client(server, "grpc").infer("double", floats([1]))
    after = statistics(server, "double")
    assert (int(after["version"]), after["inference_stats"]["queue"]["count"]) == (1, before + 1)


@pytest.mark.parametrize("model", ["pair", "lookup", "centre", "vector", "BYTES"])
def test_metadata_has_the_batch_axis_that_the_config_leaves_out(server, model):
    config = server.get(f"/v2/models/{model}/config").json()
    metadata = server.get(f"/v2/models/{model}").json()
    batch_axis = [-1] if config["max_batch_size"] > 0 else []
    for side in ["input", "output"]:
        from_config = {each["name"]: batch_axis + each["dims"] for each in config[side]}
        assert from_config == {each["name"]: each["shape"] for each in metadata[side + "s"]}


def test_config_sections_have_the_fields_that_perf_analyzer_reads_unchecked(server, tmp_path):
    models.save(models.scale(2), tmp_path / "repository/sections/1/model.onnx")
    text = "model_transaction_policy {}\nresponse_cache {}\n"
    (tmp_path / "repository/sections/config.pbtxt").write_text(text)
    with Server(tmp_path, "--model-repository", "repository") as own:
        configs = [own.get("/v2/models/sections/config"), server.get("/v2/models/double/config")]
    for config in (reply.json() for reply in configs):
        assert config.get("model_transaction_policy", {"decoupled": False})["decoupled"] is False
        assert config.get("response_cache", {"enable": False})["enable"] is False
        assert "sequence_batching" not in config


def test_device_series_have_one_label_and_plain_decimals_for_scrapers_that_use_a_regex(server):
    Client(server, "binary").infer("slow", models.work(0.01))
    prefixes = ("rateio_device_busy_seconds_total", "rateio_device_lanes", "nv_gpu_")
    lines = [line for line in server.metrics().text.splitlines() if line.startswith(prefixes)]
    assert len(lines) >= 2
    for line in lines:
        assert re.fullmatch(r'\w+\{\w+="[^"]+"\} \d+(\.\d+)?', line)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_the_clients_compression_works_both_ways(client, algorithm):
    names = ["request_compression_algorithm", "response_compression_algorithm"]
    options = dict.fromkeys(
        ["compression_algorithm"] if client.protocol == "grpc" else names, algorithm
    )
    given = np.arange(5000, dtype=np.float32).reshape(2, -1)
    assert_array_equal(client.infer("double", given, **options), 2 * given)


def test_no_content_type_is_needed(server):
    body = inputs(tensor([1]), parameters={"binary_data_output": True})
    with Connection(server.http) as connection:
        connection.send(post("double", body))
        reply = connection.read()
    length = int(reply.headers[HEADER_LENGTH])
    assert json.loads(reply.body[:length])["outputs"][0]["name"] == "y"
    assert reply.body[length:] == floats(2).tobytes()


def test_a_client_that_retries_unavailable_does_not_multiply_refused_load(server):
    policy = {"maxAttempts": 4, "initialBackoff": "0.001s", "maxBackoff": "0.001s"}
    policy |= {"backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}
    retries = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})
    request = message("short_queue", [1, 1], bytes(4))
    before = server.outcomes("queue_full", model="short_queue")
    with stub(server, ("grpc.service_config", retries)) as service, long_run(server) as submit:
        for _ in range(3):
            submit(service.ModelInfer, request)
        server.wait_for_in_flight(3, model="short_queue")
        refusal = service.ModelInfer.future(request).exception(PATIENCE)
    assert refusal.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert server.outcomes("queue_full", model="short_queue") == before + 1
