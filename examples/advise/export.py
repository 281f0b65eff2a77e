#!/usr/bin/env python3
"""Prints a made-up week of dcgm-exporter's metrics for workloads.yaml, as OpenMetrics."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

MONDAY = int(datetime(2025, 3, 3, tzinfo=UTC).timestamp())
STEP = 300
NODES = {"gpu-1": ("NVIDIA L4", 22563), "gpu-2": ("NVIDIA A100-SXM4-40GB", 40326)}

# From the hours since Monday began to the percent of the time in which kernels ran.
Load = Callable[[float], float]


@dataclass
class Pod:
    name: str
    mib: int
    load: Load


def daily(peak: float) -> Load:
    """Low at night and highest at 14:00, with a little noise."""
    return lambda hour: (
        peak * (0.55 + 0.4 * math.cos((hour - 14) * math.pi / 12) + 0.05 * math.sin(hour * 37))
    )


def weekdays(first: int, end: int) -> Load:
    return lambda hour: 90 if hour < 5 * 24 and first <= hour % 24 < end else 0


def pods_at(hour: float) -> dict[str, list[Pod | None]]:
    """By node and card."""
    train = Pod("science/train-q7x2m", 38000, lambda _: 96)
    night = MONDAY // 60 + int(hour // 24) * 1440 + 120
    reindex = Pod(f"retail/reindex-{night}-w4k9d", 8200, lambda _: 40)
    return {
        "gpu-1": [
            Pod("retail/embed-6d9f7c58b4-2xkqz", 3100, daily(20)),
            Pod("retail/embed-6d9f7c58b4-8mwpd", 3100, daily(19)),
            Pod("retail/embed-6d9f7c58b4-t5vnc", 3100, daily(18)) if hour % 24 >= 8 else None,
            Pod("media/rerank-7b5c4d9f86-hq6zs", 5200, daily(31)),
            Pod("science/notebook-ana-0", 6000, weekdays(9, 10)),
            Pod("science/notebook-bo-0", 4000, weekdays(14, 16)),
            Pod("science/notebook-cy-0", 5000, weekdays(9, 12)),
            None,
        ],
        "gpu-2": [
            Pod("retail/chat-5f8b6c7d94-zr4bn", 36400, daily(25)),
            Pod("media/vision-84c6b9d5f7-j2lwx", 7000, daily(21)),
            Pod("media/vision-84c6b9d5f7-p9ghk", 7000, daily(22)),
            Pod("media/ocr-9c7d6b8f45-v8sdm", 2900, daily(10)),
            train,
            train,
            reindex if 2 <= hour % 24 < 5 else None,
            None,
        ],
    }


def readings() -> Iterator[tuple[str, int, tuple[int, int, int]]]:
    """Labels, the time, and the utilization with the memory that is used and free."""
    for second in range(0, 7 * 86400, STEP):
        for node, pods in pods_at(second / 3600).items():
            product, mib = NODES[node]
            for index, pod in enumerate(pods):
                labels = (
                    f'gpu="{index}",UUID="GPU-{node}-{index}",modelName="{product}",'
                    f'Hostname="{node}"'
                )
                if pod is None:
                    yield labels, MONDAY + second, (0, 0, mib)
                    continue
                namespace, name = pod.name.split("/")
                labels += f',namespace="{namespace}",pod="{name}",container="main"'
                busy = round(pod.load(second / 3600))
                yield labels, MONDAY + second, (busy, pod.mib, mib - pod.mib)


def main() -> None:
    rows = sorted(readings())
    for column, metric in enumerate(["GPU_UTIL", "FB_USED", "FB_FREE"]):
        print(f"# TYPE DCGM_FI_DEV_{metric} gauge")
        sys.stdout.writelines(
            f"DCGM_FI_DEV_{metric}{{{labels}}} {values[column]} {time}\n"
            for labels, time, values in rows
        )
    print("# EOF")


if __name__ == "__main__":
    main()
