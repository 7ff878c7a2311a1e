"""Choosing the rows that Newton steps must look at.

Far from its kink a row's slope is constant, so it can be frozen into the gradient. The idea is
Portnoy and Koenker's, "The Gaussian hare and the Laplacian tortoise".
"""

import numpy as np

from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.problem import Problem, sample_of
from surestep.rules.arithmetic import TINY
import os
P = dict(share=0.08, rpc=100, level=0.1, stray=3, E=2, flevel=0.3)
P.update(eval(os.environ.get("PP", "{}")))

# Freezing is not worth its risk unless it spares this share of the rows.
_WORTHWHILE = 0.6


class Screen:
    """Picks the rows nearest their kinks. A row once picked stays, so the choice cannot cycle."""

    def __init__(self, problem: Problem, norms: Array) -> None:
        self.problem, self.lengths = problem, np.sqrt(norms) + TINY
        self.picked = np.zeros(len(norms), bool)
        self.share = max(P["share"], P["rpc"] * problem.design.width / len(norms))
        if problem.loss.logistic or np.isinf(problem.loss.low):
            self.share = 1.0

    def choose(self, predictions: Array) -> Array:
        """Return the rows to work on, around these predictions of all rows."""
        problem, loss = self.problem, self.problem.loss
        self.margin = np.inf
        if 1 - self.share < _WORTHWHILE:
            return problem.design.every_row
        size = abs(predictions - problem.targets)
        # Huber's loss bends all the way from its kink to its threshold.
        distances = (abs(size - loss.dead_zone) - loss.softness * loss.high) / self.lengths
        self.margin = max(float(np.quantile(sample_of(distances), self.share)), 0.0)
        self.picked |= distances <= self.margin
        chosen = np.flatnonzero(self.picked)
        if 1 - len(chosen) / len(size) < _WORTHWHILE or self.margin == 0:
            self.margin = np.inf
            return problem.design.every_row
        self._start, self._limits = predictions[chosen], P["stray"] * self.margin * self.lengths[chosen]
        return chosen

    def strayed(self, predictions: Array) -> bool:
        """Tell whether the chosen rows have moved so far that frozen ones must have crossed."""
        return self.margin < np.inf and np.mean(abs(predictions - self._start) > self._limits) > 0.05

    def crossed(self, before: Array, after: Array) -> bool:
        """Pick the frozen rows whose slopes differ at two predictions. Tells if there were any."""
        if self.margin == np.inf:
            return False
        crossed = (self.problem.slopes(before) != self.problem.slopes(after)) & ~self.picked
        self.picked |= crossed
        return bool(crossed.any())
