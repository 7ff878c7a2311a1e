"""The stopping rule behind `tol`."""

import math

import numpy as np

from surestep._core import Array
from surestep._oracle.residual import FEWEST_STEPS, SPAN
from surestep._oracle.verdict import CRITICAL_T


class Settling:
    """Follows the iterates, to tell when they meet `tol`."""

    def __init__(self, tol: float, x0: Array, x: Array, count: int) -> None:
        self.tol, self.x0, self.due = tol, x0, max(count, FEWEST_STEPS)
        self.last = self.last_checked = x
        self.anchor: Array | None = None
        self.squared_steps, self.farthest = np.zeros_like(x), np.zeros_like(x)

    def follow(self, x: Array) -> None:
        self.squared_steps += (x - self.last) ** 2
        self.last = x

    def check(self, x: Array, count: int) -> bool:
        """Compare the recommended point with that of the last check, and start the next span."""
        distance = abs(x - self.x0)
        self.farthest = np.maximum(self.farthest, distance)
        settled = False
        if self.anchor is not None:
            moved = abs(x - self.anchor)
            # The norm misses a badly scaled coordinate, which creeps while the others have arrived.
            steady = (self.last - self.last_checked) ** 2 > CRITICAL_T**2 * self.squared_steps
            creeping = steady & (moved > self.tol * self.farthest)
            near = np.linalg.norm(moved) <= self.tol * np.linalg.norm(distance)
            settled = bool(near and not creeping.any())
        self.anchor, self.last_checked = x, self.last
        self.squared_steps, self.due = np.zeros_like(x), math.ceil(SPAN * count)
        return settled
