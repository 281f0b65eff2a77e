"""Streams answers from any server's /v1/completions, and times each token."""

import contextlib
import http.client
import json
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hosts import KEYS
from prompts import ANSWER, Prompt
from server import HOST, Server

MODEL = "chat"
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Speaker:
    """A server of the chat model."""

    name: str
    server: Server
    flags: str = ""


class Completion:
    """A greedy answer of exactly `tokens`, which a thread of its own reads."""

    def __init__(self, server: Server, tenant: str, prompt: Prompt, tokens: int) -> None:
        self.text = ""
        # By the monotonic clock, for each chunk that had text.
        self.arrivals: list[float] = []
        self.ended = False
        self._server, self._prompt, self._tokens = server, prompt, tokens
        self._usage: dict[str, Any] = {}
        self._problem = ""
        self._changed = threading.Condition()

        body = {"model": MODEL, "prompt": prompt.text, "max_tokens": tokens, "temperature": 0}
        body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
        headers = {"Content-Type": "application/json"}
        if key := KEYS.get(f"{tenant.upper()}_KEY"):
            headers["Authorization"] = f"Bearer {key}"
        self._connection = http.client.HTTPConnection(HOST, server.http_port, PATIENCE_SECONDS)
        self.sent = time.monotonic()
        self._connection.request("POST", "/v1/completions", json.dumps(body).encode(), headers)
        # The connection may close its own while the answer is still being read.
        self._socket = self._connection.sock.dup()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def first_token(self) -> float:
        """Seconds."""
        return self.arrivals[0] - self.sent

    def wait_for(self, chunks: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.ended or len(self.arrivals) >= chunks)
        if len(self.arrivals) < chunks:
            self.finish()
            raise self._server.process.failure(f"sent {len(self.arrivals)} chunks, not {chunks}")

    def finish(self) -> None:
        """Waits for the end, and raises unless the server did all the work, and did it right."""
        self._reader.join()
        self.check()
        details = self._usage.get("prompt_tokens_details") or {}
        counts = [self._usage.get(f"{kind}_tokens") for kind in ("prompt", "completion")]
        if counts != [self._prompt.tokens, self._tokens] or details.get("cached_tokens"):
            raise self._server.process.failure(
                f"reported {self._usage} for {self._prompt.tokens} new tokens in and"
                f" {self._tokens} out"
            )

    def check(self) -> None:
        """Raises if anything has gone wrong so far."""
        if self._problem:
            raise self._server.process.failure(f"failed a completion: {self._problem}")
        if not ANSWER.startswith(self.text[: len(ANSWER)]):
            raise self._server.process.failure(f"counted on from 4 with {self.text[:40]!r}")

    def hang_up(self) -> None:
        with self._socket, contextlib.suppress(OSError):  # The server has closed it.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()

    def _read(self) -> None:
        try:
            with contextlib.closing(self._connection), self._connection.getresponse() as answer:
                if answer.status != 200:
                    raise ValueError(f"status {answer.status}, {answer.read()[:300]!r}")
                for line in answer:
                    if line.startswith(b"data: {"):
                        self._take(time.monotonic(), json.loads(line.removeprefix(b"data: ")))
        except (OSError, ValueError, LookupError, http.client.HTTPException) as error:
            self._problem = repr(error)
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def _take(self, now: float, chunk: dict[str, Any]) -> None:
        if "error" in chunk:
            raise ValueError(chunk["error"])
        self._usage = chunk.get("usage") or self._usage
        if text := "".join(choice["text"] for choice in chunk["choices"]):
            with self._changed:
                self.text += text
                self.arrivals.append(now)
                self._changed.notify_all()


@dataclass(frozen=True)
class Turn:
    """The requests that one server gets at one time."""

    server: Server
    sent: list[Completion]

    def ask(self, tenant: str, prompt: Prompt, tokens: int) -> Completion:
        self.sent.append(Completion(self.server, tenant, prompt, tokens))
        return self.sent[-1]


@contextlib.contextmanager
def turn_of(speaker: Speaker) -> Iterator[Turn]:
    """Hangs up on the answers that are left, and leaves the server idle."""
    turn = Turn(speaker.server, [])
    try:
        yield turn
        for completion in turn.sent:
            completion.check()
    finally:
        for completion in turn.sent:
            completion.hang_up()
    process = speaker.server.process
    process.wait_for("fell idle", process.is_idle)
