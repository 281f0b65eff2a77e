"""Tensors, as models see them and as they cross to the server."""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


class TritonModelException(Exception):  # noqa: N818
    # So that messages name the module that models know.
    __module__ = "triton_python_backend_utils"


def unsupported(feature: str) -> TritonModelException:
    return TritonModelException(f"Rateio does not support {feature} in Python models")


# In the order of Triton's numbers for them, which start at 1.
TRITON_STRING_TO_NUMPY: dict[str, Any] = {
    "TYPE_BOOL": np.bool_,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
}
_BYTES, _BF16 = 13, 14
_TYPES = dict(enumerate(TRITON_STRING_TO_NUMPY.values(), 1))
_CODES = {np.dtype(kind): code for code, kind in _TYPES.items()}
_LENGTH = struct.Struct("<I")
_DLPACK_CPU = (1, 0)


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return _TYPES.get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    kind = np.dtype(data_type)
    return _BYTES if kind.kind in "SU" else _CODES.get(kind)


def serialize_byte_tensor(input_tensor: NDArray[Any]) -> bytes:
    """Each element after its length. What is not bytes is written as UTF-8 text."""
    parts = []
    for element in input_tensor.ravel().tolist():
        data = element if isinstance(element, bytes) else str(element).encode()
        parts += [_LENGTH.pack(len(data)), data]
    return b"".join(parts)


def _split(data: memoryview, count: float) -> NDArray[Any]:
    elements: list[bytes] = []
    end = 0
    while len(elements) < count and end < len(data):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        elements.append(bytes(data[start:end]))
    return np.array(elements, np.object_)


def deserialize_bytes_tensor(encoded_tensor: Any) -> NDArray[Any]:
    return _split(memoryview(encoded_tensor), math.inf)


class _Capsule:
    """numpy takes DLPack only from an object, and libraries also hand out bare capsules."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


class Tensor:
    __slots__ = ("_array", "_code", "_name")

    def __init__(self, name: str, numpy_array: NDArray[Any]) -> None:
        if not name or not isinstance(name, str):
            raise TritonModelException("a tensor needs a name")
        if not isinstance(numpy_array, np.ndarray):
            if not isinstance(numpy_array, (np.generic, list, tuple)):
                kind = type(numpy_array).__name__
                raise TritonModelException(f'tensor "{name}" needs a numpy array, not {kind}')
            numpy_array = np.asarray(numpy_array)
        code = _CODES.get(numpy_array.dtype) or numpy_to_triton_type(numpy_array.dtype)
        if code is None:
            raise TritonModelException(
                f'tensor "{name}" has the dtype {numpy_array.dtype}, which the protocol lacks'
            )
        self._name, self._code, self._array = name, code, numpy_array

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return self._code

    def is_cpu(self) -> bool:
        return True

    def as_numpy(self) -> NDArray[Any]:
        if self._code == _BF16:
            raise TritonModelException(f'tensor "{self._name}" is BF16, which numpy lacks')
        return self._array

    def to_dlpack(self) -> object:
        return self.as_numpy().__dlpack__()

    def __dlpack__(self, **options: Any) -> object:
        return self.as_numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    @staticmethod
    def from_dlpack(name: str, tensor: Any) -> Tensor:
        source: Any = tensor if hasattr(tensor, "__dlpack__") else _Capsule(tensor)
        try:
            return Tensor(name, np.from_dlpack(source))
        except (BufferError, RuntimeError) as error:
            if "device" in str(error).lower():
                raise unsupported("GPU tensors (copy them to the CPU first)") from error
            raise

    # The rest is not Triton's.

    @staticmethod
    def from_wire(name: str, code: int, shape: list[int], data: bytearray, offset: int) -> Tensor:
        tensor = Tensor.__new__(Tensor)
        tensor._name, tensor._code = name, code
        if code == _BYTES:
            tensor._array = _split(memoryview(data)[offset:], math.prod(shape)).reshape(shape)
        else:
            tensor._array = np.ndarray(shape, _TYPES.get(code, np.uint16), data, offset)
        return tensor

    def to_wire(self) -> memoryview:
        if self._code == _BYTES:
            return memoryview(serialize_byte_tensor(self._array))
        return np.asarray(self._array).ravel().view(np.uint8).data
