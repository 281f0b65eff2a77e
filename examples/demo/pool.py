"""Starts and stops the server, and reads its metrics."""

import ctypes
import errno
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
_LISTENING = re.compile(rb"listening: http=\S+:(\d+) grpc=\S+:(\d+) metrics=\S+:(\d+)\D")
_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 15


class DemoError(Exception):
    """Ends the demo with its message."""


def port_or_any(port: int) -> int:
    """The port if it is free, or else 0, which has the server pick one."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            print(f"Port {port} is busy, so the server will pick another", file=sys.stderr)
            return 0
    return port


@dataclass(frozen=True)
class Metrics:
    samples: list[tuple[str, dict[str, str], float]]

    def total(self, name: str, **labels: str) -> float:
        return sum(
            value
            for found, has, value in self.samples
            if found == name and labels.items() <= has.items()
        )

    def label_values(self, name: str, label: str) -> list[str]:
        return sorted({has[label] for found, has, _ in self.samples if found == name})


class Pool:
    """A running `rateio serve`, whose log is passed on to standard error."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.ports: dict[str, int] = {}
        # The server draws its progress bars only on a terminal, so it gets one where we have one.
        reader, writer = os.openpty() if sys.stderr.isatty() else os.pipe()
        if sys.stderr.isatty():
            termios.tcsetwinsize(writer, termios.tcgetwinsize(sys.stderr))
        prctl = ctypes.CDLL(None).prctl
        try:
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                process_group=0,
                # The kernel ends the server even if this process is killed. No thread runs yet.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),  # noqa: PLW1509
            )
        except OSError as error:
            raise DemoError(f"cannot run {command[0]}: {error.strerror}") from error
        finally:
            os.close(writer)
        self._relay = threading.Thread(target=self._relay_log, args=[reader], daemon=True)
        self._relay.start()

    def _relay_log(self, reader: int) -> None:
        recent = b""
        # A terminal reports its end as an error.
        with suppress(OSError), open(reader, "rb", buffering=0) as log:
            while chunk := log.read(4096):
                recent = recent[-256:] + chunk
                if not self.ports and (match := _LISTENING.search(recent)):
                    ports = map(int, match.groups())
                    self.ports = dict(zip(["http", "grpc", "metrics"], ports, strict=True))
                sys.stderr.buffer.write(chunk)
                sys.stderr.buffer.flush()

    def _get(self, listener: str, path: str) -> tuple[int, str]:
        with closing(http.client.HTTPConnection(HOST, self.ports[listener], 30)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def wait_until_ready(self) -> None:
        """Has no time limit, since the first start downloads the models."""
        while self._process.poll() is None:
            with suppress(ConnectionError):
                if self.ports and self._get("http", "/v2/health/ready")[0] == 200:
                    return
            time.sleep(0.05)
        raise DemoError(f"the server ended with status {self._process.returncode}; see its log")

    def metrics(self) -> Metrics:
        lines = re.findall(r"^(\w+)(\{.*\})? (\S+)$", self._get("metrics", "/metrics")[1], re.M)
        return Metrics(
            [
                (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
                for name, labels, value in lines
            ]
        )

    def wait(self) -> None:
        if status := self._process.wait():
            raise DemoError(f"the server ended with status {status}; see its log")

    def stop(self) -> None:
        self._process.terminate()
        # A second Ctrl-C does not wait for the requests in flight.
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            self._process.wait(_STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        self._relay.join()


@contextmanager
def serve(
    server: Path, config: Path, ports: dict[str, int], environment: dict[str, str]
) -> Iterator[Pool]:
    flags = [part for name, port in ports.items() for part in (f"--{name}-port", str(port))]
    pool = Pool([str(server.absolute()), "serve", "--config", str(config), *flags], environment)
    try:
        pool.wait_until_ready()
        yield pool
    finally:
        pool.stop()
