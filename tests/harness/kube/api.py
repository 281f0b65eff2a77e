"""Kubernetes' API as JSON over HTTP, which is quicker than a kubectl for each call."""

import http.client
import json
import select
import socket
import threading
import time
from contextlib import closing, suppress
from urllib.parse import urlencode

from harness.waiting import PATIENCE

_GROUPS = {
    "api/v1": "configmaps events limitranges namespaces nodes pods resourcequotas secrets "
    "serviceaccounts services",
    "apis/admissionregistration.k8s.io/v1": "mutatingwebhookconfigurations "
    "validatingadmissionpolicies validatingwebhookconfigurations",
    "apis/apps/v1": "daemonsets deployments replicasets statefulsets",
    "apis/batch/v1": "jobs",
    "apis/coordination.k8s.io/v1": "leases",
    "apis/policy/v1": "poddisruptionbudgets",
    "apis/rateio.dev/v1alpha1": "tenants",
    "apis/rbac.authorization.k8s.io/v1": "clusterrolebindings clusterroles rolebindings roles",
    "apis/scheduling.k8s.io/v1": "priorityclasses",
}
_GROUP_OF = {plural: group for group, plurals in _GROUPS.items() for plural in plurals.split()}
UNREACHABLE = (OSError, http.client.HTTPException)


def path(plural, name=None, namespace=None):
    """A name may go on to a subresource: "a/status"."""
    parts = [_GROUP_OF[plural], namespace and f"namespaces/{namespace}", plural, name]
    return "/" + "/".join(filter(None, parts))


def _plural(kind):
    kind = kind.lower()
    return kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind[-1] == "s" else "s")


def path_of(item):
    metadata = item["metadata"]
    return path(_plural(item["kind"]), metadata["name"], metadata.get("namespace"))


def eventually(condition, what, seconds=PATIENCE):
    """Like `wait_until`, at a pace that leaves the API server time for other work."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.04)
    return value


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class Api:
    """Safe from any thread. A refusal raises ApiError."""

    def __init__(self, port, trust, token):
        self._port = port
        self._trust = trust
        self.headers = {"Authorization": f"Bearer {token}"}
        self._idle = []
        self._own = threading.local()

    def connect(self):
        return http.client.HTTPSConnection(
            "127.0.0.1", self._port, timeout=PATIENCE, context=self._trust
        )

    def _connection(self):
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                # An idle one has something to read only once the server has closed it.
                if connection.sock and not select.select([connection.sock], [], [], 0)[0]:
                    return connection
                connection.close()
        return self.connect()

    def close(self):
        while self._idle:
            self._idle.pop().close()

    @property
    def warnings(self):
        """The Warning headers of this thread's last call."""
        return self._own.warnings

    def call(self, method, where, body=None, content_type="application/json", **query):
        connection = self._connection()
        try:
            connection.request(
                method,
                f"{where}?{urlencode(query)}" if query else where,
                None if body is None else json.dumps(body).encode(),
                {**self.headers, "Content-Type": content_type},
            )
            reply = connection.getresponse()
            text = reply.read().decode()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        self._own.warnings = reply.headers.get_all("Warning", [])
        is_json = reply.headers.get_content_type() == "application/json"
        if reply.status >= 300:
            raise ApiError(reply.status, json.loads(text)["message"] if is_json else text)
        return json.loads(text) if is_json else text

    def get(self, plural, name, namespace=None):
        """None if there is no such object."""
        try:
            return self.call("GET", path(plural, name, namespace))
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    def list(self, plural, namespace=None, **query):
        return self.call("GET", path(plural, None, namespace), **query)["items"]

    def create(self, item, **query):
        where = path(_plural(item["kind"]), None, item["metadata"].get("namespace"))
        return self.call("POST", where, item, **query)

    def apply(self, item):
        """Creates it, or makes it so."""
        kind = "application/apply-patch+yaml"
        return self.call("PATCH", path_of(item), item, kind, fieldManager="tests", force="true")

    def patch(self, plural, name, namespace=None, **change):
        """A merge patch: `patch("nodes", "a", spec={"unschedulable": True})`."""
        where = path(plural, name, namespace)
        return self.call("PATCH", where, change, "application/merge-patch+json")

    def delete(self, plural, name=None, namespace=None, **options):
        """With no name, all of them. What is missing is no error."""
        try:
            self.call("DELETE", path(plural, name, namespace), options or None)
        except ApiError as error:
            if error.status != 404:
                raise


class Watch:
    """Calls `on_change(item, is_gone)` from its own thread for every object and every change, in
    order, through restarts of the API server. If that raises ApiError, it starts over."""

    def __init__(self, api, plural, on_change, **query):
        self._api = api
        self._query = query
        self._path = path(plural)
        self._on_change = on_change
        self._known = {}
        self._socket = None
        self._closed = threading.Event()
        self._listed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        assert self._listed.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._closed.set()
        while self._thread.is_alive():
            with suppress(OSError, TypeError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
            self._thread.join(0.01)

    def _tell(self, item, is_gone):
        self._known[item["metadata"]["uid"]] = item
        if is_gone:
            del self._known[item["metadata"]["uid"]]
        self._on_change(item, is_gone)

    def _list(self):
        listed = self._api.call("GET", self._path, **self._query)
        for uid in self._known.keys() - {item["metadata"]["uid"] for item in listed["items"]}:
            self._tell(self._known[uid], True)
        for item in listed["items"]:
            self._tell(item, False)
        self._listed.set()
        return listed["metadata"]["resourceVersion"]

    def _follow(self, version):
        with closing(self._api.connect()) as connection:
            query = urlencode({**self._query, "watch": "true", "resourceVersion": version})
            connection.request("GET", f"{self._path}?{query}", headers=self._api.headers)
            self._socket = connection.sock
            for line in connection.getresponse():
                event = json.loads(line)
                if event.get("type", "ERROR") == "ERROR":
                    return
                self._tell(event["object"], event["type"] == "DELETED")

    def _run(self):
        while not self._closed.is_set():
            with suppress(ApiError, json.JSONDecodeError, *UNREACHABLE):
                self._follow(self._list())
            self._closed.wait(0.05)
