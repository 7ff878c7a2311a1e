"""How heavy the noise is."""

import math

import numpy as np
from numpy.typing import ArrayLike

from surestep._core import check_count

_FEWEST_SAMPLES = 20


def tail_index(samples: ArrayLike, largest: int | None = None) -> float:
    """Estimate a in P(|G - median| > t) ~ t^-a, by Hill's method. Below 2, variance is infinite.

    Light tails give a large number, or infinity if the largest distances are equal.

    Parameters
    ----------
    samples : array
        Gradients drawn at one point, along the first axis.
    largest : int, optional
        How many of the largest distances to use; by default the square root of their number. The
        relative standard error is about 1 / sqrt(largest), and more of them add bias.

    Examples
    --------
    >>> round(tail_index(np.random.default_rng(0).standard_cauchy((100_000, 3))))
    1
    """
    draws = np.asarray(samples, float)
    if not (draws.ndim and draws.size and len(draws) >= _FEWEST_SAMPLES):
        raise ValueError(
            f"Need at least {_FEWEST_SAMPLES} samples on the first axis; got shape {draws.shape}."
        )
    if not np.isfinite(draws).all():
        raise ValueError("samples must have no NaN or infinity.")
    draws = draws.reshape(len(draws), -1)
    distances = np.sort(np.linalg.norm(draws - np.median(draws, axis=0), axis=1))
    # Sparse gradients often equal their median, and say nothing of the tail when they do.
    distances = distances[distances > 0]
    if len(distances) < 2:
        raise ValueError("The samples hardly vary, so they have no tail to measure.")
    largest = math.isqrt(len(distances)) if largest is None else largest
    check_count("largest", largest)
    if largest >= len(distances):
        raise ValueError(f"largest must be below {len(distances)}; got {largest}.")
    spread = float(np.log(distances[-largest:] / distances[-largest - 1]).mean())
    return 1 / spread if spread else math.inf
