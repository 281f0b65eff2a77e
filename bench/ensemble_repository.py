"""The example ensemble's repository, as each server gets it.

Run as a program with an empty folder, it lays out both there, as "rateio" and "triton".
"""

import shutil
import sys
import sysconfig
from pathlib import Path

from process import output_of

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parent / "examples" / "ensemble"
TOOLCHAIN_PACKAGES = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
# This Triton needs NumPy 1, and finds no `tokenizers` by itself. Rateio gets the same lines.
PREAMBLE = f"""import os, sys
if "TRITON_PACKAGES" in os.environ:
    sys.path.insert(0, os.environ["TRITON_PACKAGES"])
    sys.path.append({TOOLCHAIN_PACKAGES!r})
"""


def lay_out(folder: Path) -> Path:
    """A copy of the example, with its weights. Returns its repository."""
    shutil.copytree(EXAMPLE, folder)
    output_of([folder / "fetch.sh"], seconds=1800)
    for script in folder.glob("repository/*/1/model.py"):
        script.write_text(PREAMBLE + script.read_text())
    return folder / "repository"


def for_triton(repository: Path, folder: Path) -> Path:
    """The same files, but that a Python model runs the ONNX one: it has no other backend."""
    shutil.copytree(repository, folder, ignore=shutil.ignore_patterns("*.onnx"))
    shutil.copy(HERE / "triton_model.py", folder / "minilm/1/model.py")
    config = folder / "minilm/config.pbtxt"
    weights = repository / "minilm/1/model.onnx"
    config.write_text(
        config.read_text().replace('"onnxruntime"', '"python"')
        + f'parameters {{ key: "onnx" value {{ string_value: "{weights}" }} }}\n'
    )
    return folder


if __name__ == "__main__":
    for_triton(lay_out(Path(sys.argv[1]) / "rateio"), Path(sys.argv[1]) / "triton")
