"""Starting, failing to start, and stopping."""

import json
import os
import signal
import socket

import pytest
from onnx import helper

from harness import models
from harness.long_run import blocker, long_run
from harness.plain_http import Connection, inputs, post, tensor
from harness.server import ONE_LANE, Server, rateio, write_config
from harness.triton import PROTOCOLS, UNAVAILABLE, Client, floats, refused
from harness.waiting import PATIENCE

LISTENERS = ["http", "grpc", "metrics"]
BODY = inputs(tensor([1]))


def port_flags(**ports):
    return [part for name in LISTENERS for part in (f"--{name}-port", ports.get(name, 0))]


def test_model_files_need_no_config(tmp_path, double):
    triple = models.save(models.scale(3), tmp_path / "model.onnx")
    with Server(tmp_path, double.name, triple, f"named={triple}") as server:
        answers = [server.infer(name, BODY).data() for name in ["double", "model", "named"]]
        assert answers == [[2], [3], [3]]
        assert 1 <= server.total("rateio_device_lanes") <= len(os.sched_getaffinity(0))


def test_the_binary_runs_from_any_folder_with_an_empty_environment(tmp_path, double):
    config = write_config(tmp_path, state="state", models={"double": {"path": double}})
    with Server(tmp_path, "--config", config, env={}) as server:
        assert server.infer("double", BODY).data() == [2]
        assert Client(server, "grpc").infer("double", floats([1])).item() == 2


@pytest.mark.parametrize("listener", LISTENERS)
@pytest.mark.parametrize("shared", [False, True], ids=["exclusive", "SO_REUSEPORT"])
def test_a_busy_port_says_so(double, listener, shared):
    with socket.create_server(("127.0.0.1", 0), reuse_port=shared) as taken:
        port = taken.getsockname()[1]
        result = rateio("serve", double, *port_flags(**{listener: port}))
    assert result.returncode == 1
    assert any(
        "already in use" in line and str(port) in line for line in result.stderr.splitlines()
    )


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """A config with one good model, and bad ones named after their fault."""
    folder = tmp_path_factory.mktemp("damaged")
    unknown = models.scale(2)
    unknown.graph.node[0].op_type = "Conjure"
    sequence = models.model(
        [models.node("SequenceConstruct", ["x"], ["y"])],
        [models.value("x")],
        [helper.make_tensor_sequence_value_info("y", models.TYPES["FP32"], None)],
    )
    served = models.save_all(folder, good=models.scale(2), operator=unknown, sequence=sequence)
    contents = {
        "garbage": b"this is not a model\n" * 20,
        "empty": b"",
        "truncated": models.project().SerializeToString()[:2000],
    }
    for name, content in contents.items():
        (folder / f"{name}.onnx").write_bytes(content)
    models.save(models.project(), folder / "weightless.onnx", "lost.bin")
    (folder / "lost.bin").unlink()
    served |= {name: {"path": f"{name}.onnx"} for name in [*contents, "weightless", "missing"]}
    return write_config(folder, models=served)


# Each bad model, and a word that its reason must have.
FAULTS = {
    "garbage": "",
    "empty": "",
    "truncated": "",
    "operator": "Conjure",
    "sequence": "outputs",
    "weightless": "lost.bin",
    "missing": "missing.onnx",
}


def test_a_corrupt_model_fails_alone_with_its_reason(tmp_path, damaged):
    with Server(tmp_path, "--config", damaged) as server:
        assert server.infer("good", BODY).data() == [2]
        for name, word in FAULTS.items():
            line = server.log_line(f'"{name}"', "cannot be served: ")
            reason = line.split("cannot be served: ")[1].strip()
            assert reason
            assert word in reason
            for transport in ["binary", "grpc"]:
                client = Client(server, transport)
                assert not client.call("is_model_ready", name)
                with refused(UNAVAILABLE, name, reason[:20]):
                    client.infer(name, floats([1]))
            assert server.outcomes("unavailable", model=name) == 2
        ready = server.metrics().samples("rateio_model_ready")
        assert {each.labels["model"]: each.value for each in ready} == {
            "good": 1,
            **dict.fromkeys(FAULTS, 0),
        }


def test_a_server_with_no_model_that_loads_ends(damaged):
    result = rateio("serve", damaged.parent / "garbage.onnx", *port_flags())
    assert result.returncode == 1
    assert "cannot be served: " in result.stderr


def test_check_exits_0_when_everything_would_be_served_and_opens_no_port(double):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = rateio("check", double, *port_flags(http=taken.getsockname()[1]))
    assert result.returncode == 0
    assert "double" in result.stdout


def test_check_exits_1_and_reports_each_model_when_some_would_not(damaged):
    result = rateio("check", "--config", damaged, "--format", "json")
    assert result.returncode == 1
    rows = {row["model"]: row for row in json.loads(result.stdout)}
    assert rows.keys() == {"good", *FAULTS}
    assert (rows["good"]["servable"], rows["good"]["max_batch"]) == (True, 32)
    for name, word in FAULTS.items():
        assert rows[name]["servable"] is False
        assert word in rows[name]["detail"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_finishes_the_requests_in_flight(tmp_path, number):
    served = models.save_all(tmp_path, double=models.scale(2)) | blocker(tmp_path)
    config = write_config(tmp_path, devices=ONE_LANE, models=served)
    with Server(tmp_path, "--config", config) as server:
        with long_run(server) as submit:
            clients = [Client(server, protocol) for protocol in PROTOCOLS]
            waiting = [submit(client.infer, "double", floats([1])) for client in clients]
            server.wait_for_in_flight(3, model="double")
            server.process.send_signal(number)
            server.log_line("stopping")
            # The run under way is not cut short either.
            server.wait_for_in_flight(4)
        assert [future.result().item() for future in waiting] == [2, 2, 2]
        assert server.process.wait(PATIENCE) == 0


def test_idle_and_stalled_connections_do_not_keep_the_server_from_stopping(tmp_path, double):
    with (
        Server(tmp_path, double) as server,
        Connection(server.http) as idle,
        Connection(server.http) as stalled,
        socket.create_connection(("127.0.0.1", server.grpc)),
    ):
        stalled.send(post("double", BODY)[:-3])
        idle.send(post("double", BODY))
        assert idle.read().data() == [2]
        assert server.stop() == 0
        assert idle.at_end()
