"""A real Prometheus, with a made-up past if it is given one."""

import json
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from harness.kube.programs import Daemon, free_port
from harness.tools import installed_by, output_of
from harness.waiting import PATIENCE


def backfill(folder, series):
    """Each of `series` is a name, its labels, and its (time, value) pairs."""
    lines = defaultdict(list)
    for name, labels, samples in series:
        text = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
        lines[name] += [f"{name}{{{text}}} {value} {time}\n" for time, value in samples]
    file = folder / "past.txt"
    file.write_text("".join(line for family in lines.values() for line in family) + "# EOF\n")
    output_of(
        installed_by("promtool.sh"),
        "tsdb",
        "create-blocks-from",
        "openmetrics",
        file,
        folder / "data",
    )


class Prometheus(Daemon):
    """`trust` is for one that has TLS, and `headers` for one that wants a password."""

    def __init__(self, folder, *flags, config=None, prefix="", trust=None, headers=None):
        (folder / "prometheus.yml").write_text(json.dumps(config or {}))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if trust else 'http'}://{address}{prefix}"
        self._trust, self._headers = trust, headers or {}
        own = [f"--web.listen-address={address}", f"--web.external-url={self.url}"]
        super().__init__(folder, "prometheus", ["prometheus", *own, *flags])
        try:
            self.wait_until(self._is_ready, "Prometheus")
        except BaseException:
            self.kill()
            raise

    def _get(self, path):
        ask = Request(self.url + path, headers=self._headers)
        with urlopen(ask, timeout=PATIENCE, context=self._trust) as reply:
            return reply.read()

    def _is_ready(self):
        with suppress(OSError):
            return self._get("/-/ready")

    def values(self, query):
        answer = json.loads(self._get("/api/v1/query?" + urlencode({"query": query})))
        return [float(one["value"][1]) for one in answer["data"]["result"]]
