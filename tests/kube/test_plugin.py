"""The agent's device plugin, against a fake kubelet. tests/node has a real one, but no CDI."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness.kube.gpu_node import GpuNode
from harness.kube.kubelet_sockets import RESOURCE, StartError
from harness.kube.objects import CARDS, annotation
from harness.kube.scene import gpu_pod

PIPES = "/run/rateio/mps"
TOOLKIT_SPEC = """\
---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
    - name: all
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
            - path: /dev/nvidia1
containerEdits:
    env:
        - NVIDIA_VISIBLE_DEVICES=void
    deviceNodes:
        - path: /dev/nvidia-uvm
        - path: /dev/nvidiactl
    hooks:
        - hookName: createContainer
          path: /usr/bin/nvidia-cdi-hook
          args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib64]
    mounts:
        - hostPath: /usr/lib64/libcuda.so.580.65.06
          containerPath: /usr/lib64/libcuda.so.580.65.06
          options: [ro, nosuid, nodev, rbind]
"""


@pytest.fixture
def node(cluster, scheduler):
    """With two cards, and an agent for the test to start."""
    cluster.namespace("lab")
    with GpuNode(cluster.plane, "plugged", [{}, {}]) as made:
        yield made


def place(cluster, name, *size, **annotations):
    """Returns the UUID of the pod's first card."""
    running = cluster.run(gpu_pod(f"lab/{name}", *size, **annotations))
    return annotation(running, CARDS)["main"][0]["uuid"]


def start(node, **options):
    node.start(**options).inventory(lambda inventory: not inventory["refusal"])
    return node.kubelet


def test_a_slots_spec_has_its_own_card_and_the_driver_and_goes_with_its_holder(cluster, node):
    cdi = node.folder / "cdi"
    kubelet = start(node, cdi_dir=cdi, toolkit_cdi_dir=node.folder / "etc")
    cdi.mkdir(exist_ok=True)
    (cdi / "nvidia.yaml").write_text(TOOLKIT_SPEC)
    spec = cdi / "rateio.dev-gpu-slot-9.json"
    cards = {name: place(cluster, name) for name in ["first", "second"]}
    for name, card in cards.items():
        container = kubelet.admit("lab", name, slots=["slot-9"])
        assert container.cdi_devices == ["rateio.dev/gpu=slot-9"]
        assert not spec.exists()
        kubelet.pre_start(container)
        own = f"/dev/nvidia{node.machine.uuids.index(card)}"
        library = "/usr/lib64/libcuda.so.580.65.06"
        edits = {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "deviceNodes": [
                {"path": file, "hostPath": file}
                for file in ["/dev/nvidia-uvm", own, "/dev/nvidiactl"]
            ],
            "hooks": [
                {
                    "hookName": "createContainer",
                    "path": "/usr/bin/nvidia-cdi-hook",
                    "args": ["nvidia-cdi-hook", "update-ldcache", "--folder", "/usr/lib64"],
                }
            ],
            "mounts": [
                {
                    "hostPath": library,
                    "containerPath": library,
                    "options": ["ro", "nosuid", "nodev", "rbind"],
                }
            ],
        }
        assert json.loads(spec.read_text()) == {
            "cdiVersion": "0.5.0",
            "kind": "rateio.dev/gpu",
            "devices": [{"name": "slot-9", "containerEdits": edits}],
        }
        kubelet.remove("lab", name)

    assert node.agent.stop() == 0
    assert [file.name for file in cdi.iterdir()] == ["nvidia.yaml"]
    assert [file.name for file in kubelet.plugins.iterdir()] == ["kubelet.sock"]


def test_containers_started_together_each_get_their_own_pipes_despite_the_rate_limit(cluster, node):
    kubelet = start(node)
    names = [f"p{index}" for index in range(6)]
    cards = [place(cluster, name, 1, "25Gi", isolation="mps") for name in names]
    containers = [kubelet.admit("lab", name) for name in names]
    for container in containers:
        assert container.env == {"CUDA_MPS_PIPE_DIRECTORY": PIPES}
        assert container.cdi_devices == []
        with pytest.raises(NotADirectoryError):
            container.source(PIPES)

    kubelet.throttled = 8
    with ThreadPoolExecutor(len(containers)) as threads:
        list(threads.map(kubelet.pre_start, containers))
    assert set(cards) == set(node.machine.uuids)
    for container, card in zip(containers, cards, strict=True):
        assert container.source(PIPES) == node.run.resolve() / "mps" / card / "pipe"
        assert container.source("/dev/shm") == node.run.resolve() / "mps" / card / "shm"


def test_an_init_container_starts_with_the_cards_of_the_one_that_gets_its_slots(cluster, node):
    kubelet = start(node)
    place(cluster, "two", 2)
    init = kubelet.admit("lab", "two", "init", slots=["slot-5"], ends=True)
    with pytest.raises(StartError, match="no container with slot-5"):
        kubelet.pre_start(init)
    main = kubelet.admit("lab", "two", slots=["slot-5", "slot-2"])
    for container in [init, main, main]:
        kubelet.pre_start(container)
        assert list(container.source(PIPES).iterdir()) == []
        assert container.source("/dev/shm") is None


def test_it_registers_with_a_late_kubelet_and_again_however_that_forgets_it(cluster, node):
    kubelet = node.kubelet
    kubelet.stop()
    for file in kubelet.plugins.iterdir():
        file.unlink()
    kubelet.plugins.rmdir()
    start(node)
    kubelet.start()
    place(cluster, "a")
    container = kubelet.admit("lab", "a")

    for forget in [
        kubelet.restart,
        lambda: kubelet.restart(clear=False),
        (kubelet.plugins / "rateio.sock").unlink,
        kubelet.hang_up,
    ]:
        before = len(kubelet.registrations)
        forget()
        node.wait(lambda count=before: len(kubelet.registrations) > count, "a registration")
        kubelet.wait_for_slots(512)
        kubelet.pre_start(container)
    assert set(kubelet.registrations) == {RESOURCE}


def test_a_call_that_it_cannot_serve_is_refused_with_the_reason(node):
    kubelet = start(node)
    kubelet.wait_for_slots()
    with pytest.raises(grpc.RpcError, match=r"is not a device of rateio\.dev/gpu"):
        kubelet.admit("lab", "a", slots=["../slot-1"])
    for method, message, words in [
        ("Allocate", b"\x0a\x7f", "malformed"),
        ("PreStartContainer", b"", "names no device"),
        ("GetPreferredAllocation", b"", "no method"),
    ]:
        with pytest.raises(grpc.RpcError, match=words):
            kubelet.call(method, message)
