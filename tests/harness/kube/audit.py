"""Checks every state that the pods pass through, and not only the last."""

from collections import defaultdict

from harness.kube.api import Watch, eventually
from harness.kube.objects import CARDS, INVENTORY, annotation


def grants(pod):
    """What all of its containers have been given."""
    return [grant for each in annotation(pod, CARDS, {}).values() for grant in each]


def _fault(mib, sharers):
    isolations = {grant["isolation"] for grant in sharers}
    slices = [
        grant["mig"]["start"] + index
        for grant in sharers
        if "mig" in grant
        for index in range(grant["mig"]["size"])
    ]
    faults = {
        "is in two modes": len(isolations) > 1,
        "is whole, and shared": "whole" in isolations and len(sharers) > 1,
        "has too little memory": sum(grant["mib"] for grant in sharers) > mib,
        "has too little compute": not slices and sum(each["percent"] for each in sharers) > 100,
        "has instances that overlap": len(slices) > len(set(slices)),
    }
    return next((fault for fault, holds in faults.items() if holds), None)


class Audit:
    """As a context, it fails if a card was ever given out twice, or a pod's cards ever changed."""

    def __init__(self, api):
        self._api = api
        self._sizes = {}
        self._cards_of = {}
        self._sharers = defaultdict(dict)
        self._faults = []
        # The names of the pods that have ever been bound, in that order, and ever been terminating.
        self.bound = []
        self.terminated = set()
        self._watch = Watch(api, "pods", self._see, fieldSelector="spec.schedulerName=rateio")

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.catch_up()
        finally:
            self._watch.close()
        assert not self._faults

    def catch_up(self):
        pods = self._api.list("pods", fieldSelector="spec.schedulerName=rateio,spec.nodeName!=")
        uids = {pod["metadata"]["uid"] for pod in pods}
        eventually(lambda: uids <= set(self._cards_of), "the audit")

    def _size_of(self, node, uuid):
        if uuid not in self._sizes:
            cards = annotation(self._api.get("nodes", node), INVENTORY)["cards"]
            self._sizes |= {card["uuid"]: card["mib"] for card in cards}
        return self._sizes.get(uuid, 0)

    def _see(self, pod, is_gone):
        name, uid, node = (
            pod["metadata"]["name"],
            pod["metadata"]["uid"],
            pod["spec"].get("nodeName"),
        )
        given = grants(pod)
        if is_gone or "deletionTimestamp" in pod["metadata"]:
            self.terminated.add(name)
        if not node:
            if given:
                self._faults.append(f"{name} has cards but no node")
            return
        has_ended = is_gone or pod["status"]["phase"] in {"Succeeded", "Failed"}
        for uuid in {grant["uuid"] for grant in given}:
            sharers = self._sharers[uuid]
            sharers[uid] = [] if has_ended else [each for each in given if each["uuid"] == uuid]
            together = [grant for each in sharers.values() for grant in each]
            if not has_ended and (fault := _fault(self._size_of(node, uuid), together)):
                self._faults.append(f"with {name} on {node}, {uuid} {fault}: {together}")
        if uid not in self._cards_of:
            self.bound.append(name)
        if self._cards_of.setdefault(uid, given) != given:
            self._faults.append(f"the cards of {name} have changed")
