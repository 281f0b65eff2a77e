"""`rateio advise` as a command: its flags, its files and its page."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from harness.chromium import Chromium
from harness.kube.programs import program
from harness.server import ROOT, rateio
from harness.tools import output_of

EXAMPLE = ROOT / "examples/advise"


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    """The arguments that read the example."""
    file = tmp_path_factory.mktemp("advise") / "week.om"
    file.write_text(output_of(sys.executable, EXAMPLE / "export.py") + "\n")
    return [file, "--step", "5m"]


def scrape(folder, pod="web-0"):
    labels = f'gpu="0",UUID="GPU-1",modelName="NVIDIA L4",namespace="no",pod={json.dumps(pod)}'
    file = folder / "scrape.txt"
    file.write_text(
        f'DCGM_FI_DEV_GPU_UTIL{{{labels},container="main"}} 10\n'
        f'DCGM_FI_DEV_FB_USED{{{labels},container="main"}} 2000\n'
    )
    return file


def advise(*arguments):
    done = rateio("advise", *arguments, "--format", "json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return report | {"workloads": {each["workload"]: each for each in report["workloads"]}}


def test_it_states_use_and_cards_and_invents_no_price(week):
    report = advise(*week)
    assert report["confident"]
    assert report["monthly_cost"] is None
    assert report["cards"] == {"now": 16, "unheld": 2, "held": 14, "after": 9}
    notebook = report["workloads"]["science/notebook-bo"]
    assert (notebook["hours"], notebook["idle_hours"]) == (168, 158)
    assert notebook["compute_percent"] == {"mean": pytest.approx(900 / 168), "p95": 90, "peak": 90}
    assert notebook["owner_is_guess"]
    nightly = report["workloads"]["retail/reindex"]
    assert (nightly["kind"], nightly["pods_seen"], nightly["pods_at_once"]) == ("CronJob", 7, 1)
    assert "vLLM" in report["workloads"]["retail/chat"]["cautions"][0]


def test_flags_beat_the_config(week):
    report = advise(
        *[*week, "-c", EXAMPLE / "advise.yaml", "--price", "2", "--currency", "eur"],
        *["--class", "media/*=batch", "--isolation", "media/ocr=whole", "--headroom", "100%"],
        *["--exclude", "retail/chat"],
    )
    assert report["monthly_cost"]["now"] == 16 * 2 * 730
    assert report["monthly_cost"]["currency"] == "EUR"
    workloads = report["workloads"]
    assert workloads["media/vision"]["class"] == "batch"
    assert workloads["media/vision"]["advised"]["memory_mib"] == 14080
    assert workloads["media/ocr"]["advised"]["isolation"] == "whole"
    assert workloads["retail/chat"]["patch"] is None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--class", "batch"], "NAMESPACE/NAME=VALUE"),
        (["--class", "a/b=gold"], "online"),
        (["--headroom", "lots"], "--headroom"),
        (["--price", "free"], "--price"),
        (["-c", "absent.yaml"], "absent.yaml"),
    ],
)
def test_a_bad_flag_is_named(tmp_path, flags, words):
    done = rateio("advise", scrape(tmp_path), *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_single_scrape_shows_its_use_and_gives_patches_only_if_the_user_insists(tmp_path):
    out = tmp_path / "out"
    done = rateio("advise", scrape(tmp_path), "--out", out)
    assert done.returncode == 1
    assert "Do not act on this yet" in done.stdout
    assert "no/web" in done.stdout
    assert "--insist" in done.stderr
    assert not out.exists()

    assert not advise(scrape(tmp_path), "--out", out, "--insist")["confident"]
    assert yaml.safe_load((out / "tenants.yaml").read_text())["spec"]["namespaces"] == ["no"]


def test_no_file_is_replaced_unasked(tmp_path):
    source = scrape(tmp_path)
    mine = tmp_path / "tenants.yaml"
    mine.write_text("mine")
    for flags in (["--out", tmp_path], ["--html", mine], ["--html", source, "--overwrite"]):
        assert rateio("advise", source, "--insist", *flags).returncode == 2
    assert mine.read_text() == "mine"
    advise(source, "--insist", "--out", tmp_path, "--overwrite")
    assert "kind: Tenant" in mine.read_text()


def test_kustomize_takes_the_patches(week, tmp_path):
    advise(*week, "--out", tmp_path)
    (tmp_path / "base.yaml").write_text((EXAMPLE / "workloads.yaml").read_text())
    patches = [{"path": str(each.relative_to(tmp_path))} for each in tmp_path.glob("patches/*/*")]
    (tmp_path / "kustomization.yaml").write_text(
        json.dumps({"resources": ["base.yaml"], "patches": patches})
    )
    built = yaml.safe_load_all(output_of(program("kubectl"), "kustomize", tmp_path))
    by_name = {each["metadata"]["name"]: each for each in built}
    assert [name for name, each in by_name.items() if "nvidia" in str(each)] == ["train"]
    (container,) = by_name["rerank"]["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {
        "rateio.dev/gpu": "1",
        "rateio.dev/gpu-memory": "6656Mi",
        "rateio.dev/gpu-compute": "40",
    }


@pytest.mark.parametrize(
    ("failing", "goes_on"),
    [("patch deployment chat", True), ("rollout status deployment chat", False)],
)
def test_the_script_passes_a_refused_patch_and_stops_at_a_failed_rollout(
    week, tmp_path, failing, goes_on
):
    advise(*week, "--out", tmp_path)
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(f'#!/bin/sh\necho "$*"\ncase "$*" in *"{failing}"*) exit 1 ;; esac\n')
    kubectl.chmod(0o755)
    done = subprocess.run(
        ["sh", tmp_path / "apply.sh"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert ("patch deployment ocr" in done.stdout) == goes_on
    assert ("rollout status deployment chat" in done.stdout) != goes_on
    assert ("retail/chat has not rolled out" in done.stderr) != goes_on


def test_the_page_needs_no_other_file_and_shows_names_as_text(week, tmp_path):
    name = "<img src=x>"
    odd = tmp_path / "week.om"
    odd.write_text(week[0].read_text().replace("rerank", name))
    page = tmp_path / "report.html"
    advise(odd, *week[1:], "--price", "1", "--html", page)
    with Chromium(tmp_path) as browser, browser.profile() as new_tab:
        tab = new_tab()
        tab.open(page.as_uri())
        assert "which saves 3,650 USD a month" in tab.texts("body")[0]
        assert f"media/{name}" in tab.texts("td")
        assert tab.texts("figcaption")[:2] == ["Cost of the cards", "Cards over time"]
        assert [request["url"] for request in tab.requests()] == [page.as_uri()]
        assert not tab.errors()
