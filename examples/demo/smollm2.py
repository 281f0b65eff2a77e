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

import gguf
import numpy as np
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SOURCES = ["config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"]
# Raise it whenever the conversion changes, since the cache outlives the checkout.
_VERSION = 1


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
    command = ["curl", "--fail", "--location", "--retry", "3", "--output", str(folder / name)]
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


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any], head_size: int) -> None:
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_license("apache-2.0")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], settings: dict[str, Any]
) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    controls = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if text in controls else kinds.NORMAL for text in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_unk_token_id(ids[settings["unk_token"]])
    writer.add_pad_token_id(ids[settings["pad_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def _convert(folder: Path) -> Path:
    config, settings, tokenizer = (json.loads((folder / n).read_bytes()) for n in _SOURCES[:3])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    file = folder / "model.gguf"
    writer = gguf.GGUFWriter(file, "llama")
    _add_shape(writer, config, head_size)
    _add_tokenizer(writer, tokenizer, settings)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    for source, values in _weights(folder / "model.safetensors"):
        name = names[source.removesuffix(".weight")] + ".weight"
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            rotated = ".attn_q." in name or ".attn_k." in name
            rows = _interleave(values, head_size) if rotated else values
            writer.add_tensor(name, gguf.quantize(rows, q8_0), raw_dtype=q8_0)
    write(writer)
    with file.open("rb") as written:
        os.fsync(written.fileno())
    return file


def write(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    try:
        print(cached())
    except (ConversionError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(1)
