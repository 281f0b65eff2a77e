"""Triton's repository extension: the index, loading and unloading, and who may."""

import hashlib
import shutil
import signal

import pytest

from harness import models
from harness.long_run import blocker, long_run
from harness.plain_http import inputs, tensor
from harness.server import ONE_LANE, Server, audit_events, rateio, write_config
from harness.tenants import tenants
from harness.triton import (
    INVALID,
    NOT_FOUND,
    UNAUTHENTICATED,
    UNAVAILABLE,
    UNIMPLEMENTED,
    Client,
    floats,
    message,
    refused,
    stub,
)
from harness.waiting import PATIENCE

ADMIN_KEYS = [f"sha256:{hashlib.sha256(b'admin').hexdigest()}"]
ONE = floats([1])


def put(folder, name, factor, version=1):
    """By a rename, so that the server never sees half a file."""
    file = folder / f"repository/{name}/{version}/model.onnx"
    file.parent.mkdir(parents=True, exist_ok=True)
    models.save(models.scale(factor), folder / "new.onnx").rename(file)
    return file


def put_broken(folder, name, version=1):
    put(folder, name, 0, version).write_text("not a model")


def put_ensemble(folder, name, *steps):
    tensors = ["x", *(f"t{n}" for n in range(len(steps) - 1)), "y"]
    listed = "".join(
        f'step {{ model_name: "{step}" model_version: -1 input_map {{ key: "x" value: "{given}" }}'
        f' output_map {{ key: "y" value: "{made}" }} }}'
        for step, given, made in zip(steps, tensors, tensors[1:], strict=False)
    )
    (folder / f"repository/{name}/1").mkdir(parents=True)
    (folder / f"repository/{name}/config.pbtxt").write_text(
        'platform: "ensemble" input { name: "x" data_type: TYPE_FP32 dims: [-1, -1] }'
        ' output { name: "y" data_type: TYPE_FP32 dims: [-1, -1] }'
        f" ensemble_scheduling {{ {listed} }}"
    )


def index(client):
    rows = client.call("get_model_repository_index")
    rows = rows.get("models", []) if isinstance(rows, dict) else rows
    return [" ".join(row.values()) for row in rows]


def ready(server):
    return {row["name"] for row in server.post("/v2/repository/index", '{"ready":true}').json()}


def factor_of(client, name):
    return client.infer(name, ONE)[0][0]


def explicit(folder, *flags):
    (folder / "repository").mkdir(exist_ok=True)
    return Server(folder, "--model-repository=repository", "--model-control-mode=explicit", *flags)


def hang_up(server):
    before = server.total("rateio_config_reloads_total", result="applied")
    server.process.send_signal(signal.SIGHUP)
    server.wait_until(
        lambda: server.total("rateio_config_reloads_total", result="applied") > before, "a reload"
    )


def test_a_model_is_served_from_its_load_to_its_unload(tmp_path, transport):
    with explicit(tmp_path) as server:
        client = Client(server, transport)
        assert index(client) == []
        put(tmp_path, "m", 2)
        assert index(client) == ["m"]
        client.call("load_model", "m")
        assert server.total("rateio_model_copies", model="m") == 1
        assert (index(client), factor_of(client, "m")) == (["m 1 READY"], 2)

        client.call("unload_model", "m")
        hang_up(server)
        assert index(client) == ["m 1 UNAVAILABLE unloaded"]
        assert not client.call("is_model_ready", "m")
        assert client.call("is_server_ready")
        with refused(NOT_FOUND, "not loaded"):
            client.infer("m", ONE)
        client.call("load_model", "m")
        hang_up(server)
        assert factor_of(client, "m") == 2


def test_a_load_takes_up_what_has_changed_of_that_model_and_nothing_else(tmp_path):
    put(tmp_path, "m", 2)
    put(tmp_path, "other", 5)
    with explicit(tmp_path, "--load-model=*") as server:
        client = Client(server, "binary")
        put(tmp_path, "other", 6, version=2)
        put_broken(tmp_path, "broken")
        put(tmp_path, "m", 3)
        client.call("load_model", "m")
        assert factor_of(client, "m") == 3
        put(tmp_path, "m", 4, version=2)
        client.call("load_model", "m")
        assert (factor_of(client, "m"), factor_of(client, "other")) == (4, 5)
        assert index(client) == ["broken", "m 1 UNAVAILABLE unloaded", "m 2 READY", "other 1 READY"]

        put_broken(tmp_path, "m", version=3)
        with refused(INVALID, 'model "m" version 3'):
            client.call("load_model", "m")
        assert factor_of(client, "m") == 4
        assert index(client)[3].startswith("m 3 UNAVAILABLE model")
        assert server.total("rateio_config_reload_refused") == 0


def test_an_unload_lets_requests_finish_and_then_frees_the_memory(tmp_path):
    put(tmp_path, "m", 2)
    models.save(models.slow(), tmp_path / "repository/blocker/1/model.onnx")
    served = {"blocker": {"interruptible": False}, "m": {"load": "pinned"}}
    config = write_config(tmp_path, repository="repository", devices=ONE_LANE, models=served)
    with Server(tmp_path, "--config", config) as server:
        client = Client(server, "grpc")
        with long_run(server) as submit:
            waiting = submit(factor_of, client, "m")
            server.wait_for_in_flight(1, model="m")
            assert server.total("nv_inference_pending_request_count") == 1
            client.call("unload_model", "m")
        assert waiting.result() == 2
        server.wait_until(lambda: server.total("rateio_model_copies", model="m") == 0, "the unload")
        assert not server.metrics().samples("nv_inference_pending_request_count", model="m")


def test_an_ensemble_comes_with_its_steps_and_goes_with_any_of_them(tmp_path):
    for name, factor in {"own": 2, "shared": 3, "named": 5}.items():
        put(tmp_path, name, factor)
    put_ensemble(tmp_path, "all", "own", "shared", "named")
    put_ensemble(tmp_path, "other", "shared")
    with explicit(tmp_path, "--load-model=other", "--load-model", "named") as server:
        client = Client(server, "grpc")
        assert ready(server) == {"other", "shared", "named"}
        client.call("load_model", "all")
        assert factor_of(client, "all") == 30
        client.call("unload_model", "all", unload_dependents=True)
        assert ready(server) == {"other", "shared", "named"}
        client.call("load_model", "all")
        client.call("unload_model", "shared")
        assert ready(server) == {"own", "named"}
        client.call("load_model", "shared")
        assert factor_of(client, "all") == 30
        client.call("unload_model", "all")
        assert ready(server) == {"other", "shared", "named", "own"}


def test_a_broken_ensemble_does_not_keep_its_step_from_being_loaded(tmp_path):
    put(tmp_path, "step", 2)
    put_ensemble(tmp_path, "broken", "step", "absent")
    with explicit(tmp_path, "--load-model=*") as server:
        client = Client(server, "grpc")
        client.call("unload_model", "step")
        client.call("load_model", "step")
        assert (ready(server), factor_of(client, "step")) == ({"step"}, 2)
        assert b"absent" in server.post("/v2/repository/models/broken/load", "").body


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for name in ["common", "secret", "lazy"]:
        put(folder, name, 2)
    config = write_config(
        folder,
        repository="repository",
        state="state",
        admin_keys=ADMIN_KEYS,
        tenants=tenants(search={}, ads={"isolation": "sandboxed"}),
        models={"secret": {"tenants": ["search"]}, "lazy": {"load": "on_demand"}},
    )
    with Server(folder, "--config", config) as server:
        yield server, folder


def test_a_tenant_learns_nothing_of_anothers_model_loaded_or_not(shared, transport):
    search, ads, admin = (Client(shared[0], transport, key) for key in ["search", "ads", "admin"])
    common = ["common 1 READY", "lazy 1 READY"]
    assert index(ads) == common
    assert index(search) == index(admin) == [*common, "secret 1 READY"]
    admin.call("unload_model", "secret")
    assert index(ads) == common
    assert index(search) == [*common, "secret 1 UNAVAILABLE unloaded"]
    with refused(NOT_FOUND, "unknown model"):
        ads.infer("secret", ONE)
    admin.call("load_model", "secret")
    with refused(UNAUTHENTICATED):
        index(Client(shared[0], transport))


def test_only_an_administrator_loads_or_unloads_and_is_audited(shared, transport):
    server, folder = shared
    for key in [None, "search"]:
        for call in ["load_model", "unload_model"]:
            with refused(UNAUTHENTICATED, "admin key"):
                Client(server, transport, key).call(call, "common")
    admin = Client(server, transport, "admin")
    admin.call("unload_model", "common")
    admin.call("load_model", "common")
    assert factor_of(Client(server, transport, "ads"), "common") == 2
    with refused(INVALID, "absent"):
        admin.call("load_model", f"absent-{transport}")
    events = server.wait_until(
        lambda: (all := audit_events(folder))[-1].get("object") == f"absent-{transport}" and all,
        "the audit log",
    )
    unload, load, failure = [each for each in events if each["action"].startswith("model.")][-3:]
    assert (unload["action"], unload["details"]) == ("model.unload", ['removed model "common"'])
    assert (load["action"], load["object"]) == ("model.load", "common")
    assert load["actor"].startswith("admin key")
    assert (load["succeeded"], failure["succeeded"]) == (True, False)


def test_a_load_brings_a_model_that_waits_for_demand_into_memory(shared):
    server, _ = shared
    assert server.total("rateio_model_copies", model="lazy") == 0
    Client(server, "binary", "admin").call("load_model", "lazy")
    assert server.total("rateio_model_copies", model="lazy") == 2


def test_a_load_does_not_bring_in_a_tenant_that_no_reload_has(shared):
    server, folder = shared
    config = folder / "rateio.yaml"
    before = config.read_text()
    config.write_text(before.replace('"search"', '"newcomer"'))
    try:
        with refused(INVALID, "newcomer", "reload"):
            Client(server, "grpc", "admin").call("load_model", "secret")
    finally:
        config.write_text(before)


def test_a_load_that_carries_a_config_or_files_is_refused(shared, transport):
    admin = Client(shared[0], transport, "admin")
    with refused(UNIMPLEMENTED, '"config"', "repository"):
        admin.call("load_model", "common", config="{}")
    for size in [10, 2 << 20]:
        with refused(UNIMPLEMENTED, "repository"):
            admin.call("load_model", "new", config="{}", files={"file:1/model.py": bytes(size)})


@pytest.mark.parametrize(
    ("path", "body", "status", "word"),
    [
        ("index", "[]", 400, "object"),
        ("index", '{"ready": 1}', 400, "boolean"),
        ("models/common/unload", '{"parameters": {"unload_dependents": "yes"}}', 400, "boolean"),
        ("models/common/unload", '{"parameters": 1}', 400, "object"),
        ("models/..%2Fx/load", "", 400, "name"),
        ("models/common", "", 404, "load"),
    ],
)
def test_a_malformed_call_is_refused_with_its_cause(shared, path, body, status, word):
    shared[0].post(f"/v2/repository/{path}", body, key="admin").assert_refused(status, word)


def test_a_web_page_cannot_unload_from_an_open_server(server):
    reply = server.post("/v2/repository/models/double/unload", "", headers={"Origin": "null"})
    reply.assert_refused(401, "web page")


@pytest.mark.parametrize("flag", ["--model-control-mode=none", "--grpc-address=0.0.0.0"])
def test_an_open_server_that_others_reach_or_that_is_told_so_refuses(tmp_path, double, flag):
    with Server(tmp_path, double, flag) as server, refused(UNAVAILABLE, "--model-control-mode"):
        Client(server, "binary").call("unload_model", "double")


def test_polling_follows_each_model_although_another_is_broken(tmp_path):
    put(tmp_path, "old", 2)
    flags = ["--model-control-mode=poll", "--repository-poll-secs=1"]
    with Server(tmp_path, "--model-repository=repository", *flags) as server:
        put_broken(tmp_path, "broken")
        # They are tried in groups, and a second broken one falls inside one of those.
        put_broken(tmp_path, "new3_broken")
        new = {"new", *(f"new{number}" for number in range(6))}
        for name in new:
            put(tmp_path, name, 3)
        shutil.rmtree(tmp_path / "repository/old")
        server.wait_until(lambda: ready(server) == new, "the new models")
        with refused(UNAVAILABLE, "poll"):
            Client(server, "grpc").call("load_model", "new")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--load-model=double"], "needs --model-control-mode=explicit"),
        (["--model-control-mode=explicit", "--load-model=doubel"], 'did you mean "double"'),
        (["--model-control-mode=EXPLICIT", "--load-model=*", "--load-model=double"], "beside"),
    ],
)
def test_flags_that_make_no_sense_are_refused(double, flags, words):
    done = rateio("serve", double, *flags)
    assert done.returncode == 2
    assert words in done.stderr


def test_a_model_in_another_server_is_loaded_streamed_to_and_unloaded(tmp_path, server):
    upstream = {"protocol": "kserve", "urls": [f"http://127.0.0.1:{server.http}"]}
    config = write_config(tmp_path, models={"double": {"upstream": upstream}})
    with Server(tmp_path, "--config", config, "--model-control-mode=explicit") as gateway:
        client = Client(gateway, "grpc")
        client.call("load_model", "double")
        gateway.wait_until(lambda: ready(gateway) == {"double"}, "the upstream")
        sent = [message("double", shape, ONE.tobytes()) for shape in [[1, 1], [1], [1, 1]]]
        with stub(gateway) as service:
            first, wrong, last = service.ModelStreamInfer(iter(sent), PATIENCE)
        assert first.infer_response.raw_output_contents == [floats([2]).tobytes()]
        assert wrong.error_message
        assert last == first
        assert gateway.total("nv_inference_exec_count") == 2
        client.call("unload_model", "double")
        assert index(client) == ["double 1 UNAVAILABLE unloaded"]
        assert "cannot be served" not in gateway.log


@pytest.mark.parametrize("isolation", ["shared", "sandboxed"])
def test_a_load_brings_back_a_model_that_has_left_memory(tmp_path, isolation):
    served = {"m": {"path": put(tmp_path, "m", 2), "unload_after": "50ms"}}
    team = tenants(a={"isolation": isolation})
    config = write_config(tmp_path, admin_keys=ADMIN_KEYS, tenants=team, models=served)
    with Server(tmp_path, "--config", config) as server:
        server.wait_until(lambda: server.total("rateio_model_unloads_total") == 1, "its unload")
        assert server.post("/v2/repository/models/m/load", b"", key="admin").status == 200
        assert server.total("rateio_model_loads_total") == 2
        assert server.total("rateio_device_seconds_total") == 0


def test_a_load_is_not_refused_for_its_model_s_full_queue(tmp_path):
    served = {"m": {"path": put(tmp_path, "m", 2), "max_queue": 1}} | blocker(tmp_path)
    config = write_config(tmp_path, devices=ONE_LANE, models=served)
    with Server(tmp_path, "--config", config) as server, long_run(server) as submit:
        submit(server.infer, "m", inputs(tensor([1])))
        server.wait_for_in_flight(1, model="m")
        server.infer("m", inputs(tensor([1]))).assert_refused(503, "max_queue")
        assert server.post("/v2/repository/models/m/load", b"").status == 200
