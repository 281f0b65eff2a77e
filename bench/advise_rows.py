"""How long `rateio advise` takes, and how much memory, for a week of a large fleet."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import fleet_history
from decide_terms import Terms
from memory_report import Finding
from process import BUILD, BenchError

CARDS = 1000
SECONDS = 30
BYTES = 1e9
FORMATS: dict[str, Callable[[int], Iterator[bytes]]] = {
    "a saved range query": fleet_history.saved_query,
    "an nvidia-smi log": fleet_history.log,
    "saved scrapes": fleet_history.scrapes,
}


def _advise(scratch: Path, source: object, piped: Iterable[bytes] = ()) -> tuple[float, int]:
    """Its seconds and its peak of resident bytes, with all its outputs written."""
    report, errors = scratch / "advice.json", scratch / "errors.txt"
    outputs = ["--format", "json", "--html", scratch / "report.html"]
    command = [str(word) for word in (BUILD / "bin" / "rateio", "advise", source, *outputs)]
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
        work = f"Advise on a week of {cards:,} cards, from {name} of {file.stat().st_size / 1e9:.1f} GB"
        yield _finding(work, 1, terms, *_advise(terms.scratch, file))
        file.unlink()


def tenfold(terms: Terms) -> Iterator[Finding]:
    cards = max(8, round(10 * CARDS * terms.scale))
    work = f"Advise on a week of {cards:,} cards, from a saved range query through a pipe"
    yield _finding(work, 10, terms, *_advise(terms.scratch, "-", fleet_history.saved_query(cards)))


ROWS: dict[str, Callable[[Terms], Iterator[Finding]]] = {
    "advise": week,
    "advise_tenfold": tenfold,
}
