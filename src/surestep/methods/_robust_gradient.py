"""An estimate of the gradient that needs no clip level, and is unbiased in the end.

A tight clip around the shift removes most of the variance, but biases the estimate if the noise is
skewed. So what it cuts off is averaged over the run, and added back as far as that average stands
out from its own sampling error. Under symmetric noise it never does.
"""

from typing import NamedTuple

import numpy as np

from surestep._core import Array, Value
from surestep._rules.arithmetic import at_least, at_most
from surestep._rules.averaging import blend, recent_weight, significance
from surestep._rules.clipping import clip_factor, shift_update
from surestep.methods._workers import Workers

_SHIFT_RATE = 0.2
# The tight clip level, over the typical norm.
_TIGHTNESS = 1.2
# Even the remainder ignores what exceeds the record by this factor, so one freak draw is harmless.
# The record fades like k to a power, so the number of draws that exceed it grows only like log k.
_RECORD_LEEWAY, _RECORD_FADING = 1.5, 1.5
_REMAINDER_RECENCY = 2
# The remainder counts once its square is this many times its variance.
_DOUBT = 1.2


class Learned(NamedTuple):
    """What one worker knows of its differences G - h."""

    shift: Array
    # Their typical norm, and the longest lately. Both are 0 until there have been two.
    scale: Value
    record: Value
    # The last norm, and the smaller of it and the one before.
    latest: Value
    repeated: Value
    # The mean of what the clip has cut off, and that mean's variance.
    remainder: Array
    variance: Value


class Estimate(NamedTuple):
    """`energy` is the squared norm of the gradient's part that the shifts did not foresee."""

    gradient: Array
    energy: Value
    clipped: Value
    learned: tuple[Learned, ...]


def nothing_learned(x0: Array, workers: Workers) -> tuple[Learned, ...]:
    zero = np.zeros_like(x0)
    return (Learned(zero, 0.0, 0.0, 0.0, 0.0, zero, 0.0),) * len(workers.oracles)


def estimate_gradient(
    x: Array, learned: tuple[Learned, ...], draws: int, workers: Workers
) -> Estimate:
    """Draw once from each worker, which has drawn `draws` times before."""
    pairs = zip(workers.draw(x), learned, strict=True)
    *columns, learned = zip(*(_learn(*pair, draws, workers) for pair in pairs), strict=True)
    estimate, difference, remainder, variance, clipped = workers.mean(*columns)
    variance = variance / workers.count
    trust = significance(workers.inner(remainder, remainder), _DOUBT * variance)
    # Where most gradients are tiny, most of the noise comes in through the remainder.
    energy = workers.inner(difference, difference) + trust**2 * draws * variance
    return Estimate(estimate + trust * remainder, energy, clipped, learned)


def _learn(
    gradient: Array, past: Learned, draws: int, workers: Workers
) -> tuple[Array, Array, Array, Value, Value, Learned]:
    difference = gradient - past.shift
    norm = workers.norm(difference)
    # Zero gradients, such as a hinge's, say nothing about the size of the others.
    nonzero = workers.inner(gradient, gradient) > 0
    # One long difference may be an outlier. Two in a row are a change of the gradient.
    repeated = at_most(norm, past.latest)
    scale = past.scale + nonzero * repeated * (past.scale == 0)
    level = _TIGHTNESS * at_least(scale, past.repeated)
    tight = clip_factor(norm, level)
    loose = clip_factor(norm, at_least(level, _RECORD_LEEWAY * past.record))

    weight = recent_weight(draws, _REMAINDER_RECENCY)
    cut = weight * (loose - tight)
    remainder = (1 - weight) * past.remainder + cut * difference
    variance = (1 - weight) ** 2 * past.variance + (cut * norm) ** 2
    estimate, shift = shift_update(past.shift, difference, tight, _SHIFT_RATE)
    learned = Learned(
        shift=shift,
        scale=blend(scale, tight * norm, nonzero * recent_weight(draws, 4)),
        record=at_least(past.record * (1 - recent_weight(draws, _RECORD_FADING)), loose * norm),
        latest=nonzero * norm + (1 - nonzero) * past.latest,
        repeated=nonzero * repeated + (1 - nonzero) * past.repeated,
        remainder=remainder,
        variance=variance,
    )
    return estimate, tight * difference, remainder, variance, norm > level, learned
