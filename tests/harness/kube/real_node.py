"""A real kubelet and containerd, with no registry. Only within scripts/private_node.sh."""

import hashlib
import io
import json
import os
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

from harness.kube.api import eventually
from harness.kube.control_plane import flags
from harness.kube.programs import Daemon, free_port, program
from harness.tools import installed_by
from harness.waiting import PATIENCE

NAME = "real-node"
IMAGE = "localhost/busybox:1"
KUBELET = Path("/var/lib/kubelet")
_RUNTIME = Path("/run/containerd/containerd.sock")

_CONTAINERD = """\
version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{image}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  stream_server_address = "127.0.0.1"
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{network}"
  conf_dir = "{network}"
"""


def _archive(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in dict(links).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return packed.getvalue()


def _image(name, layer, variables):
    """As `docker save` would write it."""
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Entrypoint": ["/bin/sleep", "3600"],
            "Env": [f"{key}={value}" for key, value in variables.items()],
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    texts = {"config.json": json.dumps(config), "manifest.json": json.dumps(manifest)}
    return _archive({"layer.tar": layer, **{file: text.encode() for file, text in texts.items()}})


class RealNode:
    """Its pods need `hostNetwork`. Those that outlast it end with the namespaces."""

    def __init__(self, plane, folder):
        self._api = plane.api
        self._folder = folder
        self._tools = installed_by("containerd.sh")
        with ExitStack() as stack:
            self._stack = stack
            self._start_containerd()
            self._start_kubelet(plane.kubeconfig)
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _ctr(self, *arguments, stdin=None):
        command = [self._tools / "ctr", "--address", _RUNTIME, "--namespace", "k8s.io", *arguments]
        done = subprocess.run(
            command, input=stdin, capture_output=True, timeout=PATIENCE, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def _start_containerd(self):
        # It reports no network as ready without one, though these pods never use it.
        network = self._folder / "network"
        network.mkdir()
        loopback = {"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]}
        (network / "lo.conflist").write_text(json.dumps(loopback))
        config = self._folder / "containerd.toml"
        config.write_text(_CONTAINERD.format(image=IMAGE, network=network))
        command = [self._tools / "containerd", "--config", config]
        env = {"PATH": f"{self._tools}:{os.environ['PATH']}"}
        containerd = self._stack.enter_context(Daemon(self._folder, "containerd", command, env))
        containerd.wait_for_log("successfully booted")
        files = {"bin/busybox": (self._tools / "busybox").read_bytes()}
        links = {f"bin/{name}": "busybox" for name in ["env", "ls", "sh", "sleep"]}
        # CUDA's images ask for every card like this.
        self.add_image(IMAGE, files, links, NVIDIA_VISIBLE_DEVICES="all")

    def add_image(self, name, files, links, **variables):
        """`files` has contents by path, and `links` targets."""
        self._ctr("images", "import", "-", stdin=_image(name, _archive(files, links), variables))

    def _start_kubelet(self, kubeconfig):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": free_port(),
            "healthzPort": 0,
            "containerRuntimeEndpoint": f"unix://{_RUNTIME}",
            "cgroupDriver": "cgroupfs",
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "volumePluginDir": str(self._folder / "volume-plugins"),
            "podLogsDir": str(self._folder / "pods"),
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
            "nodeStatusUpdateFrequency": "250ms",
            # The default is 10 s.
            "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
            "featureGates": {"KubeletCrashLoopBackOffMax": True},
        }
        (self._folder / "kubelet.json").write_text(json.dumps(config))
        options = flags(
            config="kubelet.json",
            kubeconfig=kubeconfig,
            hostname_override=NAME,
            node_ip="127.0.0.1",
        )
        self.kubelet = self._stack.enter_context(
            Daemon(self._folder, "kubelet", [program("kubelet"), *options])
        )

    def restart_kubelet(self):
        """As after a crash."""
        self.kubelet.kill()
        self.kubelet.start()

    def get(self):
        """Its Node, or None before it has one."""
        assert self.kubelet.is_running, self.kubelet.log[-4000:]
        return self._api.get("nodes", NAME)

    def wait_until_ready(self):
        def is_ready():
            node = self.get()
            # It is a controller that lifts the taint of a new node.
            return node and not node["spec"].get("taints")

        eventually(is_ready, "the node to be ready")

    def wait_for_slots(self, count):
        def has_them():
            return self.get()["status"]["allocatable"].get("rateio.dev/gpu", "0") == str(count)

        eventually(has_them, f"the kubelet to report {count} slots")

    def output(self, pod, container="main", restart=0):
        """The lines that it has printed so far."""
        name = "{namespace}_{name}_{uid}".format(**pod["metadata"])
        log = self._folder / "pods" / name / container / f"{restart}.log"
        lines = log.read_text().splitlines() if log.exists() else []
        # Each starts with its time, its stream and a flag.
        return [line.split(" ", 3)[3] for line in lines]

    def pid(self, pod, container="main"):
        """On the node, of the container that the pod's status names. None unless it runs."""
        (status,) = [s for s in pod["status"]["containerStatuses"] if s["name"] == container]
        task = status["containerID"].removeprefix("containerd://")
        rows = [line.split() for line in self._ctr("tasks", "list").splitlines()]
        return next((int(pid) for name, pid, is_ in rows if (name, is_) == (task, "RUNNING")), None)
