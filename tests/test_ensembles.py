"""An ensemble is one request to its client, its tenant's quota and the bill."""

import json
import secrets
import shutil
from functools import partial

import pytest
from numpy.testing import assert_array_equal

from harness import models
from harness.collector import Collector
from harness.ensembles import ensemble, port, ports, step, write_repository
from harness.long_run import blocker, queued_together, slow_body
from harness.models import node, value
from harness.plain_http import Connection, inputs, post, tensor
from harness.server import ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants
from harness.triton import INVALID, Client, floats, refused

ROW = inputs(tensor([1, 2]))
ADMIN = tenants(admin={})["admin"]["keys"]
QUICK = {
    "min_requests": 10,
    "step_time": "1ms",
    "tolerance": {"errors": "25%", "latency_slack": "10s"},
}
WHOLE = {"dims": "[1]", "datatype": "INT64"}


def with_bias():
    nodes = [node("Add", ["x", "bias"], ["y"])]
    tensors = [value("x"), value("bias", [1, 2]), value("y")]
    return models.model(nodes, tensors[:2], tensors[2:], bias=floats([10, 10]))


def lookup_ports():
    return "max_batch_size: 8\n" + port("input", "x", **WHOLE) + port("output", "y", "[1, 3]")


def optional_ports():
    return ports(batch=0, dims="[1, 2]") + port("input", "bias", "[1, 2]", more="optional: true")


REPOSITORY = {
    "double": models.scale(2),
    "secret": models.scale(7),
    "cold": models.scale(5),
    "vector": (ports(batch=0), models.scale(3, shape=[2])),
    "versioned": ("version_policy { all {} }", models.scale(10), models.scale(20)),
    "tried": ("", models.scale(100), models.scale(200)),
    "pair": models.sum_and_difference(),
    "lookup": models.lookup(),
    "same_ids": models.identity("INT64"),
    "slow": models.slow(),
    "biased": (optional_ports(), with_bias()),
    "named": (
        "max_batch_size: 8\n" + port("output", "y", more='label_filename: "labels.txt"'),
        models.scale(1),
    ),
    # Its steps are not in the order in which they run.
    "chain": ensemble(step("double", "half", "y"), step("double", "x", "half")),
    "diamond": ensemble(
        step("double", "x", "twice"),
        step("versioned", "x", "tenfold", version=1),
        step("pair", {"left": "tenfold", "right": "twice"}, {"sum": "y", "difference": "less"}),
        tensors=ports(outputs="y less twice", dims="[4]"),
    ),
    "fork": ensemble(step("double"), step("cold", "x", "rare"), tensors=ports(outputs="y rare")),
    "nested": ensemble(step("fork", "x", "inner"), step("chain", "inner", "y")),
    "latest": ensemble(step("versioned")),
    "rewired": ensemble(step("double")),
    "trying": ensemble(step("tried")),
    "unbatched_within": ensemble(step("vector", "x", "row"), step("double", "row", "y")),
    "reshaping": ensemble(
        step("pair", {"left": "x", "right": "x"}, {"sum": "y"}),
        tensors=ports(dims="[2, 2]", more="reshape { shape: [4] }"),
    ),
    "maybe": ensemble(step("biased", {"x": "x", "bias": "bias"}), tensors=optional_ports()),
    "classes": ensemble(step("named")),
    "ids": ensemble(step("same_ids", "x", "id"), step("lookup", "id"), tensors=lookup_ports()),
    "long": ensemble(
        step("slow", "x", "once"), step("slow", "once"), tensors=ports(batch=0, **WHOLE)
    ),
    "front": ensemble(step("secret")),
    "billed": ensemble(step("secret", "x", "half"), step("secret", "half")),
    "awaiting": ensemble(step("broken")),
    "misnamed": ensemble(step("double", {"z": "x"})),
}


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ensembles")


@pytest.fixture(scope="module")
def server(folder, collector):
    repository = write_repository(folder / "repository", **REPOSITORY)
    (repository / "named/labels.txt").write_text("cat\ndog\n")
    (repository / "broken/1").mkdir(parents=True)
    (repository / "broken/1/model.onnx").write_bytes(models.scale(2).SerializeToString()[:-9])
    teams = tenants(
        owner={},
        payer={},
        boxed={"isolation": "sandboxed"},
        limited={"quota": {"requests_per_second": 0.001, "burst": 2}},
    )
    settings = {
        "secret": {"tenants": ["owner"]},
        "front": {"tenants": ["anyone", "boxed"]},
        **{name: {"load": "preload"} for name in ["broken", "double", "same_ids"]},
        "chain": {"slo": "60s"},
        "rewired": {"canary": {"path": repository / "chain", "steps": ["shadow", "50%"], **QUICK}},
        "tried": {"canary": {"steps": ["shadow", "50%"], **QUICK}},
    }
    config = write_config(
        folder,
        state="state",
        admin_keys=ADMIN,
        devices=ONE_LANE,
        loading={"default": "on_demand"},
        repository=repository,
        tenants=teams | {"anyone": {"anonymous": True}},
        models=settings | blocker(folder),
        tracing={"endpoint": collector.url, "sample": "0%"},
    )
    with Server(folder, "--config", config) as running:
        yield running


def statistics(server, model, key=None):
    (found,) = server.get(f"/v2/models/{model}/stats", key=key).json()["model_stats"]
    return found


def test_tensors_fan_out_and_in_and_may_be_outputs_too(client):
    x = floats([1, 2, 3, 4], [5, 6, 7, 8])
    result = client.result("diamond", {"x": x})
    for name, factor in {"y": 12, "less": 8, "twice": 2}.items():
        assert_array_equal(result.as_numpy(name), factor * x)


def test_a_step_is_run_and_loaded_only_for_an_output_that_is_asked_for(server):
    client = Client(server, "grpc")
    assert_array_equal(client.infer("fork", floats([1, 2])), [[2, 4]])
    assert_array_equal(client.infer("nested", floats([1, 2])), [[8, 16]])
    assert server.total("rateio_model_loads_total", model="cold") == 0
    assert_array_equal(client.infer("fork", floats([1, 2]), "rare"), [[5, 10]])


def test_a_batch_of_one_loses_and_regains_its_axis(server):
    client = Client(server, "grpc")
    assert_array_equal(client.infer("unbatched_within", floats([1, 2])), [[6, 12]])
    with refused(INVALID, 'in ensemble "unbatched_within"', '"vector"', "[2,2]"):
        client.infer("unbatched_within", floats([1, 2], [3, 4]))


def test_reshapes_optional_inputs_and_labels_hold(server):
    client = Client(server, "grpc")
    square = floats([[1, 2], [3, 4]])
    assert_array_equal(client.infer("reshaping", square), 2 * square)
    x = floats([1, 2])
    assert_array_equal(client.infer("maybe", x), [[11, 12]])
    assert_array_equal(client.infer("maybe", {"x": x, "bias": x}), [[2, 4]])
    top = inputs(tensor([1, 2]), outputs=[{"name": "y", "parameters": {"classification": 1}}])
    assert server.infer("classes", top).data() == ["2.000000:1:dog"]


def test_a_reload_finds_no_change_in_the_order_of_a_map(server):
    for _ in range(3):
        assert server.post("/admin/reload", b"", key="admin").json() == {"changes": []}


def test_a_request_is_checked_against_the_ensemble(server):
    server.infer("chain", inputs(tensor([1, 2, 3]))).assert_refused(400, "[-1,2]")
    server.infer("chain", inputs(tensor([0] * 18, [9, 2]))).assert_refused(400, "max_batch_size")


def test_steps_share_runs_and_a_bad_one_fails_alone(server):
    def ask(model, index):
        return server.infer(model, inputs(tensor([index], datatype="INT64")))

    assert ask("ids", 0).data() == [0, 1, 2]
    before = statistics(server, "same_ids")["execution_count"]
    calls = [partial(ask, "ids", index) for index in [1, 1000, 2]] + [partial(ask, "same_ids", 3)]
    (one, bad, two, direct), *_ = queued_together(server, calls)
    assert (one.result().data(), two.result().data()) == ([3, 4, 5], [6, 7, 8])
    assert direct.result().data() == [3]
    bad.result().assert_refused(400, 'in ensemble "ids", model "lookup" rejects')
    assert statistics(server, "same_ids")["execution_count"] == before + 1
    assert statistics(server, "lookup")["inference_stats"]["fail"]["count"] == 1


def test_it_is_described_as_triton_describes_it(client):
    metadata = client.call("get_model_metadata", "diamond")
    assert metadata["platform"] == "ensemble"
    assert [int(size) for size in metadata["inputs"][0]["shape"]] == [-1, 4]
    config = client.call("get_model_config", "diamond")
    config = config.get("config", config)
    assert (config["platform"], config.get("backend", "")) == ("ensemble", "")
    assert config["ensemble_scheduling"]["step"][1]["input_map"] == {"x": "x"}
    assert "dynamic_batching" not in config
    assert client.call("is_model_ready", "diamond")


def test_it_counts_once_and_its_steps_only_in_statistics(server, collector):
    trace = secrets.token_hex(16)
    parent = {"traceparent": f"00-{trace}-00f1e2d3c4b5a697-01"}
    two_rows = inputs(tensor([1, 2, 3, 4], [2, 2]))
    assert server.infer("chain", two_rows, key="limited", headers=parent).data() == [4, 8, 12, 16]
    assert [server.infer("chain", ROW, key="limited").status for _ in range(2)] == [200, 429]
    assert server.outcomes("ok", tenant="limited") == 2
    assert server.total("rateio_slo_requests_total", tenant="limited", result="met") == 2
    for model, rows, runs in [("chain", 3, 2), ("double", 6, 4)]:
        found = statistics(server, model, "limited")
        assert (found["inference_count"], found["execution_count"]) == (rows, runs)
    assert collector.wait_for(trace=trace, parent="00f1e2d3c4b5a697").name.endswith("chain")


def test_time_and_memory_are_billed_under_its_name(server, folder):
    assert server.infer("billed", ROW, key="payer").data() == [49, 98]

    def bill():
        report = rateio("usage", "--config", folder / "rateio.yaml", "--format", "json").stdout
        rows = [row for row in json.loads(report) if row["tenant"] == "payer"]
        return rows if any(row["requests"] and row["memory_gib_hours"] for row in rows) else None

    (row,) = server.wait_until(bill, "the ledger")
    assert (row["model"], row["requests"]) == ("billed", 1)
    assert row["device_seconds"] > 0


def test_leave_to_use_it_is_leave_to_run_its_steps_but_not_to_see_them(server):
    for key in [None, "boxed"]:
        assert server.infer("front", ROW, key=key).data() == [7, 14]
        server.infer("secret", ROW, key=key).assert_refused(404)
        assert b"secret" not in server.get("/v2/models/stats", key=key).body
    server.infer("front", ROW, key="owner").assert_refused(404)
    server.log_line('model "secret" in the sandbox of tenant "boxed" loaded')


def test_a_timeout_or_a_hang_up_ends_it_midway(server):
    server.infer("long", slow_body(3600, timeout=50_000)).assert_refused(504, '"long"')
    with Connection(server.http) as connection:
        connection.send(post("long", slow_body(3600)))
        server.wait_for_in_flight(1, model="long")
    server.wait_for_in_flight(0, model="long")
    assert server.infer("long", slow_body(0)).data() == [1]


def test_a_step_with_no_version_takes_the_latest(server):
    assert server.infer("latest", ROW).data() == [20, 40]


@pytest.mark.parametrize(
    ("asked", "tried", "factors"), [("trying", "tried", [100, 200]), ("rewired", "rewired", [2, 4])]
)
def test_its_traffic_promotes_a_canary_of_a_step_or_of_itself(server, asked, tried, factors):
    seen = set()

    def is_promoted():
        seen.update(server.infer(asked, ROW).data()[0] for _ in range(10))
        states = {r["model"]: r["state"] for r in server.get("/admin/rollouts", key="admin").json()}
        assert states[tried] in ("shadowing", "running", "promoted")
        return states[tried] == "promoted"

    server.wait_until(is_promoted, "the canary's promotion")
    assert seen == set(factors)
    assert {server.infer(asked, ROW).data()[0] for _ in range(20)} == {factors[1]}


@pytest.mark.parametrize(
    ("name", "words"),
    [("awaiting", ['model "broken" cannot be served']), ("misnamed", ['"double"', '"x"'])],
)
def test_what_only_a_load_shows_is_reported_under_the_ensembles_name(server, name, words):
    server.log_line(f'model "{name}" cannot be served: in step 1', *words)
    assert server.get(f"/v2/models/{name}/ready").status != 200
    reply = server.infer(name, ROW)
    assert reply.status >= 400
    reply.assert_refused(reply.status, f'in ensemble "{name}"', words[0])


def test_a_request_under_way_outlives_a_reload_and_a_stop(tmp_path):
    repository = write_repository(
        tmp_path / "repository", m=models.scale(2), e=ensemble(step("m", "x", "h"), step("m", "h"))
    )
    config = write_config(
        tmp_path,
        admin_keys=ADMIN,
        devices=ONE_LANE,
        repository=repository,
        models=blocker(tmp_path),
    )
    with Server(tmp_path, "--config", config) as server, Connection(server.http) as holder:
        reload = partial(server.post, "/admin/reload", b"", key="admin")
        holder.send(post("blocker", slow_body(3600)))
        server.wait_for_in_flight(1)
        with Connection(server.http) as old, Connection(server.http) as new:
            old.send(post("e", ROW))
            server.wait_for_in_flight(2)
            shutil.rmtree(repository / "m")
            reload().assert_refused(400, '"e" cannot be served', 'no model "m"')
            models.save(models.scale(3), repository / "m/2/model.onnx")
            assert reload().status == 200
            new.send(post("e", ROW))
            server.wait_for_in_flight(3)
            server.process.terminate()
            holder.close()
            assert (old.read().data(), new.read().data()) == ([4, 8], [9, 18])


def test_it_is_loaded_with_its_steps_and_goes_and_comes_with_one(tmp_path):
    repository = write_repository(
        tmp_path / "repository",
        m=models.scale(2),
        inner=ensemble(step("m")),
        e=ensemble(step("inner")),
    )
    config = write_config(tmp_path, admin_keys=ADMIN, repository=repository)
    with Server(tmp_path, "--config", config, "--model-control-mode=explicit") as server:

        def tell(model, action):
            return server.post(f"/v2/repository/models/{model}/{action}", b"", key="admin")

        assert tell("e", "load").status == 200
        assert server.infer("e", ROW).data() == [2, 4]
        metrics = server.metrics()
        for model in "em":
            assert metrics.total("nv_inference_exec_count_total", model=model) == 1
        assert tell("m", "unload").status == 200
        server.infer("e", ROW).assert_refused(404, "not loaded")
        assert tell("m", "load").status == 200
        assert server.infer("e", ROW).data() == [2, 4]
