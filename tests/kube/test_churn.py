"""Whatever comes and goes, no card is given out twice, and every pod runs in the end."""

import itertools
import os
import random
from contextlib import suppress

from harness.kube.api import ApiError, eventually
from harness.kube.objects import card, container, gpu, mig_card
from harness.kube.scene import gpu_pod

SEED = int(os.environ.get("RATEIO_SEED", "4"))
STEPS = 150
TENANTS = ["ads", "search", "web"]
PLAIN_NODES = ["a", "b", "c"]


class Churn:
    def __init__(self, scene):
        self.scene = scene
        self.draw = random.Random(SEED)
        self.names = itertools.count()

    def pods(self):
        return self.scene.api.list("pods", fieldSelector="spec.schedulerName=rateio")

    def create(self):
        port = [{"containerPort": 80, "hostPort": 80}]
        options = self.draw.choice(
            [
                {},
                {"cards": 2},
                {"memory": f"{self.draw.randint(1, 20)}Gi"},
                {"memory": "4Gi", "compute": 30},
                {"mig_profile": self.draw.choice(["1g.5gb", "2g.10gb", "3g.20gb"])},
                {"spec": {"containers": [container(gpu(memory="8Gi"), name) for name in "xy"]}},
                {"spec": {"containers": [container(gpu(memory="2Gi") | {"cpu": "3"})]}},
                {"spec": {"containers": [container(gpu(memory="2Gi"), ports=port)]}},
            ]
        )
        name = f"{self.draw.choice(TENANTS)}/p{next(self.names)}"
        rank = self.draw.choice(["online", "batch", "experiment"])
        self.scene.submit(gpu_pod(name, rank=rank, **options))

    def create_gang(self):
        tenant, gang = self.draw.choice(TENANTS), f"g{next(self.names)}"
        size = self.draw.randint(2, 3)
        members = [gpu_pod(f"{tenant}/{gang}-{i}", gang=gang, gang_size=size) for i in range(size)]
        self.scene.submit(*members)

    def end(self, pod):
        """With all of its gang, as its controller would."""
        namespace, job = pod["metadata"]["namespace"], pod["metadata"]["name"].split("-")[0]
        for name in [job, *(f"{job}-{i}" for i in range(3) if job.startswith("g"))]:
            self.scene.delete(f"{namespace}/{name}")

    def delete(self):
        if pods := self.pods():
            self.end(self.draw.choice(pods))

    def finish(self):
        if running := [pod for pod in self.pods() if pod["status"]["phase"] == "Running"]:
            metadata = self.draw.choice(running)["metadata"]
            # It may have been evicted meanwhile.
            with suppress(ApiError):
                self.scene.kubelet.finish(metadata["namespace"], metadata["name"])

    def change_quota(self):
        self.scene.cluster.tenant(self.draw.choice(TENANTS), guarantee=self.draw.randint(0, 4))

    def set_faults(self, node, is_cordoned, problem):
        self.scene.api.patch("nodes", node, spec={"unschedulable": is_cordoned})
        self.scene.cluster.report(node, lambda cards: cards["cards"][0].update(problem=problem))

    def change_node(self):
        problem = self.draw.choice(["", "", "Xid 79"])
        self.set_faults(self.draw.choice(PLAIN_NODES), self.draw.random() < 0.3, problem)

    def step(self):
        weights = {
            self.create: 10,
            self.create_gang: 2,
            self.delete: 3,
            self.finish: 3,
            self.change_quota: 1,
            self.change_node: 1,
        }
        self.draw.choices(list(weights), list(weights.values()))[0]()

    def make_room(self):
        """Ends what runs. Returns whether nothing is left."""
        pods = self.pods()
        for pod in pods:
            if "nodeName" in pod["spec"]:
                self.end(pod)
        return not pods


def test_every_pod_runs_in_the_end_and_no_card_is_overcommitted(scene):
    print(f"RATEIO_SEED={SEED}")
    for name in PLAIN_NODES:
        scene.node(name, [card()] * 3, cpu="8")
    scene.node("mig", [mig_card()] * 2, cpu="8")
    scene.tenants(**{name: {"guarantee": 3} for name in TENANTS})
    churn = Churn(scene)
    for step in range(STEPS):
        churn.step()
        if step == STEPS // 2:
            scene.scheduler.restart()
            scene.scheduler.wait_until_leading()

    for name in PLAIN_NODES:
        churn.set_faults(name, False, "")
    eventually(churn.make_room, "every pod to have run")
    assert len(scene.audit.bound) > STEPS // 4
