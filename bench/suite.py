"""What a suite is, and what it is given. main.py lists them."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import memory_report
import report
from memory_report import Finding
from report import Report


@dataclass(frozen=True)
class Option:
    """A flag. One whose default is False is a switch."""

    flag: str
    help: str
    default: object = None
    type: Callable[[str], object] = float
    # The least and the most that it may be.
    bounds: tuple[float, float] | None = None
    metavar: str | None = None


@dataclass(frozen=True)
class Job:
    """One run of one suite."""

    # The options of every suite, and `allowed`: the cores that the benchmark was started on.
    arguments: argparse.Namespace
    rows: list[str]
    # Empty, and removed afterwards.
    folder: Path

    def terms(self) -> memory_report.Terms:
        """Only for a suite `on_two_cores`."""
        server_core, load_core = self.arguments.pair
        return memory_report.Terms(
            server_core, load_core, self.arguments.effort, self.arguments.data
        )

    def measure(self, row: Callable[[str, Path], Iterable[Finding]]) -> list[Finding]:
        """Calls `row` with each name and a folder of its own, since one may write gigabytes."""
        findings: list[Finding] = []
        for name in self.rows:
            begin(name)
            with tempfile.TemporaryDirectory(dir=self.folder) as own:
                findings += map(announced, row(name, Path(own)))
        return findings


@dataclass(frozen=True)
class Suite:
    name: str
    about: str
    run: Callable[[Job], Report]
    # What --only may pick from it. None for a suite that is one piece.
    rows: Sequence[str] = ()
    options: Sequence[Option] = ()
    # Its servers get one core, and this process moves to another.
    on_two_cores: bool = False
    # Whether it runs without being named.
    by_default: bool = True
    # Why these options cannot measure these rows, or None. Asked before anything runs.
    objection: Callable[[argparse.Namespace, list[str]], str | None] = lambda _options, _rows: None

    def chosen(self, only: Sequence[str]) -> list[str]:
        return [row for row in self.rows or [self.name] if self.name in only or row in only]


def begin(row: str) -> None:
    print(f"==> Measuring {row}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def announced(finding: Finding) -> Finding:
    print(f" {finding.work}: {finding.result}.", file=sys.stderr)
    warn(finding.warnings)
    return finding


def skipped(reason: str) -> Report:
    return Report(reason, {"skipped": reason})


def headed(conditions: str, findings: Sequence[Finding]) -> Report:
    table = memory_report.as_table(findings)
    return Report(f"{conditions}\n\n{table.markdown}", {"conditions": conditions, **table.data})


def on_this_machine(options: str, findings: Sequence[Finding]) -> Report:
    return headed(f"On {report.hardware()}, with `{options}`.", findings)
