"""The elastic net within a box, and its part in a lower bound on the optimum."""

from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import TINY, clamp, soft_threshold
from surestep._rules.shrinkage import elastic_net


class Penalty(NamedTuple):
    """l1 |x| + l2 x^2 / 2 on lower <= x <= upper, with one entry for each coordinate."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array

    def part(self, coordinates: Array) -> "Penalty":
        return Penalty(*(each[coordinates] for each in self))

    def times(self, alpha: float) -> "Penalty":
        return Penalty(alpha * self.l1, alpha * self.l2, self.lower, self.upper)

    def at(self, point: Array) -> float:
        return float(elastic_net(point, self.l1, self.l2).sum())

    def within_bounds(self, point: Array) -> Array:
        return clamp(point, self.lower, self.upper)

    def is_smooth(self) -> Array:
        return (self.l1 == 0) & np.isinf(self.lower) & np.isinf(self.upper)

    def absorbed(self, gradient: Array) -> Array:
        """Return the nearest gradient that falls no faster than this rises toward infinity."""
        endless = (self.l2 == 0) & np.isinf(np.where(gradient < 0, self.upper, self.lower))
        return np.where(endless, clamp(gradient, -self.l1, self.l1), gradient)

    def lowest(self, gradient: Array, point: Array) -> float:
        """Return the least of this plus the plane of an absorbed gradient, 0 at the point."""
        free = soft_threshold(-gradient, self.l1) / np.where(self.l2 > 0, self.l2, TINY**4)
        best = self.within_bounds(free)
        return float(gradient @ (best - point)) + self.at(best)
