"""`rateio load` on OpenAI's API: a fake with known delays, llama-server, and Rateio."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import threading

import pytest

from harness import models
from harness.fake_openai import DONE, FakeOpenai, event, prompt_tokens, texts_of, token, usual
from harness.plain_http import request
from harness.server import ROOT, Server, rateio, write_config
from harness.waiting import wait_until

BRIEF = ["--duration", "200ms", "--warmup", "0"]
TEN = ["--rate", 50, "--arrivals", "constant", *BRIEF]
SHORT = ["--prompt-tokens", 41, "--output-tokens", 3]


def load(*arguments, status=0, **options):
    done = rateio("load", *arguments, "--format", "json", **options)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)["runs"]


def run(server, *flags, **options):
    return load("--url", server.url, "--model", "llm", *flags, **options)[0]["streams"][0]


def in_the_run(answer):
    """Numbers the run's requests from 1. A refusal ends the trial requests of average length."""
    numbers = itertools.count()

    def choose(call):
        if call.request["max_tokens"] == 1:
            return usual(call)
        number = next(numbers)
        return (answer(number, call) or usual(call)) if number else (503, {})

    return choose


def test_tokens_are_timed_as_they_arrive():
    answer = in_the_run(lambda _, call: usual(call, first=0.3, gap=0.1))
    with FakeOpenai(answer) as server:
        stream = run(server, *TEN, *SHORT, "--first-token", "20s", "--next-token", "20s")
    tokens = stream["tokens"]
    first, gaps = tokens["first_token"], tokens["next_token"]
    assert (stream["api"], stream["attainment"], stream["target"]) == ("chat", 1, 0.99)
    assert 299 < first["latency_ms"]["p50"] < stream["latency_ms"]["p50"] - 100
    assert 50 < gaps["latency_ms"]["p50"] < 250
    assert sum(count for _, count in gaps["latency_histogram"]) == 10 * 2
    assert (tokens["prompt"], tokens["output"]) == (410, 30)


@pytest.mark.parametrize("slo", ["first_token", "next_token"])
def test_one_late_token_misses_its_slo_and_fails_the_run(slo):
    def answer(number, call):
        return usual(call, **{"first" if slo == "first_token" else "gap": 1.0 * (number == 4)})

    flags = ["--output-tokens", 2, "--first-token", "600ms", "--next-token", "600ms"]
    with FakeOpenai(in_the_run(answer)) as server:
        stream = run(server, *TEN, *flags, status=1)
    late = {name: stream["tokens"][name]["late_answers"] for name in ["first_token", "next_token"]}
    assert late == {"first_token": 0, "next_token": 0, slo: 1}
    assert stream["attainment"] == 0.9


def test_each_way_to_fail_is_counted_and_an_answer_that_keeps_coming_is_waited_for():
    def stall(call):
        yield token(call)
        server.over.wait()

    def answer(number, call):
        return {
            1: (503, {"error": {"message": "too busy"}}),
            2: (429, {"error": {"message": "too many tokens"}}),
            3: iter([token(call), event(error={"message": "evicted", "code": 503}), DONE]),
            4: iter([token(call), None]),
            5: iter([token(call)]),
            6: itertools.repeat(b"data: " + b"x" * 100_000),
            7: stall(call),
            8: usual(call, first=0.4, gap=0.4),
        }.get(number)

    with FakeOpenai(in_the_run(answer)) as server:
        stream = run(server, *TEN, *SHORT, "--timeout", "1s", status=1)
    counts = {"on_time": 3, "late": 0, "shed": 2, "over_quota": 1, "timeout": 1, "error": 3}
    assert stream["outcomes"] == counts
    assert stream["first_errors"]["over_quota"] == "429: too many tokens"
    assert stream["first_errors"]["timeout"] == "no next token within 1 s"
    assert stream["latency_ms"]["max"] > 1000


def test_a_connection_carries_only_one_stream():
    with FakeOpenai() as server:
        run(server, *TEN, *SHORT)
    connections = [call.connection for call in server.calls]
    assert len(set(connections)) == len(connections) > 10


def test_a_trace_gives_each_request_its_lengths_and_the_model_is_found_to_chat(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n0,501,5\n0.1,31,7\n0.05,4000,40\n")
    flags = ["--trace", trace, "--warmup", 0, "--max-connections", 1]
    with FakeOpenai() as server:
        stream = run(server, *flags)
        requests = [call.request for call in server.calls[-3:]]
        run(server, *flags, "--context", 1000)
        shrunk = [call.request for call in server.calls[-3:]]
    assert [each["max_tokens"] for each in requests] == [5, 40, 7]
    assert list(map(prompt_tokens, requests)) == pytest.approx([501, 4000, 31], abs=1)
    assert all(each["ignore_eos"] and each["stream_options"]["include_usage"] for each in requests)
    assert stream["tokens"]["prompt"] == sum(map(prompt_tokens, requests))
    assert shrunk[0] == requests[0]
    assert 900 < prompt_tokens(shrunk[1]) + shrunk[1]["max_tokens"] <= 1000


@pytest.mark.parametrize("api", ["completions", "embeddings"])
def test_a_model_that_cannot_chat_gets_what_it_can_do(api):
    def answer(call):
        return usual(call) if call.path == f"/v1/{api}" else (400, {})

    with FakeOpenai(answer) as server:
        server.url += "/v1"
        stream = run(server, *TEN)
    assert (stream["api"], stream["tokens"]["prompt"]) == (api, 1280)
    assert stream["tokens"]["output"] == (640 if api == "completions" else 0)


def test_the_users_own_prompts_and_bodies_are_sent_in_turn(tmp_path):
    prompts = ['say "olá"', "a\\b"]
    (tmp_path / "p.txt").write_text("\r\n\r\n".join(prompts), encoding="utf-16")
    bodies = [{"prompt": "a", "max_tokens": count, "stop": ["b"]} for count in [2, 3]]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, bodies)))
    flags = [*TEN, "--max-connections", 1, "--parameter", "temperature=0.5"]
    with FakeOpenai() as server:
        run(server, *flags, "--prompts", "p.txt", "--output-tokens", 2, cwd=tmp_path)
        assert [texts_of(call.request)[0] for call in server.calls[-10:]] == prompts * 5
        assert run(server, *flags, "--inputs", "b.jsonl", cwd=tmp_path)["api"] == "completions"
    added = {"model": "llm", "temperature": 0.5, "stream": True}
    added["stream_options"] = {"include_usage": True}
    assert [call.request for call in server.calls[-10:]] == [body | added for body in bodies] * 5


def test_a_server_that_refuses_ignore_eos_and_sends_no_usage_can_be_measured():
    def answer(call):
        if "ignore_eos" in call.request:
            return 400, {"error": {"message": "unknown parameter ignore_eos"}}
        return iter([token(call), token(call, finish="stop")])

    with FakeOpenai(answer) as server:
        flags = ["load", "--url", server.url, "--model", "llm", *TEN]
        refused, done = rateio(*flags), rateio(*flags, "--ignore-eos", "false")
    assert (refused.returncode, done.returncode) == (1, 0)
    assert "set ignore_eos to false" in refused.stderr
    assert "10 answers of llm had no usage" in done.stdout
    assert "The mean output of llm had 2.00 tokens, where 64.0 were wanted." in done.stdout


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--model", "lmm"], 1, '/v1/models lists "llm"'),
        (["--model", "llm", "--length", 4], 1, "404"),
        (["--model", "llm", "--parameter", "stream=false"], 2, "sets itself"),
        (["--model", "llm", "--parameter", "max_tokens=5"], 2, "output_tokens"),
    ],
)
def test_what_cannot_work_fails_at_once_with_its_cause(flags, status, cause):
    with FakeOpenai() as server:
        done = rateio("load", "--url", server.url, "--rate", 1, "--duration", "1h", *flags)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr


def test_a_chat_that_fails_without_the_users_parameters_is_still_a_chat_with_the_same_prompts():
    def fussy(call):
        if "messages" in call.request and "grammar" not in call.request:
            return 500, {"error": {"message": "the answer is not UTF-8"}}
        return usual(call)

    # These measure the tokenizer, so the length of every prompt in the run follows from them.
    def trial_prompts(answer):
        with FakeOpenai(answer) as server:
            assert run(server, *TEN, *SHORT, "--parameter", "grammar=a")["api"] == "chat"
        trials = [call.request for call in server.calls if "ignore_eos" in call.request]
        return [texts_of(trial) for trial in trials if trial["max_tokens"] == 1]

    assert trial_prompts(fussy) == trial_prompts(usual) != []


def test_two_servers_get_the_same_prompts_beside_a_kserve_stream(tmp_path):
    steady = {"rate": 50, "arrivals": "constant"}
    streams = {
        "talk": {"model": "llm", "slo": {"first_token": "20s"}, "output_tokens": "2..5", **steady},
        "index": {"model": "llm", "rows": 3, "prompt_tokens": 20, **steady},
        "plain": {"model": "m", **steady},
    }
    file = write_config(tmp_path, price_per_hour=1, streams=streams)
    with FakeOpenai() as one, FakeOpenai() as other:
        flags = [file, "--url", one.url, "--compare", other.url, *BRIEF]
        runs = load(*flags)
        last = [
            [str(call.request) for call in server.calls if call.request.get("max_tokens", 0) > 1]
            for server in [one, other]
        ]
        table = rateio("load", *flags, "--html", tmp_path / "r.html").stdout
    assert sorted(last[0][-10:]) == sorted(last[1][-10:])
    for talk, index, plain in (each["streams"] for each in runs):
        assert (talk["api"], index["api"], plain["api"]) == ("chat", "embeddings", "kserve")
        assert (index["tokens"]["prompt"], plain["tokens"]) == (10 * 3 * 20, None)
        cost = talk["tokens"]["cost_per_million_output"] * talk["tokens"]["output"]
        assert cost == pytest.approx(talk["cost_per_million_requests"] * 10)
    page = (tmp_path / "r.html").read_text()
    for heading in ["first token p50", "next token p50", "tokens out/s", "cost/million tokens"]:
        assert heading in table
        assert heading in page
    assert page.count("<figcaption>Next token, over time") == 1


def test_a_search_goes_by_the_first_token_and_never_repeats_a_prompt():
    lock = threading.Lock()
    count = 0

    # A request for one token comes between trials, and each trial has room for 16 more.
    def answer(call):
        nonlocal count
        with lock:
            count = count + 1 if call.request["max_tokens"] > 1 else 0
            return usual(call, first=1.2 * (count > 16))

    flags = ["--model", "llm", *TEN, *SHORT, "--shared-prefix", 10, "--first-token", "1s"]
    with FakeOpenai(answer) as server:
        flags += ["--api", "chat", "--search", "--precision", "50%"]
        search = load("--url", server.url, *flags)[0]["search"]
    assert [trial["passed"] for trial in search["trials"]] == [True, False, True]
    prompts = [texts_of(call.request)[0] for call in server.calls if call.request["max_tokens"] > 1]
    assert len(set(prompts)) == len(prompts)
    assert len({tuple(prompt.split()[:5]) for prompt in prompts}) == 1


def check_short_run(url, model, tmp_path, *more):
    trace = tmp_path / "trace.csv"
    trace.write_text("time,prompt_tokens,output_tokens\n0,300,20\n0.05,200,10\n0.1,400,30\n")
    flags = ["--trace", trace, "--warmup", 0, "--first-token", "20s", "--next-token", "20s"]
    stream = load("--url", url, "--model", model, *flags, *more)[0]["streams"][0]
    tokens = stream["tokens"]
    assert (stream["api"], stream["outcomes"]["on_time"]) == ("chat", 3)
    assert (tokens["output"], tokens["answers_without_usage"]) == (60, 0)
    # Words differ in their tokens, and a sample of some thirty sets the length of all prompts.
    assert tokens["prompt"] == pytest.approx(900, rel=0.05)
    assert tokens["first_token"]["latency_ms"]["max"] <= stream["latency_ms"]["max"]
    assert tokens["next_token"]["latency_histogram"]


def test_llama_server_counts_the_tokens_that_the_trace_asks_for(tiny_model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", tiny_model, "--port", str(port), "-t", "1", "--offline"]
    log = tmp_path / "llama.log"
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:

        def is_ready():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(ConnectionError):
                return request(port, "GET", "/health").status == 200

        try:
            wait_until(is_ready, "llama-server")
            # It fails a chat whose answer is not UTF-8.
            letters = ["--parameter", "grammar=root ::= [a-z]+"]
            check_short_run(f"127.0.0.1:{port}", "any", tmp_path, *letters)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def chatting(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("chatting")
    served = models.save_all(folder, embed=models.identity("INT64"))
    config = write_config(folder, models=served | {"chat": {"path": tiny_model}})
    with Server(folder, "--config", config) as running:
        yield running


def test_rateio_counts_the_tokens_that_the_trace_asks_for(chatting, tmp_path):
    check_short_run(f"127.0.0.1:{chatting.http}", "chat", tmp_path)


def test_rateios_language_model_needs_no_key_to_say_what_it_is(chatting):
    runs = load("--url", f"127.0.0.1:{chatting.http}", "--model", "chat", *TEN)
    assert runs[0]["streams"][0]["tokens"]["output"] == 10 * 64


def test_the_example_is_valid():
    keys = os.environ | {"SEARCH_KEY": "a", "RESEARCH_KEY": "b"}
    with FakeOpenai() as server:
        flags = [ROOT / "examples/load/chat.yaml", "--url", server.url, *BRIEF]
        done = rateio("load", *flags, env=keys)
    assert "first token p50" in done.stdout, done.stderr
