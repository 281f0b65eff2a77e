"""Rateio reaches a real API server in each of the ways that kubeconfigs and pods describe."""

import base64
import json
import select
import socket
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from harness.certificates import issue
from harness.kube.install import ACCOUNT, NAMESPACE
from harness.kube.objects import card
from harness.kube.programs import environment, free_port
from harness.loopback import LoopbackServer
from harness.server import BINARY, rateio
from harness.waiting import PATIENCE

USER = f"system:serviceaccount:{NAMESPACE}:{ACCOUNT}"
VERSION = "client.authentication.k8s.io/v1beta1"


class Tunnel(BaseHTTPRequestHandler):
    """A proxy that leads to the test's API server, whatever it is asked for."""

    def do_CONNECT(self):
        self.server.asked.add(self.path)
        self.send_response(200)
        self.end_headers()
        with socket.create_connection(("127.0.0.1", self.server.target)) as far:
            other = {self.connection: far, far: self.connection}
            while piece := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(piece)

    def log_message(self, *_):
        pass


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()


@pytest.fixture
def token(cluster, release):
    cluster.node("a", [card(model="Seen")])
    return cluster.plane.token_of(NAMESPACE, ACCOUNT)


@pytest.fixture
def status(plane, token, tmp_path):
    """Runs `rateio status` with a kubeconfig that has those settings in place of the usual."""

    def run(user=None, **server):
        usual = {"server": plane.url, "certificate_authority": str(plane.authority.certificate)}
        server = {key.replace("_", "-"): value for key, value in (usual | server).items()}
        config = {
            "clusters": [{"name": "c", "cluster": server}],
            "users": [{"name": "u", "user": user or {"token": token}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return rateio("status", env=environment(tmp_path, KUBECONFIG=str(tmp_path / "config")))

    return run


def assert_reads(done):
    assert done.returncode == 0, done.stderr
    assert "Seen" in done.stdout


def assert_refused(done, *words):
    assert done.returncode in {1, 2}
    for word in words:
        assert word in done.stderr


def plugin(folder, **status):
    answer = {"kind": "ExecCredential", "apiVersion": VERSION, "status": status}
    (folder / "answer").write_text(json.dumps(answer))
    return {"exec": {"apiVersion": VERSION, "command": "cat", "args": [str(folder / "answer")]}}


def test_a_token_from_a_file_or_a_plugin(status, token, tmp_path):
    (tmp_path / "token").write_text(token + "\r\n")
    assert_reads(status({"tokenFile": "token"}))
    assert_reads(status(plugin(tmp_path, token=token)))


def test_a_client_certificate_from_files_data_or_a_plugin(status, plane, tmp_path):
    own = issue(tmp_path, USER, plane.authority)
    assert_reads(status({"client-certificate": own.certificate.name, "client-key": own.key.name}))
    data = {
        "client-certificate-data": encoded(own.certificate),
        "client-key-data": encoded(own.key),
    }
    authority = encoded(plane.authority.certificate)
    assert_reads(status(data, certificate_authority=None, certificate_authority_data=authority))
    pair = {
        "clientCertificateData": own.certificate.read_text(),
        "clientKeyData": own.key.read_text(),
    }
    assert_reads(status(plugin(tmp_path, **pair)))

    data["client-key-data"] = encoded(issue(tmp_path, "other").key)
    assert_refused(status(data), "private key")


def test_the_servers_certificate_is_checked_unless_that_is_turned_off(status, tmp_path):
    stranger = str(issue(tmp_path, "stranger", authority=True).certificate)
    assert_refused(status(certificate_authority=stranger), "certificate-authority")
    assert_refused(status(certificate_authority=None), "certificate-authority")
    assert_refused(status(tls_server_name="other.test"), "tls-server-name")
    assert_reads(status(certificate_authority=None, insecure_skip_tls_verify=True))


def test_a_proxy_leads_to_a_server_whose_certificate_has_another_name(status, plane):
    with LoopbackServer(Tunnel) as proxy:
        proxy.target, proxy.asked = plane.port, set()
        address = f"127.0.0.2:{free_port()}"
        route = {"server": f"https://{address}", "proxy_url": proxy.url}
        assert_reads(status(**route, tls_server_name="localhost"))
        assert proxy.asked == {address}


def test_a_refusal_says_who_was_refused_and_shows_no_token(status, plane):
    done = status({"token": "not-a-real-token"})
    assert_refused(done, "does not accept the credentials")
    assert "not-a-real-token" not in done.stderr
    admin = json.loads(plane.kubeconfig.read_text())["users"][0]["user"]
    assert_refused(status(admin | {"as": "ana"}), "forbidden", "ana")


def test_in_a_pod_it_uses_the_service_account(plane, token, tmp_path):
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    mount = "mount -t tmpfs tmpfs /var/run"
    if subprocess.run([*unshare, *mount.split()], capture_output=True, check=False).returncode:
        pytest.skip("unshare is not allowed")
    folder = tmp_path / "secrets/kubernetes.io/serviceaccount"
    folder.mkdir(parents=True)
    (folder / "token").write_text(token)
    (folder / "ca.crt").write_bytes(plane.authority.certificate.read_bytes())
    service = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}
    done = subprocess.run(
        [*unshare, "sh", "-c", f'{mount} && cp -r secrets /var/run/ && exec "$0" status', BINARY],
        cwd=tmp_path,
        env=environment(tmp_path, **service),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert_reads(done)
