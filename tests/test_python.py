"""Triton's model.py runs unchanged, is metered like any model, and breaks only itself."""

import json
import os
import signal
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from harness.ensembles import ensemble, ports, step, write_repository
from harness.plain_http import Connection, inputs, post, tensor
from harness.python_models import OBLIGING, TEXT_TENSORS, evaluate, order, value_of, write_model
from harness.residency import MIB, held, resident, unloads
from harness.server import ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants
from harness.triton import Client
from harness.waiting import PATIENCE, wait_until
from harness.workers import is_alive

SECRET = "made-up-key-in-the-environment"
BATCHED = "max_batch_size: 4 dynamic_batching {}" + TEXT_TENSORS
NUMBERS = "max_batch_size: 8" + "TYPE_FP32".join(TEXT_TENSORS.rsplit("TYPE_STRING", 1))
SEND = "request.get_response_sender().send"
LOWER = {"parameters": {"class": "batch"}}
CORES = sorted(os.sched_getaffinity(0))[-2:]
TYPES = ["bool", "uint8", "uint64", "int8", "int32", "int64", "float16", "float32", "float64"]

# It declares its own tensors, imports from both of its folders, and is a coroutine.
MIRROR = f"""
import numpy as np
import triton_python_backend_utils as pb_utils
import beside
from above import ABOVE
from . import relative

NAMES = {{kind: name for name, kind in pb_utils.TRITON_STRING_TO_NUMPY.items()}}

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for name in {[*TYPES, "object"]}:
            spec = {{"data_type": NAMES[np.dtype(name).type], "dims": [-1, -1]}}
            config.add_input({{"name": name, **spec}})
            config.add_output({{"name": name + " turned", **spec}})
        config.set_max_batch_size(2)
        config.set_dynamic_batching()
        return config

    async def execute(self, requests):
        return [
            pb_utils.InferenceResponse([
                pb_utils.Tensor(name, self.turn(request, name.split()[0]))
                for name in request.requested_output_names()
            ])
            for request in requests
        ]

    def turn(self, request, name):
        tensor = pb_utils.get_input_tensor_by_name(request, name)
        if name == "float32":
            tensor = pb_utils.Tensor.from_dlpack(name, tensor.to_dlpack())
        return tensor.as_numpy().transpose(0, 2, 1)
"""

SHAPED_CONFIG = """
max_batch_size: 4
dynamic_batching {}
input { name: "x" data_type: TYPE_FP32 dims: [-1] allow_ragged_batch: true }
input { name: "gate" data_type: TYPE_STRING dims: [1] reshape { shape: [] } optional: true }
output { name: "y" data_type: TYPE_INT64 dims: [1, 2] reshape { shape: [2] } }
model_warmup { name: "zeros" batch_size: 1 count: 3
  inputs { key: "x" value { data_type: TYPE_FP32 dims: [1] zero_data: true } } }
"""
# Says how many runs it has had, and how many requests are in this one.
SHAPED = """
import os, time
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    runs = 0

    def execute(self, requests):
        self.runs += 1
        if gate := pb_utils.get_input_tensor_by_name(requests[0], "gate"):
            open(gate.as_numpy()[0] + b".waiting", "w").close()
            while not os.path.exists(gate.as_numpy()[0]):
                time.sleep(0.005)
        counts = pb_utils.Tensor("y", np.array([[self.runs, len(requests)]]))
        return [pb_utils.InferenceResponse([counts]) for _ in requests]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("python")


@pytest.fixture(scope="module")
def server(folder):
    """Each test that breaks a process has a model to itself, which starts on demand."""
    repository = folder / "models"
    for name in ["plain", "crashing", "stuck", "growing", "boxed", "changing"]:
        write_model(repository, name)
    write_model(repository, "batched", config=BATCHED)
    write_model(repository, "twice", config=BATCHED + "instance_group {count: 2 kind: KIND_CPU}")
    mirror = write_model(repository, "mirror", MIRROR, "")
    for file, text in {"1/beside.py": "", "1/relative.py": "", "above.py": "ABOVE = 1"}.items():
        (mirror / file).write_text(text)
    write_model(repository, "shaped", SHAPED, SHAPED_CONFIG)
    write_model(repository, "cold", config=SHAPED_CONFIG)
    write_model(repository, "numbers", config=NUMBERS)
    texts = {"dims": "[1]", "datatype": "STRING"}
    write_repository(
        repository,
        around=ensemble(step("plain"), tensors=ports(**texts)),
        around_twice=ensemble(step("around"), tensors=ports(**texts)),
        renaming=ensemble(step("plain", gives="out"), tensors=ports(outputs="out", **texts)),
        twice_over=ensemble(step("plain", gives="m"), step("plain", "m"), tensors=ports(**texts)),
    )
    known = tenants(boxed={"isolation": "sandboxed"}, small={"quota": {"memory": "160MiB"}})
    config = write_config(
        folder,
        repository=repository,
        state="state",
        devices={"cpu0": {"kind": "cpu", "cores": CORES}},
        loading={"default": "on_demand"},
        sandbox={"hang_limit": "300ms"},
        python={"variables": ["LISTED"]},
        models={"changing": {"unload_after": "1h"}},
        tenants=known | {"anyone": {"anonymous": True}, "secret": {"keys": ["env:TENANT_KEY"]}},
    )
    env = os.environ | {"TENANT_KEY": SECRET, "LISTED": "passed on"}
    with Server(folder, "--config", config, env=env) as running:
        yield running
    assert "finalized plain" in running.log


@contextmanager
def occupied(server, model, file, **fields):
    """One of the model's processes waits inside execute() until the block ends."""
    with ThreadPoolExecutor() as threads:
        source = f"wait_for({str(file)!r})\nos.getpid()"
        answer = threads.submit(evaluate, server, model, source, **fields)
        try:
            wait_until(Path(f"{file}.waiting").exists, "the run to begin")
            yield answer
        finally:
            file.touch()


def together(server, model, gate, *sources):
    """The replies to requests that all waited for the model's one process."""
    with ThreadPoolExecutor(len(sources)) as threads:
        with occupied(server, model, gate):
            replies = [threads.submit(server.infer, model, order(source)) for source in sources]
            server.wait_for_in_flight(len(sources) + 1, model=model)
        return [reply.result() for reply in replies]


def test_every_type_crosses_both_ways(server, protocol):
    arrays = {name: np.arange(12).reshape(2, 2, 3).astype(name) for name in TYPES}
    arrays["object"] = np.array([[["", "ação"], ["🙂", "a b"]]] * 2, object)
    arrays["int8"] = np.zeros((2, 0, 3), np.int8)
    client = Client(server, "binary" if protocol == "json" else protocol)
    # Only those that are asked for are computed.
    names = ["float32"] if protocol == "json" else list(arrays)
    result = client.result("mirror", arrays, [f"{name} turned" for name in names])
    arrays["object"] = np.vectorize(str.encode, [object])(arrays["object"])
    for name in names:
        turned = result.as_numpy(f"{name} turned")
        np.testing.assert_array_equal(turned, arrays[name].transpose(0, 2, 1), strict=True)


def test_clients_see_the_config_that_the_model_completed(server):
    config = server.get("/v2/models/mirror/config").json()
    assert (config["backend"], config["max_batch_size"]) == ("python", 2)
    assert config["input"][0]["dims"] == [-1, -1]
    assert "dynamic_batching" in config
    assert server.get("/v2/models/mirror").json()["platform"] == "python"


def test_initialize_gets_tritons_arguments(server, folder):
    args = evaluate(server, "plain", "self.args")
    config = json.loads(args.pop("model_config"))
    assert args == {
        "model_instance_kind": "CPU",
        "model_instance_name": "plain_0_0",
        "model_instance_device_id": "0",
        "model_repository": str(folder / "models/plain"),
        "model_version": "1",
        "model_name": "plain",
        "model_source": str(folder / "models/plain/1/model.py"),
    }
    assert (config["name"], config["max_batch_size"], config["parameters"]) == ("plain", 8, {})
    assert config["output"][0].items() >= {"data_type": "TYPE_STRING", "dims": [1]}.items()
    assert config["instance_group"][0].items() >= {"kind": "KIND_CPU", "count": 1}.items()
    assert evaluate(server, "plain", "pb_utils.get_model_dir()") == str(folder / "models/plain/1")


def test_a_request_has_its_id_parameters_and_timeout(server, transport):
    custom = {"text": 'é "\\\n', "whole": -3, "real": 2.0, "flag": True}
    source = "[request.request_id(), json.loads(request.parameters()), request.timeout()]"
    options = {"request_id": "it's 7", "parameters": custom, "timeout": 50_000_000}
    answer = Client(server, transport).infer("plain", np.array([[source]], object), **options)
    found = json.loads(answer.item())
    assert found == ["it's 7", custom, 50_000_000]
    assert isinstance(found[1]["real"], float)
    reply = server.infer("plain", order("1", parameters={"long": "a" * 70_000}))
    reply.assert_refused(400, "parameters", "64 KiB")


def test_large_tensors_cross(server):
    source = f"len(source)  # {'a' * 20 * MIB}"
    answer = Client(server, "binary").infer("plain", np.array([[source]], object))
    assert int(answer.item()) == len(source)


def test_requests_share_an_execute_only_with_dynamic_batching(server, tmp_path):
    def sizes(model):
        replies = together(server, model, tmp_path / model, *["len(requests)"] * 5)
        return sorted(map(value_of, replies))

    assert sizes("plain") == [1] * 5
    assert 1 < sizes("batched")[-1] <= 4


def test_warm_up_reshape_optional_and_ragged_inputs_hold(server, tmp_path):
    gate = tensor([str(tmp_path / "gate")], name="gate", datatype="BYTES")
    with ThreadPoolExecutor(3) as threads:
        first = threads.submit(server.infer, "shaped", inputs(tensor([1]), gate))
        try:
            wait_until((tmp_path / "gate.waiting").exists, "the run to begin")
            bodies = [inputs(tensor([1, 2])), inputs(tensor([1, 2, 3]))]
            others = [threads.submit(server.infer, "shaped", body) for body in bodies]
            server.wait_for_in_flight(3, model="shaped")
        finally:
            (tmp_path / "gate").touch()
    (output,) = first.result().json()["outputs"]
    assert (output["shape"], output["data"]) == ([1, 1, 2], [4, 1])
    assert [reply.result().data() for reply in others] == [[5, 2], [5, 2]]


def test_an_exception_fails_only_its_own_request(server, folder, tmp_path):
    missing = f"open({str(folder / 'models/batched/1/vocab.txt')!r})"
    *good, bad = together(server, "batched", tmp_path / "gate", "1", "2", "3", missing)
    assert list(map(value_of, good)) == [1, 2, 3]
    bad.assert_refused(500, 'model "batched"', "FileNotFoundError", "vocab.txt")
    assert str(folder.parent) not in bad.json()["error"]
    server.log_line("error", 'model "batched"', "model.py", "in execute")


def test_a_response_with_an_error_fails_alone_and_nothing_runs_again(server, tmp_path):
    error = "pb_utils.TritonError('too short', pb_utils.TritonError.INVALID_ARG)"
    sources = ["'once'", f"pb_utils.InferenceResponse(error={error})"]
    good, bad = together(server, "batched", tmp_path / "gate", *sources)
    assert value_of(good) == "once"
    bad.assert_refused(400, "too short")
    seen = evaluate(server, "batched", "self.seen")
    assert [seen.count(source) for source in sources] == [1, 1]


def test_mistakes_are_named_and_cost_no_restart(server):
    process = evaluate(server, "plain", "os.getpid()")
    for source, *words in [
        ("self.returned = None\n0", "must return a list", "NoneType"),
        ("self.returned = []\n0", "0 responses for 1 requests"),
        ("self.returned = [7]\n0", "int in place of an InferenceResponse"),
        (giving("np.zeros(1, complex)"), "complex128"),
        ("sys.exit(3)", "SystemExit"),
        ("raise ValueError('two\\nlines \\udc80')\n0", "ValueError: two"),
        ("pb_utils.InferenceResponse(error=pb_utils.TritonError('its own'))", "its own"),
        ("pb_utils.InferenceResponse(error=pb_utils.TritonError(''))", "(no message)"),
        ("pb_utils.InferenceRequest(model_name='m', inputs=[]).exec()", "BLS"),
        (f"{SEND}(pb_utils.InferenceResponse())\n" * 2 + "0", "several responses"),
    ]:
        server.infer("plain", order(source)).assert_refused(500, *words)
    assert evaluate(server, "plain", "os.getpid()") == process


def giving(array, name="y"):
    return f"pb_utils.InferenceResponse([pb_utils.Tensor({name!r}, {array})])"


@pytest.mark.parametrize("model", ["plain", "around", "around_twice"])
def test_as_in_triton_an_output_need_not_be_what_the_config_says(server, model):
    def outputs(source, **fields):
        found = server.infer(model, order(source, **fields)).json()["outputs"]
        return [(each["datatype"], each["shape"], each["data"]) for each in found]

    assert outputs(giving("np.ones((1, 2))")) == [("FP64", [1, 2], [1, 1])]
    assert outputs(giving("np.ones((2, 1, 1), np.int8)")) == [("INT8", [2, 1, 1], [1, 1])]
    assert outputs(giving("np.array([b'a', b'b'])")) == [("BYTES", [2], ["a", "b"])]
    assert outputs(giving("np.ones(1)", "z")) == []
    assert outputs(giving("np.ones(1)", "z"), outputs=[{"name": "y"}]) == []


def test_the_next_step_refuses_an_output_that_it_cannot_take(server):
    server.infer("twice_over", order(giving("np.ones((1, 1))"))).assert_refused(400, "FP64")
    server.infer("twice_over", order(giving("np.ones(1)", "z"))).assert_refused(400, "missing")


def test_a_model_whose_warm_up_fails_is_not_served(server):
    server.infer("cold", inputs(tensor([1]))).assert_refused(503, 'model_warmup "zeros" failed')


def test_text_in_place_of_numbers_has_no_classes(server):
    wanted = [{"name": "y", "parameters": {"classification": 1}}]
    server.infer("numbers", order("1", outputs=wanted)).assert_refused(400, "BYTES")


def test_a_step_has_the_id_and_parameters_of_its_ensembles_request(server):
    source = "[request.request_id(), request.parameters(), *request.requested_output_names()]"
    fields = {"id": "7", "parameters": {"top_k": 3}, "outputs": [{"name": "out"}]}
    assert evaluate(server, "renaming", source, **fields) == ["7", '{"top_k":3}', "y"]


@pytest.mark.parametrize("delay", [None, 0.05])
def test_a_response_may_go_through_its_sender(server, delay):
    call = f"{SEND}, [pb_utils.InferenceResponse([text('sent')]), 1]"
    send = f"threading.Timer({delay}, {call}).start()" if delay else f"(lambda f, a: f(*a))({call})"
    assert evaluate(server, "plain", f"import threading\nself.returned = None\n{send}") == "sent"


def test_custom_metrics_and_parsers_of_arguments_do_no_harm(server):
    source = """import argparse
argparse.ArgumentParser().parse_args()
family = pb_utils.MetricFamily(name="seen", description="", kind=pb_utils.MetricFamily.COUNTER)
family.Metric(labels={"a": "b"}).increment(2)
family.Metric(labels={"a": "b"}).value()"""
    assert evaluate(server, "plain", source) == 2
    server.log_line("warning", 'metric "seen" is ignored')


def test_its_log_reaches_the_servers_and_a_flood_does_not(server):
    evaluate(server, "twice", "pb_utils.Logger.log_warn('take care')\nprint('just so')")
    server.log_line("warning", 'model "twice"', "take care")
    server.log_line("info", 'model "twice"', "just so")
    assert evaluate(server, "twice", "for _ in range(20000): print('flood ' * 20)\n1") == 1
    server.log_line('model "twice"', "says too much")
    assert server.log.count("says: flood") < 2000


def test_it_inherits_no_keys_and_no_descriptors(server):
    variables = evaluate(server, "plain", "dict(os.environ)")
    assert SECRET not in str(variables)
    assert variables["LISTED"] == "passed on"
    assert variables["OMP_NUM_THREADS"] == variables["OPENBLAS_NUM_THREADS"] == "1"
    # Its standard three, its channel's three, and the pipe by which it dies with the server.
    descriptors = Path(f"/proc/{evaluate(server, 'plain', 'os.getpid()')}/fd")
    assert len(list(descriptors.iterdir())) == 7


def test_its_cpu_time_is_billed_and_its_sleep_is_not(server):
    def billed():
        return server.total("rateio_device_seconds_total", model="plain")

    evaluate(server, "plain", "0")
    before = billed()
    evaluate(server, "plain", "time.sleep(0.3)\nburn(0.1)")
    assert 0.1 <= billed() - before < 0.3


@pytest.mark.skipif(len(CORES) < 2, reason="it takes two lanes")
def test_instances_run_at_once_each_on_its_lanes_core(server, tmp_path):
    with occupied(server, "twice", tmp_path / "gate") as first:
        second, cores = evaluate(server, "twice", "[os.getpid(), list(os.sched_getaffinity(0))]")
    assert first.result() != second
    assert sorted([*os.sched_getaffinity(first.result()), *cores]) == CORES


def test_a_lower_class_has_an_idle_process_that_online_work_does_not_wait_for(server, tmp_path):
    evaluate(server, "plain", "0")
    before = held(server, use="weights")
    with occupied(server, "plain", tmp_path / "gate", **LOWER) as lower:
        assert evaluate(server, "plain", "os.sched_getscheduler(0)") == os.SCHED_OTHER
    assert os.sched_getscheduler(lower.result()) == os.SCHED_IDLE
    assert held(server, use="weights") > before + 10


def test_a_crash_is_named_and_restarts_it_until_it_has_to_back_off(server):
    def crash(source, *words):
        server.infer("crashing", order(source)).assert_refused(503, *words)

    crash("os.abort()", "SIGABRT")
    crash("os._exit(3)", "exited with status 3")
    # One that dies between runs costs no request.
    process = evaluate(server, "crashing", "os.getpid()")
    os.kill(process, signal.SIGKILL)
    wait_until(lambda: not is_alive(Path(f"/proc/{process}")), "its death")
    crash("os.write(3, b'nonsense' * 3)", "sent a message of more than")
    assert server.total("rateio_sandbox_restarts_total", model="crashing") == 4
    server.wait_until(lambda: server.infer("crashing", order("1")).status == 200, "its return")


def test_a_cancelled_run_is_told_and_a_hung_one_is_killed(server, tmp_path):
    def abandon(name, source):
        with Connection(server.http) as connection:
            connection.send(post("stuck", order(f"open({str(tmp_path / name)!r}, 'w')\n{source}")))
            wait_until((tmp_path / name).exists, "the run to begin")

    abandon("polite", "while not request.is_cancelled(): time.sleep(0.001)\nprint('was told')")
    server.log_line("was told")
    process = evaluate(server, "stuck", "os.getpid()")
    abandon("hung", "time.sleep(3600)")
    assert evaluate(server, "stuck", "os.getpid()") != process
    server.log_line('model "stuck"', "sandbox.hang_limit")


def test_its_memory_counts_against_the_tenants_quota(server):
    def holding():
        return server.total("rateio_tenant_memory_bytes", tenant="small") / MIB

    evaluate(server, "growing", "0", "small")
    before = holding()
    evaluate(server, "growing", "self.kept = b'a' * (24 << 20)\n0", "small")
    assert holding() > before + 20 > 30
    greedy = order("kept = b'a' * (200 << 20)\ntime.sleep(3600)")
    server.infer("growing", greedy, key="small").assert_refused(413, "working memory", "small")
    assert evaluate(server, "growing", "1", "small") == 1


def test_a_run_that_grows_a_little_on_a_full_device_keeps_its_process(tmp_path):
    # Two, so that neither comes near the limit of one process, which is the whole budget.
    pages = "int(open('/proc/self/statm').read().split()[1])"
    fill = f"\nWEIGHTS = b'a' * ((99 << 20) - {pages} * os.sysconf('SC_PAGESIZE'))\n"
    for name in ["full", "other"]:
        write_model(tmp_path / "models", name, OBLIGING + fill)
    devices = {"cpu0": ONE_LANE["cpu0"] | {"memory": "200MiB", "reserve": 0}}
    config = write_config(tmp_path, repository="models", devices=devices)
    with Server(tmp_path, "--config", config) as server:
        assert server.total("rateio_model_loads_total") == 2
        process = evaluate(server, "full", "os.getpid()")
        source = "kept = b'a' * (3 << 20)\ntime.sleep(0.3)\nos.getpid()"
        assert evaluate(server, "full", source) == process


def test_a_sandboxed_tenants_process_is_confined(server, folder):
    assert evaluate(server, "boxed", "os.getpid()", "boxed") != evaluate(
        server, "boxed", "os.getpid()"
    )
    own = str(folder / "models/boxed/config.pbtxt")
    source = f"import asyncio, tokenizers\nasyncio.run(asyncio.sleep(0))\nopen({own!r}).read(7)"
    assert evaluate(server, "boxed", source, "boxed") == "backend"
    assert "LISTED" not in evaluate(server, "boxed", "list(os.environ)", "boxed")
    for source in [
        f"open({str(folder / 'rateio.yaml')!r})",
        f"open({str(folder / 'models/plain/1/model.py')!r})",
        f"open({own!r}, 'a')",
        "import socket\nsocket.socket()",
        "open(f'/proc/{os.getppid()}/environ')",
        "os.fork()",
        "os.kill(os.getppid(), 0)",
    ]:
        server.infer("boxed", order(source), key="boxed").assert_refused(500, "PermissionError")


def test_a_confined_process_cannot_work_unbilled_between_runs(server):
    source = "import threading\nthreading.Thread(target=burn, args=[3600]).start()\nos.getpid()"
    process = evaluate(server, "boxed", source, "boxed")
    wait_until(lambda: not is_alive(Path(f"/proc/{process}")), "its end")
    assert evaluate(server, "boxed", "os.getpid()", "boxed") != process
    server.log_line('model "boxed"', "CPU time between runs")


@pytest.mark.parametrize("file", ["1/helper.py", "1/weights.pt", "tokenizer/vocab.txt"])
def test_a_reload_follows_a_file_beside_the_model(server, folder, file):
    process = evaluate(server, "changing", "os.getpid()")
    kept = evaluate(server, "plain", "os.getpid()")
    for name in [f"changing/{file}", "plain/1/run.log", "plain/.cache/x", "plain/__pycache__/x"]:
        (folder / "models" / name).parent.mkdir(exist_ok=True)
        (folder / "models" / name).write_text(file)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not is_alive(Path(f"/proc/{process}")), "the old process to end")
    assert evaluate(server, "changing", "os.getpid()") != process
    assert evaluate(server, "plain", "os.getpid()") == kept


def test_it_is_evicted_like_any_model_and_nothing_outlives_a_killed_server(tmp_path):
    heavy = "import numpy\nWEIGHTS = b'a' * (100 << 20)\n"
    for name in "ab":
        model = write_model(tmp_path / "models", name) / "1/model.py"
        model.write_text(heavy + model.read_text())
    write_model(tmp_path / "models", "light")
    devices = {"cpu0": ONE_LANE["cpu0"] | {"memory": "250MiB", "reserve": 0}}
    config = write_config(
        tmp_path,
        repository="models",
        devices=devices,
        loading={"default": "on_demand"},
        tenants=tenants(boxed={"isolation": "sandboxed"}) | {"anyone": {"anonymous": True}},
    )
    server = Server(tmp_path, "--config", config)
    try:
        evaluate(server, "a", "0")
        assert 100 < held(server, use="weights") < 200
        source = "[os.getpid(), subprocess.Popen(['sleep', '3600']).pid]"
        processes = evaluate(server, "b", source)
        server.log_line("finalized a")
        assert (resident(server), unloads(server, reason="evicted")) == ({"b"}, 1)
        # A confined one, which would not end by itself.
        processes.append(
            evaluate(
                server, "light", "self.finalize = lambda: time.sleep(3600)\nos.getpid()", "boxed"
            )
        )
    finally:
        server.kill()
    for process in processes:
        wait_until(lambda own=process: not is_alive(Path(f"/proc/{own}")), "its end")


def test_a_run_outlasts_the_sigterm_that_a_service_manager_sends_to_every_process(tmp_path):
    write_model(tmp_path / "models", "plain")
    with Server(tmp_path, "--model-repository", "models") as server:
        process = evaluate(server, "plain", "os.getpid()")
        with occupied(server, "plain", tmp_path / "gate") as answer:
            os.kill(process, signal.SIGTERM)
            server.process.terminate()
            server.log_line("stopping")
        assert answer.result() == process
        assert server.process.wait(PATIENCE) == 0
    assert "finalized plain" in server.log


def test_check_tries_each_environment_and_says_what_is_wrong(tmp_path):
    def naming(path):
        value = f'{{string_value: "{path}"}}'
        return f'{TEXT_TENSORS} parameters {{key: "EXECUTION_ENV_PATH" value {value}}}'

    repository = tmp_path / "models"
    needy = "import only_here\nclass TritonPythonModel:\n    def execute(self, requests): pass"
    venv = write_model(repository, "folder", needy, naming("$$TRITON_MODEL_DIRECTORY/env")) / "env"
    command = [sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", venv]
    subprocess.run(command, check=True)
    (next(venv.glob("lib/*/site-packages")) / "only_here.py").write_text("")
    with tarfile.open(tmp_path / "env.tar.gz", "w:gz") as archive:
        archive.add(venv, ".")
    write_model(repository, "archive", needy, naming(tmp_path / "env.tar.gz"))
    write_model(repository, "boxed", needy, naming(venv))
    write_model(repository, "overridden", needy, naming("/nonexistent"))
    write_model(repository, "nowhere", needy, naming("/nonexistent"))
    write_model(repository, "lacking", needy)
    write_model(repository, "classless", "")
    write_model(repository, "dying", "import os\nos._exit(9)")
    (tmp_path / "lone.py").write_text(needy)
    served = {path.name: {"tenants": "plain"} for path in repository.iterdir()}
    served["overridden"]["python"] = venv / "bin/python"
    served["boxed"] = {"tenants": "boxed"}
    served["exposed"] = {"path": "lone.py", "tenants": "boxed"}
    served["shapeless"] = {"path": "lone.py", "tenants": "plain", "python": venv}
    known = tenants(plain={}, boxed={"isolation": "sandboxed"})
    config = write_config(tmp_path, repository=repository, models=served, tenants=known)
    report = json.loads(rateio("check", "--config", config, "--format", "json").stdout)
    details = {row["model"]: row["detail"] for row in report if not row["servable"]}
    expected = {
        "nowhere": "/nonexistent, does not exist",
        "lacking": "No module named 'only_here'; install it for /",
        "classless": "no class TritonPythonModel",
        "dying": "exited with status 9",
        "boxed": "EXECUTION_ENV_PATH leads out of its folder",
        "exposed": "holds a config",
        "shapeless": "declares no outputs",
    }
    assert details.keys() == expected.keys()
    for name, words in expected.items():
        assert words in details[name]
