"""Tenants keep to their limits, and get back what others have borrowed through the Eviction API."""

import pytest

from harness.kube.api import ApiError, eventually
from harness.kube.objects import card
from harness.kube.scene import gpu_pod

GUARDED = {"app": "guarded"}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def set_budget(scene, namespace, healthy, allowed):
    """Returns once kube-controller-manager says that it allows so many evictions."""
    scene.api.apply(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"namespace": namespace, "name": "guard"},
            "spec": {"selector": {"matchLabels": GUARDED}, "minAvailable": healthy - allowed},
        }
    )

    def is_counted():
        status = scene.api.get("poddisruptionbudgets", "guard", namespace)["status"]
        return (status["currentHealthy"], status["disruptionsAllowed"]) == (healthy, allowed)

    eventually(is_counted, "the budget")


def evictions(scene, **labels):
    return scene.scheduler.metrics().total("rateio_cluster_evictions_total", **labels)


def test_a_limit_counts_every_form_of_share_on_every_card(scene):
    scene.node("a", [card(20480)] * 4)
    scene.tenants(ads={"limit": 1})
    scene.run(gpu_pod("ads/compute", compute=60))
    scene.submit(gpu_pod("ads/memory", memory="12Gi"))
    scene.waiting("ads/memory", "ads", "limit")
    scene.run(gpu_pod("ads/rest", 2, compute=20, isolation="time-slice"))
    with pytest.raises(ApiError, match="limit"):
        scene.api.create(gpu_pod("ads/two", 2, compute=60, isolation="time-slice"))

    scene.tenants(ads={"limit": "1.6"})
    scene.running("ads/memory")


def test_a_pod_that_lifts_its_own_gate_still_waits_its_turn(scene):
    scene.node("a", [card()] * 2)
    scene.tenants(ads={"limit": 1})
    scene.run(gpu_pod("ads/first"))
    scene.submit(gpu_pod("ads/eager"))
    scene.lift_gate("ads/eager")
    scene.event("ads/eager", "FailedScheduling")
    scene.waiting("ads/eager", "limit")

    scene.delete("ads/first")
    scene.running("ads/eager")


def test_a_pod_within_its_guarantee_goes_before_an_older_and_more_urgent_borrower(scene):
    scene.node("a", [card()])
    scene.tenants(ads={}, search={"guarantee": 1}, web={"guarantee": 1})
    scene.run(gpu_pod("web/holder", rank="online"))
    scene.submit(gpu_pod("ads/borrower", rank="online"))
    scene.waiting("ads/borrower")
    scene.submit(gpu_pod("search/owner", rank="experiment"))
    scene.waiting("search/owner")

    scene.delete("web/holder")
    scene.running("search/owner")
    scene.audit.catch_up()
    assert scene.audit.bound == ["holder", "owner"]


def test_an_owner_reclaims_a_card_and_starts_once_the_borrower_has_ended(scene):
    scene.node("a", [card()] * 2)
    scene.tenants(ads={"guarantee": 1}, search={"guarantee": 1})
    scene.run(gpu_pod("ads/online", rank="online"), gpu_pod("ads/borrower"))
    before = evictions(scene, tenant="ads", cause="reclaim")

    with scene.kubelet.holding():
        scene.submit(gpu_pod("search/owner"))
        scene.event("ads/borrower", "Preempted", "search", "guarantee")
        conditions = scene.get("ads/borrower")["status"]["conditions"]
        assert "EvictionByEvictionAPI" in [each.get("reason") for each in conditions]
        scene.submit(gpu_pod("ads/successor"))
        scene.waiting("ads/successor")
        assert "nodeName" not in scene.get("search/owner")["spec"]
    scene.running("search/owner")
    assert scene.audit.terminated == {"borrower"}
    eventually(lambda: evictions(scene, tenant="ads", cause="reclaim") == before + 1, "the metric")


def test_online_work_preempts_its_own_tenants_experiment(scene):
    scene.node("a", [card()])
    scene.tenants(ads={"guarantee": 1})
    scene.run(gpu_pod("ads/trial", rank="experiment"))
    scene.run(gpu_pod("ads/service", rank="online"))
    scene.event("ads/trial", "Preempted", "ads/service")


def test_nobody_is_evicted_for_a_pod_that_would_still_not_fit_and_it_blocks_nobody(scene):
    scene.tenants(ads={}, search={"guarantee": 2}, web={"guarantee": 3})
    for node in "ab":
        scene.node(node, [card()] * 2)
        scene.run(
            gpu_pod(f"web/online-{node}", rank="online", spec=on(node)),
            gpu_pod(f"ads/borrower-{node}", spec=on(node)),
        )
    scene.submit(gpu_pod("search/wide", 2))
    scene.waiting("search/wide", "2 ")

    # Since this one evicts, the borrowers had run for long enough.
    scene.run(gpu_pod("web/narrow", rank="online", spec=on("b")))
    scene.audit.catch_up()
    assert scene.audit.terminated == {"borrower-b"}


def test_a_disruption_budget_holds_until_it_is_loosened(scene):
    scene.node("a", [card()])
    scene.tenants(ads={}, search={"guarantee": 1})
    scene.run(gpu_pod("ads/guarded", labels=GUARDED))
    set_budget(scene, "ads", healthy=1, allowed=0)

    scene.submit(gpu_pod("search/owner"))
    scene.event("ads/guarded", "Spared", "budget")
    scene.waiting("search/owner")
    assert not scene.audit.terminated

    scene.api.delete("poddisruptionbudgets", "guard", "ads")
    scene.running("search/owner")


def test_a_borrower_without_a_budget_goes_in_place_of_one_with(scene):
    scene.node("a", [card()] * 2)
    scene.tenants(ads={}, search={"guarantee": 1})
    scene.run(gpu_pod("ads/older"))
    # The younger would lose less, so it is the first choice.
    scene.run(gpu_pod("ads/guarded", labels=GUARDED))
    set_budget(scene, "ads", healthy=1, allowed=0)

    scene.run(gpu_pod("search/owner"))
    scene.audit.catch_up()
    assert scene.audit.terminated == {"older"}


def test_of_two_victims_under_a_budget_of_one_neither_is_evicted(scene):
    scene.node("a", [card()] * 2)
    scene.tenants(ads={}, search={"guarantee": 2})
    scene.run(*(gpu_pod(f"ads/guarded{i}", labels=GUARDED) for i in range(2)))
    set_budget(scene, "ads", healthy=2, allowed=1)

    scene.submit(gpu_pod("search/owner", 2))
    eventually(lambda: scene.api.list("events", "ads", fieldSelector="reason=Spared"), "a refusal")
    assert not any("deletionTimestamp" in p["metadata"] for p in scene.api.list("pods", "ads"))

    scene.api.patch("poddisruptionbudgets", "guard", "ads", spec={"minAvailable": 0})
    scene.running("search/owner")


def test_deleting_a_tenant_evicts_none_of_its_pods(scene):
    scene.node("a", [card()])
    scene.tenants(ads={"guarantee": 1}, search={"guarantee": 1})
    scene.run(gpu_pod("ads/service"))
    scene.api.delete("tenants", "ads")
    scene.tenants(search={"guarantee": "1.5"})
    scene.node("b", [card()])
    scene.tenants(web={})
    scene.run(gpu_pod("web/borrower"))

    scene.submit(gpu_pod("search/first", spec=on("a")))
    # Since this one evicts, the older pod had run for long enough too.
    scene.run(gpu_pod("search/second", memory="1Gi", rank="online", spec=on("b")))
    scene.waiting("search/first")
    assert scene.audit.terminated == {"borrower"}
