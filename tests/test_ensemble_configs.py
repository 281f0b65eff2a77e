"""`rateio check` says what is wrong with an ensemble."""

import json

import pytest

from harness import models
from harness.ensembles import ensemble, ports, step, write_repository
from harness.server import rateio, write_config

STEPS = {
    "m": (ports(), models.scale(2)),
    "bare": models.scale(2),
    "small": (ports(batch=4), models.scale(2)),
    "wide": (ports(dims="[3]"), models.scale(2)),
    "whole": (ports(datatype="INT64"), models.identity("INT64")),
    "two": (ports("left right", "sum", dims="[4]"), models.sum_and_difference()),
    "loop": ensemble(step("itself")),
    "level1": ensemble(step("m")),
    **{f"level{n}": ensemble(step(f"level{n - 1}")) for n in range(2, 9)},
    "many": ensemble(
        *(step("m", f"t{n}" if n else "x", f"t{n + 1}") for n in range(199)), step("m", "t199")
    ),
}
FAULTS = {
    "empty": (ensemble(), "needs a step"),
    "no_platform": (ensemble(step("m")).replace('platform: "ensemble"', ""), '"ensemble"'),
    "no_inputs": (ensemble(step("m", {})), "config.pbtxt:6: input_map"),
    "unknown": (ensemble(step("smal")), 'in step 1, there is no model "smal"; did you mean'),
    "no_version": (ensemble(step("m", version=0)), 'model "m" has no version 0'),
    "unproduced": (ensemble(step("m", "t")), '"t" is neither an input'),
    "unwritten": (ensemble(step("m", "x", "t")), 'no output_map gives "y"'),
    "unused": (ensemble(step("m"), step("m", "x", "t")), ':7: output_map: "t" is unused'),
    "idle_input": (ensemble(step("m"), tensors=ports("x z")), 'no step uses "z"'),
    "twice": (ensemble(step("m"), step("m")), '"y" is already'),
    "circle": (ensemble(step("m"), step("m", "a", "b"), step("m", "b", "a")), "form a cycle"),
    "itself": (ensemble(step("loop")), "would contain itself"),
    "too_deep": (ensemble(step("level8")), "8 levels"),
    "too_many": (ensemble(step("many", "x", "t"), step("many", "t")), "256 steps"),
    "batch": (ensemble(step("small")), "max_batch_size of 4, but the ensemble's is 8"),
    "shape": (
        ensemble(step("wide")),
        'FP32 [-1,2] for the ensemble, but FP32 [-1,3] for model "wide"',
    ),
    "type": (ensemble(step("m", "x", "t"), step("whole", "t")), 'in step 2, tensor "t" is FP32'),
    "unmapped": (ensemble(step("two", {"left": "x"}, {"sum": "y"})), 'needs the input "right"'),
    "no_output": (ensemble(step("m", "x", {"z": "y"})), 'model "m" has no output "z"'),
    "only_loaded": (ensemble(step("bare", "x", {"z": "y"})), 'model "bare" has no output "z"'),
    "within": (ensemble(step("only_loaded")), 'model "only_loaded" cannot be served: in step 1'),
    "forwarding": (ensemble(step("far")), "in an upstream server"),
    "speaking": (ensemble(step("chat")), "a language model"),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("ensemble_configs")
    faulty = {name: config for name, (config, _) in FAULTS.items()}
    repository = write_repository(folder / "repository", **STEPS, **faulty)
    # A check does not call it.
    far = {"upstream": {"protocol": "kserve", "urls": ["http://127.0.0.1:1"]}}
    served = {"chat": {"path": tiny_model}, "far": far}
    config = write_config(folder, repository=repository, models=served)
    result = rateio("check", "--config", config, "--format", "json")
    assert result.returncode == 1, result.stderr
    return {row["model"]: row for row in json.loads(result.stdout)}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(rows, name):
    assert not rows[name]["servable"]
    assert FAULTS[name][1] in rows[name]["detail"]


def test_the_rest_are_served_up_to_the_limits(rows):
    assert rows["level8"]["servable"]
    assert rows["many"]["detail"] == "an ensemble of 200 steps"


def test_a_misspelt_step_is_not_taken_for_another_tenants_model(tmp_path):
    repository = write_repository(tmp_path / "all", small=STEPS["small"], e=ensemble(step("smal")))
    owner = {"ads": {"keys": [f"sha256:{'1' * 64}"]}}
    served = {"small": {"tenants": ["ads"]}}
    config = write_config(tmp_path, repository=repository, tenants=owner, models=served)
    row = json.loads(rateio("check", "--config", config, "--format", "json").stdout)[0]
    assert row["detail"].endswith('there is no model "smal"')
