"""A collector of traces on loopback. It reads OTLP's protobuf by the numbers of its fields."""

import struct
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from harness.loopback import LoopbackServer
from harness.waiting import PATIENCE, wait_until

INTERNAL, SERVER = 1, 2


@dataclass
class Span:
    trace: str
    id: str
    parent: str
    state: str
    name: str
    kind: int
    # Nanoseconds since 1970.
    start: int
    end: int
    attributes: dict
    # Pairs of a trace and a span.
    links: list
    failed: bool
    resource: dict


def _fields(message):
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields


def _attributes(pairs):
    readers = {
        1: bytes.decode,
        2: bool,
        3: int,
        4: lambda bits: struct.unpack("d", struct.pack("Q", bits))[0],
    }
    found = {}
    for pair in map(_fields, pairs):
        ((kind, (value,)),) = _fields(pair[2][0]).items()
        found[pair[1][0].decode()] = readers[kind](value)
    return found


def _span(message, resource):
    fields = _fields(message)
    trace, span, state, parent, name, status = (b"".join(fields[n]) for n in (1, 2, 3, 4, 5, 15))
    return Span(
        trace.hex(),
        span.hex(),
        parent.hex(),
        state.decode(),
        name.decode(),
        *(fields[number][0] for number in (6, 7, 8)),
        _attributes(fields[9]),
        [(link[1][0].hex(), link[2][0].hex()) for link in map(_fields, fields[13])],
        _fields(status)[3] == [2],
        resource,
    )


def _spans(body):
    for group in map(_fields, _fields(body)[1]):
        resource = _attributes(_fields(group[1][0])[1])
        for scope in map(_fields, group[2]):
            yield from (_span(span, resource) for span in scope[2])


class Collector(LoopbackServer):
    def __init__(self, tls=None):
        super().__init__(_Handler, tls)
        # Each post's path, headers and body, and the spans of those that it took.
        self.posts = []
        self.spans = []
        # With another status, it echoes the request's headers. It answers once `go_on` is set.
        self.status = 200

    def find(self, **wanted):
        return [span for span in list(self.spans) if wanted.items() <= vars(span).items()]

    def wait_for(self, **wanted):
        (span,) = wait_until(lambda: self.find(**wanted), f"a span with {wanted}")
        return span


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        collector, status = self.server, self.server.status
        body = self.rfile.read(int(self.headers["Content-Length"]))
        collector.posts.append((self.path, self.headers, body))
        collector.go_on.wait(PATIENCE)
        if status == 200:
            collector.spans.extend(list(_spans(body)))
        answer = b"" if status == 200 else self.headers.as_bytes()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, *_):
        pass
