"""SmolLM2-135M-Instruct as a Q8_0 GGUF, for the demo, the tests and the benchmarks.

Its makers publish this model as safetensors, so it is converted once and kept in the cache.
Run as a program, this prints the path of that file.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gguf_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SOURCES = ["config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"]
# Raise it whenever the conversion changes, since the cache outlives the checkout.
_VERSION = 1
# The checkpoint's names for its tensors, and llama.cpp's.
_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_MOSTLY_Q8_0 = 7
_NORMAL_TOKEN, _CONTROL_TOKEN = 1, 3


class ConversionError(Exception):
    pass


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RATEIO_CACHE") or base / "rateio").absolute()


def cached() -> Path:
    """The GGUF, made first unless it is there. Safe for several processes at once."""
    target = cache_folder() / f"converted/v{_VERSION}/SmolLM2-135M-Instruct-Q8_0.gguf"
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            scratch = target.with_suffix(".partial")
            scratch.mkdir(exist_ok=True)
            try:
                _make(scratch).replace(target)
            finally:
                shutil.rmtree(scratch)
    return target


def _make(folder: Path) -> Path:
    print(f"Downloading {REPOSITORY} (270 MB) and converting it (once)", file=sys.stderr)
    for name in _SOURCES:
        _download(name, folder)
    try:
        return _convert(folder)
    except (ValueError, LookupError) as error:
        raise ConversionError(f"the files of {REPOSITORY} are not as expected: {error}") from error


def _download(name: str, folder: Path) -> None:
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    url = f"{hub}/{REPOSITORY}/resolve/main/{name}"
    shown = name.endswith(".safetensors") and sys.stderr.isatty()
    # The one that is installed beside this Python.
    curl = shutil.which("curl", path=Path(sys.base_prefix, "bin")) or "curl"
    command = [curl, "--fail", "--location", "--retry", "3", "--output", str(folder / name)]
    command += ["--speed-time", os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or "60"]
    command += ["--progress-bar" if shown else "--no-progress-meter", "--url", url]
    if subprocess.run(command, check=False).returncode:
        raise ConversionError(f"cannot download {name} of {REPOSITORY}")


def _weights(file: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """A safetensors file is the length of a JSON index, the index, and then the data."""
    with file.open("rb") as stream:
        index = json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), 1 << 24)))
        data = stream.tell()
        index.pop("__metadata__", None)
        for name, entry in index.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}, not BF16")
            start, end = entry["data_offsets"]
            stream.seek(data + start)
            # A bfloat16 is the upper half of a float32.
            halves = np.frombuffer(stream.read(end - start), "<u2").reshape(entry["shape"])
            yield name, (halves.astype(np.uint32) << 16).view(np.float32)


def _interleave(rows: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    order = np.arange(len(rows)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
    return rows[order.ravel()]


def _shape(config: dict[str, Any], head_size: int) -> dict[str, gguf_file.Value]:
    return {
        "general.architecture": "llama",
        "general.name": "SmolLM2 135M Instruct",
        "general.license": "apache-2.0",
        "general.file_type": _MOSTLY_Q8_0,
        "general.quantization_version": 2,
        "llama.vocab_size": config["vocab_size"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "llama.rope.dimension_count": head_size,
        "llama.rope.freq_base": float(config["rope_theta"]),
    }


def _vocabulary(tokenizer: dict[str, Any], settings: dict[str, Any]) -> dict[str, gguf_file.Value]:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    controls = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    kinds = [_CONTROL_TOKEN if text in controls else _NORMAL_TOKEN for text in tokens]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": ids[settings["bos_token"]],
        "tokenizer.ggml.eos_token_id": ids[settings["eos_token"]],
        "tokenizer.ggml.unknown_token_id": ids[settings["unk_token"]],
        "tokenizer.ggml.padding_token_id": ids[settings["pad_token"]],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": settings["chat_template"],
    }


def _renamed(source: str) -> str:
    name = source.removesuffix(".weight")
    if not name.startswith("model.layers."):
        return f"{_NAMES[name]}.weight"
    _, _, layer, part = name.split(".", 3)
    return f"blk.{layer}.{_NAMES[part]}.weight"


def _convert(folder: Path) -> Path:
    config, settings, tokenizer = (json.loads((folder / n).read_bytes()) for n in _SOURCES[:3])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    tensors = {}
    for source, values in _weights(folder / "model.safetensors"):
        name = _renamed(source)
        rotated = ".attn_q." in name or ".attn_k." in name
        rows = _interleave(values, head_size) if rotated else values
        tensors[name] = gguf_file.as_f32(rows) if rows.ndim == 1 else gguf_file.as_q8_0(rows)

    file = folder / "model.gguf"
    with file.open("wb") as stream:
        gguf_file.write(
            stream, _shape(config, head_size) | _vocabulary(tokenizer, settings), tensors
        )
        stream.flush()
        os.fsync(stream.fileno())
    return file


if __name__ == "__main__":
    try:
        print(cached())
    except (ConversionError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(1)
