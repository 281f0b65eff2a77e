"""The demo serves real models to four tenants, reports on them, and leaves nothing running."""

import io
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import numpy as np
import pytest

import gguf_file
from harness import gguf_models
from harness.fake_hub import FakeHub
from harness.plain_http import request
from harness.server import BINARY, DOWNLOAD_PATIENCE, FREE_PORTS
from harness.waiting import PATIENCE, wait_until
from pool import port_or_any

ROWS = [
    ("alone", "search", "embed"),
    ("beside a batch job", "search", "embed"),
    ("beside a batch job", "audiobooks", "voice"),
    ("beside a flood", "search", "embed"),
    ("beside a flood", "crawler", "embed"),
    ("beside a chat", "search", "embed"),
    ("beside a chat", "assistant", "chat"),
]
# So that no test waits for its conversion.
pytestmark = pytest.mark.usefixtures("chat_model")


@contextmanager
def demo(folder, *options, **variables):
    """Yields the demo's process, and a function that reads its log."""
    log = folder / "demo.log"
    command = [BINARY, "demo", "--cpu", "--seconds", "0.5", *FREE_PORTS, *options]
    env = {**os.environ, "TMPDIR": str(folder), **variables}
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True
        ) as run,
    ):
        try:
            yield run, log.read_text
        finally:
            run.kill()
            print(log.read_text())


def server_of(process):
    """The process id of the demo's server, once it has one."""

    def find():
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if f" (rateio) S {process.pid} " in stat.read_text():
                    return int(stat.parent.name)
        return None

    return wait_until(find, "the demo's server")


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_with_exit_it_prints_each_tenants_latency_and_cost_and_stops(tmp_path):
    with demo(tmp_path, "--exit") as (process, log):
        server = server_of(process)
        report, _ = process.communicate(timeout=DOWNLOAD_PATIENCE)
    assert process.returncode == 0
    assert has_ended(server)
    assert re.search(r"p50 +p99 +on time +device time", report)
    cells = r" +\d+ +\d+( +([\d.]+ ms|-)){2} +([\d.]+%|-) +[\d.]+ s"
    for phase, tenant, model in ROWS:
        title = phase if tenant == "search" else ""
        assert re.search(rf"^{title} +{tenant} +{model}{cells}$", report, re.MULTILINE)
    assert re.search(r"without --exit.*\n\ncurl ", report)
    for token in ["first token", "next tokens"]:
        assert re.search(rf"^chat's {token}: p50 \d+ ms, p99 \d+ ms", report, re.MULTILINE)
    assert re.search(r"^curl .*/v1/chat/completions ", report, re.MULTILINE)
    assert re.search(r"dashboard.*/ui#key=(\w+)$", report, re.MULTILINE)[1] not in log()
    assert "runs unbatched" in log()
    assert re.search(r"Bearer (\w+)", report)[1] not in log()


def test_it_keeps_serving_its_curl_lines_until_ctrl_c(tmp_path):
    with demo(tmp_path, "--format", "json") as (process, _):
        report = json.loads(process.stdout.readline())
        server = server_of(process)
        pasted, chat = (
            subprocess.check_output(["bash", "-c", report[line]], text=True, timeout=PATIENCE)
            for line in ["curl", "chat_curl"]
        )
        address, key = report["dashboard"].split("#key=")
        shown = request(report["ports"]["http"], "GET", "/ui/state.json", key=key).json()
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0
    assert has_ended(server)
    assert '"input":"Rateio lets teams share GPUs."' in report["curl"]
    assert re.search(r'"embedding":\[(-?\d\.\d+(e-\d+)?,){5}', pasted)
    assert len(pasted) < 300
    assert "Lisbon" in json.loads(chat)["choices"][0]["message"]["content"]

    assert address == f"http://127.0.0.1:{report['ports']['http']}/ui"
    assert shown["viewer"] is None
    assert shown["spend"]["cost"] > 0

    assert report["device"] == "cpu0"
    assert [(row["phase"], row["tenant"], row["model"]) for row in report["tenants"]] == ROWS
    for row in report["tenants"]:
        assert row["device_seconds"] > 0
        if row["tenant"] == "search":
            assert 0 < row["p50_ms"] <= row["p99_ms"]
            assert 0 <= row["slo_attainment"] <= 1
    for token in ["first_token", "next_token"]:
        assert 0 < report["tenants"][-1][token]["p50_ms"] <= report["tenants"][-1][token]["p99_ms"]


def test_the_server_ends_even_if_the_demo_is_killed(tmp_path):
    with demo(tmp_path) as (process, _):
        server = server_of(process)
        process.kill()
    try:
        wait_until(lambda: has_ended(server), "the server to end")
    except AssertionError:
        os.kill(server, signal.SIGKILL)
        raise


def test_a_server_that_cannot_start_ends_the_demo_with_its_reason(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        demo(tmp_path, "--http-port", str(taken.getsockname()[1])) as (process, log),
    ):
        assert process.wait(PATIENCE) == 1
    assert "already in use" in log()
    assert "Traceback" not in log()


def test_a_missing_binary_is_named(tmp_path):
    with demo(tmp_path, "--server", tmp_path / "absent") as (process, log):
        assert process.wait(PATIENCE) == 1
    assert log().splitlines()[-1].startswith(f"error: cannot run {tmp_path / 'absent'}")


def test_a_chat_model_that_cannot_be_had_is_named_and_leaves_nothing_in_the_cache(tmp_path):
    cache = tmp_path / "cache"
    with (
        FakeHub() as hub,
        demo(tmp_path, HF_ENDPOINT=hub.url, RATEIO_CACHE=str(cache)) as (process, log),
    ):
        assert process.wait(PATIENCE) == 1
    assert "cannot download config.json of HuggingFaceTB/SmolLM2-135M-Instruct" in log()
    assert "Traceback" not in log()
    assert [file.suffix for file in cache.glob("*/*/*")] == [".lock"]


def test_a_default_port_is_given_up_only_if_it_is_busy():
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        assert port_or_any(port) == port
        holder.listen()
        assert port_or_any(port) == 0


def test_the_chat_models_file_is_byte_for_byte_what_llama_cpps_own_writer_makes(tmp_path):
    rows = np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32)
    rows[1] = 0
    # With a scale of 1, so that each is exactly a half.
    rows[2, :32] = [127, *np.arange(-15, 16) + 0.5]
    metadata = {"a": True, "b": 7, "c": 0.5, "d": "né", "e": [1, -3], "f": ["€", "x"]}
    theirs = gguf.GGUFWriter(tmp_path / "theirs.gguf", "llama")
    adders = [theirs.add_bool, theirs.add_uint32, theirs.add_float32, theirs.add_string]
    for add, item in zip([*adders, *[theirs.add_array] * 2], metadata.items(), strict=True):
        add(*item)
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    theirs.add_tensor("matrix", gguf.quantize(rows, q8_0), raw_dtype=q8_0)
    theirs.add_tensor("vector", rows[0, :5])
    gguf_models.write(theirs)

    ours = io.BytesIO()
    tensors = {"matrix": gguf_file.as_q8_0(rows), "vector": gguf_file.as_f32(rows[0, :5])}
    gguf_file.write(ours, {"general.architecture": "llama", **metadata}, tensors)
    assert ours.getvalue() == (tmp_path / "theirs.gguf").read_bytes()
