"""TLS on every listener, with real clients."""

import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
from contextlib import closing, contextmanager

import grpc
import numpy as np
import openai
import pytest
import tritonclient.grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import gguf_models, models
from harness.certificates import Pair, issue, openssl
from harness.long_run import slow_body
from harness.plain_http import (
    HEADER_LENGTH,
    Connection,
    Reply,
    head,
    inputs,
    post,
    request,
    tensor,
)
from harness.server import FREE_PORTS, Metrics, Server, audit_events, rateio, write_config
from harness.tenants import tenants
from harness.triton import message, stub
from harness.waiting import PATIENCE

BODY = inputs(tensor([1]))
LIVE = "/v2/health/live"
ONLY_A = {"logit_bias": {str(gguf_models.token_of(ord("a"))): 100}, "temperature": 0}
EXPIRY = "rateio_tls_certificate_expiry_timestamp_seconds"
ADMIN_KEYS = tenants(admin={})["admin"]["keys"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def root(folder):
    return issue(folder, "root", authority=True)


@pytest.fixture(scope="module")
def first(folder, root):
    return issue(folder, "first", root)


@pytest.fixture(scope="module")
def second(folder, root):
    return issue(folder, "second", root, valid=("-days", 30))


@contextmanager
def serving(folder, tls, **config):
    config.setdefault("models", models.save_all(folder, double=models.scale(2)))
    file = write_config(folder, state="state", tls=tls, **config)
    with Server(folder, "--config", file, ready=False) as server:
        server.wait_until(lambda: "ready: serving" in server.log, "readiness")
        yield server


@pytest.fixture(scope="module")
def server(folder, root, tiny_model):
    """Has an RSA key and an intermediate, in files as Windows saves and joins them."""
    middle = issue(folder, "middle", root, authority=True)
    own = issue(folder, "own", middle, kind=["-newkey", "rsa:2048"])
    parts = [pair.certificate.read_text().strip().replace("\n", "\r\n") for pair in (own, middle)]
    own.certificate.write_bytes(b"".join(part.encode("utf-8-sig") for part in parts))
    own.key.write_bytes(own.key.read_text().replace("\n", "\r\n").encode("utf-16"))
    served = models.save_all(folder, double=models.scale(2), slow=models.slow())
    with serving(folder, own.config, models=served | {"tiny": {"path": tiny_model}}) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def silent(server):
    """Connections that stall before and in a handshake, and wait while the other tests run."""
    with Connection(server.http) as mute, Connection(server.grpc) as halting:
        halting.send(b"\x16\x03\x01")
        yield mute, halting


class Secure(Connection):
    def __init__(self, port, context, receive_buffer=None):
        plain = socket.socket()
        plain.settimeout(PATIENCE)
        if receive_buffer:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        plain.connect(("127.0.0.1", port))
        # An end with no close_notify is then an error.
        self.socket = context.wrap_socket(
            plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False
        )
        self._stream = self.socket.makefile("rb")

    @property
    def name(self):
        return self.socket.getpeercert()["subject"][0][0][1]

    def ask(self, data):
        self.send(data)
        return self.read()

    def rest(self):
        return self._stream.read()


def https(port, context, method, path, body=None, headers=None):
    client = http.client.HTTPSConnection("127.0.0.1", port, timeout=PATIENCE, context=context)
    with closing(client):
        client.request(method, path, body, headers or {})
        reply = client.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def total(server, root, name, **labels):
    text = https(server.metrics_port, root.trust(), "GET", "/metrics").body.decode()
    lines = [line for line in text.splitlines() if line.startswith(name)]
    return Metrics("\n".join(lines)).total(name, **labels)


def wait_for_in_flight(server, root, count):
    name = "rateio_requests_in_flight"
    server.wait_until(lambda: total(server, root, name) == count, f"{count} in flight")


@contextmanager
def secure_stub(server, root, own=None):
    shown = [own.key.read_bytes(), own.certificate.read_bytes()] if own else []
    credentials = grpc.ssl_channel_credentials(root.certificate.read_bytes(), *shown)
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(f"127.0.0.1:{server.grpc}", credentials, options) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def doubled(service):
    call = message("double", [1, 1], np.float32(21).tobytes())
    reply = service.ModelInfer(call, timeout=PATIENCE)
    return np.frombuffer(reply.raw_output_contents[0], np.float32).item()


def names_served(server, root):
    names = set()
    for port in (server.http, server.grpc, server.metrics_port):
        with Secure(port, root.trust()) as connection:
            names.add(connection.name)
    return names


def completion(**fields):
    body = json.dumps({"model": "tiny", "prompt": "a", "stream": True, **ONLY_A, **fields}).encode()
    return head("/v1/completions", f"Content-Length: {len(body)}") + body


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_http_keeps_its_connection_answers_in_order_and_resumes(server, root, version):
    context = root.trust()
    context.maximum_version = version
    context.set_alpn_protocols(["h2", "http/1.1"])
    with Secure(server.http, context) as connection:
        assert connection.socket.selected_alpn_protocol() == "http/1.1"
        # More than the server takes in at once, so some wait inside its TLS library.
        connection.send(b"".join(post("double", inputs(tensor([n]))) for n in range(200)))
        assert [connection.read().data() for _ in range(200)] == [[2 * n] for n in range(200)]
        session = connection.socket.session
        assert connection.ask(post("double", BODY, "Connection: close")).data() == [2]
        assert connection.at_end()
    plain = socket.create_connection(("127.0.0.1", server.http), PATIENCE)
    with context.wrap_socket(plain, server_hostname="127.0.0.1", session=session) as again:
        assert again.session_reused


def test_a_large_body_is_asked_for_and_its_answer_waits_for_a_slow_reader(server, root):
    values = np.arange(3_000_000, dtype=np.float32)
    described = {"name": "x", "datatype": "FP32", "shape": [1, values.size]}
    described["parameters"] = {"binary_data_size": values.nbytes}
    start = inputs(described, parameters={"binary_data_output": True})
    sizes = [f"{HEADER_LENGTH}: {len(start)}", f"Content-Length: {len(start) + values.nbytes}"]
    with Secure(server.http, root.trust(), receive_buffer=4096) as connection:
        asked = connection.ask(head("/v2/models/double/infer", "Expect: 100-continue", *sizes))
        assert asked.status == 100
        reply = connection.ask(start + values.tobytes())
        assert reply.body[int(reply.headers[HEADER_LENGTH]) :] == (2 * values).tobytes()
        assert connection.ask(post("double", BODY)).data() == [2]


def test_triton_s_grpc_client_sends_and_gets_large_tensors(server, root):
    values = np.arange(3_000_000, dtype=np.float32).reshape(1, -1)
    given = tritonclient.grpc.InferInput("x", values.shape, "FP32").set_data_from_numpy(values)
    with tritonclient.grpc.InferenceServerClient(
        f"127.0.0.1:{server.grpc}", ssl=True, root_certificates=root.certificate
    ) as client:
        result = client.infer("double", [given], client_timeout=PATIENCE)
    assert np.array_equal(result.as_numpy("y"), 2 * values)


def test_openai_s_client_reads_a_stream(server, root):
    with openai.OpenAI(
        base_url=f"https://127.0.0.1:{server.http}/v1",
        api_key="none",
        http_client=openai.DefaultHttpxClient(verify=root.trust()),
    ) as client:
        stream = client.chat.completions.create(
            model="tiny",
            messages=[{"role": "user", "content": "hello"}],
            max_tokens=50,
            stream=True,
            **ONLY_A,
        )
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "a" * 50


def test_a_stream_that_ends_with_its_connection_is_closed_properly(server, root):
    with Secure(server.http, root.trust()) as connection:
        connection.send(completion(max_tokens=3).replace(b"HTTP/1.1", b"HTTP/1.0"))
        assert connection.rest().endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("model", ["slow", "tiny"])
def test_a_disconnect_cancels_the_request(server, root, model):
    endless = completion(prompt=["a"] * 128, n=16, max_tokens=2000)
    with Secure(server.http, root.trust()) as connection:
        connection.send(endless if model == "tiny" else post("slow", slow_body(3600)))
        wait_for_in_flight(server, root, 1)
        if model == "tiny":
            assert connection.read().status == 200
    wait_for_in_flight(server, root, 0)
    assert total(server, root, "rateio_requests_total", model=model, outcome="cancelled") == 1


def test_plain_text_is_told_to_use_tls_and_is_never_served(server, root):
    before = total(server, root, "rateio_requests_total")
    server.infer("double", BODY).assert_refused(400, "https://")
    request(server.metrics_port, "GET", "/metrics").assert_refused(400, "https://")
    with stub(server) as service, pytest.raises(grpc.RpcError, match="secure channel"):
        doubled(service)
    assert total(server, root, "rateio_requests_total") == before
    assert server.log.count("it sent plain text") == 1


def test_old_versions_and_ciphers_are_refused(server):
    def connect(*options):
        command = ["openssl", "s_client", "-connect", f"127.0.0.1:{server.http}", *options]
        return subprocess.run(
            command, input=b"", capture_output=True, timeout=PATIENCE, check=False
        ).stderr

    assert b"alert protocol version" in connect("-tls1_1", "-cipher", "ALL:@SECLEVEL=0")
    assert b"alert handshake failure" in connect("-tls1_2", "-cipher", "AES128-SHA")


def test_bytes_that_are_not_tls_end_only_their_connection(server, root):
    with Secure(server.http, root.trust()) as connection:
        os.write(connection.socket.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        with pytest.raises((ssl.SSLError, ConnectionError)):
            connection.rest()
    assert https(server.http, root.trust(), "GET", LIVE).status == 200


def test_a_swapped_link_changes_the_certificate_and_a_bad_pair_does_not(
    tmp_path, root, first, second
):
    def publish(name, certificate, key):
        """As the kubelet updates a secret."""
        (tmp_path / name).mkdir()
        (tmp_path / name / "tls.crt").write_bytes(certificate)
        (tmp_path / name / "tls.key").write_bytes(key.read_bytes())
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(tmp_path / "data")

    publish("a", first.certificate.read_bytes(), first.key)
    with (
        serving(tmp_path, {"certificate": "data/tls.crt", "key": "data/tls.key"}) as server,
        Secure(server.http, root.trust()) as old,
        secure_stub(server, root) as service,
    ):
        assert doubled(service) == 42
        expiry = ssl.cert_time_to_seconds(old.socket.getpeercert()["notAfter"])
        assert total(server, root, EXPIRY) == expiry
        half = root.certificate.read_bytes()[:200]
        publish("b", second.certificate.read_bytes() + half, second.key)
        server.log_line("old ones stay", "certificate 2", "cut short")
        assert names_served(server, root) == {"first"}

        publish("c", second.certificate.read_bytes(), second.key)
        server.log_line("reloaded the TLS files", "CN=second")
        assert names_served(server, root) == {"second"}
        assert total(server, root, EXPIRY) > expiry
        assert old.ask(post("double", BODY)).data() == [2]
        assert doubled(service) == 42
    assert [event["succeeded"] for event in audit_events(tmp_path, "tls.reload")] == [False, True]


def test_a_reload_takes_other_files_but_no_bad_ones_and_cannot_turn_tls_off(
    tmp_path, root, first, second
):
    with serving(tmp_path, first.config, admin_keys=ADMIN_KEYS) as server:
        rest = json.loads((tmp_path / "rateio.yaml").read_text())
        del rest["tls"]

        def reload(**tls):
            write_config(tmp_path, **rest, **tls)
            key = {"Authorization": "Bearer admin"}
            return https(server.http, root.trust(), "POST", "/admin/reload", headers=key)

        reload(tls=Pair(second.certificate, first.key).config).assert_refused(400, "not match")
        reload().assert_refused(400, "tls", "restart")
        reload(tls=second.config | {"listeners": "http"}).assert_refused(400, "restart")
        assert names_served(server, root) == {"first"}
        assert reload(tls=second.config).json() == {"changes": ["changed tls"]}
        assert names_served(server, root) == {"second"}


def test_chosen_listeners_ask_for_a_client_s_certificate(tmp_path, root, first, second):
    stranger = issue(tmp_path, "stranger")
    tls = first.config | {"client_ca": root.certificate, "listeners": ["HTTP", "grpc"]}
    with serving(tmp_path, tls) as server:
        assert https(server.http, root.trust(second), "GET", LIVE).status == 200
        for shown, alert in [(None, "CERTIFICATE_REQUIRED"), (stranger, "UNKNOWN_CA")]:
            with pytest.raises(ssl.SSLError, match=alert):
                https(server.http, root.trust(shown), "GET", LIVE)
        with secure_stub(server, root, second) as service:
            assert doubled(service) == 42
        with secure_stub(server, root) as service, pytest.raises(grpc.RpcError):
            service.ServerLive(service_pb2.ServerLiveRequest(), timeout=PATIENCE)
        assert server.outcomes("ok") == 1
    logins = [(event["object"], *event["details"]) for event in audit_events(tmp_path, "login")]
    assert logins[:2] == [("tls", "no key"), ("tls", "a wrong key")]


def test_a_full_listener_makes_room_and_stopping_answers_what_is_in_flight(tmp_path, root, first):
    served = models.save_all(tmp_path, slow=models.slow())
    tls = first.config | {"listeners": ["http"]}
    with (
        serving(tmp_path, tls, models=served, limits={"connections": 4}) as server,
        Connection(server.http) as shaking,
        Secure(server.http, root.trust()) as idle,
        Secure(server.http, root.trust()) as busy,
        Secure(server.http, root.trust()) as sending,
    ):
        assert https(server.http, root.trust(), "GET", LIVE).status == 200
        assert shaking.at_end()
        assert idle.ask(head(LIVE, method="GET")).status == 200
        sizes = ["Expect: 100-continue", "Content-Length: 2"]
        assert sending.ask(head(LIVE, *sizes, method="GET")).status == 100
        busy.send(post("slow", slow_body(0.5)))
        counts = ["rateio_requests_in_flight", "rateio_requests_total"]
        server.wait_until(lambda: sum(map(server.total, counts)), "the request")
        server.process.send_signal(signal.SIGTERM)
        assert idle.at_end()
        assert shaking.at_end()
        assert sending.ask(b"{}").status == 200
        assert busy.read().status == 200
        assert busy.at_end()
        busy.close()
        sending.close()
        assert server.process.wait(PATIENCE) == 0


def test_bad_files_are_refused_with_their_cause(tmp_path, double, root, first, second):
    locked, binary, backwards = (tmp_path / name for name in ["locked", "binary", "backwards"])
    openssl("pkey", "-in", first.key, "-aes256", "-passout", "pass:secret", "-out", locked)
    openssl("x509", "-in", first.certificate, "-outform", "der", "-out", binary)
    backwards.write_bytes(root.certificate.read_bytes() + first.certificate.read_bytes())
    os.mkfifo(tmp_path / "pipe")
    for change, words in [
        ({"key": "lost.pem"}, ["tls.key", "lost.pem", "No such file"]),
        ({"key": second.key}, ["second.key", "does not match", "first.crt"]),
        ({"key": locked}, ["encrypted"]),
        ({"key": first.certificate}, ["no PEM private key"]),
        ({"key": first.key.read_text()}, ["not its contents"]),
        ({"key": "pipe"}, ["not a regular file"]),
        ({"certificate": first.key}, ["tls.certificate", "no PEM certificate"]),
        ({"certificate": binary}, ["DER"]),
        ({"certificate": backwards}, ["own first"]),
        ({"client_ca": first.key}, ["tls.client_ca", "no PEM certificate"]),
        ({"listeners": ["htttp"]}, ["tls.listeners", '"http"']),
    ]:
        config = write_config(tmp_path, tls=first.config | change)
        result = rateio("serve", double, "--config", config, *FREE_PORTS)
        assert result.returncode == 2, change
        assert all(word in result.stderr for word in words), result.stderr
        assert first.key.read_text().splitlines()[1] not in result.stderr
    config = write_config(tmp_path, tls=first.config | {"key": second.key})
    result = rateio("check", double, "--config", config)
    assert (result.returncode, "does not match" in result.stderr) == (2, True)


def test_an_expired_certificate_in_one_file_with_its_key_is_served_with_a_warning(tmp_path, root):
    dates = ["-not_before", "20200101000000Z", "-not_after", "20200201000000Z"]
    old, both = issue(tmp_path, "old", root, valid=dates), tmp_path / "both.pem"
    both.write_bytes(old.key.read_bytes() + old.certificate.read_bytes())
    with serving(tmp_path, Pair(both, both).config) as server:
        server.log_line("warning", "has expired", "2020-02-01")
        with pytest.raises(ssl.SSLCertVerificationError, match="expired"):
            https(server.http, root.trust(), "GET", LIVE)


def test_a_handshake_has_a_time_limit(silent):
    assert [connection.at_end() for connection in silent] == [True, True]
