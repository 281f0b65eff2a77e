"""A real model, fetched by the server from the hub, answers as Python's ONNX Runtime does."""

import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness import models
from harness.long_run import blocker, mean_batch, queued_together
from harness.plain_http import curl, inputs, tensor
from harness.server import DOWNLOAD_PATIENCE, ONE_LANE, Server, write_config
from harness.triton import INVALID, PROTOCOLS, Client, assert_refused

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = {"fp32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
OUTPUT = "last_hidden_state"
KEYS = {name: f"key-of-the-{name}-team" for name in ["search", "support", "archive"]}
VOCABULARY = 30522
# Batching the int8 model moves its answers by a thousand times this.
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("minilm")
    served = {name: {"path": f"hf://{REPOSITORY}/{file}"} for name, file in FILES.items()}
    config = write_config(
        folder,
        devices=ONE_LANE,
        tenants={name: {"keys": [f"env:{name}_key"]} for name in KEYS},
        models=served | blocker(folder),
    )
    env = {**os.environ, "RATEIO_CACHE": str(cache)} | {f"{n}_key": k for n, k in KEYS.items()}
    with Server(folder, "--config", config, env=env, patience=DOWNLOAD_PATIENCE) as running:
        for name in FILES:
            ready = running.get(f"/v2/models/{name}/ready", key=KEYS["search"])
            assert ready.status == 200, running.log
        yield running


@pytest.fixture(scope="module")
def expected(server, cache):
    folder = cache / "hub" / REPOSITORY / "main"
    sessions = {name: models.reference(folder / file) for name, file in FILES.items()}
    return lambda model, arrays: sessions[model].run([OUTPUT], arrays)[0]


def text(seed, rows=1, tokens=12):
    """Random words, each row padded from a different place."""
    random = np.random.default_rng(seed)
    mask = np.arange(tokens) < random.integers(tokens // 2, tokens + 1, (rows, 1))
    return {
        "input_ids": random.integers(1000, VOCABULARY, (rows, tokens)) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros((rows, tokens), np.int64),
    }


def call(server, number, model, arrays):
    """Takes each tenant and each protocol in turn."""
    key = list(KEYS.values())[number % 3]
    client = Client(server, PROTOCOLS[number // 3 % 3], key)
    return functools.partial(client.infer, model, arrays, OUTPUT)


@pytest.mark.parametrize("model", FILES)
def test_answers_match_the_python_runtime(server, expected, protocol, model):
    client = Client(server, protocol, KEYS["search"])
    for arrays in [text(1), text(2, rows=3, tokens=40)]:
        answer = client.infer(model, arrays, OUTPUT)
        assert_allclose(answer, expected(model, arrays), atol=TOLERANCE, strict=True)


def test_curl_gets_the_same_answer(server, expected):
    arrays = text(3)
    body = inputs(*[tensor(a.tolist(), a.shape, name, "INT64") for name, a in arrays.items()])
    options = ["--oauth2-bearer", KEYS["support"], "--data", body.decode()]
    (output,) = json.loads(curl(server.http, "/v2/models/fp32/infer", *options))["outputs"]
    assert (output["name"], output["datatype"]) == (OUTPUT, "FP32")
    answer = np.reshape(output["data"], output["shape"])
    assert_allclose(answer, expected("fp32", arrays), atol=TOLERANCE)


def test_metadata_is_read_from_the_model(server):
    metadata = server.get("/v2/models/fp32", key=KEYS["search"]).json()
    assert metadata["inputs"] == [
        {"name": name, "datatype": "INT64", "shape": [-1, -1]} for name in text(0)
    ]
    assert metadata["outputs"] == [{"name": OUTPUT, "datatype": "FP32", "shape": [-1, -1, 384]}]


def test_requests_of_different_tenants_share_a_run(server, expected):
    texts = [text(seed) for seed in range(3)]
    calls = [call(server, number, "fp32", arrays) for number, arrays in enumerate(texts)]
    futures, before, after = queued_together(server, calls, KEYS["search"])
    for future, arrays in zip(futures, texts, strict=True):
        assert_allclose(future.result(), expected("fp32", arrays), atol=TOLERANCE)
    # Each tenant sent one row, so a larger run held another tenant's.
    assert mean_batch(before, after, model="fp32") > 1


def test_tenants_shapes_and_models_that_wait_together_get_their_own_answers(server, expected):
    work = [
        ("int8" if number % 4 == 3 else "fp32", text(number, 1 + number % 2, 8 + 3 * (number % 5)))
        for number in range(24)
    ]
    calls = [call(server, number, *item) for number, item in enumerate(work)]
    futures, before, after = queued_together(server, calls, KEYS["search"])
    for future, item in zip(futures, work, strict=True):
        assert_allclose(future.result(), expected(*item), atol=TOLERANCE, strict=True)
    alone = np.mean([len(arrays["input_ids"]) for model, arrays in work if model == "fp32"])
    assert mean_batch(before, after, model="fp32") > alone


def test_a_stream_of_mixed_requests_gets_the_right_answers(server, expected):
    work = [(list(FILES)[number % 2], text(number, tokens=6 + number % 3)) for number in range(72)]
    with ThreadPoolExecutor(12) as threads:
        futures = [threads.submit(call(server, number, *item)) for number, item in enumerate(work)]
    for future, item in zip(futures, work, strict=True):
        assert_allclose(future.result(), expected(*item), atol=TOLERANCE, strict=True)


def test_the_int8_model_runs_unbatched_and_says_why(server, expected):
    assert "DynamicQuantizeLinear" in server.log_line("int8", "runs unbatched: ")
    texts = [text(seed) for seed in range(6)]
    joined = {name: np.concatenate([each[name] for each in texts]) for name in texts[0]}
    alone = np.concatenate([expected("int8", arrays) for arrays in texts])
    assert np.abs(expected("int8", joined) - alone).max() > 100 * TOLERANCE

    calls = [call(server, number, "int8", arrays) for number, arrays in enumerate(texts)]
    futures, before, after = queued_together(server, calls, KEYS["search"])
    assert_allclose(np.concatenate([future.result() for future in futures]), alone, atol=TOLERANCE)
    assert mean_batch(before, after, model="int8") == 1


def test_a_token_beyond_the_vocabulary_fails_only_its_own_request(server, expected):
    texts = [text(seed) for seed in range(5)]
    texts[2]["input_ids"][0, 1] = VOCABULARY + 5
    calls = [call(server, number, "fp32", arrays) for number, arrays in enumerate(texts)]
    futures, _, _ = queued_together(server, calls, KEYS["search"])
    assert_refused(futures[2].exception(), INVALID, str(VOCABULARY + 5))
    for number in [0, 1, 3, 4]:
        assert_allclose(futures[number].result(), expected("fp32", texts[number]), atol=TOLERANCE)
