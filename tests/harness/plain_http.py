"""HTTP with no inference client in between, for tests of what is on the wire."""

import http.client
import json
import socket
import subprocess
from contextlib import closing
from dataclasses import dataclass

from harness.waiting import PATIENCE

HEADER_LENGTH = "Inference-Header-Content-Length"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body.decode())

    def data(self):
        """The values of the only output."""
        assert self.status == 200, self.body
        (output,) = self.json()["outputs"]
        return output["data"]

    def assert_refused(self, status, *words):
        assert self.status == status, self.body[:500]
        error = self.json()["error"]
        assert error
        for word in words:
            assert word.lower() in error.lower()


def tensor(data, shape=None, name="x", datatype="FP32"):
    """An input in JSON, by default of one row."""
    shape = [1, len(data)] if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def inputs(*tensors, **fields):
    return json.dumps({"inputs": tensors, **fields}).encode()


def request(port, method, path, body=None, headers=None, key=None):
    headers = {**(headers or {}), **({"Authorization": f"Bearer {key}"} if key else {})}
    with closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def curl(port, path, *options):
    url = f"http://127.0.0.1:{port}{path}"
    command = ["curl", "--disable", "--silent", "--show-error", *map(str, options), url]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=True).stdout


def head(path, *headers, method="POST"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post(model, body, *headers):
    """The bytes of a whole inference request."""
    return head(f"/v2/models/{model}/infer", f"Content-Length: {len(body)}", *headers) + body


class Connection:
    """A socket on which a test sends exactly the bytes that it wants."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._stream.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def read(self):
        line = self._stream.readline()
        assert line, "the server closed the connection without an answer"
        headers = http.client.parse_headers(self._stream)
        body = self._stream.read(int(headers.get("Content-Length", 0)))
        return Reply(int(line.split()[1]), headers, body)

    def at_end(self):
        return self._stream.read(1) == b""
