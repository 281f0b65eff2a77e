"""The commands of docs/kubernetes.md bring two teams onto one card, and print what it shows."""

import re

from harness.kube.objects import card
from harness.server import ROOT, rateio

PAGE = (ROOT / "docs/kubernetes.md").read_text()


def test_two_teams_share_a_card(scene):
    scene.node("gpu-1", [card(22563)])
    # Their accounts are made with them, and a namespace outlasts a test.
    for team in ("search", "research"):
        scene.cluster.namespace(team)
    files = re.findall(r"^kubectl apply -f (\S+)$", PAGE, re.MULTILINE)
    assert len(files) == 2
    for file in files:
        scene.cluster.kubectl("apply", "-f", ROOT / file)
    scene.running("search/embed")
    scene.running("research/train")

    printed = rateio("status", "--kubeconfig", scene.cluster.plane.kubeconfig).stdout
    shown = re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1]
    assert printed.split("\n")[1:] == shown.split("\n")[1:], printed


def test_the_tenant_that_the_page_shows_is_accepted(scene, tmp_path):
    file = tmp_path / "tenant.yaml"
    file.write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert "created" in scene.cluster.kubectl("apply", "--dry-run=server", "-f", file).stdout
