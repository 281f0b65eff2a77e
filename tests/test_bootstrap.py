"""./run finds a conda installer, or fetches one and checks it. Nothing here reaches the network."""

import hashlib
import shutil
import subprocess

import pytest

from harness.server import ROOT
from harness.waiting import PATIENCE

# All that the scripts may expect of a bare machine.
PROGRAMS = (
    "bash basename cat chmod cp cut dirname flock mkdir mv readlink rm sed sha256sum touch uname"
)

INSTALLER = """#!/usr/bin/env bash
echo "$(basename "$0") $*" >>"$HOME/calls"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2"
"""
CURL = """#!/usr/bin/env bash
echo "curl $*" >>"$HOME/calls"
while [[ $1 != --output ]]; do shift; done
cp "$HOME/download" "$2"
"""


class Machine:
    """A home folder, and a PATH with no installer, whose curl always downloads INSTALLER."""

    def __init__(self, home):
        self.home = home
        self.cache = home / ".cache/rateio"
        (home / "bin").mkdir()
        for name in PROGRAMS.split():
            (home / "bin" / name).symlink_to(shutil.which(name))
        (home / "download").write_text(INSTALLER)
        (home / "calls").touch()
        self.install("curl", CURL)

    def install(self, name, script):
        (self.home / "bin" / name).write_text(script)
        (self.home / "bin" / name).chmod(0o755)

    def run(self, *command):
        return subprocess.run(
            command,
            cwd=ROOT,
            env={"HOME": str(self.home), "PATH": str(self.home / "bin")},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def set_up(self, preset="release"):
        """What ./run does before it builds, with INSTALLER's checksum for micromamba's."""
        script = "source scripts/environment.sh; MICROMAMBA_SHA256=$1; enter_environment $2"
        checksum = hashlib.sha256(INSTALLER.encode()).hexdigest()
        return self.run("bash", "-euo", "pipefail", "-c", script, "run", checksum, preset)

    def called(self):
        return [line.split()[0] for line in (self.home / "calls").read_text().splitlines()]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("installer", ["micromamba", "mamba", "conda"])
def test_an_installer_on_path_is_used_once_and_nothing_is_fetched(machine, installer):
    machine.install(installer, INSTALLER)
    assert [machine.set_up().returncode, machine.set_up().returncode] == [0, 0]
    assert machine.called() == [installer]


def test_with_no_installer_micromamba_is_fetched_once_from_its_makers_and_checked(machine):
    result = machine.set_up()
    assert result.returncode == 0, result.stderr
    assert "https://github.com/mamba-org/micromamba-releases/releases/download/" in result.stderr
    assert "checksum" in result.stderr
    assert machine.set_up("cuda").returncode == 0
    assert [name.split("-")[0] for name in machine.called()] == ["curl", "micromamba", "micromamba"]


def test_a_download_with_the_wrong_checksum_is_deleted_and_never_run(machine):
    result = machine.run("./run", "build")
    assert result.returncode == 1
    assert "checksum" in result.stderr.splitlines()[-1]
    assert machine.called() == ["curl"]
    assert list((machine.cache / "bin").iterdir()) == []


def test_a_failed_download_says_what_to_do(machine):
    machine.install("curl", "#!/usr/bin/env bash\nexit 6\n")
    result = machine.run("./run", "build")
    assert result.returncode == 1
    assert "could not download micromamba" in result.stderr


def test_an_install_that_failed_is_done_again(machine):
    machine.install("conda", INSTALLER + "exit 1\n")
    assert machine.set_up().returncode != 0
    machine.install("conda", INSTALLER)
    assert machine.set_up().returncode == 0
    assert machine.called() == ["conda", "conda"]


def test_the_cuda_environment_has_the_cuda_runtime_instead_of_the_cpu_one(machine):
    machine.install("mamba", INSTALLER)
    assert machine.set_up("cuda").returncode == 0
    (file,) = (machine.cache / "environments").glob("cuda-*.yml")
    (runtime,) = [line for line in file.read_text().splitlines() if "onnxruntime" in line]
    assert "cuda" in runtime


def test_bad_usage_exits_2_before_anything_is_installed(machine):
    result = machine.run("./run", "bild")
    assert result.returncode == 2
    assert "Usage" in result.stderr
    assert machine.called() == []


@pytest.mark.parametrize("command", ["build", "bench"])
@pytest.mark.parametrize("prefix", [[], ["docs"]])
def test_a_folder_with_no_llama_cpp_is_refused_before_anything_is_installed(
    machine, command, prefix
):
    result = machine.run("./run", command, "--llama", *prefix)
    assert result.returncode == 1
    assert "include/llama.h" in result.stderr
    assert machine.called() == []


def test_the_only_channel_is_conda_forge():
    # conda looks for a channel even behind "nodefaults", and fails where there is none.
    text = (ROOT / "environment.yml").read_text()
    assert text.split("channels:")[1].split("dependencies:")[0].split() == ["-", "conda-forge"]
