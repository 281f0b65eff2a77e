"""A sandboxed tenant gets the same answers from a process of its own, and breaks only itself."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from harness import models
from harness.fake_hub import FakeHub
from harness.long_run import slow_body
from harness.models import node, value
from harness.plain_http import Connection, inputs, post, tensor
from harness.server import ONE_LANE, Server, rateio, write_config
from harness.tenants import endless, tenants
from harness.triton import Client
from harness.waiting import PATIENCE, wait_until
from harness.workers import cpu_seconds, is_alive, stat_of, threads_of, worker_of

BOXED = {"isolation": "sandboxed"}
BODY = inputs(tensor([1, 2]))
ROW = inputs(tensor([1, 0, 0, 0]))
SECRET = "made-up-key-in-the-environment"
WINDOW = 2_000_000
# Runs a command as if the kernel had no such system call.
WITHOUT_CALL = """
import ctypes, errno, os, sys
seccomp = ctypes.CDLL(sys.base_prefix + "/lib/libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
allow, fail = 0x7FFF0000, 0x00050000
rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
call = seccomp.seccomp_syscall_resolve_name(sys.argv[1].encode())
assert seccomp.seccomp_rule_add(rules, fail | errno.ENOSYS, call, 0) == 0
assert seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""


def stubborn(constant=False):
    """One operator, which cannot be stopped half way, and takes an hour if its input is WINDOW.

    With `constant` it is the load that takes so long, since the runtime folds constants.
    """
    nodes = [
        node("Add", ["window" if constant else "x", "window"], ["length"]),
        node("Concat", ["ones", "length"], ["shape"], axis=0),
        node("ConstantOfShape", ["shape"], ["zeros"]),
        node("LpPool", ["zeros"], ["pooled"], kernel_shape=[WINDOW]),
        node("ReduceMax", ["pooled"], ["most"], keepdims=0),
        node("Cast", ["most"], ["whole"], to=TensorProto.INT64),
        node("Add", ["x", "whole"], ["y"]),
    ]
    x, y = (value(name, [1], "INT64") for name in "xy")
    return models.model(nodes, [x], [y], window=[WINDOW], ones=[1, 1])


def hoarder():
    """Repeats a string. Strings are on the heap, where no run's allowance counts them."""
    nodes = [node("Tile", ["x", "times"], ["y"])]
    given = [value("x", [1], "BYTES"), value("times", [1], "INT64")]
    return models.model(nodes, given, [value("y", ["many"], "BYTES")])


def start(folder, served=None, teams=None, env=None, under=(), **more):
    """The config, a key file and every tenant's models are in one folder."""
    served = models.save_all(folder, double=models.scale(2), slow=models.slow()) | (served or {})
    (folder / "other.key").write_text("other")
    teams = tenants(boxed=BOXED, **(teams or {})) | {
        "other": {"keys": ["file:other.key", "env:OTHER_KEY"]}
    }
    config = write_config(
        folder, devices=ONE_LANE, models=served, tenants=teams, state="state", **more
    )
    env = {**os.environ, "OTHER_KEY": SECRET, **(env or {})}
    return Server(folder, "--config", config, env=env, under=under)


def wait_for_work(worker, name="lane", seconds=0.02):
    before = cpu_seconds(worker, name)
    wait_until(lambda: cpu_seconds(worker, name) > before + seconds, "the worker to be running")


def assert_serves(server, *names):
    for tenant in names:
        assert server.infer("double", BODY, key=tenant).data() == [2, 4]


def restarts(server, tenant="boxed"):
    return server.total("rateio_sandbox_restarts_total", tenant=tenant)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    served = models.save_all(
        folder,
        lookup=models.lookup(),
        text=models.identity("BYTES"),
        pair=models.sum_and_difference(),
    )
    external = models.save(models.project(), folder / "project.onnx", "project.onnx.data")
    served["project"] = {"path": external}
    teams = {"second": BOXED, "jobs": {**BOXED, "class": "batch"}}
    # An inherited descriptor, such as a shell or a service manager may leave.
    leaky = ["sh", "-c", 'exec "$@" 9<rateio.yaml', "sh"]
    with start(folder, served, teams, under=leaky) as running:
        yield running


def test_a_sandbox_gives_the_same_answers(server):
    words = inputs(tensor(["", "ação", "a\0b"], datatype="BYTES"))
    empty = inputs(tensor([], [0, 3]))
    pair = inputs(tensor([1, 2, 3, 4], name="left"), tensor([4, 3, 2, 1], name="right"))
    for model, body in [("text", words), ("double", empty), ("pair", pair), ("project", ROW)]:
        boxed, other = (server.infer(model, body, key=key) for key in ["boxed", "other"])
        assert boxed.status == 200, boxed.body
        assert boxed.json() == other.json()


def test_bad_input_fails_its_request_and_not_the_worker(server):
    worker = worker_of(server)
    body = inputs(tensor([1000], datatype="INT64"))
    server.infer("lookup", body, key="boxed").assert_refused(400, "out of data bounds")
    assert worker_of(server) == worker


def test_a_large_tensor_crosses_and_its_shared_memory_is_given_back(server):
    x = np.random.default_rng(0).random((4, 1 << 20), np.float32)
    answer = Client(server, "binary", key="boxed").infer("double", x)
    np.testing.assert_array_equal(answer, 2 * x)
    files = [worker_of(server) / "fd" / number for number in "45"]
    assert all("memfd:rateio" in str(file.readlink()) for file in files)
    wait_until(lambda: sum(file.stat().st_blocks for file in files) == 0, "the memory to be free")


def test_a_worker_has_nothing_of_the_servers_but_its_session(server):
    server.log_line("sandboxes are", "confined")
    worker = worker_of(server)
    assert worker != worker_of(server, "second")
    assert SECRET not in (worker / "environ").read_text()
    held = {str(file.readlink()) for file in (worker / "fd").iterdir()}
    assert all(name.startswith(("/dev/null", "pipe:", "socket:", "/memfd:")) for name in held)
    assert sum(name.startswith("socket:") for name in held) == 1
    status = dict(line.split(":\t", 1) for line in (worker / "status").read_text().splitlines())
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert int(status["CapPrm"], 16) == int(status["SigBlk"], 16) == 0
    assert int(stat_of(worker)[3]) == server.process.pid


def test_a_sandboxs_batch_work_makes_way_for_another_tenant(server):
    worker = worker_of(server, "jobs")
    with endless(server, "slow", "jobs"):
        wait_for_work(worker, "idle lane")
        before = cpu_seconds(worker, "idle lane")
        assert server.infer("slow", slow_body(0.3), key="other").status == 200
        assert cpu_seconds(worker, "idle lane") - before < 0.1
    assert restarts(server, "jobs") == 0


def test_a_quick_request_overtakes_a_sandboxs_long_run(server):
    worker = worker_of(server)
    normal = int(stat_of(worker)[16])
    with endless(server, "slow", "boxed"):
        wait_for_work(worker)
        assert_serves(server, "other")
        wait_until(
            lambda: any(name == "lane" and nice > normal for name, nice, _ in threads_of(worker)),
            "the long run to yield",
        )


def test_a_sandbox_is_billed_the_cpu_time_that_it_used(server):
    worker = worker_of(server, "second")

    def read():
        billed = server.total("rateio_device_seconds_total", tenant="second")
        return np.array([billed, cpu_seconds(worker)])

    before = read()
    for _ in range(4):
        assert server.infer("slow", slow_body(0.05), key="second").status == 200
    billed, used = read() - before
    assert 0.9 * used < billed <= used


@pytest.mark.parametrize(
    ("number", "words"),
    [(signal.SIGSEGV, "killed by SIGSEGV"), (signal.SIGSTOP, "stopped by a signal")],
)
def test_a_worker_that_crashes_or_stops_fails_only_its_own_requests(server, number, words):
    assert_serves(server, "boxed")
    worker, neighbour, before = worker_of(server), worker_of(server, "second"), restarts(server)
    with ThreadPoolExecutor() as threads:
        doomed = threads.submit(server.infer, "slow", slow_body(3600), key="boxed")
        wait_for_work(worker)
        others = [threads.submit(assert_serves, server, name) for name in ["other", "second"]]
        os.kill(int(worker.name), number)
        doomed.result().assert_refused(503, "sandbox", words)
        for other in others:
            other.result()
    assert_serves(server, "boxed")
    assert not worker.exists()
    assert worker_of(server, "second") == neighbour
    assert (restarts(server), restarts(server, "second")) == (before + 1, 0)


def test_a_worker_that_stops_reading_does_not_block_the_server(server):
    assert_serves(server, "boxed")
    os.kill(int(worker_of(server).name), signal.SIGSTOP)
    server.infer("double", inputs(tensor([1] * 100_000)), key="boxed").assert_refused(503, "stop")
    assert_serves(server, "other", "boxed")


def test_work_that_never_ends_is_killed_and_restarts_back_off(tmp_path):
    served = models.save_all(tmp_path, stubborn=stubborn())
    served["stubborn"]["tenants"] = ["boxed"]
    body = inputs(tensor([WINDOW], [1], datatype="INT64"))
    limits = {"hang_limit": "500ms", "run_limit": "1500ms"}
    with start(tmp_path, served, sandbox=limits) as server:
        with Connection(server.http) as connection:
            connection.send(post("stubborn", body, "Authorization: Bearer boxed"))
            # Past the operators before the long one, between which it could still be stopped.
            wait_for_work(worker_of(server), seconds=0.3)
        server.log_line("cancelled run", "sandbox.hang_limit", "restart in 100")
        server.infer("stubborn", body, key="boxed").assert_refused(503, "sandbox.run_limit")
        server.log_line("sandbox.run_limit", "restart in 200")
        assert_serves(server, "other", "boxed")


def test_a_load_that_never_ends_is_killed(tmp_path):
    served = models.save_all(tmp_path, stuck=stubborn(constant=True))
    limits = {
        "sandbox": {"hang_limit": "500ms"},
        "loading": {"default": "on_demand", "timeout": "1500ms"},
    }
    with start(tmp_path, served, **limits) as server:
        body = inputs(tensor([0], [1], datatype="INT64"))
        server.infer("stuck", body, key="boxed").assert_refused(503, "loading.timeout")
        server.log_line("the sandbox of tenant", "load", "restart")
        assert_serves(server, "boxed")


def test_a_worker_over_its_memory_is_killed(tmp_path):
    served = models.save_all(tmp_path, hoarder=hoarder())
    small = {"small": {**BOXED, "quota": {"memory": "32MiB"}}}
    with start(tmp_path, served, small, sandbox={"overhead": "128MiB"}) as server:
        body = inputs(
            tensor(["x" * 100_000], [1], datatype="BYTES"), tensor([5000], [1], "times", "INT64")
        )
        server.infer("hoarder", body, key="small").assert_refused(503, "limit of 162 MiB")
        assert_serves(server, "other", "boxed", "small")


def test_only_a_tenant_that_holds_a_model_has_a_process(tmp_path):
    idle = {f"idle{number}": BOXED for number in range(998)}
    with start(
        tmp_path, teams=idle, loading={"unload_after": "200ms", "default": "on_demand"}
    ) as server:
        threads = Path(f"/proc/{server.process.pid}/task")
        assert len(list(threads.iterdir())) < 100
        assert worker_of(server) is None
        assert_serves(server, "boxed")
        wait_until(lambda: worker_of(server) is None, "the worker to end")
        assert_serves(server, "boxed")
        assert restarts(server) == 0
        assert server.total("rateio_model_loads_total", **{"from": "cache"}) == 1


def test_no_worker_outlives_a_server_that_is_killed(tmp_path):
    server = start(tmp_path)
    try:
        worker = worker_of(server)
        # Stopped, it cannot notice by itself that the server has gone.
        os.kill(int(worker.name), signal.SIGSTOP)
    finally:
        server.kill()
    wait_until(lambda: not is_alive(worker), "the worker to die")


def test_a_signal_to_every_process_lets_requests_finish(tmp_path):
    with start(tmp_path) as server, ThreadPoolExecutor() as threads:
        worker = worker_of(server)
        reply = threads.submit(server.infer, "slow", slow_body(0.5), key="boxed")
        wait_for_work(worker)
        os.kill(int(worker.name), signal.SIGTERM)
        os.killpg(server.process.pid, signal.SIGINT)
        assert reply.result().status == 200
        assert server.process.wait(PATIENCE) == 0
        assert not worker.exists()


def test_a_file_downloaded_after_the_worker_started_reaches_it(tmp_path):
    with FakeHub() as hub:
        file = models.save(models.project(), tmp_path / "upload/model.onnx", "weights.bin")
        for name in ["model.onnx", "weights.bin"]:
            hub.files[f"/acme/tiny/resolve/main/{name}"] = file.with_name(name).read_bytes()
        served = {"late": {"path": "hf://acme/tiny/model.onnx", "load": "on_demand"}}
        with start(tmp_path, served, env={"HF_ENDPOINT": hub.url, "HF_TOKEN": ""}) as server:
            worker = worker_of(server)
            assert not hub.seen
            assert server.infer("late", ROW, key="boxed").data() == models.WEIGHTS[0].tolist()
            assert worker_of(server) == worker


def test_check_loads_in_a_sandbox_that_gets_no_other_tenants_file(tmp_path):
    theirs = models.save(models.project(), tmp_path / "theirs.onnx", "theirs.onnx.data")
    (tmp_path / "copy.onnx").write_bytes(theirs.read_bytes())
    (tmp_path / "link.onnx").symlink_to(theirs)
    models.save(models.project(), tmp_path / "own.onnx", "own.onnx.data")
    models.save(stubborn(constant=True), tmp_path / "stuck.onnx")
    names = ["copy", "link", "own", "stuck"]
    served = {name: {"path": f"{name}.onnx", "tenants": ["boxed"]} for name in names}
    config = write_config(
        tmp_path,
        models=served
        | {"theirs": {"path": theirs, "tenants": ["other"]}, "both": {"path": "own.onnx"}},
        tenants=tenants(boxed=BOXED, other={}),
        state="state",
        loading={"timeout": "1500ms"},
        sandbox={"hang_limit": "500ms"},
    )
    result = rateio("check", "--config", config, "--format", "json")
    assert result.returncode == 1
    found = {row["model"]: row for row in json.loads(result.stdout)}
    assert len(found) == len(json.loads(result.stdout))
    assert {name for name, row in found.items() if row["servable"]} == {"both", "own", "theirs"}
    assert "a folder of its own" in found["copy"]["detail"]
    assert "another tenant's model" in found["link"]["detail"]
    assert "loading.timeout" in found["stuck"]["detail"]


@pytest.mark.parametrize(
    ("call", "words"),
    [("landlock_create_ruleset", "no Landlock"), ("process_vm_readv", "no way for the server")],
)
def test_what_the_kernel_lacks_is_named_and_strict_refuses_it(tmp_path, call, words):
    lacking = [sys.executable, "-c", WITHOUT_CALL, call]
    with start(tmp_path, under=lacking) as server:
        server.log_line("NOT fully confined", words)
        assert_serves(server, "boxed")
    with pytest.raises(AssertionError, match=f"sandbox.strict is set, but this system has {words}"):
        start(tmp_path, under=lacking, sandbox={"strict": True})


def test_the_worker_command_is_hidden_and_refuses_a_person():
    assert "worker" not in rateio("--help").stdout
    result = rateio("worker")
    assert result.returncode == 2
    assert "only for the server" in result.stderr
