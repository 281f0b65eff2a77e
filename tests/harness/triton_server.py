"""NVIDIA's Triton, for comparing answers. Its only backend here is Python."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

from harness.server import ROOT, Server
from harness.tools import output_of

_INSTALL = "import sys; sys.path[0] = sys.argv[1]; from triton_server import *; print(install())"
# The backend ignores PYTHONPATH, and answers with empty tensors under any NumPy but its own. So a
# model.py that is to run on both servers starts with this.
PREAMBLE = """import os, sys
if "TRITON_PACKAGES" in os.environ:
    sys.path.insert(0, os.environ["TRITON_PACKAGES"])
"""


@functools.cache
def packages():
    """The benchmark's installation of it."""
    return Path(output_of(sys.executable, "-c", _INSTALL, ROOT / "bench").splitlines()[-1])


class TritonServer(Server):
    """Has a Server's ports and methods. Its models also find the tests' own packages."""

    def __init__(self, folder, repository, *flags, env=None, ready=True):
        home = packages() / "pytriton/tritonserver"
        with contextlib.ExitStack() as stack:
            held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            ports = [listener.getsockname()[1] for listener in held]
        self.http, self.grpc, self.metrics_port = ports
        command = [home / "bin/tritonserver", f"--model-repository={repository}", *flags]
        command.append(f"--backend-directory={home / 'backends'}")
        self._regions = f"rateio_test_{uuid.uuid4().hex}_"
        command.append(f"--backend-config=python,shm-region-prefix-name={self._regions}")
        for name, port in zip(["http", "grpc", "metrics"], ports, strict=True):
            command += [f"--{name}-address=127.0.0.1", f"--{name}-port={port}"]
        own = {
            "LD_LIBRARY_PATH": str(Path(sys.base_prefix) / "lib"),
            # The backend takes the packages of the first python3 on PATH.
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TRITON_PACKAGES": str(packages()),
            "CUDA_VISIBLE_DEVICES": "",
        }
        self._log = folder / "triton.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, **own, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            if ready:
                self.wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def wait_until_ready(self, *seconds):
        self.wait_until(lambda: "Started Metrics Service" in self.log, "Triton", *seconds)

    def __exit__(self, *_):
        self.kill()
        print(self.log)

    def kill(self):
        """With its models' processes. An orderly end would take seconds."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for region in Path("/dev/shm").glob(self._regions + "*"):
            region.unlink(missing_ok=True)
