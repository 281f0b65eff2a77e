"""Runs a pod's containers as plain processes, with its volumes as folders."""

import base64
import itertools
import os
import re

from harness.kube.programs import Daemon, program
from harness.server import Server


class LocalPod:
    """Each mount path, wherever it is written, gets `root` before it."""

    def __init__(self, api, namespace, spec, root):
        self.root = root
        self._api, self._namespace, self._spec = api, namespace, spec
        self._containers = {
            c["name"]: c for c in spec.get("initContainers", []) + spec["containers"]
        }
        self._mounts = {
            mount["name"]: mount["mountPath"]
            for container in self._containers.values()
            for mount in container["volumeMounts"]
            if mount["mountPath"] != "/tmp"
        }
        self._versions = itertools.count()
        for path in self._mounts.values():
            self.path(path).mkdir(parents=True, exist_ok=True)
        self.project()

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def _moved(self, text):
        paths = "|".join(map(re.escape, self._mounts.values()))
        return re.sub(rf"(?<![\w/])({paths})(?![\w-])", rf"{self.root}\1", text)

    def _secret(self, name):
        data = self._api.get("secrets", name, self._namespace)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def project(self):
        """Brings ConfigMaps and Secrets up to date as the kubelet does, by swapping one link."""
        for volume in self._spec["volumes"]:
            if "configMap" in volume:
                name = volume["configMap"]["name"]
                files = self._api.get("configmaps", name, self._namespace)["data"]
            elif "secret" in volume:
                files = self._secret(volume["secret"]["secretName"])
            else:
                continue
            folder = self.path(self._mounts[volume["name"]])
            version = folder / f"..{next(self._versions)}"
            version.mkdir()
            for name, text in files.items():
                (version / name).write_text(self._moved(text))
                if not (folder / name).is_symlink():
                    (folder / name).symlink_to(f"..data/{name}")
            (folder / "..data_tmp").symlink_to(version.name)
            (folder / "..data_tmp").replace(folder / "..data")

    def start(self, name):
        container = self._containers[name]
        env = {"PATH": f"{os.environ['PATH']}:{program('rclone').parent}"}
        for source in container.get("envFrom", []):
            env |= self._secret(source["secretRef"]["name"])
        env |= {each["name"]: each.get("value", "") for each in container.get("env", [])}
        command = map(self._moved, container["command"] + container["args"])
        return Daemon(self.root, name, command, env)

    def serve(self):
        """The container of `rateio serve`, on free ports of the loopback interface."""
        container = self._containers["rateio"]
        words = [self._moved(word).replace("0.0.0.0", "127.0.0.1") for word in container["args"]]
        assert [*container["command"], words[0]] == ["rateio", "serve"]
        return Server(self.root, *words[1:])
