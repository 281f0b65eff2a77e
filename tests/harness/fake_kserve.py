"""A KServe v2 server over HTTP whose answers a test decides."""

import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

METADATA = {"name": "m", "inputs": [{"name": "x", "datatype": "INT32", "shape": [-1, -1]}]}


@dataclass
class Call:
    path: str
    headers: dict
    request: dict
    binary: bytes
    # Connections are numbered in the order of their arrival.
    connection: int


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.reply(200, METADATA)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        size = int(self.headers.get("Inference-Header-Content-Length", len(body)))
        connection = self.server.connections.index(self.connection)
        call = Call(self.path, self.headers, json.loads(body[:size]), body[size:], connection)
        with self.server.lock:
            self.server.calls.append(call)
            number = len(self.server.calls)
        self.send_answer(self.server.answer(number, call))

    def send_answer(self, answer):
        if isinstance(answer, bytes):
            self.wfile.write(answer)
            self.close_connection = True
        else:
            self.reply(*(answer or (200, {"outputs": []})))

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.wfile.write(
            b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)
        )


class FakeKserve(ThreadingHTTPServer):
    """`answer(number, call)` gives None for success, a status and its JSON, or raw last bytes."""

    handler = Handler
    request_queue_size = 1024

    def __init__(
        self, answer=lambda number, call: None, certificate=None, address=("127.0.0.1", 0)
    ):
        super().__init__(address, self.handler)
        self.answer = answer
        self.calls = []
        self.connections = []
        self.lock = threading.Lock()
        # For an answer to wait on until the test is over.
        self.over = threading.Event()
        self.url = f"http{'s' if certificate else ''}://{address[0]}:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.over.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, request, client_address):
        self.connections.append(request)
        return True

    def handle_error(self, request, client_address):
        """A client that hangs up is no news."""
