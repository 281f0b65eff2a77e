"""ModelStreamInfer, and gRPC's health service."""

import queue
import signal
import threading
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.grpc import service_pb2

from harness import models
from harness.long_run import blocker, long_run
from harness.server import ONE_LANE, Server, write_config
from harness.tenants import tenants
from harness.triton import Client, floats, message, stub
from harness.waiting import PATIENCE

MOST_IN_FLIGHT = 256
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def numbered(number, model="double", size=1):
    request = message(model, [1, size], np.full(size, number, np.float32).tobytes())
    request.id = str(number)
    return request


def endless():
    return message("slow", [1], models.work(3600).tobytes(), datatype="INT64")


def first_value(element):
    assert not element.error_message
    return np.frombuffer(element.infer_response.raw_output_contents[0], np.float32)[0]


@contextmanager
def stream(server, **metadata):
    """Yields a function that sends a request, or with None ends them, and the answers."""
    requests = queue.SimpleQueue()
    with stub(server) as service:
        answers = service.ModelStreamInfer(
            iter(requests.get, None), timeout=PATIENCE, metadata=[*metadata.items()]
        )
        try:
            yield requests.put, answers
        finally:
            requests.put(None)


def ending_of(answers):
    with pytest.raises(grpc.RpcError) as caught:
        next(answers)
    return caught.value.code().name, caught.value.details()


def test_tritons_client_gets_results_and_errors_on_one_stream(server):
    outcomes = queue.SimpleQueue()
    encode = Client(server, "grpc").encode
    with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.grpc}") as client:
        client.start_stream(lambda result, error: outcomes.put(error or result))
        for model in ["double", "absent", "FP32"]:
            client.async_stream_infer(model, [encode("x", floats([1, 2]))], request_id=model)
        doubled, error, same = (outcomes.get(timeout=PATIENCE) for _ in range(3))
    assert doubled.as_numpy("y").tolist() == [[2, 4]]
    assert doubled.get_response().parameters["triton_final_response"].bool_param
    assert 'unknown model "absent"' in error.message()
    assert (same.get_response().id, same.as_numpy("y").tolist()) == ("FP32", [[1, 2]])


def test_an_error_names_its_request_and_waits_its_turn(server):
    with stream(server) as (send, answers):
        with long_run(server):
            for request in [numbered(1), numbered(2, "né%41"), numbered(3, "impatient")]:
                send(request)
            timeouts = server.outcomes("timeout")
            send(numbered(4, "impatient"))
            server.wait_until(lambda: server.outcomes("timeout") > timeouts, "a timeout")
            server.wait_for_in_flight(2)
        send(None)
        late, unknown, *expired = answers
    assert first_value(late) == 2
    assert (unknown.infer_response.id, unknown.error_message) == ("2", 'unknown model "né%41"')
    assert [each.infer_response.id for each in expired if each.error_message] == ["3", "4"]


def test_a_stream_with_no_request_ends_well(server):
    with stub(server) as service:
        assert not list(service.ModelStreamInfer(iter([]), timeout=PATIENCE))


def test_beyond_the_limit_requests_wait_unread_and_none_is_refused(server):
    count = 3 * MOST_IN_FLIGHT
    with stream(server) as (send, answers):
        with long_run(server):
            for number in range(count):
                send(numbered(number))
            send(None)
            server.wait_for_in_flight(MOST_IN_FLIGHT, model="double")
            assert Client(server, "grpc").call("is_server_live")
            assert server.total("rateio_requests_in_flight", model="double") == MOST_IN_FLIGHT
        assert [first_value(each) for each in answers] == [2 * n for n in range(count)]


def test_a_client_that_sends_faster_than_it_is_answered_is_held_back(server):
    """The server takes 64 MiB of requests, and HTTP/2's window 16 MiB more."""
    count, mebibyte = 120, 1 << 18
    taken = []
    has_filled_window = threading.Event()

    def requests():
        for number in range(count):
            taken.append(number)
            if number == 70:
                has_filled_window.set()
            yield numbered(number, size=mebibyte)

    with stub(server) as service:
        # So that the server does not judge its deadline by runs of one number.
        Client(server, "binary").infer("double", np.zeros([1, mebibyte], np.float32))
        with long_run(server):
            answers = service.ModelStreamInfer(requests(), timeout=PATIENCE)
            server.wait_for_in_flight(64, model="double")
            assert has_filled_window.wait(PATIENCE)
            assert server.total("rateio_requests_in_flight", model="double") == 64
            assert len(taken) < 90
        assert [first_value(each) for each in answers] == [2 * n for n in range(count)]


def test_cancelling_a_stream_stops_its_run_and_what_waits(server):
    before = server.outcomes("cancelled")
    with stream(server) as (send, answers):
        for _ in range(3):
            send(endless())
        server.wait_for_in_flight(3)
        answers.cancel()
        server.wait_for_in_flight(0)
    assert server.outcomes("cancelled") == before + 3
    assert Client(server, "grpc").infer("blocker", models.work(0)) is not None


def test_with_tritons_header_an_error_ends_the_stream_with_its_status(server):
    with stream(server, triton_grpc_error="true") as (send, answers):
        for request in [numbered(1), numbered(2, "absent"), numbered(3)]:
            send(request)
        assert first_value(next(answers)) == 2
        assert ending_of(answers) == ("NOT_FOUND", 'unknown model "absent"')


def test_a_message_that_is_too_large_ends_the_stream_after_the_answers_before_it(server):
    with stream(server) as (send, answers):
        send(numbered(1))
        send(numbered(2, size=17 << 20))
        assert first_value(next(answers)) == 2
        status, details = ending_of(answers)
    assert status == "RESOURCE_EXHAUSTED"
    assert "limits.request_size" in details


def test_messages_may_be_compressed_or_broken(server):
    good = numbered(1, size=1000).SerializeToString()
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc}") as channel:
        call = channel.stream_stream(
            "/inference.GRPCInferenceService/ModelStreamInfer",
            response_deserializer=service_pb2.ModelStreamInferResponse.FromString,
        )
        sent = iter([good, b"\xff\xff", b"", good])
        first, broken, empty, last = call(sent, PATIENCE, compression=grpc.Compression.Gzip)
    assert first_value(first) == first_value(last) == 2
    assert "not a valid ModelInferRequest" in broken.error_message
    assert "unknown model" in empty.error_message


def test_every_request_of_a_stream_needs_a_key_that_is_still_good(tmp_path, double):
    served = {"double": {"path": double}, "own": {"path": double, "tenants": ["search"]}}
    config = write_config(tmp_path, models=served, tenants=tenants(search={}, ads={}))
    with Server(tmp_path, "--config", config) as server:
        with stream(server) as (send, answers):
            send(numbered(1))
            assert ending_of(answers)[0] == "UNAUTHENTICATED"
        with stream(server, authorization="Bearer ads") as (send, answers):
            send(numbered(1))
            send(numbered(2, "own"))
            assert first_value(next(answers)) == 2
            assert "unknown model" in next(answers).error_message
            assert server.outcomes("ok", tenant="ads") == 1
            write_config(tmp_path, models=served, tenants=tenants(search={}))
            server.process.send_signal(signal.SIGHUP)
            server.log_line('removed tenant "ads"')
            send(numbered(3))
            assert ending_of(answers)[0] == "UNAUTHENTICATED"


def test_stopping_answers_what_was_read_and_then_ends_streams_and_watches(tmp_path, double):
    served = {"double": {"path": double}} | blocker(tmp_path)
    config = write_config(tmp_path, devices=ONE_LANE, models=served)
    with (
        Server(tmp_path, "--config", config) as server,
        stream(server) as (send, answers),
        stream(server) as (send_once, resting),
        grpc.insecure_channel(f"127.0.0.1:{server.grpc}") as channel,
    ):
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", PATIENCE)
        assert next(watch) == SERVING
        send_once(numbered(0))
        next(resting)
        with long_run(server):
            send(numbered(1))
            server.wait_for_in_flight(2)
            server.process.terminate()
            assert ending_of(resting)[0] == "UNAVAILABLE"
            assert next(watch) == NOT_SERVING
            assert ending_of(watch)[0] == "UNAVAILABLE"
        assert first_value(next(answers)) == 2
        assert ending_of(answers)[0] == "UNAVAILABLE"
        assert server.process.wait(PATIENCE) == 0


def test_health_needs_no_key_and_a_watcher_hears_of_the_end_of_start_up(tmp_path, double):
    served = models.save_all(tmp_path, stuck=models.endless()) | {"double": {"path": double}}
    settings = {"tenants": tenants(search={}), "loading": {"timeout": "1500ms"}}
    config = write_config(tmp_path, models=served, **settings)
    with (
        Server(tmp_path, "--config", config, ready=False) as server,
        grpc.insecure_channel(f"127.0.0.1:{server.grpc}") as channel,
    ):
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", PATIENCE)
        first = next(watch)
        # Only a start-up that is already over may say so at once.
        if first != SERVING or server.get("/v2/health/ready").status != 200:
            assert (first, next(watch)) == (NOT_SERVING, SERVING)
        assert check(b"", PATIENCE) == check(b"\x0a\x03any", PATIENCE) == SERVING
        watch.cancel()


def test_what_a_cancelled_stream_left_unread_does_not_use_up_its_connection(server):
    """Six such streams leave more than the connection's window of 64 MiB."""
    small, large = numbered(1), numbered(2, size=1 << 20)

    def requests(has_sent):
        yield from [small] * MOST_IN_FLIGHT + [large] * 3
        has_sent.set()

    with stub(server) as service:
        with long_run(server):
            for _ in range(6):
                has_sent = threading.Event()
                answers = service.ModelStreamInfer(requests(has_sent), timeout=PATIENCE)
                assert has_sent.wait(PATIENCE)
                answers.cancel()
        assert service.ModelInfer(numbered(3, size=1 << 19), PATIENCE).id == "3"
