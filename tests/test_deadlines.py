"""Timeouts, disconnects and the queue limit take effect while a long run holds the lane."""

import socket
import struct

import grpc
import pytest

from harness import models
from harness.long_run import blocker, long_run, slow_body
from harness.plain_http import Connection, inputs, post, tensor
from harness.server import ONE_LANE, Server, write_config
from harness.triton import (
    OVERLOADED,
    TIMED_OUT,
    Client,
    floats,
    message,
    refused,
    stub,
)

BODY = inputs(tensor([1]))
REQUEST = message("double", [1, 1], fp32_contents=[1])


def device_time(server, model):
    return server.total("rateio_device_seconds_total", model=model)


def assert_never_ran(server, model, before):
    # What was left in the queue would run before this.
    Client(server, "binary").infer("slow", models.work(0))
    assert device_time(server, model) == before


@pytest.mark.parametrize(("model", "options"), [("double", {"timeout": 20_000}), ("impatient", {})])
def test_a_waiting_request_times_out_before_the_run_ahead_ends(server, transport, model, options):
    timeouts, used = server.outcomes("timeout", model=model), device_time(server, model)
    with long_run(server), refused(TIMED_OUT, model):
        Client(server, transport).infer(model, floats([1]), **options)
    assert server.outcomes("timeout", model=model) == timeouts + 1
    assert_never_ran(server, model, used)


def test_a_grpc_deadline_drops_the_waiting_request(server):
    used = device_time(server, "double")
    with stub(server) as service, long_run(server):
        # The call has reached the queue only if the server counts it.
        for seconds in (0.1, 1, 10):
            before = server.total("rateio_requests_total", model="double")
            error = service.ModelInfer.future(REQUEST, timeout=seconds).exception()
            assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            server.wait_for_in_flight(0, model="double")
            if server.total("rateio_requests_total", model="double") > before:
                break
        else:
            pytest.fail("no call was counted")
    assert_never_ran(server, "double", used)


def test_one_timeout_leaves_its_neighbours_waiting(server):
    infer = Client(server, "binary").infer
    with long_run(server) as submit:
        patient = submit(infer, "double", floats([4]), timeout=600_000_000)
        server.wait_for_in_flight(1, model="double")
        with refused(TIMED_OUT):
            infer("double", floats([5]), timeout=10_000)
    assert patient.result().item() == 8


def test_a_request_times_out_during_its_own_run(server, transport):
    client = Client(server, transport)
    with refused(TIMED_OUT):
        client.infer("slow", models.work(3600), timeout=100_000)
    # A run that nobody waits for is stopped, and the lane serves others.
    assert client.infer("double", floats([1])).item() == 2


def leave_over_http(server, wait, reset=False):
    with Connection(server.http) as connection:
        connection.send(post("double", BODY))
        wait()
        if reset:
            connection.socket.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )


def leave_over_grpc(server, wait, cancel=False):
    with stub(server) as service:
        call = service.ModelInfer.future(REQUEST)
        wait()
        if cancel:
            call.cancel()


WAYS_TO_LEAVE = {
    "HTTP close": leave_over_http,
    "HTTP reset": lambda *arguments: leave_over_http(*arguments, reset=True),
    "gRPC close": leave_over_grpc,
    "gRPC cancel": lambda *arguments: leave_over_grpc(*arguments, cancel=True),
}


@pytest.mark.parametrize("way", WAYS_TO_LEAVE)
def test_a_client_that_leaves_has_its_waiting_request_dropped(server, way):
    cancelled, used = server.outcomes("cancelled", model="double"), device_time(server, "double")
    with long_run(server):
        WAYS_TO_LEAVE[way](server, lambda: server.wait_for_in_flight(1, model="double"))
        server.wait_for_in_flight(0, model="double")
    assert server.outcomes("cancelled", model="double") == cancelled + 1
    assert_never_ran(server, "double", used)


def test_clients_that_leave_at_any_moment_crash_nothing(server):
    turns = models.work(0.001).tolist()
    request = message("slow", [1], datatype="INT64", int64_contents=turns)
    with stub(server) as service:
        for number in range(150):
            with Connection(server.http) as connection:
                connection.send(post("slow", slow_body(0.001)))
                call = service.ModelInfer.future(request)
                # Each round trip lets the two get further: to the queue, the run or the reply.
                for _ in range(number % 5):
                    server.get("/v2/health/live")
                call.cancel()
    server.wait_for_in_flight(0)
    assert server.infer("double", BODY).data() == [2]


def test_a_full_queue_refuses_at_once_and_only_for_its_model(server):
    infer = Client(server, "binary").infer
    with long_run(server) as submit:
        admitted = [submit(infer, "short_queue", floats([1])) for _ in range(3)]
        server.wait_for_in_flight(3, model="short_queue")
        reply = server.infer("short_queue", BODY)
        reply.assert_refused(503, "short_queue", "max_queue")
        assert int(reply.headers["Retry-After"]) >= 1
        with refused(OVERLOADED, "short_queue"):
            Client(server, "grpc").infer("short_queue", floats([1]))
        admitted.append(submit(infer, "double", floats([1])))
        server.wait_for_in_flight(1, model="double")
    assert [future.result().item() for future in admitted] == [2] * 4


def test_waiting_inputs_are_bounded_in_bytes(tmp_path):
    config = write_config(
        tmp_path,
        devices=ONE_LANE,
        limits={"request_size": "1MiB", "queued_size": "1MiB"},
        models=models.save_all(tmp_path, double=models.scale(2)) | blocker(tmp_path),
    )
    large = floats([1] * 150_000)
    with Server(tmp_path, "--config", config) as server:
        infer = Client(server, "binary").infer
        with long_run(server) as submit:
            first = submit(infer, "double", large)
            server.wait_for_in_flight(1, model="double")
            with refused(OVERLOADED, "queued_size"):
                infer("double", large)
        assert (first.result() == 2).all()
        assert (infer("double", large) == 2).all()
