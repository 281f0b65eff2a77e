"""deploy/nomad's job, on a real agent that has only a loopback interface."""

import json
import signal
import socket
import subprocess
from contextlib import suppress

import pytest

from harness import models
from harness.kube.programs import Daemon, environment, program
from harness.plain_http import inputs, request, tensor
from harness.server import BINARY, ROOT, rateio
from harness.waiting import PATIENCE

JOB = ROOT / "deploy/nomad/pool.nomad.hcl"
BODY = inputs(tensor([1]))
PORT = 4646
QUIET = {"CHECKPOINT_DISABLE": "1", "NOMAD_CLI_SHOW_HINTS": "0"}
# By default it looks for a new release, for Consul and for each cloud's metadata.
AGENT = """
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
client {
  network_interface = "lo"
  cpu_total_compute = 4000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
"""
CONFIG = """
tenants:
  search:
    keys: ["sha256:{{ with nomadVar "nomad/jobs/rateio" }}{{ .search }}{{ end }}"]
"""


class Nomad(Daemon):
    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        self.folder = folder
        (folder / "agent.hcl").write_text(AGENT)
        command = [program("nomad"), "agent", "-dev", "-bind=127.0.0.1", "-config=agent.hcl"]
        super().__init__(folder, "nomad", command, QUIET | {"TMPDIR": str(folder)})

    def get(self, path):
        with suppress(ConnectionError):
            reply = request(PORT, "GET", f"/v1/{path}")
            return reply.json() if reply.status == 200 else None

    def run(self, *arguments):
        done = subprocess.run(
            [program("nomad"), *map(str, arguments)],
            env=environment(self.folder, NOMAD_ADDR=f"http://127.0.0.1:{PORT}", **QUIET),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def nomad(tmp_path_factory):
    with Nomad(tmp_path_factory.mktemp("nomad")) as agent:
        agent.wait_until(
            lambda: any(node["Status"] == "ready" for node in agent.get("nodes") or []), "a client"
        )
        yield agent
        agent.process.send_signal(signal.SIGINT)
        agent.process.wait(PATIENCE)


def test_by_default_each_replica_is_a_container_with_a_card(nomad):
    variables = ["-var", "state_volume=ledgers"]
    nomad.run("job", "validate", *variables, JOB)
    (group,) = json.loads(nomad.run("job", "run", "-output", *variables, JOB))["Job"]["TaskGroups"]
    (task,) = group["Tasks"]
    assert (task["Driver"], task["Config"]["image"]) == ("docker", "rateio:0.1.0")
    assert [(each["Name"], each["Count"]) for each in task["Resources"]["Devices"]] == [
        ("nvidia/gpu", 1)
    ]
    assert {mount["Destination"] for mount in task["VolumeMounts"]} == {"/models", "/state"}
    assert task["Templates"][0]["EmbeddedTmpl"].startswith("state: /state\n")


def test_the_job_answers_an_inference_follows_its_keys_and_stops_cleanly(nomad, tmp_path):
    def new_key():
        made = json.loads(rateio("key", "--format", "json").stdout)
        digest = made["hash"].removeprefix("sha256:")
        nomad.run("var", "put", "-force", "nomad/jobs/rateio", f"search={digest}")
        return made["key"]

    def infer(key):
        return request(service["Port"], "POST", "/v2/models/double/infer", BODY, key=key)

    models.save(models.scale(2), tmp_path / "double/1/model.onnx")
    first = new_key()
    variables = {"driver": "raw_exec", "binary": BINARY, "models": tmp_path, "config": CONFIG}
    variables |= {"replicas": 1, "cards": 0, "memory": 1024, "drain_delay": "100ms"}
    nomad.run("job", "run", "-detach", *[f"-var={k}={v}" for k, v in variables.items()], JOB)

    (service,) = nomad.wait_until(lambda: nomad.get("service/rateio-http"), "the service")
    checks = f"client/allocation/{service['AllocID']}/checks"
    nomad.wait_until(
        lambda: {check["Status"] for check in (nomad.get(checks) or {}).values()} == {"success"},
        "its checks to pass",
    )
    assert infer(first).data() == [2]

    second = new_key()
    nomad.wait_until(lambda: infer(second).status == 200, "the new key")
    assert infer(first).status == 401

    nomad.run("job", "stop", "-detach", "rateio")

    def ended():
        task = nomad.get(f"allocation/{service['AllocID']}")["TaskStates"]["serve"]
        return task if task["State"] == "dead" else None

    task = nomad.wait_until(ended, "the task to end")
    exits = [event["ExitCode"] for event in task["Events"] if event["Type"] == "Terminated"]
    assert (exits, task["Restarts"]) == ([0], 0)
    (ledger,) = nomad.folder.rglob("alloc/data/records/ledger.db")
    assert json.loads(rateio("usage", ledger, "--format", "json").stdout)[0]["requests"] == 2
