"""What goes into a release. `./run package` builds the conda package itself, and tests it."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.python_models import write_model
from harness.server import BINARY, ROOT
from harness.tools import output_of
from harness.waiting import PATIENCE

RECIPE = yaml.safe_load((ROOT / "deploy/conda/recipe.yaml").read_text())


def run(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "a prefix"
    output_of("cmake", "--install", BINARY.parents[1], "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def version():
    return output_of(ROOT / "scripts/version.sh")


def test_an_install_has_the_files_that_the_recipe_expects(prefix):
    expected = RECIPE["tests"][0]["package_contents"]["files"]
    assert [name for name in expected if not (prefix / name).stat().st_size] == []
    assert (prefix / "share/zsh/site-functions/_rateio").read_text().startswith("#compdef rateio")


def test_an_install_runs_python_and_gguf_models_with_nothing_activated(
    prefix, tmp_path, tiny_model
):
    write_model(tmp_path / "models", "words")
    command = [prefix / "bin/rateio", "check", "--model-repository", "models", tiny_model]
    checked = run(*command, cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "words" in checked.stdout
    assert "tiny" in checked.stdout


def test_an_install_runs_its_own_demo_whatever_python_the_user_has(prefix, tmp_path):
    (tmp_path / "argparse.py").write_text("raise SystemExit('the wrong argparse')")
    env = {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    refused = run(prefix / "bin/rateio", "demo", "--seconds", "0", cwd=tmp_path, env=env)
    assert refused.returncode == 2
    assert "--seconds must be from 0.1 to 3600" in refused.stderr
    assert not list(prefix.rglob("__pycache__"))


def test_a_program_without_its_demo_says_where_it_looked(prefix, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/rateio").hardlink_to(prefix / "bin/rateio")
    refused = run(tmp_path / "bin/rateio", "demo")
    assert refused.returncode == 1
    assert f"the demo is not at {tmp_path}/share/rateio/demo/demo.py" in refused.stderr


def test_the_version_comes_first_and_then_what_was_built(prefix, version):
    first, *rest = run(prefix / "bin/rateio", "--version", env={}).stdout.splitlines()
    assert first == f"rateio {version}"
    facts = dict(line.split(": ") for line in rest)
    assert re.fullmatch(r"[0-9a-f]{12}(-dirty)?|unknown", facts["commit"])
    pins = toolchain("release")
    assert facts["build"] == "cpu"
    assert facts["onnxruntime"] == pins["onnxruntime-cpp"][0]
    assert facts["llama.cpp"] == pins["llama.cpp"][0]
    own = Path(os.environ["RATEIO_PREFIX"])
    assert Path(facts["python"]).samefile(own / "bin/python3")
    assert Path(facts["libllama"]).samefile(own / "lib/libllama.so")


def toolchain(preset):
    """The version and build of each package in environment.yml, by its name."""
    script = f"source scripts/environment.sh; packages_for {preset}"
    specs = yaml.safe_load(run("bash", "-c", script, cwd=ROOT).stdout)["dependencies"]
    return {name: pin for name, *pin in (spec.split("=") for spec in specs)}


def required(section, preset):
    """The same, for a section of the recipe."""
    specs = []
    for item in RECIPE["requirements"][section]:
        specs += [item] if isinstance(item, str) else item["then" if preset == "cuda" else "else"]
    return {name: pin for name, *pin in (re.sub(r"==|\.\*", "", spec).split() for spec in specs)}


@pytest.mark.parametrize("preset", ["release", "cuda"])
def test_the_recipe_has_the_toolchains_pins(preset):
    pins = toolchain(preset)
    # Protobuf and the compiler bring these into the toolchain.
    pins["libabseil"] = []
    pins |= {name: [f">={pins['gxx'][0]}"] for name in ["libgcc", "libstdcxx"]}
    named = set()
    for section in ["build", "host", "run"]:
        own = required(section, preset)
        assert own == {name: pins.get(name) for name in own}
        named |= own.keys()
    for_tests = (ROOT / "environment.yml").read_text().partition("# Tests")[2]
    assert [name for name in pins.keys() - named if f"- {name}=" not in for_tests] == []


def test_every_file_that_repeats_the_version_has_the_same(version):
    chart = yaml.safe_load((ROOT / "deploy/helm/rateio/Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*")]
    text = "".join(file.read_text() for file in files if file.is_file())
    assert set(re.findall(r"\brateio[-:= ](\d+\.\d+\.\d+)", text)) == {version}


def test_only_the_versions_own_tag_is_released(version):
    assert output_of(ROOT / "scripts/version.sh", f"v{version}") == version
    for tag in [version, f"v{version}1", ""]:
        refused = run(ROOT / "scripts/version.sh", tag)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert f"whose tag is v{version}" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--fast"], 2, 'no option "--fast"'),
        (["--git"], 2, "--git needs a value"),
        (["--rev=main"], 2, "--rev needs --git"),
        (["--git", "absent"], 1, "cannot clone absent"),
        (["--git", "other", "--rev", "v9"], 1, 'has no branch, tag or commit "v9"'),
        (["--git=other"], 1, "has no deploy/conda/recipe.yaml"),
    ],
)
def test_a_package_that_cannot_be_built_is_refused_at_once(tmp_path, arguments, status, words):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    run(*git, "init", "other", cwd=tmp_path, env=env)
    run(*git, "commit", "--allow-empty", "-m", "Start", cwd=tmp_path / "other", env=env)
    refused = run(ROOT / "run", "package", *arguments, cwd=tmp_path, env=env)
    assert refused.returncode == status
    assert words in refused.stderr
    assert not (tmp_path / ".cache").exists()
