"""What `rateio plan` writes is accepted by the API server and the webhook."""

import csv

import pytest
import yaml

from harness.kube.objects import GATE, card, mig_card
from harness.server import ROOT, rateio

TEAM = "planned"
# Two that become the same label, one that becomes none, and one that reads as a YAML boolean.
NAMES = ['a: {b} "$(HOME)" #', "A b HOME", "模型\u2028", "no"]


@pytest.mark.parametrize("strategy", ["dedicated", "time-slice", "mps", "mig"])
def test_a_plans_manifests_are_admitted_with_names_kept_as_text(
    cluster, scheduler, tmp_path, strategy
):
    cluster.node("gpu", [card(40960, "A100-40GB"), mig_card()])
    scheduler.wait_until_admitting(cluster.namespace(TEAM))
    with (tmp_path / "w.csv").open("w") as file:
        rows = [(name, "embed", 900, 40) for name in NAMES]
        csv.writer(file).writerows([("model", "profile", "rate", "slo_ms"), *rows])
    flags = ["--workloads", "w.csv", "--profiles", ROOT / "examples/plan/profiles", "--any-device"]
    flags += ["--card", "A100-40GB", "--strategy", strategy, "--write", "plan.yaml"]
    done = rateio("plan", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    written = list(yaml.safe_load_all((tmp_path / "plan.yaml").read_text()))
    assert len({(each["kind"], each["metadata"]["name"]) for each in written}) == len(written)
    made = cluster.kubectl("create", "--dry-run=server", "-n", TEAM, "-f", tmp_path / "plan.yaml")
    assert made.stdout.count("created") == len(written)
    served = set()
    for template in (each["spec"]["template"] for each in written if each["kind"] == "Deployment"):
        template["metadata"] |= {"name": "replica", "namespace": TEAM}
        pod = cluster.api.create({"apiVersion": "v1", "kind": "Pod", **template}, dryRun="All")
        assert pod["spec"]["schedulingGates"] == [{"name": GATE}]
        variables = {
            each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]
        }
        served.add(variables["MODEL_NAME"])
    assert served == {name.replace("$", "$$") for name in NAMES}
