"""A server's worker processes, as /proc shows them."""

from contextlib import suppress
from pathlib import Path


def stat_of(process):
    """The fields after the name: the state, the parent, the group, the session and so on."""
    return (process / "stat").read_text().rsplit(")", 1)[1].split()


def is_alive(process):
    with suppress(OSError):
        return stat_of(process)[0] != "Z"
    return False


def worker_of(server, name="boxed"):
    """The folder in /proc of that child of the server, or None."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_child = int(stat_of(process)[1]) == server.process.pid
            if is_child and (process / "cmdline").read_text().endswith(f"\0{name}\0"):
                return process
    return None


def threads_of(process):
    """Each one's name, niceness and seconds of CPU time."""
    found = []
    for thread in (process / "task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            ran = int((thread / "schedstat").read_text().split()[0]) / 1e9
            found.append(((thread / "comm").read_text().strip(), int(stat_of(thread)[16]), ran))
    return found


def cpu_seconds(process, name=None):
    return sum(ran for own, _, ran in threads_of(process) if name in (None, own))
