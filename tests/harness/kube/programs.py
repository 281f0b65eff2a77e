"""Finds and runs Kubernetes' programs."""

import os
import random
import signal
import socket
import subprocess
from contextlib import suppress

from harness.tools import installed_by
from harness.waiting import PATIENCE, wait_until

_given_ports = set()


def program(name):
    """The path of etcd, helm, kubectl, kubelet, nomad or any kube-*."""
    return installed_by("kubernetes.sh") / name


def environment(home, **more):
    """With none of the user's clusters, credentials or proxies."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), **more}


def free_port():
    """Below those that the kernel hands out, so that it stays free while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port


class Daemon:
    """A running program that can be killed and started again. Its log is that of its last start."""

    def __init__(self, folder, name, command, env=None, start=True):
        self.name = name
        self._folder = folder
        self._command = [*map(str, command)]
        self._env = environment(folder, **(env or {}))
        self._log = folder / f"{name}.log"
        self._start = 0
        self.process = None
        if start:
            self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("ab") as log:
            self._start = log.tell()
            self.process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_bytes()[self._start :].decode(errors="replace")

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def wait_until(self, condition, what, seconds=PATIENCE):
        def holds():
            assert self.is_running, f"{self.name} ended:\n{self.log[-4000:]}"
            return condition()

        return wait_until(holds, what, seconds)

    def wait_for_log(self, words):
        self.wait_until(lambda: words in self.log, f"{self.name} to log {words!r}")

    def stop(self):
        """Returns its status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
