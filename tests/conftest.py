"""Servers that many tests share."""

import os
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import models  # noqa: E402
from harness.long_run import blocker  # noqa: E402
from harness.server import ONE_LANE, Server, write_config  # noqa: E402
from harness.triton import PROTOCOLS, Client  # noqa: E402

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
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    hub = Path(os.environ.get("RATEIO_CACHE") or base / "rateio").absolute() / "hub"
    hub.mkdir(parents=True, exist_ok=True)
    folder = tmp_path_factory.mktemp("cache")
    (folder / "hub").symlink_to(hub)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RATEIO_CACHE", str(folder))
        yield folder
    shutil.rmtree(folder)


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
