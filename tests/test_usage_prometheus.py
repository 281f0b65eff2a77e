"""`rateio usage --prometheus`, against a real Prometheus whose past is made up.

Each case has the label `case`, by which its test picks it.
"""

import base64
import json
import os
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.certificates import issue
from harness.kube.programs import free_port
from harness.prometheus import Prometheus, backfill
from harness.server import rateio

# The cases run from 22:00 until 02:00, over the turn of a month.
START = int(datetime(2026, 3, 31, 22, tzinfo=UTC).timestamp())
HOUR = 3600
ALL = ["--from", "2026-03-31T22:00", "--to", "2026-04-01T02:00"]
PASSWORD = "sesame"
ITS_HASH = "$2b$04$vdtnJtSQIVReB36s2qBq4esWAm4jr6YhchofEYcd4rJKf7D9BeAO."
# As the agent names them, whereas the price has the driver's name.
A100, L4 = "A100-80GB", "L4"
PRICES = ["--price", "a100 sxm4 80gb=4", "--price", "1"]


def scrapes(first=0, last=4 * HOUR, offset=0):
    """Each minute after `first`, in seconds from START."""
    return range(first + 60 - offset, last + 1, 60)


def counter(name, labels, pace, times, began=0):
    return name, labels, [(START + time, pace * (time - began)) for time in times]


def gauge(name, labels, value, times):
    return name, labels, [(START + time, value) for time in times]


def pods(target, tenant, cards, times, began=0, *, space=None, model=L4, pool=None):
    """As Kubernetes' usual scrape config leaves them, with the scheduler's own namespace."""
    own = {"tenant": tenant, "exported_namespace": space or tenant, "model": model}
    labels = target | own | {"class": "batch", "namespace": "rateio-system"}
    labels |= {"pool": pool} if pool else {}
    return counter("rateio_cluster_card_seconds_total", labels, cards, times, began)


def replica(target, pool, times, began=0, **paces):
    yield counter("rateio_pool_lane_seconds_total", target | {"pool": pool}, 1, times, began)
    for tenant, pace in paces.items():
        own = {"tenant": tenant, "model": "embed", "version": "1", "device": "gpu0"}
        yield counter("rateio_device_seconds_total", target | own, pace, times, began)


def cluster(case, times, **more):
    def target(instance):
        return {"case": case, "instance": instance, **more}

    leader = target("a:8402")
    yield gauge("rateio_cluster_leader", leader, 1, times)
    yield pods(leader, "research", 2, times, model=A100)
    yield pods(leader, "search", 0.25, times)
    # Two replicas, on half a card each.
    yield pods(leader, "platform", 1, times, space="serving", model=A100, pool="main")
    yield from replica(target("p0:8002"), "serving/main", times, search=0.5, ads=0.1)
    yield from replica(target("p1:8002"), "serving/main", times, search=0.25)
    # They only wear the pool's label.
    yield pods(leader, "thrifty", 1, times, pool="main")


def past():
    yield from cluster("plain", scrapes())

    yield from cluster("pair", scrapes(last=2 * HOUR + 420, offset=20), scraper="first")
    yield from cluster("pair", scrapes(HOUR + 300), scraper="second")
    yield from cluster("pair", scrapes(offset=40), scraper="second", job="another")

    # Replica a leads, then b, and then a for two more terms, of which one lasts three minutes.
    a, b = ({"case": "terms", "instance": name} for name in "ab")
    name, labels, samples = pods(a, "ads", 1, scrapes(0, 4020))
    for began, ended in [(7200, 7680), (7680, 7860), (7860, 4 * HOUR)]:
        samples += pods(a, "ads", 1, scrapes(began, ended), began)[2]
    yield name, labels, samples
    yield pods(b, "ads", 1, scrapes(4020, 7200), 4020)
    yield pods(b, "brief", 1, [6000], 5970)

    outage = [*scrapes(0, HOUR), *scrapes(3 * HOUR)]
    yield pods({"case": "outage", "instance": "a"}, "ads", 1, outage)

    # Retention has taken all but the last three hours of a term that is ten days old.
    old = {"case": "retention", "instance": "a"}
    yield pods(old, "ads", 1, scrapes(HOUR), -240 * HOUR)
    yield gauge("rateio_cluster_cards", old | {"model": L4}, 8, scrapes(HOUR))

    for instance in ["10.0.0.1:8402", "scheduler-0"]:
        twice = {"case": "two names", "instance": instance}
        yield gauge("rateio_cluster_leader", twice, 1, scrapes())

    yield from replica({"case": "cpu", "instance": "p"}, "serving/cpu", scrapes(), ads=0.5)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Behind TLS, a password and a prefix, and with too low a limit for a whole period's query."""
    folder = tmp_path_factory.mktemp("history")
    backfill(folder, past())
    authority = issue(folder, "authority", authority=True)
    own = issue(folder, "prometheus", authority)
    web = {
        "tls_server_config": {"cert_file": str(own.certificate), "key_file": str(own.key)},
        "basic_auth_users": {"bills": ITS_HASH},
    }
    (folder / "web.yml").write_text(json.dumps(web))
    (folder / "password").write_text(PASSWORD + "\n")
    login = {"Authorization": "Basic " + base64.b64encode(f"bills:{PASSWORD}".encode()).decode()}
    flags = ["--web.config.file=web.yml", "--query.max-samples=130"]
    with Prometheus(
        folder, *flags, prefix="/metrics/ml", trust=authority.trust(), headers=login
    ) as server:
        server.flags = {
            "--prometheus": server.url,
            "--prometheus-ca": authority.certificate,
            "--prometheus-user": "bills",
            "--prometheus-password": f"file:{folder}/password",
        }
        yield server


def usage(history, case, *arguments, change=None, env=None):
    flags = history.flags | (change or {})
    given = [part for flag, value in flags.items() if value for part in (flag, value)]
    return rateio("usage", *given, "--match", f"case={case}", *arguments, env=env)


def bill(history, case, *arguments, period=ALL):
    """Its rows and its warnings."""
    done = usage(history, case, *period, *PRICES, "--format", "json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, parse_float=Decimal), done.stderr


def column(rows, name):
    return {row["tenant"]: row[name] for row in rows}


def test_a_pools_cards_are_passed_on_by_device_time_and_not_counted_twice(history):
    rows, _ = bill(history, "plain")
    assert [tuple(row.values()) for row in rows] == [
        ("ads", "embed", 720, 1440, Decimal("0.8")),
        ("research", "(pods)", 8 * HOUR, 0, 32),
        ("search", "(pods)", HOUR, 0, 1),
        ("search", "embed", 5400, 3 * HOUR, 6),
        ("thrifty", "(pods)", 4 * HOUR, 0, 4),
        (None, None, 8280, 0, Decimal("9.2")),
    ]


def test_a_pod_that_only_wears_a_pools_label_pays_for_itself(history):
    rows, warnings = bill(history, "plain", "--by", "tenant")
    assert column(rows, "cost")["thrifty"] == 4
    (warning,) = warnings.splitlines()
    assert '"thrifty/main" held 14400 card seconds' in warning


def test_only_the_pools_that_are_named_pass_their_cost_on(history):
    rows, _ = bill(history, "plain", "--by", "tenant", "--pool", "serving/other")
    assert column(rows, "cost") == {"platform": 16, "research": 32, "search": 1, "thrifty": 4}


def test_a_pools_idle_cost_is_spread_over_its_own_tenants(history):
    rows, _ = bill(history, "plain", "--by", "tenant", "--idle", "spread", "--decimals", "2")
    costs = {"ads": Decimal("1.88"), "research": 32, "search": Decimal("15.12"), "thrifty": 4}
    assert column(rows, "cost") == costs


@pytest.mark.parametrize("keys", ["namespace", "device,hour", "tenant,version,day", "model"])
def test_every_grouping_adds_up_to_the_cost_of_the_card_time(history, keys):
    rows, _ = bill(history, "plain", "--by", keys, "--decimals", "0")
    assert sum(row["cost"] for row in rows) == 53
    assert sum(row["card_seconds"] for row in rows) == 17 * HOUR


def test_months_part_at_midnight_in_the_bills_time_zone(history):
    def hours(month, zone):
        rows, _ = bill(history, "terms", "--timezone", zone, period=["--month", month])
        return round(column(rows, "card_seconds")["ads"] / HOUR, 6)

    assert [hours(month, "Europe/Lisbon") for month in ["2026-03", "2026-04"]] == [1, 3]


def test_a_table_and_csv_have_the_same_bill(history):
    asked = [*ALL, *PRICES, "--by", "namespace", "--currency", "eur"]
    table = usage(history, "plain", *asked).stdout.splitlines()
    assert table[0].endswith(", in EUR")
    assert table[-1].split() == ["total", "61200.000", "12240.000", "53.00", "9.20"]
    csv = usage(history, "plain", *asked, "--format", "csv").stdout.splitlines()
    assert csv[0] == "namespace,card_seconds,device_seconds,cost,idle_cost"
    assert "serving,14400.0,12240.0,16.000000,9.200000" in csv


def test_several_scrapes_of_one_process_do_not_double_the_bill(history):
    once, twice = (bill(history, case, "--by", "tenant")[0] for case in ["plain", "pair"])
    for name in ["card_seconds", "device_seconds", "cost"]:
        assert column(twice, name) == pytest.approx(column(once, name), abs=Decimal("0.0001"))


def test_no_card_time_is_lost_as_leaders_change_and_counters_restart(history):
    rows, warnings = bill(history, "terms")
    assert column(rows, "card_seconds") == {"ads": 4 * HOUR, "brief": 30}
    assert warnings == ""


def test_an_outage_of_prometheus_is_billed_once_at_its_end_and_is_warned_of(history):
    rows, warnings = bill(history, "outage")
    assert column(rows, "card_seconds") == {"ads": 4 * HOUR}
    assert "a gap in the scheduler's series, from 2026-03-31T23:15+00:00 until" in warnings
    april, _ = bill(history, "outage", period=["--from", "2026-04-01", "--to", "2026-04-01"])
    assert column(april, "card_seconds") == {"ads": 3 * HOUR}


def test_what_a_counter_gathered_before_the_retention_is_not_billed_again(history):
    rows, warnings = bill(history, "retention")
    assert column(rows, "card_seconds") == {"ads": 2.75 * HOUR}
    assert "retention may be shorter than the period" in warnings
    assert "the bill starts at 2026-03-31T23:15" in warnings


def test_what_makes_a_bill_doubtful_is_warned_of(history):
    assert "several schedulers lead" in bill(history, "two names")[1]
    assert "nothing from a leading scheduler" in bill(history, 'no"such\\case')[1]
    assert f'"{A100}" cost nothing' in usage(history, "plain", *ALL, "--price", "l4=1").stderr
    unsized = usage(history, "plain", *ALL, "--price", "A100=4", "--price", "1").stderr
    assert 'price for "A100" fits no card' in unsized
    assert f'taken for "{A100}", "{L4}"' in unsized
    assert "fits no card" not in usage(history, "plain", *ALL, *PRICES).stderr
    rows, warnings = bill(history, "cpu")
    assert (column(rows, "device_seconds"), column(rows, "cost")) == ({"ads": 7200}, {"ads": 0})
    assert '"serving/cpu" held no cards' in warnings


def test_a_server_that_cannot_be_read_gives_the_cause_and_no_bill(history):
    cases = {
        "wants other credentials": {"--prometheus-password": "env:WRONG"},
        "is not trusted": {"--prometheus-ca": None},
        "with any path prefix": {"--prometheus": history.url.removesuffix("/ml")},
        "cannot be reached": {"--prometheus": f"127.0.0.1:{free_port()}"},
    }
    for words, change in cases.items():
        done = usage(history, "plain", *ALL, change=change, env=os.environ | {"WRONG": "hunter2"})
        assert (done.returncode, done.stdout) == (1, "")
        assert words in done.stderr
        assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "change", "words"),
    [
        (["--price", "L4=cheap"], {}, "MODEL=AMOUNT"),
        (["--price", "L4=1", "--price", "nvidia-l4=2"], {}, "a second price"),
        (["--match", 'a"}=b'], {}, "LABEL=VALUE"),
        (["--from", "2001-01-01"], {}, "limit of 3660 days"),
        (["state"], {}, "would count a pool twice"),
        ([], {"--prometheus-password": "hunter2"}, "env:NAME or file:PATH"),
        ([], {"--prometheus": "http://me:hunter2@127.0.0.1:1"}, "flags of their own"),
        ([], {"--prometheus": None}, "needs --prometheus"),
    ],
)
def test_a_mistaken_argument_is_refused_with_the_remedy(history, arguments, change, words):
    done = usage(history, "plain", *arguments, change=change)
    assert done.returncode == 2
    assert words in done.stderr
    assert "hunter2" not in done.stderr


def test_a_gateway_gets_the_token_and_the_header_and_a_second_try():
    seen = []

    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.headers["Authorization"], self.headers["X-Scope-OrgID"]))
            data = {"resultType": "matrix", "result": []}
            self.send_response(429 if len(seen) == 1 else 200)
            self.end_headers()
            answer = {"status": "success", "data": data, "warnings": ["a store is down"]}
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.01]).start()
        try:
            done = rateio(
                *["usage", "--prometheus", f"127.0.0.1:{gateway.server_port}", *ALL],
                *["--prometheus-token", "env:TOKEN", "--prometheus-header", "X-Scope-OrgID: ml"],
                env=os.environ | {"TOKEN": "t0ken"},
            )
        finally:
            gateway.shutdown()
    assert done.returncode == 0, done.stderr
    assert set(seen) == {("Bearer t0ken", "ml")}
    assert "Prometheus: a store is down" in done.stderr
