"""Triton Python models for tests, and one that does whatever its request says."""

import json
import textwrap

from harness.plain_http import inputs, tensor

TEXT_TENSORS = """
input { name: "x" data_type: TYPE_STRING dims: [1] }
output { name: "y" data_type: TYPE_STRING dims: [1] }
"""

# Runs each request's text, whose last line is an expression. A response is returned as it is,
# and any other value as JSON.
OBLIGING = """
import json, os, subprocess, sys, time
import numpy as np
import triton_python_backend_utils as pb_utils

def text(value, name="y"):
    return pb_utils.Tensor(name, np.array([[json.dumps(value)]], object))

def wait_for(file):
    open(file + ".waiting", "w").close()
    while not os.path.exists(file):
        time.sleep(0.005)

def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

class TritonPythonModel:
    def initialize(self, args):
        self.args, self.seen = args, []

    def execute(self, requests):
        responses = []
        self.returned = responses
        for request in requests:
            source = pb_utils.get_input_tensor_by_name(request, "x").as_numpy().item().decode()
            self.seen.append(source)
            *statements, last = source.split("\\n")
            names = {**globals(), **locals()}
            exec("\\n".join(statements), names)
            value = eval(last, names)
            if not isinstance(value, pb_utils.InferenceResponse):
                value = pb_utils.InferenceResponse([text(value)])
            responses.append(value)
        return self.returned

    def finalize(self):
        print("finalized", self.args["model_name"])
"""


def write_model(repository, name, source=OBLIGING, config="max_batch_size: 8" + TEXT_TENSORS):
    """Returns its folder."""
    folder = repository / name
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / "1/model.py").write_text(textwrap.dedent(source))
    (folder / "config.pbtxt").write_text(f'backend: "python"\n{config}')
    return folder


def order(source, **fields):
    """The body of a request to an obliging model."""
    return inputs(tensor([source], datatype="BYTES"), **fields)


def value_of(reply):
    return json.loads(*reply.data())


def evaluate(server, model, source, key=None, **fields):
    return value_of(server.infer(model, order(source, **fields), key=key))
