"""The soak's HTTP client. It has its own sockets, to see every byte and to hang up anywhere."""

import asyncio
import json
import socket
import struct
from dataclasses import dataclass

import numpy as np

from server import HOST
from soak.messages import Ask, refusal, wrong
from soak.record import Answer

JSON_LENGTH = "inference-header-content-length"


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    body: bytes


def message(path: str, key: str, body: bytes = b"", *headers: str, method: str = "POST") -> bytes:
    lines = [f"{method} {path} HTTP/1.1", "Host: soak", f"Authorization: Bearer {key}", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


def encode(ask: Ask, form: str) -> bytes:
    """`form` is "json" or "binary" for tensors, and "json" or "events" for text."""
    tenant, model, _ = ask.route
    if ask.is_text:
        return message("/v1/completions", tenant, ask.completion(form == "events"))
    x, is_binary = ask.tensor(), form == "binary"
    data = {"parameters": {"binary_data_size": x.nbytes}} if is_binary else {"data": x.tolist()}
    head = {
        "id": str(ask.number),
        "inputs": [{"name": ask.input_name, "datatype": ask.datatype, "shape": x.shape, **data}],
        "outputs": [{"name": "y", "parameters": {"binary_data": is_binary}}],
        "parameters": ask.parameters,
    }
    text, path = json.dumps(head).encode(), f"/v2/models/{model}/infer"
    if is_binary:
        return message(path, tenant, text + x.tobytes(), f"{JSON_LENGTH}: {len(text)}")
    return message(path, tenant, text)


def _judge_events(ask: Ask, body: bytes) -> Answer:
    *events, last = (event.removeprefix(b"data: ") for event in body.strip().split(b"\n\n"))
    if last != b"[DONE]":
        return refusal(json.loads(last)["error"]["message"], None)
    return ask.judge_text([json.loads(event) for event in events])


def _judge(ask: Ask, response: Response) -> Answer:
    if response.status != 200:
        error = json.loads(response.body)["error"]
        return refusal(error["message"] if ask.is_text else error, response.status)
    if response.headers["content-type"].startswith("text/event-stream"):
        return _judge_events(ask, response.body)
    length = int(response.headers.get(JSON_LENGTH, len(response.body)))
    head = json.loads(response.body[:length])
    if ask.is_text:
        return ask.judge_text([head])
    (y,) = head["outputs"]
    data = y["data"] if "data" in y else np.frombuffer(response.body[length:], np.float32)
    return ask.judge_tensor(head["id"], np.array(data, np.float32).reshape(y["shape"]))


def judge(ask: Ask, response: Response) -> Answer:
    try:
        return _judge(ask, response)
    except (ValueError, LookupError, TypeError) as error:
        return wrong(f"{error!r} in {response.body!r}")


class Connection:
    """Its calls raise OSError or EOFError if it breaks, and ValueError on what is not HTTP."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self.reader, self.writer = reader, writer

    @staticmethod
    async def open(port: int) -> "Connection":
        return Connection(*await asyncio.open_connection(HOST, port))

    async def call(self, request: bytes) -> Response:
        self.writer.write(request)
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        if not first.startswith("HTTP/1.1 "):
            raise ValueError(f"an answer starts with {first[:100]!r}")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        body = await self.reader.readexactly(int(headers.get("content-length", 0)))
        while "transfer-encoding" in headers:
            size = int(await self.reader.readuntil(b"\r\n"), 16)
            body += (await self.reader.readexactly(size + 2))[:-2]
            if size == 0:
                break
        return Response(int(first.split()[1]), headers, body)

    async def finish(self) -> bytes:
        """Has the server close it. Returns whatever came that nobody had asked for."""
        try:
            last = await self.call(
                message("/v2/health/live", "", b"", "Connection: close", method="GET")
            )
            is_own = last.status == 200 and b'"model' not in last.body
            return (b"" if is_own else repr(last).encode()) + await self.reader.read()
        finally:
            self.writer.close()

    def hang_up(self, reset: bool) -> None:
        if reset and not self.writer.is_closing():
            at_once = struct.pack("ii", 1, 0)
            own = self.writer.get_extra_info("socket")
            own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
        self.writer.transport.abort()
