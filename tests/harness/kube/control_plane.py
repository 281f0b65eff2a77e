"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, as a cluster runs them."""

import json
import secrets
import subprocess
from contextlib import ExitStack, suppress

from harness.certificates import issue, openssl
from harness.kube.api import UNREACHABLE, Api, ApiError, eventually, path
from harness.kube.programs import Daemon, environment, free_port, program
from harness.waiting import PATIENCE

# The first would taint nodes that send no heartbeats, and the second would put the chart's agent
# on each of them.
WITHOUT_REAL_NODES = "*,-node-lifecycle-controller,-daemonset-controller"


def flags(**values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class ControlPlane:
    """Listens only on loopback. `controllers` is kube-controller-manager's list, or None to go
    without it; `scheduler` is whether the cluster's own kube-scheduler runs."""

    def __init__(self, folder, controllers=WITHOUT_REAL_NODES, scheduler=True):
        self.folder = folder
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = issue(folder, "authority", authority=True)
        self._token = secrets.token_hex(16)
        self.api = self.api_with(self._token)
        self.kubeconfig = self.write_kubeconfig("admin", token=self._token)
        with ExitStack() as stack:
            self._stack = stack
            self._stack.callback(self.api.close)
            self._start_api_server(self._start_etcd())
            if controllers:
                self._start_controllers(controllers)
            if scheduler:
                options = flags(kubeconfig=self.kubeconfig, leader_elect="false", secure_port=0)
                self._start("kube-scheduler", options)
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start(self, name, options):
        return self._stack.enter_context(Daemon(self.folder, name, [program(name), *options]))

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        options = flags(
            data_dir=self.folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
            # It is the only member, and is never restarted.
            heartbeat_interval=20,
            election_timeout=100,
            unsafe_no_fsync="true",
        )
        self.etcd = self._start("etcd", options)
        self.etcd.wait_for_log("ready to serve client requests")
        return clients

    def _start_api_server(self, etcd):
        own = issue(self.folder, "kube-apiserver", self.authority)
        openssl(
            "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.folder / "sa.key"
        )
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        options = flags(
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            tls_cert_file=own.certificate,
            tls_private_key_file=own.key,
            client_ca_file=self.authority.certificate,
            token_auth_file="tokens.csv",
            authorization_mode="Node,RBAC",
            service_account_key_file="sa.key",
            service_account_signing_key_file="sa.key",
            service_account_issuer=self.url,
            service_cluster_ip_range="10.96.0.0/24",
            allow_privileged="true",
            # A webhook behind a Service is then sought at its endpoints, of which there are none,
            # and its cluster address is never dialled.
            enable_aggregator_routing="true",
        )
        self.api_server = self._start("kube-apiserver", options)
        self.wait_until_ready()

    def _start_controllers(self, controllers):
        options = flags(
            kubeconfig=self.kubeconfig,
            controllers=controllers,
            leader_elect="false",
            secure_port=0,
            root_ca_file=self.authority.certificate,
            service_account_private_key_file="sa.key",
            flex_volume_plugin_dir=self.folder / "volume-plugins",
            kube_api_qps=500,
            kube_api_burst=500,
        )
        self._start("kube-controller-manager", options)

    def wait_until_ready(self):
        def is_ready():
            assert self.api_server.is_running, self.api_server.log[-4000:]
            with suppress(ApiError, *UNREACHABLE):
                return self.api.call("GET", "/readyz") == "ok"

        eventually(is_ready, "the API server")

    def api_with(self, token):
        return Api(self.port, self.authority.trust(), token)

    def token_of(self, namespace, account, **spec):
        """`spec` is a TokenRequest's, such as `boundObjectRef`."""
        where = path("serviceaccounts", f"{account}/token", namespace)
        return self.api.call("POST", where, {"spec": spec})["status"]["token"]

    def write_kubeconfig(self, name, namespace="default", **user):
        cluster = {"server": self.url, "certificate-authority": str(self.authority.certificate)}
        context = {"cluster": "test", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        file = self.folder / f"{name}.kubeconfig"
        file.write_text(json.dumps(config, indent=2))
        return file

    def kubeconfig_of(self, namespace, account):
        """With only the rights of that ServiceAccount."""
        token = self.token_of(namespace, account)
        return self.write_kubeconfig(f"{namespace}-{account}", namespace, token=token)

    def _run(self, name, arguments, stdin, check):
        done = subprocess.run(
            [program(name), *map(str, arguments)],
            env=environment(self.folder, KUBECONFIG=str(self.kubeconfig)),
            input=stdin if isinstance(stdin, str) else json.dumps(stdin),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def kubectl(self, *arguments, stdin="", check=True):
        """Returns the ended process. `stdin` is text or an object."""
        return self._run("kubectl", arguments, stdin, check)

    def helm(self, *arguments, stdin="", check=True):
        return self._run("helm", arguments, stdin, check)
