"""What `rateio advise` reads: files from real cards, and a real Prometheus with a made-up past."""

import gzip
import json
import os
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from harness.kube.programs import free_port
from harness.prometheus import Prometheus, backfill
from harness.server import BINARY, ROOT, rateio
from harness.waiting import PATIENCE

SAVED = Path(os.environ.get("RATEIO_TEST_DATA", ROOT.parent / "shared/data")) / "gpu-tools"
needs_files = pytest.mark.skipif(not SAVED.exists(), reason="RATEIO_TEST_DATA has no gpu-tools/")

START = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
MINUTES = 110
PERIOD = ["--from", "2026-03-02T00:00", "--to", "2026-03-02T01:50"]
BUSY, USED = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"


def advice(*arguments):
    done = rateio("advise", *arguments, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*arguments, status=2):
    done = rateio("advise", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    return done.stderr


def by_name(report):
    return {workload["name"]: workload for workload in report["workloads"]}


@needs_files
def test_idle_cards_with_the_exporters_own_labels_are_no_workload():
    report = advice(*SAVED.glob("h100-instant-query-*.json"))
    assert (report["cards"]["now"], report["cards"]["unheld"]) == (16, 15)
    assert [workload["namespace"] for workload in report["workloads"]] == ["team-1"]
    assert not report["confident"]


@needs_files
@pytest.mark.parametrize(
    ("name", "cards", "compute", "memory"),
    [
        ("h100x8-pod-labels.prom", 8, 0, None),
        ("query-gpu-h100-mig.csv", 1, None, 11125),
        ("query-gpu-rtx2080s-windows.csv", 1, 7, 1296),
    ],
)
def test_a_real_snapshot_is_read_and_what_it_lacks_stays_missing(name, cards, compute, memory):
    report = advice(SAVED / name)
    [workload] = report["workloads"]
    peaks = [workload[key] and workload[key]["peak"] for key in ("compute_percent", "memory_mib")]
    assert (report["cards"]["now"], peaks) == (cards, [compute, memory])


@needs_files
@pytest.mark.parametrize(
    ("name", "model"), [("t4.prom", "T4"), ("vgpu-a100-10c.prom", "GRID A100-10C")]
)
def test_a_real_scrape_of_an_empty_card_names_it(name, model):
    [own] = advice(SAVED / name)["models"]
    assert (own["model"], own["cards"], own["held"]) == (model, 1, 0)


@needs_files
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("list-h100-mig.txt", "nvidia-smi -L"),
        ("query-compute-apps-h100-mig.csv", "--query-compute-apps"),
        ("topo-v100x8-spaces.txt", "nvidia-smi topo"),
    ],
)
def test_other_output_of_nvidia_smi_is_named_for_what_it_is(name, kind):
    assert kind in refusal(SAVED / name)


@needs_files
def test_a_real_log_is_read_with_the_guessed_columns_and_so_is_a_spreadsheets_copy(tmp_path):
    log = SAVED / "query-gpu-log-noheader.csv"
    [guess] = re.findall(r"--columns=\S+", refusal(log))
    rows = [line.split(", ") for line in log.read_text().splitlines()]
    report = advice(log, guess)
    [workload] = report["workloads"]
    assert workload["compute_percent"]["peak"] == max(int(row[1].split()[0]) for row in rows)
    assert workload["memory_mib"]["peak"] == max(int(row[3].split()[0]) for row in rows)

    lines = ["Our card", "", "Timestamp;Utilization.GPU;Memory.Used;Memory.Free"]
    for stamp, busy, _, used, free, *_ in rows:
        fraction = f"{int(busy.split()[0]) / 100:g}".replace(".", ",")
        lines.append(
            f'{stamp[8:10]}.{stamp[5:7]}.{stamp[:4]} {stamp[11:16]};{fraction};"{used}";{free}'
        )
    copy = tmp_path / log.name
    copy.write_text("\r\n".join(lines), encoding="utf-16")
    assert advice(copy)["workloads"] == report["workloads"]


def test_a_compressed_log_of_many_blocks_comes_through_a_pipe(tmp_path):
    rows = (f"{START + second}, 0, {second % 50} %, 900 MiB\n" for second in range(120_000))
    packed = gzip.compress(
        ("timestamp, index, utilization.gpu, memory.used\n" + "".join(rows)).encode(), 1
    )
    command = [BINARY, "advise", "-", "--card", "T4", "--format", "json"]
    done = subprocess.run(command, input=packed, capture_output=True, timeout=PATIENCE, check=True)
    report = json.loads(done.stdout)
    assert (report["steps"], report["models"][0]["model"]) == (2000, "T4")
    assert report["workloads"][0]["compute_percent"]["mean"] == pytest.approx(24.5, abs=0.1)

    (tmp_path / "cut.gz").write_bytes(packed[: len(packed) // 2])
    assert "gzip is cut" in refusal(tmp_path / "cut.gz")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give --prometheus URL, or files"),
        (["absent.csv"], "absent.csv: cannot be read"),
        (["a", "--step", "500ms"], "--step"),
        (["a", "--last", "7"], "--last"),
        (["a", "--from", "2026-03-02", "--to", "2026-03-01"], "--from must be before --to"),
        (["a", "--columns", "timestamp,power.draw"], "--columns must have"),
        (["a", "--prometheus-user", "me"], "needs --prometheus"),
    ],
)
def test_a_bad_flag_is_named(flags, cause):
    assert cause in refusal(*flags)


def series(name, labels, value, offset=5):
    """Scraped every 20 s. `value` may depend on the scrape's number."""
    at = value if callable(value) else lambda _: value
    return name, labels, [(START + offset + 20 * i, at(i)) for i in range(3 * MINUTES)]


def card(number, pod=None, **more):
    """As Prometheus labels the exporter's series, with its own pod."""
    own = {"UUID": f"GPU-{number}", "gpu": str(number), "modelName": "NVIDIA A100-SXM4-80GB"}
    target = {"Hostname": "node-1", "namespace": "ops", "pod": "gpu-metrics-x7k2p", "site": "east"}
    held = {"exported_namespace": "ml", "exported_pod": pod, "exported_container": "main"}
    return own | target | (held if pod else {}) | more


def past():
    for replica, offset in ("a", 5), ("b", 11):
        labels = card(0, "zebra", replica=replica)
        # One scrape in the middle of a minute has the peak.
        yield series(BUSY, labels, lambda i: 97 if i == 151 else 10, offset)
        yield series(USED, labels, lambda i: 9000 if i == 151 else 4000, offset)
    for labels in card(1), card(2, "left"), card(2, "right"):
        yield series(BUSY, labels, 60 * ("exported_pod" in labels))
        yield series(USED, labels, 30_000 * ("exported_pod" in labels))
    instance = card(3, "small", GPU_I_ID="7", GPU_I_PROFILE="1g.10gb")
    yield series("DCGM_FI_PROF_GR_ENGINE_ACTIVE", instance, 0.5)
    yield series(USED, instance, 2000)

    own = {"uuid": "GPU-4", "node": "node-2", "model": "L4", "site": "west"}
    own |= {"namespace": "ml", "pod": "ours", "container": "main"}
    yield series("rateio_pod_gpu_sm_utilization_ratio", own, 0.2)
    yield series("rateio_pod_gpu_memory_used_bytes", own, 2**30)
    yield series("rateio_pod_gpu_memory_limit_bytes", own | {"isolation": "mps"}, 2**32)
    yield series("rateio_pod_gpu_compute_limit_ratio", own | {"isolation": "mps"}, 0.5)

    space = {"namespace": "ml"}
    owner = {"owner_kind": "ReplicaSet", "owner_name": "search-5d"}
    yield series("kube_pod_owner", space | {"pod": "zebra"} | owner, 1)
    owner = {"owner_kind": "Deployment", "owner_name": "search"}
    yield series("kube_replicaset_owner", space | {"replicaset": "search-5d"} | owner, 1)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It takes so few samples a query that the larger ones must be cut."""
    folder = tmp_path_factory.mktemp("prometheus")
    backfill(folder, past())
    with Prometheus(folder, "--storage.tsdb.retention.time=100y", "--query.max-samples=350") as it:
        yield it


@pytest.fixture(scope="module")
def live(prometheus):
    return advice("--prometheus", prometheus.url, *PERIOD)


def test_a_peak_between_steps_is_kept_and_replicas_count_once(live):
    search = by_name(live)["search"]
    assert (live["steps"], live["cards"]["now"], live["cards"]["unheld"]) == (MINUTES, 5, 1)
    assert (search["compute_percent"]["peak"], search["memory_mib"]["peak"]) == (97, 9000)
    assert search["compute_percent"]["mean"] == pytest.approx(10 + 87 / (3 * MINUTES), abs=0.05)
    assert (search["pods_at_once"], search["cards_per_pod"]) == (1, 1)


def test_the_owner_comes_from_kube_state_metrics(live):
    search = by_name(live)["search"]
    assert (search["kind"], search["owner_is_guess"]) == ("Deployment", False)


def test_pods_on_a_shared_card_are_not_each_given_its_total(live):
    peaks = [own["memory_mib"] and own["memory_mib"]["peak"] for own in live["workloads"]]
    assert peaks.count(30_000) == 1
    assert not {"left", "right"} & set(by_name(live))
    assert any("own use is unknown" in warning for warning in live["warnings"])


def test_a_mig_instance_and_the_agents_pod_have_their_own_figures(live):
    small, ours = by_name(live)["small"], by_name(live)["ours"]
    assert (small["allocated"]["mig_profile"], small["memory_mib"]["peak"]) == ("1g.10gb", 2000)
    assert small["compute_percent"]["mean"] > 0
    assert (ours["allocated"]["isolation"], ours["allocated"]["memory_mib"]) == ("mps", 4096)
    assert (ours["compute_percent"]["mean"], ours["memory_mib"]["peak"]) == (20, 1024)


def test_saved_samples_give_what_the_live_server_does(prometheus, live, tmp_path):
    for metric in BUSY, USED:
        for replica in "ab":
            query = {"query": f'{metric}{{replica="{replica}"}}[2h]', "time": START + 60 * MINUTES}
            with urlopen(f"{prometheus.url}/api/v1/query?{urlencode(query)}") as reply:
                (tmp_path / f"{metric}-{replica}.json").write_bytes(reply.read())
    [saved] = advice(tmp_path)["workloads"]
    for key in "compute_percent", "memory_mib", "hours":
        assert saved[key] == by_name(live)["search"][key]


def test_match_narrows_the_cards_and_nothing_to_read_is_a_failure(prometheus):
    address = ["--prometheus", prometheus.url]
    assert list(by_name(advice(*address, *PERIOD, "--match", "site=west"))) == ["ours"]
    assert "fits --match" in refusal(*address, *PERIOD, "--match", "site=north", status=1)
    closed = f"http://127.0.0.1:{free_port()}"
    assert "cannot be reached" in refusal("--prometheus", closed, status=1)
