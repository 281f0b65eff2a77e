"""`rateio agent` on stand-in cards, against a real API server and under the chart's rights."""

import hashlib
import itertools
import json
import os
import signal
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from harness.kube import objects
from harness.kube.api import ApiError, eventually, path
from harness.kube.cluster import add_namespace
from harness.kube.control_plane import ControlPlane
from harness.kube.gpu_node import MPS_VARIABLES, GpuNode
from harness.kube.install import ACCOUNT, CHART, NAMESPACE, Release
from harness.kube.kubelet_sockets import StartError
from harness.server import BINARY

MIB = 1 << 20
EXCLUSIVE_PROCESS = 3
MIG = {"mig": "on"}
PAUSE = "rateio.dev/pause"
_numbers = itertools.count()


class World:
    """One test's namespace and nodes. The test takes the scheduler's part."""

    def __init__(self, plane, stack):
        self.plane = plane
        self.api = plane.api
        self.space = add_namespace(self.api, f"team-{next(_numbers)}")
        self._scheduler = plane.api_with(plane.token_of(NAMESPACE, ACCOUNT))
        self._stack = stack
        stack.callback(self._scheduler.close)

    def node(self, *cards, **options):
        name = f"node-{next(_numbers)}"
        return self._stack.enter_context(GpuNode(self.plane, name, cards, **options))

    def create(self, name, *, wired=True, **spec):
        """As the webhook leaves it."""
        containers = [objects.container(env=MPS_VARIABLES if wired else [])]
        spec = {"schedulerName": "rateio", "containers": containers, **spec}
        return self.api.create(objects.pod(self.space, name, labels={"app": name}, **spec))

    def bind(self, pod, node, *grants):
        """Returns the cgroup of its container, which runs."""
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        annotations = {objects.CARDS: json.dumps({"main": grants})} if grants else {}
        binding = {"metadata": {"name": name, "annotations": annotations}}
        where = path("pods", f"{name}/binding", self.space)
        self._scheduler.call("POST", where, binding | {"target": {"name": node.name}})
        own = hashlib.sha256(uid.encode()).hexdigest()
        status = {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "main", "containerID": f"containerd://{own}"}],
        }
        self.api.patch("pods", f"{name}/status", self.space, status=status)
        return f"/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/cri-{own}.scope"

    def place(self, name, node, *grants, **spec):
        return self.bind(self.create(name, **spec), node, *grants)

    def remove(self, name):
        self.api.delete("pods", name, self.space, gracePeriodSeconds=0)

    def is_terminating(self, name):
        return "deletionTimestamp" in self.api.get("pods", name, self.space)["metadata"]

    def events(self, name, reason):
        fields = f"involvedObject.name={name},reason={reason}"
        return [each["message"] for each in self.api.list("events", fieldSelector=fields)]

    def event(self, name, reason, *words):
        def found():
            return any(all(word in text for word in words) for text in self.events(name, reason))

        eventually(found, f"a {reason} event on {name} with {words}")


def grant(card, isolation="time-slice", mib=4000, **more):
    return {"uuid": card, "isolation": isolation, "mib": mib, "percent": 0, **more}


def instance(card, profile, start, pod="a-uid"):
    return {"card": card, "profile": profile, "start": start, "pod": pod, "container": "main"}


def answers(node, *wanted):
    """Asks for these instances, and returns the agent's answers."""

    def find(inventory):
        given = inventory["instances"]
        return [next((a for a in given if one.items() <= a.items()), None) for one in wanted]

    node.want(*wanted)
    return find(node.inventory(lambda inventory: all(find(inventory))))


def first_card(node, **expected):
    """Waits until the inventory says so of it. None is for a key that it lacks."""
    return node.inventory(lambda now: all(now["cards"][0].get(k) == v for k, v in expected.items()))


def place_on_mig(world, node, name, profile="3g.40gb", start=4):
    """Returns what is wanted for it, and its instance's UUID."""
    pod = world.create(name)
    card = node.machine.uuids[0]
    wanted = instance(card, profile, start, pod["metadata"]["uid"])
    (answer,) = answers(node, wanted)
    mig = {"profile": profile, "start": start, "size": 4, "uuid": answer["uuid"]}
    world.bind(pod, node, grant(card, "mig", 40448, mig=mig))
    return wanted, answer["uuid"]


@pytest.fixture(scope="module")
def bare_plane(tmp_path_factory):
    """With the chart's rights and policies, but no scheduler or webhook to take the tests' part."""
    with ControlPlane(tmp_path_factory.mktemp("bare"), controllers=None, scheduler=False) as plane:
        add_namespace(plane.api, "default", share=False)
        Release(plane)
        for kind in ["mutating", "validating"]:
            plane.api.delete(f"{kind}webhookconfigurations", "rateio-webhook")

        def admits():
            try:
                pod = objects.pod(add_namespace(plane.api, "first"), "a", schedulerName="rateio")
                return plane.api.create(pod)
            except ApiError:
                return None

        eventually(admits, "the webhook to be forgotten")
        yield plane


@pytest.fixture
def world(bare_plane):
    with ExitStack() as stack:
        yield World(bare_plane, stack)


def test_it_reports_cards_links_and_labels_and_then_leaves_the_node_alone(world):
    node = world.node(
        {"numa": 0, "nvlinks": "1,1,1,1"},
        {"numa": 1, "nvlinks": "0,0,0,0", "mig": "on"},
        {"numa": 0, "name": "NVIDIA+H100+NVL"},
        labels={"nvidia.com/gpu.family": "by-hand"},
    ).start()
    inventory = node.inventory()
    assert (inventory["refusal"], inventory["driver"]) == ("", "575.57.08")
    assert [card["model"] for card in inventory["cards"]] == ["H100-80GB", "H100-80GB", "H100-NVL"]
    assert inventory["cards"][0]["mib"] == 81559 - 479
    assert inventory["links"] == [[0, 8, 1], [8, 0, 0], [1, 0, 0]]
    profiles = inventory["cards"][1]["profiles"]
    assert [each["name"] for each in profiles] == [
        *["1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"]
    ]
    assert (profiles[3]["size"], profiles[3]["starts"], profiles[3]["mib"]) == (4, [0, 4], 40448)
    before = node.metadata
    assert before["labels"].items() >= {
        ("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3"),
        ("nvidia.com/gpu.count", "2"),
        ("nvidia.com/gpu.memory", "81559"),
        ("nvidia.com/gpu.family", "by-hand"),
        ("nvidia.com/cuda.driver-version.full", "575.57.08"),
        ("nvidia.com/cuda.runtime-version.full", "12.9"),
        ("nvidia.com/mig.capable", "true"),
        ("rateio.dev/gpu.healthy", "3"),
    }
    node.kubelet.wait_for_slots(3 * objects.SLOTS_PER_CARD)
    assert (node.get("/healthz").status, node.get("/other").status) == (200, 404)

    assert node.agent.stop() == 0
    node.start().settle()
    assert node.metadata["resourceVersion"] == before["resourceVersion"]


def test_on_a_node_that_has_not_opted_in_it_writes_nothing_and_still_measures_pods(world):
    node = world.node({}, MIG, share=False)
    card, mig_card = node.machine.uuids
    node.machine.start(10, card, world.place("a", node, grant(card, mib=100)), used=900, sm=40)
    node.want(instance(mig_card, "1g.10gb", 0))
    before = node.metadata
    node.start("--eviction-grace=1ms").settle()

    labels = {"node": node.name, "uuid": card, "model": "H100-80GB", "namespace": world.space}
    labels |= {"pod": "a", "container": "main"}
    node.wait_for_metric("rateio_pod_gpu_memory_used_bytes", 900 * MIB, **labels)
    node.wait_for_metric("rateio_pod_gpu_sm_utilization_ratio", 0.4, **labels)
    node.wait_for_metric("rateio_agent_serving", 0)
    assert node.metadata == before
    assert not node.run.exists()
    assert not node.machine.state.exists()
    assert not node.kubelet.registrations
    assert not world.is_terminating("a")


def test_a_node_with_no_driver_has_no_cards_until_the_driver_comes(world):
    node = world.node({})
    node.machine.file.unlink()
    assert node.start().inventory()["cards"] == []
    assert "Driver Not Loaded" in node.agent.log
    node.machine.change(0)
    node.inventory(lambda now: now["cards"])
    node.kubelet.wait_for_slots()


def test_it_refuses_a_node_that_another_plugin_serves_also_one_that_comes_later(world):
    node = world.node({})
    card = node.machine.uuids[0]
    node.kubelet.devices["nvidia.com/gpu"] = [card]
    assert "nvidia.com/gpu" in node.start().inventory()["refusal"]
    world.event(node.name, "GpuNodeRefused", "another GPU plugin")
    assert not node.kubelet.registrations
    assert "nvidia.com/gpu.product" not in node.metadata["labels"]

    del node.kubelet.devices["nvidia.com/gpu"]
    node.inventory(lambda now: not now["refusal"])
    world.place("a", node, grant(card))
    container = node.kubelet.run(world.space, "a")

    offer = {"nvidia.com/mig-1g.10gb": "7"}
    world.api.patch("nodes", f"{node.name}/status", status={"allocatable": offer})
    node.inventory(lambda now: "nvidia.com/mig-1g.10gb" in now["refusal"])
    node.kubelet.pre_start(container)


def test_opting_out_lets_its_pods_finish_and_then_leaves_no_trace(world):
    node = world.node(MIG, {})
    before = node.metadata["labels"]
    node.start()
    card = node.machine.uuids[1]
    wanted, uuid = place_on_mig(world, node, "cut")
    world.place("shared", node, grant(card, "mps"))
    containers = [node.kubelet.run(world.space, name) for name in ["cut", "shared"]]

    node.label({objects.SHARE: None})
    node.inventory(lambda now: "not opted in" in now["refusal"])
    _, late = answers(node, wanted, instance(wanted["card"], "1g.10gb", 0))
    assert "not opted in" in late["problem"]
    for container in containers:
        node.kubelet.pre_start(container)
    assert node.machine.instances() == {4: uuid}

    node.want()
    for name in ["cut", "shared"]:
        world.remove(name)
    node.wait(lambda: node.metadata["annotations"].keys() == {objects.MIG_WANTED}, "it to leave")
    assert node.metadata["labels"] | {objects.SHARE: "true"} == before
    assert (node.machine.instances(), node.machine.compute_mode(card)) == ({}, 0)
    node.wait(lambda: "rateio.dev/gpu" not in node.kubelet.devices, "its slots to go")


def test_a_cards_own_fault_outlasts_a_restart_and_an_applications_does_not_count(world):
    node = world.node({}).start("--ignore-xid=119")
    card = node.machine.uuids[0]
    for xid in [31, 119]:
        node.machine.fault(card, xid)
    node.wait_for_metric("rateio_node_card_xids_total", 1, xid="119")
    node.wait_for_metric("rateio_node_card_healthy", 1)

    node.machine.fault(card, 48)
    first_card(node, problem="it had the fault Xid 48")
    world.event(node.name, "GpuUnhealthy", card, "Xid 48")
    node.agent.kill()
    node.start().wait_for_metric("rateio_node_card_healthy", 0)

    node.label({PAUSE: "true"})
    node.inventory(lambda now: PAUSE in now["refusal"])
    node.label({PAUSE: None})
    assert not first_card(node, problem=None)["refusal"]
    node.machine.fault(card, "ecc")
    first_card(node, problem="it had an uncorrectable ECC error")


def test_a_lost_card_stays_in_the_inventory_and_starts_no_container(world):
    node = world.node({}, {}).start()
    world.place("a", node, grant(node.machine.uuids[0]))
    node.machine.change(0, remap="failed")
    first_card(node, problem="it could not remap memory that has failed")
    node.machine.change(0, remap=None, error=15)
    node.inventory(lambda now: "lost" in now["cards"][0]["problem"])
    node.agent.kill()
    node.start().wait_for_metric("rateio_node_card_healthy", 0, uuid=node.machine.uuids[0])
    node.kubelet.wait_for_slots(2 * objects.SLOTS_PER_CARD)
    with pytest.raises(StartError, match="is lost"):
        node.kubelet.run(world.space, "a")
    node.machine.change(0, error=None)
    first_card(node, problem=None)


def test_each_container_gets_its_own_pods_cards_also_under_a_name_just_reused(world):
    node = world.node(MIG, {}, {})
    cdi = node.folder / "cdi"
    (node.machine.driver / "lib64").mkdir()
    node.start(cdi_dir=cdi, toolkit_cdi_dir=cdi)
    cards = node.machine.uuids

    def files_of(name):
        known = set(cdi.glob("*")) if cdi.exists() else set()
        container = node.kubelet.admit(world.space, name)
        node.kubelet.pre_start(container)
        specs = [json.loads(file.read_text()) for file in set(cdi.glob("*")) - known]
        edits = [device["containerEdits"] for spec in specs for device in spec["devices"]]
        return {each["path"] for edit in edits for each in edit.get("deviceNodes", [])}

    world.place("a", node, grant(cards[1]))
    assert files_of("a") >= {"/dev/nvidia1"}
    world.remove("a")
    world.place("a", node, grant(cards[2]))
    assert files_of("a") & {"/dev/nvidia1", "/dev/nvidia2"} == {"/dev/nvidia2"}
    place_on_mig(world, node, "cut")
    caps = {f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in [12, 13]}
    assert files_of("cut") >= {"/dev/nvidia0", *caps}

    world.place("none", node)
    world.place("elsewhere", node, grant("GPU-of-another-node"))
    for name, words in [("none", "no cards"), ("elsewhere", "not on this node"), ("x", "no such")]:
        with pytest.raises(StartError, match=words):
            node.kubelet.run(world.space, name)
    node.wait_for_metric("rateio_agent_refused_starts_total", 3)


def test_only_free_slices_are_recut_and_an_assigned_or_busy_instance_stays(world):
    node = world.node(MIG).start()
    card = node.machine.uuids[0]
    kept, kept_uuid = place_on_mig(world, node, "a")
    _, *small = answers(node, kept, instance(card, "1g.10gb+me", 0), instance(card, "2g.20gb", 2))
    node.machine.start(10, small[1]["uuid"], used=500)

    # The annotation no longer has the bound pod's, nor the busy one.
    (other,) = answers(node, instance(card, "1g.20gb", 0, "b-uid"))
    assert node.machine.instances() == {0: other["uuid"], 2: small[1]["uuid"], 4: kept_uuid}
    first_card(node, foreignSlices=0b1100)

    node.machine.end(10)
    (large,) = answers(node, instance(card, "3g.40gb", 0, "c-uid"))
    (again,) = answers(node, instance(card, "3g.40gb", 0, "d-uid"))
    assert again["uuid"] != large["uuid"]
    assert node.machine.instances() == {0: again["uuid"], 4: kept_uuid}

    world.api.patch("pods", "a/status", world.space, status={"phase": "Succeeded"})
    node.wait(lambda: 4 not in node.machine.instances(), "a finished pod's instance to go")


def test_an_instance_that_others_cut_is_reported_and_never_removed(world):
    node = world.node(MIG, {})
    card, whole = node.machine.uuids
    node.machine.state.write_text(f"card={card} gi=3 profile=14 start=2 uuid=MIG-theirs\n")
    node.start()
    refusals = {
        "did not cut": instance(card, "2g.20gb", 2),
        "cannot start at slice 5": instance(card, "2g.20gb", 5),
        "no profile": instance(card, "9g.1gb", 0),
        "not in MIG mode": instance(whole, "1g.10gb", 0),
        "no such card": instance("GPU-other", "1g.10gb", 0),
    }
    for words, answer in zip(refusals, answers(node, *refusals.values()), strict=True):
        assert words in answer["problem"]
    first_card(node, foreignSlices=0b1100)

    (own,) = answers(node, instance(card, "1g.10gb", 0))
    world.api.patch("nodes", node.name, metadata={"annotations": {objects.MIG_WANTED: "{"}})
    node.agent.wait_for_log("is not a JSON array")
    node.settle()
    assert node.machine.instances() == {0: own["uuid"], 2: "MIG-theirs"}


def test_a_cut_that_a_crash_interrupts_is_finished_and_one_that_fails_is_undone(world):
    node = world.node(MIG | {"complete": "crash"}).start()
    wanted = instance(node.machine.uuids[0], "3g.40gb", 4)
    node.want(wanted)
    eventually(lambda: not node.agent.is_running, "the crash")
    assert node.machine.instances() == {4: None}
    node.machine.change(0, complete=None)
    (answer,) = answers(node.start(), wanted)
    assert node.machine.instances() == {4: answer["uuid"]}

    node.machine.change(0, complete="!23")
    _, failed = answers(node, wanted, instance(wanted["card"], "1g.10gb", 0))
    assert "cannot create the compute instance" in failed["problem"]
    assert node.machine.instances() == {4: answer["uuid"]}


def test_a_pod_whose_instance_went_with_a_reboot_is_evicted_and_gets_no_other(world):
    node = world.node(MIG).start()
    _, uuid = place_on_mig(world, node, "a")
    node.agent.kill()
    (node.run / "agent.json").unlink()
    node.start().kubelet.run(world.space, "a")

    node.agent.kill()
    (node.run / "agent.json").unlink()
    node.machine.state.unlink()
    node.kubelet.hang_up()
    with pytest.raises(StartError, match=f"{uuid}.* is gone"):
        node.start().kubelet.run(world.space, "a")
    node.wait(lambda: world.is_terminating("a"), "its eviction")


def test_an_mps_daemon_outlives_the_agent_and_is_stopped_before_other_use(world):
    node = world.node({}).start()
    card = node.machine.uuids[0]
    cgroup = world.place("a", node, grant(card, "mps"))
    world.place("b", node, grant(card, "mps"))
    first, second = (node.kubelet.run(world.space, name) for name in "ab")
    pipes = node.run / f"mps/{card}/pipe"
    assert first.source("/run/rateio/mps") == second.source("/run/rateio/mps") == pipes
    assert first.source("/dev/shm") == pipes.parent / "shm"
    assert node.machine.compute_mode(card) == EXCLUSIVE_PROCESS
    daemon, folder = node.mps_pid(card), pipes.stat().st_ino

    assert node.agent.stop() == 0
    node.start().wait_for_metric("rateio_node_card_mps_up", 1)
    assert node.mps_log(card) == [f"started on {card} for all users"]

    os.kill(daemon, signal.SIGKILL)
    node.agent.wait_for_log("started the MPS daemon")
    assert (node.mps_pid(card) != daemon, pipes.stat().st_ino) == (True, folder)

    node.machine.start(10, card, cgroup, used=100, kind="mps")
    world.api.delete("pods", "a", world.space, gracePeriodSeconds=2)
    ended = f"terminate_client {node.mps_pid(card)} 10"
    node.wait(lambda: ended in node.mps_log(card), "its work to be ended before it is killed")
    for name in "ab":
        world.remove(name)
    world.place("whole", node, grant(card, "whole"))
    whole = node.kubelet.admit(world.space, "whole")
    with pytest.raises(StartError, match="still has MPS clients"):
        node.kubelet.pre_start(whole)
    node.machine.end(10)
    assert node.kubelet.pre_start(whole).source("/dev/shm") is None
    assert (node.mps_log(card)[-2:], node.machine.compute_mode(card)) == ([ended, "quit"], 0)


def test_a_card_is_time_sliced_only_once_it_admits_several_processes(world):
    node = world.node({"exclusive": "!4"})
    card = node.machine.uuids[0]
    node.machine.state.write_text(f"card={card} compute={EXCLUSIVE_PROCESS}\n")
    node.start()
    world.place("whole", node, grant(card, "whole"))
    node.kubelet.run(world.space, "whole")
    world.remove("whole")
    world.place("sliced", node, grant(card))
    sliced = node.kubelet.admit(world.space, "sliced")
    with pytest.raises(StartError, match="EXCLUSIVE_PROCESS"):
        node.kubelet.pre_start(sliced)
    node.machine.change(0, exclusive=None)
    node.kubelet.pre_start(sliced)
    assert node.machine.compute_mode(card) == 0


def test_a_pause_lets_go_of_the_driver_once_an_idle_daemon_is_stopped(world):
    node = world.node({}).start()
    card = node.machine.uuids[0]
    world.place("a", node, grant(card, "mps"))
    node.kubelet.run(world.space, "a")
    node.label({"nvidia.com/gpu.deploy.dcgm": "paused-for-driver-upgrade"})
    first_card(node, problem="the agent is paused")
    assert "quit" not in node.mps_log(card)
    world.remove("a")
    node.wait(lambda: node.machine.compute_mode(card) == 0, "the daemon to be stopped")
    node.wait(lambda: not node.metrics().samples("rateio_node_card_info"), "NVML to be closed")
    assert "nvidia.com/gpu.product" in node.metadata["labels"]


def test_no_mps_client_starts_that_would_run_without_its_limits(world):
    node = world.node({}).start()
    card = node.machine.uuids[0]
    world.place("unwired", node, grant(card, "mps"), wired=False)
    with pytest.raises(StartError, match="without its limits"):
        node.kubelet.run(world.space, "unwired")
    world.place("a", node, grant(card, "mps"), securityContext={"runAsUser": 1000})
    container = node.kubelet.admit(world.space, "a")

    def refused(words):
        with pytest.raises(StartError, match=words):
            node.kubelet.pre_start(container)

    node.machine.start(10, card, used=300)
    refused('to itself, and process "python"')
    node.machine.end(10)
    node.machine.change(0, exclusive="!4")
    refused("cannot set the compute mode")
    (node.machine.driver / "mps-broken").touch()
    node.machine.change(0, exclusive=None)
    refused("Cannot start")
    node.inventory(lambda now: "MPS daemon" in now["cards"][0].get("problem", ""))

    (node.machine.driver / "mps-broken").rename(node.machine.driver / "mps-single-user")
    node.kubelet.pre_start(container)
    assert node.mps_log(card) == [f"started on {card} for one user"]
    first_card(node, problem=None)
    world.place("b", node, grant(card, "mps"), securityContext={"runAsUser": 2000})
    with pytest.raises(StartError, match="one user at a time, and user 1000"):
        node.kubelet.run(world.space, "b")


def test_each_pod_shows_its_own_use_and_what_is_unknown_has_no_series(world):
    node = world.node({"used": 9000, "busy": 90}, MIG).start()
    card = node.machine.uuids[0]
    cgroups = {name: world.place(name, node, grant(card)) for name in ["a", "b", "hidden", "idle"]}
    node.machine.start(10, card, cgroups["a"], used=1000, sm=10)
    node.machine.start(11, card, cgroups["a"], used=500, sm=20)
    node.machine.start(12, card, cgroups["b"], used=3000)
    node.machine.start(13, card, cgroups["hidden"])

    def used():
        samples = node.metrics().samples("rateio_pod_gpu_memory_used_bytes")
        return {sample.labels["pod"]: sample.value / MIB for sample in samples}

    node.wait(lambda: used() == {"a": 1500, "b": 3000, "idle": 0}, "each pod's own memory")
    metrics = node.metrics()
    assert metrics.total("rateio_pod_gpu_sm_utilization_ratio", pod="a") == pytest.approx(0.3)
    assert metrics.total("rateio_pod_gpu_memory_limit_bytes", pod="a") == 4000 * MIB

    node.machine.start(14, card, None, used=700)
    node.wait_for_metric("rateio_node_card_unattributed_memory_bytes", 700 * MIB, uuid=card)
    assert used() == {"a": 1500, "b": 3000}
    node.machine.change(0, processes="!3")
    node.wait(lambda: used() == {}, "no figure where the driver gives none")


def test_processes_of_no_assignment_and_other_plugins_pods_count_as_foreign(world):
    node = world.node({}, {}).start()
    card, other = node.machine.uuids
    node.machine.start(10, card, used=1000, command="miner")
    node.machine.start(11, card, world.place("stray", node, grant(other)), used=1000)
    first_card(node, foreignMib=2048)
    world.event(node.name, "ForeignGpuUse", '"miner" (pid 10)', card)
    world.event(node.name, "ForeignGpuUse", f"pod {world.space}/stray", card)
    node.wait_for_metric("rateio_pod_gpu_foreign_processes", 1, pod="stray")

    version = node.metadata["resourceVersion"]
    for used in [1030, 900]:
        node.machine.start(10, card, used=used, command="miner")
        node.settle()
    assert node.metadata["resourceVersion"] == version
    assert len(world.events(node.name, "ForeignGpuUse")) == 2
    for pid in [10, 11]:
        node.machine.end(pid)
    first_card(node, foreignMib=None)

    node.kubelet.hold("old", "job", "main", "nvidia.com/gpu", [f"{card}::1"])
    first_card(node, foreignMib=81080)
    world.event(node.name, "ForeignGpuUse", "pod old/job", "nvidia.com/gpu")
    node.kubelet.remove("old", "job")
    first_card(node, foreignMib=None)


def test_what_outlasts_a_pod_is_not_foreign_but_keeps_the_next_from_starting(world):
    node = world.node({}).start(interval="1m")
    card = node.machine.uuids[0]
    node.machine.start(11, card, world.place("old", node, grant(card)), used=3000)
    node.label({"look": "again"})
    node.wait_for_metric("rateio_pod_gpu_memory_used_bytes", 3000 * MIB, pod="old")

    world.remove("old")
    world.place("next", node, grant(card, "whole"))
    node.wait_for_metric("rateio_pod_gpu_memory_limit_bytes", 4000 * MIB, pod="next")
    container = node.kubelet.admit(world.space, "next")
    with pytest.raises(StartError, match=f"has yet to leave card {card}"):
        node.kubelet.pre_start(container)
    assert node.metrics().total("rateio_node_card_foreign_memory_bytes", uuid=card) == 0
    node.machine.end(11)
    node.kubelet.pre_start(container)


def test_a_time_sliced_pod_that_outgrows_its_memory_is_warned_and_evicted_within_budget(world):
    node = world.node({}).start("--eviction-grace=300ms")
    card = node.machine.uuids[0]
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": world.space, "name": "b"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "greedy"}}},
    }
    world.api.create(budget)
    status = {"observedGeneration": 1, "disruptionsAllowed": 0}
    world.api.patch("poddisruptionbudgets", "b/status", world.space, status=status)
    node.machine.start(10, card, world.place("modest", node, grant(card)), used=4000)
    node.machine.start(11, card, world.place("greedy", node, grant(card)), used=70000)

    world.event("greedy", "GpuMemoryExceeded", "uses 70000 MiB", "given 4000 MiB")
    world.event("greedy", "GpuEvictionRefused", "disruption budget")
    assert not world.is_terminating("greedy")
    world.api.delete("poddisruptionbudgets", "b", world.space)
    world.event("greedy", "GpuEvicted", "uses 70000 MiB")
    assert (world.is_terminating("greedy"), world.is_terminating("modest")) == (True, False)
    assert len(world.events("greedy", "GpuMemoryExceeded")) == 1


def test_the_charts_policies_keep_an_agent_to_its_own_node(world):
    own, other = world.node({}), world.node({})
    world.place("own", own)
    world.place("other", other)
    world.place("stock", own, schedulerName="default-scheduler")
    agent = world.plane.api_with(own.token)

    def evict(name, by="agent"):
        metadata = {"name": name, "labels": {"rateio.dev/evicted-by": by}}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        agent.call("POST", path("pods", f"{name}/eviction", world.space), eviction, dryRun="All")

    def is_refused(act, *arguments, **options):
        try:
            act(*arguments, **options)
        except ApiError as error:
            return error.status == 403 and "Rateio's agent may" in error.message
        return False

    # The API server takes a moment to see a new pod.
    eventually(lambda: is_refused(evict, "stock"), "the policy")
    assert is_refused(evict, "other")
    assert is_refused(evict, "other", by="another")
    evict("own")
    inventory = {"annotations": {objects.INVENTORY: "{}"}}
    agent.patch("nodes", own.name, metadata=inventory)
    assert is_refused(agent.patch, "nodes", other.name, metadata=inventory)
    assert is_refused(agent.patch, "nodes", own.name, metadata={"labels": {objects.SHARE: None}})
    assert is_refused(agent.patch, "nodes", own.name, spec={"unschedulable": True})
    agent.close()


def test_the_scheduler_places_a_pod_on_an_instance_that_this_agent_cuts(cluster, scheduler):
    space = cluster.namespace("with-agent")
    with cluster.agent.holding(), GpuNode(cluster.plane, "real", [MIG]) as node:
        node.start().inventory()
        pod = cluster.run(objects.pod(space, "a", {"nvidia.com/mig-2g.20gb": "1"}))
        (given,) = objects.annotation(pod, objects.CARDS)["main"]
        assert node.machine.instances() == {given["mig"]["start"]: given["mig"]["uuid"]}
        node.kubelet.run(space, "a")
        cluster.api.delete("pods", "a", space)
        scheduler.wait_until(lambda: not node.machine.instances(), "the instance to go")


def test_the_agent_takes_every_flag_that_the_chart_can_give_it(bare_plane, tmp_path):
    values = {"cdi": True, "driverRoot": "/opt/a b", "evictionGrace": False, "ignoredXids": [119]}
    options = ["--show-only=templates/agent.yaml", "--kube-version=1.34.1-gke.1", "--values=-"]
    text = bare_plane.helm("template", "rateio", CHART, *options, stdin={"agent": values}).stdout
    items = {item["kind"]: item for item in yaml.safe_load_all(text)}
    assert "ResourceQuota" in items
    (container,) = items["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    flags = [flag.replace("$(NODE_NAME)", "a") for flag in container["args"]]
    assert {"--driver-root=/opt/a b", "--eviction-grace=off", "--ignore-xid=119"} < set(flags)
    # It stops at the kubeconfig, which it reads after the flags and before it opens anything else.
    command = [BINARY, *flags, f"--kubeconfig={tmp_path}/none"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert f"{tmp_path}/none" in done.stderr


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--node=A/b", "no node can be called"),
        ("--interval=1ms", "from 50ms to 1m"),
        ("--eviction-grace=60", "--eviction-grace"),
        ("--run-dir=run", "absolute path"),
        ("--ignore-xid=x", "--ignore-xid"),
    ],
)
def test_a_bad_flag_is_named(tmp_path, flag, words):
    node = [] if flag.startswith("--node") else ["--node=a"]
    command = [BINARY, "agent", f"--kubeconfig={tmp_path}/none", *node, flag]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
