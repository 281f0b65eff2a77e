"""Keys for operators, the audit log, and logs in JSON."""

import hashlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np

from harness import models
from harness.plain_http import Connection, head, inputs, post, request, tensor
from harness.server import BINARY, FREE_PORTS, Server, audit_events, rateio, write_config
from harness.tenants import tenants
from harness.triton import UNAUTHENTICATED, Client, refused
from harness.waiting import PATIENCE
from harness.workers import worker_of

BODY = inputs(tensor([1]))
ADMIN, SCRAPER = "the-admin-secret", "the-scraper-secret"
AUDIT = "state/records/audit.jsonl"


def digest(key):
    return f"sha256:{hashlib.sha256(key.encode()).hexdigest()}"


def configure(folder, **config):
    usual = {
        "state": "state",
        "admin_keys": [digest(ADMIN)],
        "tenants": tenants(app={}),
        "models": {"double": {"path": "double.onnx"}},
    }
    return write_config(folder, **usual | config)


@contextmanager
def serving(folder, *arguments, env=None, **config):
    models.save(models.scale(2), folder / "double.onnx")
    with Server(folder, "--config", configure(folder, **config), *arguments, env=env) as server:
        yield server


def reload(server, key=ADMIN):
    return server.post("/admin/reload", b"", key=key)


def wait_for(server, folder, action, count=1):
    server.wait_until(lambda: len(audit_events(folder, action)) >= count, f"{count} of {action}")


def assert_recent(text):
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", text)
    assert abs(datetime.now(UTC) - datetime.fromisoformat(text)) < timedelta(minutes=10)


def hash_of(data, *options):
    command = [BINARY, "key", "--stdin", *options]
    return subprocess.run(command, input=data, capture_output=True, timeout=PATIENCE, check=False)


def test_a_new_key_is_random_and_comes_with_its_hash():
    table = dict(line.split() for line in rateio("key").stdout.splitlines())
    made = json.loads(rateio("key", "--format", "json").stdout)
    assert table["key"] != made["key"]
    for each in (table, made):
        assert re.fullmatch(r"rateio_[a-z2-7]{52}", each["key"])
        assert each["hash"] == digest(each["key"])


def test_a_given_key_is_hashed_however_it_was_saved_and_is_not_shown():
    for data in [b"s3cret", b"\xef\xbb\xbf s3cret\r\n", "s3cret\r\n".encode("utf-16")]:
        assert hash_of(data).stdout.decode() == digest("s3cret") + "\n"
    assert json.loads(hash_of(b"s3cret", "--format", "json").stdout) == {"hash": digest("s3cret")}
    for data, word in [(b"\n", b"empty"), (b"s3cret\nmore", b"one key"), (b"s" * 2**21, b"limit")]:
        result = hash_of(data)
        assert (result.returncode, result.stdout) == (2, b"")
        assert word in result.stderr
        assert b"s3cret" not in result.stderr


def test_each_key_opens_only_its_own_doors_until_a_reload_revokes_it(tmp_path):
    def doors(key):
        scrape = request(server.metrics_port, "GET", "/metrics", key=key)
        replies = [server.infer("double", BODY, key=key), scrape, reload(server, key)]
        return [reply.status for reply in replies]

    with serving(tmp_path, metrics_keys=[digest(SCRAPER)]) as server:
        assert doors(None) == doors("wrong") == doors(digest(ADMIN)) == [401, 401, 401]
        assert doors("app") == [200, 401, 401]
        assert doors(SCRAPER) == [401, 200, 401]
        assert doors(ADMIN) == [401, 200, 200]
        assert server.get("/admin/rollouts").headers["WWW-Authenticate"] == "Bearer"

        made = json.loads(rateio("key", "--format", "json").stdout)
        configure(tmp_path, admin_keys=[made["hash"]])
        assert reload(server).status == 200
        assert doors(ADMIN) == [401, 200, 401]
        configure(tmp_path, admin_keys=[digest("app")])
        reload(server, made["key"]).assert_refused(400, "same key")
        configure(tmp_path, admin_keys=[])
        assert reload(server, made["key"]).status == 200
        reload(server, made["key"]).assert_refused(401, "no admin_keys")
    doors_tried = {event["object"] for event in audit_events(tmp_path, "login")}
    assert doors_tried == {"tenant", "metrics", "admin"}


def test_it_says_who_changed_what_and_holds_no_key_or_payload(tmp_path):
    with serving(tmp_path, env=os.environ | {"TZ": "EAST-9", "ADS": "the-ads-secret"}) as server:
        server.infer("double", inputs(tensor([8675309])), key="a-wrong-secret").assert_refused(401)
        configure(tmp_path, tenants=tenants(app={}) | {"ads": {"keys": ["env:ADS"]}})
        assert reload(server).status == 200
        configure(tmp_path, tenants={"ads": {"keys": ["a-pasted-secret"]}})
        server.process.send_signal(signal.SIGHUP)
        server.log_line("refused")
    events = audit_events(tmp_path)
    assert [(event["actor"], event["action"], event["succeeded"]) for event in events] == [
        ("server", "start", True),
        ("127.0.0.1", "login", False),
        (f"admin key {digest(ADMIN)[7:15]} from 127.0.0.1", "reload", True),
        ("SIGHUP", "reload", False),
        ("server", "stop", True),
    ]
    assert events[2]["details"] == ['added tenant "ads"']
    assert "tenants.ads.keys" in events[3]["details"][0]
    for event in events:
        assert event["version"] == 1
        assert_recent(event["time"])
    assert not re.search("-secret|8675309", (tmp_path / AUDIT).read_text() + server.log)
    assert (tmp_path / AUDIT).stat().st_mode & 0o007 == 0


def test_a_flood_of_failed_logins_is_counted_and_hides_no_other_peer(tmp_path):
    with serving(tmp_path) as server:
        with Connection(server.http) as flood:
            flood.send(post("double", BODY, "Authorization: Bearer wrong") * 300)
            assert {flood.read().status for _ in range(300)} == {401}
        # A large body is refused by its head, which takes another way through the server.
        with socket.create_connection(
            ("127.0.0.1", server.http), PATIENCE, source_address=("127.0.0.2", 0)
        ) as other:
            other.sendall(head("/v2/models/double/infer", "Content-Length: 1000000"))
            assert other.recv(12).endswith(b"401")
        for size in (1, 100_000):
            with refused(UNAUTHENTICATED):
                Client(server, "grpc").infer("double", np.zeros((1, size), np.float32))
    events = audit_events(tmp_path, "login")
    assert [(event["actor"], event["count"], *event["details"]) for event in events] == [
        *[("127.0.0.1", 1, "a wrong key")] * 3,
        ("127.0.0.2", 1, "no key"),
        ("127.0.0.1", 299, "299 more within a minute, 297 of them with a wrong key"),
    ]


def test_it_goes_on_after_a_torn_line_and_after_a_rotation(tmp_path):
    file = tmp_path / AUDIT
    file.parent.mkdir(parents=True)
    file.write_text('{"version":1,"ti')
    with serving(tmp_path) as server:
        server.wait_until(lambda: file.read_text().endswith("}\n"), "the start")
        rotated = file.rename(tmp_path / "audit.jsonl.1")
        assert reload(server).status == 200
    torn, start = rotated.read_text().splitlines()
    assert (torn, json.loads(start)["action"]) == ('{"version":1,"ti', "start")
    assert [event["action"] for event in audit_events(tmp_path)] == ["reload", "stop"]


def test_a_full_disk_is_reported_stops_nothing_and_loses_nothing(tmp_path):
    file = tmp_path / AUDIT
    file.parent.mkdir(parents=True)
    # Larger than the server's other files, so that a limit on size stops only this one.
    file.write_text(json.dumps({"action": "filler", "details": ["x" * 2**23]}) + "\n")

    def leave_room(room):
        limit = (file.stat().st_size + room, resource.RLIM_INFINITY)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limit)

    with serving(tmp_path) as server:
        wait_for(server, tmp_path, "start")
        leave_room(20)
        assert reload(server).status == 200
        server.log_line("error", "cannot write the audit log", "File too large")
        assert server.infer("double", BODY, key="app").data() == [2]
        leave_room(10_000)
        server.log_line("written again")
        leave_room(0)
    assert [event["action"] for event in audit_events(tmp_path)] == ["filler", "start", "reload"]
    assert '"action":"stop"' in server.log


def test_a_long_reason_is_cut(tmp_path):
    with serving(tmp_path) as server:
        configure(tmp_path, tenants={"app": {"keys": ['file:"\\' + "é" * 2000]}})
        assert reload(server).status == 400
    (event,) = audit_events(tmp_path, "reload")
    assert event["details"][0].endswith("...")
    assert len(event["details"][0].encode()) < 2100


def test_an_audit_log_that_cannot_be_opened_stops_the_start(tmp_path, double):
    (tmp_path / AUDIT).mkdir(parents=True)
    result = rateio("serve", "--config", configure(tmp_path), *FREE_PORTS)
    assert result.returncode == 1
    assert "cannot open the audit log" in result.stderr


def test_with_no_state_events_go_to_the_server_s_log(tmp_path, double):
    with Server(tmp_path, double) as server:
        assert reload(server).status == 401
        event = json.loads(server.log_line("audit: ").split("audit: ")[1])
    assert (event["action"], event["object"]) == ("login", "admin")


def test_every_line_is_json_even_a_worker_s(tmp_path):
    odd = 'a "quoted" \\ é %v {}.onnx'
    served = {"double": {"path": "double.onnx"}, "odd": {"path": odd, "tenants": ["app"]}}
    with serving(
        tmp_path,
        env=os.environ | {"TZ": "EAST-9"},
        log_format="JSON",
        models=served,
        tenants=tenants(app={}, boxed={"isolation": "sandboxed"}),
        # The worker then says that it cannot keep its graph.
        loading={"cache_size": "256B"},
    ) as server:
        assert server.infer("double", BODY, key="boxed").data() == [2]
        assert worker_of(server)
        server.log_line("says: ")
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert {"info", "warning"} <= {line["level"] for line in lines} <= {"info", "warning", "error"}
    assert any(odd in line["message"] for line in lines)
    for line in lines:
        assert list(line) == ["time", "level", "message"]
        assert_recent(line["time"])


def test_the_flag_covers_even_a_config_that_cannot_be_read(tmp_path):
    result = rateio("serve", "--log-format", "json", "--config", tmp_path / "lost\udcff")
    line = json.loads(result.stderr)
    assert (result.returncode, line["level"]) == (2, "error")
    assert r"lost\xff" in line["message"]
