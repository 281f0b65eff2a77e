"""Small ONNX models. Unless said otherwise, each has one input "x" and one output "y"."""

import functools
import time

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

TYPES = {
    "BOOL": TensorProto.BOOL,
    "INT8": TensorProto.INT8,
    "INT16": TensorProto.INT16,
    "INT32": TensorProto.INT32,
    "INT64": TensorProto.INT64,
    "UINT8": TensorProto.UINT8,
    "UINT16": TensorProto.UINT16,
    "UINT32": TensorProto.UINT32,
    "UINT64": TensorProto.UINT64,
    "FP16": TensorProto.FLOAT16,
    "BF16": TensorProto.BFLOAT16,
    "FP32": TensorProto.FLOAT,
    "FP64": TensorProto.DOUBLE,
    "BYTES": TensorProto.STRING,
}
MATRIX = ("rows", "columns")
WEIGHTS = np.arange(4 * 300, dtype=np.float32).reshape(4, 300)
TABLE = np.arange(100 * 3, dtype=np.float32).reshape(100, 3)

node = helper.make_node


def value(name, shape=MATRIX, datatype="FP32"):
    return helper.make_tensor_value_info(name, TYPES[datatype], shape)


def model(nodes, inputs, outputs, **constants):
    weights = [numpy_helper.from_array(np.asarray(data), name) for name, data in constants.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def save(proto, file, weights_file=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, file, save_as_external_data=bool(weights_file), location=weights_file)
    return file


def save_all(folder, **protos):
    """Returns the `models` of a config."""
    return {name: {"path": save(proto, folder / f"{name}.onnx")} for name, proto in protos.items()}


def identity(datatype="FP32", shape=MATRIX):
    nodes = [node("Identity", ["x"], ["y"])]
    return model(nodes, [value("x", shape, datatype)], [value("y", shape, datatype)])


def scale(factor, shape=MATRIX):
    nodes = [node("Mul", ["x", "factor"], ["y"])]
    return model(nodes, [value("x", shape)], [value("y", shape)], factor=np.float32(factor))


def sum_and_difference():
    """Inputs "left" and "right" of four columns; outputs "sum" and "difference"."""
    nodes = [
        node("Add", ["left", "right"], ["sum"]),
        node("Sub", ["left", "right"], ["difference"]),
    ]
    tensors = [value(name, ["rows", 4]) for name in ["left", "right", "sum", "difference"]]
    return model(nodes, tensors[:2], tensors[2:])


def project():
    """Multiplies by WEIGHTS, which are large enough to be saved in a file of their own."""
    nodes = [node("MatMul", ["x", "weights"], ["y"])]
    return model(nodes, [value("x", ["rows", 4])], [value("y", ["rows", 300])], weights=WEIGHTS)


def lookup():
    """Rows of TABLE by id. An id beyond it fails the run."""
    nodes = [node("Gather", ["table", "x"], ["y"])]
    return model(nodes, [value("x", MATRIX, "INT64")], [value("y", [*MATRIX, 3])], table=TABLE)


def integer_operator(operator, datatype):
    """`x OPERATOR divisor`."""
    x, divisor, y = (value(name, MATRIX, datatype) for name in ["x", "divisor", "y"])
    return model([node(operator, ["x", "divisor"], ["y"])], [x, divisor], [y])


def centre():
    """Subtracts the mean of all rows, so each row's answer depends on the others."""
    nodes = [node("ReduceMean", ["x"], ["mean"], axes=[0]), node("Sub", ["x", "mean"], ["y"])]
    return model(nodes, [value("x")], [value("y")])


def running_total():
    """Each row depends on those before it, so the first of a batch still looks right."""
    return model([node("CumSum", ["x", "axis"], ["y"])], [value("x")], [value("y")], axis=0)


def positives():
    """The values above zero: its first axis is dynamic, but is not the input's."""
    nodes = [node("Greater", ["x", "zero"], ["keep"]), node("Compress", ["x", "keep"], ["y"])]
    return model(nodes, [value("x", ["given"])], [value("y", ["kept"])], zero=np.float32(0))


def _turning(before, after, tensors, **constants):
    """The nodes `before` give "turns", and those `after` get "one" when the turns are done."""
    square = [128, 128]
    body = helper.make_graph(
        [node("Identity", ["go"], ["again"]), node("MatMul", ["state", "unit"], ["next"])],
        "body",
        [value("turn", [], "INT64"), value("go", [], "BOOL"), value("state", square)],
        [value("again", [], "BOOL"), value("next", square)],
    )
    loop = [
        node("Loop", ["turns", "yes", "unit"], ["last"], body=body),
        node("ReduceMax", ["last"], ["one"], keepdims=0),
    ]
    constants |= {"yes": True, "unit": np.eye(128, dtype=np.float32)}
    return model([*before, *loop, *after], tensors[:1], tensors[1:], **constants)


def slow():
    """Multiplies matrices as many times as its one INT64 says, and answers that number."""
    before = [node("Squeeze", ["x"], ["turns"])]
    after = [
        node("Cast", ["one"], ["whole"], to=TensorProto.INT64),
        node("Mul", ["x", "whole"], ["y"]),
    ]
    return _turning(before, after, [value(name, [1], "INT64") for name in "xy"])


def endless():
    """No run of it ends, and so neither does the trial that is part of its load."""
    before = [node("Size", ["x"], ["size"]), node("Add", ["size", "ages"], ["turns"])]
    after = [node("Mul", ["x", "one"], ["y"])]
    return _turning(before, after, [value(name) for name in "xy"], ages=10**15)


def hungry():
    """Answers its input, and needs 64 KiB of working memory for each element of it."""
    nodes = [
        node("Unsqueeze", ["x", "last"], ["column"]),
        node("Mul", ["column", "ones"], ["spread"]),
        node("ReduceMax", ["spread"], ["y"], axes=[2], keepdims=0),
    ]
    return model(nodes, [value("x")], [value("y")], last=[2], ones=np.ones(1 << 14, np.float32))


def weighing(mebibytes, proto, mark=1):
    """Gives a model that much in weights, and an output "mark" that is computed from them all.

    For an input of one positive number, that is the number times `mark`.
    """
    ballast = {
        f"ballast{number}": np.full([1024, 256], mark + 100 * number, np.float32)
        for number in range(mebibytes)
    }
    nodes = [
        node("Cast", ["x"], ["real"], to=TensorProto.FLOAT),
        node("Flatten", ["real"], ["flat"]),
        node("ReduceMax", ["flat"], ["largest"], axes=[1]),
        node("Mul", ["largest", "parts"], ["row"]),
        *(node("MatMul", ["row", name], [f"by_{name}"]) for name in ballast),
        node("Min", [f"by_{name}" for name in ballast], ["marks"]),
        node("ReduceMin", ["marks"], ["mark"], axes=[1]),
    ]
    parts = np.full([1, 1024], 1 / 1024, np.float32)
    proto.graph.MergeFrom(
        model(nodes, [], [value("mark", ["rows", 1])], parts=parts, **ballast).graph
    )
    return proto


def reference(source):
    """Python's ONNX Runtime, on one thread as the server runs it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


@functools.cache
def _turns_a_second():
    session = reference(slow().SerializeToString())
    start = time.thread_time()
    session.run(None, {"x": np.array([1000])})
    return 1000 / (time.thread_time() - start)


def work(seconds):
    """The input that keeps slow() running for about that long on this machine."""
    return np.array([max(1, int(seconds * _turns_a_second()))], np.int64)
