"""Seeded arrivals, and which model each asks for."""

import numpy as np
from numpy.typing import NDArray


def poisson(random: np.random.Generator, rate: float, seconds: float) -> NDArray[np.float64]:
    return np.sort(random.uniform(0, seconds, random.poisson(rate * seconds)))


def zipf(random: np.random.Generator, models: int, skew: float, count: int) -> NDArray[np.int64]:
    """Ranks from 0, of which the nth is drawn in proportion to 1 / n ** skew."""
    weights = 1 / np.arange(1, models + 1) ** skew
    return random.choice(models, count, p=weights / weights.sum())
