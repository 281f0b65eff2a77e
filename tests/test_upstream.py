"""Upstream models in a real llama-server, a real Triton and another Rateio."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import openai
import pytest

from harness import models
from harness.gateway import UPSTREAM_KEY, bill, events_of, gateway, upstream
from harness.long_run import slow_body
from harness.plain_http import inputs, tensor
from harness.python_models import order, write_model
from harness.server import BINARY, ONE_LANE, Server, write_config
from harness.tenants import tenants
from harness.triton import INVALID, NOT_FOUND, UNAVAILABLE, Client, floats, refused
from harness.triton_server import PREAMBLE, TritonServer

ONE = inputs(tensor([1.0]))
CONFIG = """backend: "python" max_batch_size: 8 dynamic_batching {}
input { name: "x" data_type: TYPE_FP32 dims: 3 }
output { name: "y" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }
output { name: "said" data_type: TYPE_STRING dims: 1 }
instance_group { kind: KIND_CPU }"""
MODEL = """
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        x = pb.get_input_tensor_by_name(request, "x").as_numpy()
        said = np.full((len(x), 1), request.parameters().encode(), object)
        return pb.InferenceResponse([pb.Tensor("y", 2 * x), pb.Tensor("said", said)])
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def process(folder, *command):
    with (folder / f"{command[-1]}.log").open("ab") as log:
        child = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


@pytest.fixture(scope="module")
def peers(tmp_path_factory, tiny_model):
    """A gateway in front of a llama-server with two slots, and of a Triton; and that Triton."""
    folder = tmp_path_factory.mktemp("peers")
    home = folder / "repository/theirs"
    (home / "1").mkdir(parents=True)
    (home / "1/model.py").write_text(PREAMBLE + MODEL)
    (home / "config.pbtxt").write_text(CONFIG)
    (home / "labels.txt").write_text("cat\ndog\nemu\n")
    port = free_port()
    llama = ["llama-server", "-m", tiny_model, "-c", 1024, "-np", 2, "-t", 1, "--no-warmup"]
    llama += ["--api-key", UPSTREAM_KEY, "--host", "127.0.0.1", "--port", port]
    with process(folder, *llama), TritonServer(folder, home.parent) as triton:
        served = {
            "chat": upstream("openai", f"127.0.0.1:{port}", key="env:UPSTREAM_KEY"),
            "ours": upstream("kserve", triton, model="theirs"),
            "absent": upstream("kserve", triton),
        }
        with gateway(folder, served) as server:
            server.wait_until(lambda: server.total("rateio_upstream_up") == 2, "both upstreams")
            yield server, triton


def test_openais_client_gets_llama_servers_answers_streamed_or_whole(peers):
    server, _ = peers
    url = f"http://127.0.0.1:{server.http}/v1"
    ask = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "temperature": 0}
    # llama-server's own parameters, of which the grammar keeps the model's babble to letters.
    ask |= {
        "max_tokens": 12,
        "extra_body": {"grammar": "root ::= [a-z]{200}", "cache_prompt": False},
    }
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        whole = client.chat.completions.create(**ask)
        assert whole.model == "chat"
        assert whole.choices[0].message.content.isalpha()
        assert whole.usage.completion_tokens == 12

        def stream(_):
            return list(client.chat.completions.create(**ask, stream=True))

        with ThreadPoolExecutor(8) as pool:
            for chunks in pool.map(stream, range(16)):
                assert {(each.model, each.usage) for each in chunks} == {("chat", None)}
                assert "".join(each.choices[0].delta.content or "" for each in chunks).isalpha()
        with pytest.raises(openai.BadRequestError, match="context"):
            client.chat.completions.create(**ask | {"messages": ask["messages"] * 500})
    assert server.outcomes("ok", model="chat") == 17
    assert server.total("rateio_tokens_total", kind="output") == 17 * 12
    assert server.total("rateio_tokens_total", kind="input") == 17 * whole.usage.prompt_tokens


def test_tritons_clients_get_what_triton_gives(peers, protocol):
    server, triton = peers
    client, direct = Client(server, protocol), Client(triton, protocol)
    x = floats([1, 3, 2], [6, 5, 4])
    parameters = {"word": "é", "count": -3, "flag": True}
    result = client.result("ours", {"x": x}, ["said", "y"], parameters=parameters, request_id="7")
    assert np.array_equal(result.as_numpy("y"), 2 * x)
    assert parameters.items() <= json.loads(result.as_numpy("said")[0, 0]).items()
    response = result.get_response(**{"as_json": True} if protocol == "grpc" else {})
    assert (response["model_name"], response["id"]) == ("ours", "7")

    form = {"binary_data": False} if protocol == "json" else {}
    best = [client.api.InferRequestedOutput("y", class_count=1, **form)]
    ours, theirs = (
        each.call("infer", name, [client.encode("x", x)], outputs=best).as_numpy("y").tolist()
        for each, name in [(client, "ours"), (direct, "theirs")]
    )
    assert ours == theirs
    assert "dog" in str(ours)
    with refused(INVALID, "unexpected shape"):
        client.infer("ours", floats([1, 2]))


def test_metadata_config_and_readiness_are_tritons(peers, transport):
    server, triton = peers
    client, direct = Client(server, transport), Client(triton, transport)
    renamed = direct.call("get_model_metadata", "theirs") | {"name": "ours"}
    assert client.call("get_model_metadata", "ours") == renamed
    ours, theirs = (
        client.call("get_model_config", "ours"),
        direct.call("get_model_config", "theirs"),
    )
    assert ours.get("config", ours) == theirs.get("config", theirs) | {"name": "ours"}
    assert client.call("is_model_ready", "ours")
    server.wait_until(lambda: not client.call("is_model_ready", "absent"), "a failed check")
    with refused(UNAVAILABLE, "no upstream server is ready"):
        client.infer("absent", floats([1, 2, 3]))


def test_a_gateway_keeps_one_ledger_and_loads_a_model_on_one_replica(tmp_path, double, tiny_model):
    served = {"double": {"path": double}, "chat": {"path": tiny_model}, "other": {"path": double}}
    payers = tenants(a={}, b={"class": "batch"})
    (tmp_path / "gateway.key").write_text(UPSTREAM_KEY)
    with ExitStack() as stack:
        replicas = []
        for name in "12":
            (folder := tmp_path / name).mkdir()
            file = write_config(
                folder,
                devices=ONE_LANE,
                models=served,
                loading={"default": "on_demand"},
                tenants=tenants(a={}, b={}),
                gateway_keys=["file:../gateway.key"],
            )
            replicas.append(stack.enter_context(Server(folder, "--config", file)))
        assert replicas[1].infer("double", ONE, key="a").status == 200
        terms = {"key": "env:UPSTREAM_KEY", "names_tenants": True}
        entries = {name: upstream("rateio", *replicas, **terms) for name in served}
        with gateway(tmp_path, entries, tenants=payers) as server:
            server.wait_until(lambda: server.total("rateio_upstream_up") == 2, "both replicas")
            assert not replicas[0].total("rateio_model_loads_total")
            for protocol in ["json", "grpc"] * 3:
                assert Client(server, protocol, "b").infer("double", floats([1])).item() == 2
            ask = {"model": "chat", "prompt": "Hi", "max_tokens": 3, "ignore_eos": True}
            for _ in range(4):
                reply = server.post("/v1/completions", json.dumps(ask | {"stream": True}), key="a")
                assert events_of(reply)[-1] == "[DONE]"
        assert [each.outcomes("ok", tenant="b") for each in replicas] == [0, 6]
        assert replicas[1].total("rateio_class_device_seconds_total", **{"class": "batch"}) > 0
        assert sorted(each.outcomes("ok", model="chat") for each in replicas) == [0, 4]
    rows = [row for row in bill(server, "--format", "json") if row["tenant"]]
    assert [(row["tenant"], row["requests"], row["output_tokens"]) for row in rows] == [
        ("a", 4, 12),
        ("b", 6, 0),
    ]


@pytest.fixture(scope="module")
def fronted(tmp_path_factory):
    """A gateway and its two replicas, which lack its first tenant, as during a change of config."""
    folder = tmp_path_factory.mktemp("fronted")
    (folder / "gateway.key").write_text(UPSTREAM_KEY)
    for version in [2, 3]:
        models.save(models.scale(version), folder / f"repository/scale/{version}/model.onnx")
    (folder / "repository/scale/config.pbtxt").write_text("version_policy { all {} }")
    write_model(folder / "repository", "python")
    with ExitStack() as stack:
        replicas = []
        for name in "12":
            (own := folder / name).mkdir()
            file = write_config(
                own,
                devices=ONE_LANE,
                repository="../repository",
                tenants={"b": {}},
                gateway_keys=["file:../gateway.key"],
            )
            replicas.append(stack.enter_context(Server(own, "--config", file)))
        terms = {"key": "env:UPSTREAM_KEY", "names_tenants": True, "passes_versions": True}
        entries = {name: upstream("rateio", *replicas, **terms) for name in ["scale", "python"]}
        with gateway(folder, entries, tenants=tenants(a={}, b={})) as server:
            server.wait_until(lambda: server.total("rateio_upstream_up") == 2, "both replicas")
            yield server, replicas


def test_a_gateway_leaves_versions_to_its_replicas(fronted, transport):
    server, _ = fronted
    client = Client(server, transport, "b")
    for asked, version in [("", 3), ("2", 2), ("3", 3)]:
        result = client.result("scale", {"x": floats([1])}, model_version=asked)
        response = result.get_response(**{"as_json": True} if transport == "grpc" else {})
        assert (result.as_numpy("y").item(), response["model_version"]) == (version, str(version))
    for absent in ["1", "x"]:
        with refused(NOT_FOUND, "no version"):
            client.infer("scale", floats([1]), model_version=absent)
    assert client.call("get_model_metadata", "scale")["versions"] == ["2", "3"]
    assert client.call("get_model_metadata", "scale", "2")["versions"] == ["2"]
    assert client.call("is_model_ready", "scale", "2")


def test_a_request_that_crashes_one_replicas_worker_does_not_go_on_to_the_next(fronted):
    server, replicas = fronted
    assert server.infer("python", order("os._exit(1)"), key="b").status == 503
    assert sum(each.total("rateio_requests_total", model="python") for each in replicas) == 1


def test_killing_one_of_two_fails_only_what_it_had_started_and_it_comes_back(tmp_path):
    served = models.save_all(tmp_path, slow=models.slow())
    ports = [free_port(), free_port()]
    urls = [f"127.0.0.1:{port}" for port in ports]

    def replica(port):
        flags = ["--grpc-port", 0, "--metrics-port", 0, "--http-port", port]
        return process(tmp_path, BINARY, "serve", served["slow"]["path"], *flags)

    def wait_for(name, count, **labels):
        server.wait_until(lambda: server.total(name, **labels) == count, f"{name} at {count}")

    with (
        gateway(tmp_path, {"slow": upstream("kserve", *urls, concurrency=1)}) as server,
        ThreadPoolExecutor(8) as pool,
        ExitStack() as stack,
    ):
        server.infer("slow", slow_body(0.001)).assert_refused(503, "no upstream server is ready")
        first = stack.enter_context(replica(ports[0]))
        wait_for("rateio_upstream_up", 1)
        endless = pool.submit(server.infer, "slow", slow_body(3600))
        wait_for("rateio_upstream_in_flight", 1)
        waiting = [pool.submit(server.infer, "slow", slow_body(0.05)) for _ in range(6)]
        stack.enter_context(replica(ports[1]))
        wait_for("rateio_upstream_up", 2)
        first.kill()
        endless.result().assert_refused(500, "broke off")
        assert [each.result().status for each in waiting] == [200] * 6
        assert [server.infer("slow", slow_body(0.001)).status for _ in range(4)] == [200] * 4

        wait_for("rateio_upstream_up", 1)
        stack.enter_context(replica(ports[0]))
        wait_for("rateio_upstream_up", 2)
        before = server.total("rateio_upstream_seconds_total", upstream=urls[0])
        assert [server.infer("slow", slow_body(0.001)).status for _ in range(4)] == [200] * 4
        assert server.total("rateio_upstream_seconds_total", upstream=urls[0]) > before

        last = pool.submit(server.infer, "slow", slow_body(0.3))
        server.wait_until(lambda: last.done() or server.total("rateio_requests_in_flight"), "it")
        server.process.terminate()
        assert last.result().status == 200
