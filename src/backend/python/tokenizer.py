"""An encoder's tokenizer: Hugging Face's `tokenizers`, used as sentence-transformers uses it.

engine/text/text_flow.cc is its only caller, and pads what it gives.
"""

from __future__ import annotations

import json
import os
import struct
from typing import Any

import numpy as np

import triton_python_backend_utils as pb_utils

# The pool gives a run one core.
os.environ["TOKENIZERS_PARALLELISM"] = "false"

from tokenizers import Tokenizer, normalizers, processors

OUTPUTS = ("ids", "types", "lengths")
# A long text is read from its kept end, in windows that grow. Cutting one changes only the tokens
# near the cut, so this many more are read than are kept.
MARGIN = 256
# The sizes of the windows, in characters for each token that is wanted.
WINDOWS = (8, 32, 128)


def unpack(packed: bytes) -> list[str]:
    """Each text has its size before it."""
    texts, place = [], 0
    while place < len(packed):
        (size,) = struct.unpack_from("<I", packed, place)
        texts.append(packed[place + 4 : place + 4 + size].decode())
        place += 4 + size
    return texts


def share_room(sizes: list[int], room: int) -> list[int]:
    """How many tokens each text keeps, when the longer of a pair is cut first.

    The library would also build every pair of the pieces that it cuts off.
    """
    if len(sizes) == 1:
        return [min(sizes[0], room)]
    shorter = min(*sizes, room // 2)
    longer = min(max(sizes), room - shorter)
    return [longer, shorter] if sizes[0] > sizes[1] else [shorter, longer]


def framing(tokenizer: Tokenizer, before: str, after: str) -> Any:
    """Puts these tokens around each text, less any that is empty."""
    ids = {}
    for name, token in [("before", before), ("after", after)]:
        if token:
            ids[name] = tokenizer.token_to_id(token)
            if ids[name] is None:
                raise ValueError(f"tokenizer.json lacks {token!r}, which its config asks for")

    def around(text: str, kind: int) -> list[str]:
        return [f"{name}:{kind}" for name in ("before", text, "after") if name in (text, *ids)]

    return processors.TemplateProcessing(
        single=around("$A", 0),
        pair=around("$A", 0) + around("$B", 1),
        special_tokens=list(ids.items()),
    )


class Frame:
    """The special tokens around one text or a pair, as the tokenizer places them."""

    def __init__(self, tokenizer: Tokenizer, texts: int) -> None:
        sample = tokenizer.encode(*["a"] * texts)
        # Each is the index of a text, or else None and a token; and then its type.
        self.slots: list[tuple[int | None, int, int]] = []
        for slot in zip(sample.sequence_ids, sample.ids, sample.type_ids):
            if slot[0] is None or not self.slots or self.slots[-1][0] != slot[0]:
                self.slots.append(slot)
        if len(self.slots) - sum(slot[0] is None for slot in self.slots) != texts:
            raise ValueError("tokenizer.json gives no token for the letter a")
        self.specials = len(self.slots) - texts

    def fill(self, texts: list[list[int]], settings: dict[str, Any]) -> tuple[list[int], list[int]]:
        room = max(0, settings["max_tokens"] - self.specials)
        kept = share_room([len(text) for text in texts], room)
        ids: list[int] = []
        types: list[int] = []
        for index, token, kind in self.slots:
            piece = [token]
            if index is not None:
                start = len(texts[index]) - kept[index] if settings["cuts_left"] else 0
                piece = texts[index][start : start + kept[index]]
            ids += piece
            types += [kind] * len(piece)
        return ids, types


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        for name in ("texts", "settings"):
            config.add_input({"name": name, "data_type": "TYPE_UINT8", "dims": [-1]})
        for name in OUTPUTS:
            config.add_output({"name": name, "data_type": "TYPE_INT32", "dims": [-1]})
        config.set_max_batch_size(0)
        return config

    def initialize(self, args: dict[str, str]) -> None:
        with open(args["model_source"], encoding="utf-8-sig") as file:
            self.tokenizer = Tokenizer.from_str(file.read())
        # What the file says of these is left over from whichever call came before it was saved.
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.frames: list[Frame] = []
        self.adapted_to: Any = None
        self.adapt({}, None)

    def adapt(self, normalizer: dict[str, bool | None], frame: list[str] | None) -> None:
        """Applies what tokenizer_config.json says over tokenizer.json."""
        if self.adapted_to == (normalizer, frame):
            return
        if isinstance(self.tokenizer.normalizer, normalizers.BertNormalizer):
            for name, value in normalizer.items():
                if value is not None:
                    setattr(self.tokenizer.normalizer, name, value)
        if frame is not None:
            self.tokenizer.post_processor = framing(self.tokenizer, *frame)
        self.frames = [Frame(self.tokenizer, 1), Frame(self.tokenizer, 2)]
        self.adapted_to = (normalizer, frame)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        given = {tensor.name(): tensor.as_numpy().tobytes() for tensor in request.inputs()}
        ids: list[int] = []
        types: list[int] = []
        lengths = []
        for own_ids, own_types in self.tokenize(
            unpack(given["texts"]), json.loads(given["settings"])
        ):
            ids += own_ids
            types += own_types
            lengths.append(len(own_ids))
        arrays = [np.array(values, np.int32) for values in (ids, types, lengths)]
        return pb_utils.InferenceResponse(list(map(pb_utils.Tensor, OUTPUTS, arrays)))

    def tokenize(
        self, texts: list[str], settings: dict[str, Any]
    ) -> list[tuple[list[int], list[int]]]:
        self.adapt(settings["normalizer"], settings["frame"])
        has_query = settings["query"] is not None
        if has_query:
            query = self.encode([settings["prompt"] + settings["query"]], settings)
        else:
            query = []
            texts = [(settings["prompt"] + text).strip() for text in texts]
        # Which of a pair is the longer decides who gets an odd token.
        wanted = max([settings["max_tokens"], *map(len, query)]) + MARGIN
        tokens = self.encode_ends(texts, wanted, settings)
        return [self.frames[has_query].fill([*query, own], settings) for own in tokens]

    def encode(self, texts: list[str], settings: dict[str, Any]) -> list[list[int]]:
        if settings["lowercases"]:
            texts = [text.lower() for text in texts]
        return [each.ids for each in self.tokenizer.encode_batch(texts, add_special_tokens=False)]

    def encode_ends(
        self, texts: list[str], wanted: int, settings: dict[str, Any]
    ) -> list[list[int]]:
        """Of each text, all of its tokens or at least the `wanted` nearest its kept end."""
        tokens: list[list[int]] = [[] for _ in texts]
        unfinished = list(range(len(texts)))
        for size in (wanted * characters for characters in WINDOWS):
            window = slice(-size, None) if settings["cuts_left"] else slice(size)
            found = self.encode([texts[index][window] for index in unfinished], settings)
            for index, own in zip(unfinished, found):
                tokens[index] = own
            unfinished = [i for i in unfinished if len(texts[i]) > size and len(tokens[i]) < wanted]
            if not unfinished:
                break
        return tokens
