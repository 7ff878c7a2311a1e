"""An estimate of the gradient that needs no clip level, and is unbiased in the end.

A tight clip around the shift removes most of the variance, but biases the estimate if the noise is
skewed. So what it cuts off is averaged over the run, and added back as far as that average stands
out from its own sampling error. Under symmetric noise it never does.
"""

from typing import NamedTuple

import numpy as np

from surestep._core import Array, Value
from surestep._rules.arithmetic import at_least, at_most, or_else, root
from surestep._rules.averaging import blend, recent_weight, significance
from surestep._rules.clipping import clip_factor, shift_update
from surestep.methods._workers import Workers

_SHIFT_RATE = 0.2
# The tight clip level, over the typical norm.
_TIGHTNESS = 1.1
# The level follows a change of the gradient by at most this factor a draw.
_FASTEST_RISE = 2.0
# Even the remainder ignores what exceeds the record by this factor, so one freak draw is harmless.
# The record fades like k to a power, so the number of draws that exceed it grows only like log k.
_RECORD_LEEWAY, _RECORD_FADING = 2.0, 1.0
_SCALE_RECENCY, _REMAINDER_RECENCY = 6.0, 1.3


class Learned(NamedTuple):
    """What one worker knows of its differences G - h."""

    shift: Array
    # Their typical norm, and the longest lately. Both are 0 until there have been two.
    scale: Value
    record: Value
    # The last norm, and how far the last two have raised the scale for now.
    latest: Value
    raised: Value
    surging: Value
    # The mean of what the clip has cut off, and that mean's variance by coordinate.
    remainder: Array
    variance: Array
    # The least age for that mean. It counts down from each rare cut.
    patience: Value


class Estimate(NamedTuple):
    """`surprise` is the norm of what the shifts did not foresee. `variance` is the remainder's.

    `surging` is the share of workers whose gradients grow faster than their clip level may.
    """

    gradient: Array
    surprise: Value
    variance: Array
    clipped: Value
    surging: Value
    learned: tuple[Learned, ...]


def nothing_learned(x0: Array, workers: Workers) -> tuple[Learned, ...]:
    zero = np.zeros_like(x0)
    return (Learned(zero, 0.0, 0.0, 0.0, 0.0, 0.0, zero, zero, 0.0),) * len(workers.oracles)


def estimate_gradient(
    x: Array, learned: tuple[Learned, ...], draws: int, age: Value, metric: Value, workers: Workers
) -> Estimate:
    """Draw once from each worker. Norms weight each coordinate's square by the metric."""
    pairs = zip(workers.draw(x), learned, strict=True)
    *columns, learned = zip(
        *(_learn(*pair, draws, age, metric, workers) for pair in pairs), strict=True
    )
    estimate, difference, remainder, variance, clipped, surging = workers.mean(*columns)
    variance = variance / workers.count
    trust = significance(
        workers.inner(remainder, metric * remainder), workers.total(metric * variance)
    )
    surprise = root(workers.inner(difference, metric * difference))
    return Estimate(estimate + trust * remainder, surprise, variance, clipped, surging, learned)


def _learn(
    gradient: Array, past: Learned, draws: int, age: Value, metric: Value, workers: Workers
) -> tuple[Array, Array, Array, Array, Value, Value, Learned]:
    difference = gradient - past.shift
    norm = root(workers.inner(difference, metric * difference))
    # Zero gradients, such as a hinge's, say nothing about the size of the others.
    nonzero = workers.inner(gradient, gradient) > 0
    # One long difference may be an outlier. Two in a row are a change of the gradient.
    repeated = at_most(norm, past.latest)
    scale = past.scale + repeated * (past.scale == 0)
    level = _TIGHTNESS * at_least(scale, past.raised)
    tight = clip_factor(norm, level)
    loose = clip_factor(norm, at_least(level, _RECORD_LEEWAY * past.record))

    record = at_least(past.record * (1 - recent_weight(draws, _RECORD_FADING)), loose * norm)
    # A cut as long as the whole run's record is a rare event, to be averaged over the whole run.
    rarity = (loose - tight) * norm / or_else(record, 1.0)
    patience = at_least(past.patience - 1, rarity * draws)
    # A surge is no noise. Only past draws decide that, so leaving this one out adds no bias.
    weight = (1 - past.surging) * recent_weight(at_least(age, patience), _REMAINDER_RECENCY)
    cut = weight * (loose - tight) * difference
    remainder = (1 - weight) * past.remainder + cut
    variance = (1 - weight) ** 2 * past.variance + cut * cut
    estimate, shift = shift_update(past.shift, difference, tight, _SHIFT_RATE)
    scale = blend(scale, tight * norm, nonzero * recent_weight(age, _SCALE_RECENCY))
    # Under a steady gradient the differences vanish, and the level must not climb from there.
    steady = root(workers.inner(shift, metric * shift))
    raised = at_most(repeated, _FASTEST_RISE * at_least(tight * norm, steady))
    learned = Learned(
        shift=shift,
        scale=scale,
        record=record,
        latest=nonzero * norm + (1 - nonzero) * past.latest,
        raised=nonzero * raised + (1 - nonzero) * past.raised,
        surging=repeated > raised,
        remainder=remainder,
        variance=variance,
        patience=patience,
    )
    return (
        estimate,
        tight * difference,
        remainder,
        variance,
        norm > level,
        learned.surging,
        learned,
    )
