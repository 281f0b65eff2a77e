"""The suites that measure the cluster's scheduler, and the advice on how to share."""

from collections.abc import Iterable
from pathlib import Path

import advise_rows
import cluster_rows
import decide_terms
import honesty_rows
import kubernetes_rows
import memory_report
import plan_rows
import report
from memory_report import Finding
from report import Report
from suite import Job, Option, Suite, announced, begin, headed, on_this_machine, skipped

DECIDE_ROWS = {**advise_rows.ROWS, **plan_rows.ROWS, **honesty_rows.ROWS}


def _cluster(job: Job) -> Report:
    trace = job.arguments.data / "cluster-trace"
    terms = cluster_rows.Terms(trace, job.folder, job.arguments.seeds)
    findings: list[Finding] = []
    lines = [f"**Simulated**, on {report.hardware()}, with `--seeds {terms.seeds}`.", ""]
    for name in job.rows:
        if name == "mig" or terms.pods.exists():
            begin(name)
            findings += map(announced, cluster_rows.ROWS[name](terms))
        else:
            lines += [f"Skipped {name}: there is no {terms.pods}. See --data.", ""]
    table = memory_report.as_table(findings)
    return Report("\n".join([*lines, table.markdown]), {"simulated": True, **table.data})


def _kubernetes(job: Job) -> Report:
    trace = job.arguments.data / "cluster-trace"
    if not (trace / "pods-default.csv").exists():
        return skipped(f"Skipped Kubernetes: {trace} has no pods-default.csv. See --data.")
    terms = kubernetes_rows.read_terms(trace, job.folder, job.arguments.scale)
    findings = job.measure(lambda name, _: kubernetes_rows.ROWS[name](terms))
    return headed(kubernetes_rows.conditions(terms), findings)


def _decide(job: Job) -> Report:
    data, scale, effort = job.arguments.data, job.arguments.scale, job.arguments.effort

    def row(name: str, folder: Path) -> Iterable[Finding]:
        return DECIDE_ROWS[name](decide_terms.Terms(data, folder, scale, effort))

    return on_this_machine(f"--scale {scale:g} --effort {effort:g}", job.measure(row))


CLUSTER = Suite(
    "cluster",
    "The cluster's scheduler, simulated. Also takes --data.",
    _cluster,
    rows=list(cluster_rows.ROWS),
    options=[Option("--seeds", "for each mean (%(default)s)", 40, int, (1, 100))],
)
KUBERNETES = Suite(
    "kubernetes",
    "The scheduler on a real control plane. Also takes --data.",
    _kubernetes,
    rows=list(kubernetes_rows.ROWS),
    options=[
        Option("--scale", "the part of the nodes and pods (%(default)s)", 1, bounds=(0.01, 1))
    ],
)
DECIDE = Suite(
    "decide",
    "Advice and plans. Also takes --data, --scale and --effort.",
    _decide,
    rows=list(DECIDE_ROWS),
)
