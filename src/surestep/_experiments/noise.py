"""Noise of mean zero, independent in each coordinate."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from surestep._core import Array

Noise = Callable[[np.random.Generator, tuple[int, ...]], Array]

TAIL_INDEX = 1.5
_STABLE = stats.levy_stable(TAIL_INDEX, 0.0)


def gaussian(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.standard_normal(shape)


def stable(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Symmetric, of scale 1, with infinite variance."""
    return _STABLE.rvs(shape, random_state=rng)


def pareto(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Skewed, with infinite variance."""
    return rng.pareto(TAIL_INDEX, shape) - 1 / (TAIL_INDEX - 1)
