"""A language model answers the same from a worker process, whose loss ends only its own streams."""

import http.client
import json
import os
import signal
from contextlib import closing, contextmanager

import numpy as np
import pytest

from harness import gguf_models
from harness.server import Server, rateio, write_config
from harness.tenants import tenants
from harness.waiting import PATIENCE
from harness.workers import cpu_seconds, threads_of, worker_of

CORES = sorted(os.sched_getaffinity(0))[-2:]
DEVICES = {"cpu0": {"kind": "cpu", "cores": CORES}}
TEAMS = tenants(boxed={"isolation": "sandboxed"}, plain={}, other={})
RESTARTS = "rateio_sandbox_restarts_total"
# So many tokens that a test never sees the last.
ENDLESS = 60_000
# The model and the tenant of a request, the worker that serves it, and its restarts' labels.
TENANTS_WORKER = ("tiny", "boxed", "boxed", {"tenant": "boxed"})
MODELS_WORKER = ("apart", "plain", "model/apart", {"model": "apart"})
WORKERS = {"tenant's": TENANTS_WORKER, "model's": MODELS_WORKER}


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_encoder, chat_model):
    folder = tmp_path_factory.mktemp("workers")
    tiny = {"path": gguf_models.llama(folder / "tiny.gguf", context=65536), "context": 65536}
    tiny["kv_cache"] = {"tokens": 65536}
    shared = {"tenants": ["plain", "other"], "worker": True}
    served = {
        "tiny": tiny,
        "apart": tiny | shared,
        "encoder": {"path": tiny_encoder},
        "real": {
            "path": chat_model,
            "context": 512,
            "kv_cache": {"tokens": 1024},
            "load": "on_demand",
        },
    }
    config = write_config(folder, devices=DEVICES, models=served, tenants=TEAMS)
    with Server(folder, "--config", config) as running:
        yield running


def chat(model, text="hello world", **more):
    messages = [{"role": "user", "content": text}]
    return json.dumps(
        {"model": model, "messages": messages, "temperature": 0, "max_tokens": 40, **more}
    )


def answer(server, model, tenant, **more):
    reply = server.post("/v1/chat/completions", chat(model, **more), key=tenant)
    assert reply.status == 200, reply.body
    return reply.json()["choices"][0]["message"]["content"]


@contextmanager
def stream(server, model, tenant, **more):
    """The events of a reply, as they come."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.http, PATIENCE)) as connection:
        body = chat(model, stream=True, **more)
        headers = {"Authorization": f"Bearer {tenant}"}
        connection.request("POST", "/v1/chat/completions", body, headers)
        with connection.getresponse() as reply:
            assert reply.status == 200, reply.read()
            yield (json.loads(line[6:]) for line in reply if line.startswith(b"data: {"))


def text_of(events):
    return "".join(
        choice["delta"].get("content") or "" for event in events for choice in event["choices"]
    )


@pytest.mark.parametrize("kind", WORKERS)
def test_a_worker_gives_the_same_answer_whole_and_streamed(server, kind):
    model, tenant, name, _ = WORKERS[kind]
    expected = answer(server, "tiny", "plain")
    assert len(set(expected)) > 5
    assert answer(server, model, tenant) == expected
    with stream(server, model, tenant) as events:
        assert text_of(events) == expected
    assert "libllama" in (worker_of(server, name) / "maps").read_text()


def test_a_real_model_answers_the_same_in_a_sandbox(server):
    asked = {"text": "What is the capital of France?", "max_tokens": 12}
    boxed = answer(server, "real", "boxed", **asked)
    assert "Paris" in boxed
    assert boxed == answer(server, "real", "plain", **asked)


def test_a_sandbox_gives_the_same_embeddings(server):
    body = json.dumps({"model": "encoder", "input": ["one text", "and another"]})
    boxed, plain = (
        [item["embedding"] for item in server.post("/v1/embeddings", body, key=key).json()["data"]]
        for key in ["boxed", "plain"]
    )
    assert np.shape(boxed) == (2, 64)
    np.testing.assert_allclose(boxed, plain, atol=1e-4)


def test_a_models_tenants_share_its_worker(server):
    worker = worker_of(server, "model/apart")
    assert answer(server, "apart", "other") == answer(server, "apart", "plain")
    assert worker_of(server, "model/apart") == worker
    status = (worker / "status").read_text()
    assert "Seccomp:\t2" in status


def test_a_long_prompt_crosses_and_is_refused_with_both_numbers(server):
    worker = worker_of(server)
    body = json.dumps({"model": "tiny", "prompt": [5] * 100_000})
    reply = server.post("/v1/completions", body, key="boxed")
    assert reply.status == 400
    message = reply.json()["error"]["message"]
    assert "100000" in message
    assert "65536" in message
    assert worker_of(server) == worker


@pytest.mark.parametrize("kind", WORKERS)
def test_a_worker_killed_mid_stream_fails_only_its_own_streams_and_comes_back(server, kind):
    model, tenant, name, labels = WORKERS[kind]
    spared_model, spared_tenant, spared_name, _ = next(
        each for other, each in WORKERS.items() if other != kind
    )
    expected = answer(server, model, tenant)
    worker, neighbour = worker_of(server, name), worker_of(server, spared_name)
    before = server.total(RESTARTS)
    with (
        stream(server, model, tenant, max_tokens=ENDLESS) as doomed,
        stream(server, spared_model, spared_tenant, max_tokens=ENDLESS) as spared,
    ):
        for events in [doomed, spared]:
            next(event for event in events if text_of([event]))
        os.kill(int(worker.name), signal.SIGABRT)
        *_, last = doomed
        assert "with the worker that held it" in last["error"]["message"]
        assert answer(server, model, tenant) == expected
        assert server.total("rateio_requests_in_flight", tenant=spared_tenant) == 1
    server.wait_for_in_flight(0)
    assert worker_of(server, name) not in (None, worker)
    assert worker_of(server, spared_name) == neighbour
    assert (server.total(RESTARTS), server.total(RESTARTS, **labels)) == (before + 1, 1)
    ((label, owner),) = labels.items()
    server.log_line(f'of {label} "{owner}" was killed by SIGABRT', "may restart in 100")


def test_a_sandbox_is_billed_the_cpu_time_of_all_its_threads(server):
    answer(server, "real", "boxed", max_tokens=1)
    worker = worker_of(server)

    def read():
        billed = server.total("rateio_device_seconds_total", tenant="boxed")
        return np.array([billed, cpu_seconds(worker)])

    before = read()
    answer(server, "real", "boxed", text="Count from one to fifty.", max_tokens=16)
    billed, used = read() - before
    assert 0.8 * used < billed <= 1.02 * used
    assert sum(ran > 0.1 * used for _, _, ran in threads_of(worker)) >= len(CORES)


def test_check_loads_a_model_in_its_own_worker_even_through_a_link(tmp_path, tiny_model):
    (tmp_path / "linked.gguf").symlink_to(tiny_model)
    served = {"linked": {"path": "linked.gguf", "worker": True}}
    checked = rateio("check", "--config", write_config(tmp_path, models=served))
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "confined" in checked.stderr
