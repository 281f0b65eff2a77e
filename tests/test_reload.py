"""A running server follows its config, and no request fails for it."""

import http.client
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import pytest

from harness import gguf_models, models
from harness.long_run import slow_body
from harness.plain_http import Connection, inputs, post, tensor
from harness.server import Server, write_config
from harness.tenants import tenants
from harness.waiting import PATIENCE
from harness.workers import is_alive, worker_of

ONE = inputs(tensor([1]), outputs=[{"name": "y"}])
ADMIN = tenants(admin={})["admin"]["keys"]
CORES = sorted(os.sched_getaffinity(0))
TWO_DEVICES = {f"cpu{n}": {"kind": "cpu", "cores": [core]} for n, core in enumerate(CORES[:2])}


class Site:
    """A server, and the config that it was last given."""

    def __init__(self, folder, **config):
        self.folder = folder
        self.config = {"admin_keys": ADMIN, **config}
        self.server = Server(folder, "--config", write_config(folder, **self.config))

    def reload(self, **changes):
        write_config(self.folder, **self.config | changes)
        reply = self.server.post("/admin/reload", b"", key="admin")
        if reply.status == 200:
            self.config |= changes
        return reply

    def changes(self, **changes):
        reply = self.reload(**changes)
        assert reply.status == 200, reply.body
        return reply.json()["changes"]

    def ask(self, model="m", key="a"):
        return self.server.infer(model, ONE, key=key)

    def wait_for_copies(self, count, **labels):
        def holds():
            return self.server.total("rateio_model_copies", **labels) == count

        self.server.wait_until(holds, f"{count} copies")


@contextmanager
def serving(folder, **config):
    site = Site(folder, **config)
    with site.server:
        yield site


@contextmanager
def traffic(site, *keys):
    """Yields a list that gets every answer, of which none may be a failure."""
    answers, done = [], Event()

    def send(key):
        while not done.is_set():
            answers.append(site.ask(key=key).data()[0])

    with ThreadPoolExecutor(len(keys)) as threads:
        senders = [threads.submit(send, key) for key in keys]
        try:
            yield answers
        finally:
            done.set()
        for sender in senders:
            sender.result()


def times(folder, factor, **settings):
    return {"path": models.save(models.scale(factor), folder / f"{factor}.onnx"), **settings}


@pytest.fixture
def site(tmp_path):
    with serving(tmp_path, tenants=tenants(a={}), models={"m": times(tmp_path, 2)}) as running:
        yield running


def test_sighup_brings_in_tenants_keys_quotas_and_models(site, tmp_path):
    teams = tenants(b={"quota": {"requests_per_second": 0.001, "burst": 1}})
    teams["a"] = tenants(new_key={})["new_key"]
    write_config(tmp_path, tenants=teams, models={"n": times(tmp_path, 3, slo="9s")})
    site.server.process.send_signal(signal.SIGHUP)
    line = site.server.log_line("reloaded the config")
    for change in ['added tenant "b"', 'tenant "a": keys', 'removed model "m"', 'added model "n"']:
        assert change in line
    site.ask("n", "a").assert_refused(401)
    site.ask("m", "new_key").assert_refused(404)
    assert site.ask("n", "new_key").data() == [3]
    assert [site.ask("n", "b").status for _ in range(2)] == [200, 429]
    site.wait_for_copies(0, model="m")
    metrics = site.server.metrics()
    assert metrics.total("rateio_model_ready", model="m") == 0
    assert metrics.total("rateio_model_slo_seconds", model="n") == 9


def test_no_request_fails_while_everything_changes(tmp_path):
    def config(turn):
        teams = tenants(a={"share": 1 + turn}, boxed={"isolation": "sandboxed"})
        teams |= tenants(**{f"passing{turn}": {}})
        teams["boxed"]["quota"] = {"memory": f"{100 + turn // 2}MiB"}
        load = ["pinned", "preload", "on_demand"][turn % 3]
        served = times(tmp_path, 1 + turn, load=load, max_batch=4 + turn)
        return {"tenants": teams, "models": {"m": served | ({"slo": "60s"} if turn % 2 else {})}}

    with serving(tmp_path, **config(0)) as site:
        first_worker = worker_of(site.server)
        with traffic(site, "a", "a", "boxed") as answers:
            for turn in range(1, 6):
                site.changes(**config(turn))
                assert site.ask(key="boxed").data() == [1 + turn]
                site.server.wait_until(lambda factor=1 + turn: factor in answers, "an answer")
        site.wait_for_copies(2)
        assert site.server.total("rateio_sandbox_restarts_total") == 0
        assert site.server.outcomes("ok") == len(answers) + 5
        site.server.wait_until(lambda: not is_alive(first_worker), "the old sandbox's end")


def test_a_new_tenant_beside_a_sandbox_is_no_change_to_the_models(tmp_path):
    teams = tenants(a={}, boxed={"isolation": "sandboxed"})
    served = {"m": times(tmp_path, 1, load="on_demand")}
    with serving(tmp_path, tenants=teams, models=served) as site:
        assert site.changes(tenants=teams | tenants(b={})) == ['added tenant "b"']
        served = {"m": served["m"] | {"tenants": ["a", "boxed"]}}
        assert site.changes(models=served) == ['changed model "m": tenants']


def test_a_model_is_loaded_again_only_if_its_file_has_changed(site, tmp_path):
    assert site.changes() == []
    served = site.config["models"]["m"]
    assert site.changes(models={"m": served | {"slo": "9s"}}) == ['changed model "m": slo']
    assert site.ask().data() == [2]
    assert site.server.total("rateio_model_loads_total") == 1
    assert site.server.total("rateio_slo_requests_total", result="met") == 1

    shutil.move(times(tmp_path, 5)["path"], served["path"])
    assert site.changes() == ['changed model "m": its file']
    assert site.ask().data() == [5]


def test_a_bad_config_is_refused_whole(site, tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"\x08\x07 is no model")
    heavy = models.save(models.weighing(8, models.scale(2)), tmp_path / "heavy.onnx")
    teams = tenants(a={}, b={})
    small = tenants(a={"quota": {"memory": "5MiB"}}, b={})
    for words, changes in {
        "unknown key": {"modles": {}},
        "does not exist": {"models": {"m": {"path": "absent.onnx"}}},
        'model "m" cannot be served': {"models": {"m": {"path": "broken.onnx"}}},
        "quota.memory": {"tenants": small, "models": {"m": {"path": heavy, "tenants": ["a"]}}},
        "limits needs a restart": {"limits": {"connections": 5}},
        "devices (other than a price) needs": {"devices": {"other": {"kind": "cpu"}}},
    }.items():
        with traffic(site, "a") as answers:
            site.reload(**{"tenants": teams} | changes).assert_refused(400, words)
        assert set(answers) <= {2}
        assert site.ask().data() == [2]
        site.ask(key="b").assert_refused(401)
    assert site.server.total("rateio_config_reload_refused") == 1
    site.wait_for_copies(1)

    del site.config["tenants"]
    site.reload().assert_refused(400, "no tenants")
    assert site.changes(tenants=teams) == ['added tenant "b"']
    assert site.ask(key="b").data() == [2]
    assert site.server.total("rateio_config_reload_refused") == 0


def test_a_request_outlives_its_tenant_and_its_model(site, tmp_path):
    slow = {"path": models.save(models.slow(), tmp_path / "slow.onnx"), "load": "pinned"}
    before = dict(site.config)
    site.changes(tenants=tenants(a={}, b={}), models=before["models"] | {"slow": slow})
    with Connection(site.server.http) as connection:
        connection.send(post("slow", slow_body(0.5), "Authorization: Bearer b"))
        site.server.wait_until(
            lambda: site.server.metrics().samples("rateio_requests_in_flight", tenant="b"), "it"
        )
        assert site.changes(**before) == ['removed tenant "b"', 'removed model "slow"']
        assert connection.read().status == 200
    site.wait_for_copies(0, model="slow")


def test_a_pinned_model_gives_way_to_a_successor_that_does_not_fit_beside_it(tmp_path):
    def pinned(factor):
        return {"m": {"path": files[factor], "load": "pinned"}}

    def heavy(factor):
        proto = models.weighing(40, models.scale(factor), factor)
        return models.save(proto, tmp_path / f"{factor}.onnx")

    files = {factor: heavy(factor) for factor in [2, 3]}
    devices = {"cpu0": {"kind": "cpu", "memory": "64MiB"}}
    config = {"tenants": tenants(a={}), "devices": devices, "loading": {"max_wait": "50ms"}}
    with serving(tmp_path, models=pinned(2), **config) as site:
        assert site.ask().data() == [2]
        with traffic(site, "a"):
            site.changes(models=pinned(3))
            assert site.ask().data() == [3]


def test_a_pinned_model_of_several_tenants_is_nobodys_through_a_reload(tmp_path):
    def pinned(factor):
        proto = models.weighing(16, models.scale(factor), factor)
        return {"m": {"path": models.save(proto, tmp_path / f"{factor}.onnx"), "load": "pinned"}}

    teams = tenants(a={"quota": {"memory": "4MiB"}}, b={})
    with serving(tmp_path, tenants=teams, models=pinned(2)) as site:
        with traffic(site, "a", "b"):
            site.changes(models=pinned(3))
        site.wait_for_copies(1)
        # The newcomer is pinned by the first plan after the reload.
        site.server.wait_until(
            lambda: site.server.total("rateio_tenant_memory_bytes") == 0, "no tenant to be charged"
        )


def test_a_model_that_comes_back_is_tried_again(site, tmp_path):
    file = models.save(models.project(), tmp_path / "own/model.onnx", "weights.bin")
    external, plain = {"m": {"path": file}}, site.config["models"]
    site.changes(models=external)
    site.changes(models=plain)
    site.wait_for_copies(1)
    (file.parent / "weights.bin").rename(tmp_path / "away")
    site.reload(models=external).assert_refused(400, "weights.bin")
    (tmp_path / "away").rename(file.parent / "weights.bin")
    assert site.changes(models=external)


@pytest.mark.skipif(len(CORES) < 2, reason="needs two devices")
def test_no_request_fails_when_a_sandbox_moves_to_another_device(tmp_path):
    def on(device):
        return tenants(boxed={"isolation": "sandboxed", "devices": [device]})

    served = {"slow": {"path": models.save(models.slow(), tmp_path / "slow.onnx"), "max_batch": 1}}
    with (
        serving(tmp_path, devices=TWO_DEVICES, tenants=on("cpu0"), models=served) as site,
        ThreadPoolExecutor(8) as threads,
    ):
        body = slow_body(0.15)
        sent = [threads.submit(site.server.infer, "slow", body, key="boxed") for _ in range(8)]
        site.changes(tenants=on("cpu1"))
        assert [reply.result().status for reply in sent] == [200] * 8


@pytest.mark.skipif(len(CORES) < 2, reason="needs two devices")
def test_a_stream_goes_on_when_its_model_is_replaced_and_its_tenant_moves(tmp_path):
    def config(device, context):
        chat = {"path": file, "context": context, "kv_cache": {"tokens": 4096}}
        return {"tenants": tenants(a={"devices": [device]}), "models": {"chat": chat}}

    file = gguf_models.llama(tmp_path / "tiny.gguf", context=4096)
    body = {"model": "chat", "prompt": "hello", "ignore_eos": True, "max_tokens": 3000}
    streamed = json.dumps(body | {"stream": True, "stream_options": {"include_usage": True}})
    with (
        serving(tmp_path, devices=TWO_DEVICES, **config("cpu0", 4096)) as site,
        closing(http.client.HTTPConnection("127.0.0.1", site.server.http, PATIENCE)) as client,
    ):
        client.request("POST", "/v1/completions", streamed, {"Authorization": "Bearer a"})
        stream = client.getresponse()
        site.changes(**config("cpu1", 64))
        refused = site.server.post(
            "/v1/completions", json.dumps(body | {"prompt": "a " * 99}), key="a"
        )
        assert refused.status == 400
        assert b"64" in refused.body
        *_, last, done = stream.read().decode().split("data: ")
        assert done.strip() == "[DONE]"
        assert json.loads(last)["usage"]["completion_tokens"] == 3000
        site.wait_for_copies(0, device="cpu0")


def test_only_an_admin_key_reloads(site):
    for key in [None, "a"]:
        site.server.post("/admin/reload", b"", key=key).assert_refused(401, "admin key")
    site.server.get("/admin/reload", key="admin").assert_refused(405)
    site.ask(key="admin").assert_refused(401)
    assert site.server.total("rateio_config_reloads_total") == 0
