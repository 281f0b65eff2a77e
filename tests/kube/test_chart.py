"""The chart: what it renders, the rights that it grants, and upgrading and uninstalling it."""

import pytest
import yaml

from harness.kube.api import ApiError, eventually
from harness.kube.install import ACCOUNT, CHART, NAMESPACE
from harness.kube.objects import INVENTORY, MIG_WANTED, card, gpu, pod, tenant

WEBHOOK = "rateio-webhook"
EVERYTHING = {
    "image": {"repository": "example/rateio", "digest": "sha256:" + "0" * 64},
    "scheduler": {"config": {"min_run": False, "isolation": {"online": ["mig"]}}},
    "kubeScheduler": {"image": {"repository": "kube-scheduler", "tag": "v1.32.4"}},
    "webhook": {"runtimeClassName": "nvidia", "kaiPriorityClasses": True},
    "metrics": {"podMonitor": {"enabled": True}},
}


def render(plane, values, check=True):
    options = ["--namespace", NAMESPACE, "--values", "-"]
    return plane.helm("template", "rateio", CHART, *options, stdin=values, check=check)


def objects_in(rendered):
    items = filter(None, yaml.load_all(rendered.stdout, yaml.CSafeLoader))
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


def refusal(call, *arguments, **options):
    """Waits for it, since a policy takes a moment to come into force. The call is a dry run."""

    def refused():
        try:
            call(*arguments, dryRun="All", **options)
        except ApiError as error:
            return error.message
        return None

    return eventually(refused, f"a refusal of {arguments}")


def test_the_chart_passes_helms_lint_and_has_the_programs_version(plane):
    plane.helm("lint", "--strict", CHART)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert f"project(rateio VERSION {version} " in (CHART / "../../../CMakeLists.txt").read_text()


def test_values_reach_the_scheduler_and_a_new_config_restarts_it(plane):
    plain, full = (objects_in(render(plane, values)) for values in ({}, EVERYTHING))
    before, after = (each["Deployment", ACCOUNT]["spec"]["template"] for each in (plain, full))
    checksums = {each["metadata"]["annotations"]["checksum/config"] for each in (before, after)}
    assert len(checksums) == 2
    assert [each["image"] for each in after["spec"]["containers"]] == [
        "example/rateio@sha256:" + "0" * 64,
        "kube-scheduler:v1.32.4",
    ]
    rules = yaml.safe_load(full["ConfigMap", ACCOUNT]["data"]["rateio.yaml"])
    assert rules == {"min_run": "off", "isolation": {"online": ["mig"]}}
    assert {("PodMonitor", "rateio"), ("PriorityClass", "train")} <= full.keys() - plain.keys()


def test_the_service_leads_to_the_webhook_and_its_pod_is_restricted(plane, release, cluster):
    rendered = objects_in(render(plane, {}))
    template = rendered["Deployment", ACCOUNT]["spec"]["template"]
    service = rendered["Service", WEBHOOK]["spec"]
    [port] = service["ports"]
    assert service["selector"].items() <= template["metadata"]["labels"].items()
    assert port["targetPort"] in [p["name"] for p in template["spec"]["containers"][0]["ports"]]
    for hook in rendered["MutatingWebhookConfiguration", WEBHOOK]["webhooks"]:
        assert hook["clientConfig"]["service"]["port"] == port["port"]
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    space = cluster.namespace("chart-strict", labels=strict)
    spec = template["spec"] | {"serviceAccountName": "default"}
    cluster.api.create(pod(space, "a", **spec), dryRun="All")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"scheduler": {"config": {"minRun": "1s"}}}, "minRun"),
        ({"webhook": {"url": "http://127.0.0.1"}}, "webhook/url"),
        ({"kubeScheduler": {"image": {"repository": "kube-scheduler"}}}, "your cluster's version"),
    ],
)
def test_bad_values_are_refused(plane, values, words):
    assert words in render(plane, values, check=False).stderr


def test_the_policies_expressions_fit_their_types(release, cluster):
    def checked():
        policies = cluster.api.list("validatingadmissionpolicies")
        return all("typeChecking" in each["status"] for each in policies) and policies

    policies = eventually(checked, "kube-controller-manager to check the policies")
    assert [each["status"]["typeChecking"] for each in policies] == [{}] * len(policies)


def test_a_tenant_takes_cards_as_numbers_or_quantities_and_refuses_nonsense(release, cluster):
    api = cluster.api
    api.create(tenant("a", guarantee=0.5, limit="2.5", models=[{"name": "L4", "limit": "500m"}]))
    head, row = cluster.kubectl("get", "tenants").stdout.splitlines()
    assert row[head.index("LIMIT") :].startswith("2.5")
    for spec, words in [
        ({"guarantee": 3, "limit": 2.5}, "more than its limit"),
        ({"models": [{"name": "L4", "guarantee": 1, "limit": "500m"}]}, "more than its limit"),
        ({"guarantee": {"L4": 1}}, "under spec.models"),
        ({"limit": -1}, "greater than or equal to 0"),
        ({"limit": "4Gi"}, "should match"),
        ({"parent": "b"}, "its own parent"),
        ({"classes": ["urgent"]}, "supported values"),
        ({"models": [{"name": "L4"}]}, "Required value"),
        ({"namespaces": ["x", "x"]}, "Duplicate"),
    ]:
        assert words in refusal(api.create, tenant("b", **spec))


def test_the_scheduler_has_no_right_that_it_does_not_need(plane, release):
    def may(verb, resource, group="", **more):
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "resource": resource, "subresource": subresource, "group": group}
        user = f"system:serviceaccount:{NAMESPACE}:{ACCOUNT}"
        review = {"spec": {"user": user, "resourceAttributes": asked | more}}
        where = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return plane.api.call("POST", where, review)["status"]["allowed"]

    admission = "admissionregistration.k8s.io"
    assert may("patch", "secrets", namespace=NAMESPACE, name=WEBHOOK)
    assert may("patch", "mutatingwebhookconfigurations", admission, name=WEBHOOK)
    # A newer kube-scheduler needs these.
    assert may("watch", "devicetaintrules", "resource.k8s.io")
    assert may("update", "resourceclaims/binding", "resource.k8s.io")
    assert not may("get", "secrets", namespace=NAMESPACE, name="other")
    assert not may("list", "secrets", namespace=NAMESPACE)
    assert not may("create", "secrets", namespace=NAMESPACE)
    assert not may("get", "secrets", namespace="default", name=WEBHOOK)
    assert not may("patch", "mutatingwebhookconfigurations", admission, name="other")
    assert not may("patch", "validatingadmissionpolicies", admission)
    assert not may("patch", "tenants", "rateio.dev")
    assert not may("update", "leases", "coordination.k8s.io", name="kube-scheduler")
    for verb, resource in [("create", "pods"), ("delete", "pods"), ("create", "pods/exec")]:
        assert not may(verb, resource, namespace="default")
    assert not may("delete", "nodes")


def test_both_schedulers_have_every_right_that_they_use(cluster, scheduler):
    cluster.node("a", [card()])
    scheduler.wait_until_admitting(cluster.namespace("chart"))
    cluster.run(pod("chart", "a", gpu()))
    cluster.wait_for_event("chart", "a", "Scheduled")
    assert f':{ACCOUNT}" cannot ' not in (
        scheduler.kube_scheduler.log + scheduler.rateio.log
    ).replace("\\", "")


def patcher(api):
    def patch(where, change, **query):
        return api.call(
            "PATCH", f"/api/v1/{where}", change, "application/merge-patch+json", **query
        )

    return patch


def test_the_scheduler_and_an_agent_may_each_change_only_their_own_fields(plane, release, cluster):
    for name in ["own", "other"]:
        cluster.node(name, [card()])
    cluster.api.create(pod(cluster.namespace("chart"), "theirs"))
    node = {"apiVersion": "v1", "kind": "Node", "name": "own"}
    clients = [
        plane.api_with(plane.token_of(NAMESPACE, ACCOUNT)),
        plane.api_with(plane.token_of(NAMESPACE, "rateio-agent", boundObjectRef=node)),
    ]
    scheduler, agent = map(patcher, clients)
    wanted = {"metadata": {"annotations": {MIG_WANTED: "[]"}}}
    report = {
        "metadata": {"annotations": {INVENTORY: "{}"}, "labels": {"nvidia.com/gpu.count": "1"}}
    }
    for patch, forbidden in [(scheduler, report), (agent, wanted)]:
        for change in [
            forbidden,
            {"spec": {"unschedulable": True}},
            {"metadata": {"labels": {"rateio.dev/share": None}}},
        ]:
            assert "may change only" in refusal(patch, "nodes/own", change)
    assert "the node that it runs on" in refusal(agent, "nodes/other", report)
    assert "only its own pods" in refusal(scheduler, "namespaces/chart/pods/theirs", wanted)
    # The webhook may be up or down, and leaves a pod like this alone.
    ours = cluster.api.create(pod("chart", "ours", schedulerName="rateio", nodeName="own"))
    image = {"spec": {"containers": [ours["spec"]["containers"][0] | {"image": "other"}]}}
    assert "not their containers" in refusal(scheduler, "namespaces/chart/pods/ours", image)
    binding = {"metadata": {"name": "theirs", "labels": {"rateio.dev/pool": "free"}}}
    binding["target"] = {"name": "own"}
    where = "/api/v1/namespaces/chart/pods/theirs/binding"
    assert "or labels" in refusal(clients[0].call, "POST", where, binding)
    scheduler("nodes/own", wanted)
    agent("nodes/own", report)
    for client in clients:
        client.close()


def test_an_upgrade_keeps_the_certificate_and_brings_new_pod_defaults(
    plane, release, cluster, scheduler
):
    def trust():
        hooks = cluster.api.get("mutatingwebhookconfigurations", WEBHOOK)["webhooks"]
        secret = cluster.api.get("secrets", WEBHOOK, NAMESPACE)
        return [hook["clientConfig"]["caBundle"] for hook in hooks], secret["data"]

    def admitted():
        return cluster.api.create(pod("chart", "a", gpu()), dryRun="All")["spec"]

    runtime = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
        "overhead": {"podFixed": {"cpu": "10m"}},
    }
    cluster.kubectl("apply", "-f", "-", stdin=runtime)
    cluster.node("a", [card()])
    scheduler.wait_until_admitting(cluster.namespace("chart"))
    before = trust()
    # Or it would put back whatever the upgrade broke.
    scheduler.rateio.kill()
    options = ["--namespace", NAMESPACE, "--reuse-values", "--set", "webhook.timeoutSeconds=20"]
    try:
        plane.helm("upgrade", "rateio", CHART, *options, "--set", "webhook.runtimeClassName=nvidia")
        assert trust() == before
        scheduler.restart()
        scheduler.wait_until_admitting("chart")
        assert admitted()["overhead"] == {"cpu": "10m"}
    finally:
        release.install()
    eventually(
        lambda: "runtimeClassName" not in admitted(), "the running webhook to see the change"
    )


def test_uninstalling_leaves_tenants_and_pods_that_can_be_changed_and_deleted(
    release, cluster, scheduler
):
    api = cluster.api
    cluster.node("a", [card()])
    space = cluster.tenant("chart", limit=1)
    scheduler.wait_until_admitting(space)
    for name in ["kept", "deleted"]:
        cluster.run(pod(space, name, gpu(memory="1Gi")))
    try:
        release.uninstall()
        scheduler.rateio.kill()
        scheduler.kube_scheduler.kill()
        assert api.list("validatingadmissionpolicies") == []
        assert api.list("mutatingwebhookconfigurations") == []
        assert api.get("tenants", "chart")["spec"]["limit"] == 1
        cluster.kubectl("set", "image", "-n", space, "pod/kept", "main=newer")
        api.delete("pods", "deleted", space)
        cluster.wait_until_gone(space, "deleted")
        kept = api.get("pods", "kept", space)
        assert (kept["status"]["phase"], "deletionTimestamp" in kept["metadata"]) == (
            "Running",
            False,
        )
    finally:
        release.install()
        api.delete("leases", "rateio", NAMESPACE)
        # The ServiceAccount is a new one.
        release.plane.kubeconfig_of(NAMESPACE, ACCOUNT)
