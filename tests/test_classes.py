"""Who makes way for whom, on real threads, in a server with no privileges."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import models
from harness.long_run import blocker, long_run, slow_body
from harness.plain_http import inputs, tensor
from harness.server import ONE_LANE, Server, write_config
from harness.tenants import endless, tenants
from harness.triton import Client

# What the kernel asks of a thread that wants its priority back is a capability, not a user id.
UNPRIVILEGED = ["prlimit", "--nice=0", "--rtprio=0"] + (
    ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
)


def start(folder, **more):
    slow = models.save_all(folder, slow=models.slow())["slow"]
    served = {
        **blocker(folder),
        **models.save_all(folder, double=models.scale(2)),
        "slow": slow,
        "other": slow,
        "nightly": {**slow, "class": "batch"},
        "stubborn": {**slow, "interruptible": False},
        "timed": {**slow, "slo": "10s"},
    }
    teams = tenants(live={}, jobs={"class": "batch"}, lab={"class": "experiment"})
    config = write_config(folder, devices=ONE_LANE, models=served, tenants=teams, **more)
    return Server(folder, "--config", config, under=UNPRIVILEGED)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start(tmp_path_factory.mktemp("classes")) as running:
        status = Path(f"/proc/{running.process.pid}/status").read_text()
        assert re.search(r"CapEff:\s+0+\n", status)
        yield running


def lanes(server):
    """Each lane thread's name, niceness and seconds of CPU time, by its id."""
    found = {}
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        try:
            name, fields = (task / "stat").read_text().split("(", 1)[1].rsplit(")", 1)
            ran = int((task / "schedstat").read_text().split()[0]) / 1e9
        except (FileNotFoundError, ProcessLookupError):
            continue
        if name.endswith("lane"):
            found[task.name] = (name, int(fields.split()[16]), ran)
    return found


def cpu_seconds(server, name):
    return sum(ran for own, _, ran in lanes(server).values() if own == name)


def class_of(server, call):
    def charged():
        samples = server.metrics().samples("rateio_class_device_seconds_total")
        return {sample.labels["class"]: sample.value for sample in samples}

    before = charged()
    call()
    (grown,) = [name for name, value in charged().items() if value > before[name]]
    return grown


@pytest.mark.parametrize(
    ("tenant", "model", "asked", "expected"),
    [
        ("live", "slow", None, "online"),
        ("live", "slow", "batch", "batch"),
        ("live", "slow", "Experiment", "experiment"),
        ("live", "nightly", "online", "batch"),
        ("jobs", "slow", "online", "batch"),
        ("lab", "nightly", "batch", "experiment"),
    ],
)
def test_a_request_may_lower_its_class_but_never_raise_it(
    server, transport, tenant, model, asked, expected
):
    client = Client(server, transport, tenant)
    options = {"priority": 1, "parameters": {"class": asked} if asked else None}
    assert class_of(server, lambda: client.infer(model, models.work(0), **options)) == expected


@pytest.mark.parametrize("tenant", ["jobs", "lab"])
def test_a_lower_run_is_paused_for_online_work(server, tenant):
    idle = cpu_seconds(server, "idle lane")
    with endless(server, "slow", tenant):
        server.wait_until(lambda: cpu_seconds(server, "idle lane") > idle + 0.02, "the job's run")
        with endless(server, "blocker", "live"):
            idle, normal = cpu_seconds(server, "idle lane"), cpu_seconds(server, "lane")
            server.wait_until(lambda: cpu_seconds(server, "lane") > normal + 0.3, "the online run")
            assert cpu_seconds(server, "idle lane") - idle < 0.03
        server.wait_until(lambda: cpu_seconds(server, "idle lane") > idle + 0.05, "it to go on")
    assert server.total("rateio_waiting_seconds_total", tenant=tenant, holder="live") > 0.25


def test_a_paused_run_is_finished_and_charged_only_its_own_time(server):
    def charged():
        return server.total("rateio_device_seconds_total", tenant="jobs")

    # Any cancelled run has been charged once this is answered.
    assert server.infer("slow", slow_body(0), key="jobs").status == 200
    before, idle = charged(), cpu_seconds(server, "idle lane")
    with ThreadPoolExecutor() as threads:
        job = threads.submit(server.infer, "slow", slow_body(0.5), key="jobs")
        server.wait_until(lambda: cpu_seconds(server, "idle lane") > idle + 0.01, "the job's run")
        assert server.infer("other", slow_body(0.5), key="live").status == 200
    assert job.result().data() == models.work(0.5).tolist()
    assert charged() - before == pytest.approx(cpu_seconds(server, "idle lane") - idle, rel=0.05)


def test_batch_work_does_not_wait_out_an_experiment(server):
    with endless(server, "slow", "lab"):
        assert server.infer("slow", slow_body(0.01), key="jobs").status == 200


def test_with_no_classes_a_quick_model_overtakes_a_slow_one(server):
    (normal,) = {nice for name, nice, _ in lanes(server).values() if name == "lane"}

    def niceness():
        return sorted(nice for name, nice, _ in lanes(server).values() if name == "lane")

    for _ in range(3):
        with endless(server, "other", "live"):
            assert server.infer("double", inputs(tensor([1, 2])), key="live").data() == [2, 4]
            assert niceness() == [normal, normal, min(19, normal + 10)]
        server.wait_until(lambda: niceness() == [normal] * 3, "a fresh thread")
    assert server.total("rateio_overtaken_runs_total", model="other") == 3


def test_a_triton_repository_needs_no_settings_for_that(tmp_path):
    models.save(models.slow(), tmp_path / "models/slow/1/model.onnx")
    models.save(models.scale(2), tmp_path / "models/double/1/model.onnx")
    one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
    with (
        Server(tmp_path, "--model-repository", "models", under=one_core) as server,
        endless(server, "slow", "default"),
    ):
        assert server.infer("double", inputs(tensor([1, 2]))).data() == [2, 4]


@pytest.mark.parametrize(("first", "later"), [(1, 0), (0, 2), (2, 3)])
def test_priority_orders_a_tenants_requests(server, transport, first, later):
    client = Client(server, transport, "live")
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor())
        with long_run(server, "live"):
            # Nothing would be answered if this went first.
            stack.enter_context(endless(server, "stubborn", "live", priority=later))
            answer = threads.submit(client.infer, "stubborn", models.work(0), priority=first)
            server.wait_for_in_flight(2, model="stubborn")
        assert answer.result().tolist() == [1]


def test_below_its_models_class_a_request_has_no_slo(server):
    for tenant in ["live", "jobs"]:
        assert server.infer("timed", slow_body(0), key=tenant).status == 200
    assert server.total("rateio_slo_requests_total", model="timed", tenant="live") == 1
    assert server.total("rateio_slo_requests_total", model="timed", tenant="jobs") == 0


@pytest.mark.parametrize("floor", [None, "20%"])
def test_only_a_floor_lets_a_lower_class_start_while_online_work_waits(tmp_path, floor):
    def ask_for_the_job():
        assert server.infer("slow", slow_body(0.005), key="jobs").status == 200
        return server.total("rateio_requests_in_flight", tenant="live")

    with start(tmp_path, **({"floor": floor} if floor else {})) as server:
        with long_run(server, "live") as submit:
            for _ in range(50):
                submit(server.infer, "slow", slow_body(0.02), key="live")
            server.wait_for_in_flight(50, model="slow")
            online_left = submit(ask_for_the_job)
            server.wait_for_in_flight(1, tenant="jobs")
        assert (online_left.result() > 0) == bool(floor)
