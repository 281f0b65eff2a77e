"""Programs pinned to a core, and what they cost."""

import contextlib
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

BUILD = Path(__file__).resolve().parent.parent / "build" / "release"
START_SECONDS = 120
STOP_SECONDS = 10


class BenchError(Exception):
    """The benchmark cannot go on. The message is for the user."""


def pinned(cores: int | str, command: Sequence[object]) -> list[str]:
    """Several cores are written as "0,1"."""
    return ["taskset", "--cpu-list", str(cores), *map(str, command)]


def siblings(core: int) -> str:
    path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return path.read_text() if path.exists() else str(core)


def two_cores() -> tuple[int, int]:
    """One for the servers and one for the load, not two threads of the same core if possible."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("the benchmark needs two cores, and this process may use only one")

    return first, next((core for core in others if siblings(core) != siblings(first)), others[0])


def busy_seconds(core: int) -> float:
    """How long a core has run programs, or been held back by a hypervisor."""
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    ticks = next(fields[1:9] for fields in lines if fields[0] == f"cpu{core}")
    user, nice, system, _idle, _iowait, _irq, _softirq, steal = map(int, ticks)
    return (user + nice + system + steal) / os.sysconf("SC_CLK_TCK")


def cpu_seconds(pid: int) -> float:
    # How Linux numbers a process's CPU clock; Python has no clock_getcpuclockid.
    return time.clock_gettime(~pid << 3 | 2)


def output_of(command: Sequence[object], seconds: float, given: str = "") -> str:
    """Runs a command to its end, and raises with its standard error if it fails."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, input=given, capture_output=True, text=True, timeout=seconds, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(str(error)) from error
    if done.returncode != 0:
        raise BenchError(f"{shlex.join(words)} failed:\n{done.stderr or done.stdout}")
    return done.stdout


@dataclass(frozen=True)
class Process:
    """A running program. Its figures include the processes that it has started."""

    child: subprocess.Popen[str]
    log: Path

    def family(self) -> list[int]:
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):  # It has ended meanwhile.
                parents[int(stat.parent.name)] = int(
                    stat.read_bytes().rpartition(b")")[2].split()[1]
                )
        found = [self.child.pid]
        for member in found:
            found.extend(pid for pid, parent in parents.items() if parent == member)
        return found

    def resident_bytes(self) -> int:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.family())
        return pages * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self) -> int:
        """The kernel's own high-water marks, which miss no moment."""
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self.family())
        return 1024 * sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses)

    def cpu_clock(self) -> Callable[[], float]:
        """A cheap clock of the CPU seconds that today's members of the family have used."""
        members = self.family()

        def read() -> float:
            try:
                return sum(map(cpu_seconds, members))
            except OSError as error:
                raise self.failure("has ended") from error

        return read

    def is_idle(self) -> bool:
        """No thread of the family wants a core, at three glances in a row."""
        stats = [stat for pid in self.family() for stat in Path(f"/proc/{pid}").glob("task/*/stat")]
        for _ in range(3):
            time.sleep(0.005)
            for stat in stats:
                with contextlib.suppress(OSError):  # It has ended meanwhile.
                    if stat.read_bytes().rpartition(b")")[2].startswith(b" R"):
                        return False
        return True

    def failure(self, what: str) -> BenchError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        return BenchError(f"{self.log.stem} {what}. Its log ends:\n{tail}")

    def wait_for(self, what: str, probe: Callable[[], T | None]) -> T:
        """Polls until `probe` gives something true, and raises if the program ends first."""
        deadline = time.monotonic() + START_SECONDS
        while not (found := probe()):
            if self.child.poll() is not None:
                raise self.failure(f"exited with status {self.child.returncode} before it {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"took over {START_SECONDS} s before it {what}")
            time.sleep(0.02)
        return found


@contextlib.contextmanager
def running(
    command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None
) -> Iterator[Process]:
    """Starts a program with pipes for its input and output, and ends it on the way out."""
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env={**os.environ, **(environment or {})},
        ) as child,
    ):
        try:
            yield Process(child, log)
        finally:
            child.terminate()
            try:
                child.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
