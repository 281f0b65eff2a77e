"""The dashboard, in a real browser, and what its JSON tells each key."""

import hashlib
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from harness import models
from harness.chromium import Chromium
from harness.long_run import blocker, slow_body
from harness.plain_http import inputs, tensor
from harness.server import ONE_LANE, Server, write_config
from harness.tenants import endless, tenants

ADMIN = "sésame+ouvre toi"
ADMIN_KEYS = [f"sha256:{hashlib.sha256(ADMIN.encode()).hexdigest()}"]
ONE = inputs(tensor([1.0]))
PRICED = {"cpu0": {**ONE_LANE["cpu0"], "price_per_hour": 36_000}}
OVERFLOW = """[document.documentElement, ...document.querySelectorAll('.content, #devices')]
    .filter(e => e.scrollWidth > e.clientWidth || %s && e.scrollHeight > e.clientHeight)
    .map(e => e.parentElement?.id ?? 'page')"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Chromium(tmp_path_factory.mktemp("chromium")) as running:
        yield running


@pytest.fixture
def new_tab(browser):
    with browser.profile() as opener:
        yield opener


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("dashboard")
    double = models.save(models.scale(2), folder / "double.onnx")
    slow = blocker(folder)["blocker"]
    triple = models.save(models.scale(3), folder / "triple.onnx")
    canary = {"path": triple, "steps": ["25%", "50%"], "min_requests": 1_000_000}
    served = {
        "embed": {"path": double, "slo": "30s"},
        "rerank": {"path": double, "tenants": ["search", "research"], "canary": canary},
        "counted": {"path": double, "slo": "30s", "tenants": ["search", "rationed"]},
        "tardy": {**slow, "slo": "1ms", "overload": "queue", "tenants": ["search"]},
        "skunkworks": {**slow, "tenants": ["research"]},
        "chat": {"path": tiny_model, "slo": {"first_token": "30s", "next_token": "20s"}},
    }
    everyone = tenants(
        search={"quota": {"monthly_budget": 1_000_000}},
        research={},
        rationed={"quota": {"requests_per_second": 0.001, "burst": 1}},
    )
    config = write_config(
        folder, devices=PRICED, tenants=everyone, admin_keys=ADMIN_KEYS, models=served
    )
    with Server(folder, "--config", config) as running:
        yield running


def visit(new_tab, server, key=None):
    tab = new_tab()
    tab.open(f"http://127.0.0.1:{server.http}/ui" + (f"#key={quote(key)}" if key else ""))
    return tab


def state(server, key=ADMIN):
    return server.get("/ui/state.json", headers={"Authorization": f"Bearer {key}".encode()})


def state_when(server, condition, key=ADMIN):
    def read():
        found = state(server, key).json()
        return found if condition(found) else None

    return server.wait_until(read, "the dashboard's figures")


def row(tab, start):
    """The cells of the latency table's row that starts so."""
    cells = tab.texts("#models tr.model > *")
    rows = [cells[i : i + 8] for i in range(0, len(cells), 8)]
    (found,) = (each for each in rows if each[0].startswith(start))
    return dict(zip(["who", "rate", "p50", "p95", "p99", "bar", "slo", "met"], found, strict=True))


def test_an_administrator_sees_the_traffic_that_was_sent(new_tab, server):
    tab = visit(new_tab, server, ADMIN)
    tab.wait_for_text("#viewer", "All tenants")
    for tenant, statuses in [("search", [200] * 15), ("rationed", [200] + [429] * 4)]:
        assert [server.infer("counted", ONE, key=tenant).status for _ in statuses] == statuses
    question = b'{"model": "chat", "prompt": "a", "max_tokens": 5, "ignore_eos": true}'
    assert server.post("/v1/completions", question, key="search").status == 200
    assert server.infer("tardy", slow_body(0.1), key="search").status == 200
    took = server.total("rateio_request_duration_seconds_sum", model="tardy")

    tab.wait_for_text("#verdict", "2 models need attention")
    assert [name.split()[0] for name in tab.texts("#models .model th")][:2] == ["tardy", "counted"]
    tardy, counted = row(tab, "tardy"), row(tab, "counted")
    number, unit = tardy["p99"].split()
    assert float(number) / {"ms": 1000, "s": 1}[unit] == pytest.approx(took, rel=0.07)
    assert (tardy["slo"], tardy["met"]) == ("1 ms", "0.0%")
    assert (counted["slo"], counted["met"]) == ("30 s", "80.0%")
    assert "20% refused" in counted["who"]
    assert tab.texts("#models .part .tenant") == ["rationed", "search"]
    assert tab.texts("#models .part .met") == ["20.0%", "100%"]
    assert row(tab, "chat first token")["met"] == row(tab, "chat next token")["met"] == "100%"
    assert "search" in tab.texts(".legend .tenant")
    tab.wait_for_text("#spend tr", "of $1,000,000")

    backgrounds = set()
    for scheme in ["light", "dark"]:
        tab.prefer(scheme)
        tab.wait_for(f"document.documentElement.dataset.theme == '{scheme}'")
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert tab.evaluate(OVERFLOW % "true") == []
    tab.resize(360, 740)
    assert tab.evaluate(OVERFLOW % "false") == []

    origin = f"http://127.0.0.1:{server.http}/ui"
    assert tab.evaluate("location.href") == origin
    for request in tab.requests():
        assert re.fullmatch(re.escape(origin) + r"(/\w+\.\w+)?", request["url"])
    assert tab.errors() == []


def test_a_neighbour_shows_while_it_runs_and_a_tenant_sees_it_only_as_others(new_tab, server):
    def is_held(found):
        holders = found["devices"][0]["holders"]
        return any(own["tenant"]["name"] == "research" and own["time"] > 0.1 for own in holders)

    tab = visit(new_tab, server, "search")
    assert server.infer("embed", ONE, key="research").status == 200
    with ThreadPoolExecutor() as threads, endless(server, "skunkworks", "research"):
        waiting = threads.submit(server.infer, "embed", ONE, key="search")
        server.wait_for_in_flight(1, model="embed")
        state_when(server, is_held)
    assert waiting.result().status == 200

    def embed(found):
        return next(own for own in found["models"]["rows"] if own["name"] == "embed")

    everything = state_when(server, lambda found: embed(found)["count"] == 2)
    delay = everything["delays"]["rows"][0]
    assert (delay["holder"]["name"], delay["tenant"]["name"]) == ("research", "search")
    waited = server.total("rateio_waiting_seconds_total", tenant="search", holder="research")
    assert delay["seconds"] == pytest.approx(waited, rel=0.001)

    (device,) = everything["devices"]
    held = {own["tenant"]["name"]: own["memory"] for own in device["holders"]}
    common = [device["memory"][kind] for kind in ["shared", "unclaimed"]]
    assert all(common)
    weights = server.total("rateio_device_memory_bytes", use="weights")
    assert sum(held.values()) + sum(common) == weights

    own = state(server, "search")
    assert embed(own.json())["count"] == 1
    assert own.json()["spend"]["idle"] is None
    tab.wait_for_text("#delays li", "others")
    assert tab.texts("#delays .pair") == ["others delay search"]
    assert tab.texts("#viewer") == ["search"]
    for secret in ["research", "rationed", "skunkworks"]:
        assert secret not in own.body.decode()
        assert secret not in tab.evaluate("document.documentElement.outerHTML")
    assert tab.errors() == []


def test_a_rollout_shows_its_counts_only_to_an_administrator(new_tab, server):
    everything, own = visit(new_tab, server, ADMIN), visit(new_tab, server, "search")
    versions = [server.infer("rerank", ONE, key="research").data()[0] for _ in range(20)]
    everything.wait_for_text("#rollouts .side", f"v1 {versions.count(2)} request")
    own.wait_for_text("#rollouts li", "Step 1 of 2: v2 answers 25% of requests")
    (rollout,) = state(server, "search").json()["rollouts"]["rows"]
    assert (rollout["stable"], rollout["canary"]) == ({"version": 1}, {"version": 2})
    assert rollout["reason"] is None
    assert b"rerank" not in state(server, "rationed").body
    assert everything.errors() == own.errors() == []


def test_a_key_is_asked_for_checked_kept_where_chosen_and_forgotten(new_tab, server):
    failures = server.total("rateio_unauthenticated_requests_total")
    tab = visit(new_tab, server)
    tab.wait_for_text("#door")
    assert tab.errors() == []
    tab.type("#key", "wrong")
    tab.click("#door button")
    tab.wait_for_text("#refusal", "does not know that key")
    assert tab.texts("#board") == []

    tab.type("#key", " search ")
    tab.click("#door button")
    tab.wait_for_text("#viewer", "search")
    assert tab.evaluate("[sessionStorage.length, localStorage.length]") == [1, 0]
    tab.click("#leave")
    assert tab.evaluate("document.querySelector('#board').childNodes.length") == 0

    tab.type("#key", "research")
    tab.click("#remember")
    tab.click("#door button")
    other = visit(new_tab, server)
    other.wait_for_text("#viewer", "research")
    other.click("#leave")
    assert other.evaluate("[sessionStorage.length, localStorage.length]") == [0, 0]
    assert server.total("rateio_unauthenticated_requests_total") == failures + 1


def test_only_the_page_is_served_without_a_key(server):
    page = server.get("/ui/")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    server.get("/ui/state.json").assert_refused(401, "key")
    server.get("/ui/state.json?key=search").assert_refused(401, "key")
    server.get("/ui/../rateio.yaml").assert_refused(404, "/ui")
    server.post("/ui", b"").assert_refused(405, "GET")


def test_an_open_server_needs_no_key_and_its_page_outlives_it(
    new_tab, tmp_path, double, monkeypatch
):
    with Server(tmp_path, double) as first:
        tab = visit(new_tab, first)
        tab.wait_for_text("#verdict", "No requests")
        assert tab.texts(".empty") == [
            "Idle",
            "Nobody is delaying anybody",
            "No device has a price_per_hour",
            "No model has a canary",
        ]
        assert tab.errors() == []
    tab.wait_for_text("#outage", "cannot be reached")
    ports = ["--http-port", str(first.http), "--grpc-port", "0", "--metrics-port", "0"]
    monkeypatch.setattr("harness.server.FREE_PORTS", ports)
    with Server(tmp_path, double) as second:
        assert second.infer("double", ONE).status == 200
        tab.wait_for_text("#verdict", "Serving")
        assert tab.texts("#outage") == []


def test_a_reload_may_bring_a_crowd_with_odd_names_and_take_a_key_away(new_tab, tmp_path, double):
    # The last two turn the writing round, and look like a tag. A name cannot hold a real one.
    odd = ["__proto__", "others", "=alert(1)", "w" * 255, "a\u202eb", "\uff1cb\uff1e"]

    def configure(names, model_names):
        served = {name: {"path": double, "load": "on_demand", "slo": "30s"} for name in model_names}
        everyone = tenants(**{name: {} for name in names})
        return write_config(
            tmp_path, devices=PRICED, tenants=everyone, admin_keys=ADMIN_KEYS, models=served
        )

    with Server(tmp_path, "--config", configure(["leaving"], ["old"])) as server:
        leaving, tab = visit(new_tab, server, "leaving"), visit(new_tab, server, ADMIN)
        leaving.wait_for_text("#viewer", "leaving")
        crowd = [f"team {number}" for number in range(120)]
        configure(odd + crowd, odd + [f"model {number}" for number in range(294)])
        server.process.send_signal(signal.SIGHUP)
        leaving.wait_for_text("#refusal", "does not know that key")
        for tenant, model in [*zip(odd, odd, strict=True), *((each, odd[0]) for each in crowd)]:
            headers = {"Authorization": f"Bearer {tenant}".encode()}
            assert server.infer(quote(model, safe=""), ONE, headers=headers).status == 200

        found = state_when(server, lambda found: found["requests"]["count"] == 126)
        assert (found["models"]["total"], len(found["models"]["rows"])) == (300, 250)
        assert len(found["devices"][0]["holders"]) == 8
        tab.wait_for("document.querySelectorAll('#models .is-good.model').length == 6")
        assert set(tab.texts("#models .is-good.model .name")) == set(odd)
        assert tab.texts("#models .more") == ["and 50 more"]
        assert tab.evaluate(OVERFLOW % "false") == []
        assert tab.evaluate("document.documentElement.scrollHeight") == 1080
        assert tab.errors() == []
