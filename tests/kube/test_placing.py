"""Pods get cards that have room for them, on nodes that Kubernetes agrees to, or hear why not."""

import pytest

from harness.kube.api import eventually
from harness.kube.audit import grants
from harness.kube.objects import (
    CARDS,
    INVENTORY,
    MIG_WANTED,
    annotation,
    card,
    container,
    gpu,
    mig_card,
    pod,
)
from harness.kube.scene import gpu_pod

ONLY_TOLERATED = {"key": "team", "value": "vision", "effect": "NoSchedule"}
HOST_PORT = {
    "containers": [container(gpu(memory="1Gi"), ports=[{"containerPort": 80, "hostPort": 80}])]
}
APART = {
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {
                    "topologyKey": "kubernetes.io/hostname",
                    "labelSelector": {"matchLabels": {"a": "b"}},
                }
            ]
        }
    }
}


def node_of(running):
    return running["spec"]["nodeName"]


def instances(scene, key=MIG_WANTED):
    listed = annotation(scene.api.get("nodes", "a"), key, [])
    return listed.get("instances", []) if key == INVENTORY else listed


def test_of_three_halves_created_at_once_one_waits_until_another_ends(scene):
    scene.node("a", [card(24576)])
    scene.submit(*(gpu_pod(f"lab/p{i}", memory="12Gi") for i in range(3)))
    (third,) = scene.settled("lab", bound=2)

    scene.kubelet.finish("lab", next(iter(scene.cluster.bound("lab"))))
    (grant,) = grants(scene.running(third))
    assert grant == {"uuid": "GPU-a-0", "isolation": "mps", "mib": 12288, "percent": 0}


def test_memory_is_counted_in_whole_mebibytes(scene):
    scene.node("a", [card(46068, "L40S")])
    scene.submit(*(gpu_pod(f"lab/p{i}", memory="2000Mi") for i in range(24)))
    assert len(scene.settled("lab", bound=23)) == 1


def test_a_waiting_pod_hears_what_it_lacks_and_the_nearest_fit(scene):
    for name, taken in [("a", "20Gi"), ("b", "10Gi")]:
        scene.node(name, [card(24576)], cpu="4")
        on_it = {"nodeSelector": {"kubernetes.io/hostname": name}}
        scene.run(gpu_pod(f"lab/on-{name}", memory=taken, spec=on_it))
    greedy = {"containers": [container(gpu(memory="1Gi") | {"cpu": "3"})]}
    scene.run(*(gpu_pod(f"lab/busy{i}", spec=greedy) for i in range(2)))

    scene.submit(gpu_pod("lab/large", memory="20Gi"), gpu_pod("lab/hungry", spec=greedy))
    scene.waiting("lab/large", "needs 20 GiB on one card", "the most free is 13 GiB on b")
    scene.waiting("lab/hungry", "needs 3 CPUs", "1 CPU")
    assert "needs 20 GiB" in scene.cluster.kubectl("describe", "pod", "-n", "lab", "large").stdout


def test_memory_that_others_use_and_cards_that_are_broken_are_not_given_out(scene):
    scene.node("a", [card(24576, foreignMib=20000), card(24576, problem="Xid 79")])
    scene.submit(gpu_pod("lab/p", memory="8Gi", rank="experiment"))
    scene.waiting("lab/p", "needs 8 GiB")

    scene.cluster.report("a", lambda inventory: inventory["cards"][0].update(foreignMib=16000))
    assert grants(scene.running("lab/p"))[0]["uuid"] == "GPU-a-0"


def test_what_another_schedulers_pod_holds_is_not_given_out(scene):
    scene.node("a", [card()], cpu="4")
    scene.run(pod(scene.cluster.namespace("outside", share=False), "other", {"cpu": "4"}))
    scene.submit(gpu_pod("lab/p", spec={"containers": [container(gpu() | {"cpu": "1"})]}))
    scene.waiting("lab/p", "CPU")

    scene.delete("outside/other")
    scene.running("lab/p")


def test_a_limit_that_the_card_does_not_enforce_is_called_advisory(scene):
    scene.node("a", [card(), card()])
    capped = scene.run(gpu_pod("lab/capped", memory="4000Mi", compute=30))
    loose = scene.run(gpu_pod("lab/loose", memory="4000Mi", rank="experiment"))

    assert grants(loose)[0]["advisory"]
    scene.event("lab/loose", "AdvisoryLimit", "does not enforce")
    assert "advisory" not in grants(capped)[0]
    assert not scene.cluster.events("lab", "capped", "AdvisoryLimit")
    written = capped["metadata"]["annotations"]
    variables = {
        each["name"]: written[each["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]]
        for each in capped["spec"]["containers"][0]["env"]
        if "valueFrom" in each
    }
    assert variables["NVIDIA_VISIBLE_DEVICES"] == grants(capped)[0]["uuid"]
    assert variables["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=4000M"
    assert variables["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "30"


def test_two_containers_get_their_own_shares_of_one_node(scene):
    scene.node("a", [card()])
    scene.node("b", [card(), card()])
    containers = [container(gpu(memory="20Gi"), "one"), container(gpu(memory="8Gi"), "two")]
    both = scene.run(gpu_pod("lab/both", spec={"containers": containers}))

    assert node_of(both) == "b"
    sizes = {name: [each["mib"] for each in own] for name, own in annotation(both, CARDS).items()}
    assert sizes == {"one": [20480], "two": [8192]}


def test_an_instance_is_cut_before_its_pod_is_bound_and_only_free_slices_are_cut_again(scene):
    scene.node("a", [mig_card()])
    with scene.cluster.agent.holding():
        (created,) = scene.submit(gpu_pod("lab/stays", mig_profile="3g.20gb"))
        (wanted,) = eventually(lambda: instances(scene), "an instance to be asked for")
        assert wanted["pod"] == created["metadata"]["uid"]
        assert scene.get("lab/stays")["spec"]["schedulingGates"]
    stays = grants(scene.running("lab/stays"))[0]["mig"]
    (standing,) = instances(scene, INVENTORY)
    assert stays["uuid"] == standing["uuid"]

    scene.run(*(gpu_pod(f"lab/small{i}", memory="4Gi") for i in range(3)))
    scene.submit(gpu_pod("lab/large", memory="18Gi"))
    scene.waiting("lab/large")
    for i in range(3):
        scene.delete(f"lab/small{i}")
    scene.running("lab/large")
    assert len(instances(scene)) == 2
    assert standing in instances(scene, INVENTORY)
    assert "stays" not in scene.audit.terminated


def test_a_pod_whose_instance_cannot_be_cut_says_so_and_goes_elsewhere(scene):
    scene.node("a", [mig_card()])
    scene.cluster.agent.problem = "the driver is busy"
    scene.submit(gpu_pod("lab/p", memory="4Gi"))
    scene.waiting("lab/p", "the driver is busy")
    eventually(lambda: not instances(scene), "the instance to be given up")

    scene.node("b", [card()])
    assert node_of(scene.running("lab/p")) == "b"


def test_a_pod_that_is_deleted_before_it_is_bound_keeps_no_card(scene):
    scene.node("a", [mig_card()])
    with scene.cluster.agent.holding():
        scene.submit(gpu_pod("lab/first"))
        eventually(lambda: instances(scene), "the card to be reserved")
        scene.submit(gpu_pod("lab/second"))
        scene.waiting("lab/second")
        scene.delete("lab/first")
    scene.running("lab/second")


def test_taints_cordons_affinity_models_and_opting_in_decide_the_node(scene):
    scene.node("plain", [card()])
    scene.node("tainted", [card()], taints=[ONLY_TOLERATED])
    scene.node("south", [card()], labels={"zone": "south"})
    scene.node("other-model", [card(model="A10")])
    scene.node("not-ours", [card()], share=False)
    scene.node("cordoned", [card()])
    scene.api.patch("nodes", "cordoned", spec={"unschedulable": True})
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["south"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}

    picky = gpu_pod("lab/picky", spec={"affinity": {"nodeAffinity": required}})
    assert node_of(scene.run(picky)) == "south"
    assert node_of(scene.run(gpu_pod("lab/a10", gpu_model="A10"))) == "other-model"
    assert node_of(scene.run(gpu_pod("lab/any"))) == "plain"
    scene.submit(gpu_pod("lab/late"))
    scene.waiting("lab/late")
    tolerant = gpu_pod("lab/tolerant", spec={"tolerations": [ONLY_TOLERATED]})
    assert node_of(scene.run(tolerant)) == "tainted"

    scene.api.patch("nodes", "cordoned", spec={"unschedulable": False})
    assert node_of(scene.running("lab/late")) == "cordoned"


@pytest.mark.parametrize(
    ("spec", "words"), [(HOST_PORT, "free ports"), (APART, "anti-affinity")], ids=["port", "apart"]
)
def test_kube_scheduler_has_the_last_word_on_a_node(scene, spec, words):
    scene.node("a", [card()])
    scene.node("b", [card()])
    one, two, three = (
        gpu_pod(f"lab/{name}", memory="1Gi", labels={"a": "b"}, spec=spec)
        for name in ["one", "two", "three"]
    )
    first = node_of(scene.run(one))
    assert node_of(scene.run(two)) != first

    scene.submit(three)
    scene.waiting("lab/three", words)
    # It keeps no room while it waits.
    scene.run(*(gpu_pod(f"lab/rest{i}", memory="23Gi") for i in range(2)))
    scene.delete("lab/one")
    assert node_of(scene.running("lab/three")) == first


def test_a_pod_with_no_cards_may_use_the_queue(scene):
    scene.node("a", [card()])
    running = scene.run(pod("lab", "plain", {"cpu": "1"}, schedulerName="rateio"))
    assert not grants(running)
    scene.run(gpu_pod("lab/whole"))


def test_another_controllers_gate_holds_a_pod_and_no_card(scene):
    scene.node("a", [card()])
    scene.submit(gpu_pod("lab/held", spec={"schedulingGates": [{"name": "example.com/hold"}]}))
    scene.run(gpu_pod("lab/free"))
    scene.delete("lab/free")
    scene.gone("lab/free")

    gates = scene.get("lab/held")["spec"]["schedulingGates"]
    ours = [gate for gate in gates if gate["name"] != "example.com/hold"]
    scene.api.patch("pods", "held", "lab", spec={"schedulingGates": ours})
    scene.running("lab/held")
