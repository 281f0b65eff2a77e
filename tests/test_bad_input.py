"""Bad input gets a 4xx that names its cause, and harms nobody else."""

import gzip
import json

import grpc
import numpy as np
import pytest

from harness import models
from harness.long_run import long_run
from harness.plain_http import HEADER_LENGTH, Connection, head, inputs, tensor
from harness.server import Server, write_config
from harness.triton import (
    INVALID,
    NOT_FOUND,
    TOO_LARGE,
    UNIMPLEMENTED,
    Client,
    floats,
    message,
    refused,
    stub,
)

ROW = floats([1, 2, 3, 4])
GOOD = tensor([1, 2])
LIMIT = 64 * 1024


def without(field):
    return {name: value for name, value in GOOD.items() if name != field}


def one(datatype, value):
    return datatype, inputs(tensor([value], datatype=datatype))


# The model, the body, and words that the error must have.
BAD_JSON = {
    "empty body": ("double", b""),
    "not JSON": ("double", b"hello", "JSON"),
    "cut short": ("double", inputs(GOOD)[:-9], "JSON"),
    "text after the end": ("double", inputs(GOOD) + b" {}", "JSON"),
    "missing comma": ("double", inputs(GOOD).replace(b"[1, 2]}", b"[1 2]}")),
    "not UTF-8": ("double", inputs(GOOD, id="?").replace(b"?", b"\xff"), "UTF-8"),
    "not an object": ("double", b"[1, 2]", "object"),
    "no inputs": ("double", b"{}", "input"),
    "inputs not a list": ("double", b'{"inputs": 3}', "inputs"),
    "no name": ("double", inputs(without("name")), "name"),
    "no type": ("double", inputs(without("datatype")), "datatype"),
    "no shape": ("double", inputs(without("shape")), "shape"),
    "no data": ("double", inputs(without("data")), "data"),
    "input given twice": ("double", inputs(GOOD, GOOD), '"x"'),
    "unknown type": ("double", inputs(tensor([1], datatype="FLOAT")), "FLOAT"),
    "too few values": ("double", inputs(tensor([1, 2, 3], [1, 5])), "3", "5"),
    "too many values": ("double", inputs(tensor([1, 2, 3], [1, 2])), "shape"),
    "negative axis": ("double", inputs(tensor([1], [-1, -1])), "shape"),
    "fractional axis": ("double", inputs(tensor([1], [1, 1.5])), "shape"),
    "axis beyond 64 bits": ("double", inputs(tensor([1], [1, 2**70])), "shape"),
    "count wraps to zero": ("double", inputs(tensor([], [2**32, 2**32])), "shape"),
    "byte size wraps to zero": ("double", inputs(tensor([], [1, 2**62])), "shape"),
    "huge shape, little data": ("double", inputs(tensor([1], [10**6, 10**6])), "shape"),
    "thousands of axes": ("double", inputs(tensor([1], [1] * 5000)), "shape"),
    "deep data": (
        "double",
        inputs(tensor("?", [1, 1])).replace(b'"?"', b"[" * 10**5 + b"]" * 10**5),
    ),
    "string for a number": (*one("FP32", "1"), '"x"'),
    "null for a number": (*one("FP32", None), '"x"'),
    "number for a string": (*one("BYTES", 1), '"x"'),
    "fraction for an integer": (*one("INT32", 1.5), '"x"'),
    "beyond INT8": (*one("INT8", 128), "INT8"),
    "beyond INT64": (*one("INT64", 2**63), "INT64"),
    "negative UINT32": (*one("UINT32", -1), "UINT32"),
    "unknown output": ("double", inputs(GOOD, outputs=[{"name": "logits"}]), "logits"),
    "timeout not a number": ("double", inputs(GOOD, parameters={"timeout": "soon"}), "timeout"),
    "negative timeout": ("double", inputs(GOOD, parameters={"timeout": -5}), "timeout"),
}


@pytest.mark.parametrize("case", BAD_JSON)
def test_a_bad_json_request_is_refused_with_its_cause(server, case):
    model, body, *words = BAD_JSON[case]
    server.infer(model, body).assert_refused(400, *words)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        pytest.param({"left": ROW, "rihgt": ROW}, ["rihgt"], id="wrong name"),
        pytest.param({"left": ROW}, ["right"], id="missing input"),
        pytest.param({"left": ROW, "right": ROW, "extra": ROW}, ["extra"], id="extra input"),
        pytest.param(
            {"left": ROW, "right": ROW.astype(int)}, ["right", "FP32", "INT64"], id="type"
        ),
        pytest.param({"left": ROW, "right": ROW[:, :3]}, ["right", "3", "4"], id="fixed axis"),
        pytest.param({"left": ROW, "right": ROW[0]}, ["right", "shape"], id="rank"),
        pytest.param({"left": ROW.repeat(2, 0), "right": ROW.repeat(3, 0)}, ["2", "3"], id="rows"),
    ],
)
def test_inputs_that_do_not_fit_the_model_are_refused_with_the_cause(client, arrays, words):
    with refused(INVALID, *words):
        client.infer("pair", arrays, "sum")


@pytest.mark.parametrize(
    ("datatype", "shape", "size", "data"),
    [
        pytest.param("FP32", [1, 2], 4, bytes(4), id="smaller than the shape"),
        pytest.param("FP32", [1, 2], 12, bytes(12), id="larger than the shape"),
        pytest.param("FP32", [1, 2], 8, bytes(7), id="body ends early"),
        pytest.param("FP32", [1, 2], 8, bytes(9), id="bytes left over"),
        pytest.param("FP32", [1, 2], -8, bytes(8), id="negative size"),
        pytest.param("FP32", [1, 2], 2**64 - 1, bytes(8), id="size wraps"),
        pytest.param("FP32", [2**31, 2**31], 0, b"", id="shape wraps"),
        pytest.param("BYTES", [1, 1], 6, b"\xff\xff\xff\xffab", id="string runs past the end"),
        pytest.param("BYTES", [1, 1], 2, b"\1\0", id="length prefix cut short"),
        pytest.param("BYTES", [1, 2], 5, b"\1\0\0\0a", id="too few strings"),
        pytest.param("BYTES", [1, 1], 8, bytes(8), id="too many strings"),
        pytest.param("BYTES", [10**5, 10**5], 4, bytes(4), id="billions of strings"),
    ],
)
def test_binary_data_that_disagrees_with_its_shape_is_refused(server, datatype, shape, size, data):
    entry = {"name": "x", "datatype": datatype, "shape": shape}
    header = inputs({**entry, "parameters": {"binary_data_size": size}})
    reply = server.infer(datatype, header + data, headers={HEADER_LENGTH: str(len(header))})
    reply.assert_refused(400)
    if size == len(data):
        request = message(datatype, shape, data, datatype=datatype)
        assert_invalid(server, request, '"x"')


@pytest.mark.parametrize("length", ["9999", "-1", "ten", "1" * 30])
def test_a_bad_header_length_is_refused(server, length):
    reply = server.infer("double", inputs(GOOD), headers={HEADER_LENGTH: length})
    reply.assert_refused(400, HEADER_LENGTH)


def assert_invalid(server, request, word):
    with stub(server) as service, pytest.raises(grpc.RpcError) as caught:
        service.ModelInfer(request)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert word in caught.value.details()


@pytest.mark.parametrize(
    ("bad", "word"),
    [
        pytest.param(message("double", [1, 2]), '"x"', id="no data"),
        pytest.param(message("double", [1, 2], fp32_contents=[1]), '"x"', id="too few values"),
        pytest.param(message("double", [1, 1], int_contents=[1]), '"x"', id="wrong field"),
        pytest.param(message("double", [1, 1], bytes(4), fp32_contents=[1]), "raw", id="both"),
        pytest.param(message("double", [-1, -1], bytes(4)), "shape", id="negative axis"),
        pytest.param(message("double", [1, 1], bytes(4), datatype="F32"), "F32", id="type"),
        pytest.param(
            message("INT8", [1, 1], datatype="INT8", int_contents=[300]), "INT8", id="range"
        ),
    ],
)
def test_a_bad_grpc_message_is_refused_with_its_cause(server, bad, word):
    assert_invalid(server, bad, word)


def test_grpc_needs_one_raw_entry_for_each_input(server):
    request = message("pair", [1, 4], bytes(16), name="left")
    request.inputs.add(name="right", datatype="FP32", shape=[1, 4])
    assert_invalid(server, request, "raw_input_contents")


def test_an_unknown_model_or_version_is_not_found(client):
    with refused(NOT_FOUND, "absent"):
        client.infer("absent", ROW)
    with refused(NOT_FOUND, "double", "7"):
        client.infer("double", ROW, model_version="7")


def test_features_that_are_not_built_are_refused_rather_than_ignored(server, transport):
    client = Client(server, transport)
    with refused(INVALID, "sequence"):
        client.infer("double", ROW, sequence_id=5, sequence_start=True)
    for method in ["get_trace_settings", "get_system_shared_memory_status"]:
        with refused(UNIMPLEMENTED):
            client.call(method)


def test_bad_requests_leave_those_waiting_beside_them_alone(server):
    client = Client(server, "binary")
    with long_run(server) as submit:
        good = [submit(client.infer, "double", floats([n, n])) for n in range(4)]
        server.wait_for_in_flight(4, model="double")
        bad = [body for model, body, *_ in BAD_JSON.values() if model == "double"]
        assert {server.infer("double", body).status for body in bad} == {400}
    assert [future.result().tolist() for future in good] == [[[2 * n, 2 * n]] for n in range(4)]


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    served = models.save_all(folder, double=models.scale(2))
    config = write_config(folder, limits={"request_size": "64KiB"}, models=served)
    with Server(folder, "--config", config) as running:
        yield running


def test_a_body_over_the_limit_is_refused(limited, protocol):
    with refused(TOO_LARGE):
        Client(limited, protocol).infer("double", np.ones((1, LIMIT), np.float32))


def test_a_client_still_sending_a_large_body_can_read_its_refusal(limited):
    limited.infer("double", bytes(8 << 20)).assert_refused(413, "request_size")


def test_a_body_at_the_limit_is_served(limited):
    assert limited.infer("double", inputs(GOOD).ljust(LIMIT)).data() == [2, 4]
    limited.infer("double", inputs(GOOD).ljust(LIMIT + 1)).assert_refused(413)


def test_the_limit_holds_for_chunked_and_inflated_bodies(limited):
    body = inputs(GOOD).ljust(LIMIT + 1)
    limited.infer("double", iter([body[:40_000], body[40_000:]])).assert_refused(413)
    packed = gzip.compress(body)
    limited.infer("double", packed, headers={"Content-Encoding": "gzip"}).assert_refused(413)
    with refused(TOO_LARGE):
        zeros = np.zeros((1, LIMIT), np.float32)
        Client(limited, "grpc").infer("double", zeros, compression_algorithm="gzip")


def test_the_default_limit_refuses_from_the_declared_length_alone(server):
    with Connection(server.http) as connection:
        connection.send(head("/v2/models/double/infer", f"Content-Length: {(64 << 20) + 1}"))
        connection.read().assert_refused(413, "64")


def test_an_error_that_quotes_odd_characters_is_still_json(server):
    name = 'a"b\\c\n\0é'
    reply = server.infer("double", inputs(tensor([1], name=name)))
    assert reply.status == 400
    assert "é" in json.loads(reply.body)["error"]
