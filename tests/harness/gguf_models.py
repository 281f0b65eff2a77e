"""Tiny GGUF models with seeded random weights. They say nothing, quickly and repeatably."""

import string

import gguf
import numpy as np

CHATML = (
    "{% for turn in messages %}"
    "<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# The ids of a llama's tokens: these three, the 256 bytes in order, then the pieces of WORDS.
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_OF_TEXT, IM_START, IM_END = range(len(CONTROLS))
# Every start of a word is a token too, so some tokens end inside a character.
WORDS = [" the", " and", " of", " to", "ing", "hello", " world", "user", "né", "€", "日本", "🙂"]


def write(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def token_of(byte):
    return len(CONTROLS) + byte


def _spell(data):
    """A byte-level vocabulary writes each byte that does not print as a letter from U+0100 on."""
    hidden = [*range(33), *range(127, 161), 173]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in data)


def _add_tokens(writer, tokens, controls):
    kinds = gguf.TokenType
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if text in controls else kinds.NORMAL for text in tokens])


def _add_byte_vocabulary(writer, add_bos):
    spelt = [_spell(word.encode()) for word in WORDS]
    pieces = list(dict.fromkeys(word[:end] for word in spelt for end in range(2, len(word) + 1)))
    tokens = [*CONTROLS, *_spell(range(256)), *pieces]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    _add_tokens(writer, tokens, CONTROLS)
    writer.add_token_merges([f"{piece[:-1]} {piece[-1]}" for piece in pieces])
    writer.add_bos_token_id(END_OF_TEXT)
    writer.add_eos_token_id(IM_END)
    writer.add_add_bos_token(add_bos)
    return len(tokens)


def _start(file, architecture, layers, width, heads, context):
    file.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(file, architecture)
    writer.add_name(f"tiny {architecture}")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(2 * width)
    writer.add_head_count(heads)
    writer.add_context_length(context)
    return writer


def _matrices(seed):
    random = np.random.default_rng(seed)

    def matrix(rows, columns, gain=1.0):
        return random.standard_normal([rows, columns], np.float32) * (gain / columns**0.5)

    return matrix


def llama(
    file,
    *,
    seed=0,
    layers=2,
    heads=2,
    kv_heads=1,
    head_size=32,
    context=2048,
    template=CHATML,
    add_bos=False,
    ends=False,
):
    """Writes a chat model to `file`, and returns that. With `template=None` it has no template.

    Unless it `ends`, its likeliest token is never a control token, so a greedy answer runs to its
    limit. Its answers are mostly not valid UTF-8.
    """
    width, kv_width = heads * head_size, kv_heads * head_size
    writer = _start(file, "llama", layers, width, heads, context)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_dimension_count(head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = _add_byte_vocabulary(writer, add_bos)
    writer.add_vocab_size(tokens)
    if template is not None:
        writer.add_chat_template(template)

    matrix, ones = _matrices(seed), np.ones(width, np.float32)
    output = matrix(tokens, width, 3)
    if not ends:
        output[: len(CONTROLS)] = 0
    tensors = {"token_embd": matrix(tokens, width, width**0.5), "output_norm": ones}
    tensors["output"] = output
    for layer in range(layers):
        # Attention is sharp and loud, or the last token alone would choose the next.
        block = {
            "attn_norm": ones,
            "attn_q": matrix(width, width, 2),
            "attn_k": matrix(kv_width, width),
            "attn_v": matrix(kv_width, width),
            "attn_output": matrix(width, width, 1.5),
            "ffn_norm": ones,
            "ffn_gate": matrix(2 * width, width),
            "ffn_up": matrix(2 * width, width),
            "ffn_down": matrix(width, 2 * width),
        }
        tensors |= {f"blk.{layer}.{name}": values for name, values in block.items()}
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    write(writer)
    return file


def _add_letter_vocabulary(writer):
    controls = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = string.ascii_lowercase + string.digits
    # llama.cpp marks the piece that starts a word, where BERT marks those that go on with one.
    tokens = [*controls, *letters, *(f"▁{first}" for first in letters + string.punctuation)]
    writer.add_tokenizer_model("bert")
    _add_tokens(writer, tokens, controls)
    writer.add_token_type_count(2)
    writer.add_pad_token_id(0)
    writer.add_unk_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_sep_token_id(3)
    writer.add_mask_token_id(4)
    return len(tokens)


def bert(file, *, seed=0, layers=2, width=64, context=512, pooling=gguf.PoolingType.MEAN):
    """Writes an encoder to `file`, and returns that. A text is a token a letter, plus two."""
    writer = _start(file, "bert", layers, width, width // 32, context)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(pooling)
    tokens = _add_letter_vocabulary(writer)

    matrix, ones = _matrices(seed), np.ones(width, np.float32)
    for name, rows in {"token_embd": tokens, "position_embd": context, "token_types": 2}.items():
        writer.add_tensor(f"{name}.weight", matrix(rows, width, 1 if rows == tokens else 0.3))
    biased = {"token_embd_norm": ones}
    for layer in range(layers):
        block = {f"attn_{part}": matrix(width, width) for part in ["q", "k", "v", "output"]}
        block |= {"ffn_up": matrix(2 * width, width), "ffn_down": matrix(width, 2 * width)}
        block |= {"attn_output_norm": ones, "layer_output_norm": ones}
        biased |= {f"blk.{layer}.{name}": values for name, values in block.items()}
    for name, values in biased.items():
        writer.add_tensor(f"{name}.weight", values)
        writer.add_tensor(f"{name}.bias", np.zeros(len(values), np.float32))
    write(writer)
    return file
