"""Under a memory cap, a client that asks too much is refused while another tenant is served."""

import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import pytest

from harness import models, nuisance
from harness.certificates import issue
from harness.fake_openai import FakeOpenai, token
from harness.gateway import ADMIN_KEY, bill, gateway, upstream
from harness.long_run import slow_body
from harness.nuisance import MIB, SMALL, Crowd, Neighbour, Target, call, post, together
from harness.plain_http import request
from harness.tenants import tenants
from harness.waiting import PATIENCE

# The limits that follow from the cap.
CAP, REQUEST_SIZE, QUEUED_SIZE, CONNECTIONS = 2048 * MIB, 32 * MIB, 128 * MIB, 2048
DESCRIPTORS = 256
GZIP = "Content-Encoding: gzip"
# While a flood is still arriving, it can push out a new connection that is slow to show its key.
OLD_WAYS = ("old HTTP", "old gRPC")


@contextmanager
def capped(folder, *limits, served=None, **config):
    # A thread's stack counts against the cap, and more cores would bring more threads.
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[-2:]))
    under = ["taskset", "-c", cores, "prlimit", f"--data={CAP}", *limits]
    served = models.save_all(folder, double=models.scale(2)) | (served or {})
    served["later"] = {"path": models.save(models.scale(3), folder / "3.onnx"), "load": "on_demand"}
    with gateway(folder, served, under, tenants=tenants(rude={}, calm={}), **config) as server:
        server.stranger = Target(server.http, server.grpc, server.metrics_port)
        server.rude = server.stranger.keyed("rude")
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with capped(tmp_path_factory.mktemp("capped")) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def slow(tmp_path_factory):
    """Clients whose time runs out while the other tests run."""

    let_go = threading.Event()

    def endless(asked):
        try:
            while True:
                yield token(asked, "x" * 20_000)
        finally:
            let_go.set()

    def hear_once_let_go(connection):
        # At once, since a client that goes on reading nothing is closed.
        assert let_go.wait(PATIENCE)
        return nuisance.hear(connection, 0)

    body = b'{"model": "chat", "prompt": "a", "stream": true}'
    with FakeOpenai(endless) as fake:
        served = {"chat": upstream("openai", fake, model="llm")}
        with (
            capped(tmp_path_factory.mktemp("slow"), served=served) as own,
            ThreadPoolExecutor(1) as thread,
            Crowd(own.rude) as crowd,
        ):
            own.halting = crowd.join(own.http, b"POST /v2/models/double/infer HTTP/1.1\r\nHo")
            own.silent = crowd.join(own.grpc)
            ask = own.rude.head(len(body), path="/v1/completions") + body
            own.deaf = thread.submit(hear_once_let_go, crowd.join(own.http, ask))
            yield own


@contextmanager
def unharmed(server, most_growth, ways=Neighbour.WAYS):
    """The neighbour gets every answer, the log stays short, and memory grows by no more."""
    pid, stop = server.process.pid, threading.Event()
    with Neighbour(server.stranger.keyed("calm")) as neighbour, ThreadPoolExecutor(1) as thread:
        nuisance.forget_peak(pid)
        memory, lines = nuisance.memory_of(pid, "VmRSS"), server.log.count("\n")
        asking = thread.submit(neighbour.keep_asking, stop, 0.02, ways)
        try:
            yield neighbour
        finally:
            stop.set()
        assert [failure for failure, _ in asking.result() if failure] == []
    assert nuisance.memory_of(pid, "VmHWM") - memory < most_growth
    assert server.log.count("\n") - lines < 12


@contextmanager
def crowded(server, target, most_growth, ways=Neighbour.WAYS):
    """The neighbour asks in every way once the whole crowd is there."""
    with Crowd(target) as crowd, unharmed(server, most_growth, ways):
        yield crowd
        with Neighbour(server.stranger.keyed("calm")):
            pass


def descriptors_if_no_clients(server):
    """Its three listeners are then its only sockets."""
    folder = Path(f"/proc/{server.process.pid}/fd")
    with suppress(FileNotFoundError):
        links = {int(path.name): os.readlink(path) for path in folder.iterdir()}
        if sum(link.startswith("socket:") for link in links.values()) == 3:
            return set(links)
    return None


def assert_all(told, status, words):
    assert told
    for each in told:
        assert (each.status, words in each.message) == (status, True), each


def test_the_defaults_follow_the_cap(server):
    server.log_line("request_size 32 MiB, queued_size 128 MiB, connections 2048")


def test_huge_bodies_are_refused_unread(server):
    body = bytes(REQUEST_SIZE + 1)
    with unharmed(server, 60 * MIB):
        assert_all(together(4, post, server.rude, body), 413, "limits.request_size")
        assert_all([call(server.rude, body)], "RESOURCE_EXHAUSTED", "limits.request_size")
        assert_all([post(server.stranger, body[1:])], 401, "key")
        assert_all([post(server.stranger, body[:MIB], port=server.metrics_port)], 400, "no body")


def test_bombs_take_no_memory(server):
    bomb = nuisance.bomb(1024)
    with unharmed(server, 40 * MIB):
        assert_all(together(8, post, server.rude, bomb, GZIP), 413, "inflates")
        assert_all([post(server.stranger, bomb, GZIP)], 401, "key")
        told = call(server.rude, bytes(REQUEST_SIZE + 1), compression=grpc.Compression.Gzip)
        assert_all([told], "RESOURCE_EXHAUSTED", "inflates")


def test_deep_json_is_read_one_body_at_a_time(server):
    body = nuisance.deep(REQUEST_SIZE)
    # The bodies, and the parser's four bytes for each bracket of one of them.
    with unharmed(server, 9 * REQUEST_SIZE):
        assert_all(together(3, post, server.rude, body), 400, "nested deeper")
        assert_all(
            [post(server.rude, b"[" * 1000 + b"]" * 1000, path="/v1/completions")], 400, "64"
        )


def test_half_sent_bodies_fill_only_their_own_tenants_room(server):
    large = SMALL.ljust(MIB)
    with crowded(server, server.rude, QUEUED_SIZE + 60 * MIB) as crowd:
        crowd.half_send(40, REQUEST_SIZE)
        assert_all(crowd.hear(36), 503, "limits.queued_size")
        assert_all([call(server.rude, large)], "RESOURCE_EXHAUSTED", "limits.queued_size")
        assert post(server.rude, SMALL).status == 200
        assert post(server.stranger.keyed("calm"), large).status == 200
    server.wait_until(lambda: post(server.rude, large).status == 200, "the room to be given back")


def test_stalled_calls_fill_the_same_room(server):
    # What is only announced takes no memory, unless every page that is touched is a huge one.
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    announced = 0 if setting.exists() and "[always]" not in setting.read_text() else QUEUED_SIZE
    with crowded(server, server.rude, announced + 60 * MIB) as crowd:
        connection = crowd.stall_calls(1000, MIB // 2)
        assert len(crowd.hear_frames(connection, 1000 - 256)) == 1000 - 256
        assert_all([post(server.rude, SMALL.ljust(MIB))], 503, "limits.queued_size")
    server.wait_until(lambda: post(server.rude, SMALL.ljust(MIB)).status == 200, "the room")


def test_stalled_calls_with_no_key_get_little_memory(server):
    with crowded(server, server.stranger, 80 * MIB) as crowd:
        for _ in range(20):
            told = crowd.hear_frames(crowd.stall_calls(1000, 60_000), 1)
            assert_all(told, "GOAWAY", "no valid key")


def test_clients_with_no_key_cannot_keep_a_scraper_out(server):
    # Each pair of a model and a tenant adds to the page.
    for key in ("rude", "calm"):
        for model in ("double", "later"):
            assert server.infer(model, SMALL, key=key).status == 200
    with crowded(server, server.stranger, 60 * MIB) as crowd:
        for _ in range(256 + 4):
            crowd.join(server.http, server.stranger.head(64 << 10))
        assert_all(crowd.hear(4), 503, "no valid key")
        page = request(server.metrics_port, "GET", "/metrics")
        # A smaller one would not have been counted.
        assert (page.status, len(page.body) > 16 << 10) == (200, True)


def test_a_tenant_that_reads_no_answers_is_refused_more(server):
    body, header = nuisance.amplified(MIB)
    with crowded(server, server.rude, 3 * QUEUED_SIZE) as crowd:
        # Each answer has 14 MiB or more, and twice QUEUED_SIZE may wait.
        for _ in range(19):
            crowd.join(server.http, server.rude.head(len(body), header), body, deaf=True).recv(1)
        assert_all([post(server.rude, body, header)], 503, "unread answers")
        assert post(server.stranger.keyed("calm"), body, header).status == 200


@pytest.mark.parametrize(("port", "count"), [("http", 10_000), ("grpc", 3000), ("metrics", 500)])
def test_idle_connections_give_way(server, port, count):
    with crowded(server, server.stranger, 150 * MIB, OLD_WAYS) as crowd:
        crowd.idle(getattr(server.stranger, port), count)
        assert server.outcomes("ok", tenant="calm") > 0
        first = next(iter(crowd.members))
        if port == "grpc":
            assert_all(crowd.hear_frames(first, 1), "GOAWAY", "limits.connections")
        else:
            assert_all([nuisance.hear(first, 0)], 503, "limits.connections")
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < CONNECTIONS + 400


def test_a_tenant_gives_up_its_own_idle_connections(server):
    with crowded(server, server.rude, 100 * MIB) as crowd:
        for _ in range(CONNECTIONS + 100):
            connection = crowd.join(server.http, server.rude.head(len(SMALL)) + SMALL)
            assert nuisance.hear(connection, 0).status == 200
        assert next(iter(crowd.members)).recv(1) == b""


def test_a_client_that_leaves_takes_its_large_request_with_it(tmp_path):
    with capped(tmp_path, served=models.save_all(tmp_path, slow=models.slow())) as server:
        body = slow_body(3600).ljust(MIB)
        with Crowd(server.rude) as crowd:
            crowd.join(server.http, server.rude.head(len(body), path="/v2/models/slow/infer"), body)
            server.wait_for_in_flight(1, model="slow")
        server.wait_for_in_flight(0, model="slow")


def test_short_of_descriptors_it_still_loads_reloads_and_bills(tmp_path):
    pair = issue(tmp_path, "server")
    options = {"tls": pair.config | {"listeners": ["grpc"]}}
    with capped(tmp_path, f"--nofile={DESCRIPTORS}", **options) as server:
        server.stranger = Target(server.http, server.grpc, 0, pair.certificate, {server.grpc})
        with crowded(server, server.stranger, 100 * MIB, OLD_WAYS) as crowd:
            # An answer on a port shows that the connections before it have been accepted.
            crowd.idle(server.metrics_port, DESCRIPTORS)
            assert server.outcomes("ok", tenant="calm") > 0
            crowd.idle(server.grpc, DESCRIPTORS)
            assert call(server.stranger, b"").status == "UNAUTHENTICATED"
            crowd.idle(server.http, DESCRIPTORS)
            assert_all([nuisance.hear(next(iter(crowd.members)), 0)], 503, "file descriptor")
            assert server.infer("later", SMALL, key="calm").data() == [3, 6]
            assert server.post("/admin/reload", None, key=ADMIN_KEY).status == 200

        # As if something else had taken them all, so that no connection can give one up.
        pid = server.process.pid
        held = server.wait_until(lambda: descriptors_if_no_clients(server), "the clients to go")
        lowest_free = min(set(range(DESCRIPTORS)) - held)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (lowest_free, DESCRIPTORS))
        lines = server.log.count("\n")
        for _ in range(20):
            with server.stranger.connect(server.http) as connection:
                assert_all([nuisance.hear(connection, 0)], 503, "file descriptor")
        assert server.log.count("\n") - lines < 3
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        server.wait_until_ready()
        assert server.infer("later", SMALL, key="calm").data() == [3, 6]
    rows = bill(server, "--format", "json")
    assert [row["requests"] for row in rows if row["model"] == "later"] == [2]


def test_slow_clients_run_out_of_time(slow):
    assert_all([nuisance.hear(slow.halting, 0)], 408, "stalled for 10 s")
    while slow.silent.recv(4096):
        pass
    assert_all([slow.deaf.result()], 200, "read too slowly")
