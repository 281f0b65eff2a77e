"""Measures Rateio beside Triton, llama-server and the bare runtime.

It exits 0 once it has measured, whether or not the targets are met.
"""

import argparse
import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import advise_rows
import card_replay
import cluster_rows
import decide_terms
import ensemble_rows
import honesty_rows
import kubernetes_rows
import language_arena
import language_rows
import memory_report
import memory_rows
import models
import neighbour_report
import neighbour_rows
import plan_rows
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
from process import BUILD, BenchError, siblings, two_cores
from report import Report
from request import Form, prepare
from results import Result
from rows import MANY_CONNECTIONS

ROOT = BUILD.parent.parent
DECIDE_ROWS = {
    **advise_rows.ROWS,
    **plan_rows.ROWS,
    **honesty_rows.ROWS,
}
SUITES = {
    "serving": list(rows.ROWS),
    "neighbours": list(neighbour_rows.ROWS),
    "memory": list(memory_rows.ROWS),
    "language": list(language_rows.ROWS),
    "tracing": ["tracing"],
    "ensemble": ["ensemble"],
    "upstream": ["before_triton", "before_llama"],
    "replay": ["replay"],
    "cluster": list(cluster_rows.ROWS),
    "kubernetes": list(kubernetes_rows.ROWS),
    "decide": list(DECIDE_ROWS),
}
LIMITS = {
    "rounds": (1, 1000),
    "seconds": (0.05, 60),
    "effort": (0.1, 20),
    "max_batch": (1, 65536),
    "seeds": (1, 100),
    "scale": (0.01, 1),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=dict.fromkeys(name for suite in SUITES for name in (suite, *SUITES[suite])),
        default=list(SUITES),
        metavar="NAME",
        help="suites, or rows of them, as listed below",
    )
    add("--format", choices=["markdown", "json"], default="markdown")
    add(
        "--output",
        type=Path,
        default=ROOT / "build" / "results",
        metavar="FOLDER",
        help="gets each suite's Markdown and JSON, and the plot (build/results)",
    )

    def options_of(suite: str, about: str) -> Callable[..., object]:
        listed = f" Rows: {', '.join(SUITES[suite])}." if len(SUITES[suite]) > 1 else ""
        return parser.add_argument_group(suite, about + listed).add_argument

    add_to = options_of("serving", "The server's own overhead.")
    add_to("--rounds", type=int, default=10, help="turns for each contestant (%(default)s)")
    add_to("--seconds", type=float, default=0.4, help="the length of a turn (%(default)s)")
    add_to(
        "--prepare",
        type=Path,
        metavar="FOLDER",
        help="measure nothing: write the models and requests, and print the commands that use them",
    )
    add_to = options_of("neighbours", "Tenants that share a core.")
    add_to("--effort", type=float, default=1, help="multiplies rounds and trials (%(default)s)")
    add_to("--rateio-only", action="store_true", help="leave Triton out")
    options_of("memory", "More models than fit, and sandboxes. Also takes --effort and --data.")
    add_to = options_of("language", "A chat model, beside llama-server. Also takes --effort.")
    add_to("--cores", type=int, default=2, help="how many each server has (%(default)s)")
    add_to(
        "--quick", action="store_true", help="two rounds, and no search for llama-server's flags"
    )
    add_to("--llama", type=Path, metavar="PREFIX", help="another llama.cpp, for llama_build")
    options_of("tracing", "What traces cost in throughput. Also takes --effort and --quick.")
    options_of("ensemble", "A Triton ensemble on both servers. Also takes --effort.")
    options_of("upstream", "Rateio in front of other servers. Also takes --effort and --cores.")
    add_to = options_of("replay", "The scheduler on a simulated A100.")
    add_to(
        "--data",
        type=Path,
        default=os.environ.get("RATEIO_TEST_DATA", ROOT.parent / "shared" / "data"),
        metavar="FOLDER",
        help="holds a100-profiles/, arrivals/ and cluster-trace/ ($RATEIO_TEST_DATA)",
    )
    add_to("--max-batch", type=int, default=32, help="Rateio's (its default, %(default)s)")
    add_to = options_of("cluster", "The cluster's scheduler, simulated. Also takes --data.")
    add_to("--seeds", type=int, default=40, help="for each mean (%(default)s)")
    add_to = options_of("kubernetes", "The scheduler on a real control plane. Also takes --data.")
    add_to("--scale", type=float, default=1, help="the part of the nodes and pods (%(default)s)")
    options_of("decide", "Advice and plans. Also takes --data, --scale and --effort.")
    arguments = parser.parse_args()
    for name, (least, most) in LIMITS.items():
        if not least <= getattr(arguments, name) <= most:
            parser.error(f"--{name.replace('_', '-')} must be from {least} to {most}")
    arguments.allowed = sorted(os.sched_getaffinity(0))
    has_llama = wanted(arguments)["language"] or "before_llama" in wanted(arguments)["upstream"]
    if has_llama and not 1 <= arguments.cores <= len(arguments.allowed):
        parser.error(f"--cores must be from 1 to {len(arguments.allowed)}")
    if "llama_build" in arguments.only and not arguments.llama:
        parser.error("llama_build needs --llama PREFIX; see docs/llama-build.md")
    return arguments


def wanted(arguments: argparse.Namespace) -> dict[str, list[str]]:
    """The rows of each suite."""
    return {
        suite: [name for name in names if {suite, name} & set(arguments.only)]
        for suite, names in SUITES.items()
    }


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
            print(shlex.join(load_command(request, port, MANY_CONNECTIONS, load_core)))


def serving(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    server_core, load_core = arguments.pair
    bench = rows.Bench(folder, server_core, load_core, arguments.rounds, arguments.seconds)
    results: list[Result] = []
    for name in names:
        print(f"==> Measuring {name}", file=sys.stderr)
        for result in rows.ROWS[name](bench):
            print(f" {report.comparison(result)}", file=sys.stderr)
            for warning in result.warnings:
                print(f"warning: {warning}", file=sys.stderr)
            results.append(result)
    conditions = report.Conditions(
        report.hardware(),
        bench.versions,
        bench.server_core,
        bench.load_core,
        f"--rounds {bench.rounds} --seconds {bench.seconds:g}",
    )
    return Report(report.as_markdown(conditions, results), report.as_data(conditions, results))


def neighbours(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    findings = []
    server_core, load_core = arguments.pair
    with open_arena(
        folder, server_core, load_core, arguments.effort, not arguments.rateio_only
    ) as arena:
        for name in names:
            print(f"==> Measuring {name}", file=sys.stderr)
            finding = neighbour_rows.ROWS[name](arena)
            print("", *(f"{n}: {cell}." for n, cell in finding.cells.items()), file=sys.stderr)
            for warning in finding.warnings:
                print(f"warning: {warning}", file=sys.stderr)
            if finding.ladders:
                drawing = plot.latency_by_load(finding.ladders, arena.slo)
                (arguments.output / "neighbours.svg").write_text(drawing)
            findings.append(finding)
        return neighbour_report.write(arena, findings)


def announced(finding: Finding) -> Finding:
    print(f" {finding.work}: {finding.result}.", file=sys.stderr)
    for warning in finding.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return finding


def memory(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    server_core, load_core = arguments.pair
    terms = memory_report.Terms(server_core, load_core, arguments.effort, arguments.data)
    findings: list[Finding] = []
    for name in names:
        print(f"==> Measuring {name}", file=sys.stderr)
        # A row may write gigabytes.
        with tempfile.TemporaryDirectory(dir=folder) as own:
            findings += map(announced, memory_rows.ROWS[name](terms, Path(own)))
    return memory_report.write(terms, findings)


def open_language_arena(arguments: argparse.Namespace, folder: Path) -> language_arena.Arena:
    # The first thread of each core comes before any second one.
    firsts = {siblings(core): core for core in reversed(arguments.allowed)}.values()
    ranked = sorted(arguments.allowed, key=lambda core: core not in firsts)
    cores = ranked[: arguments.cores]
    # This load is light, so it shares the servers' cores where none is left.
    os.sched_setaffinity(0, ranked[arguments.cores :] or cores)
    return language_arena.Arena(folder, cores, arguments.effort, arguments.quick, arguments.llama)


def language(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    arena = open_language_arena(arguments, folder)
    findings: list[Finding] = []
    for name in names:
        if name != "llama_build" or arguments.llama:
            print(f"==> Measuring {name}", file=sys.stderr)
            findings += map(announced, language_rows.ROWS[name](arena))
    options = "--quick" if arguments.quick else f"--effort {arguments.effort:g}"
    conditions = report.Conditions(
        report.hardware(), arena.versions, arena.core_list, arena.load_cores, options
    )
    return memory_report.tabulate(conditions, findings)


def tracing(arguments: argparse.Namespace, _names: list[str], folder: Path) -> Report:
    server_core, load_core = arguments.pair
    terms = memory_report.Terms(server_core, load_core, arguments.effort, arguments.data)
    print("==> Measuring tracing", file=sys.stderr)
    findings = list(map(announced, tracing_rows.measure(terms, folder, arguments.quick)))
    options = "--quick" if arguments.quick else f"--effort {arguments.effort:g}"
    conditions = report.Conditions(
        report.hardware(), terms.versions, server_core, load_core, options
    )
    return memory_report.tabulate(conditions, findings)


def ensemble(arguments: argparse.Namespace, _names: list[str], folder: Path) -> Report:
    server_core, load_core = arguments.pair
    terms = memory_report.Terms(server_core, load_core, arguments.effort, arguments.data)
    print("==> Measuring ensemble", file=sys.stderr)
    os.sched_setaffinity(0, {load_core})
    return memory_report.write(terms, [announced(ensemble_rows.measure(terms, folder))])


def upstream(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    server_core, load_core = arguments.pair
    terms = memory_report.Terms(server_core, load_core, arguments.effort, arguments.data)
    findings: list[Finding] = []
    if "before_triton" in names:
        print("==> Measuring before_triton", file=sys.stderr)
        os.sched_setaffinity(0, {load_core})
        findings += map(announced, upstream_rows.before_triton(terms, folder))
    if "before_llama" in names:
        print("==> Measuring before_llama", file=sys.stderr)
        arena = open_language_arena(arguments, folder)
        findings += map(announced, upstream_rows.before_llama(arena))
        terms.versions.update(arena.versions)
    return memory_report.write(terms, findings)


def replay(arguments: argparse.Namespace, _names: list[str], _folder: Path) -> Report:
    cases = card_replay.measure(arguments.data, arguments.max_batch)
    if not cases:
        reason = (
            f"Skipped the replay: {arguments.data} has no a100-profiles/*.csv or no arrivals/*.csv."
            " Name their folder with --data or RATEIO_TEST_DATA."
        )
        return Report(reason, {"skipped": reason})
    markdown = card_replay.as_markdown(cases, arguments.max_batch)
    return Report(markdown, {"simulated": True, "loads": card_replay.LOADS, "cases": cases})


def cluster(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    terms = cluster_rows.Terms(arguments.data / "cluster-trace", folder, arguments.seeds)
    os.sched_setaffinity(0, arguments.allowed)
    findings: list[Finding] = []
    lines = [f"**Simulated**, on {report.hardware()}, with `--seeds {terms.seeds}`.", ""]
    for name in names:
        if name == "mig" or terms.pods.exists():
            print(f"==> Measuring {name}", file=sys.stderr)
            findings += map(announced, cluster_rows.ROWS[name](terms))
        else:
            lines += [f"Skipped {name}: there is no {terms.pods}. See --data.", ""]
    table = memory_report.as_table(findings)
    return Report("\n".join([*lines, table.markdown]), {"simulated": True, **table.data})


def kubernetes(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    trace = arguments.data / "cluster-trace"
    if not (trace / "pods-default.csv").exists():
        reason = f"Skipped Kubernetes: {trace} has no pods-default.csv. See --data."
        return Report(reason, {"skipped": reason})
    terms = kubernetes_rows.read_terms(trace, folder, arguments.scale)
    os.sched_setaffinity(0, arguments.allowed)
    findings: list[Finding] = []
    for name in names:
        print(f"==> Measuring {name}", file=sys.stderr)
        findings += map(announced, kubernetes_rows.ROWS[name](terms))
    table = memory_report.as_table(findings)
    conditions = kubernetes_rows.conditions(terms)
    return Report(f"{conditions}\n\n{table.markdown}", {"conditions": conditions, **table.data})


def decide(arguments: argparse.Namespace, names: list[str], folder: Path) -> Report:
    os.sched_setaffinity(0, arguments.allowed)
    findings: list[Finding] = []
    for name in names:
        print(f"==> Measuring {name}", file=sys.stderr)
        # A row may write gigabytes.
        with tempfile.TemporaryDirectory(dir=folder) as own:
            terms = decide_terms.Terms(arguments.data, Path(own), arguments.scale, arguments.effort)
            findings += map(announced, DECIDE_ROWS[name](terms))
    table = memory_report.as_table(findings)
    options = f"--scale {arguments.scale:g} --effort {arguments.effort:g}"
    conditions = f"On {report.hardware()}, with `{options}`."
    return Report(f"{conditions}\n\n{table.markdown}", {"conditions": conditions, **table.data})


def measure(arguments: argparse.Namespace) -> str:
    chosen = wanted(arguments)
    if chosen["serving"] or (chosen["neighbours"] and not arguments.rateio_only):
        triton_server.install()
    on_two_cores = "serving", "neighbours", "memory", "tracing", "ensemble", "upstream"
    if any(chosen[name] for name in on_two_cores):
        arguments.pair = two_cores()
        # This script's own work stays off the servers' core.
        os.sched_setaffinity(0, {arguments.pair[1]})
    arguments.output.mkdir(parents=True, exist_ok=True)
    reports = {}
    of_the_pool = serving, neighbours, memory, language, tracing, ensemble, upstream, replay
    for suite in (*of_the_pool, cluster, kubernetes, decide):
        name = suite.__name__
        if not chosen[name]:
            continue
        with tempfile.TemporaryDirectory(prefix="rateio-bench-") as folder:
            reports[name] = done = suite(arguments, chosen[name], Path(folder))
        (arguments.output / f"{name}.md").write_text(done.markdown + "\n")
        (arguments.output / f"{name}.json").write_text(json.dumps(done.data, indent=2) + "\n")
    print(f"==> The results are also in {arguments.output}", file=sys.stderr)
    if arguments.format == "json":
        return json.dumps({name: done.data for name, done in reports.items()}, indent=2)
    return "\n\n".join(f"## {name.title()}\n\n{done.markdown}" for name, done in reports.items())


def main() -> int:
    arguments = parse_arguments()
    # As an exception, so that the servers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments.prepare:
            print_commands(arguments.prepare.resolve())
        else:
            print(measure(arguments))
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
