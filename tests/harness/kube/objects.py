"""Manifests for tests to create, and what Rateio writes on them."""

import json

SHARE = "rateio.dev/share"
INVENTORY = "rateio.dev/inventory"
MIG_WANTED = "rateio.dev/mig-wanted"
CARDS = "rateio.dev/cards"
GATE = "rateio.dev/queue"
SLOTS_PER_CARD = 256

A100_PROFILES = [
    {"name": "1g.5gb", "compute": 1, "size": 1, "starts": [0, 1, 2, 3, 4, 5, 6], "mib": 4864},
    {"name": "1g.10gb", "compute": 1, "size": 2, "starts": [0, 2, 4, 6], "mib": 9856},
    {"name": "2g.10gb", "compute": 2, "size": 2, "starts": [0, 2, 4], "mib": 9856},
    {"name": "3g.20gb", "compute": 3, "size": 4, "starts": [0, 4], "mib": 19968},
    {"name": "4g.20gb", "compute": 4, "size": 4, "starts": [0], "mib": 19968},
    {"name": "7g.40gb", "compute": 7, "size": 8, "starts": [0], "mib": 40192},
]


def card(mib=24576, model="L4", **more):
    """An entry of an inventory. `more` may have `problem` and `foreignMib`."""
    return {"model": model, "mib": mib, **more}


def mig_card(**more):
    return card(40192, "A100-40GB", profiles=A100_PROFILES, **more)


def node(name, cards, *, share=True, labels=(), taints=(), cpu="64", memory="256Gi", pods=250):
    """As its kubelet and its agent would report it. Its cards are GPU-NAME-0 and so on."""
    cards = [{"uuid": f"GPU-{name}-{index}", **each} for index, each in enumerate(cards)]
    inventory = {"version": 1, "refusal": "", "driver": "580.65.06", "cards": cards}
    resources = {"cpu": cpu, "memory": memory, "pods": str(pods)}
    if share:
        resources["rateio.dev/gpu"] = str(SLOTS_PER_CARD * len(cards))
    own = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": own | ({SHARE: "true"} if share else {}) | dict(labels),
            "annotations": {INVENTORY: json.dumps(inventory)},
        },
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def gpu(cards=1, memory=None, compute=None):
    """A container's limits, in Rateio's own form."""
    limits = {"gpu": cards, "gpu-memory": memory, "gpu-compute": compute}
    return {f"rateio.dev/{name}": str(value) for name, value in limits.items() if value}


def container(limits=(), name="main", **more):
    return {"name": name, "image": "work", "resources": {"limits": dict(limits)}, **more}


def pod(namespace, name, limits=(), *, annotations=(), labels=(), **spec):
    """With one container, unless `spec` has `containers`."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "annotations": dict(annotations),
            "labels": dict(labels),
        },
        "spec": {"containers": [container(limits)], **spec},
    }


def tenant(name, namespaces=None, **spec):
    """Of the namespace with its own name, unless told otherwise."""
    return {
        "apiVersion": "rateio.dev/v1alpha1",
        "kind": "Tenant",
        "metadata": {"name": name},
        "spec": {"namespaces": [name] if namespaces is None else namespaces, **spec},
    }


def annotation(item, key, otherwise=None):
    """One that holds JSON."""
    text = item["metadata"].get("annotations", {}).get(key)
    return json.loads(text) if text else otherwise
