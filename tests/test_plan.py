"""`rateio plan` finds the fewest cards for each way of sharing, and writes what carries it out."""

import json
import os
import runpy
from pathlib import Path

import pytest
import yaml

from harness import models
from harness.server import ROOT, rateio

EXAMPLE = ROOT / "examples/plan"
DATA = Path(os.environ.get("RATEIO_TEST_DATA", ROOT.parent / "shared/data"))
STRATEGIES = ["dedicated", "time-slice", "mps", "mig", "pool"]
RULE = ["--latency-budget", "0.45", "--headroom", "0"]
HEADER = "model,rate,slo_ms"


def run(*flags, workloads=EXAMPLE / "workloads.csv", profiles=EXAMPLE / "profiles"):
    # On a busy machine the default could run out, and the plan would differ.
    patience = [] if "--solver-time" in flags else ["--solver-time", "1min"]
    return rateio("plan", "--workloads", workloads, "--profiles", profiles, *patience, *flags)


def plan(*flags, status=0, **files):
    """The report, with each option also under its strategy's name."""
    result = run("--requests", 2000, *flags, "--format", "json", **files)
    assert result.returncode == status, result.stderr
    report = json.loads(result.stdout)
    return report | {option["strategy"]: option for option in report["options"]}


def save(file, *lines):
    file.write_text("\n".join(lines) + "\n")
    return file


@pytest.fixture
def on_cpu(tmp_path):
    """A model named as a YAML word, which takes 10 ms on one core and gets 150 a second."""
    models.save(models.scale(2), tmp_path / "double.onnx")
    columns = "model,batch,throughput,latency_s,device_kind,device"
    return {
        "profiles": save(tmp_path / "p.csv", columns, "true,1,100,0.01,cpu,1 CPU core"),
        "workloads": save(tmp_path / "w.csv", f"{HEADER},path", "true,150,200,double.onnx"),
    }


def test_every_way_of_sharing_is_planned_priced_and_the_same_each_time():
    report = plan("--price", "3.6")
    assert [option["strategy"] for option in report["options"]] == STRATEGIES
    for option in report["options"]:
        assert option["feasible"]
        assert option["slo_attainment"] >= 0.99
        assert option["cost_per_million_requests"] == pytest.approx(option["cards"] / 3.1)
        assert all(model["p99_ms"] <= 1.01 * model["slo_ms"] for model in option["models"])
    assert report["dedicated"]["cards"] == 4
    assert report[report["recommended"]]["cards"] < 4
    assert report == plan("--price", "3.6")


def test_the_manual_shows_what_the_example_prints():
    assert run().stdout in (ROOT / "docs/plan.md").read_text()


def test_every_assumption_that_is_printed_can_be_set():
    assumed = {each["flag"]: each["value"] for each in plan("--strategy", "mig")["assumptions"]}
    assert {"--interference", "--switch-time", "--context-memory", "--price"} < set(assumed)
    del assumed["--latency-budget"], assumed["--requests"]
    flags = [f"{flag}={value}" for flag, value in assumed.items()]
    assert plan("--strategy", "mig", *flags) == plan("--strategy", "mig")


@pytest.mark.parametrize(
    ("strategy", "flags"),
    [
        ("mps", ["--interference", "200%"]),
        ("mig", ["--context-memory", "40GiB"]),
        ("mig", ["--headroom", "2"]),
        ("pool", ["--burstiness", "10"]),
    ],
)
def test_a_harsher_assumption_takes_more_cards(strategy, flags):
    usual = plan("--strategy", strategy)[strategy]
    assert plan("--strategy", strategy, *flags)[strategy]["cards"] > usual["cards"]


def test_models_share_a_card_in_turns_only_while_switching_is_cheap(tmp_path):
    workloads = save(tmp_path / "w.csv", HEADER, "embed,200,40", "moderate,100,80")
    for switch, cards in (("0ms", 1), ("20ms", 2)):
        flags = ["--strategy", "time-slice", "--switch-time", switch]
        assert plan(*flags, workloads=workloads)["time-slice"]["cards"] == cards


def test_the_rule_is_not_grown_and_its_misses_are_reported(on_cpu):
    save(on_cpu["workloads"], HEADER, "true,100,30")
    ruled = plan(*RULE, **on_cpu)
    assert (ruled["dedicated"]["cards"], ruled["dedicated"]["feasible"]) == (1, True)
    assert ruled["dedicated"]["slo_attainment"] < 0.5
    assert "--sizing simulation" in ruled["reason"]
    grown = plan(*RULE, "--sizing", "simulation", **on_cpu)["dedicated"]
    assert (grown["cards"], grown["meets_slo"]) == (2, True)


@pytest.mark.parametrize(("name", "cards"), [("s1", 2), ("s3", 5), ("s5", 12), ("s6", 15)])
def test_mig_has_the_optimum_of_parvagpus_rule_in_legal_layouts(name, cards):
    scenario = DATA / "a100-scenarios" / f"{name}.csv"
    if not scenario.exists():
        pytest.skip(f"RATEIO_TEST_DATA has no a100-scenarios/{name}.csv")
    flags = [*RULE, "--card", "A100-80GB", "--strategy", "mig", "--solver-time", "1min"]
    mig = plan(*flags, workloads=scenario, profiles=DATA / "a100-profiles")["mig"]
    assert mig["cards"] == mig["least_cards"] == cards
    faults = runpy.run_path(ROOT / "bench/mig_check.py")["faults"]
    assert faults(DATA, scenario, mig, 0.45) == []
    assert faults(DATA, scenario, mig | {"instances": 2 * mig["instances"]}, 0.45)


def test_a_model_too_rare_to_judge_is_pointed_out(tmp_path):
    workloads = save(tmp_path / "w.csv", HEADER, "embed,500,40", "moderate,0.01,80")
    printed = run("--strategy", "time-slice", workloads=workloads).stdout
    assert '"moderate" is judged on only' in printed


def test_a_solver_that_runs_out_of_time_says_so():
    printed = run("--strategy", "mig", "--solver-time", "1us").stdout
    assert "The solver ran out of time on mig" in printed


def test_a_trace_gives_the_rate_and_its_bursts_take_cards(on_cpu, tmp_path):
    bursts = [str(second + n / 1000) for second in range(100) for n in range(50)]
    trace = save(tmp_path / "trace.csv", "time", *bursts)
    save(on_cpu["workloads"], "model,slo_ms", "true,200")
    traced = plan("--trace", trace, **on_cpu)["pool"]
    assert traced["models"][0]["rate"] == pytest.approx(50, rel=0.02)
    assert traced["cards"] == 3
    save(on_cpu["workloads"], HEADER, "true,50,200")
    assert plan(**on_cpu)["pool"]["cards"] == 1


def test_an_slo_that_nothing_meets_is_named_with_the_best_there_is(tmp_path):
    workloads = save(tmp_path / "w.csv", HEADER, "embed,10,40", "transcribe,1,50")
    report = plan(workloads=workloads, status=1)
    [unmet] = report["unmet"]
    assert (unmet["model"], round(unmet["best_latency_ms"])) == ("transcribe", 59)
    assert report["recommended"] is None
    assert not any(option["feasible"] for option in report["options"])
    assert "the best that can be had is 59" in run(workloads=workloads).stdout


def test_the_other_models_are_still_compared_beside_an_impossible_slo(tmp_path):
    workloads = save(tmp_path / "w.csv", HEADER, "transcribe,1,50", "embed,10,40")
    rest = plan(workloads=workloads, status=1)["without_unmet"]
    result = run("--write", tmp_path / "plan.yaml", workloads=workloads)
    assert "leaves out that one" in result.stdout
    assert f"Recommended: {rest['recommended']}" in result.stdout
    assert not (tmp_path / "plan.yaml").exists()
    save(workloads, HEADER, "embed,10,40")
    assert rest["options"] == plan(workloads=workloads)["options"]


def test_the_recommended_plan_for_a_cpu_is_written_as_a_config(on_cpu, tmp_path):
    assert plan("--write", tmp_path / "rateio.yaml", **on_cpu)["recommended"] == "dedicated"
    for name in ("rateio.yaml", "rateio-2.yaml"):
        checked = rateio("check", "--config", tmp_path / name)
        assert checked.returncode == 0, checked.stderr


def test_a_pool_that_would_miss_behind_one_queue_gets_a_server_a_card(tmp_path):
    scenario = DATA / "a100-scenarios/s6.csv"
    if not scenario.exists():
        pytest.skip("RATEIO_TEST_DATA has no a100-scenarios/s6.csv")
    flags = ["--card", "A100-80GB", "--strategy", "pool", "--write", tmp_path / "rateio.yaml"]
    pool = plan(*flags, workloads=scenario, profiles=DATA / "a100-profiles")["pool"]
    assert (pool["cards_per_server"], pool["meets_slo"]) == (1, True)
    assert len(list(tmp_path.glob("*.yaml"))) == pool["cards"] > 1


def test_the_report_says_when_others_beat_the_pool_with_several_processes(tmp_path):
    columns = "model,batch,processes,throughput,latency_s,device"
    rows = ["m,1,1,100,0.01,A100-80GB", "m,1,3,100,0.01,A100-80GB"]
    files = {
        "profiles": save(tmp_path / "p.csv", columns, *rows),
        "workloads": save(tmp_path / "w.csv", HEADER, "m,200,200"),
    }
    flags = ["--strategy", "dedicated", "--strategy", "pool"]
    assert "Some replicas of dedicated are several processes" in run(*flags, **files).stdout
    assert "several processes" not in run(*flags, "--max-processes", 1, **files).stdout


def test_times_are_never_carried_to_another_card_unasked():
    refused = run("--card", "L40S")
    assert refused.returncode == 2
    assert 'measured on "A100-80GB"' in refused.stderr
    assert "not scaled" in run("--card", "L40S", "--any-device", "--strategy", "mig").stderr
    report = plan("--card", "L40S", "--any-device")
    assert (report["mig"]["feasible"], report["mig"]["reason"]) == (False, "the L40S has no MIG")
    assert report["mps"]["feasible"]


def test_a_load_past_the_limit_of_cards_has_no_plan(tmp_path):
    workloads = save(tmp_path / "w.csv", HEADER, "transcribe,1000000,2000")
    for option in plan(workloads=workloads, status=1)["options"]:
        assert "limit of 2000 cards" in option["reason"]


def test_the_pools_config_for_each_machine_passes_check(on_cpu, tmp_path):
    flags = ["--strategy", "pool", "--highest-rate", "--write", tmp_path / "rateio.yaml"]
    report = plan(*flags, **on_cpu)
    assert report["pool"]["cards"] == 2
    assert 70 < report["highest_rate"] < 100
    for name in ("rateio.yaml", "rateio-2.yaml"):
        checked = rateio("check", "--config", tmp_path / name)
        assert checked.returncode == 0, checked.stderr
        assert list(yaml.safe_load((tmp_path / name).read_text())["models"]) == ["true"]


def test_a_config_for_cards_is_understood_and_has_the_plans_places(tmp_path):
    file = tmp_path / "rateio.yaml"
    pool = plan("--strategy", "pool", "--write", file)["pool"]
    assert pool["cards_per_server"] == pool["cards"]
    written = yaml.safe_load(file.read_text())["models"]
    assert {(name, device) for name in written for device in written[name]["devices"]} == {
        (replica["model"], f"gpu{replica['card']}") for replica in pool["replicas"]
    }
    # Neither the cards nor the models are here.
    assert rateio("check", "--config", file).returncode == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--headroom", "20"], "--headroom: must be"),
        (["--latency-budget", "0"], "--latency-budget: must be"),
        (["--sizing", "rule"], "needs --latency-budget"),
        (["--model-memory", "2048"], "from 1MiB"),
        (["--card", "A100"], "comes in several sizes"),
        (["--write", "WORKLOADS"], "would overwrite"),
        ([], 'no profile of "embd"; did you mean "embed"?'),
    ],
)
def test_bad_usage_names_its_cause(tmp_path, flags, message):
    workloads = save(tmp_path / "w.csv", HEADER, "embed,1,50" if flags else "embd,1,50")
    result = run(*[workloads if f == "WORKLOADS" else f for f in flags], workloads=workloads)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
