"""The worker's end of engine/sandbox/channel.h: JSON on a socket, and tensors in shared memory."""

from __future__ import annotations

import json
import os
import select
import struct
from typing import Any

SOCKET, INPUTS, OUTPUTS = 3, 4, 5
ALIGNMENT = 64
# The size of the JSON, and the offset and size of the tensors.
HEADER = struct.Struct("<QQQ")

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Channel:
    def __init__(self) -> None:
        self._arrived = bytearray()
        for descriptor in (SOCKET, INPUTS, OUTPUTS):
            os.set_inheritable(descriptor, False)

    def has_news(self) -> bool:
        """During a run, the server sends nothing but word that the run is cancelled."""
        return bool(self._arrived or select.select([SOCKET], [], [], 0)[0])

    def receive(self) -> tuple[Any, bytearray] | None:
        """None once the server has closed its end."""
        if not self._fill(HEADER.size):
            return None
        length, offset, size = HEADER.unpack_from(self._arrived)
        end = HEADER.size + length
        if not self._fill(end):
            return None
        message = _decode(self._arrived[HEADER.size : end].decode("utf-8", "replace"))[0]
        del self._arrived[:end]
        # A copy, since a model may write to its inputs, or keep them.
        tensors = bytearray(size)
        done = 0
        while done < size:
            done += os.preadv(INPUTS, [memoryview(tensors)[done:]], offset + done)
        return message, tensors

    def send(self, message: object, tensors: list[memoryview]) -> None:
        offset = 0
        for data in tensors:
            done = 0
            while done < len(data):
                done += os.pwrite(OUTPUTS, data[done:], offset + done)
            offset += aligned(done)
        head = _encode(message).encode()
        rest = memoryview(HEADER.pack(len(head), 0, offset) + head)
        while rest:
            rest = rest[os.write(SOCKET, rest) :]

    def _fill(self, size: int) -> bool:
        while len(self._arrived) < size:
            more = os.read(SOCKET, 65536)
            if not more:
                return False
            self._arrived += more
        return True
