"""`rateio profile`: what it measures, where it stops, and the file that it keeps."""

import csv
import json
import os

import pytest
from pytest import approx  # noqa: PT013

from harness import models
from harness.server import rateio

QUICK = ["--runs", 3, "--time-limit", "2s"]


@pytest.fixture(autouse=True)
def _two_cores():
    """Every core runs at once and takes a part of the memory, so their number must be known."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    yield
    os.sched_setaffinity(0, allowed)


def profile(folder, *arguments):
    done = rateio("profile", *arguments, "--format", "json", cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(folder, *arguments, status=2):
    done = rateio("profile", *arguments, cwd=folder)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    return done.stderr


def saved(folder, name, proto):
    models.save(proto, folder / f"{name}.onnx")
    return f"{name}.onnx"


def rows_of(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


def batches(report):
    return [row["batch"] for row in report["batches"]]


def test_it_measures_each_batch_size_and_stores_what_it_reports(tmp_path):
    file = saved(tmp_path, "wide", models.hungry())
    report = profile(tmp_path, file, *QUICK, "--max-batch", 3, "--length", 32)
    assert (report["file"], report["inputs"], batches(report)) == ("wide.csv", "x=1x32", [1, 2, 3])
    assert not any("overhead" in note for note in report["notes"])
    assert report["request_overhead_ms"] + report["run_overhead_ms"] > 0
    for row, stored in zip(report["batches"], rows_of(tmp_path / "wide.csv"), strict=True):
        assert row["runs"] >= 3
        assert row["throughput"] == approx(1000 * row["batch"] / row["mean_ms"])
        working = row["memory_bytes"] - report["weights_bytes"]
        assert working == approx(row["batch"] * 32 * 65536, rel=0.3)
        assert float(stored["throughput"]) == approx(row["throughput"], rel=1e-5)
        assert (stored["rateio_profile"], stored["device_kind"]) == ("1", "cpu")
        assert stored["source"] == str(tmp_path / file)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["wide.csv", file]


def test_a_plan_reads_the_profile_and_promises_no_more_than_was_measured(tmp_path):
    file = saved(tmp_path, "wide", models.hungry())
    report = profile(tmp_path, file, *QUICK, "--max-batch", 2, "--length", 256, "-o", "profiles/")
    slo_ms = 100 * report["batches"][-1]["mean_ms"] + 10
    (tmp_path / "workloads.csv").write_text(f"model,rate,slo_ms\nwide,1,{slo_ms:.0f}\n")
    flags = ["--workloads", "workloads.csv", "--profiles", "profiles", "--highest-rate"]
    done = rateio("plan", *flags, "--format", "json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    capacity = report["lanes"] * max(row["throughput"] for row in report["batches"])
    assert 0 < json.loads(done.stdout)["highest_rate"] <= 1.001 * capacity


def test_it_stops_at_the_batch_that_does_not_fit(tmp_path):
    file = saved(tmp_path, "wide", models.hungry())
    flags = [file, "--runs", 3, "--time-limit", "5s"]
    report = profile(tmp_path, *flags, "--max-batch", 4096, "--memory", "24MiB")
    assert 1 <= batches(report)[-1] < 24
    assert f"a batch of {2 * batches(report)[-1]} does not fit" in " ".join(report["notes"])
    flags += ["--memory", "24MiB", "--length", 1000, "--replace"]
    assert "a batch of 1 does not fit" in refusal(tmp_path, *flags, status=1)
    assert len(rows_of(tmp_path / "wide.csv")) == len(batches(report))


def test_it_stops_when_the_time_is_up(tmp_path):
    file = saved(tmp_path, "wide", models.hungry())
    report = profile(tmp_path, file, "--max-batch", 65536, "--time-limit", "100ms")
    assert "raise --time-limit" in report["notes"][0]
    assert batches(report)[-1] < 65536


def test_a_model_that_cannot_be_batched_has_one_row_and_the_reason(tmp_path):
    file = saved(tmp_path, "model", models.centre())
    done = rateio("profile", f"centre={file}", *QUICK, "-o", "new/folder/", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "the server runs it unbatched" in done.stdout
    assert "The profile is in new/folder/centre.csv" in done.stdout
    assert [row["batch"] for row in rows_of(tmp_path / "new/folder/centre.csv")] == ["1"]


def test_a_second_run_keeps_other_sizes_and_never_spoils_another_profile(tmp_path):
    flags = [saved(tmp_path, "twice", models.scale(2)), *QUICK, "--max-batch", 1]
    stored = tmp_path / "twice.csv"
    profile(tmp_path, *flags)
    # As a spreadsheet may save it, and as if it had been measured on an instance of three slices.
    rows = [{**row, "mig_slices": 3} for row in rows_of(stored)]
    with stored.open("w", newline="", encoding="utf-8-sig") as text:
        writer = csv.DictWriter(text, sorted(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    before = stored.read_bytes()
    assert 'has the inputs "x=1x8", not "x=1x16"' in refusal(tmp_path, *flags, "--length", 8)
    assert stored.read_bytes() == before
    profile(tmp_path, *flags)
    assert [row["mig_slices"] for row in rows_of(stored)] == ["0", "3"]

    stored.write_text("name,telephone\nAna,1\n")
    assert "--replace" in refusal(tmp_path, *flags)
    profile(tmp_path, *flags, "--replace")
    assert len(rows_of(stored)) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--length", "4..20"], "requests of one shape"),
        (["--shape", "x=4,16"], "requests of one row"),
        (["--value", "nothing=1"], '"nothing"'),
        (["--value", "x=99999"], "a batch of 1 fails"),
        (["--slices", 3], "--slices is for a MIG instance"),
        (["--max-batch", 0], "--max-batch"),
        (["--time-limit", "1ms"], "at least 100 ms"),
        (["--output", "table.onnx/profile.csv"], "--output"),
    ],
)
def test_bad_flags_are_refused_and_nothing_is_written(tmp_path, flags, message):
    file = saved(tmp_path, "table", models.lookup())
    assert message in refusal(tmp_path, file, *flags)
    assert [path.name for path in tmp_path.iterdir()] == [file]


def test_a_gguf_model_is_refused_with_what_to_use_instead(tmp_path, tiny_model):
    assert "rateio fit" in refusal(tmp_path, tiny_model)
