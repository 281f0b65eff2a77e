"""GGUF files with the shapes of real models, whose weights are holes that take no disk."""

import gguf
import numpy as np

from harness.gguf_models import CHATML

KINDS = gguf.GGMLQuantizationType


def _write(file, architecture, keys, blocks, *, width, vocabulary, tied=False):
    """`blocks` has the shape of each layer's tensors, with the length of a row first."""
    writer = gguf.GGUFWriter(file, architecture)
    common = {"block_count": len(blocks), "embedding_length": width, "context_length": 131072}
    for key, value in ({"attention.layer_norm_rms_epsilon": 1e-5} | common | keys).items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
        add[type(value)](f"{architecture}.{key}", value)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"t{i}" for i in range(vocabulary - len(tokens))])
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (vocabulary - len(tokens)))
    writer.add_chat_template(CHATML)

    shapes = {"token_embd": [width, vocabulary], "output_norm": [width]}
    if not tied:
        shapes["output"] = [width, vocabulary]
    for layer, block in enumerate(blocks):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
    data = 0
    for name, shape in shapes.items():
        is_matrix = len(shape) > 1 and shape[0] % 32 == 0 and not name.endswith("norm")
        kind = KINDS.Q8_0 if is_matrix else KINDS.F32
        numbers, size = gguf.GGML_QUANT_SIZES[kind]
        size *= int(np.prod(shape)) // numbers
        suffix = "" if name.endswith(("bias", "ssm_a", "ssm_d")) else ".weight"
        writer.add_tensor_info(name + suffix, shape[::-1], np.dtype(np.float32), size, kind)
        data += writer.ggml_pad(size, 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with file.open("r+b") as opened:
        opened.truncate(writer.ggml_pad(file.stat().st_size, 32) + data)
    return file


def _attention(width, heads, kv_heads, head):
    return {
        "attn_norm": [width],
        "attn_q": [width, heads * head],
        "attn_k": [width, kv_heads * head],
        "attn_v": [width, kv_heads * head],
        "attn_output": [heads * head, width],
    }


def _feed_forward(width, inner, experts=0):
    end, more = ("_exps", [experts]) if experts else ("", [])
    return {
        "ffn_norm": [width],
        f"ffn_gate{end}": [width, inner, *more],
        f"ffn_up{end}": [width, inner, *more],
        f"ffn_down{end}": [inner, width, *more],
    } | ({"ffn_gate_inp": [width, experts]} if experts else {})


def _heads(heads, kv_heads, head, inner):
    return {
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "feed_forward_length": inner,
    }


def _head_norms(head):
    return {"attn_q_norm": [head], "attn_k_norm": [head]}


def _state_space(width, state=128):
    inner, heads = 2 * width, width // 32
    keys = {"conv_kernel": 4, "inner_size": inner, "state_size": state}
    keys |= {"time_step_rank": heads, "group_count": 1}
    return {f"ssm.{key}": value for key, value in keys.items()}, {
        "attn_norm": [width],
        "ssm_in": [width, 2 * inner + 2 * state + heads],
        "ssm_conv1d": [4, inner + 2 * state],
        "ssm_conv1d.bias": [inner + 2 * state],
        "ssm_dt.bias": [heads],
        "ssm_a": [1, heads],
        "ssm_d": [1, heads],
        "ssm_norm": [inner, 1],
        "ssm_out": [inner, width],
    }


def dense(file, layers=32, width=4096, kv_heads=8, inner=14336, vocabulary=128256):
    """By default, Llama 3 with 8 billion weights."""
    heads = width // 128
    block = _attention(width, heads, kv_heads, 128) | _feed_forward(width, inner)
    keys = _heads(heads, kv_heads, 128, inner)
    return _write(file, "llama", keys, [block] * layers, width=width, vocabulary=vocabulary)


def experts(file, layers=48, width=2048, count=128, vocabulary=151936):
    block = _attention(width, 32, 4, 128) | _head_norms(128) | _feed_forward(width, 768, count)
    keys = _heads(32, 4, 128, 6144) | {"expert_feed_forward_length": 768}
    keys |= {"expert_count": count, "expert_used_count": 8}
    return _write(file, "qwen3moe", keys, [block] * layers, width=width, vocabulary=vocabulary)


def windowed(file, layers=26, width=1152, vocabulary=262144):
    block = _attention(width, 4, 1, 256) | _head_norms(256) | _feed_forward(width, 6 * width)
    block |= {"post_attention_norm": [width], "post_ffw_norm": [width]}
    keys = _heads(4, 1, 256, 6 * width) | {"attention.sliding_window": 512}
    blocks = [block] * layers
    return _write(file, "gemma3", keys, blocks, width=width, vocabulary=vocabulary, tied=True)


def latent(file, layers=27, width=2048, count=64, vocabulary=102400):
    """As DeepSeek-V2-Lite, with `layers` other than 27 taken for its larger kin."""
    query = {"attn_q_a_norm": [256], "attn_q_a": [width, 256], "attn_q_b": [256, 16 * 192]}
    attention = ({"attn_q": [width, 16 * 192]} if layers == 27 else query) | {
        "attn_norm": [width],
        "attn_kv_a_norm": [512],
        "attn_kv_a_mqa": [width, 576],
        "attn_k_b": [128, 512, 16],
        "attn_v_b": [512, 128, 16],
        "attn_output": [16 * 128, width],
    }
    shared = {f"ffn_{part}_shexp": [width, 2816] for part in ["gate", "up"]}
    sparse = _feed_forward(width, 1408, count) | shared | {"ffn_down_shexp": [2816, width]}
    blocks = [attention | _feed_forward(width, 10944)] + [attention | sparse] * (layers - 1)
    keys = _heads(16, 1, 576, 10944) | {
        "attention.value_length": 512,
        "attention.key_length_mla": 192,
        "attention.value_length_mla": 128,
        "attention.q_lora_rank": 256,
        "attention.kv_lora_rank": 512,
        "rope.dimension_count": 64,
        "leading_dense_block_count": 1,
        "expert_feed_forward_length": 1408,
        "expert_count": count,
        "expert_used_count": 6,
        "expert_shared_count": 2,
    }
    return _write(file, "deepseek2", keys, blocks, width=width, vocabulary=vocabulary)


def recurrent(file, layers=48, width=2048, vocabulary=50288):
    keys, block = _state_space(width)
    keys["attention.head_count"] = keys["ssm.time_step_rank"]
    blocks = [block] * layers
    return _write(file, "mamba2", keys, blocks, width=width, vocabulary=vocabulary, tied=True)


def hybrid(file, layers=40, width=2048, vocabulary=100352):
    """One layer in ten attends."""
    keys, mixer = _state_space(width)
    kv_heads = [4 if layer % 10 == 1 else 0 for layer in range(layers)]
    attention = _attention(width, width // 64, 4, 64)
    blocks = [(attention if own else mixer) | _feed_forward(width, 4 * width) for own in kv_heads]
    keys |= _heads(width // 64, kv_heads, 64, 4 * width)
    return _write(
        file, "granitehybrid", keys, blocks, width=width, vocabulary=vocabulary, tied=True
    )
