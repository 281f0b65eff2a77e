"""examples/ensemble gives the same answers on a real Triton and on Rateio."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness.server import ROOT, Server
from harness.tools import output_of
from harness.triton import PROTOCOLS, Client
from harness.triton_server import TritonServer

TEXTS = [
    "Hello",
    "",
    "A team should be able to bring its whole service.",
    "Não há maçãs; überhaupt keine Äpfel 🍎",
    "多个团队共享一张显卡",
    "far too long " * 120,
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    output_of(sys.executable, ROOT / "bench/ensemble_repository.py", folder)
    with (
        Server(folder, "--config", folder / "rateio/rateio.yaml", ready=False) as ours,
        TritonServer(folder, folder / "triton", "--disable-auto-complete-config") as theirs,
    ):
        ours.wait_until_ready()
        yield ours, theirs


def embed(server, protocol, *texts):
    rows = np.array([[text] for text in texts], object)
    return Client(server, protocol).infer("embed", {"text": rows}, "embedding")


def test_the_answers_are_tritons_alone_together_and_at_once(servers):
    ours, theirs = servers
    expected = np.concatenate([embed(theirs, "grpc", text) for text in TEXTS])
    assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-5)
    for protocol in PROTOCOLS:
        assert_allclose(embed(ours, protocol, *TEXTS[:5]), expected[:5], atol=1e-5)
    with ThreadPoolExecutor(12) as threads:
        answers = list(threads.map(lambda text: embed(ours, "grpc", text), TEXTS * 2))
    assert_allclose(np.concatenate(answers), np.tile(expected, (2, 1)), atol=1e-5)


def test_it_is_described_and_counted_as_by_triton(servers):
    def seen(server):
        def counts():
            every = server.get("/v2/models/stats").json()["model_stats"]
            fields = ["inference_count", "execution_count"]
            return {each["name"]: np.array([each[field] for field in fields]) for each in every}

        before = counts()
        embed(server, "grpc", *TEXTS[:3])
        server.wait_until(lambda: all(counts()["embed"] > before["embed"]), "its statistics")
        config = Client(server, "grpc").call("get_model_config", "embed")["config"]
        return (
            server.get("/v2/models/embed").json(),
            {key: config.get(key) for key in ["platform", "backend", "input", "output"]},
            config["ensemble_scheduling"],
            {name: list(after - before[name]) for name, after in counts().items()},
        )

    ours, theirs = map(seen, servers)
    assert ours == theirs
