"""The defaults' estimate of the gradient: clipping with shifts, at a level that sets itself.

A tight level removes most of the variance, but biases the estimate if the noise is skewed. So it
applies only until what it cuts off points one way. Nothing is ever added back later: each estimate
lies between the shift and the draw.
"""

from typing import NamedTuple

import numpy as np

from surestep._core import Array, Value
from surestep._rules.arithmetic import at_least, at_most, or_else
from surestep._rules.averaging import blend
from surestep._rules.clipping import shift_update
from surestep.methods._workers import Workers

# A draw counts for at most this many times the record, and in the usual norm this many levels.
LEEWAY = 4.0
# The squared t statistics that show skew. Under symmetric noise each has a mean of 1. The first
# bounds each draw's weight, so it decides early. Only the second sees every bias.
SKEW_OF_SHARES, SKEW_OF_LENGTHS = 2.5, 6.0


class _Clip(NamedTuple):
    """One worker's shift h, and the longest, the usual, the mean and the last norm |G - h|."""

    shift: Array
    record: Value
    usual_norm: Value = 0.0
    mean_norm: Value = 0.0
    last_norm: Value = 0.0


class _TTest(NamedTuple):
    """Tests whether vectors have a mean of zero."""

    total: Array
    squares: Value = 0.0

    def extended(self, vector: Array, workers: Workers) -> "_TTest":
        return _TTest(self.total + vector, self.squares + workers.inner(vector, vector))

    def exceeds(self, squared_t: float, workers: Workers) -> Value:
        return workers.inner(self.total, self.total) > squared_t * self.squares


class Clips(NamedTuple):
    """Each local worker's clip, and tests of what lay between the two levels on all workers."""

    each: tuple[_Clip, ...]
    shares: _TTest
    lengths: _TTest
    skewed: Value = False


def first_clips(x: Array, workers: Workers) -> Clips:
    """Spend a draw on the scale of the gradients, since one alone cannot be told from a freak."""
    norms = [workers.norm(gradient) for gradient in workers.draw(x)]
    workers.mean(norms)  # Here all ranks learn of a draw that was not finite.
    zero = np.zeros_like(x)
    return Clips(tuple(_Clip(zero, norm) for norm in norms), _TTest(zero), _TTest(zero))


def estimate_gradient(
    x: Array, clips: Clips, shift_rate: Value, level_rate: Value, workers: Workers
) -> tuple[Array, Value, Clips]:
    """Draw once from each worker. Return the estimate, the share clipped, and the next clips."""
    pairs = zip(workers.draw(x), clips.each, strict=True)
    *columns, each = zip(
        *(_clipped(*pair, clips.skewed, shift_rate, level_rate, workers) for pair in pairs),
        strict=True,
    )
    gradient, clipped, share, length = workers.mean(*columns)
    shares, lengths = clips.shares.extended(share, workers), clips.lengths.extended(length, workers)
    skewed = shares.exceeds(SKEW_OF_SHARES, workers) | lengths.exceeds(SKEW_OF_LENGTHS, workers)
    return gradient, clipped, Clips(each, shares, lengths, skewed)


def _clipped(
    draw: Array, past: _Clip, skewed: Value, shift_rate: Value, level_rate: Value, workers: Workers
) -> tuple[Array, Value, Array, Array, _Clip]:
    difference = draw - past.shift
    norm = workers.norm(difference)
    loose = at_most(norm, LEEWAY * or_else(past.record, norm))
    # One long difference may be an outlier. Two in a row are a change of the gradient.
    tight = at_most(loose, or_else(at_least(past.usual_norm, past.last_norm), loose))
    usual_norm = blend(past.usual_norm, at_most(loose, LEEWAY * tight), level_rate)
    mean_norm = blend(past.mean_norm, loose, level_rate)
    kept, divisor = at_least(tight, skewed * loose), or_else(norm, 1.0)
    estimate, shift = shift_update(past.shift, difference, kept / divisor, shift_rate)
    excess = (loose - tight) / divisor * difference
    share, length = (excess / or_else(unit, 1.0) for unit in (loose, mean_norm))
    clip = _Clip(shift, at_least(past.record, loose), usual_norm, mean_norm, loose)
    return estimate, kept < norm, share, length, clip
