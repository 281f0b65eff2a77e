"""Measures Rateio beside Triton and the bare runtime, with servers on one core and load on another.

It exits 0 once it has measured, whether or not the targets are met.
"""

import argparse
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

import models
import rateio_server
import report
import triton_server
from contestants import load_command
from process import BenchError
from request import Form, prepare
from results import Result
from rows import MANY_CONNECTIONS, ROWS, Bench

MOST_ROUNDS = 1000
SHORTEST_TURN, LONGEST_TURN = 0.05, 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    add("--rounds", type=int, default=10, help="turns for each contestant (%(default)s)")
    add("--seconds", type=float, default=0.4, help="the length of a turn (%(default)s)")
    add("--format", choices=["markdown", "json"], default="markdown")
    add(
        "--prepare",
        type=Path,
        metavar="FOLDER",
        help="measure nothing: write the models and requests, and print the commands that use them",
    )
    arguments = parser.parse_args()
    if not 1 <= arguments.rounds <= MOST_ROUNDS:
        parser.error(f"--rounds must be from 1 to {MOST_ROUNDS}")
    if not SHORTEST_TURN <= arguments.seconds <= LONGEST_TURN:
        parser.error(f"--seconds must be from {SHORTEST_TURN} to {LONGEST_TURN}")
    return arguments


def two_cores() -> tuple[int, int]:
    """One for the servers and one for the load, not two threads of the same core if possible."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("the benchmark needs two cores, and this process may use only one")

    def siblings(core: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(core)

    return first, next((core for core in others if siblings(core) != siblings(first)), others[0])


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


def measure(arguments: argparse.Namespace) -> str:
    server_core, load_core = two_cores()
    triton_server.install()
    # This script's own work stays off the servers' core.
    os.sched_setaffinity(0, {load_core})
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="rateio-bench-") as folder:
        bench = Bench(Path(folder), server_core, load_core, arguments.rounds, arguments.seconds)
        for name in dict.fromkeys(arguments.only):
            print(f"==> Measuring {name}", file=sys.stderr)
            for result in ROWS[name](bench):
                print(f" {report.comparison(result)}", file=sys.stderr)
                for warning in result.warnings:
                    print(f"warning: {warning}", file=sys.stderr)
                results.append(result)
    conditions = report.Conditions(
        report.hardware(), bench.versions, server_core, load_core, bench.rounds, bench.seconds
    )
    write = report.as_json if arguments.format == "json" else report.as_markdown
    return write(conditions, results)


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
