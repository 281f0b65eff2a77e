"""A repository of Python models that Triton and Rateio can both serve."""

from harness.triton_server import PREAMBLE

TYPES = [
    "BOOL",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "FP32",
    "FP64",
    "BYTES",
]

# Answers each input "x…" as the output "y…" in "types". The others multiply by their version.
MODEL = (
    PREAMBLE
    + """
import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        self.version = int(args["model_version"])
        self.name = args["model_name"]

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        given = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        if self.name == "types":
            return pb.InferenceResponse([pb.Tensor("y" + n[1:], a) for n, a in given.items()])
        x = given["x"]
        if (x == 13).any():
            return pb.InferenceResponse(error=pb.TritonError("unlucky", pb.TritonError.INVALID_ARG))
        if (x == 666).any():
            return pb.InferenceResponse(error=pb.TritonError("broken"))
        y = x * self.version + given.get("bias", 0)
        return pb.InferenceResponse([pb.Tensor("y", y), pb.Tensor("z", -x)])
"""
)


def _tensor(kind, name, dims, datatype="FP32", more=""):
    datatype = "STRING" if datatype == "BYTES" else datatype
    return f'{kind} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} {more} }}\n'


CONFIGS = {
    # Has versions 1 and 3.
    "scale": 'backend: "python" max_batch_size: 4 dynamic_batching {} version_policy { all {} }\n'
    + _tensor("input", "x", [3])
    + _tensor("input", "bias", [3], more="optional: true")
    + _tensor("output", "y", [3], more='label_filename: "labels.txt"')
    + _tensor("output", "z", [3]),
    "types": 'backend: "python"\n'
    + "".join(_tensor("input", f"x{name}", [-1], name) for name in TYPES)
    + "".join(_tensor("output", f"y{name}", [-1], name) for name in TYPES),
    # Is loaded and unloaded.
    "spare": 'backend: "python"\n'
    + _tensor("input", "x", [-1, 3])
    + _tensor("output", "y", [-1, 3])
    + _tensor("output", "z", [-1, 3]),
    "chain": 'platform: "ensemble"\nmax_batch_size: 4\n'
    + _tensor("input", "x", [3])
    + _tensor("output", "y", [3])
    + """ensemble_scheduling { step {
      model_name: "scale" model_version: -1
      input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }""",
}


def write(folder):
    for name, config in CONFIGS.items():
        for version in ["1", "3"] if name == "scale" else ["1"]:
            (folder / name / version).mkdir(parents=True)
            if name != "chain":
                (folder / name / version / "model.py").write_text(MODEL)
        (folder / name / "config.pbtxt").write_text(f'name: "{name}"\n{config}')
    (folder / "scale/labels.txt").write_text("ant\nbee\ncat\n")
    return folder
