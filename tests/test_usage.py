"""The ledger, `rateio usage` and budgets."""

import csv
import ctypes
import io
import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path

import pytest

from harness import models
from harness.long_run import slow_body
from harness.plain_http import inputs, tensor
from harness.server import BINARY, FREE_PORTS, ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants
from harness.waiting import PATIENCE

ONE = inputs(tensor([1.0]))
EVER = ["--from", "2025-06-01"]
FEBRUARY = ["--month", "2025-02"]
FIELDS = [
    *["tenant", "model", "requests", "refused", "device_seconds", "memory_gib_hours"],
    *["input_tokens", "output_tokens", "cost"],
]


def usage(*arguments):
    """With no environment, as from cron."""
    result = rateio("usage", *arguments, "--format", "json", env={})
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def row_of(config, tenant, model=None):
    rows = usage("--config", config, *EVER, *([] if model else ["--by", "tenant"]))
    found = [row for row in rows if row["tenant"] == tenant and row.get("model") == model]
    return found[0] if found else dict.fromkeys(FIELDS, 0)


def configure(folder, price=3600, served=None, billing=None, **payers):
    """At the default price, the device costs 1 a second."""
    return write_config(
        folder,
        state="state",
        billing={"price_per_hour": price, **(billing or {})},
        tenants=tenants(**(payers or {"a": {}})),
        models=served or {"double": {"path": "double.onnx"}},
    )


def answer(server, count, key="a"):
    for _ in range(count):
        assert server.infer("double", ONE, key=key).status == 200


def reload(server, *words):
    before = server.log.count("reloaded the config")
    server.process.send_signal(signal.SIGHUP)
    if words:
        server.log_line("refused", *words)
    else:
        server.wait_until(lambda: server.log.count("reloaded the config") > before, "the reload")


def execute(ledger, script):
    ledger.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(ledger)) as database:
        database.executescript(script)
    return ledger


@pytest.fixture
def sample(tmp_path):
    script = (Path(__file__).parent / "ledger_v1.sql").read_text(encoding="utf-8")
    return execute(tmp_path / "state/records/ledger.db", script)


@pytest.fixture(scope="module")
def pool(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("usage")
    served = models.save_all(
        folder,
        double=models.scale(2),
        slow=models.slow(),
        shared=models.weighing(2, models.scale(3)),
        own=models.weighing(2, models.scale(4)),
    )
    # A lane's thread is replaced once it has been overtaken, and its count goes with it.
    served["slow"]["interruptible"] = False
    served["own"]["tenants"] = ["hoarder"]
    served["tiny"] = {"path": tiny_model, "context": 256}
    limited = {"quota": {"requests_per_second": 0.001, "burst": 2}}
    config = write_config(
        folder,
        state="state",
        devices={"cpu0": {**ONE_LANE["cpu0"], "memory": "256MiB", "price_per_hour": 3600}},
        tenants=tenants(a={}, b={}, hoarder={}, limited=limited),
        models=served,
    )
    with Server(folder, "--config", config) as server:
        yield server, config


def test_answers_refusals_and_tokens_are_reported_while_the_server_runs(pool):
    server, config = pool
    assert server.infer("double", b"{", key="limited").status == 400
    statuses = [server.infer("double", ONE, key="limited").status for _ in range(5)]
    assert statuses == [200, 200, 429, 429, 429]
    body = json.dumps({"model": "tiny", "prompt": "once upon a time", "max_tokens": 9}).encode()
    told = server.post("/v1/completions", body, key="a").json()["usage"]

    server.wait_until(lambda: row_of(config, "a", "tiny")["requests"], "the ledger")
    row = row_of(config, "a", "tiny")
    assert row["input_tokens"] == told["prompt_tokens"] > 0
    assert row["output_tokens"] == told["completion_tokens"] > 0
    row = row_of(config, "limited", "double")
    assert (row["requests"], row["refused"]) == (2, 3)
    rows = usage("--config", config)
    assert all(list(row) == FIELDS for row in rows)
    assert [row["tenant"] is None for row in rows] == [False] * (len(rows) - 1) + [True]


def lane_seconds(server):
    """What the kernel's scheduler has counted for the threads that run models."""
    nanoseconds = 0
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        # Other threads come and go.
        with suppress(FileNotFoundError, ProcessLookupError):
            if (task / "comm").read_text() == "lane\n":
                nanoseconds += int((task / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def test_billed_device_time_is_within_5_percent_of_the_kernels_count(pool):
    server, config = pool
    measured = {}
    for tenant, seconds, count in [("a", 0.2, 3), ("b", 0.03, 20)]:
        before = lane_seconds(server)
        with ThreadPoolExecutor(3) as threads:
            body = slow_body(seconds)
            calls = [threads.submit(server.infer, "slow", body, key=tenant) for _ in range(count)]
        assert {call.result().status for call in calls} == {200}
        measured[tenant] = lane_seconds(server) - before
    server.wait_until(lambda: row_of(config, "b", "slow")["requests"] == 20, "the ledger")
    for tenant, seconds in measured.items():
        billed = row_of(config, tenant, "slow")["device_seconds"]
        print(f"{tenant}: billed {billed:.4f} s, and the kernel counted {seconds:.4f} s")
        assert billed == pytest.approx(seconds, rel=0.05)


def test_memory_is_paid_for_by_its_recent_users_or_by_whom_it_is_kept_for(pool):
    server, config = pool

    def memory(model):
        rows = usage("--config", config, *EVER)
        return {row["tenant"]: row["memory_gib_hours"] for row in rows if row["model"] == model}

    row = server.wait_until(lambda: (r := row_of(config, "hoarder", "own"))["cost"] and r, "a cost")
    assert row["requests"] == row["device_seconds"] == 0
    # The device has a quarter of a GiB, for a quarter of its 3600 an hour.
    assert row["cost"] == pytest.approx(3600 * row["memory_gib_hours"], abs=1e-5)
    assert memory("shared") == {}

    for key in "aaaab":
        assert server.infer("shared", ONE, key=key).status == 200
    before = server.wait_until(lambda: (m := memory("shared")).get("b") and m, "both users")
    after = server.wait_until(lambda: (m := memory("shared")) != before and m, "more time")
    assert after["a"] - before["a"] == pytest.approx(after["b"] - before["b"], rel=1e-3)


def test_a_second_server_on_the_same_state_is_refused(pool):
    server, config = pool
    result = rateio("serve", "--config", config, *FREE_PORTS)
    assert result.returncode == 1
    assert "another server" in result.stderr
    answer(server, 1)


@pytest.mark.usefixtures("double")
def test_sigterm_loses_nothing_kill_loses_only_the_last_moments_and_nothing_counts_twice(tmp_path):
    config = configure(tmp_path)
    assert usage("--config", config) == []
    with Server(tmp_path, "--config", config) as server:
        answer(server, 7)
    assert row_of(config, "a")["requests"] == 7
    shutil.copytree(tmp_path / "state", tmp_path / "backup")

    server = Server(tmp_path, "--config", config)
    try:
        start = server.total("rateio_month_idle_cost")
        answer(server, 5)
        # Idle cost is the server's clock, in seconds.
        server.wait_until(lambda: server.total("rateio_month_idle_cost") > start + 1.3, "a while")
        answer(server, 3)
        last = server.total("rateio_month_idle_cost")
    finally:
        server.kill()
    assert 12 <= row_of(config, "a")["requests"] <= 15
    assert row_of(config, None)["cost"] > last - 1

    alone = usage("--config", config, *EVER)
    assert usage(tmp_path / "backup", tmp_path / "state", "--config", config, *EVER) == alone


@pytest.mark.usefixtures("double")
def test_the_bill_is_the_time_in_service_at_the_price_of_each_moment(tmp_path):
    config = configure(tmp_path, price=3600)
    times = [time.monotonic()]
    with Server(tmp_path, "--config", config) as server:
        times.append(time.monotonic())
        answer(server, 3)
        server.wait_until(lambda: server.total("rateio_month_idle_cost") > 0.4, "a cost")
        configure(tmp_path, price=7200, billing={"currency": "eur"})
        reload(server, "billing.currency")
        configure(tmp_path, price=7200)
        reload(server)
        server.wait_until(lambda: server.total("rateio_month_idle_cost") > 1.4, "a higher cost")
        times.append(time.monotonic())
    times.append(time.monotonic())

    with closing(sqlite3.connect(tmp_path / "state/records/ledger.db")) as database:
        query = "SELECT price_per_hour / 1e6, sum(nanoseconds) / 1e9 FROM service GROUP BY 1"
        seconds = dict(database.execute(query))
    assert times[2] - times[1] < seconds[3600] + seconds[7200] < times[3] - times[0]
    total = sum(row["cost"] for row in usage("--config", config, *EVER))
    assert total == pytest.approx(seconds[3600] + 2 * seconds[7200], abs=2e-6)


def test_a_budget_warns_refuses_survives_a_restart_and_lifts_when_it_is_raised(tmp_path):
    def write(budget):
        return configure(
            tmp_path,
            served=served,
            billing={"memory_weight": "0%"},
            a={"quota": {"monthly_budget": budget}},
            b={"quota": {"monthly_budget": 0, "over_budget": "warn"}},
        )

    served = models.save_all(tmp_path, double=models.scale(2), slow=models.slow())
    config = write(1000)
    with Server(tmp_path, "--config", config) as server:
        assert server.infer("slow", slow_body(0.05), key="a").status == 200
        server.wait_until(lambda: row_of(config, "a")["requests"], "the ledger")
        spent = server.wait_until(lambda: server.total("rateio_month_cost", tenant="a"), "a cost")
        write(spent * 1.2)
        reload(server)
        server.log_line("warning", 'tenant "a"', "80%")
        assert server.total("rateio_month_budget_level", tenant="a") == 1
        server.wait_until(
            lambda: server.infer("slow", slow_body(0.05), key="a").status == 429, "429"
        )
        server.log_line("warning", 'tenant "a"', "refused")
        server.log_line("warning", 'tenant "b"', "still served")
        answer(server, 1, key="b")

    with Server(tmp_path, "--config", config) as server:
        reply = server.infer("double", ONE, key="a")
        reply.assert_refused(429, "monthly_budget", "USD")
        assert 0 < int(reply.headers["Retry-After"]) <= 31 * 24 * 3600
        assert server.total("rateio_month_cost", tenant="a") == row_of(config, "a")["cost"]
        write(1000)
        reload(server)
        answer(server, 1)
        server.log_line('tenant "a"', "served again")
        assert server.total("rateio_month_budget", tenant="a") == 1000
    audit = "".join(file.read_text() for file in (tmp_path / "state/records").glob("audit*"))
    assert "budget.refuse" in audit
    assert "budget.lift" in audit


def test_a_server_with_no_state_still_keeps_budgets(tmp_path, double):
    served = {"double": {"path": double}}
    settings = {
        "billing": {"price_per_hour": 1e7},
        "tenants": tenants(a={"quota": {"monthly_budget": 0.001}}),
    }
    config = write_config(tmp_path, models=served, **settings)
    environment = {**os.environ, "XDG_STATE_HOME": str(double)}
    with Server(tmp_path, "--config", config, env=environment) as server:
        server.log_line("forgotten")
        server.wait_until(lambda: server.infer("double", ONE, key="a").status == 429, "a refusal")


@pytest.mark.usefixtures("double")
def test_a_full_disk_is_reported_stops_no_serving_and_loses_nothing(tmp_path):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def wait_for_health(value):
        server.wait_until(lambda: server.total("rateio_ledger_healthy") == value, "the health")

    config = configure(tmp_path)
    # Room for the server's log, but not for a commit.
    under = ["prlimit", "--fsize=8000:unlimited"]
    with Server(tmp_path, "--config", config, under=under) as server:
        for requests in [4, 8]:
            limit_files(8000)
            wait_for_health(0)
            answer(server, 4)
            assert row_of(config, "a")["requests"] == requests - 4
            limit_files(resource.RLIM_INFINITY)
            wait_for_health(1)
            server.wait_until(lambda n=requests: row_of(config, "a")["requests"] == n, "the rest")
        assert server.total("rateio_ledger_write_failures_total") >= 2
        server.log_line("error", "ledger cannot be written")
        server.log_line("being written again")


@pytest.mark.usefixtures("double")
def test_a_ledger_that_is_moved_away_is_whole_and_merges_with_the_next(tmp_path):
    config = configure(tmp_path)
    with Server(tmp_path, "--config", config) as server:
        answer(server, 2)
        server.wait_until(lambda: row_of(config, "a")["requests"] == 2, "the ledger")
        moved = (tmp_path / "state/records/ledger.db").rename(tmp_path / "moved.db")
        server.log_line("error", "moved")
        answer(server, 1)
    assert usage(moved, *EVER)[0]["requests"] == 2
    assert usage(moved, tmp_path / "state", *EVER)[0]["requests"] == 3


def test_a_ledger_of_version_1_is_reported_by_the_months_of_its_time_zone(sample):
    assert [list(row.values()) for row in usage(sample, *FEBRUARY)] == [
        ["=ads,café", "chat", 10, 0, 96, 2, 300, 400, 0.205],
        ["search", "chat", 1, 0, 3, 0, 30, 40, 0.005],
        ["search", "embed", 150, 5, 186, 0, 0, 0, 0.205],
        [None, None, 0, 0, 0, 0, 0, 0, 2.585],
    ]
    days = usage(sample, "--from", "2025-01-31", "--to", "2025/2/1", "--by", "Day")
    assert [(row["day"], row["cost"], row["idle_cost"]) for row in days] == [
        ("2025-01-31", 1, 0.9),
        ("2025-02-01", 1, 0.69),
    ]
    assert sum(row["cost"] for row in usage(sample, *FEBRUARY, "--timezone", "utc")) == 2


@pytest.mark.usefixtures("double")
def test_a_server_goes_on_with_a_ledger_of_version_1_in_the_same_currency(tmp_path, sample):
    before = usage(sample, *FEBRUARY)
    result = rateio("serve", "--config", configure(tmp_path), *FREE_PORTS)
    assert result.returncode == 2
    assert "is in EUR" in result.stderr
    checked = rateio("check", "--config", configure(tmp_path))
    assert (checked.returncode, "is in EUR" in checked.stderr) == (2, True)
    config = configure(tmp_path, billing={"currency": "eur", "timezone": "asia/kolkata"})
    with Server(tmp_path, "--config", config, env={"HOME": str(tmp_path)}) as server:
        answer(server, 1)
    assert usage("--config", config, *FEBRUARY) == before
    assert row_of(config, "a")["requests"] == 1


@pytest.mark.parametrize("idle", ["line", "spread"])
@pytest.mark.parametrize("by", ["tenant", "tenant,model", "version", "hour, device"])
def test_csv_adds_up_to_the_cent_and_holds_no_formula(sample, by, idle):
    options = ["--by", by, "--idle", idle, "--decimals", 2, "--format", "csv"]
    rows = list(csv.DictReader(io.StringIO(rateio("usage", sample, *FEBRUARY, *options).stdout)))
    assert sum(Decimal(row["cost"]) for row in rows) == 3
    if "tenant" in by:
        payers = {"'=ads,café", "search"}
        assert {row["tenant"] for row in rows} == (payers if idle == "spread" else payers | {""})


def test_the_table_has_idle_cost_a_total_and_the_cost_of_dedicated_devices(sample):
    lines = rateio("usage", sample, *FEBRUARY, "--by", "tenant").stdout.splitlines()
    assert lines[0] == "Usage in 2025-02 (Asia/Kolkata), in EUR"
    assert [[line.split()[0], *line.split()[-2:]] for line in lines[3:7]] == [
        ["=ads,café", "0.20", "3.00"],
        ["search", "0.21", "3.00"],
        ["(idle)", "2.59", "-"],
        ["total", "3.00", "6.00"],
    ]


def test_replicas_add_up_unless_their_currencies_differ(tmp_path, sample):
    replica = Path(shutil.copy(sample, tmp_path / "replica.db"))
    execute(
        replica,
        "UPDATE pages SET id = -id; UPDATE service SET page = -page; UPDATE usage SET page = -page",
    )
    rows = usage(sample.parent, replica, *FEBRUARY, "--by", "device")
    assert [(row["device"], row["requests"], row["cost"]) for row in rows] == [
        (None, 0, 0),
        ("gpu0", 322, 6),
    ]
    execute(replica, "UPDATE heading SET currency = 'BRL'")
    result = rateio("usage", sample, replica)
    assert result.returncode == 2
    assert "BRL" in result.stderr


def obey_permissions():
    """Root too, once it has given up CAP_DAC_OVERRIDE with PR_CAPBSET_DROP."""
    ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)


@pytest.mark.parametrize("left_out", [[], ["*-shm"]])
def test_a_reader_needs_no_right_to_write(pool, tmp_path, left_out):
    server, config = pool
    answer(server, 1, key="b")
    server.wait_until(lambda: row_of(config, "b")["requests"], "the ledger")
    copy = tmp_path / "copy"
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
        ignore = shutil.ignore_patterns(*left_out)
        shutil.copytree(config.parent / "state/records", copy, ignore=ignore)
    finally:
        server.process.send_signal(signal.SIGCONT)
    for path in [*copy.iterdir(), copy]:
        path.chmod(0o555)
    command = [BINARY, "usage", copy, *EVER, "--by", "tenant", "--format", "json"]
    output = subprocess.check_output(command, preexec_fn=obey_permissions, timeout=PATIENCE)
    copy.chmod(0o755)
    (row,) = (row for row in json.loads(output) if row["tenant"] == "b")
    assert row["requests"] > 0


@pytest.mark.usefixtures("double")
@pytest.mark.parametrize(
    ("script", "word"),
    [("PRAGMA user_version = 99", "newer"), ("PRAGMA application_id = 1", "not a ledger")],
)
def test_a_ledger_that_is_not_understood_is_refused_and_left_alone(tmp_path, sample, script, word):
    before = execute(sample, script).read_bytes()
    for command in [["usage"], ["serve", *FREE_PORTS]]:
        result = rateio(*command, "--config", configure(tmp_path))
        assert result.returncode == 1
        assert word in result.stderr
    assert sample.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "status", "word"),
    [
        (["--month", "2025-13"], 2, "not a month"),
        (["--from", "01/02/2025"], 2, "not a date"),
        (["--from", "2025-02-02", "--to", "2025-02-01"], 2, "after"),
        ([*FEBRUARY, "--to", "2025-02-01"], 2, "--month"),
        (["--by", "team"], 2, "tenant"),
        (["--timezone", "Europe/Lisboa"], 2, "Europe/Lisbon"),
        (["absent"], 1, "absent"),
        ([__file__], 1, "not a ledger"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(sample, arguments, status, word):
    result = rateio("usage", sample, *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert word in result.stderr
