"""A stand-in for the Hugging Face hub, on loopback."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from harness.loopback import LoopbackServer
from harness.waiting import PATIENCE


class FakeHub(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        # By path: the bytes of a file, or the address to redirect to.
        self.files = {}
        # The token that it demands, if any.
        self.token = None
        # Each request's path and Authorization header.
        self.seen = []
        # Half way through a file, it drops the connection if `cut_off`, and waits for `go_on`.
        self.cut_off = False
        # The status and headers of its next answers, whatever is asked for.
        self.refusals = []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, authorization = self.server, self.headers["Authorization"]
        hub.seen.append((self.path, authorization))
        found = hub.files.get(self.path)
        if hub.refusals:
            status, headers = hub.refusals.pop(0)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()
        elif hub.token and authorization != f"Bearer {hub.token}":
            self.send_error(401)
        elif found is None:
            self.send_error(404)
        elif isinstance(found, str):
            self._send(302, b"Found elsewhere", location=found)
        else:
            with suppress(ConnectionError):
                self._send(200, found)

    def _send(self, status, body, location=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        if not self.server.cut_off and self.server.go_on.wait(PATIENCE):
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass
