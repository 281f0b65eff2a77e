"""Every type and kind of shape comes back as the runtime computed it."""

import json
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tritonclient.utils import triton_to_np_dtype

from harness import models
from harness.plain_http import inputs, tensor
from harness.triton import Client, floats, message, stub

NUMBERS = [name for name in models.TYPES if name != "BYTES"]


def extremes(datatype):
    dtype = triton_to_np_dtype(datatype)
    if datatype == "BOOL":
        values = [True, False, False, True, True, False]
    elif "INT" in datatype:
        limits = np.iinfo(dtype)
        values = [limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max]
    else:
        limits = ml_dtypes.finfo(dtype)
        values = [limits.min, limits.smallest_subnormal, 0.1, 1 / 3, 1 + limits.eps, limits.max]
    return np.array(values, dtype).reshape(2, 3)


def strings(*values):
    return np.array([values], object)


@pytest.mark.parametrize("datatype", NUMBERS)
def test_the_extremes_of_each_type_come_back_bit_for_bit(server, client, datatype):
    given = extremes(datatype)
    if (client.protocol, datatype) == ("json", "BF16"):
        # Triton's client refuses to put this type in JSON.
        body = inputs(tensor(given.astype(float).ravel().tolist(), [2, 3], datatype=datatype))
        answer = np.array(server.infer(datatype, body).data(), given.dtype).reshape(2, 3)
    else:
        answer = client.infer(datatype, given)
    assert (answer.dtype, answer.shape) == (given.dtype, given.shape)
    assert answer.tobytes() == given.tobytes()


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_json_carries_nan_and_infinity(server, datatype):
    body = inputs(tensor([math.nan, math.inf, -math.inf, 1.5], datatype=datatype))
    assert_array_equal(server.infer(datatype, body).data(), [math.nan, math.inf, -math.inf, 1.5])


@pytest.mark.parametrize(
    ("datatype", "field"),
    [
        ("BOOL", "bool_contents"),
        *[(f"INT{bits}", "int_contents") for bits in (8, 16, 32)],
        *[(f"UINT{bits}", "uint_contents") for bits in (8, 16, 32)],
        ("INT64", "int64_contents"),
        ("UINT64", "uint64_contents"),
        ("FP32", "fp32_contents"),
        ("FP64", "fp64_contents"),
    ],
)
def test_grpc_takes_typed_contents(server, datatype, field):
    given = extremes(datatype)
    request = message(datatype, [2, 3], datatype=datatype, **{field: given.ravel().tolist()})
    with stub(server) as service:
        assert service.ModelInfer(request).raw_output_contents == [given.tobytes()]


def test_grpc_takes_typed_strings(server):
    request = message("BYTES", [1, 2], datatype="BYTES", bytes_contents=[b"ab", b""])
    with stub(server) as service:
        assert service.ModelInfer(request).raw_output_contents == [b"\2\0\0\0ab\0\0\0\0"]


def test_binary_strings_may_hold_any_bytes(server, transport):
    given = strings(b"plain", b"", b"a\0b\0", b"\xff\xfe\x80", "ação".encode(), b"z" * 70_000)
    assert Client(server, transport).infer("BYTES", given).tolist() == given.tolist()


def test_json_strings_keep_escapes_and_unicode(server):
    given = ["", 'a "quoted" \\ word', "a\0b", "line\nbreak\t\x1f", "ação", "😀", "NaN"]
    assert server.infer("BYTES", inputs(tensor(given, datatype="BYTES"))).data() == given
    assert Client(server, "json").infer("BYTES", strings(*given)).tolist() == [given]


def test_bytes_that_json_cannot_carry_are_refused_rather_than_mangled(server):
    entry = {"name": "x", "datatype": "BYTES", "shape": [1, 1]}
    header = inputs({**entry, "parameters": {"binary_data_size": 6}})
    headers = {"Inference-Header-Content-Length": str(len(header))}
    reply = server.infer("BYTES", header + b"\2\0\0\0\xff\xfe", headers=headers)
    reply.assert_refused(400, "UTF-8")


def test_a_scalar_has_no_axes(client):
    answer = client.infer("scalar", np.array(1.25, np.float32))
    assert (answer.shape, answer.item()) == ((), 2.5)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (0, 0)])
@pytest.mark.parametrize(("model", "dtype"), [("double", np.float32), ("BYTES", object)])
def test_an_empty_tensor_keeps_its_shape(client, model, dtype, shape):
    assert client.infer(model, np.empty(shape, dtype)).shape == shape


def test_every_dynamic_axis_may_change_between_requests(client):
    for shape in [(1, 1, 1), (3, 5, 7), (2, 64, 33), (1, 1, 1)]:
        given = np.random.default_rng(1).standard_normal(shape, np.float32)
        assert_array_equal(client.infer("volume", given), 2 * given, strict=True)


def test_an_output_may_take_its_shape_from_the_data(client):
    assert client.infer("positives", floats(1, -2, 3, -4)).tolist() == [1, 3]
    assert client.infer("positives", floats(-1)).tolist() == []


def test_an_image_sized_tensor_comes_back_whole(client):
    given = np.random.default_rng(2).standard_normal((3, 224, 224), np.float32)
    assert_array_equal(client.infer("volume", given), 2 * given)


def test_a_message_may_exceed_the_usual_grpc_limit(server, transport):
    given = np.arange(2_000_000, dtype=np.float32).reshape(1, -1)
    assert_array_equal(Client(server, transport).infer("double", given), 2 * given)


def test_weights_are_read_from_the_file_beside_the_model(client):
    given = floats([1, 0, 2, 0], [0, 1, 0, 3])
    assert_array_equal(client.infer("external", given), given @ models.WEIGHTS)


def test_json_data_may_be_nested(server):
    assert server.infer("double", inputs(tensor([[1, 2], [3, 4]], [2, 2]))).data() == [2, 4, 6, 8]


def test_json_fields_may_come_in_any_order(server):
    entry = {"data": [1, 2], "shape": [1, 2], "datatype": "FP32", "name": "x"}
    body = json.dumps({"outputs": [{"name": "y"}], "inputs": [entry]}, indent=2)
    assert server.infer("double", body).data() == [2, 4]


def test_inputs_are_matched_by_name_and_only_the_wanted_outputs_are_sent(client):
    arrays = {"right": floats([1, 2, 3, 4]), "left": floats([10, 20, 30, 40])}
    result = client.result("pair", arrays, ["difference"])
    assert result.as_numpy("difference").tolist() == [[9, 18, 27, 36]]
    assert result.as_numpy("sum") is None
