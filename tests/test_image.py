"""The steps of deploy/Dockerfile, as far as they run with no container engine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.python_models import write_model
from harness.server import BINARY, DOWNLOAD_PATIENCE, ROOT

# From before the tests get a cache of their own.
ENVIRONMENT = dict(os.environ)
CACHE = Path(ENVIRONMENT["RATEIO_CACHE"])
PRIVATELY = ["unshare", "--user", "--map-root-user", "--mount"]


def run(*command, env=None):
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=DOWNLOAD_PATIENCE, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if subprocess.run([*PRIVATELY, "true"], check=False).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    folder = tmp_path_factory.mktemp("image") / "root"
    env = ENVIRONMENT | {"RATEIO_BINARY": str(BINARY)}
    run(ROOT / "deploy/stage-image.sh", "cpu", folder, env=env)
    yield folder
    shutil.rmtree(folder)


def inside(image, *command):
    """With the image's few files in place of the toolchain."""
    script = 'mount --bind "$1$2" "$2" && shift 2 && exec "$@"'
    env = {"PATH": f"{image}/usr/local/bin:/usr/bin:/bin", "HOME": str(image.parent)}
    return run(
        *PRIVATELY, "sh", "-c", script, "sh", image, CACHE / "environments", *command, env=env
    )


def test_the_programs_run_without_the_toolchain(image):
    assert inside(image, "sh", "-c", f"ls {ENVIRONMENT['RATEIO_PREFIX']}").split() == [
        "bin",
        "lib",
        "share",
    ]
    assert inside(image, "rateio", "--version").startswith("rateio ")
    assert "v1.34." in inside(image, "kube-scheduler", "--version")
    assert "rclone v1." in inside(image, "rclone", "--version")
    assert "BEGIN CERTIFICATE" in (image / "etc/ssl/certs/ca-certificates.crt").read_text()


def test_both_kinds_of_model_and_time_zones_load_without_the_toolchain(
    image, tmp_path, double, tiny_model
):
    config = tmp_path / "rateio.yaml"
    config.write_text("billing: {timezone: Europe/Lisbon}")
    report = inside(image, "rateio", "check", "--config", config, double, tiny_model)
    assert "double" in report
    assert "tiny" in report


def test_a_python_model_has_numpy_and_tokenizers_without_the_toolchain(image, tmp_path):
    model = write_model(tmp_path, "words") / "1/model.py"
    uses = """
import sqlite3, ssl, tokenizers
np.linalg.inv(np.eye(64) @ np.eye(64))
assert tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 7})).encode("a").ids == [7]
"""
    model.write_text(model.read_text() + uses)
    assert "words" in inside(image, "rateio", "check", "--model-repository", tmp_path)


def test_the_demo_and_its_curl_start_without_the_toolchain(image):
    assert "must be from" in inside(image, "sh", "-c", "! rateio demo --seconds 0 2>&1")
    assert "https" in inside(image, f"{ENVIRONMENT['RATEIO_PREFIX']}/bin/curl", "--version")


def test_the_builder_is_sent_all_that_the_build_reads():
    sent = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    plan = (BINARY.parents[1] / "build.ninja").read_text()
    read = set(re.findall(rf"{re.escape(str(ROOT))}/(?!build/)([\w./-]+\.\w+)", plan))
    assert "src/cli/main.cc" in read
    assert [file for file in read if not any(map(Path(file).is_relative_to, sent))] == []
