"""The chart's pool: installed on the real API server, and its containers run as processes."""

import http.client
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import yaml

from harness import models
from harness.kube import install, objects
from harness.kube.api import eventually
from harness.kube.cluster import add_namespace
from harness.kube.local_pod import LocalPod
from harness.kube.programs import Daemon, free_port, program
from harness.plain_http import inputs, tensor
from harness.prometheus import Prometheus
from harness.server import rateio
from harness.waiting import PATIENCE

CHART = install.CHART
NAMESPACE, RELEASE, NAME = "serving", "embed", "embed-rateio-pool"
BODY = inputs(tensor([1]))
VOLUME = {"volume": {"persistentVolumeClaim": {"claimName": "models"}}}
ON_CPU = {"gpu": {"enabled": False}}
SCALED_OBJECTS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "scaledobjects.keda.sh"},
    "spec": {
        "group": "keda.sh",
        "scope": "Namespaced",
        "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


class Release:
    """One that has only a pool."""

    def __init__(self, plane, namespace=NAMESPACE):
        self.plane, self.api, self.namespace = plane, plane.api, namespace

    def install(self, **pool):
        """Returns the pods' template."""
        values = {"scheduler": {"enabled": False}, "agent": {"enabled": False}}
        values["pool"] = {"enabled": True, **pool}
        command = ["upgrade", "--install", RELEASE, CHART, "-n", self.namespace, "-f", "-"]
        self.plane.helm(*command, stdin=values)
        return self.api.get("statefulsets", NAME, self.namespace)["spec"]["template"]

    def get(self, kind):
        return json.loads(self.plane.kubectl("get", kind, NAME, "-n", NAMESPACE, "-ojson").stdout)

    def secret(self, name, **data):
        metadata = {"name": name, "namespace": NAMESPACE}
        self.api.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}
        )

    def pod(self, template, folder):
        return LocalPod(self.api, NAMESPACE, template["spec"], folder)


@pytest.fixture(scope="module")
def pool(plane):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    add_namespace(plane.api, NAMESPACE, share=False, labels=labels)
    plane.kubectl("apply", "-f", "-", stdin=SCALED_OBJECTS)
    yield Release(plane)
    plane.helm("uninstall", RELEASE, "-n", NAMESPACE, "--ignore-not-found")
    plane.api.delete("pods", namespace=NAMESPACE, gracePeriodSeconds=0)


def render(plane, *settings):
    given = [part for setting in settings for part in ("--set", setting)]
    return plane.helm("template", "rateio", CHART, "--kube-version=1.34.0", *given, check=False)


def test_the_pool_is_off_by_default(plane):
    assert "component: pool" not in render(plane).stdout


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("pool.models.s3.bucket=", "the pool has no models"),
        ("pool.models.volume.nfs.path=/", "not both"),
        ("pool.config.state=/elsewhere", "is the chart's to set"),
        ("pool.drainDelaySeconds=120", "must be more than"),
        ("pool.autoscaling.kind=keda", "Prometheus's URL"),
        ("pool.autoscaling.target=70", "target"),
        ("pool.replica=3", "replica"),
        ("pool.gateway.enabled=true", "pool.gateway.models"),
    ],
)
def test_mistaken_values_are_refused_with_the_remedy(plane, setting, words):
    done = render(plane, "pool.enabled=true,pool.models.s3.bucket=models", setting)
    assert done.returncode != 0
    assert words in done.stderr


@pytest.mark.parametrize(
    ("devices", "price"),
    [([], 2), (["a.kind=cuda", "b.price_per_hour=3", "c.price_per_hour=0"], 5)],
)
def test_a_gateway_has_the_replicas_prices_and_floor_and_a_job_of_its_own(plane, devices, price):
    done = render(
        plane,
        "pool.enabled=true,pool.models.s3.bucket=models,metrics.podMonitor.enabled=true",
        "pool.gateway.enabled=true,pool.gateway.models={m}",
        "pool.config.billing.price_per_hour=2,pool.config.billing.currency=EUR",
        "pool.config.floor=10%",
        *(f"pool.config.devices.{each}" for each in devices),
    )
    items = filter(None, yaml.safe_load_all(done.stdout))
    made = {(item["kind"], item["metadata"]["name"]): item for item in items}
    gateway, replica = (
        json.loads(made["ConfigMap", f"rateio-{part}"]["data"]["rateio.yaml"])
        for part in ["gateway", "pool"]
    )
    assert gateway["models"]["m"]["upstream"]["price_per_hour"] == price
    assert (gateway["billing"], gateway["floor"]) == ({"currency": "EUR"}, "10%")
    assert replica["billing"]["price_per_hour"] == 2
    [rule] = made["PodMonitor", "rateio"]["spec"]["podMetricsEndpoints"][0]["relabelings"]
    labels = made["StatefulSet", "rateio-gateway"]["spec"]["template"]["metadata"]["labels"]
    assert (rule["regex"], rule["targetLabel"]) == (labels["app.kubernetes.io/component"], "job")


def test_replicas_ask_for_a_fraction_and_an_hpa_follows_the_signal(pool):
    template = pool.install(
        gpu={"memory": "6Gi", "compute": 30},
        models={"s3": {"bucket": "models"}},
        config={"tls": {"certificate": "a", "key": "b", "listeners": ["http"]}},
        autoscaling={"kind": "hpa"},
    )
    server = template["spec"]["containers"][0]
    assert server["resources"]["limits"] == {
        "rateio.dev/gpu": "1",
        "rateio.dev/gpu-memory": "6Gi",
        "rateio.dev/gpu-compute": "30",
    }
    assert server["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert template["metadata"]["annotations"]["rateio.dev/class"] == "online"
    assert (
        f"--pool={NAMESPACE}/{template['metadata']['labels']['rateio.dev/pool']}" in server["args"]
    )
    config = json.loads(pool.api.get("configmaps", NAME, NAMESPACE)["data"]["rateio.yaml"])
    assert config["devices"] == {"gpu0": {"kind": "cuda"}}
    assert pool.get("hpa")["spec"]["metrics"][0]["pods"] == {
        "metric": {"name": "rateio_scaling_load"},
        "target": {"type": "AverageValue", "averageValue": "700m"},
    }
    pool.plane.helm("uninstall", RELEASE, "-n", NAMESPACE)
    assert pool.api.get("statefulsets", NAME, NAMESPACE) is None


def test_two_replicas_share_a_card_and_need_nothing_of_the_webhook(cluster, scheduler, plane):
    cluster.node("gpu", [objects.card()], labels={"kubernetes.io/arch": "amd64"})
    own = Release(plane, install.NAMESPACE)
    try:
        template = own.install(models={"s3": {"bucket": "models"}}, state={"persistent": False})
        pods = [cluster.wait_until_running(own.namespace, f"{NAME}-{index}") for index in range(2)]
        for pod in pods:
            assert pod["metadata"]["annotations"]["rateio.dev/env-0-mib"] == "8192"
            for part in ["initContainers", "containers"]:
                for made, written in zip(pod["spec"][part], template["spec"][part], strict=True):
                    assert made["env"] == written["env"]
            assert pod["spec"]["schedulerName"] == template["spec"]["schedulerName"]
        held = {"namespace": own.namespace, "pool": NAME, "class": "online"}
        assert scheduler.metrics().samples("rateio_cluster_card_seconds_total", **held)
    finally:
        plane.helm("uninstall", RELEASE, "-n", own.namespace)
        for index in range(2):
            cluster.wait_until_gone(own.namespace, f"{NAME}-{index}")


def test_replicas_pass_the_restricted_standard_and_each_has_a_claim(pool):
    pool.install(**ON_CPU, models={"s3": {"bucket": "models"}})
    budget = pool.api.get("poddisruptionbudgets", NAME, NAMESPACE)["spec"]["selector"]
    for selector in [budget["matchLabels"], pool.get("service")["spec"]["selector"]]:
        query = ",".join(f"{key}={value}" for key, value in selector.items())
        eventually(
            lambda query=query: len(pool.api.list("pods", NAMESPACE, labelSelector=query)) == 2,
            "two replicas",
        )
    claims = pool.plane.kubectl("get", "pvc", "-n", NAMESPACE, "-oname").stdout
    assert re.findall(rf"state-{NAME}-(\d)", claims) == ["0", "1"]


def test_a_replica_follows_its_config_and_keys_and_is_scaled_and_billed(pool, tmp_path):
    def upgrade(*names, **config):
        keys = {name: {"keys": [f"file:/etc/rateio/secrets/keys/{name}"]} for name in names}
        return pool.install(
            **ON_CPU,
            models=VOLUME,
            secrets=["keys"],
            config={"tenants": keys, "limits": {"request_size": 50_000_000}, **config},
            autoscaling={"kind": "keda", "keda": {"prometheus": "http://prometheus:9090"}},
            drainDelaySeconds=0,
        )

    pool.secret("keys", search="first", ads="ads")
    template = upgrade("search")
    pod = pool.pod(template, tmp_path)
    models.save(models.scale(2), pod.path("/models/double/1/model.onnx"))
    with pod.serve() as server:
        target = {"targets": [f"127.0.0.1:{server.metrics_port}"]}
        jobs = [{"job_name": name, "static_configs": [target]} for name in ["one", "again"]]
        scraping = {"global": {"scrape_interval": "200ms"}, "scrape_configs": jobs}
        with Prometheus(tmp_path, config=scraping) as prometheus:
            for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
                path = template["spec"]["containers"][0][probe]["httpGet"]["path"]
                assert server.get(path).status == 200
            assert server.infer("double", BODY, key="first").data() == [2]

            assert upgrade("search", "ads") == template, "a reload would have done"
            pod.project()
            server.log_line('added tenant "ads"')
            pool.secret("keys", search="second", ads="ads")
            pod.project()
            server.log_line('changed tenant "search"')
            assert server.infer("double", BODY, key="first").status == 401
            assert server.infer("double", BODY, key="second").data() == [2]
            query = pool.get("scaledobject")["spec"]["triggers"][0]["metadata"]["query"]
            assert upgrade("search", "ads", parked_memory="1GiB") != template

            used = server.total("rateio_device_seconds_total")
            scraped = "sum(rateio_device_seconds_total) by (job)"
            prometheus.wait_until(lambda: prometheus.values(scraped) == [used] * 2, "two scrapes")
            prometheus.wait_until(
                lambda: prometheus.values(query) == [server.total("rateio_scaling_load")],
                "KEDA's query to give the replica's load",
            )
            asked = ["--by", "tenant,device", "--format", "json"]
            (row,) = json.loads(rateio("usage", "--prometheus", prometheus.url, *asked).stdout)
    assert (row["tenant"], row["device"]) == ("search", f"{NAMESPACE}/{NAME}")
    assert row["device_seconds"] == pytest.approx(used, abs=1e-6)
    ledger = rateio("usage", pod.path("/var/lib/rateio"), "--by", "tenant", "--format", "json")
    assert json.loads(ledger.stdout)[0]["requests"] == 2


def test_a_gateway_keeps_one_quota_and_one_ledger_for_two_replicas(pool, tmp_path):
    name = f"{RELEASE}-rateio-gateway"
    quota = {"requests_per_second": 0.01, "burst": 5, "memory": "1GiB"}
    tenants = {
        "search": {"keys": ["file:/etc/rateio/secrets/keys/search"], "quota": quota},
        "ads": {"keys": ["file:/etc/rateio/secrets/keys/ads"], "isolation": "sandboxed"},
    }

    def upgrade(**upstream):
        config = {"tenants": tenants, "models": {"private": {"tenants": ["ads"]}}}
        gateway = {"enabled": True, "models": ["double"], "upstream": upstream}
        return pool.install(
            **ON_CPU,
            models=VOLUME,
            secrets=["keys"],
            config=config,
            gateway=gateway,
            drainDelaySeconds=0,
        )

    pool.secret("keys", search="search", ads="ads")
    template = upgrade()
    assert pool.get("service")["spec"]["selector"]["app.kubernetes.io/component"] == "gateway"
    eventually(lambda: pool.api.get("pods", f"{name}-0", NAMESPACE), "the gateway's pod")
    config = json.loads(pool.api.get("configmaps", name, NAMESPACE)["data"]["rateio.yaml"])
    upstream = config["models"]["double"]["upstream"]
    assert upstream["urls"] == [f"http://{NAME}-replicas.{NAMESPACE}.svc:8000"]
    assert upstream["each_address"]

    pods = [pool.pod(template, tmp_path / folder) for folder in ["one", "other"]]
    for pod in pods:
        models.save(models.scale(2), pod.path("/models/double/1/model.onnx"))
        models.save(models.scale(3), pod.path("/models/private/4/model.onnx"))
    with pods[0].serve() as one, pods[1].serve() as other:
        # In place of the cluster's DNS. The replicas keep the key of the first release.
        upgrade(urls=[f"http://127.0.0.1:{replica.http}" for replica in (one, other)])
        own = pool.pod(pool.api.get("statefulsets", name, NAMESPACE)["spec"]["template"], tmp_path)
        with own.serve() as gateway:
            assert one.infer("double", BODY, key="search").status == 401
            reply = gateway.infer("private/versions/4", BODY, key="ads")
            assert (reply.data(), reply.json()["model_version"]) == ([3], "4")
            assert gateway.infer("private", BODY, key="search").status == 404

            def answered():
                return [each.outcomes("ok", tenant="search") for each in (one, other)]

            for _ in range(3):
                assert gateway.infer("double", BODY, key="search").data() == [2]
            assert sum(answered()) == 3
            busier, left = (one, other) if answered()[0] > 1 else (other, one)
            assert busier.stop() == 0
            before = left.outcomes("ok", tenant="search")
            statuses = [gateway.infer("double", BODY, key="search").status for _ in range(3)]
            assert statuses == [200, 200, 429]
            assert left.outcomes("ok", tenant="search") == before + 2
    ledger = rateio("usage", own.path("/var/lib/rateio"), "--by", "tenant", "--format", "json")
    requests = {row["tenant"]: row["requests"] for row in json.loads(ledger.stdout)}
    assert (requests["search"], requests["ads"]) == (5, 1)


def test_no_request_fails_as_a_replica_is_replaced(pool, tmp_path):
    template = pool.install(**ON_CPU, models=VOLUME, drainDelaySeconds=3)
    pods = [pool.pod(template, tmp_path / name) for name in ["old", "new"]]
    for pod in pods:
        models.save(models.scale(2), pod.path("/models/double/1/model.onnx"))
    done = threading.Event()

    def call_until_done():
        """Keeps its connection, which a Service would never move, and tries nothing twice."""
        with closing(http.client.HTTPConnection("127.0.0.1", timeout=PATIENCE)) as connection:
            while not done.wait(0.002):
                connection.port = endpoint.http
                connection.request("POST", "/v2/models/double/infer", BODY)
                reply = connection.getresponse()
                assert json.loads(reply.read())["outputs"][0]["data"] == [2]

    with pods[0].serve() as old, pods[1].serve() as new, ThreadPoolExecutor() as threads:
        endpoint = old
        clients = [threads.submit(call_until_done) for _ in range(4)]
        try:
            old.wait_until(lambda: old.outcomes("ok") > 20, "traffic")
            old.process.send_signal(signal.SIGTERM)
            old.log_line("serving for another")
            # The Service learns of it only after the signal.
            assert old.infer("double", BODY).data() == [2]
            endpoint = new
            assert old.process.wait(PATIENCE) == 0
            before = new.outcomes("ok")
            new.wait_until(lambda: new.outcomes("ok") > before + 20, "traffic")
        finally:
            done.set()
        for client in clients:
            client.result()
        new.process.send_signal(signal.SIGINT)
        assert new.process.wait(PATIENCE) == 0
        assert "serving for another" not in new.log


def test_models_come_from_a_bucket_and_are_never_seen_in_part(pool, tmp_path):
    bucket = tmp_path / "s3/models/team a"
    for name, factor in [("double", 2), ("steady", 5)]:
        models.save(models.scale(factor), bucket / name / "1/model.onnx")
    address = f"127.0.0.1:{free_port()}"
    pool.secret("s3", AWS_ACCESS_KEY_ID="reader", AWS_SECRET_ACCESS_KEY="open-sesame")
    s3 = {"bucket": "models", "prefix": "/team a/", "endpoint": f"http://{address}", "secret": "s3"}
    once = [{"name": f"RCLONE_{name}", "value": "1"} for name in ["RETRIES", "LOW_LEVEL_RETRIES"]]
    s3 |= {"provider": "Rclone", "intervalSeconds": 1, "env": once}
    template = pool.install(**ON_CPU, models={"s3": s3}, drainDelaySeconds=0)
    pod = pool.pod(template, tmp_path / "pod")
    command = [program("rclone"), "serve", "s3", tmp_path / "s3", f"--addr={address}"]
    flags = ["--auth-key=reader,open-sesame", "--dir-cache-time=0", "--config=/dev/null"]
    with Daemon(tmp_path, "s3", command + flags) as store:
        store.wait_for_log(address)
        with pod.start("first-sync") as first:
            assert first.process.wait(PATIENCE) == 0, first.log
        with pod.serve() as server, pod.start("sync") as sync:
            assert server.infer("double", BODY).data() == [2]

            models.save(models.weighing(16, models.scale(3)), tmp_path / "2/model.onnx", "weights")
            sizes = {file.name: file.stat().st_size for file in (tmp_path / "2").iterdir()}
            (tmp_path / "2").rename(bucket / "double/2")
            shown = pod.path("/models/current/double/2")
            sync.wait_until(shown.exists, "version 2")
            assert {file.name: file.stat().st_size for file in shown.iterdir()} == sizes
            server.log_line("reloaded the config", '"double"')
            answer = server.infer("double", BODY).json()
            assert (answer["model_version"], answer["outputs"][0]["data"]) == ("2", [3])
            assert server.total("rateio_model_loads_total", model="steady") == 1
            assert server.total("rateio_config_reloads_total", result="refused") == 0

            store.kill()
            sync.wait_for_log("the models stay as they were")
            assert shown.exists()
            assert sync.stop() == 0
