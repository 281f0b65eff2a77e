"""`rateio completion`, in the real shells. Those that this machine lacks are skipped."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress

import pytest

from harness.server import rateio
from harness.waiting import PATIENCE

# What is typed before Tab, and the last word after it.
CASES = {
    "ser": "serve",
    "--vers": "--version",
    "work": "work",
    "serve --conf": "--config",
    "serve --model-st": "--model-store",
    "serve --log-format j": "json",
    "serve --log-format=j": "--log-format=json",
    "serve -c po": "pool.yaml",
    "serve --config=po": "--config=pool.yaml",
    "serve --model-repository m": "models",
    "serve --watch first.onnx m.": "m.onnx",
    "serve two": "two words.onnx",
    "serve --http-port po": "po",
    "serve --sear": "--sear",
    "load --arrivals b": "bursty",
    "load --url http://host:1 po": "pool.yaml",
    "rollout -c pool.yaml p": "promote",
    "rollout promote p": "p",
    "compare m.onnx po": "pool.yaml",
    "usage --format c": "csv",
    "demo --ex": "--exit",
    "completion z": "zsh",
}
SETUP = {
    "bash": ["bash", "--norc", "--noprofile", "-i"],
    "zsh": ["zsh", "--no-rcs", "-i"],
}


def typed_at_a_terminal(shell, script, folder):
    """Each line is entered, and a function in rateio's place keeps its last word."""
    lines = ["autoload compinit; compinit -D -u"] if shell == "zsh" else []
    lines += [f"source {shlex.quote(str(script))}"]
    lines += ['rateio() { printf "%s\\n" "${@: -1}" >>../words; }']
    lines += [f"rateio {typed}\t" for typed in CASES]
    ours, theirs = os.openpty()
    with subprocess.Popen(
        ["timeout", "--signal=KILL", str(PATIENCE), *SETUP[shell], "+m"],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder.parent), "TERM": "vt100"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    ):
        os.close(theirs)
        os.write(ours, "\n".join([*lines, "exit\n"]).encode())
        # A terminal reports its end as an error.
        with suppress(OSError):
            while shown := os.read(ours, 4096):
                print(shown.decode(errors="replace"), end="")
    os.close(ours)
    return (folder.parent / "words").read_text().splitlines()


def offered_by_fish(script, folder):
    asks = [f"complete -C {shlex.quote('rateio ' + typed)}; echo ===" for typed in CASES]
    command = ["fish", "--no-config", "-c", "; ".join([f"source {script}", *asks])]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent)}
    answers = subprocess.check_output(command, cwd=folder, env=env, text=True, timeout=PATIENCE)
    words = []
    for typed, answer in zip(CASES, answers.split("===\n")[:-1], strict=True):
        start = typed.split()[-1]
        # It also offers what matches only loosely.
        offers = {line.split("\t")[0] for line in answer.splitlines() if line.startswith(start)}
        words.append(" or ".join(sorted(offers)) or start)
    return words


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_tab_completes_subcommands_flags_choices_and_files(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not on PATH")
    script = tmp_path / "script"
    script.write_text(rateio("completion", shell).stdout)
    folder = tmp_path / "files"
    (folder / "models").mkdir(parents=True)
    for name in ["pool.yaml", "m.onnx", "two words.onnx"]:
        (folder / name).touch()
    if shell == "fish":
        words = offered_by_fish(script, folder)
    else:
        words = typed_at_a_terminal(shell, script, folder)
    assert dict(zip(CASES, (word.rstrip("/") for word in words), strict=True)) == CASES


def test_each_script_has_every_subcommand_and_flag_of_the_help():
    listed = rateio("--help").stdout.partition("SUBCOMMANDS:")[2]
    subcommands = re.findall(r"^  (\w+)", listed, re.MULTILINE)
    flags = re.findall(r"^ {2,10}(?:-\w, +)?--([\w-]+)", rateio("plan", "--help").stdout, re.M)
    assert {"serve", "demo", "completion", "workloads", "help"} <= {*subcommands, *flags}
    for shell, dashes in [("bash", "--"), ("zsh", "--"), ("fish", "-l ")]:
        script = rateio("completion", shell).stdout
        names = [*subcommands, *(dashes + flag for flag in flags)]
        assert [name for name in names if not re.search(rf"{name}\b", script)] == []


@pytest.mark.parametrize(
    ("word", "hint"),
    [("serv", '"serve"?'), ("help", '"--help"?'), ("version", '"--version"?'), ("x", "lists them")],
)
def test_an_unknown_command_gets_a_hint(word, hint):
    refused = rateio(word, "--config", "rateio.yaml")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert f'no command "{word}"' in refused.stderr
    assert hint in refused.stderr


def test_an_unknown_shell_is_refused_with_those_that_are_known():
    refused = rateio("completion", "tcsh")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "bash,zsh,fish" in refused.stderr
