"""The chart on a real node of stand-in cards. Its agent runs as the DaemonSet's own pod."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness.kube import objects
from harness.kube.api import eventually
from harness.kube.gpu_node import Machine
from harness.kube.install import NAMESPACE, Release, Replica
from harness.kube.real_node import NAME
from harness.plain_http import request
from harness.server import BINARY, Metrics

_IMAGE = {"repository": "localhost/rateio", "tag": "test"}
_METRICS_PORT = 8403
# No node has this label, which keeps the agent away until its pod has been adapted.
_HOLD = "example.com/adapted"


def _plug_in(cards):
    # Where the GPU Operator puts the driver, and so where the agent looks first.
    folder = Path("/run/nvidia")
    folder.mkdir()
    machine = Machine(folder, cards)
    (machine.proc / "devices").write_text("Character devices:\n195 nvidia\n511 nvidia-caps\n")
    for name in ["driver", "devices"]:
        subprocess.run(["mount", "--bind", machine.proc / name, f"/proc/{name}"], check=True)
    return machine


class Installation:
    """The scheduler's two programs run outside the node, whose pods have no network to share."""

    def __init__(self, plane, node, folder, cards):
        self._plane = plane
        self._api = plane.api
        self._node = node
        self._folder = folder
        self._stack = ExitStack()
        self.machine = _plug_in(cards)
        self.slots = objects.SLOTS_PER_CARD * len(cards)
        # The image is only links into the node's root, which the agent's pod has at /host.
        libraries = ["/lib", "/lib64", "/usr", os.environ["RATEIO_PREFIX"]]
        links = {path[1:]: f"/host{path}" for path in libraries} | {"bin/rateio": f"/host{BINARY}"}
        name = "{repository}:{tag}".format(**_IMAGE)
        node.add_image(name, {}, links, STAND_IN_MACHINE=f"/host{self.machine.file}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def install(self):
        """Returns once the node takes pods."""
        agent = {"interval": "200ms", "nodeSelector": {_HOLD: "true"}}
        self._release = Release(self._plane, image=_IMAGE, agent=agent)
        self._adapt_agent()
        self.scheduler = self._stack.enter_context(Replica(self._release, self._folder))
        self._node.wait_until_ready()
        self._api.patch("nodes", NAME, metadata={"labels": {objects.SHARE: "true"}})
        self.wait_until_serving()
        self.scheduler.wait_until_leading()

    def _adapt_agent(self):
        """This node has no pod network and no Services, and only its own /proc shows a driver."""
        template = self._api.get("daemonsets", "rateio-agent", NAMESPACE)["spec"]["template"]
        template["spec"] |= {"hostNetwork": True, "dnsPolicy": "Default"}
        template["spec"]["nodeSelector"][_HOLD] = None
        (agent,) = template["spec"]["containers"]
        agent["args"].append("--proc=/host/proc")
        agent["env"] += [
            {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
            {"name": "KUBERNETES_SERVICE_PORT", "value": str(self._plane.port)},
        ]
        self._api.patch("daemonsets", "rateio-agent", NAMESPACE, spec={"template": template})

    def uninstall(self):
        """Returns once the agent's pod has gone, and the scheduler has had its SIGTERM."""
        self._release.uninstall()
        assert self.scheduler.rateio.stop() == 0
        self._stack.close()
        eventually(lambda: not self._api.list("pods", NAMESPACE), "the agent's pod to go")

    def agent(self):
        (pod,) = self._api.list("pods", NAMESPACE)
        return pod

    def logs(self):
        pods = self._api.list("pods", NAMESPACE)
        lines = [line for pod in pods for line in self._node.output(pod, "agent")]
        return "\n".join(["The agent:", *lines, "The scheduler:", self.scheduler.rateio.log])

    def inventory(self):
        return objects.annotation(self._node.get(), objects.INVENTORY)

    def wait_until_serving(self):
        eventually(lambda: (now := self.inventory()) and not now["refusal"], "the agent to serve")
        self._node.wait_for_slots(self.slots)

    def metrics(self):
        """The agent's."""
        return Metrics(request(_METRICS_PORT, "GET", "/metrics").body.decode())
