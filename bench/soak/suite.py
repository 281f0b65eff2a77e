"""The soak as a suite of the benchmark."""

import shutil

from memory_report import Finding
from report import Report
from soak.verdicts import VERDICTS, Verdict
from suite import Job, Option, Suite, announced, begin, on_this_machine

MOST_PROBLEMS_SHOWN = 10


def _finding(verdict: Verdict) -> Finding:
    problems = verdict.problems or []
    return Finding(
        verdict.subject,
        verdict.result,
        {"problems": len(problems)},
        verdict.target,
        None if verdict.problems is None else not problems,
        notes=["Each level, by process:"] if verdict.details else [],
        warnings=problems[:MOST_PROBLEMS_SHOWN],
        details=verdict.details,
    )


def _soak(job: Job) -> Report:
    # Only here, since gRPC's library starts threads that other suites should not measure.
    from soak import rounds

    minutes, seed = job.arguments.minutes, job.arguments.seed
    begin("soak")
    record = rounds.run(job.folder, 60 * minutes, seed)
    shutil.copy(job.folder / "rateio.log", job.arguments.output / "soak.log")
    findings = [announced(_finding(judge(record))) for judge in VERDICTS]
    report = on_this_machine(f"--minutes {minutes:g} --seed {seed}", findings)
    samples = [
        {"seconds": round(sample.time - record.started, 1), "requests": sample.requests}
        | {" ".join(key): level for key, level in sample.levels.items()}
        for sample in record.samples
    ]
    cost = f"Servers and clients used {record.cpu:.0%} of a core. " if record.cpu else ""
    return Report(
        f"{report.markdown.rstrip()}\n\n{cost}The server's log is soak.log.",
        report.data | {"cpu": record.cpu, "samples": samples},
    )


SUITE = Suite(
    "soak",
    "One server under overload, churn, reloads, disconnects and kills. It runs only if named.",
    _soak,
    options=[
        Option("--minutes", "how long it lasts (%(default)s)", 30, bounds=(0.02, 120)),
        Option("--seed", "of its traffic and its faults (%(default)s)", 1, int),
    ],
    by_default=False,
)
