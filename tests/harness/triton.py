"""Triton's own clients behind one interface, so that a test can run over each protocol."""

from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness.waiting import PATIENCE

PROTOCOLS = ["json", "binary", "grpc"]

# How each kind of refusal appears over HTTP and over gRPC.
INVALID = ("400", "INVALID_ARGUMENT")
UNAUTHENTICATED = ("401", "UNAUTHENTICATED")
NOT_FOUND = ("404", "NOT_FOUND")
TOO_LARGE = ("413", "RESOURCE_EXHAUSTED")
UNIMPLEMENTED = ("501", "UNIMPLEMENTED")
OVERLOADED = ("503", "RESOURCE_EXHAUSTED")
OVER_QUOTA = ("429", "RESOURCE_EXHAUSTED")
UNAVAILABLE = ("503", "UNAVAILABLE")
TIMED_OUT = ("504", "DEADLINE_EXCEEDED")


def assert_refused(error, kind, *words):
    assert isinstance(error, InferenceServerException), f"expected {kind}, got {error!r}"
    assert error.status().removeprefix("StatusCode.") in kind, error
    for word in words:
        assert word.lower() in error.message().lower()


@contextmanager
def refused(kind, *words):
    with pytest.raises(InferenceServerException) as caught:
        yield caught
    assert_refused(caught.value, kind, *words)


class Client:
    """Safe to share between threads: each call has a connection of its own."""

    def __init__(self, server, protocol, key=None):
        self.protocol = protocol
        self.api = tritonclient.grpc if protocol == "grpc" else tritonclient.http
        self.url = f"127.0.0.1:{server.grpc if protocol == 'grpc' else server.http}"
        self.headers = {"authorization": f"Bearer {key}"} if key else {}

    def call(self, method, *arguments, **options):
        """Calls a method of the client. Messages come back as dictionaries."""
        if self.protocol == "grpc":
            options.setdefault("client_timeout", PATIENCE)
            if method.startswith("get_"):
                options["as_json"] = True
        with self.api.InferenceServerClient(self.url) as client:
            return getattr(client, method)(*arguments, headers=dict(self.headers), **options)

    def encode(self, name, array):
        tensor = self.api.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        options = {"binary_data": False} if self.protocol == "json" else {}
        return tensor.set_data_from_numpy(array, **options)

    def result(self, model, arrays, outputs=None, **options):
        tensors = [self.encode(name, array) for name, array in arrays.items()]
        form = {"binary_data": False} if self.protocol == "json" else {}
        wanted = [self.api.InferRequestedOutput(name, **form) for name in outputs or []]
        return self.call("infer", model, tensors, outputs=wanted or None, **options)

    def infer(self, model, arrays, output="y", **options):
        """Returns one output. A lone array is the input "x"."""
        arrays = arrays if isinstance(arrays, dict) else {"x": arrays}
        return self.result(model, arrays, [output], **options).as_numpy(output)


@contextmanager
def stub(server, *options):
    """The bare gRPC service, on a connection that closes with it."""
    options = [("grpc.use_local_subchannel_pool", 1), *options]
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc}", options) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def message(model, shape, raw=None, name="x", datatype="FP32", **contents):
    """A gRPC request with one input, which need not make sense."""
    request = service_pb2.ModelInferRequest(model_name=model)
    request.inputs.add(name=name, datatype=datatype, shape=shape, contents=contents or None)
    if raw is not None:
        request.raw_input_contents.append(raw)
    return request


def floats(*rows):
    return np.array(rows, np.float32)
