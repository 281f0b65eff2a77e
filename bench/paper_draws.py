"""The ten orders of pods behind the FGD paper's published means.

Its simulator draws them from Go's math/rand with the seeds 42 to 51. That is an additive lagged
Fibonacci generator, x[n] = x[n-607] + x[n-273] modulo 2**64, whose state is worked out here.
"""

import functools
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

SEEDS = range(42, 52)
LONG, SHORT = 607, 273
WARM_UP_STEPS = 7_800_000_000_000
# Go keeps its state in a ring, which it fills backwards from here.
RING_START = LONG - SHORT - 1

Pod = dict[str, str]


def _seed_words(seed: int, shift: int) -> list[int]:
    """From the Lehmer generator with 48271: twenty are dropped, and then three make a word."""
    x = [seed * pow(48271, n, 2**31 - 1) % (2**31 - 1) for n in range(21, 21 + 3 * LONG)]
    return [(x[i] << 2 * shift ^ x[i + 1] << shift ^ x[i + 2]) % 2**64 for i in range(0, len(x), 3)]


def _oldest_first(ring: Sequence[int]) -> list[int]:
    return [ring[(RING_START - n) % LONG] for n in range(LONG)]


def _reduced(terms: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A polynomial in t, where t**LONG is t**(LONG - SHORT) + 1."""
    while len(terms) > LONG:
        high, terms = terms[LONG:], np.pad(terms[:LONG], (0, max(0, len(terms) - LONG - SHORT)))
        terms[: len(high)] += high
        terms[LONG - SHORT : LONG - SHORT + len(high)] += high
    return terms


@functools.cache
def _warm_ring() -> list[int]:
    """What every seed is mixed with: the state of seed 1 after the warm-up, reached by squaring."""
    jump = np.ones(1, np.uint64)
    for bit in f"{WARM_UP_STEPS:b}":
        jump = _reduced(np.pad(np.convolve(jump, jump), (int(bit), 0)))
    x = _oldest_first(_seed_words(1, 10))
    for n in range(LONG):
        x.append((x[n] + x[n + LONG - SHORT]) % 2**64)
    weights = [int(weight) for weight in jump]
    later = [sum(w * x[n + i] for i, w in enumerate(weights)) % 2**64 for n in range(LONG)]
    return [later[(RING_START - place - WARM_UP_STEPS) % LONG] for place in range(LONG)]


class _Draws:
    def __init__(self, seed: int) -> None:
        ring = [a ^ b for a, b in zip(_seed_words(seed, 20), _warm_ring(), strict=True)]
        self._last = deque(_oldest_first(ring), LONG)

    def bits(self, count: int) -> int:
        """The highest of a draw's low 63."""
        self._last.append((self._last[0] + self._last[-SHORT]) % 2**64)
        return self._last[-1] % 2**63 >> 63 - count

    def by_remainder(self, bound: int) -> int:
        while (draw := self.bits(31)) >= 2**31 - 2**31 % bound:
            pass
        return draw % bound

    def by_product(self, bound: int) -> int:
        while (product := self.bits(32) * bound) % 2**32 < 2**32 % bound:
            pass
        return product >> 32


def _milli(pod: Pod) -> int:
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def inflated(pods: Sequence[Pod], cards: float, seed: int) -> list[Pod]:
    """Shuffled, with pods added or deleted until they ask for so many cards."""
    draws = _Draws(seed)
    # The simulator logs one draw first.
    draws.bits(63)
    by_name = sorted(pods, key=lambda pod: pod["name"])
    order = by_name.copy()
    for last in range(len(order) - 1, 0, -1):
        other = draws.by_product(last + 1)
        order[last], order[other] = order[other], order[last]
    room = 1000 * cards - sum(map(_milli, order))
    grows = room > 0
    while not grows and room < 0:
        room += _milli(order.pop(draws.by_remainder(len(order))))
    while grows and int((pod := by_name[draws.by_remainder(len(pods))])["gpu_milli"]) <= room:
        room -= _milli(pod)
        order.append(pod)
    return order
