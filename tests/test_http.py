"""The HTTP listener, as clients other than Triton's use it."""

import gzip
import json
import os
import re
import struct
import zlib
from contextlib import ExitStack

import pytest

from harness.long_run import slow_body
from harness.models import work
from harness.plain_http import HEADER_LENGTH, Connection, curl, head, inputs, post, tensor

INFER = "/v2/models/double/infer"
BODY = inputs(tensor([1, 2]))
# Long enough to be worth compressing.
LONG = inputs(tensor([1] * 5000))
CODECS = {"gzip": gzip, "deflate": zlib}


def test_curl_gets_an_answer_with_no_option_but_the_body(server):
    reply = json.loads(curl(server.http, INFER, "--data", inputs(tensor([1, 2]), id="a7").decode()))
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("double", "1", "a7")
    assert reply["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [2, 4]}]


@pytest.mark.parametrize(
    "options",
    [
        ["--compressed"],
        ["--http1.0"],
        ["--http2"],
        ["--header", "Transfer-Encoding: chunked"],
        ["--header", "Expect: 100-continue"],
    ],
    ids=" ".join,
)
def test_curl_gets_the_same_answer_however_it_asks(server, options):
    reply = json.loads(curl(server.http, INFER, "--data", LONG.decode(), *options))
    assert reply["outputs"][0]["data"] == [2] * 5000


def test_one_connection_carries_many_requests_even_after_a_refusal(server):
    with Connection(server.http) as connection:
        for number in range(20):
            connection.send(post("double", inputs(tensor([number]))))
            assert connection.read().data() == [2 * number]
            connection.send(post("double" if number % 2 else "absent", b"{"))
            assert connection.read().status in {400, 404}


def test_the_connection_closes_when_the_client_asks(server):
    with Connection(server.http) as connection:
        connection.send(post("double", BODY, "Connection: close"))
        assert connection.read().data() == [2, 4]
        assert connection.at_end()


def test_pipelined_requests_are_answered_in_order(server):
    turns = work(0.05).tolist()
    with Connection(server.http) as connection:
        connection.send(
            post("slow", slow_body(0.05))
            + head("/v2/health/live", method="GET")
            + b"".join(post("double", inputs(tensor([number]))) for number in range(50))
        )
        assert connection.read().data() == turns
        assert connection.read().json()["live"] is True
        assert [connection.read().data() for _ in range(50)] == [[2 * n] for n in range(50)]


def test_a_request_may_arrive_a_byte_at_a_time(server):
    with Connection(server.http) as connection:
        for byte in post("double", BODY):
            connection.send(bytes([byte]))
        assert connection.read().data() == [2, 4]


def test_a_chunked_body_may_have_extensions_and_trailers(server):
    chunks = [b"%x;note=1\r\n%s\r\n" % (len(part), part) for part in (BODY[:7], BODY[7:])]
    with Connection(server.http) as connection:
        connection.send(head(INFER, "Transfer-Encoding: chunked") + b"".join(chunks))
        connection.send(b"0\r\nChecksum: none\r\n\r\n" + post("double", BODY))
        assert [connection.read().data(), connection.read().data()] == [[2, 4], [2, 4]]


def test_a_client_that_expects_continue_is_told_to_go_on(server):
    with Connection(server.http) as connection:
        connection.send(head(INFER, f"Content-Length: {len(BODY)}", "Expect: 100-continue"))
        assert connection.read().status == 100
        connection.send(BODY)
        assert connection.read().data() == [2, 4]


@pytest.mark.parametrize("encoding", CODECS)
def test_bodies_are_compressed_both_ways(server, encoding):
    headers = {"Content-Encoding": encoding, "Accept-Encoding": encoding}
    reply = server.infer("double", CODECS[encoding].compress(LONG), headers=headers)
    assert reply.headers["Content-Encoding"] == encoding
    assert json.loads(CODECS[encoding].decompress(reply.body))["outputs"][0]["data"] == [2] * 5000


@pytest.mark.parametrize("accepted", ["identity", "br", "gzip;q=0"])
def test_a_reply_is_plain_unless_the_client_accepts_gzip_or_deflate(server, accepted):
    assert server.infer("double", LONG, headers={"Accept-Encoding": accepted}).data() == [2] * 5000


def test_a_body_that_cannot_be_inflated_is_refused(server):
    for body in [LONG, gzip.compress(LONG)[:-12]]:
        server.infer("double", body, headers={"Content-Encoding": "gzip"}).assert_refused(400)
    server.infer("double", LONG, headers={"Content-Encoding": "br"}).assert_refused(415, "br")


def test_a_one_input_model_takes_bare_bytes(server):
    reply = server.infer("vector", struct.pack("<4f", 1, 2, 3, 4), headers={HEADER_LENGTH: "0"})
    assert reply.status == 200, reply.body
    assert reply.body[int(reply.headers[HEADER_LENGTH]) :] == struct.pack("<4f", 2, 4, 6, 8)
    server.infer("pair", bytes(16), headers={HEADER_LENGTH: "0"}).assert_refused(400, "input")


def test_binary_and_json_tensors_mix_in_one_request(server):
    right = {"name": "right", "datatype": "FP32", "shape": [1, 4]}
    header = inputs(
        tensor([5, 6, 7, 8], name="left"),
        {**right, "parameters": {"binary_data_size": 16}},
        outputs=[{"name": "sum"}, {"name": "difference", "parameters": {"binary_data": True}}],
    )
    body = header + struct.pack("<4f", 1, 1, 1, 1)
    reply = server.infer("pair", body, headers={HEADER_LENGTH: str(len(header))})
    length = int(reply.headers[HEADER_LENGTH])
    assert json.loads(reply.body[:length])["outputs"][0]["data"] == [6, 7, 8, 9]
    assert reply.body[length:] == struct.pack("<4f", 4, 5, 6, 7)


def test_server_timing_tells_queueing_from_computing(server):
    reply = server.infer("slow", slow_body(0.05))
    timing = dict(re.findall(r"(\w+);dur=([\d.]+)", reply.headers["Server-Timing"]))
    assert timing.keys() >= {"queue", "load", "compute"}
    # In milliseconds, of which no machine needs under one for this work.
    assert float(timing["compute"]) > 1


def test_unknown_routes_and_methods_are_refused(server):
    server.get("/v3/models").assert_refused(404)
    server.get("/v2/models/double/nothing").assert_refused(404)
    server.get(INFER).assert_refused(405)
    server.post("/v2/health/live", b"").assert_refused(405)


def test_a_query_string_is_not_part_of_the_route(server):
    assert server.post(INFER + "?trace=1", BODY).data() == [2, 4]


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param(b"nonsense\r\n\r\n", id="no request line"),
        pytest.param(head(INFER, "no colon here"), id="broken header"),
        pytest.param(head(INFER, "Content-Length: -1"), id="negative length"),
        pytest.param(head(INFER, "Content-Length: 1", "Content-Length: 2"), id="two lengths"),
        pytest.param(head(INFER, "Transfer-Encoding: chunked") + b"zz\r\n", id="broken chunk"),
        pytest.param(head(INFER, "Padding: " + "a" * 200_000), id="endless header"),
    ],
)
def test_broken_http_is_refused_and_its_connection_closed(server, sent):
    with Connection(server.http) as connection:
        connection.send(sent)
        assert connection.read().status in {400, 431}
        assert connection.at_end()


def test_a_client_that_stalls_or_leaves_mid_body_holds_nobody_up(server):
    with Connection(server.http) as stalled:
        stalled.send(post("double", BODY)[:-5])
        assert server.infer("double", BODY).data() == [2, 4]
    assert server.infer("double", BODY).data() == [2, 4]


def test_connections_do_not_each_get_a_thread(server):
    def threads():
        return len(os.listdir(f"/proc/{server.process.pid}/task"))

    before = threads()
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(server.http)) for _ in range(300)]
        for connection in connections:
            connection.send(post("double", BODY))
        assert all(connection.read().data() == [2, 4] for connection in connections)
        # gRPC's own threads come and go.
        assert threads() < before + 20
