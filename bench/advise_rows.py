"""How long `rateio advise` takes, and how much memory, for a week of a large fleet."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.request import Request, urlopen

import fleet_history
from decide_terms import Terms
from memory_report import Finding
from process import BUILD, BenchError, cpu_seconds

sys.path.append(str(BUILD.parent.parent / "tests"))

from harness.prometheus import Prometheus

CARDS = 1000
SECONDS = 30
BYTES = 1e9
FORMATS: dict[str, Callable[[int], Iterator[bytes]]] = {
    "a saved range query": fleet_history.saved_query,
    "an nvidia-smi log": fleet_history.log,
    "saved scrapes": fleet_history.scrapes,
}


def _advise(scratch: Path, source: list[object], piped: Iterable[bytes] = ()) -> tuple[float, int]:
    """Its seconds and its peak of resident bytes, with all its outputs written."""
    report, errors = scratch / "advice.json", scratch / "errors.txt"
    outputs = ["--format", "json", "--html", scratch / "report.html", "--overwrite"]
    command = [str(word) for word in (BUILD / "bin" / "rateio", "advise", *source, *outputs)]
    started = time.monotonic()
    with (
        report.open("w") as out,
        errors.open("w") as err,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err) as child,
    ):
        assert child.stdin
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.writelines(piped)
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - started
    if status != 0 or not json.loads(report.read_text())["workloads"]:
        raise BenchError(f"rateio advise gave no advice:\n{errors.read_text()}")
    return seconds, usage.ru_maxrss * 1024


def _finding(work: str, times: int, terms: Terms, seconds: float, peak: int) -> Finding:
    return Finding(
        work,
        f"{seconds:.1f} s, {peak / 1e6:,.0f} MB",
        {"seconds": seconds, "peak_bytes": peak},
        f"under {SECONDS * times} s and {times} GB",
        (seconds < SECONDS * times and peak < BYTES * times) if terms.scale == 1 else None,
    )


def week(terms: Terms) -> Iterator[Finding]:
    cards = max(8, round(CARDS * terms.scale))
    file = terms.scratch / "history"
    for name, pieces in FORMATS.items():
        with file.open("wb") as out:
            out.writelines(pieces(cards))
        size = f"{file.stat().st_size / 1e9:.1f} GB"
        work = f"Advise on a week of {cards:,} cards, from {name} of {size}"
        yield _finding(work, 1, terms, *_advise(terms.scratch, [file]))
        file.unlink()


def live(terms: Terms) -> Iterator[Finding]:
    cards = max(8, round(CARDS * terms.scale))
    flags = "--web.enable-remote-write-receiver", "--storage.tsdb.retention.time=100y"
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    # It keeps the week in memory, so that it does not compact while it is asked.
    with Prometheus(terms.scratch, *flags, "--storage.tsdb.min-block-duration=30d") as server:
        for body in fleet_history.remote_writes(cards):
            urlopen(Request(f"{server.url}/api/v1/write", body, headers), timeout=SECONDS).close()
        last_day = time.gmtime(fleet_history.START + 60 * (fleet_history.MINUTES - 1))
        source = ["--prometheus", server.url, "--to", time.strftime("%F", last_day)]
        before = cpu_seconds(server.process.pid)
        seconds, peak = _advise(terms.scratch, source)
        its_own = cpu_seconds(server.process.pid) - before
    work = f"Advise on a week of {cards:,} cards, from a running Prometheus"
    finding = _finding(work, 1, terms, seconds, peak)
    finding.notes.append(f"Prometheus ran on the same cores, and used {its_own:.1f} s of them.")
    yield finding


def tenfold(terms: Terms) -> Iterator[Finding]:
    cards = max(8, round(10 * CARDS * terms.scale))
    work = f"Advise on a week of {cards:,} cards, from a saved range query through a pipe"
    yield _finding(
        work, 10, terms, *_advise(terms.scratch, ["-"], fleet_history.saved_query(cards))
    )


ROWS: dict[str, Callable[[Terms], Iterator[Finding]]] = {
    "advise": week,
    "advise_live": live,
    "advise_tenfold": tenfold,
}
