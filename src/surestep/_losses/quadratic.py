"""The losses made of lines and parabolas. One set of formulas, compiled once, serves them all."""

from math import inf
from typing import NamedTuple

from surestep._core import Value
from surestep._losses.protocol import Rows
from surestep._rules.arithmetic import at_least, clamp, soft_threshold

# Dividing by this sends any residual to an end of the slopes' range without overflowing.
_HARD = 1e-150


class PiecewiseQuadratic(NamedTuple):
    """The upper envelope of lines in the residual r = prediction - target:

        loss(r) = max over low <= t <= high of  t r - dead_zone |t| - softness t^2 / 2.

    The best t is the slope. With `classifies`, r is signed by the label: it is the margin less one.
    """

    low: float
    high: float
    softness: float = 0.0
    dead_zone: float = 0.0
    classifies: bool = False
    log_link: bool = False
    logit_link: bool = False

    @property
    def has_kinks(self) -> bool:
        return self.low > -inf

    @property
    def resists_outliers(self) -> bool:
        return self.high < inf and not self.classifies

    def orientation(self, target: Value) -> Value:
        """Return the residual's derivative in the prediction: 1, or the label."""
        return target if self.classifies else 1.0

    def value(self, prediction: Value, target: Value) -> Value:
        return self.tangent(prediction, target, self.slope(prediction, target))

    def slope(self, prediction: Value, target: Value) -> Value:
        return self.clipped_slope(prediction, target, 0.0, 0.0)

    def curvature(self, prediction: Value, target: Value) -> Value:
        is_parabola = self.dead_zone == 0 and not self.classifies
        return ((self.slope(prediction, target) != 0) | is_parabola) / self.softness

    def conjugate(self, slope: Value, target: Value) -> Value:
        return self.dead_zone * abs(slope) + self.softness * slope * slope / 2

    def tangent(self, prediction: Value, target: Value, slope: Value) -> Value:
        return slope * (prediction - target) - self.conjugate(slope, target)

    def nearest_slope(self, shift: Value, target: Value) -> Value:
        sign = self.orientation(target)
        return sign * clamp(sign * shift, self.low, self.high)

    def clipped_slope(self, prediction: Value, target: Value, shift: Value, step: Value) -> Value:
        outside = soft_threshold(prediction - target + step * shift, self.dead_zone)
        return self.nearest_slope(outside / at_least(self.softness + step, _HARD), target)

    def escape(self, target: Value) -> Value:
        return 0.0 * target

    def room(self, prediction: Value, target: Value, shift: Value, objective: float) -> Value:
        if self.classifies:
            # A margin can grow for free, but then the shifts say that others shrink.
            return abs(shift)
        widest = min(-self.low, self.high, (2 * objective / at_least(self.softness, _HARD)) ** 0.5)
        return widest / max(self.conjugate(widest, 0.0) / (2 * objective), 1.0)

    def best_constant(self, rows: Rows) -> float:
        if self.resists_outliers:
            return rows.quantile(rows.targets - rows.offsets, self.low / (self.low - self.high))
        return rows.mean(rows.targets - rows.offsets)
