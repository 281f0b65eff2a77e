"""`rateio simulate` places pods legally, compares policies, and reads files as people save them."""

import csv
import json
import os
import random
import re
import shlex
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

from harness.server import ROOT, rateio

EXAMPLE = ROOT / "examples/simulate"
TRACE = Path(os.environ.get("RATEIO_TEST_DATA", ROOT.parent / "shared/data")) / "cluster-trace"
POLICIES = ["rateio", "fgd", "best-fit", "first-fit"]
NODES = "sn,cpu_milli,memory_mib,gpu,model"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli"


def run(folder, *flags):
    return rateio("simulate", "--nodes", "nodes.csv", "--pods", "pods.csv", *flags, cwd=folder)


def report(folder, *flags):
    result = run(folder, *flags, "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def save(folder, nodes, pods):
    folder.mkdir(exist_ok=True)
    (folder / "nodes.csv").write_text("\n".join(nodes) + "\n")
    (folder / "pods.csv").write_text("\n".join(pods) + "\n")
    return folder


def rows(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def placements(folder, *flags):
    report(folder, "--placements", "out.csv", *flags)
    return rows(folder / "out.csv")


@pytest.fixture
def mixed(tmp_path):
    """More pods than fit, short of each thing in turn."""
    draw = random.Random(1)
    nodes = [
        f"n{i},{draw.choice([32, 96])}000,{draw.choice([131072, 393216])},"
        f"{draw.choice([1, 2, 8])},{draw.choice(['T4', 'G2', 'V100M32'])}"
        for i in range(40)
    ]
    sizes = ["0,0", "1,110", "1,320", "1,470", "1,810", "1,1000", "1,1000", "2,1000", "8,1000"]
    pods = [
        f"p{i},{draw.choice([1000, 3152, 12000])},{draw.choice([5600, 65536])},"
        f"{draw.choices(sizes, [9] * 7 + [2, 1])[0]},{draw.choice(['', '', 'T4', 'T4|V100M32'])},"
        f"{10 * i},{10 * i + draw.randrange(9000)}"
        for i in range(400)
    ]
    return save(tmp_path, [NODES, *nodes], [f"{PODS},gpu_spec,creation_time,deletion_time", *pods])


def allocated_by(placed, nodes, pods):
    """Checks each placement by the trace's own rules, and gives the percent of cards allocated."""
    free = {
        node["sn"]: [int(node["cpu_milli"]), int(node["memory_mib"]), [1000] * int(node["gpu"])]
        for node in nodes
    }
    models = {node["sn"]: node["model"] for node in nodes}
    assert [row["pod"] for row in placed] == [pod["name"] for pod in pods]
    taken = 0
    for row, pod in zip(placed, pods, strict=True):
        cpu, memory, count, milli = (int(pod[key]) for key in PODS.split(",")[1:])
        fitting = [
            name
            for name in ([row["node"]] if row["node"] else free)
            if free[name][0] >= cpu
            and free[name][1] >= memory
            and sum(room >= milli for room in free[name][2]) >= count
            and (not count or not pod["gpu_spec"] or models[name] in pod["gpu_spec"].split("|"))
        ]
        assert bool(fitting) == bool(row["node"]), row
        cards = {int(card) for card in row["cards"].split("|") if card}
        assert len(cards) == (count if row["node"] else 0), row
        for name in fitting:
            free[name][0] -= cpu
            free[name][1] -= memory
            for card in cards:
                free[name][2][card] -= milli
                assert free[name][2][card] >= 0, row
            taken += count * milli
    return taken / 10 / sum(int(node["gpu"]) for node in nodes)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_pod_is_placed_legally_exactly_when_it_fits(mixed, policy):
    (figures,) = report(mixed, "--policy", policy, "--placements", "out.csv")["policies"]
    assert (mixed / "out.csv").read_text().startswith("pod,node,cards\n")
    placed = rows(mixed / "out.csv")
    allocated = allocated_by(placed, rows(mixed / "nodes.csv"), rows(mixed / "pods.csv"))
    assert figures["allocated_percent"] == pytest.approx(allocated)
    assert figures["unplaced"] == sum(not row["node"] for row in placed) > 0
    assert 0 < figures["stranded_percent"] <= 100.001 - allocated


def test_a_placement_does_not_depend_on_the_pods_that_follow(mixed):
    whole = placements(mixed)
    first = (mixed / "pods.csv").read_text().splitlines()[:151]
    (mixed / "pods.csv").write_text("\n".join(first))
    assert placements(mixed) == whole[:150]


@pytest.mark.skipif(not TRACE.exists(), reason="RATEIO_TEST_DATA has no cluster-trace/")
def test_the_real_trace_is_placed_legally_and_better_than_by_the_baselines(tmp_path):
    (tmp_path / "nodes.csv").symlink_to(TRACE / "nodes.csv")
    (tmp_path / "pods.csv").symlink_to(TRACE / "pods-gpuspec33.csv")
    files = rows(tmp_path / "nodes.csv"), rows(tmp_path / "pods.csv")
    allocated = allocated_by(placements(tmp_path), *files)
    baselines = report(tmp_path, "--policy", "fgd", "--policy", "best-fit")["policies"]
    assert all(allocated > line["allocated_percent"] for line in baselines)


def test_an_experiment_is_the_mean_of_its_seeds(mixed):
    flags = ["--experiment", "--cards", 600, "--inflate", "120%"]
    both = report(mixed, *flags, "--seeds", 2, "--seed", 7)
    each = [report(mixed, *flags, "--seeds", 1, "--seed", seed)["policies"] for seed in (7, 8)]
    assert [line["policy"] for line in both["policies"]] == POLICIES[:3]
    assert both["cards"] == 600
    for mean, *own in zip(both["policies"], *each, strict=True):
        first, second = (line["allocated_percent"] for line in own)
        assert first != second
        assert mean["allocated_percent"] == pytest.approx((first + second) / 2)
        spread = mean["deviations"]["allocated_percent"]
        assert spread == pytest.approx(abs(first - second) / 2**0.5, abs=1e-6)
        assert mean["allocated_percent_at_100"] <= mean["allocated_percent"]
        assert 720 - 8 <= mean["asked_cards"] <= 720


def test_a_replay_on_fewer_cards_has_longer_waits_and_repeats_itself(mixed):
    flags = ["--replay", "--tenants", 3, "--policy", "rateio"]
    roomy, tight = (report(mixed, *flags, "--cards", cards) for cards in (2000, 60))
    assert roomy["policies"][0]["wait_max_seconds"] == 0
    (figures,) = tight["policies"]
    assert figures["wait_mean_seconds"] > 60
    assert figures["evictions"] == sum(line["pods"] for line in tight["evictions"]) > 0
    assert figures["fairness"] > 0.95
    assert sum(line["pods"] for line in tight["tenants"]) == 400
    assert report(mixed, *flags, "--cards", 60) == tight


def test_the_best_connected_cards_come_from_nvidia_smi(tmp_path):
    save(tmp_path, [f"{NODES},topology", "n,1,1,3,T4,topo.txt"], [PODS, "p,1,1,2,1000"])
    matrix = "GPU0 GPU1 GPU2\nGPU0 X SYS NV2\nGPU1 SYS X PIX\nGPU2 NV2 PIX X\n"
    (tmp_path / "topo.txt").write_text(matrix, encoding="utf-16")
    assert placements(tmp_path)[0]["cards"] == "0|2"


def test_a_plan_frees_a_card_with_one_move(tmp_path):
    pods = [PODS, "a,1,1,1,300", "b,1,1,1,300"]
    save(tmp_path, [NODES, "x,9,9,1,T4", "y,9,9,1,T4"], [f"{PODS},nodes", *pods[1:]])
    assert "No moves would free another card" in run(tmp_path, "--defragment", "card").stdout
    (tmp_path / "pods.csv").write_text(f"{PODS},nodes\na,1,1,1,300,\nb,1,1,1,300,y\n")
    (move,) = report(tmp_path, "--policy", "first-fit", "--defragment", "card")["moves"]
    assert (move["frees"], move["pod"], move["to_node"]) == ("card 0 of x", "a", "y")


def test_files_from_a_spreadsheet_give_the_same_placements(mixed):
    clean = placements(mixed)
    for file in (mixed / "nodes.csv", mixed / "pods.csv"):
        head, *lines = file.read_text().replace(",", ";").splitlines()
        lines = ["Cluster export;;", "", head.upper(), *lines, ";;"]
        file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert placements(mixed) == clean


@pytest.mark.parametrize(
    ("separator", "written", "seconds"),
    [(";", "3.600", 3600), (";", "3,600", 3.6), ("\t", "3,600", 3600), (",", "3.600", 3.6)],
)
def test_a_times_marks_go_by_the_files_separator(tmp_path, separator, written, seconds):
    head = f"{PODS},creation_time,duration".replace(",", separator)
    pods = [separator.join([*"a1111", time, time]) for time in ("0", written)]
    save(tmp_path, [NODES, "n,9,9,1,T4"], [head, *pods])
    assert report(tmp_path, "--replay")["span_seconds"] == 2 * seconds


def test_a_bad_value_is_named_and_leaves_the_last_results_alone(mixed):
    (mixed / "out.csv").write_text("kept")
    (mixed / "pods.csv").write_text(f"{PODS}\na,1,1,1,500\nb,four,1,1,500\n")
    result = run(mixed, "--placements", "out.csv")
    assert (result.returncode, result.stdout) == (2, "")
    assert 'pods.csv: row 3, column "cpu_milli"' in result.stderr
    assert (mixed / "out.csv").read_text() == "kept"


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--replay --experiment", "does not go with"),
        ("--seeds 3", "needs --experiment"),
        ("--experiment --inflate 1.3", "with its % sign"),
        ("--policy fgd --policy rateio --placements out.csv", "takes one --policy"),
        ("--placements ./pods.csv", "would overwrite the file of --pods"),
        ("--html no/such.html", "cannot write no/such.html"),
        ("--tenant-column team", "lacks the column team"),
        ("--cards 6000000", "the limit of 100000 nodes"),
    ],
)
def test_bad_flags_are_refused(mixed, flags, error):
    result = run(mixed, *flags.split())
    assert result.returncode == 2
    assert error in result.stderr


@pytest.mark.parametrize("mode", [["--placements", "out.csv"], ["--replay"], ["--experiment"]])
def test_names_stay_text_in_the_page_and_the_csv(tmp_path, mode):
    pods = ["=1+1,1,1,1,1000,<b>ads</b>,0,60", "<script>x</script>,1,1,1,1000,lab,0,60"]
    save(tmp_path, [NODES, '"@n,1",9,9,1,T4'], [f"{PODS},tenant,creation_time,duration", *pods])
    report(tmp_path, *mode, "--html", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&#60;b&#62;ads" in page
    assert "<script" not in page
    plots = [ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", page)]
    assert len(plots) >= 3
    for plot in plots:
        lines = [path.get("d") for path in plot.iter("path") if path.get("fill") == "none"]
        assert lines
        assert all(re.fullmatch(r"M[\d. hL]+L[\d. ]+", line) for line in lines)
    if "--placements" in mode:
        assert rows(tmp_path / "out.csv")[0] == {"pod": "'=1+1", "node": "'@n,1", "cards": "0"}


def test_the_example_keeps_its_services_running_while_an_owner_reclaims():
    figures = report(EXAMPLE, "--config", "tenants.yaml", "--replay", "--policy", "rateio")
    classes = {line["class"]: line for line in figures["classes"]}
    assert (classes["online"]["evictions"], classes["online"]["unplaced"]) == (0, 0)
    assert "reclaim" in [line["cause"] for line in figures["evictions"]]


def test_the_commands_of_the_docs_run_on_the_example(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    pages = "".join((ROOT / page).read_text() for page in ("README.md", "docs/simulate.md"))
    commands = re.findall(r"^rateio (simulate .*examples/.*)", pages.replace("\\\n", ""), re.M)
    assert len(commands) >= 3
    for command in commands:
        result = rateio(*shlex.split(command, comments=True), cwd=tmp_path)
        assert (result.returncode, result.stderr) == (0, ""), command
