"""Canaries: their traffic, their verdicts, their commands, and what survives a restart."""

import json
import os
import shutil

import pytest
from onnx import TensorProto

from harness import gguf_models, models
from harness.certificates import issue
from harness.plain_http import inputs, tensor
from harness.server import FREE_PORTS, ONE_LANE, Server, audit_events, rateio, write_config
from harness.tenants import tenants
from harness.triton import Client, floats

KEY = "admin"
ADMIN_KEYS = tenants(admin={})["admin"]["keys"]
ONE = inputs(tensor([1]))
# Decided in few requests, and never by the noise of a busy machine.
QUICK = {
    "step_time": "1ms",
    "min_requests": 10,
    "tolerance": {"errors": "25%", "latency_slack": "10s"},
}
ENDLESS = {"min_requests": 1_000_000, "tolerance": {"latency_slack": "10s"}}


def scaling(folder, factor):
    return models.save(models.scale(factor), folder / f"times{factor}.onnx")


def configure(folder, served, **more):
    return write_config(
        folder, state="state", admin_keys=ADMIN_KEYS, devices=ONE_LANE, models=served, **more
    )


def serve(folder):
    return Server(folder, "--config", folder / "rateio.yaml")


def rollouts(server):
    return {each["model"]: each for each in server.get("/admin/rollouts", key=KEY).json()}


def tell(server, model, action):
    return server.post(f"/admin/rollouts/{model}/{action}", b"", key=KEY)


def reload(server):
    reply = server.post("/admin/reload", b"", key=KEY)
    assert reply.status == 200, reply.body


def factors(server, model, count=10):
    """Which versions answer, by what each multiplies by."""
    return {server.infer(model, ONE).data()[0] for _ in range(count)}


def drive(server, model, state, send=lambda: None):
    """Sends traffic for as long as the rollout needs to reach that state."""

    def reached():
        for _ in range(10):
            send()
        found = rollouts(server)[model]
        assert found["state"] in (state, "shadowing", "running"), found
        return found if found["state"] == state else None

    return server.wait_until(reached, f"{model} to be {state}")


def command(server, *arguments, key=KEY):
    url = f"127.0.0.1:{server.http}"
    return rateio("rollout", *arguments, "--url", url, env=os.environ | {"RATEIO_ADMIN_KEY": key})


def short_lookup():
    """Takes what models.lookup() takes, but fails for an id above 9."""
    nodes = [models.node("Gather", ["table", "x"], ["y"])]
    tensors = [models.value("x", models.MATRIX, "INT64"), models.value("y", [*models.MATRIX, 3])]
    return models.model(nodes, tensors[:1], tensors[1:], table=models.TABLE[:10])


def slower(turns, when=1):
    """Answers as models.slow() does, but takes that many turns where its input is `when`."""
    proto = models.slow()
    proto.graph.node[0].output[0] = "asked"
    proto.graph.node.insert(1, models.node("Equal", ["asked", "when"], ["is_so"]))
    proto.graph.node.insert(2, models.node("Where", ["is_so", "many", "asked"], ["turns"]))
    for name, number in {"when": when, "many": turns}.items():
        proto.graph.initializer.add(name=name, data_type=TensorProto.INT64, int64_data=[number])
    return proto


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rollouts")


@pytest.fixture(scope="module")
def server(folder, tiny_model):
    def file(name, proto):
        return models.save(proto, folder / f"{name}.onnx")

    def tried(stable, canary, terms, **more):
        return {"path": stable, "canary": {"path": canary, **terms, **more}}

    two, three = scaling(folder, 2), scaling(folder, 3)
    lookup, short = file("lookup", models.lookup()), file("short", short_lookup())
    slow, slowest = file("slow", models.slow()), file("slower", slower(int(models.work(0.02)[0])))
    (folder / "junk.onnx").write_bytes(b"no model")
    other = gguf_models.llama(folder / "other.gguf", seed=1)
    narrow = file("narrow", models.scale(3, shape=["rows", 4]))
    served = {
        "good": tried(two, three, QUICK, steps=["shadow", "25%", "50%", "100%"]),
        "manual": tried(two, three, QUICK, steps=["50%"], promote="manual"),
        "lazy": tried(two, three, ENDLESS, steps=["50%"]) | {"load": "on_demand"},
        "mirrored": tried(two, three, ENDLESS) | {"version": 7},
        "failing": tried(lookup, short, {}),
        "failing_live": tried(lookup, file("unshared", short_lookup()), {}, steps=["50%"]),
        "named": tried(lookup, short, ENDLESS, steps=["50%"]),
        "slow_shadow": tried(slow, slowest, {}),
        "slow_live": tried(slow, slowest, {}, steps=["50%"]),
        "narrow": tried(two, narrow, {}, steps=["50%"]),
        "junk": tried(two, folder / "junk.onnx", {}, steps=["50%"]),
        "chat": tried(tiny_model, other, QUICK, steps=["shadow", "50%"]) | {"threads": 1},
    }
    configure(folder, served)
    with serve(folder) as running:
        yield running


def test_a_sound_version_goes_through_its_steps_and_is_promoted(server, folder):
    assert factors(server, "good", 3) == {2}
    found = drive(server, "good", "promoted", lambda: server.infer("good", ONE).data())
    assert (found["step"], found["steps"], found["traffic"]) == (3, 3, 1)
    assert factors(server, "good") == {3}
    assert server.post("/v2/models/good/versions/1/infer", ONE).data() == [2]
    assert server.total("rateio_rollout_state", model="good", version="2", state="promoted") == 1
    assert server.total("rateio_rollout_state", model="good") == 1
    assert server.total("rateio_rollout_traffic_ratio", model="good", version="2") == 1
    server.log_line("rollout.step", '"good"', "answers 25%")

    def audited():
        return [each["action"] for each in audit_events(folder) if each.get("object") == "good"]

    steps = ["rollout.start", "rollout.step", "rollout.step", "rollout.promote"]
    server.wait_until(lambda: audited() == steps, "the audit log")


def test_a_shadow_gets_copies_and_answers_nobody(server, protocol):
    def copies():
        return rollouts(server)["mirrored"]["canary"]["requests"]

    before = copies()
    for _ in range(5):
        assert Client(server, protocol).infer("mirrored", floats([1])).item() == 2
    server.wait_until(lambda: copies() == before + 5, "five copies")
    assert server.outcomes("ok", model="mirrored", version="8") == 0
    assert server.total("rateio_rollout_traffic_ratio", model="mirrored", version="7") == 1
    assert server.total("rateio_class_device_seconds_total", **{"class": "experiment"}) > 0


def test_a_failing_shadow_is_rolled_back_and_fails_no_client(server):
    body = inputs(tensor([50], datatype="INT64"))
    found = drive(server, "failing", "rolled_back", lambda: server.infer("failing", body).data())
    assert "errors" in found["reason"]
    assert found["canary"]["errors"] == found["canary"]["requests"] > 10


def test_a_failing_canary_is_rolled_back_and_unloaded(server):
    body = inputs(tensor([50], datatype="INT64"))
    drive(server, "failing_live", "rolled_back", lambda: server.infer("failing_live", body))
    assert all(server.infer("failing_live", body).status == 200 for _ in range(20))
    labels = {"model": "failing_live", "version": "2"}
    server.wait_until(lambda: server.total("rateio_model_copies", **labels) == 0, "its unloading")


def test_requests_that_name_a_version_get_it_and_decide_nothing(server):
    body = inputs(tensor([50], datatype="INT64"))
    for _ in range(20):
        assert server.post("/v2/models/named/versions/1/infer", body).status == 200
        assert server.post("/v2/models/named/versions/2/infer", body).status == 400
    found = rollouts(server)["named"]
    assert (found["state"], found["canary"]["requests"]) == ("running", 0)


@pytest.mark.parametrize(("model", "word"), [("slow_shadow", "device"), ("slow_live", "latency")])
def test_a_slower_version_is_rolled_back(server, model, word):
    body = inputs(tensor([1], [1], datatype="INT64"))

    def send():
        server.infer(model, body).data()
        # Or the copies would starve, and few would be made.
        if model == "slow_shadow":
            server.wait_until(lambda: is_even(rollouts(server)[model]), "the copy")

    def is_even(found):
        ended = found["state"] == "rolled_back"
        return ended or found["canary"]["requests"] == found["stable"]["requests"]

    assert word in drive(server, model, "rolled_back", send)["reason"]


def test_a_version_that_would_reject_requests_gets_none(server):
    assert factors(server, "narrow") == {2}
    assert 'input "x" is FP32 [-1,4]' in drive(server, "narrow", "rolled_back")["reason"]


def test_a_version_that_cannot_load_gets_no_requests_and_cannot_be_promoted(server):
    assert factors(server, "junk") == {2}
    assert "cannot be loaded" in drive(server, "junk", "rolled_back")["reason"]
    tell(server, "junk", "promote").assert_refused(400, "cannot be served")


def test_copies_load_a_version_that_is_left_to_demand(server):
    assert rollouts(server)["lazy"]["state"] == "shadowing"
    assert factors(server, "lazy", 1) == {2}
    drive(server, "lazy", "running", lambda: server.infer("lazy", ONE).data())
    assert factors(server, "lazy", 40) == {2, 3}


def test_a_language_model_is_shadowed_and_promoted(server):
    body = json.dumps({"model": "chat", "prompt": "a", "max_tokens": 3, "ignore_eos": True})

    def send():
        assert server.post("/v1/completions", body.encode()).status == 200

    assert drive(server, "chat", "promoted", send)["canary"]["p50_seconds"] > 0
    assert [each["id"] for each in server.get("/v1/models").json()["data"]] == ["chat"]


def test_an_operator_shows_promotes_rolls_back_and_restarts(server, tmp_path):
    drive(server, "manual", "waiting", lambda: server.infer("manual", ONE).data())
    assert factors(server, "manual", 40) == {2, 3}
    header, canary, stable = command(server, "show", "manual").stdout.splitlines()
    assert header.split()[:3] == ["MODEL", "STATE", "STEP"]
    assert canary.split()[:6] == ["manual", "waiting", "1/1", "50%", "2", "canary"]
    assert stable.split()[:2] == ["1", "stable"]
    assert len(json.loads(command(server, "--format", "json").stdout)) == len(rollouts(server))

    assert command(server, "promote", "manual").returncode == 0
    assert factors(server, "manual") == {3}
    server.log_line("rollout.promote", '"manual"', "operator")
    assert "rolled_back" in command(server, "ROLLBACK", "manual").stdout
    assert factors(server, "manual") == {2}

    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf" + KEY.encode() + b"\r\n")
    config = write_config(tmp_path, listen={"http": f"0.0.0.0:{server.http}"})
    done = rateio("rollout", "restart", "manual", "-c", config, "--key-file", tmp_path / "key")
    assert done.returncode == 0, done.stderr
    assert factors(server, "manual", 40) == {2, 3}


def test_commands_say_what_is_wrong(server):
    for arguments, key, status, words in [
        (["promote"], KEY, 2, "name the model"),
        (["show"], "", 2, "RATEIO_ADMIN_KEY"),
        (["show"], "wrong", 1, "refused the key"),
        (["show", "absent"], KEY, 1, "has a canary"),
        (["rollback", "a/b"], KEY, 1, '"a/b" has a canary'),
    ]:
        done = command(server, *arguments, key=key)
        assert (done.returncode, done.stdout) == (status, "")
        assert words in done.stderr
    assert server.post("/admin/rollouts/good/rollback", b"").status == 401
    assert server.get("/admin/rollouts/good/rollback", key=KEY).status == 405
    tell(server, "good", "frobnicate").assert_refused(404, "promote")


def test_the_command_speaks_https_and_checks_the_certificate(tmp_path):
    authority = issue(tmp_path, "authority", authority=True)
    own, client = issue(tmp_path, "own", authority), issue(tmp_path, "client", authority)
    served = {"m": {"path": scaling(tmp_path, 2), "canary": {"path": scaling(tmp_path, 3)}}}
    config = configure(tmp_path, served, tls=own.config | {"client_ca": authority.certificate})
    with Server(tmp_path, "--config", config, ready=False) as server:

        def show(*flags):
            flags += ("--client-cert", client.certificate, "--client-key", client.key)
            return rateio("rollout", *flags, env=os.environ | {"RATEIO_ADMIN_KEY": KEY})

        url = f"https://127.0.0.1:{server.http}"
        assert "shadowing" in show("--url", url, "--ca", authority.certificate).stdout
        assert "--ca names whom to trust" in show("--url", url).stderr
        configure(tmp_path, served, tls=own.config, listen={"http": f"127.0.0.1:{server.http}"})
        assert "shadowing" in show("--config", config).stdout


def test_a_canary_is_rolled_back_if_a_neighbour_suffers_only_while_it_has_traffic(tmp_path):
    two = scaling(tmp_path, 2)
    canary = {"path": scaling(tmp_path, 3), "steps": ["99%"], "step_time": "45s"} | ENDLESS
    configure(tmp_path, {"m": {"path": two, "canary": canary}, "next": {"path": two, "slo": "30s"}})
    doomed = inputs(tensor([1]), parameters={"timeout": 1})
    with serve(tmp_path) as server:

        def send():
            # The test does the harm itself, since a real one would depend on the machine's speed.
            server.infer("next", doomed if factors(server, "m", 1) == {3} else ONE)

        assert "neighbour missed its SLO" in drive(server, "m", "rolled_back", send)["reason"]


def test_copies_that_hang_use_no_quota_and_hold_up_neither_clients_nor_a_stop(tmp_path):
    stable = models.save(models.slow(), tmp_path / "slow.onnx")
    canary = {"path": models.save(slower(10**15, when=-5), tmp_path / "stuck.onnx")}
    quota = {"queued_size": 256, "device_time": "50%"}
    configure(
        tmp_path, {"m": {"path": stable, "canary": canary}}, tenants=tenants(a={"quota": quota})
    )
    body = inputs(tensor([-5], [1], datatype="INT64"))
    with serve(tmp_path) as server:
        assert all(server.infer("m", body, key="a").data() == [-5] for _ in range(50))
        assert rollouts(server)["m"]["canary"]["requests"] == 0


def test_progress_survives_a_kill_and_a_fresh_copy_of_the_files(tmp_path):
    two, three = scaling(tmp_path, 2), scaling(tmp_path, 3)
    entry = {"path": two, "canary": {"path": three, "steps": ["shadow", "50%"], **QUICK}}
    configure(tmp_path, dict.fromkeys(["halfway", "won", "lost"], entry))
    server = serve(tmp_path)
    try:
        assert tell(server, "won", "promote").status == 200
        assert tell(server, "lost", "rollback").status == 200

        def is_halfway():
            server.infer("halfway", ONE).data()
            return rollouts(server)["halfway"]["step"] == 2

        server.wait_until(is_halfway, "the second step")
    finally:
        server.kill()
    shutil.copy(three, tmp_path / "copy").replace(three)

    with serve(tmp_path) as server:
        assert drive(server, "halfway", "running")["step"] == 2
        server.log_line("rollout.resume", '"halfway"')
        assert rollouts(server)["lost"]["reason"] == "an operator rolled it back"
        assert (factors(server, "won"), factors(server, "lost")) == ({3}, {2})

        # A folder in the way of its draft stands for a full disk.
        (draft := tmp_path / "state/records/rollouts.json.new").mkdir()
        tell(server, "halfway", "rollback").assert_refused(500, "a restart would undo it")
        assert factors(server, "halfway") == {2}
        draft.rmdir()
        server.log_line("the rollouts are saved again")

        # The winner is made permanent, and the loser is followed by another file.
        loads = server.total("rateio_model_loads_total", model="won")
        entry["canary"]["path"] = scaling(tmp_path, 4)
        configure(tmp_path, {"won": {"path": three, "version": 2}, "lost": entry})
        reload(server)
        assert factors(server, "won") == {3}
        assert server.total("rateio_model_loads_total", model="won") == loads
        assert {name: each["state"] for name, each in rollouts(server).items()} == {
            "lost": "shadowing"
        }
        server.wait_until(lambda: server.total("rateio_rollout_state") == 1, "stale series to go")

    (file,) = tmp_path.glob("state/**/rollouts.json")
    whole = file.read_text()
    for text, words in [
        (whole[:40], "restore it"),
        (whole.replace('"trying"', '"tried"'), "impossible phase"),
        (whole.replace('"format":1', '"format":2'), "format 2"),
    ]:
        file.write_text(text)
        done = rateio("serve", "--config", tmp_path / "rateio.yaml", *FREE_PORTS)
        assert done.returncode == 1
        assert str(file) in done.stderr
        assert words in done.stderr


def test_a_repository_keeps_its_last_winner_as_the_stable_version(tmp_path):
    def drop(*versions):
        for version in versions:
            models.save(models.scale(version), tmp_path / f"repository/m/{version}/model.onnx")

    def pair(server):
        found = rollouts(server)["m"]
        return found["stable"]["version"], found["canary"]["version"], found["state"]

    drop(1)
    configure(tmp_path, {"m": {"canary": ENDLESS}}, repository="repository")
    with serve(tmp_path) as server:
        assert rollouts(server) == {}
        server.wait_until(lambda: list(tmp_path.glob("state/**/rollouts.json")), "its record")
        drop(2, 3)
        reload(server)
        assert pair(server) == (1, 3, "shadowing")
        assert tell(server, "m", "rollback").status == 200
        drop(4)
        reload(server)
        assert pair(server) == (1, 4, "shadowing")
        assert factors(server, "m") == {1}

        shutil.rmtree(tmp_path / "repository/m/4")
        reload(server)
        assert (rollouts(server), factors(server, "m")) == ({}, {1})
        server.log_line("version 3 is passed over")

        drop(5)
        reload(server)
        assert tell(server, "m", "promote").status == 200
        reload(server)
        assert pair(server) == (1, 5, "promoted")

    drop(6, 7)
    with serve(tmp_path) as server:
        assert pair(server) == (5, 7, "shadowing")
        assert factors(server, "m") == {5}
        server.log_line("rollout.start")
        shutil.rmtree(tmp_path / "repository/m/5")
        server.post("/admin/reload", b"", key=KEY).assert_refused(400, "5, has no folder")
        configure(tmp_path, {"m": {"version": 6, "canary": ENDLESS}}, repository="repository")
        reload(server)
        assert factors(server, "m") == {6}
        server.log_line("rollout.override", "version 6", "in place of 5")


@pytest.mark.parametrize(
    ("canary", "words"),
    [
        ({"path": None}, "needs a path"),
        ({"path": "other.gguf"}, "one version is a GGUF model"),
        ({"version": 1}, "the stable version's number"),
        ({"version": "v2"}, "whole number"),
        ({"steps": [5]}, "a percentage"),
        ({"steps": ["50%", "5%"]}, "must not shrink"),
        ({"steps": ["5%", "shadow"]}, "shadows come first"),
        ({"steps": ["100%"]}, "needs a step below 100%"),
        ({"steps": ["5%"] * 21}, "limit of 20"),
        ({"tolerance": {"errors": 0.01}}, "% sign"),
    ],
)
def test_a_malformed_canary_is_refused_with_its_cause(tmp_path, canary, words):
    two = scaling(tmp_path, 2)
    canary = {key: value for key, value in ({"path": two} | canary).items() if value}
    done = rateio("check", "--config", configure(tmp_path, {"m": {"path": two, "canary": canary}}))
    assert done.returncode == 2
    assert "models.m.canary" in done.stderr
    assert words in done.stderr


def test_a_reload_does_not_bring_back_the_version_that_a_canary_beat(tmp_path):
    first, second, third = (scaling(tmp_path, factor) for factor in [1, 2, 3])
    configure(tmp_path, {"m": {"path": first, "canary": {"path": second}}})
    with serve(tmp_path) as server:
        assert tell(server, "m", "promote").status == 200
        for more in [{}, {"canary": {"path": third, "version": 3}}]:
            configure(tmp_path, {"m": {"path": first, **more}})
            server.post("/admin/reload", b"", key=KEY).assert_refused(400, "was promoted")
        configure(tmp_path, {"m": {"path": second, "version": 2, "canary": {"path": third}}})
        reload(server)
        assert factors(server, "m") == {2}
