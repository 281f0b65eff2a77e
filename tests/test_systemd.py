"""deploy/systemd/rateio.service, and what the server tells systemd. No systemd runs here."""

import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

from harness.plain_http import inputs, tensor
from harness.python_models import OBLIGING, evaluate, write_model
from harness.server import BINARY, ROOT, Server, write_config
from harness.tenants import tenants
from harness.tools import output_of
from harness.waiting import PATIENCE

UNIT = (ROOT / "deploy/systemd/rateio.service").read_text()
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")

# Runs a command with only the system calls in its first argument, as SystemCallFilter does.
FILTERED = """
import ctypes, errno, os, sys
seccomp = ctypes.CDLL(os.environ["RATEIO_PREFIX"] + "/lib/libseccomp.so")
seccomp.seccomp_init.restype = ctypes.c_void_p
ALLOW, REFUSE = 0x7FFF0000, 0x50000 | errno.EPERM
rules = ctypes.c_void_p(seccomp.seccomp_init(REFUSE))
for name in sys.argv[1].split():
    seccomp.seccomp_rule_add(rules, ALLOW, seccomp.seccomp_syscall_resolve_name(name.encode()), 0)
assert seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""


def supervisor(name):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(name.replace("@", "\0"))
    listener.settimeout(PATIENCE)
    return listener


@needs_systemd
def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    unit = tmp_path / "rateio.service"
    unit.write_text(UNIT.replace("/opt/rateio/bin/rateio", f'"{BINARY}"'))
    command = ["systemd-analyze", "verify", "--man=no", unit]
    said = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    # It only warns of a setting that it does not know, and also speaks of the machine's own units.
    assert [line for line in said.stderr.splitlines() if "rateio.service" in line] == []
    assert said.returncode == 0, said.stderr


def test_ready_is_sent_only_once_the_models_have_loaded_and_stopping_at_sigterm(tmp_path):
    gate = tmp_path / "gate"
    write_model(tmp_path / "models", "slow", OBLIGING + f"\nwait_for({str(gate)!r})")
    name = f"@rateio-test-{os.getpid()}"
    arguments = ["--model-repository", "models"]
    env = os.environ | {"NOTIFY_SOCKET": name}
    with supervisor(name) as systemd:
        with Server(tmp_path, *arguments, env=env, ready=False) as server:
            server.wait_until(gate.with_suffix(".waiting").exists, "the model to begin loading")
            systemd.settimeout(0)
            with pytest.raises(BlockingIOError):
                systemd.recv(100)
            systemd.settimeout(PATIENCE)
            gate.touch()
            assert systemd.recv(100) == b"READY=1"
            assert server.get("/v2/health/ready").status == 200
            assert evaluate(server, "slow", "os.environ.get('NOTIFY_SOCKET')") is None
        assert systemd.recv(100) == b"STOPPING=1"


@pytest.mark.parametrize(
    ("name", "why"), [("/absent/notify", "No such file"), ("/" + "x" * 200, "at most 107 bytes")]
)
def test_a_socket_that_cannot_be_reached_is_logged_and_stops_nothing(tmp_path, double, name, why):
    with Server(tmp_path, double, env=os.environ | {"NOTIFY_SOCKET": name}) as server:
        server.log_line("cannot notify systemd", why)


def allowed_calls():
    listing = re.sub(r"#.*", "", output_of("systemd-analyze", "syscall-filter"))
    blocks = [block.split() for block in re.split(r"\n(?=@)", listing)]
    groups = {name: members for name, *members in blocks}

    def expand(names):
        return [
            call for name in names for call in (expand(groups[name]) if name in groups else [name])
        ]

    return expand(" ".join(re.findall(r"^SystemCallFilter=(.*)", UNIT, re.MULTILINE)).split())


@needs_systemd
def test_sandboxes_python_and_priorities_work_under_the_units_filter(tmp_path, double):
    write_model(tmp_path / "models", "words")
    holders = tenants(boxed={"isolation": "sandboxed", "class": "batch"})
    config = write_config(
        tmp_path, tenants=holders, repository="models", models={"double": {"path": double}}
    )
    under = [sys.executable, "-c", FILTERED, " ".join(allowed_calls())]
    with Server(tmp_path, "--config", config, under=under) as server:
        assert server.infer("double", inputs(tensor([2.0])), key="boxed").data() == [4]
        assert evaluate(server, "words", "int(np.ones(3).sum())", key="boxed") == 3
        assert "sandboxes are fully confined" in server.log
        assert "SCHED_IDLE" not in server.log
