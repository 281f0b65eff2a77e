"""Tenants' status, `rateio status` and the metrics tell the same story of a cluster."""

import json

import pytest

from harness.kube.api import eventually
from harness.kube.objects import card
from harness.kube.scene import gpu_pod
from harness.server import rateio


@pytest.fixture
def busy(scene):
    """Of three cards, ads has one and a half, search a quarter, and one of its pods waits."""
    scene.node("a", [card(24576)] * 2)
    scene.node("b", [card(16384, "T4")])
    scene.api.apply(
        {
            "apiVersion": "rateio.dev/v1alpha1",
            "kind": "Tenant",
            "metadata": {"name": "shop"},
            "spec": {},
        }
    )
    scene.tenants(ads={"guarantee": 1, "parent": "shop"}, search={"guarantee": "0.5", "limit": 2})
    scene.run(gpu_pod("ads/whole", gpu_model="L4", rank="online"))
    scene.run(gpu_pod("ads/half", memory="12Gi", gpu_model="L4"))
    scene.run(gpu_pod("search/quarter", memory="4Gi", gpu_model="T4"))
    scene.submit(gpu_pod("search/large", memory="18Gi"))
    scene.waiting("search/large")
    return scene


def status(scene, *arguments):
    return rateio("status", "--kubeconfig", scene.cluster.plane.kubeconfig, *arguments)


def rows_of(text):
    return [line.split() for line in text.splitlines()]


def test_kubectl_shows_each_tenants_use(busy):
    def show():
        statuses = {each["metadata"]["name"]: each["status"] for each in busy.api.list("tenants")}
        return statuses["search"]["waiting"] == 1 and statuses["search"]["running"] == 1

    eventually(show, "the tenants' status")
    head, *rows = (row[:-1] for row in rows_of(busy.cluster.kubectl("get", "tenants").stdout))
    assert head == ["NAME", "READY", "GUARANTEE", "LIMIT", "USED", "BORROWED", "RUNNING", "WAITING"]
    assert rows == [
        ["ads", "True", "1", "1.5", "0.5", "2", "0"],
        ["search", "True", "0.5", "2", "0.25", "0", "1", "1"],
        ["shop", "True", "1", "1.5", "0.5", "2", "0"],
    ]


def test_a_faulty_tenant_says_what_is_wrong_and_holds_up_no_other(scene):
    scene.node("a", [card()])
    scene.tenants(ads={}, search={"parent": "missing"})
    (ready,) = scene.api.get("tenants", "search")["status"]["conditions"]
    assert ready["status"] == "False"
    assert "missing" in ready["message"]
    assert "missing" in status(scene).stdout
    scene.run(gpu_pod("ads/p"))


def test_status_shows_cards_tenants_queues_and_fragments(busy):
    done = status(busy)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"{busy.scheduler.host} leads" in done.stdout
    assert ["L4", "2", "1.5", "0", "0", "0.5", "0"] in rows_of(done.stdout)
    assert "ads/half (12 GiB)" in done.stdout
    assert "needs 18 GiB on one card" in done.stdout

    report = json.loads(status(busy, "--format", "json").stdout)
    used = {each["tenant"]: (each["used"], each["borrowed"]) for each in report["tenants"]}
    assert used == {"ads": (1.5, 0.5), "shop": (1.5, 0.5), "search": (0.25, 0)}
    assert sorted(each["allocated_mib"] for each in report["cards"]) == [4096, 12288, 24576]
    assert [each["pod"] for each in report["waiting"]] == ["search/large"]


def test_status_says_why_a_pod_waits_and_where_another_runs(busy):
    reason = json.loads(status(busy, "search/large", "--format", "json").stdout)["reason"]
    assert reason == busy.waiting("search/large")
    assert "has GPU-b-0: 4 GiB by mps" in status(busy, "-n", "search", "quarter").stdout
    missing = status(busy, "search/none")
    assert missing.returncode == 1
    assert "not found" in missing.stderr


def test_the_metrics_count_cards_queues_and_card_time(busy):
    before = busy.scheduler.metrics()
    assert before.total("rateio_cluster_cards", model="L4") == 2
    assert before.total("rateio_cluster_allocated_cards", tenant="ads", model="L4") == 1.5
    assert before.total("rateio_cluster_allocated_cards") == 1.75
    assert before.total("rateio_cluster_waiting_pods", tenant="search", **{"class": "batch"}) == 1
    assert before.total("rateio_cluster_unmet_cards", tenant="search") == 0.75

    busy.delete("ads/half")
    busy.running("search/large")
    bindings = "rateio_cluster_bindings_total"
    eventually(lambda: busy.scheduler.metrics().total(bindings) == before.total(bindings) + 1, "it")
    first = busy.scheduler.metrics()
    second = eventually(
        lambda: (new := busy.scheduler.metrics()).text != first.text and new, "more"
    )

    def charged(**labels):
        name = "rateio_cluster_card_seconds_total"
        return second.total(name, **labels) - first.total(name, **labels)

    # Between the two, ads held one card, and search a quarter of a T4 and three of an L4.
    assert charged(tenant="ads", namespace="ads") > 0
    assert charged(tenant="search", model="T4") == pytest.approx(
        charged(tenant="ads") / 4, abs=1e-5
    )
    assert charged(tenant="search") == pytest.approx(charged(tenant="ads"), abs=1e-5)
