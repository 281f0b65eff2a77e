"""What a model may do with its config. triton_python_backend_utils exports all of it."""

from __future__ import annotations

import json
from typing import Any, Dict

Config = Dict[str, Any]


def _named(entries: list[Config], name: str) -> Config | None:
    return next((entry for entry in entries if entry["name"] == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config.get("input", []), name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return _named(model_config.get("output", []), name)


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


class ModelConfig:
    """The argument of auto_complete_config(), which may add to config.pbtxt but not gainsay it."""

    def __init__(self, model_config: str) -> None:
        self._model_config: Config = json.loads(model_config)

    def as_dict(self) -> Config:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        declared = self._model_config["max_batch_size"]
        if declared > max_batch_size:
            raise ValueError(
                f"config.pbtxt has a max_batch_size of {declared}, "
                f"but the model takes at most {max_batch_size}"
            )
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        if set(transaction_policy_dict) - {"decoupled"}:
            raise ValueError('a transaction policy has no key but "decoupled"')
        self._model_config.setdefault("model_transaction_policy", {}).update(
            transaction_policy_dict
        )

    def add_input(self, input: Config) -> None:
        self._add("input", input, {"optional"})

    def add_output(self, output: Config) -> None:
        self._add("output", output, set())

    def _add(self, kind: str, tensor: Config, allowed: set[str]) -> None:
        needed = {"name", "data_type", "dims"}
        title = f'{kind} "{tensor.get("name", "")}"'
        if missing := needed - set(tensor):
            raise ValueError(f"{title} needs {' and '.join(sorted(missing))}")
        if unknown := set(tensor) - needed - allowed:
            raise ValueError(f"{title} cannot have {' or '.join(sorted(unknown))}")
        tensor = {**tensor, "dims": [int(size) for size in tensor["dims"]]}
        declared = _named(self._model_config[kind], tensor["name"])
        if declared is None:
            self._model_config[kind].append(tensor)
            return
        for key, value in tensor.items():
            if declared.get(key, value) not in (value, "TYPE_INVALID", []):
                raise ValueError(
                    f"config.pbtxt gives {title} the {key} {declared[key]}, "
                    f"but the model has {value}"
                )
        declared.update(tensor)
