"""The suites that measure `rateio serve` and its scheduler."""

import argparse
import os
import shlex
import sys
from pathlib import Path

import card_replay
import ensemble_rows
import language_arena
import language_rows
import memory_report
import memory_rows
import models
import neighbour_report
import neighbour_rows
import plot
import rateio_server
import report
import rows
import tracing_rows
import triton_server
import upstream_rows
from arena import open_arena
from contestants import load_command
from memory_report import Finding
from process import BUILD, siblings, two_cores
from report import Report
from request import Form, prepare
from results import Result
from suite import Job, Option, Suite, announced, begin, skipped, warn


def print_commands(folder: Path) -> None:
    """For profiling: each model's server on its default ports, and the loads that fit it."""
    server_core, load_core = two_cores()
    folder.mkdir(parents=True, exist_ok=True)
    for model in (models.trivial(folder), models.large(folder), models.minilm()):
        print(f"# {model.name}")
        print(shlex.join(rateio_server.command(model, folder, server_core)))
        for form in Form:
            port = 8001 if form is Form.GRPC else 8000
            request = prepare(model, form, folder)
            print(shlex.join(load_command(request, port, rows.MANY_CONNECTIONS, load_core)))


def _serving(job: Job) -> Report:
    triton_server.install()
    server_core, load_core = job.arguments.pair
    rounds, seconds = job.arguments.rounds, job.arguments.seconds
    bench = rows.Bench(job.folder, server_core, load_core, rounds, seconds)
    results: list[Result] = []
    for name in job.rows:
        begin(name)
        for result in rows.ROWS[name](bench):
            print(f" {report.comparison(result)}", file=sys.stderr)
            warn(result.warnings)
            results.append(result)
    options = f"--rounds {rounds} --seconds {seconds:g}"
    conditions = report.Conditions(
        report.hardware(), bench.versions, server_core, load_core, options
    )
    return Report(report.as_markdown(conditions, results), report.as_data(conditions, results))


def _neighbours(job: Job) -> Report:
    with_triton = not job.arguments.rateio_only
    if with_triton:
        triton_server.install()
    findings = []
    server_core, load_core = job.arguments.pair
    with open_arena(job.folder, server_core, load_core, job.arguments.effort, with_triton) as arena:
        for name in job.rows:
            begin(name)
            finding = neighbour_rows.ROWS[name](arena)
            print("", *(f"{n}: {cell}." for n, cell in finding.cells.items()), file=sys.stderr)
            warn(finding.warnings)
            if finding.ladders:
                drawing = plot.latency_by_load(finding.ladders, arena.slo)
                (job.arguments.output / "neighbours.svg").write_text(drawing)
            findings.append(finding)
        return neighbour_report.write(arena, findings)


def _memory(job: Job) -> Report:
    terms = job.terms()
    findings = job.measure(lambda name, folder: memory_rows.ROWS[name](terms, folder))
    return memory_report.write(terms, findings)


def _open_language_arena(job: Job) -> language_arena.Arena:
    options = job.arguments
    # The first thread of each core comes before any second one.
    firsts = {siblings(core): core for core in reversed(options.allowed)}.values()
    ranked = sorted(options.allowed, key=lambda core: core not in firsts)
    cores = ranked[: options.cores]
    # This load is light, so it shares the servers' cores where none is left.
    os.sched_setaffinity(0, ranked[options.cores :] or cores)
    return language_arena.Arena(job.folder, cores, options.effort, options.quick, options.llama)


def _thoroughness(options: argparse.Namespace) -> str:
    return "--quick" if options.quick else f"--effort {options.effort:g}"


def _object_to_cores(options: argparse.Namespace) -> str | None:
    most = len(options.allowed)
    return None if 1 <= options.cores <= most else f"--cores must be from 1 to {most}"


def _object_to_language(options: argparse.Namespace, _rows: list[str]) -> str | None:
    if "llama_build" in options.only and not options.llama:
        return "llama_build needs --llama PREFIX; see docs/llama-build.md"
    return _object_to_cores(options)


def _language(job: Job) -> Report:
    arena = _open_language_arena(job)
    findings: list[Finding] = []
    for name in job.rows:
        if name != "llama_build" or job.arguments.llama:
            begin(name)
            findings += map(announced, language_rows.ROWS[name](arena))
    options = _thoroughness(job.arguments)
    conditions = report.Conditions(
        report.hardware(), arena.versions, arena.core_list, arena.load_cores, options
    )
    return memory_report.tabulate(conditions, findings)


def _tracing(job: Job) -> Report:
    terms = job.terms()
    findings = job.measure(lambda _, own: tracing_rows.measure(terms, own, job.arguments.quick))
    cores = terms.server_core, terms.load_core
    options = _thoroughness(job.arguments)
    conditions = report.Conditions(report.hardware(), terms.versions, *cores, options)
    return memory_report.tabulate(conditions, findings)


def _ensemble(job: Job) -> Report:
    terms = job.terms()
    findings = job.measure(lambda _, folder: [ensemble_rows.measure(terms, folder)])
    return memory_report.write(terms, findings)


def _upstream(job: Job) -> Report:
    terms = job.terms()
    findings: list[Finding] = []
    if "before_triton" in job.rows:
        begin("before_triton")
        findings += map(announced, upstream_rows.before_triton(terms, job.folder))
    if "before_llama" in job.rows:
        begin("before_llama")
        arena = _open_language_arena(job)
        findings += map(announced, upstream_rows.before_llama(arena))
        terms.versions.update(arena.versions)
    return memory_report.write(terms, findings)


def _replay(job: Job) -> Report:
    data, max_batch = job.arguments.data, job.arguments.max_batch
    cases = card_replay.measure(data, max_batch)
    if not cases:
        return skipped(
            f"Skipped the replay: {data} has no a100-profiles/*.csv or no arrivals/*.csv."
            " Name their folder with --data or RATEIO_TEST_DATA."
        )
    markdown = card_replay.as_markdown(cases, max_batch)
    return Report(markdown, {"simulated": True, "loads": card_replay.LOADS, "cases": cases})


SERVING = Suite(
    "serving",
    "The server's own overhead.",
    _serving,
    rows=list(rows.ROWS),
    options=[
        Option("--rounds", "turns for each contestant (%(default)s)", 10, int, (1, 1000)),
        Option("--seconds", "the length of a turn (%(default)s)", 0.4, bounds=(0.05, 60)),
        Option(
            "--prepare",
            "measure nothing: write the models and requests, and print the commands that use them",
            type=Path,
            metavar="FOLDER",
        ),
    ],
    on_two_cores=True,
)
NEIGHBOURS = Suite(
    "neighbours",
    "Tenants that share a core.",
    _neighbours,
    rows=list(neighbour_rows.ROWS),
    options=[
        Option("--effort", "multiplies rounds and trials (%(default)s)", 1, bounds=(0.1, 20)),
        Option("--rateio-only", "leave Triton out", False),
    ],
    on_two_cores=True,
)
MEMORY = Suite(
    "memory",
    "More models than fit, and sandboxes. Also takes --effort and --data.",
    _memory,
    rows=list(memory_rows.ROWS),
    on_two_cores=True,
)
LANGUAGE = Suite(
    "language",
    "A chat model, beside llama-server. Also takes --effort.",
    _language,
    rows=list(language_rows.ROWS),
    options=[
        Option("--cores", "how many each server has (%(default)s)", 2, int),
        Option("--quick", "two rounds, and no search for llama-server's flags", False),
        Option("--llama", "another llama.cpp, for llama_build", type=Path, metavar="PREFIX"),
    ],
    objection=_object_to_language,
)
TRACING = Suite(
    "tracing",
    "What traces cost in throughput. Also takes --effort and --quick.",
    _tracing,
    on_two_cores=True,
)
ENSEMBLE = Suite(
    "ensemble",
    "A Triton ensemble on both servers. Also takes --effort.",
    _ensemble,
    on_two_cores=True,
)
UPSTREAM = Suite(
    "upstream",
    "Rateio in front of other servers. Also takes --effort and --cores.",
    _upstream,
    rows=["before_triton", "before_llama"],
    on_two_cores=True,
    objection=lambda options, rows: _object_to_cores(options) if "before_llama" in rows else None,
)
REPLAY = Suite(
    "replay",
    "The scheduler on a simulated A100.",
    _replay,
    options=[
        Option(
            "--data",
            "holds a100-profiles/, arrivals/ and cluster-trace/ ($RATEIO_TEST_DATA)",
            os.environ.get("RATEIO_TEST_DATA", BUILD.parents[2] / "shared" / "data"),
            Path,
            metavar="FOLDER",
        ),
        Option("--max-batch", "Rateio's (its default, %(default)s)", 32, int, (1, 65536)),
    ],
)
