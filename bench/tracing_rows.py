"""What tracing costs, on the model whose requests cost least."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import models
import rateio_server
from contestants import under_load
from memory_report import Finding, Terms
from request import Form, Request, prepare
from results import doubts
from rounds import Rounds, play
from rows import MANY_CONNECTIONS
from server import HOST

OFF = "No tracing"
MOST_COST = 0.03
FRESH_STARTS = 8
ROUNDS = 6
# Long enough for several posts to the collector.
TURN_SECONDS = 0.6
SAMPLED_PARENT = f"traceparent: 00-{'1f' * 16}-{'2e' * 8}-01"


@dataclass(frozen=True)
class Case:
    name: str
    # None for no tracing.
    collector_port: int | None
    all_sampled: bool = False


class _Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object, **__: object) -> None:
        pass


@contextlib.contextmanager
def _collectors() -> Iterator[tuple[int, int]]:
    """The ports of one that works, and of one that refuses connections."""
    with ThreadingHTTPServer((HOST, 0), _Discard) as working, socket.socket() as down:
        down.bind((HOST, 0))
        threading.Thread(target=working.serve_forever, daemon=True).start()
        try:
            yield working.server_port, down.getsockname()[1]
        finally:
            working.shutdown()


def _sitting(
    terms: Terms, cases: list[Case], request: Request, rounds: int
) -> tuple[Rounds, dict[str, tuple[float, float, float]]]:
    """Plays on fresh servers. Also gives each one's requests, and spans exported and dropped."""
    with contextlib.ExitStack() as stack:
        servers, entered = {}, []
        for number, case in enumerate(cases):
            config: dict[str, object] = {
                "models": {request.model.name: {"path": request.model.path}}
            }
            if case.collector_port:
                config["tracing"] = {"endpoint": f"{HOST}:{case.collector_port}", "sample": "1%"}
            folder = request.file.parent / f"server{number}"
            server = stack.enter_context(
                rateio_server.configured(config, folder, terms.server_core)
            )
            terms.versions["Rateio"] = server.version()
            servers[case.name] = server
            own = request.with_header(SAMPLED_PARENT, ".sampled") if case.all_sampled else request
            entered.append(under_load(case.name, server, own, MANY_CONNECTIONS, terms.load_core))
        played = play(entered, terms.server_core, rounds, TURN_SECONDS)
        return played, {
            name: (
                server.total("rateio_requests_total"),
                server.total("rateio_spans_exported_total"),
                server.total("rateio_spans_dropped_total"),
            )
            for name, server in servers.items()
        }


def measure(terms: Terms, folder: Path, quick: bool) -> Iterator[Finding]:
    request = prepare(models.trivial(folder), Form.JSON, folder)
    with _collectors() as (working, down):
        cases = [
            Case("1% traced", working),
            Case(OFF, None),
            Case("1% traced, collector down", down),
            Case("1% traced, every parent sampled", working, all_sampled=True),
        ]
        # Two starts of one program differ by about as much as is being measured, and the first to
        # start runs a little slower. So the servers start afresh, and take that place in turn.
        starts, rounds = (1, 2) if quick else (terms.rounds(FRESH_STARTS), ROUNDS)
        shifts = [start % len(cases) for start in range(starts)]
        sittings = [_sitting(terms, cases[at:] + cases[:at], request, rounds) for at in shifts]
    played = Rounds.joined([part for part, _ in sittings])
    base = played.typical(OFF).rate
    yield Finding(OFF, f"{base:,.0f} requests a second", {"rate": base}, warnings=doubts(played))
    for case in cases:
        if case.name == OFF:
            continue
        cost = played.paired(case.name, OFF, lambda ours, theirs: 1 - ours.rate / theirs.rate)
        requests, exported, dropped = (
            sum(counts[case.name][place] for _, counts in sittings) for place in range(3)
        )
        did_its_work = dropped > 0 if case.collector_port == down else exported > 0 and not dropped
        has_target = not case.all_sampled
        yield Finding(
            case.name,
            f"costs {cost.median:.1%} of throughput ({cost.low:.1%} to {cost.high:.1%})",
            {"cost": cost.median, "requests": requests, "exported": exported, "dropped": dropped},
            f"< {MOST_COST:.0%}" if has_target else "",
            cost.median < MOST_COST if has_target else None,
            [f"{requests:,.0f} requests; {exported:,.0f} spans exported, {dropped:,.0f} dropped."],
            [] if did_its_work else ["its spans did not go where this case means them to"],
        )
