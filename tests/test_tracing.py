"""Traces, as a collector gets them, and a server whose collector misbehaves."""

import json
import os
import secrets
import signal
import socket
import ssl
import time
from functools import partial

import pytest

from harness import models
from harness.certificates import issue
from harness.collector import INTERNAL, SERVER, Collector
from harness.long_run import blocker, queued_together, slow_body
from harness.plain_http import Connection, inputs, post, tensor
from harness.server import ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants
from harness.triton import Client, floats

BODY = inputs(tensor([1]))
PARENT = "00f1e2d3c4b5a697"
TOKEN = "Bearer s3cret%41+/="


def traceparent(trace, flags="01"):
    return f"00-{trace}-{PARENT}-{flags}"


def send(server, model="double", body=BODY, key=None, status=200, flags="01", **headers):
    """Makes a request in a new trace, and returns that trace's id."""
    trace = secrets.token_hex(16)
    headers = {"traceparent": traceparent(trace, flags), **headers}
    reply = server.infer(model, body, key=key, headers=headers)
    assert reply.status == status, reply.body
    return trace


def flood(server, count, *headers):
    with Connection(server.http) as connection:
        for _ in range(count // 100):
            connection.send(post("double", BODY, *headers) * 100)
            assert {connection.read().status for _ in range(100)} == {200}


def configure(folder, double, **config):
    return write_config(folder, devices=ONE_LANE, models={"double": {"path": double}}, **config)


def reload(server):
    applied = partial(server.total, "rateio_config_reloads_total", result="applied")
    before = applied()
    server.process.send_signal(signal.SIGHUP)
    server.wait_until(lambda: applied() > before, "the reload")


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector, tiny_model):
    """It traces only what a parent asks for."""
    folder = tmp_path_factory.mktemp("tracing")
    served = models.save_all(
        folder, double=models.scale(2), cold=models.scale(3), lookup=models.lookup()
    )
    served["cold"]["load"] = "on_demand"
    served |= blocker(folder) | {"chat": {"path": tiny_model, "context": 256}}
    tracing = {
        "endpoint": collector.url + "/otlp/",
        "sample": "0%",
        "parents_per_second": 20,
        "service": "pool-7",
        "headers": {"Authorization": "env:COLLECTOR_TOKEN", "X-Team": "platform"},
    }
    users = tenants(search={}, ads={}, chatty={}, loud={}, quiet={})
    config = write_config(folder, devices=ONE_LANE, models=served, tenants=users, tracing=tracing)
    env = os.environ | {"COLLECTOR_TOKEN": TOKEN, "OTEL_RESOURCE_ATTRIBUTES": "zone=north"}
    with Server(folder, "--config", config, env=env) as running:
        yield running


def test_a_request_joins_its_callers_trace(server, collector, transport):
    trace = secrets.token_hex(16)
    client = Client(server, transport, "search")
    client.headers |= {"traceparent": traceparent(trace), "tracestate": "a=1 , b@c=2"}
    before = time.time_ns()
    client.infer("double", floats([1], [2]))
    after = time.time_ns()

    span = collector.wait_for(trace=trace, kind=SERVER)
    assert (span.name, span.parent, span.state) == ("infer double", PARENT, "a=1,b@c=2")
    assert not span.failed
    assert before < span.start < span.end < after
    assert span.attributes.pop("rateio.device_seconds") > 0
    assert span.attributes == {
        "rateio.tenant": "search",
        "rateio.model": "double",
        "rateio.model.version": 1,
        "rateio.device": "cpu0",
        "rateio.outcome": "ok",
        "rateio.class": "online",
        "rateio.rows": 2,
    }
    queue, compute = collector.find(trace=trace, parent=span.id, kind=INTERNAL)
    assert (queue.name, compute.name) == ("queue", "compute")
    assert span.start == queue.start < queue.end == compute.start < compute.end <= span.end
    assert {"service.name": "pool-7", "zone": "north"}.items() <= span.resource.items()
    path, headers, _ = collector.posts[-1]
    assert path == "/otlp/v1/traces"
    assert (headers["Authorization"], headers["X-Team"]) == (TOKEN, "platform")


def test_the_children_agree_with_server_timing(server, collector):
    trace = secrets.token_hex(16)
    reply = server.infer("cold", BODY, key="search", headers={"traceparent": traceparent(trace)})
    timing = dict(part.split(";dur=") for part in reply.headers["Server-Timing"].split(", "))
    assert float(timing["load"]) > 0
    for name in ["load", "queue", "compute"]:
        span = collector.wait_for(trace=trace, name=name)
        assert (span.end - span.start) / 1e6 == pytest.approx(float(timing[name]), abs=0.01)


def test_requests_of_one_run_link_to_one_span_that_names_no_tenant(server, collector):
    calls = [partial(send, server, key=key) for key in ["search", "ads"]]
    calls.append(partial(send, server, key="ads", flags="00"))
    futures, _, _ = queued_together(server, calls, "search")
    *sampled, unsampled = (future.result() for future in futures)
    first, second = (collector.wait_for(trace=trace, kind=SERVER) for trace in sampled)
    assert first.links == second.links
    ((trace, span),) = first.links
    batch = collector.wait_for(trace=trace)
    assert (batch.id, batch.name, batch.parent, batch.links) == (span, "batch double", "", [])
    assert batch.attributes["rateio.batch.requests"] == batch.attributes["rateio.batch.rows"] == 3
    assert not any(word in repr(batch) for word in ["search", "'ads'", *sampled])
    assert not collector.find(trace=unsampled)


def test_a_request_that_times_out_in_its_run_gets_its_children_afterwards(server, collector):
    body = slow_body(3600, timeout=300_000)
    trace = send(server, "blocker", body, key="ads", status=504)
    span = collector.wait_for(trace=trace, kind=SERVER)
    assert span.failed
    assert span.attributes["error.type"] == "timeout"
    assert collector.wait_for(trace=trace, name="compute").end == span.end
    assert collector.wait_for(id=span.links[0][1]).name == "batch blocker"


def test_a_refusal_is_traced_without_its_message(server, collector):
    unknown_input = inputs(tensor([1], name="private_name"))
    out_of_range = inputs(tensor([987654321], datatype="INT64"))
    for model, body in [("double", unknown_input), ("lookup", out_of_range)]:
        trace = send(server, model, body, key="ads", status=400)
        span = collector.wait_for(trace=trace, kind=SERVER)
        assert (span.attributes["rateio.outcome"], span.failed) == ("invalid", False)
    sent = b"".join(body for _, _, body in collector.posts)
    assert b"private_name" not in sent
    assert b"987654321" not in sent


def test_a_chat_has_its_token_counts(server, collector):
    trace = secrets.token_hex(16)
    ask = {"model": "chat", "messages": [{"role": "user", "content": "my diary"}], "max_tokens": 5}
    headers = {"traceparent": traceparent(trace)}
    reply = server.post("/v1/chat/completions", json.dumps(ask), key="chatty", headers=headers)
    usage = reply.json()["usage"]
    span = collector.wait_for(trace=trace, name="chat chat")
    assert span.attributes["gen_ai.usage.input_tokens"] == usage["prompt_tokens"]
    assert span.attributes["gen_ai.usage.output_tokens"] == usage["completion_tokens"]
    assert collector.wait_for(trace=trace, name="compute").parent == span.id
    assert collector.wait_for(id=span.links[0][1]).name == "batch chat"
    assert not any(b"diary" in body for _, _, body in collector.posts)


def test_a_tenant_that_samples_everything_is_limited_alone(server, collector):
    trace, start = secrets.token_hex(16), time.monotonic()
    flood(server, 1000, "Authorization: Bearer loud", f"traceparent: {traceparent(trace)}")
    seconds = time.monotonic() - start
    collector.wait_for(trace=send(server, key="quiet"), kind=SERVER)
    traced = len(collector.find(trace=trace, kind=SERVER))
    assert 20 <= traced <= 20 * (1 + seconds)
    assert server.total("rateio_trace_parents_ignored_total", tenant="loud") == 1000 - traced
    exported = partial(server.total, "rateio_spans_exported_total")
    server.wait_until(lambda: exported() == len(collector.spans), "every span to be counted")


def test_a_reload_adds_moves_and_removes_tracing_and_sigterm_flushes(tmp_path, double):
    config = configure(tmp_path, double)
    with Collector() as first, Collector() as second:
        with Server(tmp_path, "--config", config) as server:
            untraced = [send(server)]
            configure(tmp_path, double, tracing={"endpoint": first.url, "sample": "100%"})
            reload(server)
            send(server, traceparent="00-nonsense-01", tracestate="a=1")
            root = first.wait_for(kind=SERVER)
            assert (root.parent, root.state) == ("", "")

            configure(tmp_path, double)
            reload(server)
            untraced.append(send(server))

            configure(tmp_path, double, tracing={"endpoint": second.url, "sample": "10%"})
            reload(server)
            flood(server, 2000)
            last = send(server)
        assert second.find(trace=last, kind=SERVER)
        assert 100 < len(second.find(kind=SERVER)) < 300
        assert len(first.find(kind=SERVER)) == 1
        assert not {span.trace for span in first.spans + second.spans} & set(untraced)


def test_a_collector_that_is_down_errs_or_hangs_harms_nothing(tmp_path, double):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")

    def point_at(url):
        tracing = {"endpoint": url, "sample": "100%", "headers": {"authorization": "file:token"}}
        return configure(tmp_path, double, tracing=tracing)

    with Collector() as collector, socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{down.getsockname()[1]}"
        with Server(tmp_path, "--config", point_at(address)) as server:
            dropped = partial(server.total, "rateio_spans_dropped_total")
            for count in [4, 8]:
                send(server)
                server.wait_until(lambda n=count: dropped(reason="export_failed") == n, "a drop")
            assert server.log.count(f"cannot be sent to http://{address}/v1/traces") == 1

            collector.status = 401
            point_at(collector.url)
            reload(server)
            send(server)
            server.log_line("traces are being dropped", "status 401")
            collector.status = 200
            collector.wait_for(trace=send(server), kind=SERVER)
            server.log_line("traces now reach")
            assert collector.posts[-1][1]["Authorization"] == TOKEN

            collector.go_on.clear()
            flood(server, 5000)
            assert dropped(reason="queue_full") > 0
        assert "the last traces are dropped" in server.log
        assert "s3cret" not in server.log


def test_only_a_trusted_collector_gets_traces_over_tls(tmp_path, double):
    def shown(pair):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pair.certificate, pair.key)
        return context

    authority = issue(tmp_path, "authority", authority=True)
    env = os.environ | {"SSL_CERT_FILE": str(authority.certificate)}
    with (
        Collector(shown(issue(tmp_path, "impostor"))) as impostor,
        Collector(shown(issue(tmp_path, "collector", authority))) as trusted,
    ):
        config = configure(tmp_path, double, tracing={"endpoint": impostor.url})
        with Server(tmp_path, "--config", config, env=env) as server:
            send(server)
            server.log_line("traces are being dropped", "certificate")
            configure(tmp_path, double, tracing={"endpoint": trusted.url + "/v1/traces"})
            reload(server)
            trusted.wait_for(trace=send(server), kind=SERVER)
        assert not impostor.posts
        assert trusted.posts[0][0] == "/v1/traces"


@pytest.mark.parametrize(
    ("tracing", "words"),
    [
        ({"endpoint": None}, "endpoint: has no value"),
        ({"endpoint": "grpc://127.0.0.1:4317"}, "OTLP/HTTP"),
        ({"endpoint": "https://me:s3cret@127.0.0.1"}, "credentials go under headers"),
        ({"sample": 0.01}, "with its % sign"),
        ({"headers": {"Authorization": "Bearer s3cret"}}, "never as itself"),
        ({"headers": {"api-key": "env:NOT_SET"}}, "NOT_SET is not set"),
        ({"headers": {"x-team": "a\r\nx-other: b"}}, "must be one line"),
        ({"headers": {"x team": "a"}}, "not the name of a header"),
    ],
)
def test_a_bad_section_is_refused(tmp_path, double, tracing, words):
    config = configure(tmp_path, double, tracing={"endpoint": "127.0.0.1:4318", **tracing})
    done = rateio("check", "--config", config)
    assert done.returncode == 2
    assert words in done.stderr
    assert "s3cret" not in done.stderr
