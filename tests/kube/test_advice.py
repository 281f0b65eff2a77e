"""The commands of docs/advise-tutorial.md lead from an export, through a real Prometheus, to pods
that the real scheduler fits on the cards that the advice promised."""

import os
import re
import shlex
import subprocess
from collections import defaultdict

import yaml

from harness.kube import objects
from harness.kube.api import eventually
from harness.kube.audit import grants
from harness.kube.programs import environment, program
from harness.prometheus import Prometheus
from harness.server import BINARY, ROOT
from harness.tools import installed_by
from harness.waiting import PATIENCE

PAGE = (ROOT / "docs/advise-tutorial.md").read_text()
SPACES = ["retail", "media", "science"]


class Shell:
    """Runs the page's blocks of commands, in a folder that has the examples."""

    def __init__(self, folder, kubeconfig):
        self.folder = folder
        (folder / "examples").symlink_to(ROOT / "examples")
        tools = folder / "bin"
        tools.mkdir()
        (tools / "rateio").symlink_to(BINARY)
        (tools / "kubectl").symlink_to(program("kubectl"))
        (tools / "promtool").symlink_to(installed_by("promtool.sh"))
        self._env = environment(
            folder, KUBECONFIG=str(kubeconfig), PATH=f"{tools}:{os.environ['PATH']}"
        )

    def run(self, commands):
        done = subprocess.run(
            ["sh", "-ec", commands],
            cwd=self.folder,
            env=self._env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def lines_of(text):
    return [line for line in text.split("\n") if line]


def get_advice(shell, serve, advise):
    flags = [flag for flag in shlex.split(serve)[1:] if "listen-address" not in flag]
    with Prometheus(shell.folder, *flags) as server:
        return shell.run(advise.replace("http://localhost:9090", server.url))


def running(scene):
    pods = [pod for space in SPACES for pod in scene.cluster.pods(space).values()]
    return [pod for pod in pods if pod["status"]["phase"] == "Running"]


def start_as_today(scene, shell, commands):
    """On a node that NVIDIA's plugin serves."""
    node = objects.node("old", [], share=False)
    for amounts in ("capacity", "allocatable"):
        node["status"][amounts]["nvidia.com/gpu"] = "16"
    scene.api.create(node)
    scene.api.patch("nodes", "old", spec=node["spec"])
    for space in SPACES:
        scene.cluster.namespace(space, share=False)
    shell.run(commands)
    shell.run("""kubectl -n retail patch cronjob reindex -p '{"spec": {"suspend": true}}'""")
    eventually(lambda: len(running(scene)) == 12, "the pods of today")


def add_promised_cards(scene, printed):
    """Returns how many those are."""
    rows = re.findall(r"^(L4|A100-40GB) +\d+ +\d+ +\d+ +(\d+) +(\d+) ", printed, re.MULTILINE)
    for index, (model, after, mig) in enumerate(rows):
        plain = objects.card({"L4": 22563, "A100-40GB": 40326}[model], model)
        cards = [objects.mig_card()] * int(mig) + [plain] * (int(after) - int(mig))
        scene.node(f"gpu-{index}", cards)
    return sum(int(after) for _, after, _ in rows)


def test_the_tutorial_leads_from_an_export_to_pods_on_the_promised_cards(scene, tmp_path):
    export, serve, advise, today, apply, check = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    *advice_shown, tenants_shown = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    shell = Shell(tmp_path, scene.cluster.plane.kubeconfig)
    shell.run(export)
    printed = get_advice(shell, serve, advise)
    for shown in advice_shown:
        assert set(lines_of(shown)) <= set(lines_of(printed)), printed

    promised = add_promised_cards(scene, printed)
    try:
        start_as_today(scene, shell, today)
        shell.run(apply)
        # What the night would bring, and the Job as its owner would submit it again.
        shell.run("kubectl -n retail create job night --from cronjob/reindex")
    finally:
        shell.run("kubectl -n retail delete cronjobs --all --cascade=orphan")
    job = list(yaml.safe_load_all((ROOT / "examples/advise/workloads.yaml").read_text()))[-1]
    job["metadata"]["name"] = "train-again"
    scene.api.create(job | {"spec": {"template": merged_by_hand(shell, job)}})

    def placed():
        pods = [pod for pod in running(scene) if grants(pod)]
        return len(pods) == 13 and pods

    sharers = defaultdict(set)
    for pod in eventually(placed, "all pods to have cards of Rateio's"):
        for grant in grants(pod):
            sharers[grant["uuid"]].add(pod["metadata"]["name"])
    assert len(sharers) <= promised < 14
    assert {"notebook-ana-0", "notebook-bo-0"} in sharers.values()
    assert {"notebook-cy-0"} in sharers.values()
    eventually(lambda: shell.run(check) == tenants_shown, "the tenants that the page shows")


def merged_by_hand(shell, job):
    """The Job's template, with the changes of its file in by-hand/."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "train"}}
    (shell.folder / "pod.yaml").write_text(yaml.safe_dump(pod | job["spec"]["template"]))
    change = "advice/by-hand/science/train.job.yaml"
    merged = yaml.safe_load(
        shell.run(f"kubectl patch --local -f pod.yaml -o yaml --patch-file {change}")
    )
    return {"metadata": {"annotations": merged["metadata"]["annotations"]}, "spec": merged["spec"]}
