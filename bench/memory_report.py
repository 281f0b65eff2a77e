"""The memory suite's terms, and its results and those of later suites as Markdown and JSON."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import report
from neighbour_report import finite
from report import Conditions, Report

MIB = 1 << 20


@dataclass(frozen=True)
class Terms:
    server_core: int
    load_core: int
    effort: float
    # May hold arrivals/*.csv.
    data: Path
    # Filled in as programs are started.
    versions: dict[str, str] = field(default_factory=dict)

    def rounds(self, usual: int) -> int:
        return max(2, round(usual * self.effort))


@dataclass(frozen=True)
class Finding:
    """A row of the table."""

    work: str
    result: str
    # The numbers behind the result.
    figures: dict[str, float]
    # A row that is there for comparison has neither.
    target: str = ""
    met: bool | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # A table of its own, with the head first.
    details: list[list[str]] = field(default_factory=list)


def _remarks(finding: Finding) -> list[str]:
    remarks = [*finding.notes, *(f"**Warning:** {warning}." for warning in finding.warnings)]
    lines = [" ".join([f"- **{finding.work}.**", *remarks])] if remarks else []
    if finding.details:
        head, *rows = finding.details
        lines += ["", *(f"  {line}" for line in report.table(head, rows)), ""]
    return lines


def write(terms: Terms, findings: Sequence[Finding]) -> Report:
    cores = terms.server_core, terms.load_core
    conditions = Conditions(report.hardware(), terms.versions, *cores, f"--effort {terms.effort:g}")
    return tabulate(conditions, findings)


def as_table(findings: Sequence[Finding]) -> Report:
    verdicts = {True: "met", False: "**missed**", None: ""}
    rows = [[row.work, row.result, row.target, verdicts[row.met]] for row in findings]
    lines = [
        *report.table(["Work", "Result", "Target", "Verdict"], rows),
        "",
        *(line for finding in findings for line in _remarks(finding)),
    ]
    data = [{**vars(finding), "figures": finite(finding.figures)} for finding in findings]
    return Report("\n".join(lines), {"rows": data})


def tabulate(conditions: Conditions, findings: Sequence[Finding]) -> Report:
    table = as_table(findings)
    return Report(f"{conditions}\n\n{table.markdown}", dataclasses.asdict(conditions) | table.data)
