"""The agent in namespaces and a cgroup of its own, as in its pod. MPS daemons must leave them."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness.kube import objects
from harness.kube.cluster import add_namespace
from harness.kube.control_plane import ControlPlane
from harness.kube.gpu_node import MPS_VARIABLES, STAND_INS, GpuNode

CGROUPS = Path("/sys/fs/cgroup")
# It has the node's root at /run/host, with a /dev that it may write, and not the driver's files.
CONTAINER = """set -e
echo $$ > "$1/cgroup.procs"
mkdir -p /run/host
mount --rbind / /run/host
mount -t tmpfs tmpfs /run/host/dev
mount -t tmpfs tmpfs "$2"
shift 2
exec "$@"
"""


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("bare"), controllers=None, scheduler=False) as bare:
        add_namespace(bare.api, "rateio-system")
        bare.kubectl("create", "serviceaccount", "rateio-agent", "--namespace=rateio-system")
        rights = ["--clusterrole=cluster-admin", "--serviceaccount=rateio-system:rateio-agent"]
        bare.kubectl("create", "clusterrolebinding", "agent", *rights)
        yield bare


def make_file_system(root):
    """As the GPU Operator's driver container has: its programs run only with this as their root."""
    program = STAND_INS / "nvidia-cuda-mps-control"
    for name in ["dev/shm", "tmp", "usr/bin", "usr/lib64"]:
        (root / name).mkdir(parents=True)
    shutil.copy(program, root / "usr/bin")
    shutil.copy(STAND_INS / "libnvidia-ml.so.1", root / "usr/lib64")
    listed = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    for library in re.findall(r"(/\S+) \(0x", listed):
        copy = root / (library[1:] if "/ld-" in library else f"usr/lib64/{Path(library).name}")
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(library, copy)


@pytest.mark.parametrize("layout", ["folder", "file-system"])
def test_an_mps_daemon_outlives_the_agents_container(plane, layout):
    group = (CGROUPS if (CGROUPS / "cgroup.controllers").exists() else CGROUPS / "pids") / layout
    group.mkdir()
    with GpuNode(plane, layout, [{}]) as node:
        card, driver = node.machine.uuids[0], node.machine.driver
        if layout == "file-system":
            make_file_system(driver)
        under = ["unshare", "--mount", "--ipc", "--uts", "sh", "-c", CONTAINER, "sh", group, driver]
        space = add_namespace(plane.api, layout)
        grant = {"uuid": card, "isolation": "mps", "mib": 100, "percent": 0}
        containers = [objects.container(env=MPS_VARIABLES)]
        pod = objects.pod(
            space, "a", containers=containers, nodeName=node.name, schedulerName="rateio"
        )
        pod["metadata"]["annotations"][objects.CARDS] = json.dumps({"main": [grant]})
        plane.api.create(pod)

        node.start(under=under, host_root="/run/host", proc="/proc")
        container = node.kubelet.run(space, "a")
        made = os.stat(f"/proc/{node.agent.process.pid}/root/run/host/dev/nvidia0")
        assert made.st_rdev == os.makedev(195, 0)
        assert (driver / "dev/nvidia0").is_char_device() == (layout == "file-system")
        pid = node.mps_pid(card)
        daemon = Path(f"/proc/{pid}")
        assert (daemon / "ns/ipc").readlink() == Path("/proc/1/ns/ipc").readlink()
        assert (daemon / "root/dev/shm").samefile(container.source("/dev/shm"))
        assert (daemon / "root").samefile(driver if layout == "file-system" else "/")

        # As a runtime ends a container.
        for member in (group / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                os.kill(int(member), signal.SIGKILL)
        node.agent.kill()
        node.start(under=under, host_root="/run/host", proc="/proc")
        node.wait_for_metric("rateio_node_card_mps_up", 1)
        assert (node.mps_pid(card), len(node.mps_log(card))) == (pid, 1)

        plane.api.delete("pods", "a", space, gracePeriodSeconds=0)
        node.wait(lambda: node.machine.compute_mode(card) == 0, "the daemon to be stopped")
        assert node.mps_log(card)[-1] == "quit"
