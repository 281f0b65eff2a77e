"""What a node's kubelet and agent would do to the API, for nodes that do not exist."""

import json
from contextlib import contextmanager, suppress

from harness.kube.api import ApiError, Watch
from harness.kube.objects import INVENTORY, MIG_WANTED, annotation


class _Follower:
    """Reacts to each object of a kind."""

    def __init__(self, api, kind):
        self._api, self._kind = api, kind
        self._holds = False
        self._watch = Watch(api, kind, self._see)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._watch.close()

    @contextmanager
    def holding(self):
        self._holds = True
        try:
            yield
        finally:
            self._holds = False
            for each in self._api.list(self._kind):
                self._see(each, False)


class Kubelet(_Follower):
    """Runs each bound pod, and unless it is `holding` ends each that is terminating."""

    def __init__(self, api):
        super().__init__(api, "pods")

    def finish(self, namespace, name, phase="Succeeded"):
        self._api.patch("pods", f"{name}/status", namespace, status={"phase": phase})

    def _see(self, pod, is_gone):
        if is_gone or "nodeName" not in pod["spec"]:
            return
        metadata = pod["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        try:
            if "deletionTimestamp" in metadata:
                if not self._holds:
                    same = {"uid": metadata["uid"]}
                    self._api.delete(
                        "pods", name, namespace, gracePeriodSeconds=0, preconditions=same
                    )
            elif pod["status"]["phase"] == "Pending":
                types = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
                conditions = [{"type": each, "status": "True"} for each in types]
                self._api.patch(
                    "pods",
                    f"{name}/status",
                    namespace,
                    metadata={"resourceVersion": metadata["resourceVersion"]},
                    status={"phase": "Running", "conditions": conditions},
                )
        except ApiError as error:
            # It has changed, and the watch will say how.
            if error.status not in {404, 409}:
                raise


class Agent(_Follower):
    """Cuts the MIG instances that are asked for, unless it is `holding` or has a `problem`."""

    def __init__(self, api):
        self.problem = None
        super().__init__(api, "nodes")

    def _answer(self, wanted, standing):
        for instance in standing:
            if wanted.items() <= instance.items():
                return instance
        if self.problem:
            return wanted | {"problem": self.problem}
        return wanted | {"uuid": "MIG-{pod}-{container}-{card}".format(**wanted)}

    def _see(self, node, is_gone):
        if is_gone or self._holds:
            return
        inventory = None
        with suppress(json.JSONDecodeError):
            inventory = annotation(node, INVENTORY)
        if not inventory:
            return
        standing = inventory.get("instances", [])
        answers = [self._answer(each, standing) for each in annotation(node, MIG_WANTED, [])]
        if answers == standing:
            return
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "annotations": {INVENTORY: json.dumps(inventory | {"instances": answers})},
        }
        try:
            self._api.patch("nodes", node["metadata"]["name"], metadata=metadata)
        except ApiError as error:
            if error.status not in {404, 409}:
                raise
