"""The defaults' estimate of the gradient: clipping with shifts, at a level that sets itself.

A tight level removes most of the variance, but biases the estimate if the noise is skewed. So the
clip is relaxed as far as what it cuts off points one way. Nothing is ever added back later: each
estimate lies between the shift and the draw.
"""

from typing import NamedTuple

import numpy as np

from surestep._core import Array, Value
from surestep._rules.arithmetic import at_least, at_most, clamp, or_else
from surestep._rules.averaging import blend
from surestep._rules.clipping import clip_factor, shift_update
from surestep.methods._workers import Workers, select

SHIFT_RATE = 0.1
# The tight level, over the mean norm of G - h.
TIGHT_LEVEL = 2.0
# The loose level, over the largest norm so far. It makes a freak draw harmless.
LOOSE_LEVEL = 10.0


class Clip(NamedTuple):
    """What one worker knows of its differences G - h.

    An excess is the part of a difference between the two levels, in units of the tight one.
    """

    shift: Array
    excess_sum: Array
    excess_squares: Value = 0.0
    mean_norm: Value = 0.0
    largest_norm: Value = 0.0


class Estimate(NamedTuple):
    """`removed` is the sum of the squared norms of what the tight level took from the gradient."""

    gradient: Array
    removed: Value
    clipped: Value
    clips: tuple[Clip, ...]


def first_clips(x: Array, workers: Workers) -> tuple[Clip, ...]:
    """Spend a draw on the scale of the gradients, since one alone cannot be told from a freak."""
    norms = [workers.norm(gradient) for gradient in workers.draw(x)]
    workers.mean(norms)  # Here all ranks learn of a draw that was not finite.
    zero = np.zeros_like(x)
    return tuple(Clip(zero, zero, largest_norm=norm) for norm in norms)


def estimate_gradient(
    x: Array, clips: tuple[Clip, ...], weight: Value, least_relaxed: Value, workers: Workers
) -> Estimate:
    """Draw once from each worker. `weight` is the draw's share in the mean norm."""
    pairs = zip(workers.draw(x), clips, strict=True)
    *columns, clips = zip(
        *(_clipped(*pair, weight, least_relaxed, workers) for pair in pairs), strict=True
    )
    gradient, removed, clipped = workers.mean(*columns)
    return Estimate(gradient, removed / workers.count, clipped, clips)


def _clipped(
    gradient: Array, past: Clip, weight: Value, least_relaxed: Value, workers: Workers
) -> tuple[Array, Value, Value, Clip]:
    difference = gradient - past.shift
    norm = workers.norm(difference)
    # Either of the first two draws may be the freak, so the smaller one sets the scale.
    largest = select(past.mean_norm == 0, at_most(past.largest_norm, norm), past.largest_norm)
    loose = clip_factor(norm, LOOSE_LEVEL * or_else(largest, norm))
    mean_norm = blend(past.mean_norm, loose * norm, weight)
    level = or_else(TIGHT_LEVEL * mean_norm, 1.0)
    tight = at_most(clip_factor(norm, level), loose)

    excess = (loose - tight) / level
    excess_sum = past.excess_sum + excess * difference
    excess_squares = past.excess_squares + (excess * norm) ** 2
    # A squared t statistic. Its mean is 1 under symmetric noise, and it grows under skewed noise.
    skew = workers.inner(excess_sum, excess_sum) / or_else(excess_squares, 1.0)
    # Chance lifts it a little, which must not let in a share of every outlier, however long.
    raised = at_most(clip_factor(clamp(2 - skew, 0.0, 1.0) * norm, level), loose)
    factor = blend(raised, loose, least_relaxed)

    estimate, shift = shift_update(past.shift, difference, factor, SHIFT_RATE)
    clip = Clip(shift, excess_sum, excess_squares, mean_norm, at_least(largest, loose * norm))
    return estimate, ((loose - factor) * norm) ** 2, factor * norm < norm, clip
