"""`rateio fit` says what a GGUF model takes, and the server agrees."""

import json
import subprocess

import pytest

from harness import gguf_models, hollow_models
from harness.fake_hub import FakeHub
from harness.server import rateio, write_config

GIB = 2**30


def fit(model, *flags, status=0, env=None):
    result = rateio("fit", model, *flags, "--format", "json", env=env)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def check(folder, memory, model):
    devices = {"cpu0": {"kind": "cpu", "memory": memory}}
    config = write_config(folder, devices=devices, models={"m": model})
    (report,) = json.loads(rateio("check", "--config", config, "--format", "json").stdout)
    return report


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Of 8 GiB, with 128 KiB of KV cache a token."""
    return hollow_models.dense(tmp_path_factory.mktemp("hollow") / "large.gguf")


def assert_close_to_measured(folder, file, *flags, memory="4GiB", **settings):
    estimate = fit(file, "--cpu", "--memory", memory, *flags)
    measured = check(folder, memory, {"path": file, **settings})
    assert measured["servable"], measured["detail"]
    assert f"of up to {estimate['context']} tokens" in measured["detail"]
    assert measured["max_batch"] == estimate["max_batch"]
    assert estimate["total_bytes"] == pytest.approx(measured["weights_bytes"], rel=0.1)
    # Or the server would only be repeating the estimate.
    assert estimate["total_bytes"] != measured["weights_bytes"]


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ([], {}),
        ([], {"memory": "300MiB"}),
        (
            ["--context", 1024, "--sequences", 2, "--kv-type", "q8_0"],
            {"context": 1024, "max_batch": 2, "kv_cache": {"tokens": 2048, "type": "q8_0"}},
        ),
        (
            ["--kv-size", "200MiB", "--kv-type", "q4_0"],
            {"kv_cache": {"size": "200MiB", "type": "q4_0"}},
        ),
    ],
)
def test_a_real_model_takes_what_was_estimated(tmp_path, chat_model, flags, settings):
    assert_close_to_measured(tmp_path, chat_model, *flags, **settings)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ("dense", {"kv_heads": 2, "inner": 1024}),
        ("experts", {"count": 8}),
        ("windowed", {"layers": 6}),
        ("latent", {"count": 8}),
        ("recurrent", {}),
        ("hybrid", {}),
    ],
)
def test_other_shapes_take_what_was_estimated(tmp_path, shape, sizes):
    small = {"layers": 2, "width": 256, "vocabulary": 1000}
    file = getattr(hollow_models, shape)(tmp_path / "m.gguf", **small | sizes)
    assert_close_to_measured(tmp_path, file, "--context", 4096, context=4096)


def test_an_encoder_takes_what_was_estimated(tmp_path, tiny_encoder):
    assert_close_to_measured(tmp_path, tiny_encoder)
    assert fit(tiny_encoder, "--card", "T4")["kv_bytes_per_token"] == 0


def test_what_does_not_fit_is_what_the_server_refuses(tmp_path, large):
    report = fit(large, "--cpu", "--memory", "2GiB", status=1)
    refusal = check(tmp_path, "2GiB", {"path": large})
    assert not report["fits"]
    assert not refusal["servable"]
    assert refusal["weights_bytes"] == report["total_bytes"]


def test_a_model_is_checked_in_the_room_that_pinned_ones_leave(tmp_path, tiny_model):
    def detail(**others):
        devices = {"cpu0": {"kind": "cpu", "memory": "128MiB"}}
        config = write_config(
            tmp_path, devices=devices, models={"a": {"path": tiny_model}} | others
        )
        result = rateio("check", "--config", config, "--format", "json")
        assert result.returncode == 0, result.stdout
        return json.loads(result.stdout)[0]["detail"]

    assert "with 16384 tokens of f16 KV cache" in detail()
    pinned = {"path": tiny_model, "load": "pinned", "kv_cache": {"tokens": 28000}}
    assert "16384" not in detail(z=pinned)


def test_a_card_holds_a_model_and_its_sequences(large):
    report = fit(large, "--memory", "24GiB", "--context", 8192)
    (card,) = report["devices"]
    assert report["weights_bytes"] == pytest.approx(8.03e9 * 34 / 32, rel=0.001)
    assert report["kv_bytes_per_token"] == 128 * 1024
    assert (report["layers_on_cards"], report["sequences"]) == (33, 2)
    assert card["reserve_bytes"] == 24 * GIB // 20
    assert card["kv_cache_bytes"] == 2 * GIB

    def layers(sequences):
        flags = ["--memory", "24GiB", "--context", 8192, "--sequences", sequences]
        return fit(large, *flags)["layers_on_cards"]

    assert layers(report["most_sequences"]) == 33 > layers(report["most_sequences"] + 1)


def test_a_small_card_leaves_layers_to_the_host_and_two_hold_them_all(large):
    one, two = fit(large, "--memory", "8GiB"), fit(large, "--memory", "2x8GiB")
    assert 0 < one["host"]["layers"] == 33 - one["layers_on_cards"]
    assert "in part" in one["detail"]
    assert fit(large, "--memory", "8GiB", "--reserve", 0)["host"]["layers"] < one["host"]["layers"]
    assert sum(card["layers"] for card in two["devices"]) == 33
    assert all(card["total_bytes"] <= card["room_bytes"] for card in two["devices"])
    assert fit(large, "--memory", "1GiB", status=1)["layers_on_cards"] == 0


def test_the_smallest_mig_profile_holds_a_whole_context(large):
    def profiles(card, context):
        return fit(large, "--card", card, "--context", context)["mig"]

    assert profiles("NVIDIA A100-SXM4-80GB", 4096) == [{"card": "A100-80GB", "profile": "1g.10gb"}]
    assert profiles("h100", 32768) == [{"card": "H100-80GB", "profile": "1g.20gb"}]
    assert profiles("A30", 131072) == [{"card": "A30-24GB", "profile": None}]
    assert profiles("rtx 4090", 4096) == []


def test_the_table_is_for_this_machine_by_default(tiny_model):
    result = rateio("fit", tiny_model)
    assert result.returncode == 0
    assert "256 bytes a token as f16" in result.stdout
    assert result.stdout.endswith("It fits.\n")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--memory", "24"], "--memory: must be at least"),
        (["--memory", "lots"], "is not a size"),
        (["--memory", "0x8GiB"], "from 1 to 256 cards"),
        (["--memory", "1GiB", "--reserve", "2GiB"], "leaves nothing"),
        (["--memory", "1GiB", "--card", "L4"], "excludes"),
        (["--card", "A100"], "several sizes: A100-40GB, A100-80GB"),
        (["--card", "Z9"], "none of the known cards: T4"),
        (["--card", "4xL4"], "3 layers cannot be sharded over 4 cards"),
        (["--kv-type", "q5"], "not one of f16, q8_0, q4_0"),
        (["--sequences", 257], "from 1 to 256"),
        (["--context", 1024, "--kv-size", "128KiB"], "1024 tokens of 256 bytes each need 256 KiB"),
    ],
)
def test_bad_usage_exits_2_and_says_why(tiny_model, flags, words):
    result = rateio("fit", tiny_model, *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_file_that_is_no_model_is_named(tmp_path, tiny_model, double):
    whole = tiny_model.read_bytes()
    files = {double: "does not end in .gguf", tmp_path / "missing.gguf": "does not exist"}
    for name, data, words in [
        ("empty", b"", "is not a GGUF file"),
        ("header", whole[:100], "is cut short within its header"),
        ("weights", whole[:-100], "before the end of tensor"),
    ]:
        (tmp_path / f"{name}.gguf").write_bytes(data)
        files[tmp_path / f"{name}.gguf"] = words
    for file, words in files.items():
        result = rateio("fit", file)
        assert result.returncode == 2
        assert file.name in result.stderr
        assert words in result.stderr


def test_a_split_model_on_the_hub_is_sized_from_its_headers_and_served_whole(tmp_path):
    whole = gguf_models.llama(tmp_path / "whole.gguf", heads=8)
    split = ["llama-gguf-split", "--split-max-tensors", "8", whole, tmp_path / "m"]
    subprocess.run(split, check=True, capture_output=True)
    parts = sorted(tmp_path.glob("m-*.gguf"))
    name = f"hf://o/r/{parts[0].name}"
    with FakeHub() as hub:
        hub.files = {f"/o/r/resolve/main/{part.name}": part.read_bytes() for part in parts}
        env = {"HF_ENDPOINT": hub.url, "RATEIO_CACHE": str(tmp_path / "cache")}
        # It never sends the second half of a file.
        hub.cut_off = True
        report = fit(name, "--card", "L4", env=env)
        assert report["devices"] == fit(whole, "--card", "L4")["devices"]
        assert not (tmp_path / "cache/hub").exists()
        assert "was not found" in rateio("fit", "hf://o/r/none.gguf", env=env).stderr

        hub.cut_off = False
        result = rateio("check", name, env=env)
        assert result.returncode == 0, result.stdout
    assert len(list((tmp_path / "cache/hub/o/r/main").iterdir())) == len(parts) == 3
    assert "name the first" in rateio("fit", parts[1]).stderr
