"""An inference request, prepared once as bytes, and the check of a server's answer to it."""

import enum
import http.client
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from models import Model
from server import HOST, Server

ANSWER_SECONDS = 30
JSON_LENGTH = "Inference-Header-Content-Length"


class Form(enum.Enum):
    """How the tensors travel, both ways."""

    JSON = "json"
    BINARY = "binary"
    GRPC = "grpc"


@dataclass(frozen=True)
class Request:
    model: Model
    form: Form
    # A whole HTTP request, or a serialised ModelInferRequest: what bench_load takes.
    file: Path

    def with_header(self, header: str, suffix: str) -> "Request":
        """A copy of an HTTP request, in a file with that suffix."""
        file = self.file.with_suffix(suffix)
        line, _, rest = self.file.read_bytes().partition(b"\r\n")
        file.write_bytes(b"\r\n".join([line, header.encode(), rest]))
        return replace(self, file=file)


def prepare(model: Model, form: Form, folder: Path) -> Request:
    file = folder / f"{model.name}.{form.value}.request"
    file.write_bytes(_grpc_message(model) if form is Form.GRPC else _http_request(model, form))
    return Request(model, form, file)


def check_answer(server: Server, request: Request, seconds: float = ANSWER_SECONDS) -> None:
    """Sends the very bytes that the load will, and raises unless the answer is the model's."""
    ask = _ask_grpc if request.form is Form.GRPC else _ask_http
    try:
        answer = ask(server, request, seconds)
    except (OSError, http.client.HTTPException, grpc.RpcError) as error:
        raise server.process.failure(f"did not answer {request.file.name}: {error}") from error
    for name, expected in request.model.outputs.items():
        got = answer.as_numpy(name)
        if got is None or got.shape != expected.shape or not np.allclose(got, expected, atol=1e-4):
            raise server.process.failure(f"gave a wrong {name} for {request.file.name}")


def _http_request(model: Model, form: Form) -> bytes:
    binary = form is Form.BINARY
    inputs = [
        tritonclient.http.InferInput(
            name, list(tensor.shape), np_to_triton_dtype(tensor.dtype)
        ).set_data_from_numpy(tensor, binary)
        for name, tensor in model.inputs.items()
    ]
    outputs = [tritonclient.http.InferRequestedOutput(name, binary) for name in model.outputs]
    client = tritonclient.http.InferenceServerClient
    body, json_length = client.generate_request_body(inputs, outputs)
    head = [
        f"POST /v2/models/{model.name}/infer HTTP/1.1",
        f"Host: {HOST}",
        f"Content-Length: {len(body)}",
        f"{JSON_LENGTH}: {json_length}" if binary else "Content-Type: application/json",
    ]
    return "\r\n".join([*head, "", ""]).encode() + bytes(body)


def _grpc_message(model: Model) -> bytes:
    message = service_pb2.ModelInferRequest(model_name=model.name)
    for name, tensor in model.inputs.items():
        message.inputs.add(name=name, datatype=np_to_triton_dtype(tensor.dtype), shape=tensor.shape)
        message.raw_input_contents.append(tensor.tobytes())
    return bytes(message.SerializeToString())


def _ask_http(server: Server, request: Request, seconds: float) -> Any:
    with socket.create_connection((HOST, server.http_port), seconds) as connection:
        connection.sendall(request.file.read_bytes())
        with http.client.HTTPResponse(connection) as answer:
            answer.begin()
            body = answer.read()
    if answer.status != 200:
        raise http.client.HTTPException(f"status {answer.status}, {body[:300]!r}")
    json_length = int(answer.getheader(JSON_LENGTH, len(body)))
    if (json_length < len(body)) != (request.form is Form.BINARY):
        raise http.client.HTTPException(f"its tensors are not {request.form.value}")
    return tritonclient.http.InferResult.from_response_body(body, header_length=json_length)


def _ask_grpc(server: Server, request: Request, seconds: float) -> Any:
    direct = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"{HOST}:{server.grpc_port}", direct) as channel:
        infer = channel.unary_unary(
            "/inference.GRPCInferenceService/ModelInfer",
            response_deserializer=service_pb2.ModelInferResponse.FromString,
        )
        return tritonclient.grpc.InferResult(infer(request.file.read_bytes(), seconds))
