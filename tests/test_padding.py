"""Requests of different lengths share a run, and each gets the answer that it gets alone."""

import json
import os
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tritonclient.utils import triton_to_np_dtype

from harness import models
from harness.long_run import blocker, mean_batch, queued_together
from harness.models import node, value
from harness.server import DOWNLOAD_PATIENCE, ONE_LANE, Server, rateio, write_config
from harness.triton import INVALID, PROTOCOLS, Client, assert_refused, floats

MINILM = "Xenova/all-MiniLM-L6-v2"
HIDDEN = "last_hidden_state"
TOKENS = {"input_ids": 0, "attention_mask": 0, "token_type_ids": 0}
ZEROS = {"inputs": {"x": 0}}
TRIMMED = {**ZEROS, "trim": "y"}


def reduce(operator):
    nodes = [node(operator, ["x"], ["y"], axes=[1])]
    return models.model(nodes, [value("x")], [value("y", ["rows", 1])])


def last_column():
    nodes = [node("Gather", ["x", "last"], ["y"], axis=1)]
    return models.model(nodes, [value("x")], [value("y", ["rows", 1])], last=[-1])


def outer_product():
    nodes = [node("Einsum", ["x", "x"], ["y"], equation="bci,bcj->bij")]
    square = value("y", ["rows", "length", "length"])
    return models.model(nodes, [value("x", ["rows", 2, "length"])], [square])


def mean_by_length():
    nodes = [
        node("ReduceSum", ["x", "axes"], ["sum"]),
        node("Cast", ["lengths"], ["count"], to=models.TYPES["FP32"]),
        node("Div", ["sum", "count"], ["y"]),
    ]
    given = [value("x"), value("lengths", ["rows", 1], "INT64")]
    return models.model(nodes, given, [value("y", ["rows", 1])], axes=[1])


# Each model, and how it is padded.
SAFE = {
    "lookup": (models.lookup(), TRIMMED),
    "norm": (reduce("ReduceL2"), ZEROS),
    "largest": (reduce("ReduceMax"), {"inputs": {"x": "-.inf"}}),
    "last": (last_column(), {**ZEROS, "side": "left"}),
    "mean_by_length": (mean_by_length(), ZEROS),
    "outer": (
        outer_product(),
        {"inputs": {"x": {"value": 0, "axis": 2}}, "trim": {"y": {"axis": [1, 2]}}},
    ),
    **{name: (models.identity(name), TRIMMED) for name in models.TYPES},
}
# And what the server must say of it.
UNSAFE = {
    "mean": (reduce("ReduceMean"), ZEROS, 'padding changes output "y"'),
    "wrong_value": (reduce("ReduceMax"), ZEROS, 'padding changes output "y"'),
    "wrong_side": (last_column(), ZEROS, "on the right side"),
    "untrimmed": (models.scale(2), ZEROS, "list it under pad.trim"),
}


def save_padded(folder, cases):
    served = models.save_all(folder, **{name: case[0] for name, case in cases.items()})
    return {name: {**served[name], "pad": case[1]} for name, case in cases.items()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("padding")
    served = save_padded(folder, SAFE | UNSAFE) | blocker(folder)
    config = write_config(folder, devices=ONE_LANE, models=served)
    with Server(folder, "--config", config) as running:
        yield running


def together(server, model, requests, output="y", protocols=PROTOCOLS):
    """Returns the requests' futures and the mean size of their runs."""
    calls = [
        partial(Client(server, protocols[number % len(protocols)]).infer, model, arrays, output)
        for number, arrays in enumerate(requests)
    ]
    futures, before, after = queued_together(server, calls)
    return futures, mean_batch(before, after, model=model)


def assert_as_alone(source, futures, requests):
    session = models.reference(source)
    for future, given in zip(futures, requests, strict=True):
        (alone,) = session.run(None, given if isinstance(given, dict) else {"x": given})
        assert_allclose(future.result(), alone, atol=1e-4, strict=True)


def negatives(*shape):
    return -np.random.default_rng(shape).uniform(1, 2, shape).astype(np.float32)


# No two requests have one length, so any run of several was padded.
@pytest.mark.parametrize(
    ("model", "make"),
    [
        ("lookup", lambda length: np.arange(2 * length).reshape(2, length) + length),
        ("norm", partial(negatives, 1)),
        ("largest", partial(negatives, 2)),
        ("last", partial(negatives, 2)),
        ("outer", partial(negatives, 2, 2)),
        ("mean_by_length", lambda n: {"x": negatives(1, n), "lengths": np.array([[n]])}),
    ],
)
def test_different_lengths_share_a_run_and_each_gets_its_own_answer(server, model, make):
    requests = [make(length) for length in range(20, 26)]
    futures, batch = together(server, model, requests)
    assert_as_alone(SAFE[model][0].SerializeToString(), futures, requests)
    assert batch > len(futures[0].result())


@pytest.mark.parametrize("datatype", [name for name in models.TYPES if name != "BF16"])
def test_every_type_is_padded_and_trimmed(server, datatype):
    requests = [np.arange(1, length + 1).reshape(1, -1) for length in range(20, 25)]
    if datatype == "BYTES":
        requests = [given.astype(bytes) for given in requests]
    requests = [given.astype(triton_to_np_dtype(datatype)) for given in requests]
    futures, batch = together(server, datatype, requests, protocols=["binary"])
    for future, given in zip(futures, requests, strict=True):
        assert_array_equal(future.result(), given, strict=True)
    assert batch > 1


def test_an_empty_or_rejected_request_leaves_its_mates_alone(server):
    requests = [np.array([ids], np.int64) for ids in [[1, 2, 3], [], [4, 5, 6, 7], [8, 100, 9]]]
    futures, _ = together(server, "lookup", requests, protocols=["binary"])
    assert_as_alone(models.lookup().SerializeToString(), futures[:3], requests[:3])
    assert_refused(futures[3].exception(), INVALID, "100")


def test_a_very_long_request_among_short_ones_is_answered_as_they_are(server):
    requests = [floats([3, 4])] * 12 + [np.ones((1, 40_000), np.float32)]
    futures, _ = together(server, "norm", requests, protocols=["binary"])
    assert [future.result().item() for future in futures] == [5] * 12 + [200]


@pytest.mark.parametrize("model", UNSAFE)
def test_a_model_that_padding_would_change_batches_equal_shapes_and_says_why(server, model):
    proto, _, reason = UNSAFE[model]
    server.log_line(f'"{model}"', "batches only equal shapes", reason)
    requests = [negatives(1, length) for length in [20, 21] * 4]
    futures, batch = together(server, model, requests)
    assert_as_alone(proto.SerializeToString(), futures, requests)
    assert 1 < batch <= 4


def check(folder, served, env=None):
    config = write_config(folder, models=served)
    result = rateio("check", "--config", config, "--format", "json", env=env)
    return result.returncode, {row["model"]: row for row in json.loads(result.stdout)}


def test_check_says_which_models_are_padded(tmp_path):
    status, rows = check(tmp_path, save_padded(tmp_path, SAFE | UNSAFE))
    assert status == 0
    assert {name for name, row in rows.items() if row["padded"]} == set(SAFE)
    for name, (_, _, reason) in UNSAFE.items():
        assert reason in rows[name]["detail"]


@pytest.mark.parametrize(
    ("pad", "words"),
    [
        ({"inputs": {"ids": 0}}, 'pad.inputs: the model has no input "ids"; it has "x"'),
        ({"inputs": {"x": 0.5}}, 'is INT64, which cannot hold "0.5"'),
        ({"inputs": {"x": {"value": 0, "axis": 2}}}, "cannot be axis 2"),
        ({**ZEROS, "trim": "z"}, 'pad.trim: the model has no output "z"'),
        ({**ZEROS, "trim": {"y": {"axis": 2}}}, "has the shape [-1,-1,3]"),
    ],
)
def test_padding_that_does_not_fit_the_model_fails_it(tmp_path, pad, words):
    status, rows = check(tmp_path, save_padded(tmp_path, {"m": (models.lookup(), pad)}))
    assert status == 1
    assert words in rows["m"]["detail"]


@pytest.fixture(scope="module")
def minilm(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("minilm")
    ways = {
        "embed": TOKENS,
        "wrong_mask": {**TOKENS, "attention_mask": 1},
        "no_types": {"input_ids": 0, "attention_mask": 0},
    }
    served = {
        name: {"path": f"hf://{MINILM}/onnx/model.onnx", "pad": {"inputs": way, "trim": [HIDDEN]}}
        for name, way in ways.items()
    } | blocker(folder)
    config = write_config(folder, devices=ONE_LANE, models=served)
    env = {**os.environ, "RATEIO_CACHE": str(cache)}
    with Server(folder, "--config", config, env=env, patience=DOWNLOAD_PATIENCE) as running:
        yield running, cache / "hub" / MINILM / "main/onnx/model.onnx"


def text(tokens):
    return {
        "input_ids": np.random.default_rng(tokens).integers(1000, 30_000, (1, tokens)),
        "attention_mask": np.ones((1, tokens), np.int64),
        "token_type_ids": np.zeros((1, tokens), np.int64),
    }


def test_minilm_answers_text_of_any_length_as_it_does_alone(minilm):
    server, file = minilm
    requests = [text(tokens) for tokens in range(4, 21)]
    requests[5]["attention_mask"][0, -3:] = 0
    futures, batch = together(server, "embed", requests, HIDDEN)
    assert_as_alone(file, futures, requests)
    assert batch > 1


def test_odd_requests_to_minilm_change_no_answer(minilm):
    server, file = minilm
    all_masked = {**text(9), "attention_mask": np.zeros((1, 9), np.int64)}
    uneven = {**text(9), "token_type_ids": np.zeros((1, 10), np.int64)}
    requests = [text(10), all_masked, text(11), uneven]
    futures, _ = together(server, "embed", requests, HIDDEN)
    assert_as_alone(file, futures[:3], requests[:3])
    assert_refused(futures[3].exception(), INVALID)


def test_mistakes_in_padding_minilm_are_found_when_it_loads(minilm):
    server, _ = minilm
    server.log_line('"wrong_mask"', f'padding changes output "{HIDDEN}"')
    server.log_line('"no_types"', 'should pad.inputs list "token_type_ids"?')
