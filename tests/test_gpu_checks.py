"""tests/gpu builds with the system's own tools, and without a card it passes nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.server import ROOT


def test_the_checks_for_a_card_build_and_are_skipped_without_one(tmp_path):
    nvcc = shutil.which("nvcc")
    if not nvcc or not all(shutil.which(tool, path=os.defpath) for tool in ("cmake", "c++")):
        pytest.skip("needs the CUDA toolkit, and the system's CMake and compiler")
    environment = {
        "PATH": f"{Path(nvcc).parent}:{os.defpath}",
        "RATEIO_GPU_BUILD": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
    }
    if prefix := os.environ.get("RATEIO_PREFIX"):
        environment["CMAKE_INCLUDE_PATH"] = f"{prefix}/targets/x86_64-linux/include"
    result = subprocess.run(
        [ROOT / "tests/gpu/run"], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 77, result.stderr
    assert {line.split()[0] for line in result.stdout.splitlines()} == {"SKIPPED"}
