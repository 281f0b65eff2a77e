"""`rateio load` against the real server."""

import json
import os
import socket
from html.parser import HTMLParser

import pytest

from harness import models
from harness.server import ROOT, Server, rateio, write_config

BRIEF = ["--duration", "300ms", "--warmup", "0"]
STEADY = ["--rate", "100", "--arrivals", "constant", *BRIEF]
KEYS = {"SEARCH_KEY": "search-51c0d7", "RESEARCH_KEY": "research-9ae3b2"}


def load(*arguments, status=0, **options):
    done = rateio("load", *arguments, "--format", "json", **options)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def url_of(server, scheme):
    return f"{scheme}://127.0.0.1:{server.grpc if scheme == 'grpc' else server.http}"


@pytest.fixture(params=["http", "grpc"])
def scheme(request):
    return request.param


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    config = write_config(
        folder,
        tenants={name: {"keys": [f"env:{name.upper()}_KEY"]} for name in ["search", "research"]},
        models=models.save_all(folder, embed=models.identity("INT64")),
    )
    with Server(folder, "--config", config, env=os.environ | KEYS) as running:
        yield running


@pytest.mark.parametrize("protocol", ["binary", "json", "grpc"])
def test_inputs_of_every_type_are_generated_from_the_metadata(server, tmp_path, protocol):
    names = [*models.TYPES, "pair", "vector", "volume", "lookup"]
    keys = {"rate": 20, "arrivals": "constant", "encoding": protocol.replace("grpc", "binary")}
    file = write_config(tmp_path, streams={name: {"model": name, **keys} for name in names})
    url = url_of(server, "grpc" if protocol == "grpc" else "http")
    streams = load(file, "--url", url, *BRIEF)["runs"][0]["streams"]
    assert {each["name"]: each["outcomes"]["on_time"] for each in streams} == dict.fromkeys(
        names, 6
    )


def test_requests_larger_than_a_sockets_buffer_get_through(server, scheme):
    size = ["--rows", 4, "--length", 500_000, "--concurrency", 2]
    report = load("--url", url_of(server, scheme), "--model", "double", *size, *BRIEF)
    stream = report["runs"][0]["streams"][0]
    assert stream["outcomes"]["on_time"] == stream["requests"] >= 2


def test_each_stream_is_counted_by_the_server_under_its_own_tenant(keyed, tmp_path, scheme):
    streams = {
        "search": {"key": "env:SEARCH_KEY", "slo": "20s", "rate": 200, "length": "4..20"},
        "research": {"key": "env:RESEARCH_KEY", "concurrency": 2, "parameters": {"class": "batch"}},
    }
    file = write_config(
        tmp_path,
        url=url_of(keyed, scheme),
        price_per_hour=3.6,
        streams={name: {"model": "embed", **keys} for name, keys in streams.items()},
    )
    before = {name: keyed.outcomes("ok", tenant=name) for name in streams}
    results = load(file, *BRIEF, env=os.environ | KEYS)["runs"][0]["streams"]
    for stream in results:
        trial_requests = keyed.outcomes("ok", tenant=stream["name"]) - before[stream["name"]]
        trial_requests -= stream["requests"]
        assert stream["attainment"] == 1
        assert 0 <= trial_requests <= 5
    spent = sum(each["cost_per_million_requests"] / 1e6 * each["goodput"] for each in results)
    assert spent == pytest.approx(3.6 / 3600)


def test_a_missed_slo_exits_1_and_the_table_says_so(server):
    done = rateio(
        "load", "--url", url_of(server, "http"), "--model", "double", "--slo", "1us", *STEADY
    )
    assert done.returncode == 1
    header, row = done.stdout.splitlines()[:2]
    assert header.split()[-5:] == ["p50", "p95", "p99", "SLO", "attainment"]
    assert row.split()[:2] + row.split()[-1:] == ["double", "100", "0.00%"]
    assert "FAILED: double missed its SLO" in done.stdout


def test_the_timeout_parameter_reaches_the_server(server, scheme):
    work = ["--value", f"x={models.work(0.05)[0]}", "--parameter", "timeout=1ms", "--slo", "1ms"]
    report = load("--url", url_of(server, scheme), "--model", "slow", *work, *STEADY, status=1)
    stream = report["runs"][0]["streams"][0]
    assert stream["outcomes"]["timeout"] + stream["outcomes"]["shed"] > 0


def test_a_call_that_is_given_up_is_cancelled_at_the_server(server, scheme):
    work = ["--value", f"x={models.work(0.3)[0]}", "--timeout", "50ms", "--slo", "50ms"]
    report = load("--url", url_of(server, scheme), "--model", "slow", *work, *STEADY, status=1)
    assert report["runs"][0]["streams"][0]["outcomes"]["timeout"] == 30
    server.wait_for_in_flight(0)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--model", "embd", "--key", "env:SEARCH_KEY"], 1, 'unknown model "embd"'),
        (["--model", "embed", "--version", "9", "--key", "env:SEARCH_KEY"], 1, "version"),
        (["--model", "embed", "--key", "env:WRONG_KEY"], 1, "key"),
        (["--model", "embed", "--key", "env:SEARCH_KEY", "--shape", "y=1,2"], 2, 'it takes "x"'),
        (["--model", "embed", "--slo", "50"], 2, '--slo: "50" is not a duration'),
        (["--model", "embed", "--search"], 2, "needs a stream with an slo"),
        (["--model", "embed", "--html", "/dev/null/report.html"], 2, "cannot write"),
    ],
)
def test_what_cannot_work_fails_at_once_with_its_cause(keyed, scheme, flags, status, cause):
    environment = os.environ | KEYS | {"WRONG_KEY": "wrong-4471"}
    hour = ["--rate", 1, "--duration", "1h"]
    done = rateio("load", "--url", url_of(keyed, scheme), *hour, *flags, env=environment)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
    assert "wrong-4471" not in done.stderr


def test_inputs_that_the_model_rejects_fail_before_the_run(server, scheme):
    flags = ["--model", "lookup", "--value", "x=100", "--rate", 1, "--duration", "1h"]
    done = rateio("load", "--url", url_of(server, scheme), *flags)
    assert done.returncode == 1
    assert "failed a trial request" in done.stderr


def test_a_closed_port_and_a_port_of_the_other_protocol_are_explained(server):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        for url, cause in {
            f"127.0.0.1:{held.getsockname()[1]}": "Connection refused",
            f"grpc://127.0.0.1:{server.http}": "gRPC",
            f"http://127.0.0.1:{server.grpc}": "port",
        }.items():
            done = rateio("load", "--url", url, "--model", "double", "--rate", 1)
            assert done.returncode == 1
            assert cause in done.stderr


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.text += data


def test_two_servers_get_the_same_arrivals_and_one_self_contained_page(server, tmp_path):
    tenant = '<script src="x">&amp;'
    flags = ["--model", "double", "--rate", 500, "--tenant", tenant, "--html", tmp_path / "r.html"]
    urls = [url_of(server, "http"), url_of(server, "grpc")]
    runs = load("--url", urls[0], "--compare", urls[1], *flags, *BRIEF)["runs"]
    assert [run["url"] for run in runs] == urls
    assert runs[0]["streams"][0]["requests"] == runs[1]["streams"][0]["requests"] > 100
    page = Page((tmp_path / "r.html").read_text())
    assert page.tags.count("svg") == 4
    assert tenant in page.text
    assert not {"src", "href"} & page.attributes


@pytest.mark.parametrize("name", ["neighbours.yaml", "ramp.yaml"])
def test_the_examples_are_valid(keyed, name):
    file = ROOT / "examples/load" / name
    done = rateio("load", file, "--url", url_of(keyed, "http"), *BRIEF, env=os.environ | KEYS)
    assert done.stdout.startswith("stream "), done.stderr
