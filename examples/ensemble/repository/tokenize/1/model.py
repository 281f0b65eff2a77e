"""Texts to token ids. The rows of one request are padded to its longest."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import triton_python_backend_utils as pb_utils

OUTPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The server decides what runs side by side.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        parameters = json.loads(args["model_config"])["parameters"]
        numbers = {key: int(value["string_value"]) for key, value in parameters.items()}
        self.tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self.tokenizer.enable_truncation(numbers["max_length"])
        self.tokenizer.enable_padding(pad_to_multiple_of=numbers["pad_to_multiple_of"])

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        rows = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()
        encoded = self.tokenizer.encode_batch([row[0].decode(errors="replace") for row in rows])
        tensors = [
            pb_utils.Tensor(name, np.array([getattr(text, field) for text in encoded], np.int64))
            for name, field in OUTPUTS.items()
        ]
        return pb_utils.InferenceResponse(tensors)
