"""A running server, whoever made it."""

import contextlib
import http.client
import json
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from process import START_SECONDS, Process

HOST = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    """For a server that does not say which port it got for port 0."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


@dataclass(frozen=True)
class Server:
    process: Process
    http_port: int
    grpc_port: int
    metrics_port: int

    def get(self, path: str, port: int | None = None) -> bytes | None:
        """The body of a successful answer, or None."""
        connection = http.client.HTTPConnection(HOST, port or self.http_port, timeout=10)
        try:
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.read() if answer.status == 200 else None
        except OSError:
            return None
        finally:
            connection.close()

    def post(self, path: str) -> bytes:
        """Makes a call that needs no body, and raises unless it succeeds."""
        connection = http.client.HTTPConnection(HOST, self.http_port, timeout=START_SECONDS)
        with contextlib.closing(connection):
            connection.request("POST", path)
            answer = connection.getresponse()
            body = answer.read()
        if answer.status != 200:
            raise self.process.failure(f"answered POST {path} with {body[:300]!r}")
        return body

    def wait_until_ready(self) -> None:
        self.process.wait_for("was ready", lambda: self.get("/v2/health/ready") is not None)

    def version(self) -> str:
        return str(json.loads(self._require("/v2"))["version"])

    def rows_and_runs(self, model: str) -> tuple[int, int]:
        """How many rows of a model it has answered so far, and in how many runs."""
        statistics = json.loads(self._require(f"/v2/models/{model}/stats"))["model_stats"][0]
        return statistics["inference_count"], statistics["execution_count"]

    def metrics(self) -> str:
        return self._require("/metrics", self.metrics_port).decode()

    def total(self, metric: str, labels: Mapping[str, str] | None = None) -> float:
        """The sum of a metric's series that have those labels."""
        wanted = [f'{name}="{value}"' for name, value in (labels or {}).items()]
        series = re.findall(rf"^{metric}(?:\{{(.*)\}})? (\S+)$", self.metrics(), re.MULTILINE)
        return sum(float(value) for has, value in series if {*wanted} <= {*has.split(",")})

    def _require(self, path: str, port: int | None = None) -> bytes:
        body = self.get(path, port)
        if body is None:
            raise self.process.failure(f"did not answer GET {path}")
        return body
