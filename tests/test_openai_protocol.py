"""What is on the wire under /v1, with models that babble quickly."""

import gzip
import http.client
import json
import signal
import socket
from contextlib import closing

import numpy as np
import openai
import pytest
from openai.types import Completion, CreateEmbeddingResponse, EmbeddingCreateParams, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import (
    CompletionCreateParamsStreaming as ChatParams,
)
from openai.types.completion_create_params import CompletionCreateParamsStreaming

from harness import gguf_models, models
from harness.plain_http import Connection, head, inputs, request, tensor
from harness.server import Server, write_config
from harness.tenants import tenants
from harness.waiting import PATIENCE

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
KEY = "Authorization: Bearer app"
HELLO = {"model": "tiny", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 5}
# With this the model says nothing but "a".
ONLY_A = {"logit_bias": {str(gguf_models.token_of(ord("a"))): 100}, "temperature": 0}
# Minutes of work.
ENDLESS = {"model": "tiny", "prompt": ["a"] * 128, "n": 16, "max_tokens": 2000, **ONLY_A}

# The client marks its call to /v1/completions so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model, tiny_encoder):
    folder = tmp_path_factory.mktemp("openai")
    served = models.save_all(folder, double=models.scale(2)) | {
        "tiny": {"path": tiny_model},
        "impatient": {"path": tiny_model, "timeout": "1s"},
        "encoder": {"path": tiny_encoder},
        "private": {"path": tiny_model, "tenants": ["rationed"], "load": "on_demand"},
    }
    rationed = {"quota": {"requests_per_second": 0.01, "burst": 1}}
    config = write_config(
        folder,
        models=served,
        tenants=tenants(app={}, rationed=rationed),
        limits={"request_size": "20MiB"},
    )
    with Server(folder, "--config", config) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    url = f"http://127.0.0.1:{server.http}/v1"
    with openai.OpenAI(base_url=url, api_key="app", max_retries=0, timeout=PATIENCE) as made:
        yield made


def post(server, path, body, key="app", **options):
    return server.post(path, json.dumps(body), key=key, **options)


def raw(path, body, *headers):
    data = json.dumps(body).encode()
    return head(path, KEY, f"Content-Length: {len(data)}", *headers) + data


def events(body):
    """Those before [DONE]."""
    *lines, done, rest = body.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(line.startswith("data: {") for line in lines)
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def refusal(reply, status, param=None, code=None):
    """The message of an error in OpenAI's shape."""
    assert reply.status == status, reply.body[:500]
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert (error["param"], error["code"]) == (param, code)
    return error["message"]


def test_a_chat_completion_has_the_shape_that_the_client_declares(server):
    reply = post(server, CHAT, HELLO | ONLY_A | {"n": 2})
    completion = ChatCompletion.model_validate(reply.json(), strict=True)
    said = [(one.index, one.message.content, one.finish_reason) for one in completion.choices]
    assert said == [(0, "aaaaa", "length"), (1, "aaaaa", "length")]
    assert completion.usage.completion_tokens == 10
    assert "compute;dur=" in reply.headers["Server-Timing"]


def test_a_stream_has_role_content_reason_and_usage_and_is_never_compressed(server):
    body = HELLO | ONLY_A | {"stream": True, "stream_options": {"include_usage": True}}
    reply = post(server, CHAT, body, headers={"Accept-Encoding": "gzip"})
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    chunks = [ChatCompletionChunk.model_validate(one, strict=True) for one in events(reply.body)]
    first, *middle, last = [chunk.choices[0] for chunk in chunks[:-1]]
    assert first.delta.role == "assistant"
    assert "".join(choice.delta.content for choice in middle) == "aaaaa"
    assert last.finish_reason == "length"
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens) == ([], 5)
    assert len({chunk.id for chunk in chunks}) == 1


def test_choices_are_numbered_by_prompt_and_stream_as_they_come_whole(server):
    body = {"model": "tiny", "prompt": ["one", "two"], "n": 2, "temperature": 0}
    whole = Completion.model_validate(post(server, COMPLETIONS, body).json(), strict=True)
    texts = [choice.text for choice in whole.choices]
    assert texts[0] == texts[1] != texts[2] == texts[3]
    assert whole.usage.completion_tokens == 4 * 16

    streamed = [""] * 4
    for event in events(post(server, COMPLETIONS, body | {"stream": True}).body):
        streamed[event["choices"][0]["index"]] += event["choices"][0]["text"]
    assert streamed == texts


def test_tokens_and_text_are_the_same_prompt(client):
    def complete(prompt):
        return client.completions.create(model="tiny", prompt=prompt, temperature=0).choices[0].text

    assert complete([gguf_models.token_of(byte) for byte in b"xyz"]) == complete("xyz")


def test_a_seed_repeats_an_answer(client):
    def complete(seed):
        return client.completions.create(model="tiny", prompt="x", seed=seed).choices[0].text

    assert complete(1) == complete(1) != complete(2)


def test_usage_tells_how_much_of_a_prompt_was_cached(client):
    first, second = (
        client.completions.create(model="tiny", prompt="#" * 300, max_tokens=1).usage
        for _ in range(2)
    )
    assert first.prompt_tokens_details.cached_tokens == 0
    assert 256 <= second.prompt_tokens_details.cached_tokens <= second.prompt_tokens == 300


def test_embeddings_are_the_same_as_floats_and_in_base64(server, client):
    body = {"model": "encoder", "input": ["one", "three"]}
    reply = post(server, EMBEDDINGS, body).json()
    floats = CreateEmbeddingResponse.model_validate(reply, strict=True)
    vectors = np.array([item.embedding for item in floats.data])
    assert vectors.shape == (2, 64)
    assert floats.usage.prompt_tokens == floats.usage.total_tokens == 12
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    decoded = [item.embedding for item in client.embeddings.create(**body).data]
    np.testing.assert_allclose(decoded, vectors, atol=1e-4)
    alone = client.embeddings.create(model="encoder", input="three").data[0].embedding
    np.testing.assert_allclose(alone, vectors[1], atol=1e-3)


def test_the_flex_tier_runs_in_the_batch_class(server, client):
    def spent():
        return server.total("rateio_class_device_seconds_total", **{"class": "batch"})

    before = spent()
    assert client.chat.completions.create(service_tier="flex", **HELLO).service_tier == "flex"
    assert spent() > before


def test_a_tenant_sees_its_own_language_models(server, client):
    assert [model.id for model in client.models.list()] == ["encoder", "impatient", "tiny"]
    reply = server.get("/v1/models/private", key="rationed")
    assert Model.model_validate(reply.json(), strict=True).id == "private"
    refusal(server.get("/v1/models/private", key="app"), 404, "model", "model_not_found")
    refusal(post(server, CHAT, HELLO | {"model": "private"}), 404, "model", "model_not_found")


def test_each_protocol_sends_the_other_kind_of_model_to_the_other(server):
    reply = post(server, CHAT, HELLO | {"model": "double"})
    assert "/v2/models/double/infer" in refusal(reply, 400, "model", "model_not_supported")
    server.infer("tiny", inputs(tensor([1])), key="app").assert_refused(400, CHAT)

    assert server.get("/v2/models/tiny/ready", key="app").status == 200
    metadata = server.get("/v2/models/private", key="rationed").json()
    assert (metadata["platform"], metadata["versions"]) == ("llama_gguf", ["1"])
    assert server.get("/v2/models/tiny/config", key="app").json()["backend"] == "llama"


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_beyond_the_context_gets_both_numbers(server, stream):
    reply = post(server, COMPLETIONS, {"model": "tiny", "prompt": "x" * 3000, "stream": stream})
    message = refusal(reply, 400, "prompt", "context_length_exceeded").replace(",", "")
    assert "3000" in message
    assert "2048" in message


def test_a_refused_stream_keeps_its_status_and_retry_after(server):
    body = HELLO | {"stream": True}
    assert post(server, CHAT, body, key="rationed").status == 200
    reply = post(server, CHAT, body, key="rationed")
    refusal(reply, 429, code="rate_limit_exceeded")
    assert int(reply.headers["Retry-After"]) > 0


def test_bad_parameters_are_refused_by_name_and_counted(server, client):
    before = server.outcomes("invalid", model="tiny")
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(logprobs=True, **HELLO)
    assert (raised.value.param, raised.value.code) == ("logprobs", "unsupported_parameter")
    reply = post(server, CHAT, HELLO | {"temprature": 1})
    assert '"temperature"' in refusal(reply, 400, "temprature", "unknown_parameter")
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": "#/none"}}}
    reply = post(server, CHAT, HELLO | {"response_format": schema})
    assert "#/none" in refusal(reply, 400, "response_format", "invalid_value")
    assert server.outcomes("invalid", model="tiny") == before + 3


@pytest.mark.parametrize(
    ("route", "declared"),
    [
        (CHAT, ChatParams),
        (COMPLETIONS, CompletionCreateParamsStreaming),
        (EMBEDDINGS, EmbeddingCreateParams),
    ],
)
def test_every_parameter_that_the_client_declares_is_known(server, route, declared):
    for name in declared.__annotations__.keys() - {"model"}:
        reply = post(server, route, {"model": "tiny", name: 0.5})
        assert reply.json()["error"]["code"] != "unknown_parameter", name


def test_what_only_the_model_can_check_is_refused_too(server):
    for path, body in [
        (COMPLETIONS, {"model": "tiny", "prompt": [999_999]}),
        (CHAT, HELLO | {"logit_bias": {"999999": 1}}),
    ]:
        assert "999999" in refusal(post(server, path, body), 400).replace(",", "")
    refusal(post(server, COMPLETIONS, {"model": "encoder", "prompt": "a"}), 400)


def test_every_error_under_v1_has_openai_s_shape(server):
    refusal(post(server, CHAT, HELLO, key="wrong"), 401, code="invalid_api_key")
    refusal(server.get("/v1/models"), 401, code="invalid_api_key")
    refusal(server.get("/v1/responses"), 404, code="unknown_url")
    refusal(server.get(CHAT), 405, code="method_not_allowed")
    refusal(request(server.http, "DELETE", "/v1/models/tiny"), 405, code="method_not_allowed")
    refusal(post(server, CHAT, {}), 400, "model", "missing_required_parameter")
    refusal(post(server, CHAT, []), 400, code="invalid_type")
    for body in [b"", b"{", b'{"model": "\xff"}', b'{"model": "\\ud800"}', b"[" * 10_000]:
        assert "JSON" in refusal(server.post(CHAT, body, key="app"), 400)
    large = gzip.compress(b" " * (17 << 20), 1)
    reply = server.post(CHAT, large, key="app", headers={"Content-Encoding": "gzip"})
    assert "16 MiB" in refusal(reply, 413, code="request_too_large")


@pytest.mark.parametrize(
    ("data", "status", "code"),
    [
        (head(CHAT, "Content-Length: 1000000"), 401, "invalid_api_key"),
        (head(CHAT, KEY, "Content-Length: 1000000000"), 413, "request_too_large"),
        (head(CHAT, KEY, "Content-Length: many"), 400, None),
        (head(CHAT, KEY, "Filler: " + "x" * 20_000), 431, None),
        (raw(CHAT, HELLO, "Content-Encoding: br"), 415, None),
    ],
    ids=["key", "body", "length", "head", "coding"],
)
def test_a_request_that_cannot_be_read_gets_openai_s_shape(server, data, status, code):
    with Connection(server.http) as connection:
        connection.send(data)
        refusal(connection.read(), status, code=code)


def read_to_the_end(port, data):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(data)
        with connection.makefile("rb") as stream:
            return stream.read()


def test_an_http_1_0_client_gets_a_stream_with_no_chunks(server):
    data = raw(CHAT, HELLO | {"stream": True}, "Connection: keep-alive")
    reply = read_to_the_end(server.http, data.replace(b"HTTP/1.1", b"HTTP/1.0"))
    headers, body = reply.split(b"\r\n\r\n")
    assert b"Connection: close" in headers
    assert events(body)[-1]["choices"][0]["finish_reason"] == "length"


def test_a_connection_serves_the_requests_behind_a_stream(server):
    stream = raw(CHAT, HELLO | {"stream": True})
    reply = read_to_the_end(server.http, stream * 2 + raw(CHAT, HELLO, "Connection: close"))
    *streams, last = reply.split(b"\r\n0\r\n\r\n")
    assert [one.endswith(b"data: [DONE]\n\n") for one in streams] == [True, True]
    assert last.startswith(b"HTTP/1.1 200")
    assert json.loads(last.split(b"\r\n\r\n")[1])["object"] == "chat.completion"


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_the_request(server, stream):
    before = server.outcomes("cancelled", model="tiny")
    with Connection(server.http) as connection:
        connection.send(raw(COMPLETIONS, ENDLESS | {"stream": stream}))
        server.wait_for_in_flight(1, model="tiny")
        if stream:
            assert connection.read().status == 200
    server.wait_for_in_flight(0, model="tiny")
    assert server.outcomes("cancelled", model="tiny") == before + 1


def test_an_error_in_mid_stream_is_an_event(client):
    stream = client.completions.create(stream=True, **ENDLESS | {"model": "impatient"})
    assert next(stream).choices[0].text == "a"
    with pytest.raises(openai.APIError) as raised:
        list(stream)
    assert raised.value.code == "timeout"


def test_stopping_ends_a_stream_that_is_read_and_closes_one_that_is_not(tmp_path, tiny_model):
    with (
        Server(tmp_path, f"tiny={tiny_model}") as server,
        socket.socket() as stalled,
        closing(http.client.HTTPConnection("127.0.0.1", server.http, PATIENCE)) as reader,
    ):
        # Small segments keep the server's send buffer small, so that it soon fills.
        stalled.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", server.http))
        stalled.sendall(raw(COMPLETIONS, ENDLESS | {"stream": True}))
        server.wait_for_in_flight(1)
        body = {"model": "tiny", "prompt": "a", "max_tokens": 200, "stream": True, "priority": 1}
        reader.request("POST", COMPLETIONS, json.dumps(body | ONLY_A))
        reply = reader.getresponse()
        server.process.send_signal(signal.SIGTERM)
        assert "".join(event["choices"][0]["text"] for event in events(reply.read())) == "a" * 200
        assert server.process.wait(PATIENCE) == 0
