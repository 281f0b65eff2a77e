"""Checks that includes point down the layers, and that the deciding layers stay pure."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from sources import CPP_SUFFIXES, ROOT, Include, includes, without_comments

# From the top down. A layer may include itself and those after it.
LAYERS = [
    "cli",
    "profile",
    "api",
    "kube",
    "plan",
    "compare",
    "load",
    "engine",
    "backend",
    "device",
    "usage",
    "telemetry",
    "config",
    "pool",
    "cluster",
    "language",
    "wire",
    "net",
    "base",
]

# These run unchanged under simulators and property tests, so time and I/O are handed to them.
PURE_LAYERS = {"pool", "cluster"}
IMPURE_PROJECT_HEADERS = ("net/", "wire/", "base/clock.h", "base/log.h")
IMPURE_STANDARD_HEADERS = {
    "barrier",
    "condition_variable",
    "ctime",
    "execution",
    "future",
    "latch",
    "mutex",
    "semaphore",
    "shared_mutex",
    "stop_token",
    "thread",
}
# Sockets, threads, clocks and drivers come in too many headers to list, so any header from outside
# the C++ standard library is refused unless it is named here.
PURE_LIBRARIES = ("fmt/", "gmock/", "gtest/", "rapidcheck")
# A call of some clock's static now(), as opposed to the definition of a method of that name.
CLOCK_READ = re.compile(r"::\s*now\b(?!\s*\(\s*\)\s*(?:const\b|noexcept\b|\{))")


def is_impure(include: Include) -> bool:
    name = include.name
    if "/" in name and name.split("/")[0] in LAYERS:
        return name.startswith(IMPURE_PROJECT_HEADERS)
    if re.fullmatch(r"[a-z_]+", name):
        return name in IMPURE_STANDARD_HEADERS
    return not name.startswith(PURE_LIBRARIES)


def impure_chain(src: Path, include: Include, seen: set[str]) -> list[str]:
    """The includes that lead from this one to an impure header, or none."""
    if is_impure(include):
        return [include.name]
    header = src / include.name
    if include.name in seen or not header.is_file():
        return []
    seen.add(include.name)
    for inner in includes(header):
        if chain := impure_chain(src, inner, seen):
            return [include.name, *chain]
    return []


def include_problem(src: Path, layer: str, include: Include) -> str | None:
    parts = include.name.split("/")
    if {"", ".", ".."} & set(parts) or (include.quoted and parts[0] not in LAYERS):
        return f'"{include.name}" does not start with a layer; name headers by their path from src/'
    # <compare> is a header as well as a layer.
    if parts[1:] and parts[0] in LAYERS and LAYERS.index(parts[0]) < LAYERS.index(layer):
        return f"{layer}/ includes {include.name}, but {parts[0]}/ is above it"
    if layer in PURE_LAYERS and (chain := impure_chain(src, include, set())):
        return f"{layer}/ must stay free of I/O, threads and clocks: {' includes '.join(chain)}"
    return None


def file_problems(src: Path, file: Path) -> Iterator[tuple[int, str]]:
    layer = file.relative_to(src).parts[0]
    if layer not in LAYERS:
        yield 1, f'"{layer}" is not a layer; the layers are listed in scripts/layering.py'
        return
    for include in includes(file):
        if problem := include_problem(src, layer, include):
            yield include.line, problem
    if layer in PURE_LAYERS:
        for number, line in enumerate(without_comments(file.read_text()).split("\n"), start=1):
            if CLOCK_READ.search(line):
                yield number, f"{layer}/ must not read a clock; take the time as an argument"


def problems(src: Path, files: list[Path]) -> list[str]:
    """One message for each broken rule in those of `files` that are C++ under `src`."""
    return [
        f"{file.relative_to(src.parent)}:{line}: {problem}"
        for file in files
        if file.suffix in CPP_SUFFIXES and file.is_relative_to(src)
        for line, problem in file_problems(src, file)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("src", nargs="?", type=Path, default=ROOT / "src")
    src = parser.parse_args().src.resolve()
    if not src.is_dir():
        parser.error(f"{src} is not a folder")
    found = problems(src, sorted(src.rglob("*")))
    for problem in found:
        print(problem)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
