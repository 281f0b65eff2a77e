"""Rateio from the chart, on a real kubelet and containerd with stand-in cards.

This containerd has no CDI, so cards reach a container by its variables and mounts.
"""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.kube import objects
from harness.kube.api import eventually
from harness.kube.cluster import Cluster
from harness.kube.control_plane import ControlPlane
from harness.kube.kubelet_sockets import other_plugin
from harness.kube.objects import CARDS, annotation, gpu
from harness.kube.real_install import Installation
from harness.kube.real_node import IMAGE, KUBELET, RealNode

LAB = "lab"
MIB = 1 << 20
L4 = {"name": "NVIDIA+L4", "total": 23034, "reserved": 0, "cc": "8.9"}
# The stand-in daemon's pipes hold this file.
PID_FILE = "nvidia-cuda-mps-control.pid"
REPORT = """env
for file in $CUDA_MPS_PIPE_DIRECTORY/*.pid; do read daemon <$file; done 2>&-
echo DAEMON=$daemon
echo PIPES=$(ls $CUDA_MPS_PIPE_DIRECTORY)
echo SHM=$(ls /dev/shm)
echo REPORTED=yes"""


def container(name="main", limits=(), ends=False):
    """It prints what it was given."""
    script = REPORT if ends else f"{REPORT}\ntrap exit TERM; sleep 3600 & wait"
    return objects.container(limits, name, image=IMAGE, command=["sh", "-c", script])


def pod(name, limits=(), *, isolation=None, model="L4", **spec):
    wishes = {"rateio.dev/isolation": isolation, "rateio.dev/gpu-model": model}
    spec = {"containers": [container(limits=limits)], **spec}
    return objects.pod(
        LAB,
        name,
        annotations={key: value for key, value in wishes.items() if value},
        hostNetwork=True,
        dnsPolicy="Default",
        terminationGracePeriodSeconds=1,
        **spec,
    )


def card_of(running, name="main"):
    (grant,) = annotation(running, CARDS)[name]
    return grant["uuid"]


def daemon_of(card):
    return int(Path(f"/run/rateio/mps/{card}/pipe/{PID_FILE}").read_text())


@dataclass
class Site:
    cluster: Cluster
    node: RealNode
    rateio: Installation

    def get(self, name):
        return self.cluster.api.get("pods", name, LAB)

    def run(self, *pods):
        """All at once. Returns them once they run."""
        self.cluster.create_at_once(pods)
        return [self.cluster.wait_until_running(LAB, each["metadata"]["name"]) for each in pods]

    def seen_by(self, running, name="main", restart=0):
        """What a container has printed, by variable."""

        def report():
            lines = self.node.output(running, name, restart)
            return "REPORTED=yes" in lines and dict(line.split("=", 1) for line in lines)

        return eventually(report, f"the report of {name}")

    def wake(self, name):
        """A change to a pod has the kubelet try again now, rather than in 10 s."""
        self.cluster.api.patch("pods", name, LAB, metadata={"annotations": {"woken": "yes"}})


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folders = [tmp_path_factory.mktemp(name) for name in ["plane", "node", "scheduler"]]
    with (
        ControlPlane(folders[0], controllers="*") as plane,
        RealNode(plane, folders[1]) as node,
        Installation(plane, node, folders[2], [L4, L4, {"mig": "on"}]) as rateio,
    ):
        cluster = Cluster(plane, None, None)
        cluster.namespace(LAB)
        rateio.install()
        yield Site(cluster, node, rateio)


@pytest.fixture
def site(installed):
    """With every card free."""
    yield installed
    # Shown only for a test that failed.
    print(installed.rateio.logs())
    api = installed.cluster.api
    for each in api.list("pods", LAB):
        print(each["metadata"]["name"], each["status"])
    api.delete("pods", None, LAB)
    eventually(lambda: not api.list("pods", LAB), "the pods to end")


def test_pods_started_together_each_see_their_own_limits_and_cards(site):
    sizes = {"a": (14000, 30), "b": (15000, 60), "c": (3000, 10), "d": (4000, 20)}
    pods = [
        pod(name, gpu(1, f"{mib}Mi", percent), isolation="mps")
        for name, (mib, percent) in sizes.items()
    ]
    running = site.run(*pods)
    assert card_of(running[0]) != card_of(running[1])
    for each, (mib, percent) in zip(running, sizes.values(), strict=True):
        own = {
            "NVIDIA_VISIBLE_DEVICES": card_of(each),
            "RATEIO_GPU_MEMORY_MIB": str(mib),
            "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"0={mib}M",
            "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(percent),
            "DAEMON": str(daemon_of(card_of(each))),
        }
        assert own.items() <= site.seen_by(each).items()


def test_each_container_of_a_pod_sees_its_own_and_an_init_container_the_next_ones(site):
    (running,) = site.run(
        pod(
            "several",
            isolation="mps",
            initContainers=[container("init", gpu(1, "1000Mi"), ends=True)],
            containers=[
                container("left", gpu(1, "14000Mi")),
                container("right", gpu(1, "15000Mi")),
                container("plain"),
            ],
        )
    )
    assert card_of(running, "left") != card_of(running, "right")
    for name, mib in {"init": 14000, "left": 14000, "right": 15000}.items():
        part = "left" if name == "init" else name
        seen = site.seen_by(running, name)
        assert seen["NVIDIA_VISIBLE_DEVICES"] == card_of(running, part)
        assert seen["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == f"0={mib}M"
        assert seen["DAEMON"] == str(daemon_of(card_of(running, part)))
    plain = site.seen_by(running, "plain")
    assert plain["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "CUDA_MPS_PIPE_DIRECTORY" not in plain


def test_a_mig_pod_gets_the_instance_that_was_cut_for_it(site):
    machine = site.rateio.machine
    running = site.run(
        pod("by-size", gpu(1, "30Gi"), isolation="mig", model=None),
        pod("by-name", {"nvidia.com/mig-1g.10gb": "1"}, model=None),
    )
    for each in running:
        (grant,) = annotation(each, CARDS)["main"]
        seen = site.seen_by(each)
        assert seen["NVIDIA_VISIBLE_DEVICES"] == machine.instances()[grant["mig"]["start"]]
        assert seen["NVIDIA_VISIBLE_DEVICES"].startswith("MIG-")
        assert seen["PIPES"] == ""
    assert len(list(Path("/dev/nvidia-caps").iterdir())) == 4


def test_an_mps_client_waits_for_its_daemon_and_alone_shares_its_memory(site):
    broken = site.rateio.machine.driver / "mps-broken"
    eventually(lambda: not list(Path("/run/rateio/mps").glob("*/pipe")), "idle daemons to stop")
    broken.touch()
    try:
        site.cluster.api.create(pod("client", gpu(1, "4Gi"), isolation="mps"))
        site.cluster.wait_for_event(LAB, "client", "Failed", "the MPS daemon of card")
        waiting = site.get("client")
        assert waiting["status"]["phase"] == "Pending"
        assert site.node.output(waiting) == []
        Path(f"/run/rateio/mps/{card_of(waiting)}/shm/the-daemons").touch()
    finally:
        broken.unlink()
    site.wake("client")
    (whole,) = site.run(pod("whole", gpu()))
    client = site.seen_by(site.cluster.wait_until_running(LAB, "client"))
    daemon = daemon_of(card_of(waiting))
    assert (client["DAEMON"], client["SHM"]) == (str(daemon), "the-daemons")
    assert Path(f"/proc/{daemon}/root/dev/shm/the-daemons").exists()

    assert site.seen_by(whole)["PIPES"] == ""
    # Its /dev/shm is still that of its pod's sandbox.
    Path(f"/proc/{site.node.pid(whole)}/root/dev/shm/its-own").touch()
    assert list(Path("/run/containerd").glob("*/sandboxes/*/shm/its-own"))


def test_after_a_kubelet_restart_pods_run_on_and_containers_start_with_their_cards(site):
    (before,) = site.run(pod("before", gpu(1, "14000Mi"), isolation="mps"))
    first = site.seen_by(before)
    pid = site.node.pid(before)
    agent = site.rateio.agent()

    def registrations():
        return sum("registered" in line for line in site.node.output(agent, "agent"))

    earlier = registrations()
    site.node.restart_kubelet()
    eventually(lambda: registrations() > earlier, "the plugin to register again")
    (after,) = site.run(pod("after", gpu(1, "15000Mi"), isolation="mps"))
    assert site.seen_by(after)["DAEMON"] == str(daemon_of(card_of(after))) != first["DAEMON"]
    assert site.node.pid(before) == pid

    os.kill(pid, signal.SIGKILL)
    assert site.seen_by(before, restart=1) == first


def test_a_containers_process_is_attributed_to_its_pod_by_its_cgroup(site):
    machine = site.rateio.machine
    running = site.run(*(pod(name, gpu(1, "4Gi"), isolation="time-slice") for name in "ab"))
    pids = [site.node.pid(each) for each in running]
    for each, pid, used in zip(running, pids, [1000, 2000], strict=True):
        machine.start(pid, on=card_of(each), cgroup=None, used=used)
    machine.start(os.getpid(), on=card_of(running[0]), cgroup=None, used=500)

    def measured():
        metrics = site.rateio.metrics()
        used = metrics.samples("rateio_pod_gpu_memory_used_bytes", namespace=LAB, container="main")
        foreign = metrics.total("rateio_node_card_foreign_processes")
        return {each.labels["pod"]: each.value / MIB for each in used}, foreign

    try:
        eventually(lambda: measured() == ({"a": 1000, "b": 2000}, 1), "each pod's own use")
    finally:
        for pid in [*pids, os.getpid()]:
            machine.end(pid)


def test_the_agent_refuses_the_node_while_another_plugin_serves_its_cards(site):
    (running,) = site.run(pod("ours", gpu(1, "4Gi")))
    pid = site.node.pid(running)
    # Neither name gives it away, so it is the kubelet that has to tell of its devices.
    with other_plugin(KUBELET, "example.com/card", site.rateio.machine.uuids):
        refusal = eventually(lambda: site.rateio.inventory()["refusal"], "the agent's refusal")
        assert "has registered example.com/card" in refusal
        site.cluster.api.create(pod("held", gpu(1, "4Gi")))
        site.cluster.wait_for_event(LAB, "held", "Waiting")
        assert "nodeName" not in site.get("held")["spec"]
    site.cluster.wait_until_running(LAB, "held")
    assert site.node.pid(running) == pid


def test_helm_uninstall_leaves_running_pods_running_with_their_cards(site):
    crashing, *running = site.run(
        pod("crashing", gpu(1, "4Gi"), isolation="mps"),
        pod("client", gpu(1, "4Gi"), isolation="mps"),
        pod("whole", gpu()),
        pod("cut", gpu(1, "8Gi"), isolation="mig", model=None),
    )
    card = card_of(running[0])

    def state():
        pods = [site.get(each["metadata"]["name"]) for each in running]
        assert {each["status"]["phase"] for each in pods} == {"Running"}
        daemon = daemon_of(card)
        assert "zombie" not in Path(f"/proc/{daemon}/status").read_text()
        return [*map(site.node.pid, pods)], daemon, site.rateio.machine.instances()

    before = state()
    assert all(before[0])
    site.rateio.uninstall()
    site.node.wait_for_slots(0)
    assert not (KUBELET / "device-plugins/rateio.sock").exists()
    assert state() == before

    site.node.restart_kubelet()
    # With no webhook left to call, other pods start as ever.
    site.run(pod("ordinary", model=None))
    assert state() == before
    # This kubelet has heard of no plugin, and so asks none before it starts a container.
    os.kill(site.node.pid(crashing), signal.SIGKILL)
    site.cluster.wait_for_event(LAB, "crashing", "Failed", "/run/rateio/slots")

    site.rateio.install()
    (later,) = site.run(pod("later", gpu(1, "4Gi"), isolation="mps"))
    site.wake("crashing")
    assert site.seen_by(later)["DAEMON"] == str(daemon_of(card))
    eventually(lambda: site.node.pid(site.get("crashing")), "the container to start again")
    assert state() == before
