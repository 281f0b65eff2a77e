"""Runs clang-tidy in parallel, and remembers which inputs have passed."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from sources import includes

_INCLUDE_FLAG = re.compile(r"(-I|-isystem|-iquote)(.*)")
_TARGET = "x86_64-conda-linux-gnu"
# The analyser's steps for one function. At the default, 225,000, it takes most of a cold run.
_ANALYSER_BUDGET = "-Xclang -analyzer-config -Xclang max-nodes=20000"
# See cmake/standard_headers.cmake.
_PRECOMPILED = "precompiled/standard.h"


@dataclass(frozen=True)
class Unit:
    """A source file, and how it is compiled."""

    file: Path
    directory: Path
    arguments: tuple[str, ...]

    def include_folders(self) -> list[Path]:
        pairs = zip(self.arguments, self.arguments[1:], strict=False)
        return [
            (self.directory / (match[2] or following)).resolve()
            for flag, following in pairs
            if (match := _INCLUDE_FLAG.fullmatch(flag))
        ]


class Tidy:
    def __init__(self, root: Path, build: Path, prefix: Path, cache: Path) -> None:
        self.root = root
        self.prefix = prefix
        self.cache = cache
        self.database = build / "compile_commands.json"
        self.command = [
            "clang-tidy",
            f"-p={build}",
            "--quiet",
            "--warnings-as-errors=*",
            f"--extra-arg=-isystem{prefix}/include",
            f"--extra-arg=--target={_TARGET}",
            f"--extra-arg=--sysroot={prefix}/{_TARGET}/sysroot",
            "--extra-arg=-Wno-unknown-warning-option",
            *(f"--extra-arg={word}" for word in _ANALYSER_BUDGET.split()),
        ]
        version = subprocess.check_output(["clang-tidy", "--version"], text=True)
        # The other lines name the machine's processor.
        self.version = [line for line in version.splitlines() if "version" in line]
        self.units: dict[Path, Unit] = {}
        for entry in json.loads(self.database.read_text()):
            file = Path(entry["directory"], entry["file"]).resolve()
            arguments = tuple(shlex.split(entry["command"]))
            self.units[file] = Unit(file, Path(entry["directory"]), arguments)

    def inputs(self, unit: Unit) -> set[Path]:
        """The source and every header of the project, written or generated, that it can reach."""
        folders = [
            folder
            for folder in unit.include_folders()
            if not folder.is_relative_to(self.prefix.resolve())
        ]
        found = {unit.file}
        pending = [unit.file]
        while pending:
            file = pending.pop()
            for include in includes(file):
                for folder in [file.parent, *folders]:
                    header = folder / include.name
                    if header.is_file() and header.resolve() not in found:
                        found.add(header.resolve())
                        pending.append(header.resolve())
        return found

    def key(self, unit: Unit) -> str:
        """Changes with anything that can change the verdict, but not with the checkout's path.

        The toolchain's own headers count through its folder's name, a digest of its packages.
        """
        files = self.inputs(unit)
        configs = {folder / ".clang-tidy" for file in files for folder in file.parents}
        files |= {file for file in configs if file.is_relative_to(self.root) and file.is_file()}
        contents = [f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files]

        def portable(parts: list[str]) -> list[str]:
            return [
                part.replace(str(self.prefix), self.prefix.name).replace(str(self.root), ".")
                for part in parts
            ]

        parts = portable([*self.version, *self.command, *unit.arguments])
        return hashlib.sha256("\0".join(parts + sorted(portable(contents))).encode()).hexdigest()

    def select(self, files: list[Path]) -> tuple[list[Unit], list[str]]:
        """The units that cover `files`, and a message for each file that none covers."""
        units = [self.units[file] for file in files if file in self.units]
        covered = {file for unit in units for file in self.inputs(unit)}
        reach = {
            unit: self.inputs(unit)
            for unit in self.units.values()
            if unit.file.is_file() and not unit.file.name.endswith(".pb.cc")
        }
        problems = []
        # A source is checked through the unit that includes it (see cmake/layer.cmake), and a
        # header through any, its namesake's if it has one.
        for file in sorted(files, key=lambda file: file.suffix == ".h"):
            if file in covered:
                continue
            nearest = sorted(reach, key=lambda unit: file.with_suffix(".cc") not in reach[unit])
            if unit := next((unit for unit in nearest if file in reach[unit]), None):
                units.append(unit)
                covered |= reach[unit]
            elif file.suffix == ".h":
                problems.append(f"{file.relative_to(self.root)}: no source includes it")
            else:
                problems.append(
                    f"{file.relative_to(self.root)}: is not in "
                    f"{self.database.relative_to(self.root)}; add it to a CMake target"
                )
        return units, problems

    def run(self, unit: Unit) -> str | None:
        """Returns the findings, or None for a pass."""
        key = self.key(unit)
        header = self.database.parent / _PRECOMPILED
        # The header fixes the level of optimisation, and the macros that would be predefined.
        quicker = ["-O2", "-D__clang_analyzer__", "-Wno-ignored-gch"]
        quicker += ["-include-pch", f"{header}.clang"]
        extra = [f"--extra-arg={word}" for word in quicker if str(header) in unit.arguments]
        result = subprocess.run(
            [*self.command, *extra, str(unit.file)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode != 0:
            return result.stdout or f"clang-tidy ended with status {result.returncode}"
        # A file that was edited meanwhile has not passed in either form.
        if self.key(unit) == key:
            self.cache.mkdir(parents=True, exist_ok=True)
            (self.cache / key).touch()
        return None

    def check(self, files: list[Path]) -> bool:
        units, problems = self.select(files)
        for problem in problems:
            print(problem, flush=True)
        stale = [unit for unit in units if not (self.cache / self.key(unit)).exists()]
        print(f"  {len(units) - len(stale)} of {len(units)} passed before", file=sys.stderr)
        passed = not problems
        executor = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            running = {executor.submit(self.run, unit): unit.file for unit in stale}
            for count, future in enumerate(as_completed(running), start=1):
                name = running[future].relative_to(self.root)
                print(f"  [{count}/{len(stale)}] {name}", file=sys.stderr)
                if findings := future.result():
                    print(findings, flush=True)
                    passed = False
        finally:
            executor.shutdown(cancel_futures=True)
        return passed
