"""Workloads for `rateio simulate` that the cluster's trace lacks."""

import csv
import random
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

Row = dict[str, object]

# An A100 80GB's profiles, with their eighths of its memory.
PROFILES = {"1g.10gb": 1, "1g.20gb": 2, "2g.20gb": 2, "3g.40gb": 4, "4g.40gb": 4, "7g.80gb": 8}
# How often each profile is asked for.
MIG_MIXES = {
    "uniform": [1, 1, 1, 1, 1, 1],
    "mostly small": [6, 5, 4, 3, 2, 1],
    "mostly large": [1, 2, 3, 4, 5, 6],
    "small and large": [6, 3, 1, 1, 3, 6],
}
MIG_CARDS = 256
MEAN_RUN_SECONDS = 4 * 3600


def write(file: Path, rows: Sequence[Mapping[str, object]]) -> Path:
    with file.open("w", newline="") as opened:
        writer = csv.DictWriter(opened, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def read(file: Path) -> list[dict[str, str]]:
    with file.open(newline="", encoding="utf-8-sig") as opened:
        return list(csv.DictReader(opened))


def mig_nodes() -> list[Row]:
    """Hosts so large that only their cards count."""
    node: Row = {"cpu_milli": 128_000, "memory_mib": 1 << 20, "gpu": 8, "model": "A100-80GB"}
    return [{"sn": f"node-{i}", **node, "mig_cards": 8} for i in range(MIG_CARDS // 8)]


def mig_pods(weights: Iterable[int]) -> list[Row]:
    """Ten for each unit of weight, which an experiment inflates."""
    pod: Row = {"cpu_milli": 1000, "memory_mib": 4096, "num_gpu": 1}
    return [
        {"name": f"{profile}-{i}", **pod, "mig_profile": profile}
        for profile, weight in zip(PROFILES, weights, strict=True)
        for i in range(10 * weight)
    ]


def steady(
    pods: Sequence[dict[str, str]], cards: float, count: int, seed: int, with_classes: bool
) -> list[Row]:
    """Random pods, with Poisson arrivals and exponential runs, that want so many cards."""
    draw = random.Random(seed)
    mean = sum(int(pod["num_gpu"]) * int(pod["gpu_milli"]) for pod in pods) / 1000 / len(pods)
    kept = ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli", *(["qos"] if with_classes else [])]
    rows: list[Row] = []
    time = 0.0
    for index, pod in enumerate(draw.choices(pods, k=count)):
        time += draw.expovariate(cards / mean / MEAN_RUN_SECONDS)
        times = {
            "creation_time": round(time),
            "duration": round(draw.expovariate(1 / MEAN_RUN_SECONDS)),
        }
        rows.append({"name": f"pod-{index}", **{key: pod[key] for key in kept}, **times})
    return rows
