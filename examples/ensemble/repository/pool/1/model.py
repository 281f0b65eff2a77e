"""The mean of a text's token vectors, scaled to a length of one."""

from typing import Any

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        tokens = pb_utils.get_input_tensor_by_name(request, "tokens").as_numpy()
        mask = pb_utils.get_input_tensor_by_name(request, "mask").as_numpy()
        # The sum has the mean's direction.
        total = (mask[:, None, :].astype(np.float32) @ tokens)[:, 0]
        embedding = total / np.sqrt((total * total).sum(axis=1, keepdims=True))
        return pb_utils.InferenceResponse([pb_utils.Tensor("embedding", embedding)])
