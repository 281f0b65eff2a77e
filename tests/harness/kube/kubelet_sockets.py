"""A kubelet as a device plugin meets it: registration, the calls to the plugin, and pod resources.

It runs no container. Its messages are encoded here, apart from the product's .proto file.
"""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc

from harness.waiting import PATIENCE, wait_until

RESOURCE = "rateio.dev/gpu"


def _varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])


def _field(number, *values):
    """Of strings or of encoded messages."""
    values = [value.encode() if isinstance(value, str) else value for value in values]
    return b"".join(_varint(number << 3 | 2) + _varint(len(value)) + value for value in values)


def _values(message, number):
    """A field's values, each bytes or an integer."""
    at = 0

    def varint():
        nonlocal at
        at += 1
        byte = message[at - 1]
        return byte & 0x7F | varint() << 7 if byte & 0x80 else byte

    found = []
    while at < len(message):
        tag, value = varint(), varint()
        if tag & 7 == 2:
            value, at = message[at : at + value], at + value
        if tag >> 3 == number:
            found.append(value)
    return found


def _text(message, number):
    return b"".join(_values(message, number)).decode()


def _devices(resource, ids):
    # As the kubelet does, each device apart.
    return [_field(1, resource) + _field(2, each) for each in ids]


def _serve(socket, service, handlers):
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server


@contextmanager
def other_plugin(kubelet, resource, ids):
    """Offers these devices to the real kubelet whose folder that is."""
    ended = threading.Event()

    def watch(*_):
        yield _field(1, *(_field(1, each) + _field(2, "Healthy") for each in ids))
        ended.wait()

    handlers = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(watch),
    }
    server = _serve(kubelet / "device-plugins/other.sock", "v1beta1.DevicePlugin", handlers)
    options = [("grpc.default_authority", "localhost")]
    try:
        with grpc.insecure_channel(
            f"unix:{kubelet}/device-plugins/kubelet.sock", options
        ) as channel:
            request = _field(1, "v1beta1") + _field(2, "other.sock") + _field(3, resource)
            channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=PATIENCE)
        yield
    finally:
        ended.set()
        server.stop(0).wait()


class StartError(Exception):
    """The plugin's reason for keeping a container from starting."""


@dataclass
class Container:
    """What Allocate answered."""

    namespace: str
    pod: str
    name: str
    resource: str
    slots: list
    env: dict
    # The node's paths, by the container's.
    mounts: dict
    cdi_devices: list

    def source(self, path):
        """The node's folder that a runtime would now mount at `path`, or None. Like a runtime, it
        follows links at both ends of a mount, and raises OSError where it could not start."""
        placed = {}
        for inside, outside in sorted(self.mounts.items()):
            parent, _, name = inside.rpartition("/")
            link = placed[parent] / name if parent in placed else None
            target = str(link.readlink()) if link and link.is_symlink() else inside
            placed[target] = outside.resolve(strict=True)
        return placed.get(path)


class FakeKubelet:
    """Serves under `folder`, whose path must be short enough for a socket's."""

    def __init__(self, folder, start=True):
        self.folder = Path(folder)
        self.plugins = self.folder / "device-plugins"
        # The resource of each, in order.
        self.registrations = []
        # Healthy devices by resource. A test may add another plugin's.
        self.devices = {}
        # That many calls for pod resources are refused for their rate.
        self.throttled = 0
        self._containers = []
        self._channels = {}
        self._servers = []
        self._lock = threading.Lock()
        if start:
            self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, clear=True):
        """A kubelet removes every plugin's socket as it starts."""
        for name in ["device-plugins", "pod-resources"]:
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        for socket in self.plugins.glob("*.sock") if clear else []:
            socket.unlink()
        lister = {"List": self._list, "GetAllocatableResources": self._allocatable}
        self._serve("pod-resources", "v1.PodResourcesLister", lister)
        self._serve("device-plugins", "v1beta1.Registration", {"Register": self._register})

    def stop(self):
        while self._servers:
            self._servers.pop().stop(0).wait()
        self.hang_up()

    def restart(self, clear=True):
        """Containers keep their devices, as they do through the kubelet's checkpoint."""
        self.stop()
        self.start(clear)

    def hang_up(self):
        """Forgets its plugins."""
        for resource in list(self._channels):
            self._channels.pop(resource).close()
            self.devices.pop(resource, None)

    def wait_for_slots(self, count=None):
        """Until the plugin offers that many, or any. Returns them."""

        def offered():
            slots = self.devices.get(RESOURCE, [])
            return slots if count in (None, len(slots)) else None

        return wait_until(offered, f"the plugin to offer {count or 'its'} slots")

    def admit(self, namespace, pod, container="main", cards=1, *, slots=None, ends=False):
        """Calls Allocate for free slots, or for `slots`. An init container that `ends` is not
        listed, and its slots are for the test to pass on to the next container."""
        with self._lock:
            taken = {slot for each, _ in self._containers for slot in each.slots}
            slots = slots or [slot for slot in self.wait_for_slots() if slot not in taken][:cards]
            (answer,) = _values(self.call("Allocate", _field(1, _field(1, *slots))), 1)
            env = {_text(each, 1): _text(each, 2) for each in _values(answer, 1)}
            mounts = {_text(each, 1): Path(_text(each, 2)) for each in _values(answer, 2)}
            cdi = [_text(each, 1) for each in _values(answer, 5)]
            made = Container(namespace, pod, container, RESOURCE, slots, env, mounts, cdi)
            self._containers.append((made, not ends))
        return made

    def hold(self, namespace, pod, container, resource, devices):
        """Lists a container with another plugin's devices."""
        made = Container(namespace, pod, container, resource, list(devices), {}, {}, [])
        self._containers.append((made, True))

    def pre_start(self, container):
        """Returns the container, or raises StartError."""
        try:
            self.call("PreStartContainer", _field(1, *container.slots))
        except grpc.RpcError as error:
            raise StartError(error.details()) from None
        return container

    def run(self, *where, **options):
        """admit(), and then pre_start()."""
        return self.pre_start(self.admit(*where, **options))

    def remove(self, namespace, pod):
        """Frees its slots."""
        with self._lock:
            self._containers = [
                (each, is_listed)
                for each, is_listed in self._containers
                if (each.namespace, each.pod) != (namespace, pod)
            ]

    def call(self, method, message=b""):
        call = self._channels[RESOURCE].unary_unary(f"/v1beta1.DevicePlugin/{method}")
        return call(message, timeout=PATIENCE)

    def _serve(self, folder, service, methods):
        handlers = {name: grpc.unary_unary_rpc_method_handler(on) for name, on in methods.items()}
        self._servers.append(_serve(self.folder / folder / "kubelet.sock", service, handlers))

    def _register(self, request, _):
        assert _text(request, 1) == "v1beta1"
        resource = _text(request, 3)
        channel = grpc.insecure_channel(
            f"unix:{self.plugins / _text(request, 2)}", [("grpc.use_local_subchannel_pool", 1)]
        )
        options = channel.unary_unary("/v1beta1.DevicePlugin/GetDevicePluginOptions")
        assert _values(options(b"", timeout=PATIENCE), 1) == [1], "it must ask for PreStart"
        self._channels[resource] = channel
        self.registrations.append(resource)
        watch = functools.partial(self._watch, resource, channel)
        threading.Thread(target=watch, daemon=True).start()
        return b""

    def _watch(self, resource, channel):
        with suppress(grpc.RpcError, ValueError):
            for offer in channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b""):
                healthy = [each for each in _values(offer, 1) if _text(each, 2) == "Healthy"]
                self.devices[resource] = [_text(each, 1) for each in healthy]
        if self._channels.get(resource) is channel:
            self.devices.pop(resource, None)

    def _limit_rate(self, context):
        if self.throttled > 0:
            self.throttled -= 1
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")

    def _list(self, _, context):
        self._limit_rate(context)
        pods = {}
        for each, is_listed in list(self._containers):
            if is_listed:
                listed = _field(1, each.name) + _field(2, *_devices(each.resource, each.slots))
                pods.setdefault((each.namespace, each.pod), []).append(listed)
        return b"".join(
            _field(1, _field(1, pod) + _field(2, namespace) + _field(3, *containers))
            for (namespace, pod), containers in pods.items()
        )

    def _allocatable(self, _, context):
        self._limit_rate(context)
        return b"".join(_field(1, *_devices(*offer)) for offer in list(self.devices.items()))
