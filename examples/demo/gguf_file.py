"""Writes the part of GGUF, version 3, that smollm2.py needs, with nothing but NumPy."""

import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

Value = bool | int | float | str | list[int] | list[str]

_ALIGNMENT = 32
_BLOCK = 32
# The format's numbers for the types of values, and of tensors.
_UINT32, _INT32, _FLOAT32, _BOOL, _STRING, _ARRAY = 4, 5, 6, 7, 8, 9
_F32, _Q8_0 = 0, 8


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    kind: int
    data: bytes


def as_f32(values: NDArray[np.float32]) -> Tensor:
    return Tensor(values.shape, _F32, values.astype("<f4").tobytes())


def as_q8_0(values: NDArray[np.float32]) -> Tensor:
    """Each 32 numbers of a row become a 16-bit scale and 32 signed bytes."""
    if values.shape[-1] % _BLOCK:
        raise ValueError(f"a row of {values.shape[-1]} numbers is no multiple of {_BLOCK}")
    blocks = values.reshape(-1, _BLOCK)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    scaled = blocks * np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)
    # Halves go away from zero, as in llama.cpp.
    whole = np.trunc(scaled)
    rounded = whole + np.trunc(2 * (scaled - whole))
    packed = np.hstack([scales.astype("<f2").view(np.int8), rounded.astype(np.int8)])
    return Tensor(values.shape, _Q8_0, packed.tobytes())


def _text(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def _value(value: Value) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", _BOOL, value)
    if isinstance(value, int):
        return struct.pack("<II", _UINT32, value)
    if isinstance(value, float):
        return struct.pack("<If", _FLOAT32, value)
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _text(value)
    kind = _STRING if isinstance(value[0], str) else _INT32
    items = (_text(item) if isinstance(item, str) else struct.pack("<i", item) for item in value)
    return struct.pack("<IIQ", _ARRAY, kind, len(value)) + b"".join(items)


def write(file: BinaryIO, metadata: dict[str, Value], tensors: dict[str, Tensor]) -> None:
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    head += b"".join(_text(key) + _value(value) for key, value in metadata.items())
    offset = 0
    for name, tensor in tensors.items():
        axes = tensor.shape[::-1]
        head += _text(name) + struct.pack(
            f"<I{len(axes)}QIQ", len(axes), *axes, tensor.kind, offset
        )
        offset += len(tensor.data) + -len(tensor.data) % _ALIGNMENT
    for part in [head, *(tensor.data for tensor in tensors.values())]:
        file.write(part + bytes(-len(part) % _ALIGNMENT))
