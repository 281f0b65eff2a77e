"""perf_analyzer, KServe's client and grpcurl, each as its makers ship it."""

import csv
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import descriptor_pb2, empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet
from tritonclient.grpc import service_pb2

from harness import models
from harness.server import ROOT, Server, write_config
from harness.tenants import tenants
from harness.tools import installed_by
from harness.waiting import PATIENCE

KEY = ["-H", "authorization: Bearer search"]
SERVICE = "inference.GRPCInferenceService"
ANALYSES = {
    "http": ["-i", "http", "-b", "2"],
    "json": ["-i", "http", "--input-tensor-format=json", "--output-tensor-format=json"],
    "grpc": ["-i", "grpc", "--async"],
    "stream": ["-i", "grpc", "--streaming"],
    "ensemble": ["-i", "http"],
}
ENSEMBLE = """platform: "ensemble" max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: 2 } output { name: "y" data_type: TYPE_FP32 dims: 2 }
ensemble_scheduling { step { model_name: "double" model_version: -1
  input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }"""


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    # Each analysis has a model of its own, so that they can run side by side.
    doubles = dict.fromkeys(["double", *ANALYSES], models.scale(2, shape=["rows", 2]))
    served = models.save_all(folder, words=models.identity("BYTES"), **doubles)
    del served["ensemble"]
    (folder / "repository/ensemble").mkdir(parents=True)
    (folder / "repository/ensemble/config.pbtxt").write_text(ENSEMBLE)
    config = write_config(
        folder, repository="repository", models=served, tenants=tenants(search={})
    )
    with Server(folder, "--config", config) as server:
        yield server


def run(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options
    )


def grpcurl(server, *words, data=None, key=KEY):
    program = installed_by("kserve_clients.sh") / "bin/grpcurl"
    flags = ["-plaintext", *key, *(["-d", json.dumps(data)] if data else [])]
    done = run(program, *flags, f"127.0.0.1:{server.grpc}", *words)
    return done.stdout + done.stderr


def test_perf_analyzer_measures_over_each_protocol(keyed, tmp_path):
    program = installed_by("kserve_clients.sh") / "bin/perf_analyzer"

    def analyse(name):
        port = keyed.grpc if "grpc" in ANALYSES[name] else keyed.http
        flags = ["-m", name, "-u", f"127.0.0.1:{port}", *KEY, *ANALYSES[name]]
        flags += ["--concurrency-range=2", "--request-count=50", "-f", tmp_path / name]
        return run(program, *flags)

    with ThreadPoolExecutor() as threads:
        for name, done in zip(ANALYSES, threads.map(analyse, ANALYSES), strict=True):
            assert done.returncode == 0, done.stdout + done.stderr
            assert re.search(r"Successful request count: [1-9]", done.stdout), done.stdout
            (row,) = csv.DictReader((tmp_path / name).read_text().splitlines())
            assert float(row["Inferences/Second"]) > 0
            assert keyed.outcomes("ok", model=name) == 50


def test_kserves_client_works_over_rest_and_grpc(keyed):
    packages = installed_by("kserve_clients.sh") / "python"
    arguments = [ROOT / "tests/harness/kserve_client.py", str(keyed.http), str(keyed.grpc)]
    done = run(
        sys.executable, "-P", *arguments, "search", env=os.environ | {"PYTHONPATH": packages}
    )
    assert done.returncode == 0, done.stderr
    rest, rpc = json.loads(done.stdout.splitlines()[-1])
    for found in rest, rpc:
        assert "unknown model" in found.pop("error")
        answers = [["mine", 2, 5], ["mine", "né", "b"]] * 2
        assert found == {"live": True, "ready": True, "models": [True, False], "answers": answers}


def test_grpcurl_finds_the_services_given_a_key(keyed):
    assert grpcurl(keyed, "list").split() == [
        "grpc.health.v1.Health",
        "grpc.reflection.v1.ServerReflection",
        "grpc.reflection.v1alpha.ServerReflection",
        SERVICE,
    ]
    assert "stream .inference.ModelStreamInferResponse" in grpcurl(keyed, "describe")
    assert "not found" in grpcurl(keyed, "describe", "v1beta1.DevicePlugin").lower()
    assert "needs a key" in grpcurl(keyed, "list", key=[])


def test_grpcurl_commands_that_were_written_for_triton_work(keyed):
    assert json.loads(grpcurl(keyed, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    config = json.loads(grpcurl(keyed, f"{SERVICE}/ModelConfig", data={"name": "double"}))
    assert config["config"]["input"][0]["dataType"] == "TYPE_FP32"
    tensor = {
        "name": "x",
        "datatype": "FP32",
        "shape": [1, 2],
        "contents": {"fp32_contents": [0, 1]},
    }
    call = {"model_name": "double", "inputs": [tensor]}
    answer = json.loads(grpcurl(keyed, f"{SERVICE}/ModelStreamInfer", data=call))
    assert answer["inferResponse"]["rawOutputContents"] == ["AAAAAAAAAEA="]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_shows_tritons_own_calls_messages_and_fields(keyed, version):
    symbol = f"{SERVICE}.ModelInfer".encode()
    with grpc.insecure_channel(f"127.0.0.1:{keyed.grpc}") as channel:
        call = channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        )
        question = bytes([4 << 3 | 2, len(symbol)]) + symbol
        (answer,) = call(iter([question]), PATIENCE, [("authorization", "Bearer search")])
    fields = {f.field_number: f.data for f in UnknownFieldSet(empty_pb2.Empty.FromString(answer))}
    ours = descriptor_pb2.FileDescriptorSet.FromString(fields[4]).file[0]
    theirs = descriptor_pb2.FileDescriptorProto.FromString(service_pb2.DESCRIPTOR.serialized_pb)

    def outline(message):
        fields = {(f.name, f.number, f.type, f.label, f.type_name) for f in message.field}
        return fields, {inner.name: outline(inner) for inner in message.nested_type}

    def calls(file):
        return {
            (m.name, m.input_type, m.output_type, m.client_streaming, m.server_streaming)
            for m in file.service[0].method
        }

    known = {message.name: outline(message) for message in theirs.message_type}
    assert len(calls(ours) & calls(theirs)) == len(calls(ours)) == 12
    for message in ours.message_type:
        assert outline(message) == known[message.name]
