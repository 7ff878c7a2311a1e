"""The loss of one prediction: its value, slope and curvature. Internal.

Every loss is the upper envelope of lines in a residual r,

    loss(r) = max over low <= t <= high of  t r - price(t),

and the best t is its slope. The price is dead_zone |t| + softness t^2 / 2, or an entropy for the
logistic loss, so a few numbers describe a loss and one compiled kernel serves them all. The
functions take floats or arrays.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from surestep.rules.arithmetic import Value, at_least, at_most, clamp, soft_threshold

# Dividing by this sends any residual to an end of the slopes' range without overflowing.
_HARD = 1e-150


class Loss(NamedTuple):
    """A convex loss. With `margin`, targets are -1 and +1 and the residual is signed by them."""

    low: float
    high: float
    softness: float = 0.0
    dead_zone: float = 0.0
    margin: bool = False
    logistic: bool = False

    @property
    def kinked(self) -> bool:
        """Whether the slope jumps, or may rise as steeply as if it did (Huber's)."""
        return not self.logistic and self.low > -inf


def regression_losses(quantile: float = 0.5, epsilon: float = 0.1) -> dict[str, Loss]:
    """Return the regression losses, under scikit-learn's names."""
    quantile, epsilon = float(quantile), float(epsilon)
    return {
        "squared_error": Loss(-inf, inf, softness=1.0),
        "absolute_error": Loss(-1.0, 1.0),
        "quantile": Loss(-quantile, 1 - quantile),
        "huber": Loss(-epsilon, epsilon, softness=1.0),
        "epsilon_insensitive": Loss(-1.0, 1.0, dead_zone=epsilon),
        "squared_epsilon_insensitive": Loss(-inf, inf, softness=0.5, dead_zone=epsilon),
    }


CLASSIFICATION_LOSSES = {
    "log_loss": Loss(-1.0, 0.0, margin=True, logistic=True),
    "hinge": Loss(-1.0, 0.0, margin=True),
    "squared_hinge": Loss(-inf, 0.0, softness=0.5, margin=True),
}


def orientation(loss: Loss, target: Value) -> Value:
    """Return the residual's derivative in the prediction: 1, or the label."""
    return target if loss.margin else 1.0


def residual(loss: Loss, prediction: Value, target: Value) -> Value:
    """Return prediction - target, which a label turns into the margin less one."""
    return orientation(loss, target) * (prediction - target)


def value(loss: Loss, prediction: Value, target: Value) -> Value:
    """Return the loss."""
    if loss.logistic:
        return np.logaddexp(0.0, -target * prediction)
    return minorant(loss, prediction, target, slope(loss, prediction, target))


def minorant(loss: Loss, prediction: Value, target: Value, shift: Value) -> Value:
    """Return the height at the prediction of the loss's tangent of slope `shift`."""
    t = orientation(loss, target) * shift
    if loss.logistic:
        entropy = t * np.log(at_least(-t, _HARD)) - (1 + t) * np.log1p(at_least(t, 1e-16 - 1))
        return shift * prediction + entropy
    price = loss.dead_zone * abs(t) + loss.softness * t * t / 2
    return t * residual(loss, prediction, target) - price


def slope(loss: Loss, prediction: Value, target: Value) -> Value:
    """Return a derivative in the prediction. At a kink it is the one nearest to zero."""
    return clipped_slope(loss, prediction, target, 0.0, 0.0)


def clipped_slope(
    loss: Loss, prediction: Value, target: Value, shift: Value, reach: Value
) -> Value:
    """Return the slope, its difference from the shift clipped so that the row cannot overshoot.

    A difference d moves the prediction by -reach * d. The result is the slope at the point where
    the prediction lands; for the logistic loss it stops short of that.
    """
    sign = orientation(loss, target)
    t = sign * shift
    if loss.logistic:
        goal = -1 / (1 + np.exp(at_most(target * prediction, 300.0)))
        steepest = clamp(-0.5, at_most(t, goal), at_least(t, goal))
        return sign * (t + (goal - t) / (1 + reach * logistic_curvature(steepest)))
    pull = soft_threshold(residual(loss, prediction, target) + reach * t, loss.dead_zone)
    return sign * clamp(pull / at_least(loss.softness + reach, _HARD), loss.low, loss.high)


def logistic_curvature(slope: Value) -> Value:
    """Return the logistic loss's second derivative where it has this slope."""
    return abs(slope) * (1 - abs(slope))


def curvature(loss: Loss, slope: Value) -> Value:
    """Return the second derivative of a logistic or squared loss where it has this slope."""
    if loss.logistic:
        return logistic_curvature(slope)
    return ((slope != 0) | (loss.dead_zone == 0 and not loss.margin)) / loss.softness


def nearest_slope(loss: Loss, shift: Value, target: Value) -> Value:
    """Return the slope nearest to the shift among those that the loss can have."""
    sign = orientation(loss, target)
    return sign * clamp(sign * shift, loss.low, loss.high)
