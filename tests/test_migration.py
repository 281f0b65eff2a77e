"""`rateio check` says what of a Triton repository would be served, with or without its weights."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import models
from harness.server import ROOT, rateio

PUBLIC = ROOT / os.environ.get("RATEIO_TEST_DATA", "../shared/data") / "triton-configs"
DELAY = "dynamic_batching { max_queue_delay_microseconds: 100 }"
TENSORS = """max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [2] }
output { name: "y" data_type: TYPE_FP32 dims: [2] }
"""


def ensemble(step):
    maps = 'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }'
    steps = f'step {{ model_name: "{step}" model_version: -1 {maps} }}'
    return f'platform: "ensemble" {TENSORS} ensemble_scheduling {{ {steps} }}'


# Each model's config, its status, and words of its detail.
CASES = {
    "served": (TENSORS + DELAY, "ok", ["batches of up to 4"]),
    "no_versions": (TENSORS + DELAY, "missing", ["weights are missing", "1/model.onnx"]),
    "no_file": ("", "missing", ["weights are missing", "3/model.onnx"]),
    "pointer": ("", "missing", ["git lfs pull"]),
    "no_labels": (
        'output { name: "y" data_type: TYPE_FP32 dims: [-1, 2] label_filename: "names.txt" }',
        "ok",
        [],
    ),
    "plan": (None, "failed", ['"tensorrt"', "upstream:"]),
    "stateful": (
        'backend: "pytorch"\nsequence_batching {}',
        "failed",
        [":1: backend", '"pytorch"', ":2: sequence_batching", "upstream:"],
    ),
    "decoupled": (
        'backend: "python" model_transaction_policy { decoupled: true }',
        "failed",
        ["decoupled", "upstream:"],
    ),
    "ragged": (
        TENSORS + 'batch_input { target_name: "lengths" source_input: "x" }',
        "failed",
        [":4: batch_input", "upstream:"],
    ),
    "no_script": ('backend: "python"' + TENSORS, "missing", ["1/model.py"]),
    "pipeline": (ensemble("served"), "ok", []),
    "awaiting": (ensemble("no_versions"), "missing", ['"no_versions"']),
    "blocked": (ensemble("plan"), "failed", ['"plan"']),
}


def report(repository, status):
    result = rateio("check", "--model-repository", repository, "--format", "json")
    assert result.returncode == status, result.stderr
    return {row["model"]: row for row in json.loads(result.stdout)}, result.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migration")
    for name, (config, *_) in CASES.items():
        (folder / name).mkdir()
        if config is not None:
            (folder / name / "config.pbtxt").write_text(config)
    for name in ["served", "no_labels"]:
        models.save(models.scale(2), folder / name / "1/model.onnx")
    for name in ["no_file/3", "pointer/1", "plan/1"]:
        (folder / name).mkdir()
    (folder / "pointer/1/model.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "plan/1/model.plan").touch()
    return folder


def test_each_model_is_served_or_lacks_files_or_cannot_run(repository):
    rows, _ = report(repository, 1)
    assert {name: row["status"] for name, row in rows.items()} == {
        name: status for name, (_, status, _) in CASES.items()
    }
    for name, (_, status, words) in CASES.items():
        assert rows[name]["servable"] == (status == "ok")
        assert all(word in rows[name]["detail"] for word in words), rows[name]


def test_an_ignored_field_is_listed_for_each_model_and_warned_of_once(repository):
    field = "dynamic_batching.max_queue_delay_microseconds"
    rows, log = report(repository, 1)
    for name in ["served", "no_versions"]:
        (ignored,) = rows[name]["ignored"]
        assert ignored["field"] == field
    assert "names.txt is missing" in rows["no_labels"]["ignored"][0]["why"]
    (warning,) = [line for line in log.splitlines() if field in line]
    assert '"no_versions", "served": ' + ignored["why"] in warning
    table = rateio("check", "--model-repository", repository).stdout
    assert re.search(r"^no_versions +1 +missing ", table, re.MULTILINE)
    assert f"Ignored in served:\n  {field}: {ignored['why']}\n" in table


def lay_out(file: Path, repository):
    """Each is named SOURCE__MODEL, though its own name may differ."""
    text = file.read_text()
    named = re.search(r'^name: "(.+)"', text, re.MULTILINE)
    folder = repository / (named[1] if named else file.stem)
    folder.mkdir(parents=True)
    (folder / "config.pbtxt").write_text(text)
    rows, _ = report(repository, 1)
    return rows[folder.name]


public = pytest.mark.skipif(not PUBLIC.exists(), reason="RATEIO_TEST_DATA has no triton-configs")


@public
def test_public_configs_lack_only_their_weights_or_their_steps(tmp_path):
    files = sorted(PUBLIC.glob("*.pbtxt"))
    assert files
    for file in files:
        row = lay_out(file, tmp_path / file.stem)
        if "ensemble_scheduling" in file.read_text():
            assert re.search("step", row["detail"]), file
            assert "config.pbtxt:" not in row["detail"], file
        else:
            assert row["status"] == "missing", (file, row)


@public
def test_public_invalid_configs_are_refused_with_their_reasons(tmp_path):
    reasons = {
        "server__default_priority_level0": "default_priority_level must be from 1 to 3",
        "server__preserve_ordering0": "preserve_ordering allows only one of priority_levels",
        "server__preserve_ordering1": "preserve_ordering rules out a timeout_action of DELAY",
        "server__priority_level0": "priority_queue_policy has the level 0",
        "wenet__decoder": ':23: data_type: unknown value "TYPE_"; this looks like a template',
    }
    for file in PUBLIC.glob("invalid/*.pbtxt"):
        row = lay_out(file, tmp_path / file.stem)
        assert row["status"] == "failed"
        assert reasons.pop(file.stem) in row["detail"]
    assert not reasons
