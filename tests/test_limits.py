"""One request cannot take the server's memory, its log or its life."""

import gzip
import resource
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from harness import models
from harness.long_run import blocker, long_run
from harness.nuisance import memory_of
from harness.plain_http import HEADER_LENGTH, Connection, head, inputs, tensor
from harness.server import ONE_LANE, Server, write_config
from harness.triton import Client, message, stub
from harness.waiting import PATIENCE

INFER = "/inference.GRPCInferenceService/ModelInfer"
BODY = inputs(tensor([1, 2]))


def pass_through():
    """Its output is its second input itself, with no operator between."""
    first, second = models.value("a"), models.value("b")
    return models.model([], [first, second], [second])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    (folder / "key").write_text("secret")
    served = models.save_all(
        folder,
        double=models.scale(2),
        through=pass_through(),
        divide=models.integer_operator("Div", "INT32"),
    ) | blocker(folder)
    config = write_config(
        folder,
        devices=ONE_LANE,
        limits={"queued_size": "1MiB"},
        tenants={"keyed": {"keys": ["file:key"]}, "guest": {"anonymous": True}},
        models=served,
    )
    with Server(folder, "--config", config) as running:
        yield running


def raw_call(server, payload, **options):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc}") as channel:
        with pytest.raises(grpc.RpcError) as caught:
            channel.unary_unary(INFER)(payload, **options)
        return caught.value


def pass_on(unread, **parameters):
    """A request to "through", with `unread` zeros in the input that it drops."""
    entries = [
        {"name": name, "datatype": "FP32", "shape": [1, n]}
        | {"parameters": {"binary_data_size": 4 * n}}
        for name, n in [("a", unread), ("b", 4)]
    ]
    header = inputs(*entries, parameters=parameters).ljust(512)
    return header + bytes(4 * unread) + np.arange(4, dtype=np.float32).tobytes()


def test_an_empty_input_beside_one_that_passes_through_is_served(server):
    reply = server.infer("through", pass_on(0), headers={HEADER_LENGTH: "512"})
    assert reply.data() == [0, 1, 2, 3]


def test_a_padded_body_counts_against_its_own_tenants_queue(server):
    padded = gzip.compress(BODY.ljust(700_000))
    packed = {"Content-Encoding": "gzip"}
    with long_run(server) as submit:
        first = submit(server.infer, "double", padded, headers=packed)
        server.wait_for_in_flight(1, model="double")
        server.infer("double", padded, headers=packed).assert_refused(503, "queued_size")
        keyed = packed | {"Authorization": "Bearer secret"}
        other = submit(server.infer, "double", padded, headers=keyed)
        server.wait_for_in_flight(2, model="double")
    assert first.result().data() == other.result().data() == [2, 4]


def test_the_time_to_inflate_a_body_counts_against_its_timeout(server):
    packed = gzip.compress(pass_on(12 << 20, timeout=2000), 1)
    headers = {"Content-Encoding": "gzip", HEADER_LENGTH: "512"}
    server.infer("through", packed, headers=headers).assert_refused(504)


def test_bodies_that_wait_to_be_inflated_are_answered_after_sigterm(tmp_path):
    packed = gzip.compress(BODY.ljust(30 << 20), 1)
    lines = ["Content-Encoding: gzip", f"Content-Length: {len(packed)}"]
    config = write_config(tmp_path, models=models.save_all(tmp_path, double=models.scale(2)))
    with Server(tmp_path, "--config", config) as own, ExitStack() as stack:
        connections = [stack.enter_context(Connection(own.http)) for _ in range(12)]
        for connection in connections:
            connection.send(head("/v2/models/double/infer", *lines) + packed)
        answers = [each.read().data() for each in connections[:3]]
        own.process.terminate()
        answers += [each.read().data() for each in connections[3:]]
        assert answers == [[2, 4]] * 12
        stack.close()
        assert own.process.wait(PATIENCE) == 0


def test_a_wrong_key_is_refused_before_a_large_body_is_sent(server):
    lines = ["Authorization: Bearer wrong", f"Content-Length: {32 << 20}"]
    with Connection(server.http) as connection:
        connection.send(head("/v2/models/double/infer", *lines))
        connection.read().assert_refused(401)
    error = raw_call(server, bytes(1 << 20), metadata=[("authorization", "Bearer wrong")])
    assert error.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("value", [" Bearer secret", "Bearer secret "])
def test_a_grpc_key_with_a_stray_space_is_not_taken_for_none(server, value):
    before = server.outcomes("ok", tenant="keyed")
    with stub(server) as service:
        service.ModelInfer(message("double", [1, 1], bytes(4)), metadata=[("authorization", value)])
    assert server.outcomes("ok", tenant="keyed") == before + 1
    error = raw_call(server, b"", metadata=[("authorization", value.replace("secret", "wrong"))])
    assert error.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_grpc_message_of_countless_fields_is_refused_unparsed(server):
    request = message("double", [1, 1], datatype="BYTES", bytes_contents=[b""] * (1 << 20))
    assert "fields" in raw_call(server, request.SerializeToString()).details()


def test_a_malformed_grpc_message_leaves_the_log_alone(server):
    before = server.log
    for payload in [b"\x0a\x01\xff", b"\x2a\x7f", b"\x3a\x7f", b"\x00"]:
        assert raw_call(server, payload).code() == grpc.StatusCode.INVALID_ARGUMENT
    assert server.log == before


def test_dividing_by_zero_again_and_again_loses_no_memory(server):
    divisor = np.ones((1, 1 << 20), np.int32)
    divisor[0, -1] = 0
    client = Client(server, "grpc")
    sizes = []
    for _ in range(30):
        with pytest.raises(Exception, match="division by zero"):
            client.infer("divide", {"x": divisor, "divisor": divisor})
        sizes.append(memory_of(server.process.pid, "VmRSS"))
    assert sizes[-1] - sizes[4] < 80 << 20


def test_a_body_that_there_is_no_memory_for_fails_alone(tmp_path):
    served = models.save_all(tmp_path, double=models.scale(2))
    config = write_config(tmp_path, limits={"request_size": "1GiB"}, models=served)
    with Server(tmp_path, "--config", config) as server:
        cap = memory_of(server.process.pid, "VmSize") + (512 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))
        with Connection(server.http) as connection:
            connection.send(head("/v2/models/double/infer", f"Content-Length: {1 << 30}"))
            connection.read().assert_refused(500, "memory")
        assert server.infer("double", BODY).data() == [2, 4]
