"""Half the unit deviance of the Tweedie family, with a log link."""

from typing import NamedTuple

import numpy as np

from surestep._core import Value
from surestep._losses.protocol import Rows
from surestep._rules.arithmetic import at_least, at_most

# Exponentials stop here, and logarithms there, so that all stay finite.
_LARGEST_EXPONENT, _LEAST = 500.0, 1e-300
# Beyond this range, a mean or its slope's square would meet those limits.
_SMALLEST_TARGET, _LARGEST_TARGET = 1e-100, 1e100


class LogLink(NamedTuple):
    """The deviance for a variance of mean^power, where mean = exp(prediction).

    Its slope is a rising part, mean^rise, less a falling part, target / mean^fall, for
    rise = 2 - power and fall = power - 1. So it is convex for powers from 1 to 2, and no others.
    """

    rise: float
    fall: float
    classifies: bool = False
    has_kinks: bool = False
    resists_outliers: bool = False
    log_link: bool = True
    logit_link: bool = False

    @property
    def domain(self) -> str:
        return f"{'0 or ' * (self.rise > 0)}positive, from {_SMALLEST_TARGET} to {_LARGEST_TARGET}"

    def admits(self, target: Value) -> Value:
        positive = (target >= _SMALLEST_TARGET) & (target <= _LARGEST_TARGET)
        return positive | (target == 0) & (self.rise > 0)

    def parts(self, prediction: Value, target: Value) -> tuple[Value, Value]:
        """Return the slope's rising part and its falling part."""
        rising = np.exp(at_most(self.rise * prediction, _LARGEST_EXPONENT))
        return rising, target * np.exp(at_most(-self.fall * prediction, _LARGEST_EXPONENT))

    def integral(self, rate: float, end: Value) -> Value:
        """Return the integral of exp(rate t) from 0 to the end."""
        return np.expm1(at_most(rate * end, _LARGEST_EXPONENT)) / rate if rate else end

    def value(self, prediction: Value, target: Value) -> Value:
        # The slope is integrated from log(target), which keeps a close fit's digits. For a target
        # of zero that is minus infinity, so the integral up to 0 is added separately.
        is_zero = target == 0
        start = np.log(target + is_zero)
        way = prediction - start
        area = self.integral(self.rise, way) - (target > 0) * self.integral(-self.fall, way)
        return np.exp(self.rise * start) * area + is_zero / at_least(self.rise, _LEAST)

    def slope(self, prediction: Value, target: Value) -> Value:
        rising, falling = self.parts(prediction, target)
        return rising - falling

    def curvature(self, prediction: Value, target: Value) -> Value:
        rising, falling = self.parts(prediction, target)
        return self.rise * rising + self.fall * falling

    def clearance(self, rate: float, part: Value, slope: Value) -> Value:
        """Return how far an exponential whose slope is `part` lies above a tangent of `slope`."""
        if not rate:
            return 0.0 * part
        difference = slope - part
        growth = difference / at_least(part, _LEAST * (1 + slope))
        return (slope * np.log1p(at_least(growth, 1e-16 - 1)) - difference) / rate

    def tangent(self, prediction: Value, target: Value, slope: Value) -> Value:
        # Tangents to the two parts add up to a line below the loss, however they share the slope.
        # Sharing by curvature is best for powers of 1 and 2, and between them to first order.
        rising, falling = self.parts(prediction, target)
        curvature = at_least(self.rise * rising + self.fall * falling, _LEAST)
        share = 1 - self.fall * falling / curvature if self.rise else 0.0 * curvature
        up = at_least(rising + share * (slope - (rising - falling)), at_least(slope, 0.0))
        below = self.clearance(self.rise, rising, up)
        below += self.clearance(self.fall, falling, up - slope)
        return self.value(prediction, target) - below

    def nearest_slope(self, shift: Value, target: Value) -> Value:
        if not self.rise:
            return at_most(shift, 1.0)
        return at_least(shift, -((target > 0) / _LEAST if self.fall else target))

    def clipped_slope(self, prediction: Value, target: Value, shift: Value, step: Value) -> Value:
        # On the way to the shift, one part shrinks and the other grows by at most the difference.
        rising, falling = self.parts(prediction, target)
        difference = rising - falling - shift
        growth = at_least(self.fall * difference, -self.rise * difference)
        most_curved = self.rise * rising + self.fall * falling + growth
        return shift + difference / (1 + step * most_curved)

    def escape(self, target: Value) -> Value:
        return -1.0 * (target == 0)

    def room(self, prediction: Value, target: Value, shift: Value, objective: float) -> Value:
        curvature = self.curvature(prediction, target)
        wanted = at_most(curvature, np.sqrt(objective) * np.sqrt(curvature))
        below, above = (self.nearest_slope(shift + side * wanted, target) for side in (-1, 1))
        return at_most(shift - below, above - shift)

    def best_constant(self, rows: Rows) -> float:
        # It balances the two parts' means. Each is measured from where it cannot overflow.
        lowest, highest = -rows.largest(-rows.offsets), rows.largest(rows.offsets)
        rising = rows.mean(self.parts(rows.offsets - highest, rows.targets)[0])
        falling = rows.mean(self.parts(rows.offsets - lowest, rows.targets)[1])
        # Targets that are all zero have no best constant, and a stream must start somewhere.
        return np.log((falling or 1.0) / rising) - self.rise * highest - self.fall * lowest
