"""The layering check fails on what it is there to catch."""

import subprocess
import sys

import pytest

import clashes
import layering
from harness.server import ROOT


@pytest.fixture
def check(tmp_path):
    def problems(files):
        src = tmp_path / "src"
        for name, text in files.items():
            (src / name).parent.mkdir(parents=True, exist_ok=True)
            (src / name).write_text(text)
        return layering.problems(src, sorted(src.rglob("*")))

    return problems


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("base/a.h", '"net/address.h"'),
        ("base/a_test.cc", '"cli/serve.h"'),
        ("engine/a.cc", "<api/kserve/http.h>"),
        ("backend/onnx/a.cc", '"engine/engine.h"'),
        ("cluster/a.cc", '"pool/pool.h"'),
        ("plan/a.cc", '"kube/client.h"'),
        ("telemetry/a.cc", '"usage/ledger.h"'),
    ],
)
def test_an_include_that_points_up_fails(check, file, header):
    (problem,) = check({file: f"// A comment.\n\n  #  include {header}\n"})
    assert problem.startswith(f"src/{file}:3: ")
    assert "above" in problem


@pytest.mark.parametrize("header", ['"../cli/a.h"', '"base/../cli/a.h"', "<../cli/a.h>", '"a.h"'])
def test_an_include_that_hides_its_layer_fails(check, header):
    assert len(check({"net/a.cc": f"#include {header}\n"})) == 1


@pytest.mark.parametrize("file", ["misc/a.cc", "a.cc"])
def test_a_file_outside_the_layers_fails(check, file):
    (problem,) = check({file: ""})
    assert "not a layer" in problem


@pytest.mark.parametrize("layer", ["pool", "cluster"])
@pytest.mark.parametrize(
    "header",
    [
        *['"net/address.h"', '"wire/inference.pb.h"', '"base/clock.h"', '"base/log.h"'],
        *["<thread>", "<mutex>", "<pthread.h>", "<ctime>", "<sys/time.h>", "<sys/socket.h>"],
        *["<boost/asio.hpp>", "<grpcpp/grpcpp.h>", "<cuda.h>", "<nvml.h>", "<kubernetes/api.h>"],
    ],
)
def test_a_deciding_layer_may_not_include_io_threads_or_clocks(check, layer, header):
    (problem,) = check(
        {f"{layer}/a.h": f"#include {header}\n", "engine/a.h": f"#include {header}\n"}
    )
    assert problem.startswith(f"src/{layer}/a.h:1: ")


def test_a_deciding_layer_may_not_get_them_through_another_header(check):
    files = {
        "pool/a.h": '#include "base/b.h"\n',
        "base/b.h": '#include "base/b.h"\n#include <thread>',
    }
    (problem,) = check(files)
    assert problem.endswith("base/b.h includes thread")


@pytest.mark.parametrize("call", ["std::chrono::steady_clock::now()", "Time::clock :: now ()"])
def test_a_deciding_layer_may_not_read_a_clock(check, call):
    (problem,) = check({"pool/a.cc": f"#include <chrono>\nauto t = {call};\n"})
    assert problem.startswith("src/pool/a.cc:2: ")


def test_what_the_rules_allow_passes(check):
    pure = """#include <chrono>
#include <gtest/gtest.h>
#include "base/units.h"
#include "cluster/quota.h"
#include "pool/queue.h"
// #include <thread>, and never steady_clock::now().
/* #include "cli/serve.h" */
Time Simulation::now() const { return clock_.now(); }
"""
    assert (
        check({"pool/a.cc": pure, "cli/a.cc": '#include "base/clock.h"\n#include <thread>'}) == []
    )


def test_the_command_exits_1_and_names_the_include(check, tmp_path):
    check({"base/a.h": '#include "cli/serve.h"\n'})
    command = [sys.executable, ROOT / "scripts/layering.py", tmp_path / "src"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "src/base/a.h:1" in result.stdout


def test_two_types_of_one_name_clash_unless_a_namespace_keeps_them_apart(tmp_path):
    def write(name, *spaces):
        opens = "".join(f"namespace {space}{' ' * bool(space)}{{\n" for space in spaces)
        closes = "}  // namespace\n" * len(spaces)
        (tmp_path / name).write_text(f"{opens}struct Reply;\nstruct Reply {{\n}};\n{closes}")

    write("a.h", "rateio::kube")
    write("b.cc", "rateio::kube", "")
    write("c.h", "rateio::net")
    assert clashes.problems(tmp_path) == []
    write("d.h", "rateio", "kube")
    [problem] = clashes.problems(tmp_path)
    assert "d.h:4: rateio::kube::Reply is also defined at" in problem
