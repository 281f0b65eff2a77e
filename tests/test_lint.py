"""scripts/lint.py, run on a tiny project: each check can fail, and the cache hides no finding."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness.server import ROOT
from sources import project_files

pytestmark = pytest.mark.skipif("RATEIO_PREFIX" not in os.environ, reason="needs ./run's toolchain")

HEADER = "#pragma once\n\nint answer();\n"
SOURCE = '#include "base/a.h"\n\nint answer() { return 1; }\n'


class Project:
    """A source archive, with no git."""

    def __init__(self, root):
        self.root = root
        shutil.copytree(ROOT / "scripts", root / "scripts")
        for name in [".clang-format", ".clang-tidy", ".gitignore", "pyproject.toml"]:
            shutil.copy(ROOT / name, root)
        self.write("src/base/a.h", HEADER)
        self.write("src/base/a.cc", SOURCE)
        self.configure()

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def configure(self, flags="", unit="src/base/a.cc"):
        file = f"{self.root}/{unit}"
        command = f"g++ -I{self.root}/src -std=c++23 {flags} -c {file}"
        entry = {"directory": f"{self.root}/build/release", "file": file, "command": command}
        self.write("build/release/compile_commands.json", json.dumps([entry]))

    def lint(self, *arguments):
        result = subprocess.run(
            [sys.executable, "scripts/lint.py", *arguments],
            cwd=self.root,
            env={**os.environ, "RATEIO_CACHE": str(self.root.parent / "cache")},
            capture_output=True,
            text=True,
            check=False,
        )
        return result.returncode, result.stdout + result.stderr


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_every_check_reports_its_findings_in_one_run(project):
    project.write("src/base/a.cc", '#include "net/b.h"\nint  BadName() { return 1; }\n')
    project.write("src/net/b.h", "")
    project.write("src/tool.py", "import os\nx: int  = 'text'\n")
    project.write("src/entry", "#!/usr/bin/env bash\ncd $1\n")
    project.write(".github/workflows/a.yml", "on: shove\n")
    status, output = project.lint("src", ".github")
    assert status == 1
    assert output.endswith(
        "Failed: clang-format, layering, ruff format, ruff check, mypy, shellcheck, actionlint,"
        " clang-tidy\n"
    )


def test_fix_reformats(project):
    project.write("src/base/a.cc", SOURCE.replace("return", "\n return"))
    assert project.lint("--fix", "src")[0] == 0
    assert (project.root / "src/base/a.cc").read_text() == SOURCE


def test_a_pass_is_remembered_for_a_checkout_elsewhere(project, tmp_path):
    assert "0 of 1 passed before" in project.lint("src")[1]
    assert "1 of 1 passed before" in Project(tmp_path / "clone").lint("src")[1]


def test_a_change_to_a_header_the_flags_or_the_config_is_checked_again(project):
    project.write("src/base/a.h", HEADER + "#ifdef OLD\nint BadName();\n#endif\n")
    assert project.lint("src")[0] == 0
    project.configure("-DOLD")
    # A failure is not remembered either.
    assert ["BadName" in project.lint("src")[1] for _ in range(2)] == [True, True]
    project.configure()
    project.write("src/.clang-tidy", "Checks: modernize-use-trailing-return-type\n")
    assert "trailing-return-type" in project.lint("src")[1]
    (project.root / "src/.clang-tidy").unlink()
    project.write("src/base/a.h", HEADER + "int BadName();\n")
    assert "BadName" in project.lint("src/base/a.h")[1]


def test_a_source_is_checked_and_analysed_through_the_unit_that_includes_it(project):
    unit = "build/release/units/base/UnifiedSource0.cc"
    project.write(unit, '#include "base/a.cc"  // NOLINT(bugprone-suspicious-include)\n')
    project.configure(unit=unit)
    assert project.lint("src")[0] == 0
    project.write("src/base/a.cc", "int BadName() {\n  int* none = nullptr;\n  return *none;\n}\n")
    output = project.lint("src/base/a.cc")[1]
    assert "readability-identifier-naming" in output
    assert "core.NullDereference" in output


def test_cpp_that_is_never_compiled_is_an_error(project):
    project.write("src/base/stray.cc", "")
    project.write("src/base/unused.h", "")
    status, output = project.lint("src")
    assert status == 1
    assert "stray.cc: is not in build/release/compile_commands.json" in output
    assert "unused.h: no source includes it" in output


def test_the_same_files_are_found_with_and_without_git(project):
    project.write("src/build/kept.h", "")
    project.write("scripts/__pycache__/ignored.py", "")
    from_archive = project_files(project.root)
    names = {file.name for file in from_archive}
    assert {"kept.h", "a.cc"} <= names
    assert not {"ignored.py", "compile_commands.json"} & names
    if not shutil.which("git"):
        pytest.skip("needs git")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for command in (["git", "init", "--quiet"], ["git", "add", "scripts"]):
        subprocess.run(command, cwd=project.root, env=environment, check=True)
    assert project_files(project.root) == from_archive
