"""The logistic loss."""

from typing import NamedTuple

import numpy as np

from surestep._core import Value
from surestep._losses.protocol import Rows
from surestep._rules.arithmetic import at_least, at_most, clamp

# These keep the exponential and the logarithms finite.
_LARGEST_MARGIN, _LEAST_CHANCE = 300.0, 1e-150


class Logistic(NamedTuple):
    """log(1 + exp(-margin)). The size of its slope is the chance given to the wrong label."""

    classifies: bool = True
    has_kinks: bool = False
    resists_outliers: bool = False
    log_link: bool = False
    logit_link: bool = True

    def value(self, prediction: Value, target: Value) -> Value:
        return np.logaddexp(0.0, -target * prediction)

    def slope(self, prediction: Value, target: Value) -> Value:
        return -target / (1 + np.exp(at_most(target * prediction, _LARGEST_MARGIN)))

    def curvature(self, prediction: Value, target: Value) -> Value:
        return self.curvature_at_slope(self.slope(abs(prediction), 1.0))

    def curvature_at_slope(self, slope: Value) -> Value:
        return abs(slope) * (1 - abs(slope))

    def conjugate(self, slope: Value, target: Value) -> Value:
        chance = -target * slope
        wrong, right = (
            np.log(at_least(chance, _LEAST_CHANCE)),
            np.log1p(at_least(-chance, 1e-16 - 1)),
        )
        return chance * wrong + (1 - chance) * right

    def tangent(self, prediction: Value, target: Value, slope: Value) -> Value:
        return slope * prediction - self.conjugate(slope, target)

    def nearest_slope(self, shift: Value, target: Value) -> Value:
        return target * clamp(target * shift, -1.0, 0.0)

    def clipped_slope(self, prediction: Value, target: Value, shift: Value, step: Value) -> Value:
        # The greatest curvature between the two slopes makes a parabola that lies above the loss.
        slope = self.slope(prediction, target)
        most_curved = clamp(-target / 2, at_most(shift, slope), at_least(shift, slope))
        return shift + (slope - shift) / (1 + step * self.curvature_at_slope(most_curved))

    def escape(self, target: Value) -> Value:
        return target

    def room(self, prediction: Value, target: Value, shift: Value, objective: float) -> Value:
        # A margin can grow for free, but then the shifts say that others shrink.
        return abs(shift)

    def best_constant(self, rows: Rows) -> float:
        positive = clamp((1 + rows.mean(rows.targets)) / 2, 1e-6, 1 - 1e-6)
        return np.log(positive / (1 - positive)) - rows.mean(rows.offsets)
