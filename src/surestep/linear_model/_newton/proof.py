"""From a Newton system's shifts to a lower bound, with as much care as the columns need."""

import numpy as np

from surestep._core import Array
from surestep._losses.protocol import on_residuals
from surestep.linear_model._basis import EPSILON
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._newton.hessian import DIRECT_WIDTH, Hessian
from surestep.linear_model._newton.linear_system import LinearSystem
from surestep.linear_model._newton.metric import Metric
from surestep.linear_model._null_model import ROUNDING
from surestep.linear_model._problem.certificate import Residual, lower_bound
from surestep.linear_model._problem.objective import ScaledProblem


class Prover:
    """Proves bounds, and learns on the way whether the steps need more care than Gram matrices.

    `independence` is that of `Metric`, once the steps take care. `unproved` tells whether the last
    bound fell short because of what rounding might hide, and `suspicion` how much each column has
    to do with that. `shifts` are the last ones if, cancelling, they proved what was wanted, and
    `last_shifts` are those in any case.
    """

    def __init__(self, problem: ScaledProblem) -> None:
        self._problem, self._is_firm = problem, problem.is_firm
        self._has_looked = self.unproved = self.is_weak = False
        self.independence: Array | None = None
        self.shifts: Array | None = None
        self.last_shifts = np.zeros_like(problem.targets)
        self.suspicion = np.zeros(problem.design.width)

    def take_care(self) -> None:
        problem = self._problem
        metric = Metric(problem.design, problem.shares, problem.hold + problem.anchored)
        self.independence, self.is_weak = metric.independence, metric.basis.is_weak
        self.suspicion, self._is_firm = self.independence**-0.5 - 1, False

    def bound(self, system: LinearSystem, near: Candidate, wanted: float) -> float:
        """Return a lower bound on the optimum. One above `wanted` is not improved further."""
        problem = self._problem
        shifts, aim = system.shifts()
        bound, self.unproved, self.last_shifts = problem.least_penalty, False, shifts
        if not problem.unpenalized.any():
            bound = lower_bound(problem, near, shifts)
        if bound >= wanted or self._is_firm or near.objective <= 0:
            return bound

        if not on_residuals(problem.loss) and self.independence is None:
            # A row that a direction can move for free has no shift, which the steps only approach.
            typical = problem.ranks.total(problem.shares @ abs(shifts))
            shifts = problem.nearest_slopes(np.where(abs(shifts) < ROUNDING * typical, 0.0, shifts))
        residual = Residual(problem, near, shifts, aim)
        cancels = abs(residual.vector).max() <= ROUNDING
        if self._has_looked and not cancels:
            return bound
        promising, is_weak = cancels and wanted <= residual.ideal, False
        # Most tables need no more than the Gram matrix that the step has formed anyway.
        length = _borrowed_length(system.hessian, residual)
        if length is None or (promising and residual.bound(length) < wanted):
            metric = Metric(problem.design, residual.weights, residual.hold)
            length, is_weak = self._length(metric, residual), metric.basis.is_weak
        bound = max(bound, residual.bound(length))
        self._has_looked, self.unproved = True, bound < wanted and (is_weak or promising)
        self.shifts = shifts if bound >= wanted else None
        return bound

    def _length(self, metric: Metric, residual: Residual) -> float:
        """Return the residual's norm, which is infinite if the shifts see too much in a null.

        They see nothing in an exact one. In a column that repeats others but for its rounding they
        may see noise. Beside weak directions, though, such a null is more likely a weaker one.
        """
        basis, gradient, nulls = metric.basis, residual.gradient, metric.nulls
        tolerated = basis.length(gradient[metric.head]) + residual.spread * (not basis.is_weak)
        noise = tolerated * basis.noise(basis.nulls)
        noise += EPSILON * abs(gradient).sum() * np.linalg.norm(nulls, axis=0)
        real = abs(nulls[:, abs(gradient @ nulls) > noise])
        parts = self._problem.ranks.first((real / real.max(axis=0)).sum(axis=1)) + metric.hidden**2
        if parts.any():
            self.suspicion = parts
            return np.inf
        return metric.length(residual.vector)


def _borrowed_length(hessian: Hessian, residual: Residual) -> float | None:
    """Bound the residual's norm by a Hessian scaled below its metric, if that resolves all."""
    design, weights = hessian.design, residual.weights[hessian.chosen]
    if design.width > DIRECT_WIDTH:
        return None
    with np.errstate(over="ignore"):
        scale = min(design.ranks.gather(np.min(weights / hessian.weights, initial=np.inf)))
    if not 0 < scale < np.inf:
        return None
    basis = hessian.basis(np.arange(design.width), residual.hold, scale)
    if not basis.is_complete or (residual.vector @ basis.nulls).any():
        return None
    return basis.length(residual.vector)
