"""The pods of a gang start together or not at all."""

import json

import pytest

from harness.kube.api import eventually
from harness.kube.audit import grants
from harness.kube.objects import CARDS, card, container, gpu
from harness.kube.scene import gpu_pod

WITH_PORT = {"containers": [container(gpu(), ports=[{"containerPort": 80, "hostPort": 80}])]}


def gang(size, namespace="lab", **options):
    return [
        gpu_pod(f"{namespace}/member{i}", gang="train", gang_size=size, **options)
        for i in range(size)
    ]


def crash_with_one_bound(scene):
    """Leaves a gang of two as a scheduler would that died between its bindings."""
    scene.run(gpu_pod("lab/leaves", spec={"nodeSelector": {"kubernetes.io/hostname": "a"}}))
    scene.submit(*gang(2))
    scene.waiting("lab/member1")
    scene.scheduler.rateio.kill()
    freed = grants(scene.get("lab/leaves"))
    scene.delete("lab/leaves")
    scene.gone("lab/leaves")
    scene.bind_as_scheduler("lab/member0", "a", {CARDS: json.dumps({"main": freed})})
    scene.lift_gate("lab/member1")
    scene.running("lab/member0")


def test_a_gang_waits_for_its_last_pod_and_for_room_for_all(scene):
    scene.node("a", [card()] * 2)
    *early, last = gang(3)
    scene.submit(*early)
    scene.waiting("lab/member0", "2", "3")
    scene.submit(last)
    scene.settled("lab", bound=0)

    scene.run(gpu_pod("lab/passes"))
    scene.node("b", [card()] * 2)
    for i in range(3):
        scene.running(f"lab/member{i}")


def test_two_gangs_created_at_once_do_not_each_take_half(scene):
    scene.node("a", [card()] * 2)
    scene.node("b", [card()] * 2)
    scene.submit(*(gpu_pod(f"lab/{g}{i}", gang=g, gang_size=3) for i in range(3) for g in "xy"))
    left = scene.settled("lab", bound=3)
    assert left in (["lab/x0", "lab/x1", "lab/x2"], ["lab/y0", "lab/y1", "lab/y2"])

    for name in scene.cluster.bound("lab"):
        scene.kubelet.finish("lab", name)
    for name in left:
        scene.running(name)


@pytest.mark.parametrize("has_other_node", [False, True])
def test_a_rolled_back_gang_leaves_nothing_behind_and_is_checked_afresh(scene, has_other_node):
    scene.node("a", [card()] * 2)
    if has_other_node:
        scene.node("useless", [card(problem="Xid 79")])
    # There are cards for both, but kube-scheduler lets only one have the node's port.
    scene.submit(*gang(2, spec=WITH_PORT))
    scene.settled("lab", bound=0)
    scene.run(gpu_pod("lab/takes-all", 2))

    scene.node("b", [card()])
    scene.node("c", [card()])
    assert {scene.running(f"lab/member{i}")["spec"]["nodeName"] for i in range(2)} == {"b", "c"}


def test_a_gang_whose_pods_cannot_share_a_node_is_spread(scene):
    for name in "abcd":
        scene.node(name, [card()] * 4)
    scene.run(*gang(4, spec=WITH_PORT))
    assert sorted(scene.cluster.bound("lab").values()) == list("abcd")


def test_a_gang_is_evicted_whole(scene):
    scene.node("a", [card()] * 2)
    scene.tenants(ads={}, search={"guarantee": 1})
    scene.run(*gang(2, "ads"))
    scene.run(gpu_pod("search/owner"))
    for i in range(2):
        scene.gone(f"ads/member{i}")


def test_a_gang_that_a_crash_left_partly_bound_is_completed(scene):
    scene.node("a", [card()] * 2)
    crash_with_one_bound(scene)
    scene.scheduler.restart()
    scene.running("lab/member1")
    assert "member0" not in scene.audit.terminated


def test_a_gang_that_a_crash_left_partly_bound_is_evicted_if_the_rest_finds_no_room(scene):
    scene.node("a", [card()])
    crash_with_one_bound(scene)
    scene.scheduler.restart(bind_timeout="1s")
    scene.event("lab/member0", "GangIncomplete", "train")
    scene.gone("lab/member0")
    assert "nodeName" not in scene.get("lab/member1")["spec"]


def test_a_jobs_last_pod_is_retried_alone_once_the_others_have_succeeded(scene):
    scene.node("a", [card(), card()])
    template = gang(2, spec={"restartPolicy": "Never"})[0]
    spec = {"completions": 2, "parallelism": 2, "completionMode": "Indexed", "template": template}
    metadata = {"name": "train", "namespace": "lab"}
    scene.api.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    done, lost = scene.scheduler.wait_until(
        lambda: len(bound := scene.cluster.bound("lab")) == 2 and sorted(bound), "the gang"
    )
    scene.running(f"lab/{done}")
    scene.kubelet.finish("lab", done)
    # The next term knows only what the API says.
    scene.scheduler.restart(min_run="1s", bind_timeout="1s")
    scene.delete(f"lab/{lost}")
    eventually(lambda: scene.cluster.bound("lab").keys() - {done, lost}, "the retry to be bound")
