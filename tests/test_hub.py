"""hf:// models are downloaded once, whole or not at all."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from onnx import external_data_helper

from harness import models
from harness.fake_hub import FakeHub
from harness.plain_http import inputs, tensor
from harness.server import Server, rateio, write_config
from harness.waiting import wait_until

NAME = "hf://acme/tiny/onnx/model.onnx"
FOLDER = "/acme/tiny/resolve/main/onnx/"
PATH = FOLDER + "model.onnx"
MODEL = models.project().SerializeToString()
TOKEN = "hf_made_up_for_this_test"
BODY = inputs(tensor([1, 0, 0, 0]))


@pytest.fixture
def hub():
    with FakeHub() as running:
        running.files[PATH] = MODEL
        yield running


@pytest.fixture
def env(hub, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    folders = {"RATEIO_CACHE": str(tmp_path / "cache"), "HF_HOME": str(tmp_path)}
    return {**inherited, "HF_ENDPOINT": hub.url, **folders}


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "cache/hub/acme/tiny/main/onnx/model.onnx"


def output(result):
    return result.stdout + result.stderr


def test_a_model_is_downloaded_with_progress_and_served(tmp_path, hub, env, cached):
    with Server(tmp_path, NAME, env=env) as server:
        assert server.infer("model", BODY).data() == models.WEIGHTS[0].tolist()
        assert "download" in server.log.lower()
    assert cached.read_bytes() == MODEL
    assert hub.seen == [(PATH, None)]


def test_a_cached_model_needs_no_hub(hub, env):
    assert rateio("check", NAME, env=env).returncode == 0
    hub.files.clear()
    assert rateio("check", NAME, env=env).returncode == 0
    assert len(hub.seen) == 1


def test_each_revision_is_fetched_and_kept_apart(tmp_path, hub, env, cached):
    hub.files["/acme/tiny/resolve/v2/onnx/model.onnx"] = models.scale(5).SerializeToString()
    with Server(
        tmp_path, f"old={NAME}", "new=hf://acme/tiny@v2/onnx/model.onnx", env=env
    ) as server:
        assert server.infer("new", BODY).data() == [5, 0, 0, 0]
        assert server.infer("old", BODY).data() == models.WEIGHTS[0].tolist()
    assert (cached.parents[2] / "v2/onnx/model.onnx").exists()


def test_the_cache_is_under_the_state_folder_if_there_is_one(tmp_path, env, cached):
    config = write_config(tmp_path, state="state", models={"tiny": {"path": NAME}})
    assert rateio("check", "--config", config, env=env).returncode == 0
    assert (tmp_path / "state/hub/acme/tiny/main/onnx/model.onnx").read_bytes() == MODEL
    assert not cached.exists()


def test_a_private_model_needs_the_token_which_is_never_shown(hub, env):
    hub.token = TOKEN
    without = rateio("check", NAME, env=env)
    assert without.returncode == 1
    assert "HF_TOKEN" in output(without)
    wrong = rateio("check", NAME, env={**env, "HF_TOKEN": TOKEN + "_not"})
    right = rateio("check", NAME, env={**env, "HF_TOKEN": TOKEN})
    assert (wrong.returncode, right.returncode) == (1, 0)
    assert TOKEN not in output(wrong) + output(right)


def test_the_token_of_a_login_is_used_unless_that_is_turned_off(tmp_path, hub, env):
    hub.token = TOKEN
    (tmp_path / "token").write_text(TOKEN + "\n")
    for more in [{"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, {"HUGGING_FACE_HUB_TOKEN": "other"}]:
        assert rateio("check", NAME, env=env | more).returncode == 1
    assert rateio("check", NAME, env=env).returncode == 0
    assert [given for _, given in hub.seen] == [None, "Bearer other", f"Bearer {TOKEN}"]


def test_offline_only_the_cache_is_used(hub, env):
    offline = env | {"HF_HUB_OFFLINE": "True"}
    assert "HF_HUB_OFFLINE" in output(rateio("check", NAME, env=offline))
    assert hub.seen == []
    assert rateio("check", NAME, env=env | {"HF_HUB_OFFLINE": "0"}).returncode == 0
    assert rateio("check", NAME, env=offline).returncode == 0


def test_a_rate_limit_is_waited_out(hub, env):
    hub.refusals = [(429, {"RateLimit": '"resolvers";r=0;t=0'})]
    began = time.monotonic()
    result = rateio("check", NAME, env=env)
    assert (result.returncode, len(hub.seen)) == (0, 2)
    assert time.monotonic() - began >= 1
    assert "rate limit is used up" in output(result)


def test_a_disabled_repository_is_not_blamed_on_the_token(hub, env):
    hub.refusals = [(403, {"X-Error-Message": "Access to this resource is disabled."})]
    assert "has been disabled" in output(rateio("check", NAME, env=env))


def test_a_redirect_is_followed_but_the_token_stays_with_the_hub(hub, env, cached):
    with FakeHub() as store:
        store.files["/blob?signature=1"] = MODEL
        hub.files |= {PATH: "/moved", "/moved": store.url + "/blob?signature=1"}
        assert rateio("check", NAME, env={**env, "HF_TOKEN": TOKEN}).returncode == 0
    assert hub.seen == [(PATH, f"Bearer {TOKEN}"), ("/moved", f"Bearer {TOKEN}")]
    assert store.seen == [("/blob?signature=1", None)]
    assert cached.read_bytes() == MODEL


def test_a_missing_file_fails_alone_and_is_not_cached(hub, env, cached, double):
    hub.files.clear()
    with Server(double.parent, NAME, double, env=env) as server:
        server.infer("model", BODY).assert_refused(503, "acme/tiny", "onnx/model.onnx")
        assert server.infer("double", BODY).data() == [2, 0, 0, 0]
    assert not cached.exists()
    assert "downloading" not in server.log


def test_a_download_that_is_cut_off_leaves_no_model_and_the_next_one_works(hub, env, cached):
    hub.cut_off = True
    assert rateio("check", NAME, env=env).returncode == 1
    assert not cached.exists()
    hub.cut_off = False
    assert rateio("check", NAME, env=env).returncode == 0
    assert cached.read_bytes() == MODEL


def test_the_server_is_live_but_not_ready_while_it_downloads(tmp_path, hub, env, cached):
    hub.go_on.clear()
    with Server(tmp_path, NAME, env=env, ready=False) as server:
        server.wait_until(lambda: hub.seen, "the download")
        assert server.get("/v2/health/live").status == 200
        health = server.get("/v2/health/ready")
        assert (health.status, health.json()) == (503, {"live": True, "ready": False})
        server.get("/v2/models/model/ready").assert_refused(503, "loading")
        assert not cached.exists()
        hub.go_on.set()
        server.wait_until_ready()
        assert server.infer("model", BODY).status == 200


def test_sigterm_does_not_wait_for_a_stalled_download(tmp_path, hub, env, cached):
    hub.go_on.clear()
    with Server(tmp_path, NAME, env=env, ready=False) as server:
        server.wait_until(lambda: hub.seen, "the download")
        assert server.stop() == 0
    assert not cached.exists()


def test_processes_that_download_at_once_all_get_the_whole_file(hub, env, cached):
    hub.go_on.clear()
    with ThreadPoolExecutor(3) as threads:
        checks = [threads.submit(rateio, "check", NAME, env=env) for _ in range(3)]
        wait_until(lambda: hub.seen, "the first download")
        hub.go_on.set()
    assert [check.result().returncode for check in checks] == [0, 0, 0]
    assert cached.read_bytes() == MODEL


def test_external_weights_are_fetched_beside_the_model(tmp_path, hub, env, cached):
    source = models.save(models.project(), tmp_path / "source/model.onnx", "model.onnx_data")
    hub.files = {FOLDER + file.name: file.read_bytes() for file in source.parent.iterdir()}
    with Server(tmp_path, NAME, env=env) as server:
        assert server.infer("model", BODY).data() == models.WEIGHTS[0].tolist()
    assert cached.with_name("model.onnx_data").exists()


def test_weights_outside_the_models_folder_are_not_fetched(hub, env):
    proto = models.project()
    external_data_helper.set_external_data(proto.graph.initializer[0], "../../outside.bin")
    proto.graph.initializer[0].ClearField("raw_data")
    hub.files[PATH] = proto.SerializeToString()
    result = rateio("check", NAME, env=env)
    assert result.returncode == 1
    assert "outside.bin" in output(result)
    assert [path for path, _ in hub.seen] == [PATH]
