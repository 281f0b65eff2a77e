"""A config error names the file, line and key, and the command exits with status 2."""

import os
import re

import pytest

from harness.plain_http import inputs, tensor
from harness.server import FREE_PORTS, Server, rateio

MODEL = "models:\n  double:\n    path: double.onnx\n"

# The config, the line at fault, and words that the error must have.
MALFORMED = {
    "misspelt section": ("modles:\n  double: {path: double.onnx}\n", 1, "modles", '"models"'),
    "misspelt model key": (MODEL + "    max_bacth: 8\n", 4, "max_bacth", "max_batch"),
    "misspelt tenant key": (MODEL + "tenants:\n  a:\n    anonymus: true\n", 6, "anonymous"),
    "duration with no unit": (MODEL + "    slo: 50\n", 4, "slo"),
    "negative count": (MODEL + "    max_batch: -1\n", 4, "max_batch"),
    "unknown choice": (MODEL + "    overload: drop\n", 4, "overload", "shed"),
    "key given twice": (MODEL + "    path: other.onnx\n", 4, "path"),
    "list for a map": ("models: [double.onnx]\n", 1, "models"),
    "unknown tenant": (
        MODEL + "    tenants: [serach]\ntenants:\n  search: {anonymous: true}\n",
        4,
        "serach",
        "search",
    ),
    "unset variable": (MODEL + "tenants:\n  a:\n    keys: [env:NOT_SET_7Q]\n", 6, "NOT_SET_7Q"),
    "missing key file": (MODEL + "tenants:\n  a:\n    keys: [file:no.key]\n", 6, "no.key"),
    "port out of range": (MODEL + "listen:\n  http: 127.0.0.1:70000\n", 5, "http", "70000"),
    "unknown device kind": (MODEL + "devices:\n  d:\n    kind: tpu\n", 6, "kind", "tpu"),
    "bad hub name": ("models:\n  m:\n    path: hf://only-an-owner\n", 3, "hf://"),
    "share of nothing": (MODEL + "tenants:\n  a: {anonymous: true, share: 0}\n", 5, "share"),
    "floor with no percent sign": (MODEL + "floor: 0.1\n", 4, "floor", "%"),
    "padding with no values": (MODEL + "    pad: {inputs: [x]}\n", 4, "pad.inputs"),
    "not YAML": (MODEL + "    slo: 5ms: 6ms\n", 4),
}


@pytest.fixture
def config(tmp_path, double):
    return double.with_name("pool.yaml")


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_config_names_the_place_and_the_cause(config, case):
    text, line, *words = MALFORMED[case]
    config.write_text(text)
    result = rateio("check", "--config", config)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.search(rf"pool\.yaml:{line}\b", result.stderr)
    for word in words:
        assert word in result.stderr


def test_serve_refuses_a_malformed_config_as_check_does(config):
    config.write_text(MODEL + "    max_bacth: 8\n")
    result = rateio("serve", "--config", config, *FREE_PORTS)
    assert result.returncode == 2
    assert "pool.yaml:4" in result.stderr
    assert "listening" not in result.stderr


def test_a_key_written_into_the_config_is_refused_without_being_shown(config):
    config.write_text(MODEL + "tenants:\n  a:\n    keys: [hunter2hunter2]\n")
    result = rateio("check", "--config", config)
    assert result.returncode == 2
    assert "env:" in result.stderr
    assert "hunter2" not in result.stderr


def test_two_tenants_cannot_have_one_key(config):
    config.write_text(MODEL + "tenants:\n  left: {keys: [env:K]}\n  right: {keys: [env:K]}\n")
    result = rateio("check", "--config", config, env={**os.environ, "K": "key-51ac09"})
    assert result.returncode == 2
    assert "left" in result.stderr
    assert "key-51ac09" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ([], "serve"),
        (["check"], "model"),
        (["check", "--config", "absent.yaml"], "absent.yaml"),
        (["check", "--model-repository", "absent"], "absent"),
        (["check", "double.onnx", "--no-such-flag"], "--no-such-flag"),
        (["check", "double.onnx", "--http-port", "70000"], "--http-port"),
        (["check", "double.onnx", "--format", "xml"], "--format"),
    ],
)
def test_bad_usage_exits_2_and_says_what_is_wrong(double, arguments, word):
    result = rateio(*arguments, cwd=double.parent)
    assert result.returncode == 2
    assert word in result.stderr


def test_a_budget_where_no_device_has_a_price_gives_a_warning(config):
    config.write_text(MODEL + "tenants:\n  a: {anonymous: true, quota: {monthly_budget: 300}}\n")
    result = rateio("check", "--config", config)
    assert result.returncode == 0
    assert "no device has a price" in result.stderr


@pytest.mark.parametrize("command", [["check"], ["serve", *FREE_PORTS]])
def test_a_device_that_is_not_there_exits_2_with_a_suggestion(config, command):
    config.write_text(MODEL + "    devices: [cpu1]\ndevices: {cpu0: {kind: cpu}}\n")
    result = rateio(*command, "--config", config)
    assert result.returncode == 2
    assert 'unknown device "cpu1"' in result.stderr
    assert 'did you mean "cpu0"?' in result.stderr


def test_a_dedicated_tenant_is_told_its_device_and_must_leave_one_for_others(config):
    text = MODEL + "devices: {cpu0: {kind: cpu}}\n"
    text += "tenants:\n  a: {anonymous: true, isolation: dedicated}\n"
    config.write_text(text)
    result = rateio("check", "--config", config)
    assert result.returncode == 0
    assert 'device "cpu0" is dedicated to tenant "a"' in result.stderr

    config.write_text(text + "  b: {keys: env:K}\n")
    result = rateio("check", "--config", config, env={**os.environ, "K": "key-51ac09"})
    assert result.returncode == 2
    assert 'no device is left for tenant "b"' in result.stderr


def test_paths_are_relative_to_the_config_and_flags_win_over_it(config, tmp_path):
    config.write_text(
        MODEL + "listen: {http: 127.0.0.1:1, grpc: 127.0.0.1:2, metrics: 127.0.0.1:3}\n"
    )
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    with Server(elsewhere, "--config", "../pool.yaml") as server:
        assert min(server.http, server.grpc, server.metrics_port) > 3
        assert server.infer("double", inputs(tensor([1]))).data() == [2]
