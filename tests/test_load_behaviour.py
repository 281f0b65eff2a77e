"""What `rateio load` sends and counts, against servers that misbehave on purpose."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from harness.fake_kserve import METADATA, FakeKserve
from harness.server import BINARY, rateio, write_config
from harness.waiting import PATIENCE, wait_until

# One refusal ends the trial requests that come before a run, so the run's start at number two.
BUSY = (503, {"error": "busy"})
TWENTY = ["--rate", 100, "--arrivals", "constant", "--duration", "200ms", "--warmup", "0"]


def after_trial(answer=lambda number, call: None):
    return lambda number, call: BUSY if number == 1 else answer(number - 1, call)


def run(server, *flags, status=0, **options):
    done = rateio(
        "load", "--url", server.url, "--model", "m", "--format", "json", *flags, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)["runs"][0]


def start(server, *flags):
    command = [BINARY, "load", "--url", server.url, "--model", "m", "--format", "json", *flags]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)


def test_no_request_waits_for_an_answer():
    everyone = threading.Barrier(20, timeout=PATIENCE)

    def answer(number, call):
        everyone.wait()

    with FakeKserve(after_trial(answer)) as server:
        result = run(server, *TWENTY)
    assert result["streams"][0]["outcomes"]["on_time"] == 20
    assert result["generator"]["connections"] >= 20


def test_time_spent_behind_a_stalled_connection_counts_and_is_warned_of():
    def answer(number, call):
        time.sleep(0.6 if number == 1 else 0)

    with FakeKserve(after_trial(answer)) as server:
        result = run(server, *TWENTY, "--max-connections", 1, "--slo", "300ms", status=1)
    # From when they were written, all but the first took no time.
    assert result["streams"][0]["outcomes"]["late"] == 20
    assert result["generator"]["bottleneck"]
    assert any("waited for a connection" in line for line in result["generator"]["warnings"])


def test_a_generator_that_falls_behind_counts_its_lag_and_says_so():
    flags = ["--rate", 100, "--arrivals", "constant", "--duration", "1s", "--warmup", "0"]
    with FakeKserve(after_trial()) as server, start(server, *flags, "--slo", "100ms") as process:
        wait_until(lambda: len(server.calls) > 1, "the run to start")
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.4)
        process.send_signal(signal.SIGCONT)
        result = json.loads(process.communicate(timeout=PATIENCE)[0])["runs"][0]
    assert result["streams"][0]["requests"] == 100
    assert (
        result["streams"][0]["latency_ms"]["max"] >= result["generator"]["send_lag_ms"]["max"] > 350
    )
    assert "behind schedule" in result["generator"]["warnings"][0]


def test_each_outcome_is_counted_apart_with_its_first_error_and_never_the_key():
    def answer(number, call):
        if number == 1:
            server.over.wait()
        return {
            2: (503, {"error": "too busy"}),
            3: (429, {"error": "slow down, " + call.headers["Authorization"]}),
            4: (500, "broken\x1b[2J"),
            5: b"",
            6: b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut",
            7: b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\nuntil the end",
            8: b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"2\r\n{}\r\n0\r\n\r\n",
        }.get(number)

    with FakeKserve(after_trial(answer)) as server:
        flags = [*TWENTY, "--timeout", "1500ms", "--key", "env:KEY"]
        stream = run(server, *flags, status=1, env={"KEY": "s3cret"})["streams"][0]
    counts = {"on_time": 14, "late": 0, "shed": 1, "over_quota": 1, "timeout": 1, "error": 3}
    assert stream["outcomes"] == counts
    assert stream["attainment"] == 0.7
    assert stream["first_errors"]["shed"] == "503: too busy"
    assert stream["first_errors"]["over_quota"] == "429: slow down, Bearer ***"
    assert stream["first_errors"]["timeout"] == "no answer within 1.5 s"


def test_the_warm_up_is_sent_and_not_counted():
    with FakeKserve(after_trial()) as server:
        stream = run(server, *TWENTY, "--warmup", "100ms")["streams"][0]
    assert (len(server.calls), stream["requests"]) == (1 + 10 + 20, 20)


def test_a_closed_loop_keeps_exactly_its_concurrency_in_flight():
    three = threading.Barrier(3)

    def answer(number, call):
        if number <= 3:
            three.wait(PATIENCE)
        time.sleep(0.01)

    with FakeKserve(after_trial(answer)) as server:
        result = run(server, "--concurrency", 3, "--duration", "1s", "--warmup", "0")
    assert 3 < result["streams"][0]["requests"] <= 300
    # One is a spare.
    assert result["generator"]["connections"] == 4


def test_requests_carry_the_streams_parameters_headers_and_sizes():
    flags = ["--version", "3", "--header", "Host: models.test", "--rows", 2, "--length", "4..6"]
    flags += ["--value", "x=7", "--parameter", "class=batch", "--parameter", "timeout=2ms"]
    with FakeKserve() as server:
        run(server, *TWENTY, *flags)
    for call in server.calls:
        assert call.path == "/v2/models/m/versions/3/infer"
        assert call.headers.get_all("Host") == ["models.test"]
        parameters = {"binary_data_output": True, "class": "batch", "timeout": 2000}
        assert call.request["parameters"] == parameters
        assert call.binary == np.full(call.request["inputs"][0]["shape"], 7, np.int32).tobytes()
    shapes = {tuple(call.request["inputs"][0]["shape"]) for call in server.calls}
    assert shapes == {(2, 4), (2, 5), (2, 6)}


def test_a_trace_sends_a_files_requests_in_turn(tmp_path):
    (tmp_path / "times.csv").write_text("timestamp\n0\n1\n1.5\n3\n4\n5\n")
    requests = [
        {"inputs": [{"name": "x", "datatype": "INT32", "shape": [1, 1], "data": [value]}]}
        for value in range(4)
    ]
    (tmp_path / "in.json").write_text(json.dumps(requests), encoding="utf-16")
    flags = ["--trace", "times.csv", "--speed", 30, "--inputs", "in.json", "--encoding", "json"]
    with FakeKserve(after_trial()) as server:
        result = run(server, *flags, "--warmup", "0", "--max-connections", 1, cwd=tmp_path)
    assert result["duration_s"] == pytest.approx(0.2)
    assert [call.request for call in server.calls[1:]] == requests + requests[:2]


def test_a_search_scales_the_chosen_stream_up_to_where_the_server_refuses(tmp_path):
    # Each trial is preceded by a lone request of each stream, and may then send 50 of "main".
    count = first_connection = 0

    def answer(number, call):
        nonlocal count, first_connection
        with server.lock:
            if "/marker/" in call.path:
                count, first_connection = 0, call.connection
            count += "/main/" in call.path and call.connection > first_connection
            return BUSY if count > 50 and "/main/" in call.path else None

    constant = {"arrivals": "constant", "slo": "20s", "attainment": "100%"}
    streams = {
        "main": {"model": "main", "rate": 200, **constant},
        "side": {"model": "side", "rate": 100, **constant},
        "marker": {"model": "marker", "rate": 1e-9},
    }
    with FakeKserve(answer) as server:
        file = write_config(tmp_path, url=server.url, duration="100ms", warmup=0, streams=streams)
        done = rateio("load", file, "--search", "--scale", "main", "--format", "json")
    result = json.loads(done.stdout)["runs"][0]
    search = result["search"]
    assert search["converged"]
    assert [trial["scale"] for trial in search["trials"][:3]] == [1, 2, 4]
    assert 500 / 1.05 <= search["rate"] <= 510
    assert result["streams"][0]["offered"] == pytest.approx(search["rate"], abs=10)
    assert result["streams"][1]["offered"] == 100


def test_ctrl_c_reports_what_it_has_and_holds_overdue_requests_against_the_server():
    def answer(number, call):
        if number > 5:
            server.over.wait()

    flags = ["--rate", 100, "--duration", "1h", "--warmup", "0", "--slo", "1ms"]
    with FakeKserve(after_trial(answer)) as server, start(server, *flags) as process:
        wait_until(lambda: len(server.calls) > 16, "some requests")
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate(timeout=PATIENCE)[0])
    assert (process.returncode, report["interrupted"], report["passed"]) == (1, True, False)
    assert report["runs"][0]["duration_s"] < PATIENCE
    assert report["runs"][0]["streams"][0]["outcomes"]["timeout"] >= 5


def refuse_every_other_stream(connection):
    """Speaks just enough HTTP/2 to answer any call with a model's metadata."""

    def frame(kind, flags, stream, payload):
        return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload

    message = service_pb2.ModelMetadataResponse(**METADATA).SerializeToString()
    data, headers, reset, settings, window, end_stream, end_headers = 0, 1, 3, 4, 8, 1, 4
    with connection, connection.makefile("rb") as incoming, contextlib.suppress(OSError):
        incoming.read(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
        connection.sendall(frame(settings, 0, 0, b"") + frame(window, 0, 0, b"\x40\0\0\0"))
        while head := incoming.read(9):
            size_and_kind, flags, stream = struct.unpack(">IBI", head)
            incoming.read(size_and_kind >> 8)
            if size_and_kind & 0xFF != data or not flags & end_stream:
                continue
            connection.sendall(
                frame(reset, 0, stream, struct.pack(">I", 7))
                if stream % 4 == 1
                else frame(headers, end_headers, stream, b"\x88")
                + frame(data, 0, stream, struct.pack(">BI", 0, len(message)) + message)
                + frame(headers, end_headers | end_stream, stream, b"\0\x0bgrpc-status\x010")
            )


def test_a_grpc_call_that_the_server_never_saw_is_sent_again():
    def serve():
        with contextlib.suppress(OSError):
            while True:
                refuse_every_other_stream(listener.accept()[0])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        server = SimpleNamespace(url=f"grpc://127.0.0.1:{listener.getsockname()[1]}")
        stream = run(server, "--concurrency", 1, "--duration", "200ms", "--warmup", 0)["streams"][0]
        listener.shutdown(socket.SHUT_RDWR)
    assert stream["outcomes"]["on_time"] == stream["requests"] > 0


def test_tls_works_only_with_a_certificate_that_is_trusted(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    trusting = os.environ | {"SSL_CERT_FILE": str(certificate)}
    with FakeKserve(certificate=(certificate, key)) as server:
        result = run(server, *TWENTY, "--length", 100_000, env=trusting)
        assert result["streams"][0]["outcomes"]["on_time"] == 20
        for url, environment in [
            (server.url, os.environ),
            (server.url.replace("127.0.0.1", "localhost"), trusting),
        ]:
            done = rateio("load", "--url", url, "--model", "m", *TWENTY, env=environment)
            assert done.returncode == 1
            assert "certificate is not trusted" in done.stderr
