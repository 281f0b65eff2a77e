"""`rateio compare`, against NumPy and llama.cpp's own tools, and the recipes of its page."""

import hashlib
import json
import math
import os
import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from harness import gguf_models, models
from harness.fake_hub import FakeHub
from harness.models import node, value
from harness.server import ROOT, rateio
from harness.waiting import PATIENCE

QUICK = ["--runs", 0]
# One thread, since a team of them crawls on a busy machine.
QUICK_GGUF = [*QUICK, "--threads", 1]
TEXT = "hello world and the user of the world, né 日本, going to the hello and of to. " * 12


def compare(*arguments, status=0, **options):
    done = rateio("compare", *arguments, "--format", "json", **options)
    assert done.returncode == status, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["passed"] == (status == 0)
    return report


def refusal(*arguments, status=2):
    done = rateio("compare", *arguments)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    return done.stderr


def failed(report):
    return {failure["check"] for failure in report["failures"]}


def random(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def save_inputs(file, arrays):
    requests = [
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}]}
        for x in arrays
    ]
    file.write_text("\ufeff" + "\r\n".join(map(json.dumps, requests)))
    return file


def classifier(weights):
    nodes = [
        node("MatMul", ["x", "weights"], ["logits"]),
        node("Identity", ["logits"], ["y"]),
        node("Softmax", ["logits"], ["odds"]),
        node("ArgMax", ["logits"], ["label"], axis=1, keepdims=0),
    ]
    outputs = [value(name, ["rows", weights.shape[1]]) for name in ["logits", "y", "odds"]]
    outputs.append(value("label", ["rows"], "INT64"))
    return models.model(nodes, [value("x", ["rows", len(weights)])], outputs, weights=weights)


WEIGHTS = random(1, 16, 10)
MOVED = WEIGHTS + 0.3 * random(2, 16, 10)
ROWS = [random(seed, 1 + seed % 3, 16) for seed in range(10, 50)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    models.save_all(
        folder,
        a=classifier(WEIGHTS),
        b=classifier(MOVED),
        double=models.scale(2),
        triple=models.scale(3),
        overflow=models.scale(math.inf),
        lookup=models.lookup(),
    )
    save_inputs(folder / "rows.json", ROWS)
    (folder / "text.txt").write_text(TEXT)
    gguf_models.llama(folder / "a.gguf")
    moved = shutil.copy(folder / "a.gguf", folder / "b.gguf")
    for seed, tensor in enumerate(gguf.GGUFReader(moved, "r+").tensors):
        tensor.data[:] *= 1 + 0.1 * random(seed, *tensor.data.shape)
    return folder


def test_drift_is_what_numpy_finds(files):
    report = compare(files / "a.onnx", files / "b.onnx", "--inputs", files / "rows.json", status=1)
    a, b = (np.concatenate(ROWS).astype(float) @ weights for weights in [WEIGHTS, MOVED])
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    top1 = np.mean(a.argmax(1) == b.argmax(1))
    outputs = {output["name"]: output for output in report["outputs"]}
    expected = {
        "mean_cosine": cosines.mean(),
        "worst_cosine": cosines.min(),
        "error": np.linalg.norm(b - a) / np.linalg.norm(a),
        "largest_difference": np.abs(b - a).max(),
        "top1": top1,
    }
    assert {key: outputs["logits"][key] for key in expected} == approx(expected, rel=1e-4)
    assert 0 < top1 < 0.9
    assert outputs["odds"]["top1"] == outputs["label"]["equal"] == approx(top1)
    assert outputs["y"]["top1"] is outputs["label"]["mean_cosine"] is None
    assert {"--min-cosine", "--max-error", "--min-top1", "--min-equal"} <= failed(report)
    assert report["inputs"] == {
        "generated": False,
        "origin": str(files / "rows.json"),
        "requests": len(ROWS),
    }


def test_each_threshold_fails_alone_and_is_named(files):
    pair = [files / "a.onnx", files / "b.onnx", "--inputs", files / "rows.json", "--runs", 5]
    pair += ["--output", "y", "--output", "label", "--classes", "y"]
    loose = {"--min-cosine": "0.5", "--max-error": "OFF", "--min-top1": "1%", "--min-equal": "1%"}
    loose["--min-worst-cosine"] = "-1"
    assert compare(*pair, *(f"{flag}={limit}" for flag, limit in loose.items()))["failures"] == []
    for flag, limit in {
        "--min-cosine": "0.999",
        "--min-worst-cosine": "0.99",
        "--max-error": "1%",
        "--max-difference": "0.01",
        "--min-top1": "100%",
        "--min-equal": "100%",
        "--max-slowdown": "-100%",
        "--max-memory-growth": "-50%",
        "--max-kl": "1",
    }.items():
        limits = (f"{name}={own}" for name, own in (loose | {flag: limit}).items())
        (failure,) = compare(*pair, *limits, status=1)["failures"]
        assert failure["check"] == flag
        assert flag in failure["message"]


def test_a_change_of_scale_fails_though_the_cosine_is_one(files):
    done = rateio("compare", files / "double.onnx", files / "triple.onnx")
    assert done.returncode == 1
    assert re.search(r"^y +1\.000000 +1\.000000 +50\.00%", done.stdout, re.MULTILINE)
    assert 'FAILED: the error of output "y" is 50%, over --max-error 20%' in done.stdout
    assert "Generated inputs prove less" in done.stdout


def test_single_scores_make_one_vector(files, tmp_path):
    scores = save_inputs(tmp_path / "scores.json", [np.array([[x]]) for x in [3.0, -4.0]])
    absolute = models.model([node("Abs", ["x"], ["y"])], [value("x")], [value("y")])
    b = models.save(absolute, tmp_path / "b.onnx")
    report = compare(files / "double.onnx", b, "--inputs", scores, *QUICK, status=1)
    assert report["outputs"][0]["mean_cosine"] == approx((9 - 16) / 25)


def test_infinity_and_another_shape_fail_whatever_the_thresholds(files, tmp_path):
    report = compare(files / "double.onnx", files / "overflow.onnx", *QUICK, status=1)
    assert failed(report) == {"finite"}
    assert report["outputs"][0]["not_finite"] == {"a": 0, "b": 64 * 16}
    turned = models.model([node("Transpose", ["x"], ["y"])], [value("x")], [value("y", ["a", "b"])])
    b = models.save(turned, tmp_path / "b.onnx")
    (failure,) = compare(files / "double.onnx", b, *QUICK, status=1)["failures"]
    assert failure["message"].endswith("64 of 64 requests, first as [1,16] and [16,1]")


@pytest.mark.parametrize("datatype", ["BYTES", "BOOL", "FP16"])
def test_a_model_agrees_with_itself(tmp_path, datatype):
    model = models.save(models.identity(datatype), tmp_path / "model.onnx")
    (output,) = compare(model, model, *QUICK)["outputs"]
    assert output["mean_cosine" if datatype == "FP16" else "equal"] == approx(1)


def test_generated_inputs_follow_the_seed_and_say_when_they_are_constant(files):
    def difference(seed):
        pair = [files / "double.onnx", files / "triple.onnx", *QUICK, "--seed", seed]
        return compare(*pair, status=1)["outputs"][0]["largest_difference"]

    assert difference(1) == difference(1) != difference(2)
    lookups = [files / "lookup.onnx", files / "lookup.onnx", *QUICK]
    assert 'one value throughout: "x"' in " ".join(compare(*lookups)["notes"])
    assert "one value" not in " ".join(compare(*lookups, "--value", "x=0..99")["notes"])


def test_memory_is_measured_and_cost_follows_the_formula(tmp_path):
    a = models.save(models.weighing(4, models.hungry()), tmp_path / "a.onnx")
    b = models.save(models.weighing(1, models.scale(1)), tmp_path / "b.onnx")
    report = compare(a, b, "--runs", 7, "--price-per-hour", 2.5, "--max-memory-growth=-40%")
    assert report["a"]["weights_bytes"] - report["b"]["weights_bytes"] == approx(3 << 20, rel=0.2)
    assert report["a"]["working_bytes"] >= 16 << 16 > report["b"]["working_bytes"]
    for side in [report["a"], report["b"]]:
        assert side["runs"] == 7
        assert 0 < side["p50_ms"] <= side["p95_ms"]
        hours = side["device_ms"] / 1000 / 3600 / side["lanes"]
        assert side["cost_per_million_requests"] == approx(1e6 * hours * 2.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.onnx", "name two models"),
        ("a.onnx missing.onnx", "missing.onnx does not exist"),
        ("a.onnx text.txt", "text.txt cannot be used as a model or a recording"),
        ("a.onnx a.gguf", "A is an ONNX model and B is a language model"),
        ("a.onnx double.onnx", 'B has no output "logits"; it has "y"'),
        ("double.onnx lookup.onnx", 'B cannot take request 1 of seed 1: input "x"'),
        ("lookup.onnx lookup.onnx --value x=100", "A failed on request 1"),
        ("a.onnx b.onnx --inputs text.txt", "text.txt: is not valid JSON"),
        ("a.onnx b.onnx --text text.txt", "--text is not for an ONNX model"),
        ("a.onnx b.onnx --min-top1 0.9", "--min-top1: must be a percentage"),
        ("a.onnx b.onnx --runs 100001", "--runs: must be a whole number from 0 to 100000"),
        ("a.onnx --save b.onnx", "b.onnx is there and is no recording"),
        ("a.onnx --save missing/a.rec", "No such file or directory"),
        ("a.gguf b.gguf --context 64 --prompt-tokens 60", "raise --context"),
    ],
)
def test_bad_usage_is_explained(files, monkeypatch, arguments, message):
    monkeypatch.chdir(files)
    assert message in refusal(*arguments.split())


def test_b_fails_if_it_rejects_what_a_answered(files, tmp_path):
    nodes = [node("Gather", ["table", "x"], ["y"])]
    tensors = [value("x", datatype="INT64")], [value("y", [*models.MATRIX, 3])]
    short = models.save(models.model(nodes, *tensors, table=models.TABLE[:9]), tmp_path / "b.onnx")
    message = refusal(files / "lookup.onnx", short, "--value", "x=50", status=1)
    assert "B failed on request 1" in message


def test_a_model_may_be_on_the_hub(files, tmp_path):
    env = {name: own for name, own in os.environ.items() if not name.startswith("HF_")}
    with FakeHub() as hub:
        hub.files["/acme/tiny/resolve/main/a.onnx"] = (files / "a.onnx").read_bytes()
        env |= {"HF_ENDPOINT": hub.url, "RATEIO_CACHE": str(tmp_path)}
        compare("hf://acme/tiny/a.onnx", files / "a.onnx", *QUICK, "--max-difference", 0, env=env)


# Recordings


def test_a_recording_stands_for_its_model_on_either_side(files, tmp_path):
    a, b = tmp_path / "a.rec", tmp_path / "b.rec"
    inputs = ["--inputs", files / "rows.json"]
    live = compare(files / "a.onnx", files / "b.onnx", *inputs, *QUICK, status=1)
    gone = shutil.copy(files / "a.onnx", tmp_path)
    alone = compare(gone, *inputs, "--runs", 3, "--save", a)
    (tmp_path / "a.onnx").unlink()

    later = compare(a, files / "b.onnx", "--save", b, status=1)
    assert later["a"] == alone["a"] | {"recorded": True}
    assert later["b"]["runs"] == 3
    assert later["outputs"] == compare(a, b, status=1)["outputs"] == live["outputs"]
    compare(files / "a.onnx", a, "--max-difference", 0)

    assert "brings its own inputs" in refusal(a, files / "b.onnx", *inputs)
    compare(files / "b.onnx", *QUICK, "--save", b)
    assert "different inputs" in refusal(a, b)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.rec", "b.rec"]


def sealed(body):
    return body + hashlib.sha256(body).digest()


# Users keep such files, so these bytes must never change.
FORMAT_1 = (
    b"rateio recording 1\n"
    b'{"kind":"tensors","requests":1,"origin":"old.json","generated":false,"context":0,'
    b'"prompt_tokens":0,"output_tokens":0,"sample":"","model":"double.onnx",'
    b'"runtime":"ONNX Runtime 1.24.2","device":"4 cores","lanes":4,"threads":1,'
    b'"weights_bytes":1000,"cache_bytes":0,"working_bytes":24,"caveat":"","vocabulary":"",'
    b'"sample_tokens":"","request":{"runs":2,"p50_ms":1.5,"p95_ms":2.5,"mean_ms":2.0,'
    b'"device_ms":1.8,"tokens":0.0},"next_token":null}\n'
    b'{"inputs":1,"outputs":1}\n'
    b'{"name":"x","datatype":"FP32","shape":[1,2],"size":8}\n\x00\x00\x80\x3f\x00\x00\x00\x40'
    b'{"name":"y","datatype":"FP32","shape":[1,2],"size":8}\n\x00\x00\x00\x40\x00\x00\x80\x40'
)
# Two tokens, after the second of which it expects the wrong one.
LANGUAGE_FORMAT_1 = (
    b"rateio recording 1\n"
    b'{"kind":"language","requests":1,"origin":"old.txt","generated":false,"context":8,'
    b'"prompt_tokens":4,"output_tokens":4,"sample":"hi","model":"old.gguf","runtime":"llama.cpp",'
    b'"device":"4 cores","lanes":4,"threads":4,"weights_bytes":1000,"cache_bytes":100,'
    b'"working_bytes":24,"caveat":"","vocabulary":"ab","sample_tokens":"cd","request":null,'
    b'"next_token":{"runs":4,"p50_ms":9.0,"p95_ms":12.0,"mean_ms":10.0,"device_ms":36.0,'
    b'"tokens":1.0}}\n'
    b'{"inputs":3,"outputs":3}\n'
    b'{"name":"tokens","datatype":"INT32","shape":[2],"size":8}\n\x05\0\0\0\x06\0\0\0'
    b'{"name":"next","datatype":"INT32","shape":[2],"size":8}\n\x06\0\0\0\x07\0\0\0'
    b'{"name":"position","datatype":"INT32","shape":[1],"size":4}\n\0\0\0\0'
    b'{"name":"actual","datatype":"FP32","shape":[2],"size":8}\n\0\0\x80\xbf\0\0\x40\xc0'
    b'{"name":"log_probs","datatype":"FP32","shape":[2,1],"size":8}\n\0\0\x80\xbf\0\0\x80\xbf'
    b'{"name":"tokens","datatype":"INT32","shape":[2,1],"size":8}\n\x06\0\0\0\x09\0\0\0'
)


def test_the_first_format_is_still_read(files, tmp_path):
    old = tmp_path / "old"
    old.write_bytes(sealed(FORMAT_1))
    report = compare(old, files / "double.onnx", "--max-difference", 0, "--price-per-hour", 8)
    expected = {"p50_ms": 1.5, "p95_ms": 2.5, "memory_bytes": 1024, "cost_per_million_requests": 1}
    assert {key: report["a"][key] for key in expected} == approx(expected)
    assert compare(old, files / "triple.onnx", status=1)["outputs"][0]["largest_difference"] == 2

    old.write_bytes(sealed(LANGUAGE_FORMAT_1))
    side = compare(old, old, "--price-per-hour", 8)["a"]
    expected = {"perplexity": math.exp(2), "cost_per_million_output_tokens": 20}
    assert {key: side[key] for key in expected} == approx(expected)
    assert "different vocabularies" in refusal(old, files / "a.gguf")


def test_a_damaged_or_later_recording_is_refused(files, tmp_path):
    whole = sealed(FORMAT_1)
    cases = [(whole[:size], "cut short or damaged") for size in [5, 19, 200, len(whole) - 1]]
    cases += [
        (whole.replace(b"\x80\x40", b"\x80\x41"), "cut short or damaged"),
        (whole.replace(b"\n", b"\r\n"), "cut short or damaged"),
        (whole.replace(b"recording 1", b"recording 2"), "of format 2, and this release reads up"),
        (sealed(FORMAT_1.replace(b'"requests":1', b'"requests":2')), "ends too soon"),
        (sealed(FORMAT_1.replace(b"[1,2]", b"[1,3]")), "needs 12 bytes"),
        (sealed(FORMAT_1.replace(b'"lanes":4', b'"lanes":-4')), "wrong type"),
        (sealed(LANGUAGE_FORMAT_1.replace(b"[2,1]", b"[1,2]")), "has the wrong tensors"),
    ]
    for content, message in cases:
        (tmp_path / "bad").write_bytes(content)
        assert message in refusal(tmp_path / "bad", files / "double.onnx")


# GGUF


def scored_by_llama_perplexity(folder, model):
    """A passage's tokens, and the log-probabilities after each in its second half.

    They are read from its file, since it may exit before it has printed its own figures.
    """
    command = ["llama-perplexity", "-m", model, "-f", "text.txt", "-c", "160", "-b", "160"]
    command += ["--chunks", "1", "-t", "1", "--no-warmup", "--save-all-logits", "scores"]
    subprocess.run(command, cwd=folder, capture_output=True, timeout=PATIENCE, check=True)
    data = (folder / "scores").read_bytes()
    numbers = np.frombuffer(data, np.int32, 3 + 160, offset=len("_logits_"))
    size, tokens = numbers[1], numbers[3:]
    row = np.dtype([("step", "f4", 1), ("least", "f4", 1), ("steps", "u2", size + size % 2)])
    rows = np.frombuffer(data, row, offset=len("_logits_") + numbers.nbytes)
    return tokens, (rows["least"] + rows["step"] * rows["steps"])[:, :size]


def test_perplexity_kl_and_top1_agree_with_llama_perplexity(files):
    pair = [files / "a.gguf", files / "b.gguf", "--text", files / "text.txt", *QUICK_GGUF]
    whole, half = (compare(*pair, "--tokens", count, status=1) for count in [160, 81])
    assert whole["next_token"]["tokens"] == 159
    assert whole["next_token"]["kl_is_exact"]
    assert {"--min-top1", "--max-kl"} <= failed(whole)

    def second_half(measure):
        return (159 * measure(whole) - 80 * measure(half)) / 79

    (tokens, a), (_, b) = (scored_by_llama_perplexity(files, f"{side}.gguf") for side in "ab")
    surprise = second_half(lambda report: math.log(report["a"]["perplexity"]))
    assert surprise == approx(-a[np.arange(79), tokens[81:]].mean(), abs=0.01)
    kl = second_half(lambda report: report["next_token"]["mean_kl"])
    assert kl == approx((np.exp(a) * (a - b)).sum(1).mean(), rel=0.01)
    top1 = second_half(lambda report: report["next_token"]["top1"])
    assert top1 == approx(np.mean(a.argmax(1) == b.argmax(1)), abs=0.015)
    assert top1 > 0.2


def test_a_language_model_is_recorded_and_timed(files, tmp_path):
    a, b, saved = files / "a.gguf", files / "b.gguf", tmp_path / "a.rec"
    inputs = ["--tokens", 200, "--context", 100, "--prompt-tokens", 8, "--output-tokens", 3]
    live = compare(a, b, *inputs, *QUICK_GGUF, status=1)
    assert live["next_token"]["tokens"] == 2 * 99
    compare(a, *inputs, "--threads", 1, "--runs", 2, "--save", saved)

    same = compare(saved, a, "--max-kl", 0, "--min-top1", "100%", "--price-per-hour", 1)
    assert same["a"]["perplexity"] == same["b"]["perplexity"] == live["a"]["perplexity"]
    side = same["b"]
    assert (side["runs"], side["threads"]) == (2, 1)
    assert side["weights_bytes"] == approx(a.stat().st_size, rel=0.1)
    for part, time, tokens in [("prompt", "prompt", 8), ("output", "next_token", 1)]:
        hours = side[f"{time}_device_ms"] / 3.6e6 / side["lanes"]
        assert side[f"cost_per_million_{part}_tokens"] == approx(1e6 * hours / tokens)

    other = compare(saved, b, *QUICK, "--max-perplexity-rise=-99%", status=1)
    assert "--max-perplexity-rise" in failed(other)
    bound, exact = other["next_token"], live["next_token"]
    assert not bound["kl_is_exact"]
    assert bound["top1"] == exact["top1"]
    assert 0.7 * exact["mean_kl"] < bound["mean_kl"] < exact["mean_kl"]


def test_another_tokenizer_and_nan_weights_fail(files, tmp_path):
    a, quick = files / "a.gguf", ["--tokens", 20, *QUICK_GGUF]
    opening = gguf_models.llama(tmp_path / "bos.gguf", add_bos=True)
    assert failed(compare(a, opening, *quick, status=1)) == {"tokenizer"}

    broken = shutil.copy(a, tmp_path / "nan.gguf")
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(broken, "r+").tensors}
    tensors["output.weight"][7, 0] = math.nan
    report = compare(a, broken, *quick, "--save", tmp_path / "nan.rec", status=1)
    assert failed(report) == {"finite"}
    assert report["next_token"]["not_finite"] == {"a": 0, "b": 19}
    assert failed(compare(a, tmp_path / "nan.rec", status=1)) == {"finite"}


def test_embeddings_are_compared_by_cosine(files, tiny_encoder, tmp_path):
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("one text\r\n\r\nand another\r\n")
    quick, saved = ["--runs", 2, "--threads", 1], tmp_path / "encoder.rec"
    side = compare(tiny_encoder, "--prompts", prompts, *quick, "--save", saved)["a"]
    assert side["tokens_per_second"] > 0
    same = compare(saved, tiny_encoder, "--max-difference", 0)
    assert (same["kind"], same["inputs"]["requests"]) == ("embeddings", 2)
    other = gguf_models.bert(tmp_path / "other.gguf", seed=1)
    assert compare(tiny_encoder, other, *quick, status=1)["outputs"][0]["mean_cosine"] < 0.5
    decoders = [files / "a.gguf", files / "b.gguf", "--embeddings", "--prompts", prompts]
    assert "--min-cosine" in failed(compare(*decoders, *quick, status=1))

    prompts.write_text("short\n" + "long " * 200)
    assert "cannot take request 2" in refusal(tiny_encoder, other, "--prompts", prompts)


# The recipes


def follow_recipe(heading, folder):
    """Runs the commands under that heading of the page, as they stand."""
    page = (ROOT / "docs/compare.md").read_text()
    script = re.search(rf"^### {heading}\n[^#]*?```sh\n(.*?)```", page, re.MULTILINE | re.DOTALL)[1]
    done = subprocess.run(
        ["bash", "-e"],
        input=script,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def assert_coarser_and_smaller(eight, four, drift):
    assert 0 < 5 * drift(eight) < drift(four)
    weights = [eight["a"]["weights_bytes"], eight["b"]["weights_bytes"], four["b"]["weights_bytes"]]
    assert weights[0] > 2 * weights[1] > 2 * weights[2]


def test_the_onnx_recipes_make_models_that_are_close_and_smaller(tmp_path):
    nodes = [node("MatMul", ["x", "weights"], ["y"])]
    tensors = [value("x", ["rows", 1024])], [value("y", ["rows", 1024])]
    a = models.save(
        models.model(nodes, *tensors, weights=random(0, 1024, 1024)), tmp_path / "model.onnx"
    )
    follow_recipe("ONNX to int8", tmp_path)
    follow_recipe("ONNX to int4", tmp_path)
    eight, four = (compare(a, tmp_path / f"model-int{bits}.onnx", *QUICK) for bits in [8, 4])
    assert_coarser_and_smaller(eight, four, lambda report: report["outputs"][0]["error"])
    assert "B runs unbatched" in " ".join(eight["notes"])
    assert "unbatched" not in " ".join(four["notes"])


def test_the_gguf_recipes_make_models_that_are_close_and_smaller(tmp_path):
    # Q4_K needs rows of 256 numbers.
    a = gguf_models.llama(tmp_path / "model.gguf", layers=1, heads=8)
    follow_recipe("GGUF to 8 and 4 bits", tmp_path)
    quick = ["--tokens", 200, *QUICK_GGUF]
    eight = compare(a, tmp_path / "model-Q8_0.gguf", *quick)
    for name, kind in [("Q4_K_M", "Q4_K"), ("Q4_0", "Q4_0")]:
        b = tmp_path / f"model-{name}.gguf"
        assert kind in {tensor.tensor_type.name for tensor in gguf.GGUFReader(b).tensors}
        loose = ["--min-top1", "50%", "--max-kl", 0.5, "--max-perplexity-rise", "50%"]
        four = compare(a, b, *quick, *loose)
        assert_coarser_and_smaller(eight, four, lambda report: report["next_token"]["mean_kl"])
