"""The one control plane that the tests of this folder share."""

import shutil

import pytest

from harness.kube.cluster import Cluster
from harness.kube.control_plane import ControlPlane
from harness.kube.stand_ins import Agent, Kubelet


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control-plane")
    with ControlPlane(folder) as running:
        yield running
    shutil.rmtree(folder / "etcd")


@pytest.fixture(scope="package")
def stand_ins(plane):
    with Kubelet(plane.api) as kubelet, Agent(plane.api) as agent:
        yield kubelet, agent


@pytest.fixture
def cluster(plane, stand_ins):
    """With no nodes, no tenants and no pods."""
    with Cluster(plane, *stand_ins) as empty:
        yield empty
