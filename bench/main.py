"""Measures Rateio beside Triton, llama-server and the bare runtime.

It exits 0 once it has measured, whether or not the targets are met.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import cluster_suites
import limits_rows
import pool_suites
import scale_rows
import soak.suite
from process import BUILD, BenchError, two_cores
from suite import Job, Suite

# In the order in which they run.
SUITES = [
    pool_suites.SERVING,
    pool_suites.NEIGHBOURS,
    pool_suites.MEMORY,
    pool_suites.LANGUAGE,
    pool_suites.TRACING,
    pool_suites.ENSEMBLE,
    pool_suites.UPSTREAM,
    limits_rows.SUITE,
    pool_suites.REPLAY,
    scale_rows.SUITE,
    cluster_suites.CLUSTER,
    cluster_suites.KUBERNETES,
    cluster_suites.DECIDE,
    soak.suite.SUITE,
]


def add_options(parser: argparse.ArgumentParser, suite: Suite) -> None:
    listed = f" Rows: {', '.join(suite.rows)}." if suite.rows else ""
    add = parser.add_argument_group(suite.name, suite.about + listed).add_argument
    for it in suite.options:
        if it.default is False:
            add(it.flag, action="store_true", help=it.help)
        else:
            add(it.flag, type=it.type, default=it.default, metavar=it.metavar, help=it.help)


def objection(arguments: argparse.Namespace, suite: Suite) -> str | None:
    for option in suite.options:
        if option.bounds:
            least, most = option.bounds
            if not least <= getattr(arguments, option.flag[2:].replace("-", "_")) <= most:
                return f"{option.flag} must be from {least} to {most}"
    rows = suite.chosen(arguments.only)
    return suite.objection(arguments, rows) if rows else None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=dict.fromkeys(name for suite in SUITES for name in (suite.name, *suite.rows)),
        default=[suite.name for suite in SUITES if suite.by_default],
        metavar="NAME",
        help="suites, or rows of them, as listed below",
    )
    add("--format", choices=["markdown", "json"], default="markdown")
    add(
        "--output",
        type=Path,
        default=BUILD.parent / "results",
        metavar="FOLDER",
        help="gets each suite's Markdown and JSON, and the plot (build/results)",
    )
    for suite in SUITES:
        add_options(parser, suite)
    arguments = parser.parse_args()
    arguments.allowed = sorted(os.sched_getaffinity(0))
    for suite in SUITES:
        if reason := objection(arguments, suite):
            parser.error(reason)
    return arguments


def measure(arguments: argparse.Namespace) -> str:
    chosen = [suite for suite in SUITES if suite.chosen(arguments.only)]
    if any(suite.on_two_cores for suite in chosen):
        arguments.pair = two_cores()
    arguments.output.mkdir(parents=True, exist_ok=True)
    reports = {}
    for suite in chosen:
        # This script's own work stays off the servers' core.
        os.sched_setaffinity(0, {arguments.pair[1]} if suite.on_two_cores else arguments.allowed)
        with tempfile.TemporaryDirectory(prefix="rateio-bench-") as folder:
            done = suite.run(Job(arguments, suite.chosen(arguments.only), Path(folder)))
        reports[suite.name] = done
        (arguments.output / f"{suite.name}.md").write_text(done.markdown + "\n")
        (arguments.output / f"{suite.name}.json").write_text(json.dumps(done.data, indent=2) + "\n")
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
            pool_suites.print_commands(arguments.prepare.resolve())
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
