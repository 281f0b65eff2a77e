"""A machine of stand-in cards, and `rateio agent` on it under the chart's ServiceAccount."""

import json
import os
import re
import shutil
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.kube import objects
from harness.kube.api import eventually
from harness.kube.cluster import add_node
from harness.kube.install import NAMESPACE
from harness.kube.kubelet_sockets import FakeKubelet
from harness.kube.programs import Daemon
from harness.plain_http import request
from harness.server import BINARY, ROOT, Metrics

STAND_INS = ROOT / "build/release/tests/stand_ins"
H100 = {"name": "NVIDIA+H100+80GB+HBM3", "total": 81559, "reserved": 479, "used": 0, "cc": "9.0"}
# As the webhook gives them to a pod's first container.
MPS_VARIABLES = [
    {
        "name": f"CUDA_MPS_{name}",
        "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['rateio.dev/env-0-{key}']"}},
    }
    for name, key in [
        ("PINNED_DEVICE_MEM_LIMIT", "mps-memory"),
        ("ACTIVE_THREAD_PERCENTAGE", "mps-compute"),
    ]
]


def _lines(items):
    return "".join(" ".join(f"{k}={v}" for k, v in item.items()) + "\n" for item in items)


class Machine:
    """Its driver and its /proc, in `folder`. tests/stand_ins/nvml_machine.h lists the keys."""

    def __init__(self, folder, cards):
        self.file = folder / "machine"
        self.state = folder / "machine.state"
        self.driver = folder / "driver"
        self.proc = folder / "proc"
        self.cards = [
            {"uuid": f"GPU-{index:08x}-0000", "minor": index, "busy": 0, **H100, **card}
            for index, card in enumerate(cards)
        ]
        self.uuids = [card["uuid"] for card in self.cards]
        self._others = {}
        self.driver.mkdir()
        for name in ["libnvidia-ml.so.1", "nvidia-cuda-mps-control"]:
            (self.driver / name).symlink_to(STAND_INS / name)
        rights = [f"gpu{card}/gi{gi}" for card in range(len(cards)) for gi in range(15)]
        (self.proc / "driver/nvidia-caps").mkdir(parents=True)
        (self.proc / "driver/nvidia-caps/mig-minors").write_text(
            "".join(
                f"{right}/access {3 + 9 * index}\n{right}/ci0/access {4 + 9 * index}\n"
                for index, right in enumerate(rights)
            )
        )
        self._show()

    def _show(self):
        draft = self.file.with_suffix(".draft")
        draft.write_text(_lines([*self.cards, *self._others.values()]))
        draft.replace(self.file)

    def change(self, index, **keys):
        """None takes a key away."""
        self.cards[index] = {k: v for k, v in (self.cards[index] | keys).items() if v is not None}
        self._show()

    def start(self, pid, on, cgroup="/system.slice/a.service", command="python", **keys):
        """With no cgroup, /proc does not show it."""
        if cgroup:
            (self.proc / str(pid)).mkdir(exist_ok=True)
            (self.proc / f"{pid}/comm").write_text(f"{command}\n")
            (self.proc / f"{pid}/cgroup").write_text(f"0::{cgroup}\n")
        self._others[pid] = {"pid": pid, "on": on, **keys}
        self._show()

    def end(self, pid):
        del self._others[pid]
        self._show()

    def fault(self, on, xid):
        self._others[object()] = {"xid": xid, "on": on}
        self._show()

    def _state(self):
        lines = self.state.read_text().splitlines() if self.state.exists() else []
        return [dict(word.split("=") for word in line.split()) for line in lines]

    def instances(self):
        """The UUID of each GPU instance, or None, by its start."""
        return {int(line["start"]): line.get("uuid") for line in self._state() if "gi" in line}

    def compute_mode(self, card):
        own = [line for line in self._state() if line["card"] == card and "compute" in line]
        return int(own[0]["compute"]) if own else 0


class GpuNode:
    """A Node, its machine, its kubelet's sockets and its agent, which `start` starts."""

    def __init__(self, plane, name, cards, share=True, labels=()):
        self.api = plane.api
        self.name = name
        self._stack = ExitStack()
        # Sockets need shorter paths than pytest's.
        self.folder = Path(tempfile.mkdtemp(prefix="node-"))
        self._stack.callback(shutil.rmtree, self.folder)
        self.run = self.folder / "run"
        self.machine = Machine(self.folder, cards)
        self.kubelet = self._stack.enter_context(FakeKubelet(self.folder / "kubelet"))
        node = objects.node(name, cards, share=share, labels=labels)
        del node["metadata"]["annotations"]
        add_node(self.api, node)
        bound = {"apiVersion": "v1", "kind": "Node", "name": name}
        self.token = plane.token_of(NAMESPACE, "rateio-agent", boundObjectRef=bound)
        self._kubeconfig = plane.write_kubeconfig(f"agent-{name}", token=self.token)
        self.agent = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.agent:
            self.agent.kill()
            # Shown only for a test that failed.
            print(self.agent.log)
        for card in self.machine.uuids:
            with suppress(FileNotFoundError, ProcessLookupError):
                os.kill(self.mps_pid(card), signal.SIGKILL)
        self._stack.close()

    def start(self, *flags, under=(), **options):
        """`options` replace the flags that it has by default. Returns once the agent is ready."""
        options = {
            "node": self.name,
            "kubeconfig": self._kubeconfig,
            "metrics": "127.0.0.1:0",
            "kubelet_dir": self.kubelet.folder,
            "run_dir": self.run,
            "driver_root": self.machine.driver,
            "proc": self.machine.proc,
            "interval": "100ms",
        } | options
        own = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        command = [*under, BINARY, "agent", *own, *flags]
        variables = {"STAND_IN_MACHINE": str(self.machine.file)}
        self.agent = Daemon(self.folder, "agent", command, variables)
        port = self.wait(lambda: re.search(r"metrics on .*:(\d+)", self.agent.log), "its port")
        self._port = int(port[1])
        self.wait(lambda: self.get("/readyz").status == 200, "readiness")
        return self

    def wait(self, condition, what):
        def holds():
            assert self.agent.is_running, self.agent.log[-4000:]
            return condition()

        return eventually(holds, what)

    def get(self, path):
        return request(self._port, "GET", path)

    def metrics(self):
        return Metrics(self.get("/metrics").body.decode())

    def wait_for_metric(self, name, value, **labels):
        def values():
            return [sample.value for sample in self.metrics().samples(name, **labels)]

        self.wait(lambda: values() == [value], f"{name}{labels} to be {value}")

    def settle(self):
        """Returns once the agent has twice looked at all that was so before the call."""
        for _ in range(3):
            watts = self.machine.cards[0].get("milliwatts", 0) // 1000 + 1
            self.machine.change(0, milliwatts=watts * 1000)
            self.wait_for_metric("rateio_node_card_power_watts", watts, uuid=self.machine.uuids[0])

    @property
    def metadata(self):
        return self.api.get("nodes", self.name)["metadata"]

    def label(self, labels):
        self.api.patch("nodes", self.name, metadata={"labels": labels})

    def inventory(self, condition=bool):
        """Waits until there is one that meets the condition."""
        seen = []

        def met():
            seen[:] = [objects.annotation({"metadata": self.metadata}, objects.INVENTORY)]
            return seen[0] and condition(seen[0]) and seen[0]

        try:
            return self.wait(met, "the inventory")
        except AssertionError as error:
            error.add_note(f"it is {seen}")
            raise

    def want(self, *instances):
        annotations = {objects.MIG_WANTED: json.dumps(instances)}
        self.api.patch("nodes", self.name, metadata={"annotations": annotations})

    def mps_pid(self, card):
        return int((self.run / f"mps/{card}/pipe/nvidia-cuda-mps-control.pid").read_text())

    def mps_log(self, card):
        return (self.run / f"mps/{card}/log/control.log").read_text().splitlines()
