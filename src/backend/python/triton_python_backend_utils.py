"""The module that Triton's Python models import, with Triton's names for everything."""

from __future__ import annotations

import copy
import enum
import json
import sys
import threading
from typing import Any, Callable, Iterable, NoReturn

from rateio_model_config import (
    ModelConfig,
    get_input_config_by_name,
    get_output_config_by_name,
    using_decoupled_model_transaction_policy,
)
from rateio_tensor import (
    TRITON_STRING_TO_NUMPY,
    Tensor,
    TritonModelException,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    triton_string_to_numpy,
    triton_to_numpy_type,
    unsupported,
)

__all__ = [
    "TRITON_STRING_TO_NUMPY",
    "InferenceRequest",
    "InferenceResponse",
    "Logger",
    "ModelConfig",
    "Tensor",
    "TritonError",
    "TritonModelException",
    "deserialize_bytes_tensor",
    "get_input_config_by_name",
    "get_input_tensor_by_name",
    "get_model_dir",
    "get_output_config_by_name",
    "get_output_tensor_by_name",
    "numpy_to_triton_type",
    "serialize_byte_tensor",
    "triton_string_to_numpy",
    "triton_to_numpy_type",
    "using_decoupled_model_transaction_policy",
]

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2
TRITONSERVER_MEMORY_GPU = 0
TRITONSERVER_MEMORY_CPU = 1

# Set by the worker.
model_dir = ""


def get_model_dir() -> str:
    return model_dir


class TritonError:
    # engine/python/messages.cc has the same numbers.
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG = 0, 1, 2, 3
    UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = 4, 5, 6, 7

    def __init__(self, message: object, code: int = INTERNAL) -> None:
        self._message, self._code = str(message), code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code


class PreferredMemory:
    def __init__(self, preferred_memory_type: int, preferred_device_id: int = 0) -> None:
        """It matters only to BLS."""


class InferenceTrace:
    def get_context(self) -> None:
        """As in Triton when a request is not traced."""


class InferenceRequest:
    # Set by the worker.
    check_cancelled: Callable[[], bool] = bool
    # Once the model has asked for it.
    sender: ResponseSender | None = None

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: list[Tensor] | None = None,
        requested_output_names: list[str] | None = None,
        *_: object,
        timeout: int = 0,
        parameters: dict[str, Any] | None = None,
        **_for_bls: object,
    ) -> None:
        self._id, self._correlation_id = request_id, correlation_id
        self._inputs, self._outputs = inputs or [], requested_output_names or []
        self._timeout, self._parameters = timeout, parameters

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def parameters(self) -> str:
        return json.dumps(self._parameters or {}, separators=(",", ":"), ensure_ascii=False)

    def timeout(self) -> int:
        return self._timeout

    def flags(self) -> int:
        return 0

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def is_cancelled(self) -> bool:
        """True once nobody waits for any request of this execute()."""
        return self.check_cancelled()

    def exec(self, decoupled: bool = False) -> NoReturn:
        raise unsupported("BLS (InferenceRequest.exec)")

    async_exec = exec

    def get_response_sender(self) -> ResponseSender:
        if self.sender is None:
            self.sender = ResponseSender(self.check_cancelled)
        return self.sender

    def set_release_flags(self, flags: int) -> None:
        if flags != TRITONSERVER_REQUEST_RELEASE_ALL:
            raise unsupported("rescheduling a request (set_release_flags)")


class InferenceResponse:
    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._tensors = list(output_tensors)
        for tensor in self._tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"output_tensors must hold Tensor, not {type(tensor).__name__}")
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a TritonError, not {type(error).__name__}")
        self._error, self._parameters = error, parameters

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._parameters or {})


class ResponseSender:
    """The other way to give a request its one response, from any thread."""

    def __init__(self, check_cancelled: Callable[[], bool]) -> None:
        self.is_cancelled = check_cancelled
        self.response: InferenceResponse | None = None
        self.has_sent = threading.Event()

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if response is not None and self.has_sent.is_set():
            raise unsupported("several responses to one request (decoupled models)")
        if response is not None:
            # The model may use its arrays again as soon as this returns.
            self.response = copy.deepcopy(response)
        if response is not None or flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL:
            self.has_sent.set()


def _named(tensors: list[Tensor], name: str) -> Tensor | None:
    for tensor in tensors:
        if tensor.name() == name:
            return tensor
    return None


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | Any:
    """None only for an optional input, so its type does not make every model check."""
    return _named(inference_request.inputs(), name)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return _named(inference_response.output_tensors(), name)


class Logger:
    class LogLevel(enum.Enum):
        # As the server's log spells them.
        INFO = "info"
        WARNING = "warning"
        ERROR = "error"
        VERBOSE = None

    INFO, WARNING, ERROR, VERBOSE = LogLevel

    @staticmethod
    def log(message: str, level: LogLevel = LogLevel.INFO) -> None:
        # A model may have redirected sys.stderr.
        if level.value and sys.__stderr__:
            lines = str(message).splitlines()
            sys.__stderr__.write("".join(f"python {level.value}: {line}\n" for line in lines))

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)


class _Metric:
    def __init__(self) -> None:
        self._value = 0.0

    def increment(self, value: float) -> None:
        self._value += value

    def set(self, value: float) -> None:
        self._value = float(value)

    def observe(self, value: float) -> None:
        """A histogram cannot be read back."""

    def value(self) -> float:
        return self._value


class MetricFamily:
    """Lets a model that counts things run. Only the model can read the counts."""

    COUNTER, GAUGE, HISTOGRAM = range(3)

    def __init__(self, name: str, description: str, kind: int) -> None:
        self._metrics: dict[str, _Metric] = {}
        Logger.log_warn(f'its metric "{name}" is ignored: Rateio exports no custom metrics')

    def Metric(self, labels: dict[str, str] | None = None, buckets: object = None) -> _Metric:  # noqa: N802
        return self._metrics.setdefault(json.dumps(labels or {}, sort_keys=True), _Metric())


def _manage_models(*_: object, **_named: object) -> NoReturn:
    raise unsupported("BLS model management (load_model, unload_model and is_model_ready)")


load_model = unload_model = is_model_ready = _manage_models
