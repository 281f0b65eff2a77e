"""Runs libFuzzer on each target in turn. tests/fuzz/README.md has the rest."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from sources import ROOT

PROGRAM = ROOT / "build/fuzz/bin/fuzz"
# Loose, since the sanitizers cost much time and memory.
LIMITS = ["-max_len=8192", "-timeout=25", "-rss_limit_mb=2048", "-malloc_limit_mb=512"]
_PROGRESS = re.compile(r"^#(\d+)\s+(?:INITED|NEW|REDUCE|DONE)\s+cov: (\d+)", re.MULTILINE)
_STATUS_LINE = re.compile(r"(#\d+\s+[A-Za-z]+\s+cov|INFO:|\tNEW_FUNC|Base64:|0x\w+,)")


def command(name: str, folder: Path) -> list[str]:
    found = f"-artifact_prefix={folder}/found/"
    return [str(PROGRAM), f"--target={name}", f"--folder={folder}", *LIMITS, found]


def prepare(name: str) -> Path:
    """The target can open no file outside this folder."""
    folder = Path(os.environ["RATEIO_CACHE"], "fuzz", name).resolve()
    shutil.copytree(ROOT / "tests/fuzz/corpus" / name, folder / "corpus", dirs_exist_ok=True)
    (folder / "found").mkdir(exist_ok=True)
    return folder


def fuzz(name: str, seconds: int) -> bool:
    folder = prepare(name)
    flags = [f"-max_total_time={seconds}", "-print_funcs=0", "-reload=0", str(folder / "corpus")]
    with (folder / "log").open("w") as log:
        status = subprocess.call([*command(name, folder), *flags], stdout=log, stderr=log)
    text = (folder / "log").read_text(errors="replace")
    progress = _PROGRESS.findall(text) or [("0", "0")]
    runs, first, last = int(progress[-1][0]), progress[0][1], progress[-1][1]
    verdict = "FAILED" if status else "ok"
    print(f"{name:<18} {runs:>9,} {first:>12} {last:>10}  {verdict}", flush=True)
    if status == 0:
        return True
    report = [line for line in text.splitlines() if not _STATUS_LINE.match(line)]
    print(*report[:40], f"The whole report is in {folder / 'log'}", sep="\n", flush=True)
    if written := re.search(r"Test unit written to (.+)", text[text.rfind("artifact_prefix") :]):
        print(f"Try its input again with: ./run fuzz {name} --input {written[1]}", flush=True)
    return False


def repeat(name: str, file: Path) -> bool:
    folder = prepare(name)
    (folder / "input").write_bytes(file.read_bytes())
    return subprocess.call([*command(name, folder), str(folder / "input")]) == 0


def main() -> int:
    known = subprocess.check_output([PROGRAM, "--list"], text=True).split()
    parser = argparse.ArgumentParser(prog="./run fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: " + ", ".join(known))
    parser.add_argument("--seconds", type=int, default=30, help="for each target; default 30")
    parser.add_argument("--input", type=Path, metavar="FILE", help="only run one target on this")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"{unknown[0]} is no target; they are {', '.join(known)}")
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    if arguments.input:
        if len(arguments.names) != 1 or not arguments.input.is_file():
            parser.error("--input needs a file, and one target's name")
        return 0 if repeat(arguments.names[0], arguments.input) else 1

    # ASan's defaults spend much of the time on fresh pages and on deep stacks.
    os.environ.setdefault("ASAN_OPTIONS", "quarantine_size_mb=32:malloc_context_size=12")
    print(f"{'target':<18} {'inputs':>9} {'edges before':>12} {'and after':>10}")
    failed = [name for name in arguments.names or known if not fuzz(name, arguments.seconds)]
    print(f"Failed: {', '.join(failed)}" if failed else "Nothing was found")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
