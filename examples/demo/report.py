"""Says who got what latency at what cost."""

import math
import shlex
from dataclasses import dataclass

from pool import HOST, Metrics
from traffic import Answer, Tenant, request_body

# "Hello world"
_GREETING = [101, 7592, 2088, 102]


@dataclass(frozen=True)
class Row:
    """Latency is as the client saw it, and cost is as the server counted it."""

    tenant: str
    model: str
    requests: int
    refused: int
    p50_ms: float | None
    p99_ms: float | None
    slo_ms: float
    # A refused request counts as a miss.
    slo_attainment: float
    device_seconds: float
    device_share: float


def _percentile_ms(ordered: list[float], part: float) -> float | None:
    return 1000 * ordered[math.ceil(part * len(ordered)) - 1] if ordered else None


def row_for(tenant: Tenant, answers: list[Answer], before: Metrics, after: Metrics) -> Row:
    def used(**labels: str) -> float:
        name = "rateio_device_seconds_total"
        return after.total(name, **labels) - before.total(name, **labels)

    latencies = sorted(answer.seconds for answer in answers if answer.status == 200)
    slo = after.total("rateio_model_slo_seconds", model=tenant.model)
    return Row(
        tenant=tenant.name,
        model=tenant.model,
        requests=len(answers),
        refused=len(answers) - len(latencies),
        p50_ms=_percentile_ms(latencies, 0.5),
        p99_ms=_percentile_ms(latencies, 0.99),
        slo_ms=1000 * slo,
        slo_attainment=sum(latency <= slo for latency in latencies) / len(answers),
        device_seconds=used(tenant=tenant.name),
        device_share=used(tenant=tenant.name) / used() if used() else 0,
    )


def table(rows: list[Row]) -> str:
    def ms(value: float | None) -> str:
        return "-" if value is None else f"{value:.1f} ms"

    columns = {
        "tenant": [row.tenant for row in rows],
        "model": [row.model for row in rows],
        "requests": [str(row.requests) for row in rows],
        "refused": [str(row.refused) for row in rows],
        "p50": [ms(row.p50_ms) for row in rows],
        "p99": [ms(row.p99_ms) for row in rows],
        "SLO": [f"{row.slo_ms:g} ms" for row in rows],
        "SLO attainment": [f"{row.slo_attainment:.1%}" for row in rows],
        "device time": [f"{row.device_seconds:.2f} s" for row in rows],
        "share": [f"{row.device_share:.0%}" for row in rows],
    }
    padded = []
    for title, cells in columns.items():
        align = str.ljust if title in {"tenant", "model"} else str.rjust
        width = max(map(len, [title, *cells]))
        padded.append([align(cell, width) for cell in [title, *cells]])
    return "\n".join("  ".join(line) for line in zip(*padded, strict=True))


def curl_line(port: int, tenant: Tenant) -> str:
    """A command that embeds two words, and shows the start of the 1,536 numbers that come back."""
    command = ["curl", "-sS", f"http://{HOST}:{port}{tenant.path}"]
    command += ["-H", f"Authorization: Bearer {tenant.key}", "-d", request_body(_GREETING)]
    return f"{shlex.join(command)} | cut -c1-240"
