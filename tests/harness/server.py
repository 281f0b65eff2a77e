"""Runs the built binary."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from harness.plain_http import request
from harness.waiting import PATIENCE, wait_until

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("RATEIO_BINARY", ROOT / "build/release/bin/rateio")).absolute()
FREE_PORTS = ["--http-port", "0", "--grpc-port", "0", "--metrics-port", "0"]
# One lane, so that one long run makes everything else wait.
ONE_LANE = {"cpu0": {"kind": "cpu", "cores": [max(os.sched_getaffinity(0))]}}
# For a start that may have to download a real model.
DOWNLOAD_PATIENCE = 900

_LISTENING = re.compile(r"listening: http=(\S+):(\d+) grpc=(\S+):(\d+) metrics=(\S+):(\d+)\D")


def rateio(*arguments, env=None, cwd=None):
    """Runs a command that ends by itself."""
    return subprocess.run(
        [BINARY, *map(str, arguments)],
        env=env,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def write_config(folder, **config):
    """Writes JSON, which is also YAML."""
    file = folder / "rateio.yaml"
    file.write_text(json.dumps(config, indent=2, default=str))
    return file


def audit_events(folder, action=None):
    """The whole lines in the audit log of a server whose `state` is "state" in that folder."""
    *lines, _ = (folder / "state/records/audit.jsonl").read_text().split("\n")
    return [event for event in map(json.loads, lines) if action in (None, event["action"])]


class Metrics:
    """One scrape, as Prometheus's own parser reads it."""

    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))

    def samples(self, name, **labels):
        return [
            sample
            for family in self.families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))


class Server:
    """`rateio serve` on free ports. As a context, it must end with status 0 when told to."""

    def __init__(self, folder, *arguments, env=None, ready=True, patience=PATIENCE, under=()):
        self._log = folder / "server.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*under, BINARY, "serve", *map(str, arguments), *FREE_PORTS],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # A scheduling group of its own, as a service has, so that its idle-priority
                # threads yield to its other threads and not to every busy process.
                start_new_session=True,
            )
        try:
            found = self.wait_until(lambda: _LISTENING.search(self.log), "the listeners").groups()
            self.hosts = found[0::2]
            self.http, self.grpc, self.metrics_port = map(int, found[1::2])
            if ready:
                self.wait_until_ready(patience)
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                assert self.stop() == 0, self.log
        finally:
            self.kill()
            # Shown only for a test that failed.
            print(self.log)

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def log_line(self, *words):
        """The first line of the log with all of the words."""

        def find():
            lines = self.log.splitlines()
            return next((line for line in lines if all(word in line for word in words)), None)

        return self.wait_until(find, f"a log line with {words}", 10)

    def wait_until(self, condition, what, seconds=PATIENCE):
        def holds():
            assert self.process.poll() is None, f"status {self.process.returncode}:\n{self.log}"
            return condition()

        return wait_until(holds, what, seconds)

    def wait_until_ready(self, seconds=PATIENCE):
        self.wait_until(lambda: self.get("/v2/health/ready").status == 200, "readiness", seconds)

    def get(self, path, **options):
        return request(self.http, "GET", path, **options)

    def post(self, path, body, **options):
        return request(self.http, "POST", path, body, **options)

    def infer(self, model, body, **options):
        return self.post(f"/v2/models/{model}/infer", body, **options)

    def metrics(self):
        reply = request(self.metrics_port, "GET", "/metrics")
        assert reply.status == 200
        return Metrics(reply.body.decode())

    def total(self, name, **labels):
        """One metric's sum. Parses only its lines, since tests poll it."""
        lines = request(self.metrics_port, "GET", "/metrics").body.decode().splitlines()
        wanted = [line for line in lines if line.startswith((name + "{", name + " "))]
        return Metrics("\n".join(wanted)).total(name, **labels)

    def wait_for_in_flight(self, count, **labels):
        name = "rateio_requests_in_flight"
        self.wait_until(lambda: self.total(name, **labels) == count, f"{count} in flight {labels}")

    def outcomes(self, outcome, **labels):
        return self.total("rateio_requests_total", outcome=outcome, **labels)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()
