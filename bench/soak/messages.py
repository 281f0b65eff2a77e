"""Requests that each have one right answer, and what an answer amounts to."""

import json
import re
import string
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soak.cast import LANGUAGE_MODELS, WIDTH
from soak.record import Answer, Route

HURRY_MICROSECONDS = 2000
# Each refusal's words, and its statuses in HTTP and gRPC, as docs/protocol.md has them.
REFUSALS = {
    "shed": ("was shed", 503, "RESOURCE_EXHAUSTED"),
    "queue_full": (r"\(max_queue\)", 503, "RESOURCE_EXHAUSTED"),
    "over_quota": ("over its quota", 429, "RESOURCE_EXHAUSTED"),
    "timeout": ("timeout expired", 504, "DEADLINE_EXCEEDED"),
    "unavailable": ("killed|was lost|lost this request|losing its process", 503, "UNAVAILABLE"),
    "unauthenticated": ("key is not valid", 401, "UNAUTHENTICATED"),
    "not_found": ("[Uu]nknown model|is not loaded|was unloaded", 404, "NOT_FOUND"),
    "invalid": ('"z"', 400, "INVALID_ARGUMENT"),
}


def wrong(why: str) -> Answer:
    return Answer("wrong", text=why[:300])


def refusal(message: str, status: int | str | None) -> Answer:
    """Within a stream, an error has no status."""
    for outcome, (words, *statuses) in REFUSALS.items():
        if re.search(words, message) and status in (None, *statuses):
            return Answer(outcome, text=message if outcome == "unavailable" else "")
    return wrong(f"{status}: {message}")


@dataclass(frozen=True)
class Ask:
    number: int
    route: Route
    # Or for a language model, the tokens that it is to write.
    rows: int = 1
    nap_ms: int = 0

    @property
    def is_text(self) -> bool:
        return self.route.model in LANGUAGE_MODELS

    @property
    def input_name(self) -> str:
        return "z" if self.route.manner == "malformed" else "x"

    @property
    def datatype(self) -> str:
        return "INT64" if self.route.manner == "endless" else "FP32"

    @property
    def parameters(self) -> dict[str, int]:
        return {"timeout": HURRY_MICROSECONDS} if self.route.manner == "hurried" else {}

    def tensor(self) -> NDArray[Any]:
        """No other request has these values. They are small, so that products are exact."""
        if self.route.manner == "endless":
            return np.array([10**12], np.int64)
        high, low = divmod(self.number, 4096)
        x = np.full([self.rows, WIDTH], [low, self.nap_ms, high, 0], np.float32)
        x[:, -1] = np.arange(1, self.rows + 1)
        return x

    def judge_tensor(self, given_id: str, y: NDArray[np.float32]) -> Answer:
        x = self.tensor()
        if given_id != str(self.number):
            return wrong(f"it has the id {given_id}")
        if y.shape != x.shape or not np.array_equal(y, x * (factor := int(y[0, -1]))):
            return wrong(f"{y.tolist()} is no multiple of {x.tolist()}")
        return Answer("ok", factor)

    @property
    def _letter(self) -> str:
        return string.ascii_lowercase[self.number % 26]

    @property
    def _prompt(self) -> str:
        """Each digit is a token."""
        return str(self.number) * (1 + self.number % 5)

    def completion(self, stream: bool) -> bytes:
        """The model is made to repeat a letter, since its own choice would turn on rounding."""
        body = {
            "model": self.route.model,
            "prompt": self._prompt,
            "max_tokens": self.rows,
            # Three control tokens come before the bytes.
            "logit_bias": {3 + ord(self._letter): 100},
            "temperature": 0,
        }
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return json.dumps(body).encode()

    def judge_text(self, chunks: list[dict[str, Any]]) -> Answer:
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        usage = chunks[-1]["usage"]
        tokens = usage["prompt_tokens"], usage["completion_tokens"]
        text = "".join(choice["text"] for choice in choices)
        ends = [choice["finish_reason"] for choice in choices if choice["finish_reason"]]
        expected = self._letter * self.rows, (len(self._prompt), self.rows), ["length"]
        if (text, tokens, ends) != expected:
            return wrong(f"{text, tokens, ends} in place of {expected}")
        return Answer("ok", 0, "", *tokens)
