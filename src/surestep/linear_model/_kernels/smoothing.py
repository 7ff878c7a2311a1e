"""Rounding off kinks: the elementwise half of a Newton step.

A kink is a convex function of one input, whose slope is middle + half_span * w. As the input
passes `position`, w rises from -1 to 1: at once, or evenly within `flat` of it for Huber's loss.
Blurring by b turns the sign r / |r| into r / sqrt(r^2 + b^2).
"""

from typing import NamedTuple

import numpy as np

from surestep._compiler import inline, kernel, summing_kernel
from surestep._core import Array
from surestep._rules.arithmetic import at_least, clamp

# Residuals are held within this, so that their squares are finite.
_FAR = 1e150
# A dual lags behind its sign, so it may be this many cutoffs from the end.
_DUAL_LEEWAY = 10.0


class KinkTable(NamedTuple):
    """One entry for each kink. Its blur is `softness` times a level that all kinks share."""

    position: Array
    middle: Array
    half_span: Array
    flat: Array
    softness: Array


@inline
def _blurred_sign(residual: float, flat: float, blur: float) -> tuple[float, float, float]:
    """Return w = r / radius, the radius, and the radius's derivative in r."""
    residual = clamp(residual, -_FAR, _FAR)
    above, below = residual + flat, residual - flat
    to_above, to_below = np.sqrt(above**2 + blur**2), np.sqrt(below**2 + blur**2)
    radius = (to_above + to_below) / 2
    return residual / radius, radius, (above / to_above + below / to_below) / 2


@inline
def _gap(residual: float, flat: float, sign: float) -> float:
    """Return how far the unblurred kink is above its tangent of slope `sign`."""
    best = clamp(residual / at_least(flat, 1 / _FAR), -1.0, 1.0)
    return (best - sign) * (residual - flat * (best + sign) / 2)


@kernel
def linearize(
    kinks: KinkTable,
    level: float,
    inputs: Array,
    cutoffs: Array,
    duals: Array,
    slopes: Array,
    curvatures: Array,
) -> None:
    """Set each kink's slope and curvature, and replace its dual by its blurred sign.

    Linearizing w * radius = r around the dual, not around the blurred sign, gives curvature to a
    kink that is about to be crossed. One whose sign and dual agree on an end within its cutoff has
    settled: it takes that end's slope and no curvature.
    """
    position, middle, half_span, flat, softness = kinks
    for k in range(len(inputs)):
        residual = inputs[k] - position[k]
        sign, radius, growth = _blurred_sign(residual, flat[k], level * softness[k])
        end = np.copysign(1.0, sign)
        settled = (abs(residual) > flat[k]) & (1 - end * sign < cutoffs[k])
        settled &= 1 - end * duals[k] < _DUAL_LEEWAY * cutoffs[k]
        curvatures[k] = 0.0 if settled else half_span[k] * (1 - duals[k] * growth) / radius
        duals[k] = end if settled else sign
        slopes[k] = middle[k] + half_span[k] * duals[k]


@summing_kernel
def slope_along(
    kinks: KinkTable, level: float, inputs: Array, moves: Array, length: float
) -> float:
    """Return the derivative of the blurred kinks along the moves, less a constant."""
    position, _, half_span, flat, softness = kinks
    total = 0.0
    for k in range(len(inputs)):
        residual = inputs[k] - position[k] + length * moves[k]
        total += half_span[k] * moves[k] * _blurred_sign(residual, flat[k], level * softness[k])[0]
    return total


@summing_kernel
def advance_duals(
    kinks: KinkTable, inputs: Array, moves: Array, length: float, curvatures: Array, duals: Array
) -> tuple[float, float, float]:
    """Give every dual its full step, stopping each at its own ends.

    Returns the duality gap before the step, the gap after it, and how far the slopes overshot.
    """
    position, _, half_span, flat, _ = kinks
    before = after = overshoot = 0.0
    for k in range(len(inputs)):
        residual = inputs[k] - position[k]
        before += half_span[k] * _gap(residual, flat[k], duals[k])
        aim = duals[k] + curvatures[k] / half_span[k] * moves[k]
        duals[k] = clamp(aim, -1.0, 1.0)
        after += half_span[k] * _gap(residual + length * moves[k], flat[k], duals[k])
        overshoot += half_span[k] * abs((aim - duals[k]) * moves[k])
    return before, after, overshoot
