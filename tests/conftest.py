"""Servers and models that many tests share."""

import os
import shutil

import pytest

pytest.register_assert_rewrite("harness")

import smollm2  # noqa: E402
from harness import gguf_models, models  # noqa: E402
from harness.long_run import blocker  # noqa: E402
from harness.server import ONE_LANE, Server, write_config  # noqa: E402
from harness.triton import PROTOCOLS, Client  # noqa: E402

# Those need root, and are for `./run test --node`.
collect_ignore = ["node"]

# A proxy in the user's environment must not come between a test and its own server.
os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"]))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """An open server of small models, with one lane."""
    folder = tmp_path_factory.mktemp("server")
    served = models.save_all(
        folder,
        double=models.scale(2),
        pair=models.sum_and_difference(),
        vector=models.scale(2, shape=[4]),
        scalar=models.scale(2, shape=[]),
        volume=models.scale(2, shape=["rows", "height", "width"]),
        lookup=models.lookup(),
        centre=models.centre(),
        running_total=models.running_total(),
        positives=models.positives(),
        slow=models.slow(),
        **{name: models.identity(name) for name in models.TYPES},
    ) | blocker(folder)
    external = models.save(models.project(), folder / "external/model.onnx", "weights.bin")
    served["external"] = {"path": external}
    served["four_rows"] = {**served["double"], "max_batch": 4}
    served["short_queue"] = {**served["double"], "max_queue": 3}
    served["impatient"] = {**served["double"], "timeout": "20ms"}
    config = write_config(folder, devices=ONE_LANE, models=served)
    with Server(folder, "--config", config) as running:
        yield running


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Every server's cache. Only its real models are the user's, and are kept between runs."""
    folder = tmp_path_factory.mktemp("cache")
    for name in ["hub", "converted"]:
        kept = smollm2.cache_folder() / name
        kept.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(kept)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RATEIO_CACHE", str(folder))
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def chat_model(cache):
    """The file of a real chat model: SmolLM2-135M-Instruct, as Q8_0."""
    return smollm2.cached().resolve()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The file of a chat model that babbles. `gguf_models.llama` makes others."""
    return gguf_models.llama(tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The file of a BERT that gives 64 numbers a text, by mean pooling."""
    return gguf_models.bert(tmp_path_factory.mktemp("gguf") / "encoder.gguf")


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture(params=["binary", "grpc"])
def transport(request):
    """For a test in which the form of an HTTP body plays no part."""
    return request.param


@pytest.fixture
def client(server, protocol):
    return Client(server, protocol)


@pytest.fixture
def double(tmp_path):
    """A model file, for a test that starts its own server."""
    return models.save(models.scale(2), tmp_path / "double.onnx")
