"""The model.py that Triton's Python backend loads: an ONNX file in onnxruntime, on one thread."""

import json
import os
import sys
from typing import Any

# The backend ignores PYTHONPATH, and answers with empty tensors under any NumPy but its own.
sys.path.insert(0, os.environ["TRITON_PACKAGES"])

import numpy as np
import onnxruntime

import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        path = config["parameters"]["onnx"]["string_value"]
        session = onnxruntime.InferenceSession(path, options)
        # Straight to the extension, past the wrapper's checks of every call's arguments.
        self.run = session._sess.run
        self.inputs = [tensor["name"] for tensor in config["input"]]
        self.outputs = [tensor["name"] for tensor in config["output"]]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Joins whatever the batcher gathered into one run."""
        given = [{t.name(): t.as_numpy() for t in request.inputs()} for request in requests]
        if len(given) == 1:
            return [self.respond(self.run(self.outputs, given[0], None))]
        joined = {name: np.concatenate([one[name] for one in given]) for name in self.inputs}
        results = self.run(self.outputs, joined, None)
        responses = []
        start = 0
        for one in given:
            end = start + len(one[self.inputs[0]])
            responses.append(self.respond([result[start:end] for result in results]))
            start = end
        return responses

    def respond(self, results: list[Any]) -> Any:
        return backend.InferenceResponse(list(map(backend.Tensor, self.outputs, results)))
