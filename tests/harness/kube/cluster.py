"""What a test does to a control plane, and undoes before the next."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness.kube import objects
from harness.kube.api import ApiError, eventually

# Owners come first, so that nothing is made again.
_CONTENTS = "deployments statefulsets replicasets jobs poddisruptionbudgets resourcequotas"


def add_namespace(api, name, share=True, labels=()):
    labels = {objects.SHARE: "true" if share else "false", **dict(labels)}
    api.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    )
    # Pods need it, and kube-controller-manager may take a moment.
    account = {"name": "default", "namespace": name}
    api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    return name


def add_node(api, node):
    api.create(node)
    # Admission taints a new node until a controller has seen that it is ready.
    return api.patch("nodes", node["metadata"]["name"], spec=node["spec"])


class Cluster:
    """As a context, it removes all nodes and tenants, and empties the namespaces that it named."""

    def __init__(self, plane, kubelet, agent):
        self.plane = plane
        self.api = plane.api
        self.kubectl = plane.kubectl
        self.kubelet = kubelet
        self.agent = agent
        self._namespaces = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.agent.problem = None
        # Deleting a namespace takes seconds, so it stays.
        for namespace in self._namespaces:
            for plural in _CONTENTS.split():
                self.api.delete(plural, None, namespace, propagationPolicy="Background")
            eventually(lambda name=namespace: self._remove_pods(name), f"{namespace} to be empty")
            self.api.delete("events", None, namespace)
        self.api.delete("tenants")
        self.api.delete("nodes")

    def _remove_pods(self, namespace):
        self.api.delete("pods", None, namespace, gracePeriodSeconds=0)
        left = self.api.list("pods", namespace)
        for pod in left:
            if pod["metadata"].get("finalizers"):
                name = pod["metadata"]["name"]
                with suppress(ApiError):
                    self.api.patch("pods", name, namespace, metadata={"finalizers": None})
        return not left

    def namespace(self, name, share=True, labels=()):
        """Namespaces outlast tests, and the API server is slow to see a new label on an old one:
        give each name one meaning."""
        self._namespaces.add(name)
        return add_namespace(self.api, name, share, labels)

    def node(self, name, cards, **options):
        return add_node(self.api, objects.node(name, cards, **options))

    def tenant(self, name, **spec):
        """With a namespace of the same name."""
        self.api.apply(objects.tenant(self.namespace(name), **spec))
        return name

    def report(self, node, change):
        """Calls `change` on a node's inventory, and writes the result as its agent would."""
        inventory = objects.annotation(self.api.get("nodes", node), objects.INVENTORY)
        change(inventory)
        annotations = {objects.INVENTORY: json.dumps(inventory)}
        self.api.patch("nodes", node, metadata={"annotations": annotations})

    def create_at_once(self, items):
        with ThreadPoolExecutor(16) as threads:
            return list(threads.map(self.api.create, items))

    def pods(self, namespace):
        """By name."""
        return {pod["metadata"]["name"]: pod for pod in self.api.list("pods", namespace)}

    def bound(self, namespace):
        """The nodes of pods that have one, by pod."""
        specs = {name: pod["spec"] for name, pod in self.pods(namespace).items()}
        return {name: spec["nodeName"] for name, spec in specs.items() if "nodeName" in spec}

    def wait_until_running(self, namespace, name):
        """Returns the pod."""

        def running():
            pod = self.api.get("pods", name, namespace)
            return pod and pod["status"]["phase"] == "Running" and pod

        return eventually(running, f"{namespace}/{name} to run")

    def wait_until_gone(self, namespace, name):
        eventually(lambda: not self.api.get("pods", name, namespace), f"{namespace}/{name} to go")

    def run(self, pod):
        """Creates it, and returns it once it runs."""
        metadata = self.api.create(pod)["metadata"]
        return self.wait_until_running(metadata["namespace"], metadata["name"])

    def events(self, namespace, name, reason):
        """Their messages."""
        fields = f"involvedObject.name={name},reason={reason}"
        return [
            each["message"] for each in self.api.list("events", namespace, fieldSelector=fields)
        ]

    def wait_for_event(self, namespace, name, reason, *words):
        """Returns the message of one that has all of the words."""
        seen = []

        def find():
            seen[:] = self.events(namespace, name, reason)
            return next((text for text in seen if all(word in text for word in words)), None)

        try:
            return eventually(find, f"a {reason} event on {namespace}/{name} with {words}")
        except AssertionError as error:
            error.add_note(f"it has {seen}")
            raise
