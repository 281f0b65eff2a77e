"""The webhook and the policies, as the API server calls them."""

import base64
import http.client
import json
import socket
import ssl
import time
from contextlib import closing, suppress

import pytest

from harness.certificates import CURVE, openssl
from harness.kube.api import ApiError, Watch, eventually, path
from harness.kube.install import NAMESPACE, Replica, can_rename_host
from harness.kube.objects import CARDS, GATE, annotation, card, container, gpu, mig_card, pod
from harness.waiting import PATIENCE

TEAM = "hook"
WEBHOOK = "rateio-webhook"
CONFIGURATIONS = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
HAMI = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3000", "nvidia.com/gpucores": "30"}
TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
EXPERIMENT = {"rateio.dev/class": "experiment"}


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as refused:
        call(*arguments, **options)
    return refused.value.message


@pytest.fixture
def api(cluster, scheduler):
    """Of a cluster with one tainted GPU node, where the webhook and the policies are in force."""
    cluster.node("gpu", [card(), card(), mig_card()], taints=[TAINT])
    scheduler.wait_until_admitting(cluster.namespace(TEAM))
    cluster.namespace("hook-outside", share=False)

    def is_guarded():
        try:
            cluster.api.create(pod("hook-outside", "probe", gpu()), dryRun="All")
        except ApiError as error:
            return "has not opted in" in error.message
        return False

    eventually(is_guarded, "the policies")
    return cluster.api


def grant(running):
    [only] = annotation(running, CARDS)["main"]
    return only


def workload(kind, limits):
    labels = {"app": "work"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container(limits)]}}
    spec = {"template": template, "selector": {"matchLabels": labels}}
    if kind.endswith("Job"):
        template["spec"]["restartPolicy"] = "Never"
        spec = {"template": template}
    if kind == "CronJob":
        spec = {"schedule": "@yearly", "jobTemplate": {"spec": spec}}
    return {
        "apiVersion": "batch/v1" if kind.endswith("Job") else "apps/v1",
        "kind": kind,
        "metadata": {"namespace": TEAM, "name": kind.lower()},
        "spec": spec,
    }


def test_other_schedulers_manifests_run_unchanged_and_keep_their_caps(api, cluster):
    api.apply(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "build-preemptible"},
            "value": 75,
        }
    )
    kai = pod(
        TEAM,
        "kai",
        annotations={"gpu-fraction": "0.25"},
        labels={"kai.scheduler/queue": "research"},
        schedulerName="kai-scheduler",
        priorityClassName="build-preemptible",
    )
    volcano = {"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "2048"}
    for manifest, wanted in [
        (pod(TEAM, "whole", {"nvidia.com/gpu": "1"}), ("whole", 24576)),
        (pod(TEAM, "mig", {"nvidia.com/mig-3g.20gb": "1"}), ("mig", 19968)),
        (pod(TEAM, "hami", HAMI, annotations=EXPERIMENT), ("mps", 3000)),
        (pod(TEAM, "volcano", volcano, schedulerName="volcano"), ("mps", 2048)),
        (kai, ("mps", 6144)),
    ]:
        running = cluster.run(manifest)
        assert (grant(running)["isolation"], grant(running)["mib"]) == wanted
        [main] = running["spec"]["containers"]
        [source] = [each for each in main["env"] if each["name"] == "RATEIO_GPU_MEMORY_MIB"]
        key = source["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
        assert running["metadata"]["annotations"][key] == str(wanted[1])
    assert running["metadata"]["annotations"]["rateio.dev/class"] == "experiment"


def test_a_limit_that_nothing_enforces_is_called_advisory_at_apply(api):
    api.create(pod(TEAM, "a", gpu(memory="4Gi"), annotations=EXPERIMENT), dryRun="All")
    assert ["advisory" in warning for warning in api.warnings] == [True]


def test_an_impossible_pod_is_refused_with_the_reason(api, cluster):
    large = pod(TEAM, "a", gpu(memory="100Gi"))
    done = cluster.kubectl("apply", "-f", "-", stdin=large, check=False)
    assert "denied the request: the pod " in done.stderr
    assert "100" in done.stderr
    assert cluster.pods(TEAM) == {}


def test_an_impossible_workload_is_refused_when_it_is_applied(api, cluster):
    kinds = ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"]

    def applied(limits):
        items = {"apiVersion": "v1", "kind": "List", "items": [workload(k, limits) for k in kinds]}
        return cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=items, check=False)

    assert applied({"nvidia.com/gpumem": "99000"}).stderr.count("the template's pod") == len(kinds)
    assert applied(HAMI).stdout.count("created") == len(kinds)


def test_a_workload_that_has_become_impossible_can_still_be_scaled(api, cluster):
    api.create(workload("Deployment", HAMI))
    eventually(lambda: cluster.bound(TEAM), "its pod")
    api.delete("nodes", "gpu")
    scaled = api.patch("deployments", "deployment", TEAM, spec={"replicas": 0})
    assert scaled["spec"]["replicas"] == 0


def test_a_pod_is_judged_by_the_tenant_that_was_created_just_before_it(api, cluster):
    cluster.tenant("hook-other")
    cluster.tenant(TEAM, limit=1.5, classes=["online"])
    assert api.create(pod(TEAM, "a", gpu()), dryRun="All")["spec"]["schedulerName"] == "rateio"

    def is_refused():
        with suppress(ApiError):
            return not api.create(pod(TEAM, "a", gpu(2)), dryRun="All")
        return True

    eventually(is_refused, "the limit")
    assert "1.5" in refusal(api.create, pod(TEAM, "a", {"nvidia.com/gpu": "2"}))
    assert "permitted only" in refusal(api.create, pod(TEAM, "a", gpu(), annotations=EXPERIMENT))


@pytest.mark.parametrize("how", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_pods_manifest_can_be_applied_again_and_a_copy_is_placed_afresh(api, cluster, how):
    env = [{"name": "A", "value": "1"}, {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    manifest = pod(
        TEAM,
        "a",
        containers=[container(HAMI, env=env), container(name="log")],
        schedulerName="hami-scheduler",
        tolerations=[{"key": "own", "operator": "Exists"}],
    )
    assert "has replaced" in cluster.kubectl("apply", *how, "-f", "-", stdin=manifest).stderr
    first = cluster.wait_until_running(TEAM, "a")
    manifest["spec"]["containers"][1]["image"] = "newer"
    cluster.kubectl("apply", *how, "-f", "-", stdin=manifest)
    containers = api.get("pods", "a", TEAM)["spec"]["containers"]
    assert (containers[0], containers[1]["image"]) == (first["spec"]["containers"][0], "newer")

    first["metadata"] |= {"name": "copy", "resourceVersion": ""}
    copy = api.create(first)
    assert (annotation(copy, CARDS), copy["spec"].get("nodeName")) == (None, None)
    assert copy["spec"]["containers"] == first["spec"]["containers"]
    cluster.wait_until_running(TEAM, "copy")


@pytest.mark.parametrize("how", [[], ["--server-side"]])
@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "rateio.dev/gpu"])
def test_an_init_container_with_fewer_cards_can_be_applied_again(api, cluster, how, resource):
    cluster.node("pair", [card(), card()])
    manifest = pod(TEAM, "a", {resource: "2"}, initContainers=[container({resource: "1"}, "warm")])
    for _ in range(2):
        cluster.kubectl("apply", *how, "-f", "-", stdin=manifest)
    (init,) = api.get("pods", "a", TEAM)["spec"]["initContainers"]
    assert init["resources"]["limits"] == {"rateio.dev/gpu": "2"}


def test_no_pod_writes_its_own_assignment(api, cluster):
    forged = {CARDS: '{"main": []}', "rateio.dev/env-0-devices": "all"}
    created = api.create(pod(TEAM, "a", gpu(), annotations=forged), dryRun="All")
    assert created["metadata"]["annotations"] == {"rateio.dev/class": "batch"}
    for space in [TEAM, "hook-outside"]:
        assert "only Rateio's scheduler" in refusal(api.create, pod(space, "a", annotations=forged))

    api.create(pod("hook-outside", "plain", schedulerName="nobody"))
    binding = {"metadata": {"name": "plain", "annotations": forged}, "target": {"name": "gpu"}}
    where = path("pods", "plain/binding", "hook-outside")
    assert "only Rateio's scheduler" in refusal(api.call, "POST", where, binding)
    binding["metadata"] = {"name": "plain", "labels": {"rateio.dev/pool": "free"}}
    assert "who is billed" in refusal(api.call, "POST", where, binding)

    cluster.run(pod(TEAM, "a", gpu(memory="1Gi")))
    for name in ["a", "a/status"]:
        for change, words in [
            ({"annotations": forged}, "only Rateio's scheduler"),
            ({"annotations": {CARDS: None}}, "only Rateio's scheduler"),
            ({"annotations": {"rateio.dev/class": "online"}}, "rateio.dev/class is fixed"),
            ({"annotations": {"cdi.k8s.io/own": "nvidia.com/gpu=all"}}, "cdi.k8s.io"),
            ({"labels": {"rateio.dev/pool": "free"}}, "who is billed"),
        ]:
            assert words in refusal(api.patch, "pods", name, TEAM, metadata=change)
        api.patch("pods", name, TEAM, metadata={"annotations": {"note": name}})


def test_no_pod_gets_cards_past_the_queue(api):
    everything = container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])
    for manifest, words in [
        (pod(TEAM, "a", gpu(), nodeName="gpu"), "sets nodeName"),
        (pod(TEAM, "a", containers=[everything]), "NVIDIA_VISIBLE_DEVICES would give"),
        (pod(TEAM, "a", initContainers=[everything | {"name": "i"}]), "NVIDIA_VISIBLE_DEVICES"),
        (pod(TEAM, "a", annotations={"cdi.k8s.io/own": "nvidia.com/gpu=all"}), "cdi.k8s.io"),
        (pod(TEAM, "a", gpu(), labels={"rateio.dev/pool": "free"}), "webhook.poolNamespaces"),
        (pod("hook-outside", "a", gpu(), nodeName="gpu"), "has not opted in"),
        (pod("hook-outside", "a", schedulerName="rateio"), "has not opted in"),
    ]:
        assert words in refusal(api.create, manifest)
    api.create(pod("hook-outside", "monitor", containers=[everything]), dryRun="All")
    spec = api.create(pod(TEAM, "a", gpu(), schedulerName="mine"), dryRun="All")["spec"]
    assert (spec["schedulerName"], spec["schedulingGates"]) == ("rateio", [{"name": GATE}])


def test_a_pod_that_removes_its_gate_still_waits_for_its_quota(api, cluster):
    cluster.tenant(TEAM, limit=1)
    eventually(lambda: api.get("tenants", TEAM).get("status"), "the scheduler to see the tenant")
    cluster.run(pod(TEAM, "first", gpu()))
    api.create(pod(TEAM, "second", gpu()))
    api.patch("pods", "second", TEAM, spec={"schedulingGates": None})
    cluster.wait_for_event(TEAM, "second", "FailedScheduling")
    assert list(cluster.bound(TEAM)) == ["first"]
    api.delete("pods", "first", TEAM)
    cluster.wait_until_running(TEAM, "second")


def test_an_ephemeral_container_sees_no_card(api, cluster):
    debugger = {"name": "debug", "image": "cuda"}
    cluster.run(pod(TEAM, "a", gpu()))
    spec = {"ephemeralContainers": [debugger]}
    [added] = api.patch("pods", "a/ephemeralcontainers", TEAM, spec=spec)["spec"][
        "ephemeralContainers"
    ]
    assert added["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    api.create(pod(TEAM, "plain"))
    debugger["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    assert "would give" in refusal(api.patch, "pods", "plain/ephemeralcontainers", TEAM, spec=spec)


def test_the_releases_namespace_may_run_only_a_pools_gpu_pods(api):
    pool = pod(NAMESPACE, "a", gpu(memory="1Gi"), labels={"rateio.dev/pool": "main"})
    assert api.create(pool, dryRun="All")["spec"]["schedulingGates"] == [{"name": GATE}]
    assert "has not opted in" in refusal(api.create, pod(NAMESPACE, "a", gpu()))


def test_while_the_webhook_is_down_only_new_gpu_pods_are_held_up(api, cluster, scheduler):
    cluster.run(pod(TEAM, "running", HAMI))
    scheduler.rateio.kill()
    assert "failed calling webhook" in refusal(api.create, pod(TEAM, "a", HAMI))
    for manifest in [
        pod(TEAM, "plain"),
        pod(TEAM, "zero", {"nvidia.com/gpu": "0"}),
        pod(TEAM, "network", {"nvidia.com/hostdev": "1"}),
        pod("hook-outside", "theirs", HAMI),
        pod(NAMESPACE, "control"),
    ]:
        assert api.create(manifest, dryRun="All")["spec"]["schedulerName"] == "default-scheduler"
    api.create(pod(TEAM, "queued", schedulerName="rateio"), dryRun="All")
    api.create(workload("Deployment", HAMI), dryRun="All")
    cluster.kubectl("set", "image", "-n", TEAM, "pod/running", "main=newer")
    api.delete("pods", "running", TEAM)
    cluster.wait_until_gone(TEAM, "running")


def stored(secret, name):
    return base64.b64decode(secret.get("data", {}).get(name, "")).decode()


def bundles(*configurations):
    hooks = [hook for each in configurations for hook in each["webhooks"]]
    return {base64.b64decode(hook["clientConfig"].get("caBundle", "")).decode() for hook in hooks}


def trusts(api, certificate):
    found = bundles(*(api.get(plural, WEBHOOK) for plural in CONFIGURATIONS))
    return all(certificate in bundle for bundle in found)


def served_by(replica):
    return ssl.get_server_certificate(("127.0.0.1", replica.webhook_port), timeout=PATIENCE)


def store(api, files):
    data = {name: text and base64.b64encode(text.encode()).decode() for name, text in files.items()}
    api.patch("secrets", WEBHOOK, NAMESPACE, data=data)


def test_a_bad_call_gets_an_error_and_does_no_harm(api, scheduler):
    trust = ssl.create_default_context(cadata=served_by(scheduler))
    for method, where, body, status, words in [
        ("GET", "/pods", None, 404, "only POST"),
        ("POST", "/pods", "{", 400, "JSON"),
        ("POST", "/pods", json.dumps({"request": {"uid": "u"}}), 400, "no AdmissionReview"),
    ]:
        link = http.client.HTTPSConnection(
            "127.0.0.1", scheduler.webhook_port, timeout=PATIENCE, context=trust
        )
        with closing(link):
            link.request(method, where, body)
            reply = link.getresponse()
            assert (reply.status, words in reply.read().decode()) == (status, True)
    api.create(pod(TEAM, "a", gpu()), dryRun="All")


def test_the_certificate_is_also_good_for_the_services_name(api, scheduler):
    [bundle] = bundles(api.get(CONFIGURATIONS[0], WEBHOOK))
    trust = ssl.create_default_context(cadata=bundle)
    with (
        socket.create_connection(("127.0.0.1", scheduler.webhook_port), PATIENCE) as plain,
        trust.wrap_socket(plain, server_hostname=f"{WEBHOOK}.{NAMESPACE}.svc") as secured,
    ):
        assert ssl.cert_time_to_seconds(secured.getpeercert()["notAfter"]) > time.time() + 1e7


def test_a_cabundle_that_was_wiped_is_put_back(api, scheduler):
    for plural in CONFIGURATIONS:
        hooks = api.get(plural, WEBHOOK)["webhooks"]
        del hooks[-1]["clientConfig"]["caBundle"]
        assert "" in bundles(api.patch(plural, WEBHOOK, webhooks=hooks))
    eventually(lambda: trusts(api, served_by(scheduler)), "the caBundle")
    scheduler.wait_until_admitting(TEAM)


def test_replicas_that_find_the_secret_damaged_agree_on_a_new_certificate(
    api, release, scheduler, tmp_path
):
    if not can_rename_host():
        pytest.skip("needs user namespaces")
    old = served_by(scheduler)
    with Replica(release, tmp_path, host="second", is_whole=False) as second:
        second.wait_until_ready()
        assert served_by(second) == old
        store(api, {"tls.key": "damaged"})

        def agree():
            shared = stored(api.get("secrets", WEBHOOK, NAMESPACE), "tls.crt")
            return old != shared == served_by(scheduler) == served_by(second)

        eventually(agree, "both to serve what the Secret holds")
    scheduler.wait_until_admitting(TEAM)


def test_a_certificate_near_its_end_is_replaced_with_no_failed_call(api, scheduler, tmp_path):
    end = int(time.time()) + 10
    first, last = (time.strftime("%Y%m%d%H%M%SZ", time.gmtime(at)) for at in (end - 9000, end))
    openssl(
        *["req", "-config", "/dev/null", "-x509", "-noenc", *CURVE, "-subj", "/CN=ending"],
        *["-not_before", first, "-not_after", last],
        *["-addext", f"subjectAltName=IP:127.0.0.1,DNS:{WEBHOOK}.{NAMESPACE}.svc"],
        *["-out", tmp_path / "crt", "-keyout", tmp_path / "key"],
    )
    ending, key = (tmp_path / "crt").read_text(), (tmp_path / "key").read_text()
    old = served_by(scheduler)
    store(api, {"previous.crt": ending})
    eventually(lambda: trusts(api, ending), "the API server to be given it")
    changes = []
    with (
        Watch(api, CONFIGURATIONS[0], lambda item, _: changes.append(item)),
        Watch(api, "secrets", lambda item, _: changes.append(item)),
    ):
        store(api, {"tls.crt": ending, "tls.key": key, "previous.crt": old})

        def replacement():
            try:
                api.create(pod(TEAM, "a", gpu()), dryRun="All")
            except ApiError:
                # Only a machine that stalls lets it run out.
                assert time.time() >= end
            time.sleep(0.1)
            return (served := served_by(scheduler)) not in {old, ending} and served

        new = eventually(replacement, "a new certificate")
        eventually(replacement, "a call with it")

        def first_version(holds):
            found = eventually(lambda: next(filter(holds, changes), None), "the watch")
            return int(found["metadata"]["resourceVersion"])

        trusted = first_version(lambda item: "webhooks" in item and new in min(bundles(item)))
        assert trusted < first_version(lambda item: stored(item, "tls.crt") == new) or (
            time.time() >= end
        )
