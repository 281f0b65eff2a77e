"""Reads what a server holds and has counted: from /proc, its metrics and its ledger."""

import contextlib
import os
import re
import select
import sqlite3
import sys
from collections import Counter
from pathlib import Path

from process import BUILD, BenchError, Process
from soak import cast
from soak.record import Counts

COUNTERS = (
    "rateio_unauthenticated_requests_total",
    "rateio_config_reloads_total",
    "rateio_sandbox_restarts_total",
    "rateio_model_unloads_total",
)
COLUMNS = "requests", "refused", "failed", "input_tokens", "output_tokens"


def children(process: Process) -> dict[str, int]:
    """By the last word of each one's command line."""
    found = {}
    for pid in process.family()[1:]:
        with contextlib.suppress(OSError):  # It has ended meanwhile.
            found[Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0").rpartition("\0")[2]] = pid
    return found


def levels(pid: int) -> dict[str, int]:
    """Memory leaves out mapped files, which are the program and whichever models are resident."""
    folder = Path(f"/proc/{pid}")
    status = dict(re.findall(r"^(\w+):\s+(\d+)", (folder / "status").read_text(), re.MULTILINE))
    found = {
        "memory": 1024 * sum(int(status[key]) for key in ("RssAnon", "RssShmem", "VmSwap")),
        "threads": int(status["Threads"]),
    }
    with contextlib.suppress(PermissionError):  # Only root may look into a sandbox.
        found["descriptors"] = len(list((folder / "fd").iterdir()))
        found["mappings"] = (folder / "maps").read_bytes().count(b"\n")
    return found


class HeapProbe:
    """Reads the bytes in use of the heap of a server that was started with `environment`."""

    def __init__(self, folder: Path):
        library = BUILD / "bench/libbench_heap_probe.so"
        if not library.exists():
            raise BenchError(f"there is no {library}; run ./run build bench")
        self._pipe = folder / "heap"
        os.mkfifo(self._pipe)
        # LD_PRELOAD cannot hold a space, which the checkout's path may have.
        (folder / library.name).symlink_to(library)
        self.environment = {
            "LD_PRELOAD": str(folder / library.name),
            "RATEIO_HEAP_PIPE": str(self._pipe),
        }

    def read(self, patience: float) -> int:
        with open(os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
            if not select.select([pipe], [], [], patience)[0]:
                raise BenchError("the heap probe does not answer")
            return int.from_bytes(pipe.read(8), sys.byteorder)


class Scrapes:
    """Keeps each series' last value, as Prometheus would after the series has gone."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        # Of the latest scrape: its requests in flight, its guests, and its series that name none.
        self.in_flight = 0
        self.guests: frozenset[str] = frozenset()
        self.series = 0

    def add(self, text: str) -> None:
        lines = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
        self._values |= lines
        self.in_flight = sum(
            int(value) for name, value in lines.items() if name.startswith("rateio_requests_in_")
        )
        # The month's bill keeps its tenants.
        passing = "".join(name for name in lines if not name.startswith("rateio_month_cost"))
        self.guests = frozenset(re.findall(rf'"({cast.GUEST}\d+)"', passing))
        self.series = sum(cast.GUEST not in name for name in lines)

    def requests(self) -> Counts:
        counts: Counts = Counter()
        for name, value in self._values.items():
            if name.startswith("rateio_requests_total{"):
                labels = dict(re.findall(r'(\w+)="([^"]*)"', name))
                counts[labels["tenant"], labels["model"], labels["outcome"]] += int(float(value))
        return +counts

    def counters(self) -> Counter[str]:
        """By name, and by `result` or `reason` where there is one."""
        counts: Counter[str] = Counter()
        for name, value in self._values.items():
            if name.startswith(COUNTERS):
                kinds = re.findall(r'(?:result|reason)="(\w+)"', name)
                counts[" ".join([name.partition("{")[0], *kinds])] += int(float(value))
        return counts


def ledger(state: Path) -> Counts:
    sums = ", ".join(f"sum({column})" for column in COLUMNS)
    counts: Counts = Counter()
    with contextlib.closing(sqlite3.connect(state / "records/ledger.db")) as database:
        query = f"SELECT tenant, model, {sums} FROM usage GROUP BY tenant, model"
        for tenant, model, *values in database.execute(query):
            for column, value in zip(COLUMNS, values, strict=True):
                counts[tenant, model, column] = value
    return +counts
