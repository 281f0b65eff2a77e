"""Says who got what latency at what cost."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from pool import HOST, Metrics


@dataclass(frozen=True)
class TokenLatency:
    p50_ms: float
    p99_ms: float
    slo_ms: float


@dataclass(frozen=True)
class Row:
    """Latency is as the client saw it, and cost is as the server counted it."""

    phase: str
    tenant: str
    model: str
    requests: int
    refused: int
    p50_ms: float | None
    p99_ms: float | None
    slo_ms: float | None
    # A refused request counts as a miss.
    slo_attainment: float | None
    device_seconds: float
    # Only a chat that was answered has these.
    first_token: TokenLatency | None
    next_token: TokenLatency | None


def row_for(phase: str, stream: dict[str, Any], before: Metrics, after: Metrics) -> Row:
    def used(metrics: Metrics) -> float:
        return metrics.total("rateio_device_seconds_total", tenant=stream["tenant"])

    def token_latency(name: str) -> TokenLatency | None:
        times = stream["tokens"] and stream["tokens"][name]
        if not times or not times["latency_ms"]:
            return None
        return TokenLatency(times["latency_ms"]["p50"], times["latency_ms"]["p99"], times["slo_ms"])

    latency = stream["latency_ms"] or {}
    return Row(
        phase=phase,
        tenant=stream["tenant"],
        model=stream["model"],
        requests=stream["requests"],
        refused=stream["outcomes"]["shed"],
        p50_ms=latency.get("p50"),
        p99_ms=latency.get("p99"),
        slo_ms=stream["slo_ms"],
        slo_attainment=stream["attainment"] if stream["target"] else None,
        device_seconds=used(after) - used(before),
        first_token=token_latency("first_token"),
        next_token=token_latency("next_token"),
    )


def table(rows: list[Row]) -> str:
    def shown(form: str, value: float | None) -> str:
        return "-" if value is None else form.format(value)

    phases = [row.phase for row in rows]
    columns = {
        "phase": [name if phases.index(name) == i else "" for i, name in enumerate(phases)],
        "tenant": [row.tenant for row in rows],
        "model": [row.model for row in rows],
        "requests": [str(row.requests) for row in rows],
        "refused": [str(row.refused) for row in rows],
        "p50": [shown("{:.1f} ms", row.p50_ms) for row in rows],
        "p99": [shown("{:.1f} ms", row.p99_ms) for row in rows],
        "on time": [shown("{:.1%}", row.slo_attainment) for row in rows],
        "device time": [f"{row.device_seconds:.2f} s" for row in rows],
    }
    padded = []
    for title, cells in columns.items():
        align = str.ljust if title in {"phase", "tenant", "model"} else str.rjust
        width = max(map(len, [title, *cells]))
        padded.append([align(cell, width) for cell in [title, *cells]])
    return "\n".join("  ".join(line) for line in zip(*padded, strict=True))


def token_lines(rows: list[Row]) -> str:
    return "\n".join(
        f"{row.model}'s {name}: p50 {times.p50_ms:.0f} ms, p99 {times.p99_ms:.0f} ms,"
        f" with an SLO of {times.slo_ms:g} ms"
        for row in rows
        for name, times in [("first token", row.first_token), ("next tokens", row.next_token)]
        if times
    )


def _curl(port: int, key: str, path: str, body: dict[str, Any]) -> str:
    command = ["curl", "-sS", f"http://{HOST}:{port}{path}", "-H", f"Authorization: Bearer {key}"]
    return shlex.join([*command, "-d", json.dumps(body, separators=(",", ":"))])


def chat_curl_line(port: int, key: str) -> str:
    question = {"role": "user", "content": "What is the capital of Portugal?"}
    body = {"model": "chat", "messages": [question], "max_tokens": 24, "temperature": 0}
    return _curl(port, key, "/v1/chat/completions", body)


def curl_line(port: int, key: str) -> str:
    """A command that embeds a sentence, and shows the start of the 384 numbers that come back."""
    body = {"model": "embed", "input": "Rateio lets teams share GPUs."}
    return _curl(port, key, "/v1/embeddings", body) + " | cut -c1-240"
