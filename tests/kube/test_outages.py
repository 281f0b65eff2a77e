"""A crash, a new leader or a restart of the API server loses no pod and gives no card out twice."""

import signal
from contextlib import contextmanager

import pytest

from harness.kube.install import Replica, can_rename_host
from harness.kube.objects import card
from harness.kube.scene import gpu_pod

CARDS = 12
THIRDS = 3 * CARDS


def begin_burst(scene):
    """Returns once the first of more pods than fit is bound. Nodes arrive after the pods, so that
    all are scheduled at once, and sizes differ, so that a forgotten one would not go unnoticed."""
    scene.node("seed", [card()], taints=[{"key": "closed", "effect": "NoSchedule"}])
    sizes = ["8Gi", "7Gi", "6500Mi"]
    scene.submit(*(gpu_pod(f"lab/p{i}", memory=sizes[i % 3]) for i in range(THIRDS + 2)))
    scene.node("a", [card()] * CARDS)
    scene.scheduler.rateio.wait_until(lambda: scene.audit.bound, "the first binding")


@contextmanager
def frozen(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@contextmanager
def forbidden(scene, resource):
    """Takes the scheduler's right to a resource away."""
    rules = scene.api.get("clusterroles", "rateio-scheduler")["rules"]
    fewer = [rule for rule in rules if resource not in rule["resources"]]
    scene.api.patch("clusterroles", "rateio-scheduler", rules=fewer)
    try:
        yield
    finally:
        scene.api.patch("clusterroles", "rateio-scheduler", rules=rules)


def test_kill_9_in_the_middle_of_a_burst(scene):
    begin_burst(scene)
    scene.scheduler.rateio.kill()
    scene.scheduler.restart()
    assert len(scene.settled("lab", bound=THIRDS)) == 2


def test_a_leader_that_wakes_after_it_was_replaced_does_no_harm(scene, release, tmp_path):
    if not can_rename_host():
        pytest.skip("a second replica needs a host name of its own, and unshare is not allowed")
    old = scene.scheduler
    with Replica(release, tmp_path, host="second", **old.values) as new:
        new.wait_until_ready()
        assert new.metrics().total("rateio_cluster_leader") == 0
        begin_burst(scene)
        with frozen(old.rateio):
            # It gives the Lease up as it ends.
            old.kube_scheduler.stop()
            new.wait_until_leading()
            before = len(scene.audit.bound)
            new.wait_until(lambda: len(scene.audit.bound) >= min(before + 1, THIRDS), "a binding")
        scene.scheduler = new
        assert len(scene.settled("lab", bound=THIRDS)) == 2
        new.wait_until(lambda: old.metrics().total("rateio_cluster_leader") == 0, "it to step down")
        # The follower still serves the webhook.
        scene.run(gpu_pod("lab/small", memory="1Mi"))


def test_the_api_server_restarts_in_a_burst_and_a_deletion_goes_unseen(scene):
    scene.node("own", [card(model="A10")])
    scene.run(gpu_pod("lab/unseen", gpu_model="A10"))
    begin_burst(scene)
    plane, rateio = scene.cluster.plane, scene.scheduler.rateio
    seen = len(rateio.log)
    plane.api_server.kill()
    try:
        rateio.wait_until(lambda: "could not read the Lease" in rateio.log[seen:], "it to notice")
    finally:
        plane.api_server.start()
    with frozen(rateio):
        plane.wait_until_ready()
        scene.api.delete("pods", "unseen", "lab", gracePeriodSeconds=0)
    assert scene.settled("lab", bound=THIRDS + 2) == []


def test_a_terminating_pod_holds_its_card_also_over_a_restart(scene):
    scene.node("a", [card()])
    scene.run(gpu_pod("lab/leaving", memory="20Gi"))
    with scene.kubelet.holding():
        scene.delete("lab/leaving")
        scene.submit(gpu_pod("lab/next", memory="20Gi"))
        scene.waiting("lab/next")
        scene.scheduler.restart()
        scene.scheduler.wait_until_leading()
        # Since this one is bound, the older one has been passed over.
        scene.run(gpu_pod("lab/small", memory="1Gi"))
        scene.waiting("lab/next")
    scene.running("lab/next")


def test_nothing_is_bound_until_all_of_the_cluster_has_been_read(scene):
    scene.node("a", [card()] * 2)
    scene.tenants(ads={"limit": 1}, search={})
    scene.run(gpu_pod("ads/running"), gpu_pod("search/leaves"))
    scene.submit(gpu_pod("ads/over-limit"))
    scene.submit(gpu_pod("search/fits"))
    scene.scheduler.rateio.kill()
    scene.delete("search/leaves")
    scene.gone("search/leaves")

    with forbidden(scene, "tenants"):
        scene.scheduler.restart()
        scene.scheduler.rateio.wait_for_log("reading the cluster")
        scene.scheduler.rateio.wait_for_log("cannot list tenants")
        for name in ["ads/over-limit", "search/fits"]:
            scene.lift_gate(name)
            scene.event(name, "FailedScheduling", "has not yet read")
        assert (scene.cluster.bound("ads"), scene.cluster.bound("search")) == ({"running": "a"}, {})
    scene.running("search/fits")
    scene.waiting("ads/over-limit", "limit")


def test_it_ends_cleanly_when_told_to_in_a_burst(scene):
    begin_burst(scene)
    assert scene.scheduler.rateio.stop() == 0
    scene.scheduler.restart()
    assert len(scene.settled("lab", bound=THIRDS)) == 2
