"""What can be known of M = Z' diag(weights) Z + diag(extra): its nulls, and lengths in its inverse.

The head's basis settles a narrow system. The rest of a wide one is tested with random vectors:
damped solves take out of them every direction that is not weak, and M must be zero along what
is left, but for rounding.
"""

import numpy as np

from surestep._core import Array
from surestep.linear_model._basis import RESOLVED
from surestep.linear_model._newton.hessian import Hessian, Solver
from surestep.linear_model._problem.design import Design
from surestep.linear_model._threads import cached

_PROBES, _MAX_ROUNDS, _ROUNDS_PER_LENGTH = 2, 12, 3
# A random vector has a part of about 1 along every direction, so one this short has lost them all.
_GONE = 1e-4
_ULPS = 3.0
# A direction that the probes lost has at least an eighth of the damping's curvature.
_UNDAMPING = 3.0


class Metric:
    """`nulls` and `independence` are those of the head's `basis`, over all columns."""

    def __init__(self, design: Design, weights: Array, extra: Array) -> None:
        hessian = Hessian(design, weights, careful=True)
        self._hessian, self._extra, self._design = hessian, extra, design
        self.head = hessian.head(extra)
        self.basis = basis = hessian.basis(self.head, extra).complete()
        self.nulls = np.zeros((len(extra), basis.nulls.shape[1]))
        self.independence = np.ones(len(extra))
        self.nulls[self.head] = basis.nulls
        self.independence[self.head] = basis.independence()
        self._is_narrow = len(self.head) == len(extra)

    @cached
    def hidden(self) -> Array:
        """A mix of the weak directions outside the head, which is zero if there are none."""
        width = len(self._extra)
        probes = 0 if self._is_narrow else _PROBES
        for probe in np.random.default_rng(0).normal(size=(probes, width)):
            left, is_null = self.null_part(probe * self._units)
            if not is_null:
                return left * self._sizes_and_rounding[0]
        return np.zeros(width)

    def length(self, vector: Array) -> float:
        """Return a bound on the vector's norm in M^-1."""
        if self._is_narrow:
            return self.basis.length(vector)
        if self.hidden.any():
            return np.inf
        solution, missed = np.zeros_like(vector), vector
        for _ in range(_ROUNDS_PER_LENGTH):
            solution += self._solve(missed)
            missed = (
                vector - self._hessian.times(solution) - (self._extra + self._damping) * solution
            )
        length = abs((vector - missed) @ solution) ** 0.5 + (missed**2 @ (1 / self._damping)) ** 0.5
        return self._design.ranks.first(_UNDAMPING * float(length))

    def null_part(self, vector: Array) -> tuple[Array, bool]:
        """Return a vector less the directions that M sees, and whether all of those are gone."""
        hessian, ranks = self._hessian, self._design.ranks
        if self._is_narrow:
            return ranks.first(self.nulls @ np.linalg.lstsq(self.nulls, vector)[0]), True
        sizes, rounding = self._sizes_and_rounding
        for _ in range(_MAX_ROUNDS):
            vector = vector - self._solve(hessian.times(vector) + self._extra * vector)
            if ranks.first(np.linalg.norm(vector * sizes)) < _GONE:
                return vector * (sizes == 0), True
            moves = self._design.predict(vector, hessian.chosen)
            excess = (self._extra - (_ULPS * rounding) ** 2) @ vector**2
            if ranks.total(moves @ hessian.weigh(moves) + ranks.once(excess)) <= 0:
                return vector, True
        return vector, False

    @cached
    def _sizes_and_rounding(self) -> tuple[Array, Array]:
        sizes, rounding = self._design.sizes_and_rounding(self._hessian.diagonal_and_counts[0])
        return np.sqrt(sizes**2 + self._extra), rounding

    @property
    def _units(self) -> Array:
        sizes = self._sizes_and_rounding[0]
        return 1 / np.where(sizes > 0, sizes, np.inf)

    @cached
    def _damping(self) -> Array:
        sizes = self._sizes_and_rounding[0]
        return RESOLVED * self.independence * np.where(sizes > 0, sizes, 1.0) ** 2

    @cached
    def _solve(self) -> Solver:
        return self._hessian.factor(self._extra, self._damping)
