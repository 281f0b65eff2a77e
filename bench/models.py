"""The models under test, each with one row of input."""

import os
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from process import BUILD, BenchError, output_of

Tensors = dict[str, NDArray[Any]]

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MINILM_FILE = "onnx/model.onnx"
MINILM_MAX_BATCH = 8


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    inputs: Tensors
    # None leaves it to the server.
    max_batch: int | None = None
    # The axis after the batch's may have any size.
    any_length: bool = False

    def session(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self.path, options)

    @cached_property
    def outputs(self) -> Tensors:
        """The right answer, by Python's onnxruntime."""
        session = self.session()
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, self.inputs), strict=True))


def cache_folder() -> Path:
    if "RATEIO_CACHE" not in os.environ:
        raise BenchError("RATEIO_CACHE is not set; start the benchmark with ./run bench")
    return Path(os.environ["RATEIO_CACHE"])


def _from_x_to_y(
    folder: Path,
    name: str,
    nodes: list[onnx.NodeProto],
    row_shape: list[int],
    weights: Tensors | None = None,
) -> Model:
    x, y = (
        onnx.helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, ["batch", *row_shape])
        for tensor in "xy"
    )
    constants = [onnx.numpy_helper.from_array(data, key) for key, data in (weights or {}).items()]
    graph = onnx.helper.make_graph(nodes, name, [x], [y], constants)
    opsets = [onnx.helper.make_opsetid("", 17)]
    path = folder / f"{name}.onnx"
    onnx.save(onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
    row = np.random.default_rng(0).standard_normal([1, *row_shape], dtype=np.float32)
    return Model(name, path, {"x": row})


def _one_operator(folder: Path, name: str, operator: str, row_shape: list[int]) -> Model:
    return _from_x_to_y(folder, name, [onnx.helper.make_node(operator, ["x"], ["y"])], row_shape)


def perceptron(folder: Path, name: str, mebibytes: int, seed: int) -> Model:
    """A layer for each MiB of weights."""
    width = 512
    random = np.random.default_rng(seed)
    weights = {
        f"weights{layer}": random.standard_normal([width, width], dtype=np.float32) / width**0.5
        for layer in range(mebibytes)
    }
    values = ["x", *(f"hidden{layer}" for layer in range(1, mebibytes)), "y"]
    nodes = [
        onnx.helper.make_node("MatMul", [values[layer], matrix], [values[layer + 1]])
        for layer, matrix in enumerate(weights)
    ]
    return _from_x_to_y(folder, name, nodes, [width], weights)


def trivial(folder: Path) -> Model:
    return _one_operator(folder, "trivial", "Relu", [16])


def large(folder: Path) -> Model:
    """An image's worth of floats. A Relu would make half the answer zeros, cheap to print."""
    return _one_operator(folder, "large", "Identity", [3, 224, 224])


def minilm(length: int = 16) -> Model:
    path = cache_folder() / "hub" / MINILM_REPOSITORY / "main" / MINILM_FILE
    if not path.exists():
        print(f"Downloading {MINILM_REPOSITORY} (once)", file=sys.stderr)
        name = f"hf://{MINILM_REPOSITORY}/{MINILM_FILE}"
        output_of([BUILD / "bin" / "rateio", "check", name], seconds=1800)
    words = np.random.default_rng(0).integers(2000, 30000, length - 2)
    tokens = np.array([[101, *words, 102]], dtype=np.int64)  # Between [CLS] and [SEP].
    inputs = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    return Model("minilm", path, inputs, MINILM_MAX_BATCH)


def different_minilms(folder: Path, count: int) -> list[Model]:
    """As if fine-tuned: each has every column of every weight scaled by a factor of its own."""
    original = minilm()
    made = []
    for index in range(count):
        random = np.random.default_rng(index)
        proto = onnx.load(original.path)
        for tensor in proto.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims:
                factors = random.uniform(0.9, 1.1, tensor.dims[-1]).astype(np.float32)
                values = onnx.numpy_helper.to_array(tensor) * factors
                tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        name = f"minilm{index:02}"
        made.append(replace(original, name=name, path=folder / f"{name}.onnx"))
        with made[-1].path.open("wb") as file:
            file.write(proto.SerializeToString())
            # Or the kernel would write it out during the measurement.
            os.fsync(file.fileno())
    return made
