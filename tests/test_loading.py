"""Models are loaded when they are needed, and a load that hangs or fails harms nothing else."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import models
from harness.fake_hub import FakeHub
from harness.plain_http import HEADER_LENGTH, Connection, inputs, post, tensor
from harness.residency import ask, held, loads, marked, on_demand, resident, unloads
from harness.triton import (
    INVALID,
    PROTOCOLS,
    TIMED_OUT,
    UNAVAILABLE,
    Client,
    floats,
    message,
    refused,
    stub,
)
from harness.waiting import PATIENCE

BODY = inputs(tensor([1]))


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    """Each test takes a model that nobody has asked for yet. All of them double their input."""
    folder = tmp_path_factory.mktemp("lazy")
    protos = {f"unused{number}": models.scale(2, ["rows", 4]) for number in range(20)}
    with on_demand(folder, models.save_all(folder, **protos)) as server:
        yield server, iter(protos)


@pytest.fixture
def unused(lazy):
    server, names = lazy
    name = next(names)
    assert loads(server, model=name) == 0
    return server, name


def load_seconds(reply):
    parts = dict(part.strip().split(";dur=") for part in reply.headers["Server-Timing"].split(","))
    return float(parts["load"]) / 1000


def wait_for_a_load_to_start(server):
    server.wait_until(lambda: held(server, use="loading"), "a load to start")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_first_request_loads_its_model(unused, protocol):
    server, name = unused
    for _ in range(2):
        assert Client(server, protocol).infer(name, floats([1, 2, 3, 4])).tolist() == [[2, 4, 6, 8]]
    assert loads(server, model=name) == 1
    assert name in resident(server)


def test_a_reply_says_how_long_it_waited_for_the_load(unused):
    server, name = unused
    first, second = (server.infer(name, inputs(tensor([1, 2, 3, 4]))) for _ in range(2))
    assert load_seconds(first) > 0
    assert load_seconds(second) == 0


def test_requests_that_come_together_share_one_load(unused):
    server, name = unused
    client = Client(server, "binary")
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda n: client.infer(name, floats([n] * 4))[0, 0], range(8))
        assert list(answers) == list(range(0, 16, 2))
    assert loads(server, model=name) == 1


def test_a_raw_body_is_understood_by_a_model_that_was_never_loaded(unused):
    server, name = unused
    reply = server.infer(name, floats([1, 2, 3, 4]).tobytes(), headers={HEADER_LENGTH: "0"})
    assert reply.status == 200, reply.body
    assert reply.body[int(reply.headers[HEADER_LENGTH]) :] == floats([2, 4, 6, 8]).tobytes()


def test_a_model_that_was_never_loaded_refuses_a_wrong_input(unused, transport):
    server, name = unused
    with refused(INVALID, "x", "shape"):
        Client(server, transport).infer(name, floats([1, 2, 3]))


def test_a_model_that_was_never_loaded_is_ready_and_gives_its_metadata(unused, transport):
    server, name = unused
    client = Client(server, transport)
    assert client.call("is_model_ready", name)
    (described,) = client.call("get_model_metadata", name)["inputs"]
    assert (described["name"], described["datatype"]) == ("x", "FP32")
    assert list(map(int, described["shape"])) == [-1, 4]


def test_a_model_that_was_never_loaded_gives_the_config_that_it_will_have(unused, transport):
    server, name = unused
    client = Client(server, transport)
    before = client.call("get_model_config", name)
    client.infer(name, floats([1, 2, 3, 4]))
    assert before == client.call("get_model_config", name)
    assert [output["name"] for output in before.get("config", before)["output"]] == ["y"]


def test_only_pinned_and_preloaded_models_are_loaded_before_the_server_is_ready(tmp_path):
    served = marked(tmp_path, 1, 1, 1)
    served["m1"]["load"], served["m2"]["load"] = "pinned", "preload"
    with on_demand(tmp_path, served) as server:
        assert resident(server) == {"m1", "m2"}


def test_a_model_may_opt_out_of_the_default_idle_time(tmp_path):
    served = models.save_all(tmp_path, kept=models.scale(2), dropped=models.scale(3))
    served["kept"]["unload_after"] = "Never"
    with on_demand(tmp_path, served, loading={"unload_after": "20ms"}) as server:
        for name in served:
            assert server.infer(name, BODY).status == 200
        server.wait_until(lambda: unloads(server, model="dropped"), "the unload")
        assert unloads(server, model="kept") == 0


def test_an_idle_model_is_unloaded_unless_it_is_pinned_and_comes_back(tmp_path):
    served = marked(tmp_path, 1, 1, 1)
    served["m1"]["load"] = "pinned"
    served["m2"]["unload_after"] = "1h"
    with on_demand(tmp_path, served, loading={"unload_after": "20ms"}) as server:
        client = Client(server, "grpc")
        for name in served:
            ask(client, name)
        server.wait_until(lambda: unloads(server, model="m3", reason="idle"), "the unload")
        assert resident(server) == {"m1", "m2"}
        ask(client, "m3")
        assert loads(server, model="m3") == 2


@pytest.fixture
def stuck(tmp_path):
    """A server whose model "endless" never finishes loading."""
    served = models.save_all(tmp_path, endless=models.endless(), double=models.scale(2))
    with on_demand(tmp_path, served) as server:
        yield server


def test_a_request_times_out_while_it_waits_for_a_load(stuck, transport):
    with refused(TIMED_OUT, "endless"):
        Client(stuck, transport).infer("endless", floats([1]), timeout=50_000)
    stuck.wait_for_in_flight(0)


def test_clients_that_leave_while_they_wait_for_a_load_are_dropped(stuck):
    with stub(stuck) as service, Connection(stuck.http) as connection:
        connection.send(post("endless", BODY))
        call = service.ModelInfer.future(message("endless", [1, 1], fp32_contents=[1]))
        stuck.wait_for_in_flight(2, model="endless")
        call.cancel()
    stuck.wait_for_in_flight(0)
    assert stuck.outcomes("cancelled", model="endless") == 2


def test_other_models_load_and_run_beside_a_hung_load_and_sigterm_ends_it(stuck):
    with Connection(stuck.http) as connection:
        connection.send(post("endless", BODY))
        wait_for_a_load_to_start(stuck)
        assert stuck.infer("double", BODY).data() == [2]
        assert stuck.total("rateio_requests_in_flight", model="endless") == 1
    assert stuck.stop() == 0


def test_hung_loads_time_out_and_leave_the_loaders_free(tmp_path):
    """Known failure S9: every cold load hung for hours."""
    hung = {"first": models.endless(), "second": models.endless()}
    served = models.save_all(tmp_path, **hung, double=models.scale(2))
    with on_demand(tmp_path, served, loading={"timeout": "1s"}) as server:
        with ThreadPoolExecutor() as threads:
            replies = threads.map(lambda name: server.infer(name, BODY), hung)
        for name, reply in zip(hung, replies, strict=True):
            reply.assert_refused(503, name, "1 s", "loading.timeout")
        server.wait_until(lambda: held(server) == 0, "their memory to be given back")
        assert server.total("rateio_model_load_failures_total") == 2
        assert server.infer("double", BODY).data() == [2]


def test_sigterm_answers_a_request_that_waits_for_a_load(tmp_path):
    served = {"double": {"path": "hf://team/double/model.onnx"}}
    with FakeHub() as hub:
        hub.files["/team/double/resolve/main/model.onnx"] = models.scale(2).SerializeToString()
        hub.go_on.clear()
        environment = {"PATH": os.environ["PATH"], "HF_ENDPOINT": hub.url}
        with (
            on_demand(tmp_path, served, env=environment) as server,
            Connection(server.http) as connection,
        ):
            connection.send(post("double", BODY))
            server.wait_until(lambda: hub.seen, "the download to start")
            server.process.send_signal(signal.SIGTERM)
            server.log_line("stopping")
            hub.go_on.set()
            assert connection.read().data() == [2]
            connection.close()
            assert server.process.wait(PATIENCE) == 0


def test_a_failed_load_is_tried_again_once_the_file_is_mended(tmp_path, double):
    whole = double.read_bytes()
    double.write_bytes(whole[: len(whole) // 2])
    with on_demand(tmp_path, {"double": {"path": double}}) as server:
        with refused(UNAVAILABLE, "double"):
            Client(server, "grpc").infer("double", floats([1]))
        server.infer("double", BODY).assert_refused(503, "double")
        assert server.total("rateio_model_load_failures_total") >= 1
        double.write_bytes(whole)
        server.wait_until(lambda: server.infer("double", BODY).status == 200, "another try")
        assert server.infer("double", BODY).data() == [2]
        assert server.get("/v2/models/double/ready").status == 200


def test_a_request_for_the_inputs_of_a_replaced_file_fails_alone(tmp_path, double):
    served = {"changing": {"path": double, "unload_after": "20ms"}}
    with on_demand(tmp_path, served) as server:
        assert server.infer("changing", BODY).data() == [2]
        server.wait_until(lambda: unloads(server), "the unload")
        models.save(models.sum_and_difference(), double)
        server.infer("changing", BODY).assert_refused(503, "changing", "other inputs")
        assert len(server.get("/v2/models/changing").json()["inputs"]) == 2


def test_a_file_replaced_by_one_with_other_outputs_is_served_as_it_is_now(tmp_path, double):
    served = {"changing": {"path": double, "unload_after": "20ms"}}
    with on_demand(tmp_path, served) as server:
        assert server.infer("changing", BODY).data() == [2]
        server.wait_until(lambda: unloads(server), "the unload")
        models.save(models.weighing(1, models.scale(3), mark=5), double)
        # This one was checked against what the model used to be.
        server.infer("changing", BODY).assert_refused(503, "changing", "other outputs", "again")
        reply = server.infer("changing", BODY)
        assert reply.status == 200, reply.body
        outputs = {output["name"]: output["data"] for output in reply.json()["outputs"]}
        assert outputs == {"y": [3], "mark": [5]}
        described = server.get("/v2/models/changing").json()["outputs"]
        assert [output["name"] for output in described] == ["y", "mark"]
