"""Prompts of an exact length for SmolLM2, which no prefix cache helps with."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

import gguf

# Every prompt ends by counting, so that every answer can be checked.
_ENDING, _ENDING_TOKENS = "\nCounting: 1, 2, 3, 4,", 16
ANSWER = " 5,"
MOST_IN_A_TURN = 64


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: int


class Prompts:
    """Random words of one token each. No two prompts that a server gets share their first."""

    def __init__(self, model: Path) -> None:
        tokens = gguf.GGUFReader(model).fields["tokenizer.ggml.tokens"].contents()
        # A byte-level vocabulary writes a space as Ġ.
        self._words = [f" {token[1:]}" for token in tokens if re.fullmatch("Ġ[a-z]{4,}", token)]

    def make(self, tokens: int, seed: int, index: int = 0) -> Prompt:
        """`index` tells apart the prompts of one turn."""
        serial = seed * MOST_IN_A_TURN + index
        words = [self._words[serial % len(self._words)]]
        words += random.Random(serial).choices(self._words, k=tokens - _ENDING_TOKENS - 1)
        return Prompt("".join(words) + _ENDING, tokens)
