"""deploy/, under promtool and under a real Prometheus that scrapes a real server."""

import json
import re
import shutil
import signal
import socket
import subprocess
from urllib.parse import urlencode

import pytest

from harness import models
from harness.certificates import issue
from harness.gateway import upstream
from harness.long_run import blocker, slow_body
from harness.plain_http import Connection, inputs, post, request, tensor
from harness.server import ONE_LANE, ROOT, Server, write_config
from harness.tenants import tenants
from harness.tools import installed_by, output_of
from harness.waiting import wait_until

RULES = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/rateio.json").read_text())
BODY = inputs(tensor([1]))
# What Grafana would put in.
VARIABLES = {
    "$job": "rateio",
    "$instance": ".*",
    "$tenant": "(search|ads)",
    "$model": ".*",
    "$__rate_interval": "5m",
    "$__range": "1h",
}
SELECTOR = re.compile(r"\b(?:up|rateio_\w+|\w+:rateio_[\w:]+)\b(?:\{[^}]*\})?")


def filled(query):
    return re.sub(r"\$[a-z_]+", lambda name: VARIABLES[name[0]], query)


class Pool:
    """A server with a little of everything wrong, and the Prometheus that watches it."""

    def __init__(self, server, port):
        self.server, self.port = server, port

    def api(self, path, **parameters):
        answer = request(self.port, "GET", f"/api/v1/{path}?{urlencode(parameters)}").json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def is_ready(self):
        try:
            return request(self.port, "GET", "/-/ready").status == 200
        except ConnectionError:
            return False

    def rules(self):
        return [rule for group in self.api("rules")["groups"] for rule in group["rules"]]

    def work(self):
        server = self.server
        with Connection(server.http) as holder:
            holder.send(post("blocker", slow_body(0.05), "Authorization: Bearer ads"))
            for model in ["late", "late", "late", "tried", "m1", "m2"]:
                assert server.infer(model, BODY, key="search").status == 200
            holder.read()
        server.infer("late", b"{}", key="search")
        server.infer("late", BODY, key="spent")
        ask = {"model": "chat", "prompt": "a", "max_tokens": 200, "n": 8, "ignore_eos": True}
        assert server.post("/v1/completions", json.dumps(ask), key="search").status == 200

    def wait_for_data(self, queries):
        """Keeps the server at work until each query has a number. Returns their labels."""
        found = {}

        def have_all():
            for query in set(queries) - set(found):
                result = self.api("query", query=query)["result"]
                if labels := [one["metric"] for one in result if one["value"][1] != "NaN"]:
                    found[query] = labels
            if set(found) == set(queries):
                return True
            self.work()
            return False

        try:
            wait_until(have_all, "data")
        except AssertionError as error:
            error.add_note(f"No data from {set(queries) - set(found)}")
            raise
        return found


@pytest.fixture(scope="module")
def pool(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("deploy")
    authority = issue(folder, "authority", authority=True)
    shutil.copy(authority.certificate, folder / "ca.pem")
    (folder / "metrics.key").write_text("scraper\n")
    served = blocker(folder) | models.save_all(
        folder,
        late=models.scale(2),
        tried=models.scale(3),
        m1=models.weighing(4, models.identity(), 1),
        m2=models.weighing(4, models.identity(), 2),
    )
    served["late"] |= {"slo": "1us", "overload": "queue"}
    # It has other inputs, and so is rolled back.
    served["tried"]["canary"] = {"path": models.save(models.lookup(), folder / "other.onnx")}
    served["chat"] = {"path": tiny_model, "context": 256, "load": "pinned"}
    deaf = socket.socket()
    deaf.bind(("127.0.0.1", 0))
    served["far"] = upstream("kserve", f"127.0.0.1:{deaf.getsockname()[1]}")
    for name in ["m1", "m2"]:
        served[name]["load"] = "on_demand"
    config = write_config(
        folder,
        state="state",
        devices={"cpu0": ONE_LANE["cpu0"] | {"price_per_hour": 10_000}},
        models=served,
        tenants=tenants(
            search={"quota": {"monthly_budget": 1_000_000, "memory": "7MiB"}},
            ads={},
            spent={"quota": {"monthly_budget": 0.01}},
        ),
        metrics_keys=["file:metrics.key"],
        tls=issue(folder, "server", authority).config | {"listeners": ["metrics"]},
    )
    with deaf, Server(folder, "--config", config) as server:
        server.infer("blocker", slow_body(0.02), key="spent")
        config.write_text("models: [")
        server.process.send_signal(signal.SIGHUP)

        sample = (RULES / "prometheus.yml").read_text().replace("15s", "200ms")
        scrape = folder / "prometheus.yml"
        scrape.write_text(sample.replace("localhost:8002", f"127.0.0.1:{server.metrics_port}"))
        shutil.copy(RULES / "rules.yml", folder)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = ["prometheus", "--log.level=warn", f"--web.listen-address=127.0.0.1:{port}"]
        with subprocess.Popen(command, cwd=folder) as prometheus:
            try:
                watched = Pool(server, port)
                wait_until(watched.is_ready, "Prometheus")
                wait_until(lambda: watched.api("query", query="up == 1")["result"], "a scrape")
                yield watched
            finally:
                prometheus.kill()


def test_promtool_passes_the_rules_and_their_cases():
    promtool = installed_by("promtool.sh")
    output_of(promtool, "check", "config", "--syntax-only", RULES / "prometheus.yml")
    output_of(promtool, "check", "rules", RULES / "rules.yml")
    output_of(promtool, "test", "rules", RULES / "rules_test.yml")


def test_each_alert_is_described_and_has_cases_that_fire_and_do_not():
    cases, page = (RULES / "rules_test.yml").read_text(), (ROOT / "docs/alerts.md").read_text()
    for alert in re.findall(r"- alert: (\w+)", (RULES / "rules.yml").read_text()):
        assert f"alertname: {alert}\n" in cases
        assert f"alertname: {alert}, exp_alerts: []" in cases
        assert f"`{alert}`" in page


def test_real_faults_raise_their_alerts(pool):
    wanted = {
        "RateioSloFastBurn": 'tenant="search", model="late"',
        "RateioSloSlowBurn": 'tenant="search", model="late"',
        "RateioBudgetSpent": 'tenant="spent", alertstate="firing"',
        "RateioCertificateExpiring": 'alertstate="firing"',
        "RateioReloadRefused": 'alertstate="pending"',
        "RateioUpstreamDown": 'alertstate="pending"',
        "RateioRolloutRolledBack": 'model="tried", version="2", alertstate="firing"',
    }
    pool.wait_for_data([f'ALERTS{{alertname="{name}", {rest}}}' for name, rest in wanted.items()])
    quiet = {rule["name"] for rule in pool.rules() if rule.get("state") == "inactive"}
    assert {"RateioDown", "RateioLedgerFailing", "RateioDeviceLost"} <= quiet


def test_every_query_has_data(pool):
    """An alert's own query is empty until it fires, so the series that it reads are asked for."""
    legends = {
        filled(target["expr"]): re.findall(r"{{(\w+)}}", target["legendFormat"])
        for panel in DASHBOARD["panels"]
        for target in panel.get("targets", [])
    }
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            legends.setdefault(filled(series), []).append(label)
    rules = [rule["query"] for rule in pool.rules()]
    # Some come and go, as a KV cache's cells do.
    read = SELECTOR.findall(" ".join([*rules, *legends]))
    queries = {*legends, *(f"last_over_time({series}[5m])" for series in read)}

    of_cards = {query for query in queries if "rateio_card_" in query}
    source = (ROOT / "src/telemetry/card_metrics.cc").read_text()
    for query in of_cards:
        pool.api("query", query=query)
        assert all(f'"{name}"' in source for name in re.findall(r"rateio_card_\w+", query))
    for query, found in pool.wait_for_data(queries - of_cards).items():
        assert set(legends.get(query, [])) <= set(found[0]), query
    assert {rule["health"] for rule in pool.rules()} == {"ok"}
