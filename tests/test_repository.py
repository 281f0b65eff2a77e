"""A Triton model repository is served as it stands."""

import json

import numpy as np
import pytest

from harness import models
from harness.server import Server, rateio, write_config
from harness.triton import INVALID, NOT_FOUND, UNAVAILABLE, Client, floats, refused

ONE = floats([1, 1])


def tensors(dims="[2]", name="x", data_type="TYPE_FP32"):
    return f"""
input [ {{ name: "{name}"  data_type: {data_type}  dims: {dims} }} ]  # A comment.
output {{ name: "y", data_type: TYPE_FP32, dims: {dims} }}
"""


CONFIGS = {
    "bare": None,
    "every": "version_policy { all {} }",
    "two_latest": "version_policy { latest { num_versions: 2 } }",
    "chosen": "version_policy { specific { versions: [1] } }",
    "batched": 'name: "batched" platform: "onnxruntime_onnx" max_batch_size: 4'
    + tensors()
    + "dynamic_batching { max_queue_delay_microseconds: 100 }",
    "unbatched": 'backend: "onnxruntime" max_batch_size: 0' + tensors("[-1, 2]"),
}
# Each config that cannot be served, and a word that its reason must have.
FAULTY = {
    "wrong_name": ("max_batch_size: 4" + tensors(name="pixels"), "pixels"),
    "wrong_type": ("max_batch_size: 4" + tensors(data_type="TYPE_INT32"), "INT32"),
    "wrong_shape": ("max_batch_size: 4" + tensors("[3]"), '"x"'),
    "other_backend": ('backend: "tensorrt"', "tensorrt"),
}


def add(repository, name, config, versions=(1, 2, 10)):
    """Version N multiplies by N."""
    for version in versions:
        proto = models.scale(version, shape=["rows", 2])
        models.save(proto, repository / name / str(version) / "model.onnx")
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    first, second = folder / "first", folder / "second"
    for name, config in CONFIGS.items():
        add(first, name, config)
    for name, (config, _) in FAULTY.items():
        add(first, name, config, versions=[1])
    (first / "README.md").write_text("Not a model.")
    (first / "bare/notes").mkdir()
    models.save(models.project(), second / "external/1/model.onnx", "weights.bin")
    with Server(folder, "--model-repository", first, "--model-repository", second) as running:
        yield running


@pytest.mark.parametrize(
    ("model", "served"),
    [("bare", [10]), ("every", [1, 2, 10]), ("two_latest", [2, 10]), ("chosen", [1])],
)
def test_the_version_policy_picks_the_versions_and_the_highest_is_the_default(
    server, transport, model, served
):
    client = Client(server, transport)
    assert client.call("get_model_metadata", model)["versions"] == [str(each) for each in served]
    assert client.infer(model, ONE)[0, 0] == served[-1]
    for version in [1, 2, 10]:
        if version in served:
            assert client.infer(model, ONE, model_version=str(version))[0, 0] == version
        else:
            with refused(NOT_FOUND):
                client.infer(model, ONE, model_version=str(version))


def test_each_version_has_its_own_statistics(server):
    def counts():
        entries = server.get("/v2/models/every/stats").json()["model_stats"]
        return {entry["version"]: entry["inference_count"] for entry in entries}

    before = counts()
    Client(server, "binary").infer("every", ONE, model_version="2")
    assert counts() == {"1": before["1"], "2": before["2"] + 1, "10": before["10"]}


def test_clients_get_the_config_that_was_written(server):
    config = server.get("/v2/models/batched/config").json()
    assert (config["name"], config["max_batch_size"]) == ("batched", 4)
    assert config["input"][0]["dims"] == [2]
    assert server.get("/v2/models/batched").json()["inputs"][0]["shape"] == [-1, 2]


def test_max_batch_size_is_a_limit_on_one_request(client):
    assert client.infer("batched", np.ones((4, 2), np.float32)).shape == (4, 2)
    with refused(INVALID, "5", "4"):
        client.infer("batched", np.ones((5, 2), np.float32))


def test_a_max_batch_size_of_zero_turns_batching_off(server, client):
    assert client.infer("unbatched", np.ones((50, 2), np.float32)).shape == (50, 2)
    assert server.get("/v2/models/unbatched/config").json()["max_batch_size"] == 0
    assert server.total("rateio_model_max_batch", model="unbatched") <= 1


@pytest.mark.parametrize("model", FAULTY)
def test_a_config_that_disagrees_with_its_model_fails_alone(server, model):
    with refused(UNAVAILABLE, model, FAULTY[model][1]):
        Client(server, "binary").infer(model, ONE)


def test_external_weights_are_found_in_the_version_folder(client):
    assert (client.infer("external", floats([0, 1, 0, 0])) == models.WEIGHTS[1]).all()


def test_a_config_that_does_not_parse_is_reported_with_its_line(tmp_path):
    add(tmp_path, "good", None)
    add(tmp_path, "typo", 'name: "typo"\nmax_batch_size: four\n')
    result = rateio("check", "--model-repository", tmp_path)
    assert result.returncode != 0
    assert "typo/config.pbtxt:2" in result.stdout + result.stderr


def test_an_entry_under_models_adds_settings_to_its_namesake(tmp_path):
    add(tmp_path / "repository", "bare", None)
    config = write_config(tmp_path, repository="repository", models={"bare": {"max_batch": 3}})
    result = rateio("check", "--config", config, "--format", "json")
    assert result.returncode == 0
    (row,) = json.loads(result.stdout)
    assert (row["model"], int(row["version"]), row["max_batch"]) == ("bare", 10, 3)
