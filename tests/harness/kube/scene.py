"""A cluster with Rateio on it, in the words of the scheduler's tests."""

from harness.kube import objects
from harness.kube.api import eventually, path
from harness.kube.install import ACCOUNT, NAMESPACE


def gpu_pod(name, cards=1, memory=None, compute=None, *, labels=(), spec=(), **annotations):
    """`name` is "NAMESPACE/NAME". `rank="online", gang_size=2` become Rateio's annotations."""
    keys = {key: "class" if key == "rank" else key.replace("_", "-") for key in annotations}
    return objects.pod(
        *name.split("/"),
        objects.gpu(cards, memory, compute),
        annotations={f"rateio.dev/{keys[key]}": str(value) for key, value in annotations.items()},
        labels=labels,
        **dict(spec),
    )


class Scene:
    """Pods are named "NAMESPACE/NAME". Until there are tenants, the namespace "lab" will do."""

    def __init__(self, cluster, scheduler, audit):
        self.cluster = cluster
        self.api = cluster.api
        self.node = cluster.node
        self.kubelet = cluster.kubelet
        self.scheduler = scheduler
        self.audit = audit

    def tenants(self, **specs):
        """Each has a namespace of its own name. Returns once they are in force."""
        for name, spec in specs.items():
            self.cluster.tenant(name, **spec)

        def are_in_force():
            return all(
                tenant.get("status", {}).get("observedGeneration")
                == tenant["metadata"]["generation"]
                for tenant in self.api.list("tenants")
            )

        eventually(are_in_force, "the tenants' status")

    def submit(self, *pods):
        """All at once."""
        return self.cluster.create_at_once(pods)

    def run(self, *pods):
        """Returns the last, once all run."""
        names = ["{namespace}/{name}".format(**pod["metadata"]) for pod in self.submit(*pods)]
        return [*map(self.running, names)][-1]

    def get(self, name):
        return self.api.get("pods", *reversed(name.split("/")))

    def delete(self, name):
        self.api.delete("pods", *reversed(name.split("/")))

    def running(self, name):
        """Waits for it to run, and returns it."""
        return self.cluster.wait_until_running(*name.split("/"))

    def gone(self, name):
        self.cluster.wait_until_gone(*name.split("/"))

    def event(self, name, reason, *words):
        return self.cluster.wait_for_event(*name.split("/"), reason, *words)

    def waiting(self, name, *words):
        """Waits to hear why it waits, and returns that."""
        message = self.event(name, "Waiting", *words)
        assert "nodeName" not in self.get(name)["spec"]
        return message

    def settled(self, namespace, bound):
        """Waits until that many are bound and all others have been told why not. Returns those."""
        self.scheduler.wait_until(lambda: len(self.cluster.bound(namespace)) >= bound, "bindings")
        left = sorted(self.cluster.pods(namespace).keys() - self.cluster.bound(namespace).keys())
        for name in left:
            self.waiting(f"{namespace}/{name}")
        assert len(self.cluster.bound(namespace)) == bound
        return [f"{namespace}/{name}" for name in left]

    def lift_gate(self, name):
        self.api.patch("pods", *reversed(name.split("/")), spec={"schedulingGates": None})

    def bind_as_scheduler(self, name, node, annotations):
        namespace, own = name.split("/")
        self.lift_gate(name)
        plane = self.cluster.plane
        api = plane.api_with(plane.token_of(NAMESPACE, ACCOUNT))
        binding = {"metadata": {"name": own, "annotations": annotations}, "target": {"name": node}}
        api.call("POST", path("pods", f"{own}/binding", namespace), binding)
        api.close()
