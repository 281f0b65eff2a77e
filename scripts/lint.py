"""Checks the format, lint, types and layering of the project's files. Run it as ./run lint."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import clashes
import layering
from sources import CPP_SUFFIXES, ROOT, project_files
from tidy import Tidy

BUILD = ROOT / "build/release"


def is_shell(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix == ".sh" or bool(re.match(rb"#!.*\b(ba)?sh\b", stream.readline(100)))


def is_test(file: Path) -> bool:
    return file.is_relative_to(ROOT / "tests") or file.name.startswith("test_")


def tool(command: list[str], files: list[Path]) -> bool:
    names = [str(file.relative_to(ROOT)) for file in files]
    return subprocess.run([*command, *names], cwd=ROOT, check=False).returncode == 0


def check_layering(files: list[Path]) -> bool:
    problems = layering.problems(ROOT / "src", files) + clashes.problems(ROOT / "src")
    for problem in problems:
        print(problem, flush=True)
    return not problems


def check_types(files: list[Path]) -> bool:
    # A script imports from its own folder, so each folder is a program of its own.
    command = ["mypy", "--no-error-summary", f"--python-executable={sys.executable}"]
    verdicts = [
        tool(command, [file for file in files if file.parent == folder])
        for folder in sorted({file.parent for file in files})
    ]
    return all(verdicts)


def check_tidy(files: list[Path]) -> bool:
    if not (BUILD / "compile_commands.json").exists():
        print(f"{BUILD} has no compile_commands.json; run ./run build first", flush=True)
        return False
    cache = Path(os.environ["RATEIO_CACHE"], "clang-tidy")
    return Tidy(ROOT, BUILD, Path(os.environ["RATEIO_PREFIX"]), cache).check(files)


def lint(files: list[Path], fix: bool) -> list[str]:
    """Runs every check that has files, the quick ones first, and names those that failed."""
    cpp = [file for file in files if file.suffix in CPP_SUFFIXES]
    # clang-tidy would need the CUDA toolkit for these.
    cuda = [file for file in files if file.suffix == ".cu"]
    python = [file for file in files if file.suffix == ".py"]
    workflows = [file for file in files if file.parent == ROOT / ".github/workflows"]

    def command(text: str) -> Callable[[list[Path]], bool]:
        return lambda files: tool(text.split(), files)

    clang_format = "clang-format " + ("-i" if fix else "--dry-run --Werror")
    checks = [
        ("clang-format", cpp + cuda, command(clang_format)),
        ("layering", cpp, check_layering),
        ("ruff format", python, command("ruff format --quiet" + ("" if fix else " --diff"))),
        ("ruff check", python, command("ruff check --quiet" + (" --fix" if fix else ""))),
        ("mypy", [file for file in python if not is_test(file)], check_types),
        ("shellcheck", list(filter(is_shell, files)), command("shellcheck --external-sources")),
        ("actionlint", workflows, command("actionlint")),
        ("clang-tidy", cpp, check_tidy),
    ]
    failed = []
    for name, subjects, check in checks:
        if subjects:
            print(f"{name}: {len(subjects)} files", file=sys.stderr)
            if not check(subjects):
                failed.append(name)
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat, and apply ruff's safe fixes")
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="default: everything")
    arguments = parser.parse_args()
    if not {"RATEIO_PREFIX", "RATEIO_CACHE"} <= os.environ.keys():
        parser.error("the toolchain is not on PATH; run this as ./run lint")

    everything = project_files(ROOT)
    files: set[Path] = set()
    for path in arguments.paths or [ROOT]:
        under = [file for file in everything if file.is_relative_to(path.resolve())]
        if not under:
            parser.error(f"{path} holds none of the project's files")
        files.update(under)

    failed = lint(sorted(files), arguments.fix)
    print(f"Failed: {', '.join(failed)}" if failed else "All checks passed", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
