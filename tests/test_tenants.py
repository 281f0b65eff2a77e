"""A key says who is asking, and a tenant sees only its own models."""

import hashlib
import os
import signal

import pytest

from harness import models
from harness.plain_http import inputs, tensor
from harness.server import Server, rateio, write_config
from harness.triton import NOT_FOUND, UNAUTHENTICATED, Client, floats, refused

SEARCH = "search-6f1d0c2a9b"
SEARCH_SPARE = "search-spare-77e0aa"
RESEARCH = "research-93be41d5c8"
WRONG = "wrong-0d4c7e11f2"
BODY = inputs(tensor([1]))
MODEL_CALLS = ["get_model_metadata", "get_model_config", "get_inference_statistics"]


def start(folder, **more_tenants):
    (folder / "research.key").write_text(RESEARCH + "\n")
    digest = hashlib.sha256(SEARCH_SPARE.encode()).hexdigest()
    tenants = {
        "search": {"keys": ["env:SEARCH_KEY", f"sha256:{digest}"]},
        "research": {"keys": ["file:research.key"]},
    }
    served = models.save_all(folder, common=models.scale(2), private=models.scale(3))
    served["private"]["tenants"] = ["search"]
    served["broken"] = {"path": folder / "research.key", "tenants": ["search"]}
    config = write_config(folder, tenants=tenants | more_tenants, models=served)
    return Server(folder, "--config", config, env={**os.environ, "SEARCH_KEY": SEARCH})


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with start(tmp_path_factory.mktemp("keyed")) as running:
        yield running


@pytest.fixture(scope="module")
def with_guests(tmp_path_factory):
    with start(tmp_path_factory.mktemp("guests"), guests={"anonymous": True}) as running:
        yield running


@pytest.mark.parametrize(
    ("key", "tenant"), [(SEARCH, "search"), (SEARCH_SPARE, "search"), (RESEARCH, "research")]
)
def test_each_form_of_key_names_its_tenant(keyed, transport, key, tenant):
    before = keyed.outcomes("ok", tenant=tenant)
    assert Client(keyed, transport, key).infer("common", floats([1])).item() == 2
    keyed.wait_until(lambda: keyed.outcomes("ok", tenant=tenant) == before + 1, "its count")


@pytest.mark.parametrize(
    "key",
    [None, WRONG, SEARCH[:-1], SEARCH + "x", hashlib.sha256(SEARCH_SPARE.encode()).hexdigest()],
)
def test_a_missing_or_wrong_key_is_refused_everywhere_but_health(keyed, transport, key):
    client = Client(keyed, transport, key)
    with refused(UNAUTHENTICATED, "key"):
        client.infer("common", floats([1]))
    with refused(UNAUTHENTICATED):
        client.infer("absent", floats([1]))
    with refused(UNAUTHENTICATED):
        client.call("get_server_metadata")
    for method in MODEL_CALLS:
        with refused(UNAUTHENTICATED):
            client.call(method, "common")
    assert client.call("is_server_live")
    assert client.call("is_server_ready")


def test_the_scheme_is_bearer_in_any_case(keyed):
    def status(value):
        return keyed.infer("common", BODY, headers={"Authorization": value}).status

    assert [status(f"bearer {SEARCH}"), status(f"Basic {SEARCH}"), status("Bearer")] == [
        200,
        401,
        401,
    ]


def test_refusals_for_want_of_a_key_are_counted(keyed):
    before = keyed.total("rateio_unauthenticated_requests_total")
    keyed.infer("common", BODY).assert_refused(401)
    assert keyed.total("rateio_unauthenticated_requests_total") == before + 1


@pytest.mark.parametrize("model", ["private", "broken"])
def test_another_tenants_model_looks_exactly_like_none(keyed, transport, model):
    client = Client(keyed, transport, RESEARCH)

    def refusals(name):
        errors = []
        for method in MODEL_CALLS:
            with refused(NOT_FOUND) as caught:
                client.call(method, name)
            errors.append(caught.value.message().replace(name, "NAME"))
        with refused(NOT_FOUND) as caught:
            client.infer(name, floats([1]))
        ready = keyed.get(f"/v2/models/{name}/ready", key=RESEARCH).status
        return [*errors, caught.value.message().replace(name, "NAME"), ready]

    assert refusals(model) == refusals("absent")
    assert Client(keyed, transport, SEARCH).infer("private", floats([1])).item() == 3


def test_a_near_miss_does_not_suggest_another_tenants_model(keyed):
    assert b"private" not in keyed.infer("privat", BODY, key=RESEARCH).body


def test_statistics_show_a_tenant_only_its_own_models_and_requests(keyed):
    def counts(key):
        entries = keyed.get("/v2/models/stats", key=key).json()["model_stats"]
        return {entry["name"]: entry["inference_count"] for entry in entries}

    search, research = counts(SEARCH), counts(RESEARCH)
    assert keyed.infer("common", BODY, key=SEARCH).data() == [2]
    assert counts(SEARCH)["common"] == search["common"] + 1
    assert counts(RESEARCH) == research
    assert research.keys() == {"common"}


def test_no_key_reaches_the_log_the_metrics_or_a_reply(tmp_path):
    with start(tmp_path) as server:
        seen = []
        for key in [SEARCH, SEARCH_SPARE, RESEARCH, WRONG]:
            for model, body in [("common", BODY), ("common", b"{"), ("absent", BODY)]:
                reply = server.infer(model, body, key=key)
                seen += [str(reply.headers), reply.body.decode()]
        with refused(UNAUTHENTICATED) as caught:
            Client(server, "grpc", WRONG).infer("common", floats([1]))
        seen += [str(caught.value), server.metrics().text]
    everything = "\n".join([*seen, server.log])
    assert [key for key in [SEARCH, SEARCH_SPARE, RESEARCH, WRONG] if key in everything] == []


def test_the_anonymous_tenant_gets_the_requests_that_carry_no_key(with_guests, transport):
    before = with_guests.outcomes("ok", tenant="guests")
    client = Client(with_guests, transport)
    assert client.infer("common", floats([1])).item() == 2
    with_guests.wait_until(
        lambda: with_guests.outcomes("ok", tenant="guests") > before, "its count"
    )
    with refused(NOT_FOUND):
        client.infer("private", floats([1]))


def test_a_wrong_key_does_not_fall_back_to_the_anonymous_tenant(with_guests, transport):
    with refused(UNAUTHENTICATED):
        Client(with_guests, transport, WRONG).infer("common", floats([1]))


def test_with_no_tenants_the_server_is_open_on_loopback(server, transport):
    assert server.hosts == ("127.0.0.1",) * 3
    assert "no tenants" not in server.log
    for key in [None, WRONG]:
        assert Client(server, transport, key).infer("double", floats([1])).item() == 2
    assert server.outcomes("ok", tenant="default") > 0


# `rateio check` gives the warnings of `rateio serve` and opens no port.
@pytest.mark.parametrize("flag", ["--http-address", "--grpc-address"])
def test_an_open_server_warns_if_told_to_listen_wider(double, flag):
    result = rateio("check", double, flag, "0.0.0.0")
    assert result.returncode == 0
    assert "no tenants" in result.stderr
    assert "no tenants" not in rateio("check", double, flag, "127.0.0.1").stderr


def test_a_server_with_keys_may_listen_wider_without_a_warning(tmp_path, double):
    config = write_config(
        tmp_path,
        listen={"http": "0.0.0.0:8000"},
        tenants={"search": {"keys": ["sha256:" + "ab" * 32]}},
        models={"double": {"path": double}},
    )
    result = rateio("check", "--config", config)
    assert result.returncode == 0
    assert "no tenants" not in result.stderr


def test_only_a_gateways_key_speaks_for_the_tenant_that_it_names(tmp_path):
    (tmp_path / "gateway.key").write_text("gateway-51c9e0")
    (tmp_path / "research.key").write_text(RESEARCH)
    served = models.save_all(tmp_path, private=models.scale(3))
    served["private"]["tenants"] = ["search"]

    def configure(**tenants):
        tenants["research"] = {"keys": ["file:research.key"]}
        keys = ["file:gateway.key"]
        return write_config(tmp_path, tenants=tenants, gateway_keys=keys, models=served)

    def ask(key, name):
        headers = {"Rateio-Tenant": name} if name else {}
        return server.infer("private", BODY, key=key, headers=headers)

    with Server(tmp_path, "--config", configure(search={}, ads={})) as server:
        assert ask("gateway-51c9e0", "search").data() == [3]
        assert server.outcomes("ok", tenant="search") == 1
        assert ask("gateway-51c9e0", "ads").status == 404
        ask("gateway-51c9e0", None).assert_refused(401, "Rateio-Tenant")
        ask("gateway-51c9e0", "nobody").assert_refused(401, '"nobody"')
        assert ask(RESEARCH, "search").status == 404
        assert ask(None, "search").status == 401

        configure(search={})
        server.process.send_signal(signal.SIGHUP)
        server.log_line('removed tenant "ads"')
        ask("gateway-51c9e0", "ads").assert_refused(401, '"ads"')


def test_a_gateways_key_is_refused_on_a_server_that_anyone_may_use(tmp_path):
    served = models.save_all(tmp_path, common=models.scale(2))
    config = write_config(tmp_path, gateway_keys=[f"sha256:{'1' * 64}"], models=served)
    done = rateio("check", "--config", config)
    assert done.returncode == 2
    assert 'needs "tenants"' in done.stderr
