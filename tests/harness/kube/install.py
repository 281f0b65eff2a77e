"""Installs the chart, and runs its scheduler's pod with only the ports and paths changed."""

import json
import socket
import subprocess
import sys
from contextlib import suppress

import yaml

from harness.kube.api import UNREACHABLE, ApiError, eventually
from harness.kube.objects import gpu, pod
from harness.kube.programs import Daemon, free_port, program
from harness.plain_http import request
from harness.server import BINARY, ROOT, Metrics

CHART = ROOT / "deploy/helm/rateio"
NAMESPACE = "rateio-system"
ACCOUNT = "rateio-scheduler"

_UNSHARE = ["unshare", "--user", "--map-root-user", "--uts"]
_RENAME = """import os, socket, sys
socket.sethostname(sys.argv[1])
os.execv(sys.argv[2], sys.argv[2:])"""


def can_rename_host():
    return subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode == 0


class Release:
    """`helm install`, with no pods of its own, and a webhook that is sought on loopback."""

    def __init__(self, plane, **values):
        self.plane = plane
        self.webhook_port = free_port()
        self._values = values
        self.install()

    def _helm(self, verb, *options, **scheduler):
        values = {"scheduler": {}, "webhook": {}, **self._values}
        values["scheduler"] = {"replicas": 0, **values["scheduler"], **scheduler}
        values["webhook"] = {"url": f"https://127.0.0.1:{self.webhook_port}", **values["webhook"]}
        options = ["--namespace", NAMESPACE, "--values", "-", *options]
        return self.plane.helm(verb, "rateio", CHART, *options, stdin=values).stdout

    def install(self):
        self._helm("upgrade", "--install", "--create-namespace")

        def has_tenants():
            with suppress(ApiError):
                return self.plane.api.list("tenants") is not None

        eventually(has_tenants, "the Tenant resource")

    def uninstall(self):
        self.plane.helm("uninstall", "rateio", "--namespace", NAMESPACE)

    def render(self, **scheduler):
        """Its objects by kind and name, with those values under `scheduler`."""
        text = self._helm("template", **scheduler)
        items = filter(None, yaml.load_all(text, yaml.CSafeLoader))
        return {(item["kind"], item["metadata"]["name"]): item for item in items}


class Replica:
    """`rateio scheduler` and its kube-scheduler, under the chart's ServiceAccount. `values` go
    under the chart's `scheduler`. A second replica needs a `host` name, and `can_rename_host()`.
    Unless it `is_whole`, its kube-scheduler waits to be started."""

    def __init__(self, release, folder, host=None, is_whole=True, **values):
        self._release = release
        self._api = release.plane.api
        self._folder = folder
        self.host = host or socket.gethostname()
        self.webhook_port = free_port() if host else release.webhook_port
        self._extender = f"127.0.0.1:{free_port()}"
        self.metrics_port = free_port()
        self.kubeconfig = release.plane.kubeconfig_of(NAMESPACE, ACCOUNT)
        commands = self._prepare(values)
        under = [*_UNSHARE, sys.executable, "-c", _RENAME, host] if host else []
        stock = [program("kube-scheduler"), *commands["kube-scheduler"], "--secure-port=0"]
        own = [BINARY, *commands["rateio"], f"--kubeconfig={self.kubeconfig}"]
        self.rateio = Daemon(folder, "rateio", [*under, *own])
        self.kube_scheduler = Daemon(folder, "kube-scheduler", [*under, *stock], start=is_whole)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.rateio.kill()
        self.kube_scheduler.kill()
        # So that the next need not wait for it to run out.
        if self._holds_lease():
            self._api.delete("leases", "rateio", NAMESPACE)

    def _relocate(self, text):
        for old, new in {
            "/etc/rateio": str(self._folder),
            "127.0.0.1:8480": self._extender,
            "0.0.0.0:8443": f"127.0.0.1:{self.webhook_port}",
            "0.0.0.0:8402": f"127.0.0.1:{self.metrics_port}",
        }.items():
            text = text.replace(old, new)
        assert "0.0.0.0" not in text
        return text

    def _prepare(self, values):
        """Writes the config files, and returns each container's arguments."""
        self.values = values
        rendered = self._release.render(**values)
        files = rendered["ConfigMap", "rateio-scheduler"]["data"]
        stock = yaml.safe_load(self._relocate(files["kube-scheduler.yaml"]))
        stock["clientConnection"]["kubeconfig"] = str(self.kubeconfig)
        (self._folder / "kube-scheduler.yaml").write_text(json.dumps(stock))
        (self._folder / "rateio.yaml").write_text(files["rateio.yaml"])
        spec = rendered["Deployment", "rateio-scheduler"]["spec"]["template"]["spec"]
        return {each["name"]: [*map(self._relocate, each["args"])] for each in spec["containers"]}

    def _holds_lease(self):
        lease = self._api.get("leases", "rateio", NAMESPACE)
        return lease and lease["spec"].get("holderIdentity", "").startswith(f"{self.host}_")

    def restart(self, **config):
        """Kills `rateio scheduler` if it runs, and starts it with that config file, if any."""
        self.rateio.kill()
        if config:
            self._prepare(self.values | {"config": config})
        self.rateio.start()

    def get(self, path):
        """From its metrics port. None while it does not listen."""
        with suppress(*UNREACHABLE):
            return request(self.metrics_port, "GET", path)

    def metrics(self):
        return Metrics(self.get("/metrics").body.decode())

    def wait_until(self, condition, what):
        """Meanwhile it restarts a kube-scheduler that has lost its Lease, as a kubelet would."""

        def holds():
            assert self.rateio.is_running, self.rateio.log[-4000:]
            if self.kube_scheduler.process and not self.kube_scheduler.is_running:
                assert "lost" in self.kube_scheduler.log, self.kube_scheduler.log[-4000:]
                self.kube_scheduler.start()
            return condition()

        return eventually(holds, what)

    def wait_until_ready(self):
        """Its webhook answers."""
        self.wait_until(lambda: (reply := self.get("/readyz")) and reply.status == 200, "readiness")

    def wait_until_admitting(self, namespace):
        """The API server calls its webhook, and trusts it."""

        def admits():
            try:
                probe = self._api.create(pod(namespace, "probe", gpu(compute=1)), dryRun="All")
            except ApiError as error:
                return "denied the request" in error.message and "webhook" in error.message
            return "schedulingGates" in probe["spec"]

        self.wait_until_ready()
        self.wait_until(admits, "the webhook to admit a pod")

    def wait_until_leading(self):
        self.wait_until_ready()
        self.wait_until(lambda: self.metrics().total("rateio_cluster_leader") == 1, "it to lead")
