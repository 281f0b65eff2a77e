"""Checks a MIG plan against the published files alone, with none of the planner's code."""

import csv
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any


def _rows(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def faults(data: Path, scenario: Path, option: dict[str, Any], budget: float) -> list[str]:
    """What is wrong with the `mig` option for A100-80GB cards. Empty when nothing is."""
    card = json.loads((data / "mig-profiles.json").read_text())["gpus"]["A100-80GB"]
    shapes = {shape["name"]: shape for shape in card["profiles"]}
    wanted = {row["model"]: row for row in _rows(scenario)}
    measured = {
        (model, int(row["Mig instance"]), int(row["Batch size"]), int(row["Workload Number"])): row
        for model in wanted
        for row in _rows(data / "a100-profiles" / f"{model}.csv")
        if float(row["Throughput"]) > 0
    }
    found = []
    taken: Counter[tuple[int, int]] = Counter()
    served: dict[str, float] = defaultdict(float)
    for one in option["instances"]:
        shape, model, start = shapes[one["profile"]], one["model"], one["start"]
        if shape["compute_slices"] != one["slices"] or start not in shape["placement_starts"]:
            found.append(f"{one} is no legal placement")
        taken.update((one["card"], start + offset) for offset in range(shape["placement_size"]))
        row = measured.get((model, one["slices"], one["batch"], one["processes"]))
        if row is None:
            found.append(f"{one} was not measured")
        elif 1000 * float(row["Latency"]) >= budget * float(wanted[model]["slo_ms"]):
            found.append(f"{one} is over the latency budget")
        else:
            served[model] += float(row["Throughput"]) * one["processes"]
    found += [f"card and slice {place} is used {n} times" for place, n in taken.items() if n > 1]
    found += [
        f"{model} gets {served[model]:.0f} of {row['rate']} a second"
        for model, row in wanted.items()
        if served[model] < float(row["rate"])
    ]
    if {number for number, _ in taken} != set(range(option["cards"])):
        found.append(f"the instances are not on cards 0 to {option['cards'] - 1}")
    return found
