"""Calls that are made of any KServe server, and what comes of each in a form that can be compared.

An answer is its status, and unless that is a refusal, its content. The words of errors may differ.
"""

import gzip
import json
import struct

import grpc
import numpy as np
from google.protobuf.json_format import MessageToDict, ParseDict
from tritonclient.grpc import service_pb2 as pb
from tritonclient.utils import triton_to_np_dtype

from harness.plain_http import HEADER_LENGTH, request
from harness.triton import stub
from harness.twin_repository import TYPES
from harness.waiting import PATIENCE

ROW = struct.pack("<3f", 1, 3, 2)


def x(data=(1, 3, 2), shape=(1, 3), name="x", datatype="FP32", **more):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data, **more}


def extremes(datatype):
    if datatype == "BYTES":
        return np.array(["", "né", "a b"], object)
    kind = np.dtype(triton_to_np_dtype(datatype))
    if kind.kind in "iu":
        return np.array([np.iinfo(kind).min, np.iinfo(kind).max], kind)
    return np.array([0, -1.5], kind)


def raw_of(tensor):
    if tensor["datatype"] == "BYTES":
        texts = [text.encode() for text in tensor["data"]]
        return b"".join(struct.pack("<I", len(text)) + text for text in texts)
    kind = triton_to_np_dtype(tensor["datatype"]) or np.float32
    return np.array(tensor["data"], kind).tobytes()


EVERY_TYPE = [x(extremes(t).tolist(), extremes(t).shape, f"x{t}", t) for t in TYPES]


def ask(*inputs, model="scale", version="", **fields):
    return {"model": model, "version": version, "inputs": inputs or [x()], **fields}


def classes(count, name="y"):
    return [{"name": name, "parameters": {"classification": count}}]


# Each is sent as JSON, as binary data over HTTP, and over gRPC as a call and on a stream.
INFERENCES = {
    "plain": ask(id="mine"),
    "batch": ask(x([1, 2, 3, 4, 5, 6], [2, 3])),
    "every type": ask(*EVERY_TYPE, model="types"),
    "no elements": ask(*[t | {"data": [], "shape": [0]} for t in EVERY_TYPE], model="types"),
    "optional input": ask(x(), x(name="bias")),
    "inputs in another order": ask(x(name="bias"), x()),
    "one output": ask(outputs=[{"name": "z"}]),
    "outputs in another order": ask(outputs=[{"name": "z"}, {"name": "y"}]),
    "classification": ask(outputs=classes(2)),
    "classification without labels": ask(outputs=classes(1, "z")),
    "more classes than there are": ask(outputs=classes(9)),
    "ensemble": ask(model="chain"),
    "version": ask(version="1"),
    "parameters": ask(parameters={"priority": 1, "timeout": 50_000_000, "mine": "own"}),
    "absent version": ask(version="2"),
    "version that is no number": ask(version="one"),
    "absent model": ask(model="absent"),
    "wrong input name": ask(x(name="w")),
    "extra input": ask(x(), x(name="w")),
    "repeated input": ask(x(), x()),
    "missing input": ask(x(name="bias")),
    "no inputs": ask() | {"inputs": []},
    "wrong output name": ask(outputs=[{"name": "w"}]),
    "repeated output": ask(outputs=[{"name": "y"}, {"name": "y"}]),
    "wrong type": ask(x(datatype="INT32")),
    "unknown type": ask(x(datatype="FP33")),
    "wrong width": ask(x([1, 2], [1, 2])),
    "no batch axis": ask(x(shape=[3])),
    "negative dimension": ask(x(shape=[-1, 3])),
    "too few elements": ask(x([1, 2])),
    "too many elements": ask(x([1, 2, 3, 4])),
    "no rows": ask(x([], [0, 3])),
    "too many rows": ask(x([1] * 15, [5, 3])),
    "rows that disagree": ask(x(), x([1] * 6, [2, 3], "bias")),
    "input that the model rejects": ask(x([13, 0, 0])),
    "model that fails": ask(x([666, 0, 0])),
    "step that fails": ask(x([666, 0, 0]), model="chain"),
    "sequence": ask(parameters={"sequence_id": 7, "sequence_start": True}),
}


def http(server, method, path, body=None, headers=None):
    reply = request(server.http, method, path, body, headers)
    if reply.status != 200:
        return reply.status, None
    size = int(reply.headers.get(HEADER_LENGTH, len(reply.body)))
    content = json.loads(reply.body[:size] or "null")
    if isinstance(content, dict) and "outputs" in content and "model_name" in content:
        rest = reply.body[size:]
        for output in content["outputs"]:
            if (count := output.get("parameters", {}).get("binary_data_size")) is not None:
                output["raw"], rest = rest[:count], rest[count:]
        content["outputs"] = {output["name"]: output for output in content["outputs"]}
    return 200, content


def http_infer(server, asked, binary):
    body = {key: value for key, value in asked.items() if key not in ["model", "version"]}
    raw = [raw_of(tensor) for tensor in asked["inputs"]] if binary else []
    if binary:
        body["parameters"] = body.get("parameters", {}) | {"binary_data_output": True}
        if "outputs" in body:
            body["outputs"] = [
                output | {"parameters": output.get("parameters", {}) | {"binary_data": True}}
                for output in body["outputs"]
            ]
        body["inputs"] = [
            {key: value for key, value in tensor.items() if key != "data"}
            | {"parameters": {"binary_data_size": len(data)}}
            for tensor, data in zip(asked["inputs"], raw, strict=True)
        ]
    text = json.dumps(body).encode()
    path = (
        f"/v2/models/{asked['model']}{asked['version'] and '/versions/' + asked['version']}/infer"
    )
    headers = {HEADER_LENGTH: len(text)} if binary else {}
    return http(server, "POST", path, b"".join([text, *raw]), headers)


def as_message(asked):
    def parameters(owner):
        kinds = {bool: "bool_param", int: "int64_param", str: "string_param"}
        return {name: {kinds[type(v)]: v} for name, v in owner.get("parameters", {}).items()}

    made = pb.ModelInferRequest(model_name=asked["model"], model_version=asked["version"])
    outputs = [{"name": o["name"], "parameters": parameters(o)} for o in asked.get("outputs", [])]
    ParseDict({"id": asked.get("id"), "parameters": parameters(asked), "outputs": outputs}, made)
    for tensor in asked["inputs"]:
        made.inputs.add(name=tensor["name"], datatype=tensor["datatype"], shape=tensor["shape"])
        made.raw_input_contents.append(raw_of(tensor))
    return made


def content_of(message):
    content = MessageToDict(message, preserving_proto_field_name=True)
    if isinstance(message, pb.ModelInferResponse):
        pairs = zip(content.pop("outputs"), content.pop("raw_output_contents"), strict=True)
        content["outputs"] = {output["name"]: output | {"raw": raw} for output, raw in pairs}
    return content


def rpc(service, method, message=None, **fields):
    try:
        sent = message or getattr(pb, method + "Request")(**fields)
        return "OK", content_of(getattr(service, method)(sent, PATIENCE))
    except grpc.RpcError as error:
        return error.code().name, None


def inferences(server, service):
    for name, asked in INFERENCES.items():
        yield name, "json", http_infer(server, asked, binary=False)
        yield name, "binary", http_infer(server, asked, binary=True)
        yield name, "grpc", rpc(service, "ModelInfer", as_message(asked))
    messages = [as_message(asked | {"id": name}) for name, asked in INFERENCES.items()]
    elements = service.ModelStreamInfer(iter(messages), PATIENCE)
    for name, element in zip(INFERENCES, elements, strict=True):
        answer = element.infer_response
        content = {"id": answer.id} if element.error_message else content_of(answer)
        yield name, "stream", ("error" if element.error_message else "OK", content)


def counts(server, service):
    """Of three requests to a model that has had no other."""
    for rows in [1, 2, 1]:
        http_infer(server, ask(x([1] * 3 * rows, [rows, 3]), model="spare"), binary=False)

    def read():
        (found,) = rpc(service, "ModelStatistics", name="spare")[1]["model_stats"]
        return found.get("execution_count") == "3" and found

    found = server.wait_until(read, "the statistics")
    tallies = {name: own.get("count") for name, own in found["inference_stats"].items()}
    yield "statistics after use", "grpc", ("OK", tallies | {"rows": found["inference_count"]})
    lines = server.metrics().text.splitlines()
    series = dict(line.split() for line in lines if line.startswith("nv_") and '"spare"' in line)
    yield "metrics", "http", (200, {name: "duration" in name or v for name, v in series.items()})


def encodings(server, service):
    good = json.dumps({"inputs": [x()]}).encode()
    sized = json.dumps({"inputs": [x(None, parameters={"binary_data_size": 12})]})
    sized = sized.replace('"data": null, ', "").encode()
    by_default = {"outputs": [{"name": "y"}], "parameters": {"binary_data_output": True}}
    without_half = [t for t in EVERY_TYPE if t["datatype"] != "FP16"]
    half = x(None, [1], "xFP16", "FP16", parameters={"binary_data_size": 2})
    del half["data"]

    def types(**changes):
        inputs = [t | {"data": changes.get(t["datatype"], t["data"])} for t in without_half]
        outputs = [{"name": "y" + t["datatype"]} for t in without_half]
        text = json.dumps({"inputs": [*inputs, half], "outputs": outputs}).encode()
        return "types", text + b"\0\0", {HEADER_LENGTH: len(text)}

    for name, (model, body, headers) in {
        "every type that JSON has": types(),
        "number beyond its type": types(INT8=[0, 300]),
        "fraction for an integer": types(INT32=[0, 1.5]),
        "number for a boolean": types(BOOL=[0, 1]),
        "nested data": ("scale", json.dumps({"inputs": [x([[1, 3, 2]])]}), {}),
        "text for a number": ("scale", json.dumps({"inputs": [x(["1", "3", "2"])]}), {}),
        "unknown field": ("scale", json.dumps({"inputs": [x()], "mine": 1}), {}),
        "binary by default": ("scale", json.dumps({"inputs": [x()], **by_default}), {}),
        "broken JSON": ("scale", good[:-2], {}),
        "empty body": ("scale", b"", {}),
        "gzip": ("scale", gzip.compress(good), {"Content-Encoding": "gzip"}),
        "broken gzip": ("scale", good, {"Content-Encoding": "gzip"}),
        "only the tensor": ("spare", ROW, {HEADER_LENGTH: 0}),
        "binary data cut short": ("scale", sized + ROW[:8], {HEADER_LENGTH: len(sized)}),
        "binary data left over": ("scale", sized + ROW * 2, {HEADER_LENGTH: len(sized)}),
        "header beyond the body": ("scale", good, {HEADER_LENGTH: 9999}),
    }.items():
        yield name, "http", http(server, "POST", f"/v2/models/{model}/infer", body, headers)
    typed = pb.ModelInferRequest(model_name="scale")
    typed.inputs.add(name="x", datatype="FP32", shape=[1, 3], contents={"fp32_contents": [1, 3, 2]})
    yield "typed contents", "grpc", rpc(service, "ModelInfer", typed)
    typed.raw_input_contents.append(ROW)
    yield "typed and raw contents", "grpc", rpc(service, "ModelInfer", typed)


def descriptions(server, service):
    for name, path, method in [
        ("live", "/health/live", "ServerLive"),
        ("ready", "/health/ready", "ServerReady"),
        ("server metadata", "", "ServerMetadata"),
        ("shared memory", "/systemsharedmemory/status", "SystemSharedMemoryStatus"),
        ("log settings", "/logging", "LogSettings"),
    ]:
        yield name, "http", http(server, "GET", f"/v2{path}")
        yield name, "grpc", rpc(service, method)
    yield "unknown route", "http", http(server, "GET", "/v2/nothing")
    yield "wrong method", "http", http(server, "GET", "/v2/models/scale/infer")
    calls = {"Metadata": "", "Config": "/config", "Ready": "/ready", "Statistics": "/stats"}
    models = [("scale", ""), ("scale", "1"), ("types", ""), ("chain", "")]
    for call, ending in calls.items():
        for model, version in [*models, ("scale", "2"), ("absent", "")]:
            name = f"{call.lower()} of {model} {version}".strip()
            path = f"/v2/models/{model}{version and '/versions/' + version}{ending}"
            yield name, "http", http(server, "GET", path)
            yield name, "grpc", rpc(service, f"Model{call}", name=model, version=version)


def control(server, service):
    def both(name, verb, model):
        yield name, "http", http(server, "POST", f"/v2/repository/models/{model}/{verb}")
        yield name, "grpc", rpc(service, f"RepositoryModel{verb.title()}", model_name=model)

    def index(name, **fields):
        yield name, "http", http(server, "POST", "/v2/repository/index", json.dumps(fields))
        yield name, "grpc", rpc(service, "RepositoryIndex", **fields)

    def has_unloaded():
        return "UNLOADING" not in str(http(server, "POST", "/v2/repository/index"))

    yield from index("index")
    yield from both("load", "load", "spare")
    yield from index("index after a load")
    yield from counts(server, service)
    yield from encodings(server, service)
    yield from both("unload", "unload", "spare")
    server.wait_until(has_unloaded, "the unload")
    yield from index("index after an unload")
    yield from index("index of what is ready", ready=True)
    yield "unloaded model", "json", http_infer(server, ask(model="spare"), binary=False)
    yield "unloaded model", "grpc", rpc(service, "ModelInfer", as_message(ask(model="spare")))
    yield "ready of unloaded", "http", http(server, "GET", "/v2/models/spare/ready")
    yield "ready of unloaded", "grpc", rpc(service, "ModelReady", name="spare")
    yield from both("load of absent", "load", "absent")
    yield from both("unload of absent", "unload", "absent")
    yield "named repository", "grpc", rpc(service, "RepositoryIndex", repository_name="other")


def observe(server):
    """By the name of each case and the way that it was sent."""
    with stub(server) as service:
        return {
            (name, way): answer
            for calls in [descriptions, inferences, control]
            for name, way, answer in calls(server, service)
        }
