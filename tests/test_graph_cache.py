"""The cache of optimised graphs, as `rateio check` fills it and `rateio serve` uses it."""

import json
import os
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from harness import models
from harness.server import BINARY, Server, rateio, write_config
from harness.triton import Client
from harness.waiting import PATIENCE

WIDTH = 512
SIZE = 4 * WIDTH * WIDTH
ROW = np.ones((1, WIDTH), np.float32)


def matrix(factor):
    """Multiplies by the factor, with a mebibyte of weights."""
    x, y = (models.value(name, ["rows", WIDTH]) for name in "xy")
    weights = factor * np.eye(WIDTH, dtype=np.float32)
    return models.model([models.node("MatMul", ["x", "w"], ["y"])], [x], [y], w=weights)


class Site:
    """A config with one model, "m", and a cache of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "state/graphs"
        self.file = models.save(matrix(2), folder / "m.onnx")
        self.configure()

    def configure(self, **config):
        defaults = {"state": "state", "models": {"m": {"path": self.file}}}
        self.config = write_config(self.folder, **defaults | config)

    def check(self, status=0):
        result = rateio("check", "--config", self.config, "--format", "json")
        assert result.returncode == status, result.stdout + result.stderr
        self.log = result.stderr
        return json.loads(result.stdout)[0]

    def serve(self):
        """Where the model was loaded from, and what it multiplies by."""
        with Server(self.folder, "--config", self.config) as server:
            factor = Client(server, "binary").infer("m", ROW)[0, -1]
            loads = server.metrics().samples("rateio_model_loads_total")
            self.log = server.log
        [origin] = [sample.labels["from"] for sample in loads if sample.value]
        return origin, factor

    def graphs(self):
        return set(self.cache.glob("*.graph"))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_check_fills_the_cache_for_the_server_and_reports_the_weights(site):
    assert SIZE <= site.check()["weights_bytes"] <= 1.25 * SIZE
    assert site.serve() == ("cache", 2)


def test_a_graph_is_found_by_content_wherever_the_model_and_the_cache_have_moved(site):
    site.check()
    shutil.copytree(site.folder / "state", site.folder / "moved")
    site.file = shutil.copy(site.file, site.folder / "other.onnx")
    site.configure(state="moved")
    assert site.serve() == ("cache", 2)


@pytest.mark.parametrize("weights_file", [None, "weights.bin"])
def test_weights_rewritten_in_place_with_their_old_size_and_time_are_noticed(site, weights_file):
    models.save(matrix(2), site.file, weights_file)
    site.check()
    file = site.folder / weights_file if weights_file else site.file
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(np.float32(2).tobytes(), np.float32(3).tobytes()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site.serve() == ("file", 3)


def zero(file):
    file.write_bytes(bytes(file.stat().st_size))


def halve(file):
    os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize(
    ("name", "damage"),
    [("weights", zero), ("weights", halve), ("graph.onnx", os.remove), ("manifest", halve)],
)
def test_a_damaged_graph_is_made_again(site, name, damage):
    site.check()
    [graph] = site.graphs()
    damage(graph / name)
    assert site.serve() == ("file", 2)
    assert "is damaged" in site.log
    assert site.serve() == ("cache", 2)


def make_pipe(file):
    file.unlink()
    os.mkfifo(file)


@pytest.mark.parametrize("damage", [halve, make_pipe])
def test_damaged_notes_are_passed_over(site, damage):
    expected = site.check()
    notes = set(site.cache.iterdir()) - site.graphs()
    assert {note.suffix for note in notes} == {".digest", ".record", ".verdict"}
    for note in notes:
        damage(note)
    assert site.check() == expected


def check_with_files_limited(site, size, at_the_limit):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, at_the_limit)

    command = [BINARY, "check", "--config", site.config]
    return subprocess.run(
        command, preexec_fn=limit, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def test_a_kill_in_the_middle_of_a_write_leaves_nothing_once_the_model_loads_again(site):
    killed = check_with_files_limited(site, SIZE * 3 // 2, signal.SIG_DFL)
    assert killed.returncode == -signal.SIGXFSZ
    assert list(site.cache.glob(".draft-*/weights"))
    assert site.serve() == ("file", 2)
    assert not list(site.cache.glob(".draft-*"))


@pytest.mark.parametrize("room", [SIZE // 2, SIZE * 3 // 2])
def test_a_disk_that_fills_during_a_write_costs_only_that_graph(site, room):
    result = check_with_files_limited(site, room, signal.SIG_IGN)
    assert result.returncode == 0, result.stdout
    assert result.stderr.count("cannot keep optimised graphs") == 1
    assert not site.graphs()
    assert not list(site.cache.glob(".draft-*"))
    site.check()
    assert site.graphs()


def test_models_are_served_with_one_warning_where_the_cache_cannot_be_written(site):
    site.cache.parent.mkdir()
    site.cache.write_text("in the way")
    assert site.serve() == ("file", 2)
    assert site.log.count("cannot keep optimised graphs") == 1


def test_a_size_of_zero_writes_nothing(site):
    site.configure(loading={"cache_size": 0})
    assert site.serve() == ("file", 2)
    assert not site.cache.exists()
    assert "warning" not in site.log


def test_the_least_recently_used_graph_goes_when_the_cache_is_full(site):
    def use(factor):
        before = site.graphs()
        site.file = models.save(matrix(factor), site.folder / f"{factor}.onnx")
        site.configure(loading={"cache_size": "5MiB"})
        site.check()
        return site.graphs() - before

    first, second = use(1), use(2)
    (site.cache / "notes.txt").write_text("someone else's")
    assert site.graphs() == first | second
    assert not use(1)
    third = use(3)
    assert site.graphs() == first | third
    assert sum(file.stat().st_size for file in site.cache.rglob("*")) <= 5 << 20
    assert (site.cache / "notes.txt").exists()


def test_several_processes_may_fill_one_cache_at_once(site):
    with ThreadPoolExecutor() as threads:
        checks = [threads.submit(rateio, "check", "--config", site.config) for _ in range(4)]
    assert [(check.result().returncode, check.result().stderr) for check in checks] == [(0, "")] * 4
    assert len(site.graphs()) == 1
    assert not list(site.cache.glob(".draft-*"))
    assert site.serve() == ("cache", 2)


def test_check_says_when_a_model_can_never_fit(site):
    site.configure(devices={"small": {"kind": "cpu", "memory": "1MiB", "reserve": 0}})
    detail = site.check(status=1)["detail"]
    assert "cannot be served: it needs 1.1" in detail
    assert 'device "small" has 1 MiB;' in detail


def test_check_counts_what_is_pinned_and_each_tenants_quota(site):
    other = models.save(matrix(3), site.folder / "other.onnx")
    served = {"m": {"path": site.file}, "pinned": {"path": other, "load": "pinned"}}
    site.configure(devices={"small": {"kind": "cpu", "memory": "2MiB"}}, models=served)
    assert "left of its 2 MiB" in site.check(status=1)["detail"]
    site.configure(tenants={"team": {"anonymous": True, "quota": {"memory": "1MiB"}}})
    assert "quota.memory" in site.check(status=1)["detail"]


def test_weights_that_are_not_cached_may_be_overwritten_while_they_serve(site):
    x, y = (models.value(name, ["rows", WIDTH]) for name in "xy")
    twos = np.full(WIDTH, 2, np.float32)
    models.save(
        models.model([models.node("Mul", ["x", "w"], ["y"])], [x], [y], w=twos), site.file, "w"
    )
    site.configure(loading={"cache_size": 0})
    with Server(site.folder, "--config", site.config) as server:
        (site.folder / "w").write_bytes(b"")
        assert Client(server, "binary").infer("m", ROW)[0, -1] == 2


def test_a_load_removes_the_drafts_of_the_dead_before_it_makes_its_own(site):
    (site.cache / ".draft-abcdef").mkdir(parents=True)
    models.save(models.model([models.node("Conjure", ["x"], ["y"])], [], []), site.file)
    site.check(status=1)
    assert not list(site.cache.glob(".draft-*"))


@pytest.mark.parametrize(
    ("location", "complaint"),
    [
        ("../weights.bin", "outside the model's folder"),
        ("link", "outside the model's folder"),
        ("pipe", "not a regular file"),
    ],
)
def test_weights_must_be_regular_files_in_the_models_folder(site, location, complaint):
    models.save(matrix(2), site.file, "weights.bin")
    proto = onnx.load(site.file, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    site.file = site.folder / "inner/m.onnx"
    site.file.parent.mkdir()
    site.file.write_bytes(proto.SerializeToString())
    site.file.with_name("link").symlink_to("../weights.bin")
    os.mkfifo(site.file.with_name("pipe"))
    site.configure()
    assert complaint in site.check(status=1)["detail"]
