"""A fresh control plane with the trace's nodes, for one turn of one scheduler."""

import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from process import BUILD, BenchError, cpu_seconds, output_of

sys.path.append(str(BUILD.parent.parent / "tests"))

from harness.kube import objects
from harness.kube.api import ApiError, Watch
from harness.kube.cluster import add_namespace, add_node
from harness.kube.control_plane import ControlPlane
from harness.kube.install import Release, Replica
from harness.kube.programs import Daemon, program

Row = dict[str, str]
Manifest = dict[str, Any]

NAMESPACE = "trace"
# What the stock scheduler counts, which can only be whole cards.
WHOLE_CARDS = "example.com/gpu"
# The trace gives no sizes, and none of its pods asks for one.
CARD_MIB = 16_000
CREATORS = 16
# With no binding for so long, no more will come.
QUIET_SECONDS = 10


def kubernetes_version() -> str:
    return output_of([program("kube-apiserver"), "--version"], 60).strip()


def _node(row: Row) -> Manifest:
    cards = [objects.card(CARD_MIB, row["model"])] * int(row["gpu"])
    host = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", "pods": 110}
    node: Manifest = objects.node(row["sn"], cards, **host)
    node["status"]["allocatable"][WHOLE_CARDS] = row["gpu"]
    return node


def _pod(row: Row, limits: dict[str, str], **spec: str) -> Manifest:
    pod: Manifest = objects.pod(NAMESPACE, row["name"], limits, **spec)
    host = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    pod["spec"]["containers"][0]["resources"]["requests"] = host
    return pod


def stock_pod(row: Row) -> Manifest:
    return _pod(row, {WHOLE_CARDS: row["num_gpu"]} if int(row["num_gpu"]) else {})


def rateio_pod(row: Row) -> Manifest:
    if not int(row["num_gpu"]):
        return _pod(row, {}, schedulerName="rateio")
    percent = math.ceil(int(row["gpu_milli"]) / 10)
    return _pod(row, objects.gpu(row["num_gpu"], compute=percent % 100))


class Stage:
    def __init__(self, stack: ExitStack, folder: Path, nodes: Sequence[Row]) -> None:
        self._stack = stack
        self._folder = folder
        self._plane = stack.enter_context(ControlPlane(folder, controllers=None, scheduler=False))
        self.api = self._plane.api
        self._daemons = {"etcd": self._plane.etcd, "API server": self._plane.api_server}
        add_namespace(self.api, NAMESPACE)
        with ThreadPoolExecutor(CREATORS) as threads:
            list(threads.map(lambda row: add_node(self.api, _node(row)), nodes))
        # By name: when each pod was seen to be bound.
        self.bound: dict[str, float] = {}
        stack.enter_context(Watch(self.api, "pods", self._note, fieldSelector="spec.nodeName!="))

    def _note(self, pod: Manifest, _is_gone: bool) -> None:
        self.bound.setdefault(pod["metadata"]["name"], time.monotonic())

    def start_stock(self, rate: int) -> None:
        """Returns once it leads, which is after it has read the cluster."""
        client = {"kubeconfig": str(self._plane.kubeconfig), "qps": rate, "burst": 2 * rate}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": client,
        }
        (self._folder / "stock.json").write_text(json.dumps(config))
        command = [program("kube-scheduler"), "--config=stock.json", "--secure-port=0"]
        daemon = self._stack.enter_context(Daemon(self._folder, "stock", command))
        self._daemons["kube-scheduler"] = daemon
        daemon.wait_for_log("successfully acquired lease")

    def install_rateio(self, rate: int, **config: str) -> Any:
        """Returns a replica whose webhook is ready, and whose kube-scheduler has yet to start."""
        values = {"apiQps": rate, "apiBurst": 2 * rate, "config": config}
        replica = Replica(Release(self._plane), self._folder, is_whole=False, **values)
        self._stack.enter_context(replica).wait_until_admitting(NAMESPACE)
        self._daemons |= {"kube-scheduler": replica.kube_scheduler, "rateio": replica.rateio}
        return replica

    def cpu_seconds(self) -> dict[str, float]:
        """Of each program so far."""
        used = {name: cpu_seconds(each.process.pid) for name, each in self._daemons.items()}
        return used | {"the load": time.process_time()}

    def create(self, pods: Sequence[Manifest], creators: int = CREATORS) -> None:
        with ThreadPoolExecutor(creators) as threads:
            for _ in threads.map(self.api.create, pods):
                pass

    def wait_for_bindings(self, most: int) -> None:
        """Until there are that many, or they have stopped."""
        begun = time.monotonic()
        while len(self.bound) < most:
            if time.monotonic() > max([begun, *self.bound.copy().values()]) + QUIET_SECONDS:
                return
            time.sleep(0.2)


@contextmanager
def open_stage(scratch: Path, nodes: Sequence[Row]) -> Iterator[Stage]:
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
            yield Stage(stack, Path(folder), nodes)
    except (ApiError, AssertionError) as error:
        raise BenchError(f"Kubernetes: {error}") from error
