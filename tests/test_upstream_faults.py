"""Upstream models, against servers whose answers and faults a test decides."""

import json
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import models
from harness.certificates import issue
from harness.collector import Collector
from harness.fake_kserve import FakeKserve
from harness.fake_openai import DONE, FakeOpenai, event, token, usual
from harness.gateway import (
    ADMIN_KEY,
    UPSTREAM_KEY,
    bill,
    configure,
    events_of,
    gateway,
    upstream,
)
from harness.plain_http import Connection, head, inputs, tensor
from harness.server import rateio
from harness.tenants import tenants
from harness.triton import INVALID, OVERLOADED, Client, floats, refused
from harness.waiting import PATIENCE

ONE = inputs(tensor([1.0]))
SEVEN = 200, {"outputs": [tensor([7.0], name="y")]}
SCRIPTS = {}


def scripted(call):
    """A prompt that names a script is answered by it."""
    if script := SCRIPTS.get(call.request.get("prompt")):
        return script(call)
    if call.request.get("stream") or call.path == "/v1/embeddings":
        return usual(call)
    return 200, {"model": "llm", "extra": 1, "usage": {"prompt_tokens": 5, "completion_tokens": 7}}


def body_of(script=None, model="chat", **fields):
    prompt = f"script {len(SCRIPTS)}" if script else "one two"
    if script:
        SCRIPTS[prompt] = script
    return json.dumps({"model": model, "prompt": prompt, "max_tokens": 3, **fields}).encode()


def complete(server, script=None, key="a", headers=None, **fields):
    return server.post("/v1/completions", body_of(script, **fields), key=key, headers=headers)


def message_of(reply, status):
    assert reply.status == status, reply.body
    return reply.json()["error"]["message"]


@pytest.fixture(scope="module")
def fake():
    with FakeOpenai(scripted) as running:
        yield running


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, fake, collector):
    folder = tmp_path_factory.mktemp("gateway")
    terms = {"model": "llm", "key": "env:UPSTREAM_KEY"}
    served = {
        "chat": upstream("openai", fake.url + "/v1", **terms, price_per_hour=3600),
        "small": upstream("openai", fake, **terms, max_reply="1KiB", idle_timeout="300ms"),
        "hasty": upstream("openai", fake, **terms) | {"timeout": "200ms"},
        "private": upstream("openai", fake, **terms) | {"tenants": ["b"]},
        "double": {"path": models.save(models.scale(2), folder / "double.onnx")},
    }
    payers = tenants(
        a={},
        b={"isolation": "sandboxed"},
        payer={},
        terse={"quota": {"tokens_per_minute": 10}},
        brief={"quota": {"tokens_per_minute": 5}},
        rare={"quota": {"requests_per_second": 0.001, "burst": 2}},
    )
    tracing = {"endpoint": collector.url, "sample": "0%"}
    with gateway(folder, served, tenants=payers, tracing=tracing) as running:
        yield running


def test_only_the_name_changes_and_the_tenants_key_stays_here(server, fake):
    body = b'{"MODEL":"x","mod\\u0065l":"chat","prompt":"hi","odd":{"n":1.50,"model":"kept"}}'
    reply = server.post("/v1/completions?x=1", body, key="a", headers={"X-Own": "1"})
    assert reply.json()["model"] == "chat"
    assert reply.json()["extra"] == 1
    assert "compute;dur=" in reply.headers["Server-Timing"]
    call = fake.calls[-1]
    assert call.path == "/v1/completions"
    assert call.request == {"model": "llm", "prompt": "hi", "odd": {"n": 1.5, "model": "kept"}}
    assert set(call.headers) == {"host", "content-type", "content-length", "authorization"}
    assert call.headers["authorization"] == f"Bearer {UPSTREAM_KEY}"


@pytest.mark.parametrize("route", ["chat/completions", "embeddings", "rerank"])
def test_each_route_goes_to_its_own(server, fake, route):
    assert server.post(f"/v1/{route}", body_of(), key="b").status == 200
    assert fake.calls[-1].path == f"/v1/{route}"


def test_a_tenant_sees_its_own_models_and_each_by_its_protocol(server):
    listed = {each["id"] for each in server.get("/v1/models", key="a").json()["data"]}
    assert listed == {"chat", "small", "hasty"}
    assert complete(server, model="private").status == 404
    server.infer("chat", ONE, key="a").assert_refused(400, "takes no tensors")
    assert server.get("/v2/models/chat", key="a").json()["platform"] == "openai"


@pytest.mark.parametrize("asks", [False, True])
def test_a_stream_is_counted_by_a_usage_that_only_those_who_ask_see(server, fake, asks):
    before = server.total("rateio_tokens_total", tenant="a", kind="output")
    options = {"stream_options": {"include_usage": True}} if asks else {}
    *events, last = events_of(complete(server, stream=True, **options))
    assert last == "[DONE]"
    assert "".join(each["choices"][0]["text"] for each in events if each["choices"]) == "aaa"
    assert any("usage" in each for each in events) == asks
    assert fake.calls[-1].request["stream_options"] == {"include_usage": True}
    assert server.total("rateio_tokens_total", tenant="a", kind="output") == before + 3


def test_quotas_are_those_of_local_models(server):
    assert complete(server, key="terse").status == 200
    assert "tokens_per_minute" in message_of(complete(server, key="terse"), 429)
    assert server.infer("double", ONE, key="rare").status == 200
    assert complete(server, key="rare").status == 200
    assert "requests_per_second" in message_of(complete(server, key="rare"), 429)
    server.infer("double", ONE, key="rare").assert_refused(429, "requests_per_second")


def test_the_upstreams_errors_arrive_without_its_address_or_key(server, fake):
    error = {"message": f"{fake.url} with {UPSTREAM_KEY} finds it too long", "code": 7}
    reply = complete(server, lambda _: (422, {"error": error}))
    assert message_of(reply, 422) == "http://[upstream] with [upstream] finds it too long"
    assert reply.json()["error"]["code"] == 7
    page = b"HTTP/1.1 429 -\r\nRetry-After: 9\r\nConnection: close\r\n\r\n<p>slow down"
    reply = complete(server, lambda _: page)
    assert "slow down" in message_of(reply, 429)
    assert reply.headers["Retry-After"] == "9"


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ((401, {"error": "wrong key the-upst***"}), 500, "refuses this server's key"),
        (b"HTTP/1.1 307 -\r\nLocation: /v1/x\r\nContent-Length: 0\r\n\r\n", 500, "no redirect"),
        (b"HTTP/1.1 200 -\r\nContent-Length: 99\r\n\r\n{", 500, "broke off"),
        (b"", 500, "broke off"),
        (b"SSH-2.0\r\n\r\n", 500, "broke off"),
        ((200, {"text": "x" * 2000}), 500, "max_reply"),
    ],
)
def test_what_has_started_and_goes_wrong_is_not_sent_again(server, fake, answer, status, words):
    before = len(fake.calls)
    message = message_of(complete(server, lambda _: answer, model="small"), status)
    assert words in message
    assert "127.0.0.1" not in message
    assert len(fake.calls) == before + 1


@pytest.mark.parametrize(("model", "words"), [("small", "idle_timeout"), ("hasty", "200 ms")])
def test_a_silent_upstream_times_out(server, fake, model, words):
    assert words in message_of(complete(server, lambda _: fake.over.wait(), model=model), 504)


def test_a_prompt_that_its_client_gives_up_on_counts_against_the_quota(server, fake):
    reply = complete(server, lambda _: fake.over.wait(), key="brief", model="hasty")
    assert reply.status == 504
    assert "tokens_per_minute" in message_of(complete(server, key="brief"), 429)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (None, "broke off"),
        (event(error={"message": "no room"}), "no room"),
        # As OpenVINO Model Server writes it.
        (b'{"error":"no room"}', "no room"),
    ],
)
def test_a_stream_that_fails_ends_in_an_error_event(server, ending, words):
    failed = server.outcomes("failed")
    first, last = events_of(complete(server, lambda call: iter([token(call), ending]), stream=True))
    assert first["choices"][0]["text"] == "a"
    assert words in json.dumps(last["error"])
    assert server.outcomes("failed") == failed + 1


def test_a_stream_that_fails_at_once_has_a_status_that_says_whose_fault_it_is(server):
    def streaming(*chunks):
        return complete(server, lambda _: iter(chunks), stream=True)

    failed = server.outcomes("failed")
    assert message_of(streaming(event(error={"message": "long", "code": 400}), DONE), 400) == "long"
    assert server.outcomes("failed") == failed
    assert message_of(streaming(event(error={"message": "x", "code": 401}), DONE), 500) == "x"
    assert "broke off" in message_of(streaming(), 500)


def test_vllms_parameters_that_reach_beyond_a_request_do_not_pass(server, fake):
    assert complete(server, priority=-9, stream_interval=99, top_k=2).status == 200
    assert fake.calls[-1].request.keys() == {"model", "prompt", "max_tokens", "top_k"}
    reply = complete(server, kv_transfer_params={"do_remote_decode": True})
    assert "kv_transfer_params" in message_of(reply, 400)


def test_a_client_that_does_not_read_holds_its_stream_back_and_loses_nothing(server):
    sent, most = [0], 3000

    def flood(call):
        for sent[0] in range(most):
            yield token(call, "x" * 20_000)
        yield DONE

    body = body_of(flood, stream=True)
    with Connection(server.http) as connection:
        headers = f"Content-Length: {len(body)}", "Authorization: Bearer a", "Connection: close"
        connection.send(head("/v1/completions", *headers) + body)
        seen = []
        server.wait_until(
            lambda: seen.append(sent[0]) or (len(seen) > 30 and seen[-30] == seen[-1] > 0),
            "a stall",
        )
        assert sent[0] < most - 1
        received = b"".join(iter(lambda: connection.socket.recv(1 << 20), b""))
    assert received.count(b"data: ") == most + 1


def test_a_client_that_leaves_ends_the_call_and_still_pays(server):
    ended = threading.Event()

    def endless(call):
        try:
            while not ended.wait(0.01):
                yield token(call)
        finally:
            ended.set()

    body = body_of(endless, model="private", stream=True)
    with Connection(server.http) as connection:
        headers = f"Content-Length: {len(body)}", "Authorization: Bearer b"
        connection.send(head("/v1/completions", *headers) + body)
        assert connection.read().status == 200
    assert ended.wait(PATIENCE)
    assert server.outcomes("cancelled", model="private") == 1
    assert server.total("rateio_tokens_total", model="private", kind="output") > 0


def test_the_bill_counts_each_moment_once_and_says_that_it_is_an_estimate(server):
    together = threading.Barrier(2)

    def slow(call):
        together.wait(PATIENCE)
        yield from usual(call, first=0.3)

    body = body_of(slow, stream=True)
    with ThreadPoolExecutor() as pool:
        for reply in pool.map(lambda _: server.post("/v1/completions", body, key="payer"), "12"):
            assert reply.status == 200

    def settled():
        rows = bill(server, "--by", "tenant,device", "--format", "json")
        return [row for row in rows if row["tenant"] == "payer" and row["requests"] == 2]

    (row,) = server.wait_until(settled, "the bill")
    took = server.total("rateio_request_duration_seconds_sum", tenant="payer")
    assert 0.3 <= row["estimated_seconds"] == row["device_seconds"] < took - 0.25
    assert row["device"].startswith("upstream:127.0.0.1:")
    assert (row["input_tokens"], row["output_tokens"]) == (8, 6)
    assert 0 < row["cost"] <= row["device_seconds"]
    assert "are estimates" in bill(server)
    shown = server.wait_until(
        lambda: [
            each
            for each in server.get("/ui/state.json", key="payer").json()["models"]["rows"]
            if each["count"]
        ],
        "the dashboard",
    )
    assert [(each["name"], each["count"]) for each in shown] == [("chat", 2)]


def test_only_an_operator_sees_the_upstreams_on_the_dashboard(server, fake):
    (row,) = server.get("/ui/state.json", key=ADMIN_KEY).json()["upstreams"]["rows"]
    assert fake.url.endswith(row["name"])
    own = server.get("/ui/state.json", key="a")
    assert own.json()["spend"]["has_estimates"]
    assert b"127.0.0.1" not in own.body


def test_a_trace_goes_on_upstream_and_has_our_span(server, fake, collector):
    parent = f"00-{'ab' * 16}-{'cd' * 8}-01"
    assert complete(server, headers={"traceparent": parent, "tracestate": "k=v"}).status == 200
    assert fake.calls[-1].headers["traceparent"] == parent
    assert fake.calls[-1].headers["tracestate"] == "k=v"
    collector.wait_for(name="compute")
    assert complete(server, headers={"traceparent": "nonsense"}).status == 200
    assert "traceparent" not in fake.calls[-1].headers


def test_the_queue_is_here_so_a_tenant_passes_anothers_flood_on_any_model(tmp_path):
    go_on = threading.Event()
    with FakeKserve(lambda *_: go_on.wait(PATIENCE) and SEVEN) as fake:
        served = {name: upstream("kserve", fake, concurrency=1) for name in "mn"}
        with (
            gateway(tmp_path, served, tenants=tenants(a={}, b={}, c={"class": "batch"})) as server,
            ThreadPoolExecutor(20) as pool,
        ):
            replies = []
            for name, key, count in [("m", "a", 8), ("m", "c", 1), ("n", "b", 1)]:
                body = inputs(tensor([1.0]), id=key)
                replies += [pool.submit(server.infer, name, body, key=key) for _ in range(count)]
                server.wait_for_in_flight(len(replies))
            assert len(fake.calls) <= 1
            go_on.set()
            assert [reply.result().data() for reply in replies] == [[7.0]] * 10
    order = "".join(call.request["id"] for call in fake.calls)
    assert order.index("b") <= 2
    assert order.endswith("c")


def test_a_flood_of_questions_about_a_model_takes_turns_too(tmp_path):
    class Slow(FakeKserve.handler):
        def do_GET(self):  # noqa: N802
            done.wait(0.005)
            super().do_GET()

    class Musing(FakeKserve):
        handler = Slow

    def ask():
        while not done.is_set():
            assert server.get("/v2/models/m", key="a").status == 200
            asked.set()

    done, asked = threading.Event(), threading.Event()
    with Musing(lambda *_: done.wait(0.02) or SEVEN) as fake:
        served = {"m": upstream("kserve", fake, concurrency=1) | {"timeout": "10s"}}
        with (
            gateway(tmp_path, served, tenants=tenants(a={}, b={})) as server,
            ThreadPoolExecutor(16) as pool,
        ):
            floods = [pool.submit(ask) for _ in range(16)]
            try:
                assert asked.wait(PATIENCE)
                for _ in range(4):
                    assert server.infer("m", ONE, key="b").status == 200
            finally:
                done.set()
            assert not any(each.result() for each in floods)
            assert not server.total("rateio_upstream_seconds_total", tenant="a")


def test_a_request_that_has_timed_out_keeps_its_place_only_for_a_while(tmp_path):
    with (
        FakeKserve(lambda number, _: fake.over.wait() if number == 1 else SEVEN) as fake,
        gateway(tmp_path, {"m": upstream("kserve", fake, concurrency=1)}) as server,
    ):
        server.wait_until(lambda: server.total("rateio_upstream_up"), "the upstream")
        hasty = inputs(tensor([1.0]), parameters={"timeout": 200_000})
        server.infer("m", hasty).assert_refused(504)
        assert server.infer("m", ONE).data() == [7.0]
        assert server.total("rateio_upstream_seconds_total") > 1


def test_what_a_server_turns_away_goes_to_another(tmp_path):
    with (
        FakeKserve(lambda *_: (503, {"error": "too busy"})) as busy,
        FakeKserve(lambda *_: SEVEN) as free,
    ):
        served = {"both": upstream("kserve", busy, free), "one": upstream("kserve", busy)}
        with gateway(tmp_path, served) as server:
            server.wait_until(lambda: server.total("rateio_upstream_up") == 2, "both")
            client = Client(server, "grpc")
            # The answer is JSON, although bytes were asked for.
            assert [client.infer("both", floats([1])).item() for _ in range(4)] == [7] * 4
            assert busy.calls
            with refused(OVERLOADED, "too busy"):
                client.infer("one", floats([1]))
            before = len(free.calls)
            with refused(INVALID, "sequence_id"):
                client.infer("both", floats([1]), sequence_id=1)
            shared = tensor([1.0]) | {"parameters": {"shared_memory_region": "theirs"}}
            server.infer("both", inputs(shared)).assert_refused(501, "shared memory")
            assert len(free.calls) == before


def test_a_connection_that_is_closed_under_a_request_costs_nothing(tmp_path):
    class Closing(FakeKserve.handler):
        def do_POST(self):  # noqa: N802
            super().do_POST()
            # As at the end of a keep-alive: the next request has come, and is not read.
            self.connection.recv(1, socket.MSG_PEEK)
            self.close_connection = True

    class Stale(FakeKserve):
        handler = Closing

        def shutdown_request(self, request):
            request.close()

    with Stale(lambda *_: SEVEN) as fake:
        with gateway(tmp_path, {"m": upstream("kserve", fake, health_interval="1h")}) as server:
            assert [server.infer("m", ONE).data() for _ in range(5)] == [[7.0]] * 5
            assert server.total("rateio_upstream_setbacks_total", reason="unread") > 0
        assert len(fake.calls) == 5


def test_https_trusts_the_named_authority_alone(tmp_path):
    authority = issue(tmp_path, "authority", authority=True)
    pair = issue(tmp_path, "server", authority)
    stranger = issue(tmp_path, "stranger", authority=True)
    with FakeKserve(lambda *_: SEVEN, (pair.certificate, pair.key)) as fake:
        by_name = fake.url.replace("127.0.0.1", "localhost")
        served = {
            "trusted": upstream("kserve", by_name, ca=authority.certificate),
            "doubted": upstream("kserve", fake, ca=stranger.certificate),
        }
        with gateway(tmp_path, served) as server:
            assert server.infer("trusted", inputs(tensor([1.0] * 100_000))).data() == [7.0]
            server.infer("doubted", ONE).assert_refused(503, "no upstream server is ready")
            server.log_line("is down", "certificate")


def test_a_reload_moves_a_model_and_a_canary_goes_between_local_and_upstream(tmp_path, double):
    quick = {"step_time": "1ms", "min_requests": 10, "steps": ["shadow", "50%"]}
    quick["tolerance"] = {"errors": "25%", "latency": "10000%", "latency_slack": "10s"}
    with (
        FakeKserve(lambda *_: SEVEN) as good,
        FakeKserve(lambda *_: (500, {"error": "bad"})) as bad,
        gateway(tmp_path, {"out": {"path": double}}) as server,
    ):
        served = {
            "out": {"path": double, "canary": upstream("kserve", good) | quick},
            "home": upstream("kserve", good) | {"canary": {"path": double, **quick}},
            "worse": upstream("kserve", good) | {"canary": upstream("kserve", bad) | quick},
        }
        configure(tmp_path, served)
        assert server.post("/admin/reload", b"", key=ADMIN_KEY).status == 200

        def verdicts():
            for name in list(served) * 10:
                assert server.infer(name, ONE).status == 200
            listed = server.get("/admin/rollouts", key=ADMIN_KEY).json()
            states = {each["model"]: each["state"] for each in listed}
            return states == {"out": "promoted", "home": "promoted", "worse": "rolled_back"}

        server.wait_until(verdicts, "the verdicts")
        assert [server.infer(name, ONE).data() for name in served] == [[7.0], [2.0], [7.0]]


def test_each_address_of_a_name_is_a_server_and_they_may_change(tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 pool.test\n127.0.0.2 pool.test\n")
    # The server gets a hosts file of its own.
    mounting = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
    under = ["unshare", "--user", "--map-root-user", "--mount", *mounting]
    if subprocess.run([*under, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("needs user and mount namespaces")
    with ExitStack() as stack:
        fakes = [stack.enter_context(FakeKserve(lambda *_: SEVEN))]
        for host in ["127.0.0.2", "127.0.0.3"]:
            address = host, fakes[0].server_port
            fakes.append(stack.enter_context(FakeKserve(lambda *_: SEVEN, address=address)))
        url = f"pool.test:{fakes[0].server_port}"
        served = {"m": upstream("kserve", url, each_address=True)}
        server = stack.enter_context(gateway(tmp_path, served, under))

        def used_once_there_are(*addresses):
            def known():
                samples = server.metrics().samples("rateio_upstream_up")
                return {each.labels["address"] for each in samples if each.value}

            server.wait_until(lambda: known() == set(addresses), "the addresses")
            for fake in fakes:
                fake.calls.clear()
            assert [server.infer("m", ONE).status for _ in range(4)] == [200] * 4
            return [len(fake.calls) for fake in fakes]

        assert used_once_there_are("127.0.0.1", "127.0.0.2") == [2, 2, 0]
        hosts.write_text("127.0.0.3 pool.test\n127.0.0.2 pool.test\n")
        assert used_once_there_are("127.0.0.3", "127.0.0.2") == [0, 2, 2]
        assert fakes[2].calls[0].headers["host"] == url


URL = "127.0.0.1:1"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"upstream": {"urls": [URL]}}, "needs both keys"),
        (upstream("kserve", "grpc://" + URL), "HTTP port"),
        (upstream("openai", "http://user:secret@" + URL), "cannot hold a user"),
        (upstream("openai", URL, URL + "/v1"), "twice"),
        (upstream("openai", URL, key="secret"), "never as itself"),
        (upstream("openai", "https://" + URL, ca="rateio.yaml"), "no certificate"),
        (upstream("kserve", URL, model=".."), "must be a name"),
        (upstream("kserve", URL, version=2, passes_versions=True), "remove version"),
        (upstream("kserve", URL, max_concurrency=2), "another max_concurrency"),
        (upstream("kserve", URL) | {"max_batch": 4}, "for the upstream server to decide"),
        (upstream("kserve", URL) | {"canary": upstream("openai", URL)}, "its protocol"),
    ],
)
def test_a_config_that_makes_no_sense_is_refused_with_the_reason(tmp_path, entry, words):
    served = {"first": upstream("kserve", URL, max_concurrency=1), "m": entry}
    result = rateio("check", "--config", configure(tmp_path, served))
    assert result.returncode == 2
    assert words in result.stderr
    assert "secret" not in result.stderr


def test_an_upstream_takes_the_place_of_a_repositorys_model_that_cannot_run_here(tmp_path):
    (tmp_path / "repository/m/1").mkdir(parents=True)
    (tmp_path / "repository/m/config.pbtxt").write_text('platform: "tensorrt_plan"')
    file = configure(tmp_path, {"m": upstream("kserve", URL)}, repository="repository")
    result = rateio("check", "--config", file)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"is forwarded to {URL}" in result.stdout
