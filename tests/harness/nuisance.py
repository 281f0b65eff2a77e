"""Clients that ask too much of a server on this machine, and a neighbour that only wants answers.

The tests and the benchmark share them. Each nuisance returns what it was told.
"""

import gzip
import http.client
import json
import resource
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import grpc

from harness.plain_http import head, inputs, tensor
from harness.triton import message
from harness.waiting import PATIENCE

HOST = "127.0.0.1"
MIB = 1 << 20
MODEL = "double"
INFER = f"/v2/models/{MODEL}/infer"
GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
SMALL = inputs(tensor([1, 2]))

DATA, HEADERS, RESET, SETTINGS, GOAWAY = 0, 1, 3, 4, 7
END_HEADERS = 4
LARGEST_FRAME = 16384


@dataclass(frozen=True)
class Told:
    # An HTTP status, or the name of a gRPC status or of an HTTP/2 frame.
    status: int | str
    message: str
    seconds: float


@dataclass(frozen=True)
class Target:
    http: int
    grpc: int
    metrics: int
    # A certificate to trust, and the ports that take TLS.
    trusted: Path | None = None
    secure: Collection[int] = ()
    key: str | None = None

    def keyed(self, key):
        return replace(self, key=key)

    def connect(self, port, *, shake=True, deaf=False):
        plain = socket.socket()
        plain.settimeout(PATIENCE)
        if deaf:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        plain.connect((HOST, port))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if port not in self.secure or not shake:
            return plain
        context = ssl.create_default_context(cafile=self.trusted)
        context.set_alpn_protocols(["h2" if port == self.grpc else "http/1.1"])
        return context.wrap_socket(plain, server_hostname=HOST)

    def channel(self):
        """One that shares its connection with no other."""
        own = [("grpc.use_local_subchannel_pool", 1)]
        if self.grpc not in self.secure:
            return grpc.insecure_channel(f"{HOST}:{self.grpc}", own)
        credentials = grpc.ssl_channel_credentials(self.trusted.read_bytes())
        return grpc.secure_channel(f"{HOST}:{self.grpc}", credentials, own)

    @property
    def metadata(self):
        return [("authorization", f"Bearer {self.key}")] if self.key else []

    def head(self, size, *lines, path=INFER):
        keys = [f"{name}: {value}" for name, value in self.metadata]
        return head(path, f"Content-Length: {size}", *keys, *lines)


def hear(connection, since):
    """The next HTTP answer. Its status is "closed" if there was none."""
    try:
        with closing(http.client.HTTPResponse(connection)) as reply:
            reply.begin()
            return Told(reply.status, reply.read().decode(), time.monotonic() - since)
    except (ConnectionError, ssl.SSLError, http.client.HTTPException):
        return Told("closed", "", time.monotonic() - since)


def post(target, body, *lines, path=INFER, port=None):
    with target.connect(port or target.http) as connection:
        since = time.monotonic()
        with suppress(ConnectionError):
            connection.sendall(target.head(len(body), *lines, path=path))
            connection.sendall(body)
        return hear(connection, since)


def call(target, payload, channel=None, **options):
    with ExitStack() as stack:
        method = (channel or stack.enter_context(target.channel())).unary_unary(GRPC_INFER)
        since = time.monotonic()
        try:
            method(payload, metadata=target.metadata, timeout=PATIENCE, **options)
        except grpc.RpcError as error:
            return Told(error.code().name, error.details(), time.monotonic() - since)
        return Told("OK", "", time.monotonic() - since)


def together(count, action, *arguments, **options):
    with ThreadPoolExecutor(count) as threads:
        started = [threads.submit(action, *arguments, **options) for _ in range(count)]
        return [each.result() for each in started]


def bomb(mebibytes):
    return gzip.compress(bytes(MIB)) * mebibytes


def deep(size):
    """Well-formed JSON, whose data is nothing but brackets."""
    start, end = inputs(tensor("@", [1, 1])).split(b'"@"')
    depth = (size - len(start) - len(end)) // 2
    return start + b"[" * depth + b"]" * depth + end


def amplified(elements):
    """A body of binary floats whose answer, as JSON, is five times as long. And its header."""
    entry = {"name": "x", "datatype": "FP32", "shape": [1, elements]}
    text = inputs(entry | {"parameters": {"binary_data_size": 4 * elements}})
    body = text + struct.pack("<f", -1.2345678e-30) * elements
    return body, f"Inference-Header-Content-Length: {len(text)}"


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


class Crowd(ExitStack):
    """Connections that are kept open until it is left."""

    def __init__(self, target):
        super().__init__()
        self.target = target
        # Each with the time of its first byte.
        self.members = {}
        _, self._most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._most, self._most))

    def join(self, port, *parts, **options):
        connection = self.enter_context(self.target.connect(port, **options))
        self.members[connection] = time.monotonic()
        with suppress(ConnectionError, ssl.SSLError):
            for part in parts:
                connection.sendall(part)
        return connection

    def idle(self, port, count):
        """Returns how many there are, which is fewer where this process may not have so many."""
        count = min(count, self._most - 500)
        for _ in range(count):
            self.join(port, shake=False)
        return count

    def half_send(self, count, size):
        """Each sends all of a body but its last byte, unless it is refused first."""
        body = bytes(size - 1)
        for _ in range(count):
            connection = self.join(self.target.http, self.target.head(size, "Expect: 100-continue"))
            with connection.dup() as peeker:
                is_invited = b" 100 " in peeker.recv(16, socket.MSG_PEEK)
            if is_invited:
                connection.recv(25)
                connection.sendall(body)

    def stall_calls(self, calls, size, sent=b"", is_packed=False):
        """One HTTP/2 connection. Each call announces a message of `size`, and sends `sent`."""
        fields = [(":method", "POST"), (":scheme", "http"), (":authority", HOST)]
        fields += [(":path", GRPC_INFER), ("grpc-encoding", "gzip"), *self.target.metadata]
        block = b"".join(
            b"\0" + bytes([len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
            for name, value in fields
        )
        start = struct.pack(">BI", is_packed, size) + sent
        pieces = [start[at : at + LARGEST_FRAME] for at in range(0, len(start), LARGEST_FRAME)]
        frames = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frame(SETTINGS, 0, 0)]
        for stream in range(1, 2 * calls, 2):
            frames.append(frame(HEADERS, END_HEADERS, stream, block))
            frames += [frame(DATA, 0, stream, piece) for piece in pieces]
        return self.join(self.target.grpc, b"".join(frames))

    def hear_frames(self, connection, count):
        """The first `count` frames that end a call, or else up to the connection's end."""
        names = {HEADERS: "HEADERS", RESET: "RST_STREAM", GOAWAY: "GOAWAY"}
        told = []
        with connection.makefile("rb") as stream, suppress(ConnectionError, ssl.SSLError):
            while len(told) < count and len(start := stream.read(9)) == 9:
                payload = stream.read(int.from_bytes(start[:3]))
                # A reset with no error only follows an answer.
                if start[3] in names and payload != bytes(4):
                    text = payload[8:].decode() if start[3] == GOAWAY else ""
                    seconds = time.monotonic() - self.members[connection]
                    told.append(Told(names[start[3]], text, seconds))
        return told

    def hear(self, count):
        """Waits for `count` of the HTTP connections to be answered or closed."""
        told = []
        with selectors.DefaultSelector() as selector:
            for connection in self.members:
                selector.register(connection, selectors.EVENT_READ)
            while len(told) < count:
                ready = selector.select(PATIENCE)
                assert ready, f"only {len(told)} of {count} connections heard anything"
                for key, _ in ready:
                    selector.unregister(key.fileobj)
                    told.append(hear(key.fileobj, self.members[key.fileobj]))
        return told


class Neighbour(ExitStack):
    """Another tenant, which takes turns at each way of asking. It never retries."""

    WAYS = ("old HTTP", "new HTTP", "old gRPC", "new gRPC")

    def __init__(self, target):
        super().__init__()
        self._target = target
        self._message = message(MODEL, [1, 1], bytes(4)).SerializeToString()
        self._connection = self.enter_context(target.connect(target.http))
        self._channel = self.enter_context(target.channel())
        for way in self.WAYS:
            assert self.ask(way) is None

    def ask(self, way):
        """What went wrong, or None."""
        try:
            if way.endswith("gRPC"):
                told = call(self._target, self._message, self._channel if "old" in way else None)
            elif way == "new HTTP":
                told = post(self._target, SMALL)
            else:
                self._connection.sendall(self._target.head(len(SMALL)) + SMALL)
                told = hear(self._connection, 0)
        except OSError as error:
            return f"{way}: {error!r}"
        is_right = told.status == "OK" or (
            told.status == 200 and json.loads(told.message)["outputs"][0]["data"] == [2, 4]
        )
        return None if is_right else f"{way}: {told}"

    def keep_asking(self, stop, gap, ways=WAYS):
        """Returns each request's failure, and its latency from when it was due."""
        results, due = [], time.monotonic()
        while len(results) < len(ways) or not stop.is_set():
            time.sleep(max(0, due - time.monotonic()))
            failure = self.ask(ways[len(results) % len(ways)])
            results.append((failure, time.monotonic() - due))
            due += gap
        return results


def memory_of(pid, field):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def forget_peak(pid):
    with open(f"/proc/{pid}/clear_refs", "w") as file:
        file.write("5")
