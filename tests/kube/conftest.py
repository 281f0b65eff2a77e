"""The one control plane that the tests of this folder share."""

import shutil

import pytest

from harness.kube.audit import Audit
from harness.kube.cluster import Cluster
from harness.kube.control_plane import ControlPlane
from harness.kube.install import Release, Replica
from harness.kube.scene import Scene
from harness.kube.stand_ins import Agent, Kubelet

RULES = {"min_run": "1s"}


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


@pytest.fixture(scope="package")
def release(plane):
    """The chart, installed. Its webhook is up or down as the last `scheduler` was left."""
    return Release(plane)


@pytest.fixture(scope="package")
def shared_replica(release, tmp_path_factory):
    with Replica(release, tmp_path_factory.mktemp("replica"), config=RULES) as replica:
        yield replica


@pytest.fixture
def scheduler(shared_replica, cluster):
    """A replica that leads. A test may kill it, or restart it with other rules."""
    replica = shared_replica
    if not replica.rateio.is_running or replica.values["config"] != RULES:
        replica.restart(**RULES)
    if not replica.kube_scheduler.is_running:
        replica.kube_scheduler.start()
    replica.wait_until_leading()
    replica.wait_until_admitting(cluster.namespace("lab"))
    earlier = replica.rateio.log
    yield replica
    # Shown only for a test that failed.
    print(replica.rateio.log.removeprefix(earlier))


@pytest.fixture
def scene(cluster, scheduler):
    """It fails the test if a card is ever overcommitted."""
    with Audit(cluster.api) as audit:
        yield Scene(cluster, scheduler, audit)
