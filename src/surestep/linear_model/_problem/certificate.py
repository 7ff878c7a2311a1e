"""The proof that a point is near the optimum: a lower bound on it, from the dual problem.

Each shift is the slope of a tangent to its row's loss. The tangents' mean plus the penalty is
below the objective everywhere, and can be minimized one coordinate at a time. Measuring it from a
point near the optimum avoids cancellation.
"""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import TINY
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._problem.objective import ScaledProblem

# The optimum is within this many times the objective of a point, in a `Residual`'s metric.
_REACH = 10.0


def lower_bound(problem: ScaledProblem, near: Candidate, shifts: Array) -> float:
    """Return a value that no point's objective is below, if the penalty can absorb the shifts."""
    shifts = problem.balanced(shifts) if problem.design.scaling.intercept_factor else shifts
    gradient = problem.design.transpose_times(problem.shares * shifts, exactly=not problem.is_firm)
    gradient[problem.design.n_coefficients :] = 0.0
    absorbed = problem.penalty.absorbed(gradient)
    steep = absorbed != gradient
    flattening = np.min(absorbed[steep] / gradient[steep], initial=1.0)
    if flattening == 0:
        return problem.least_penalty
    gradient = problem.penalty.absorbed(flattening * gradient)
    return max(problem.least_penalty, _lowest(problem, near, flattening * shifts, gradient))


class Residual:
    """What shifts miss of the gradient that they aim at, and a bound that pays for it.

    Without a firm penalty the shifts must cancel exactly, which they never do. The `ideal` bound
    is then too high by at most `vector` times the way to the optimum. However small the vector
    is, that way may be long enough to matter. But it is short in the metric
    M = Z' diag(weights) Z + diag(hold), since no row's loss and no penalty is negative: a
    prediction costs `room` for each unit that it moves, and a coefficient the root of its `hold`.
    """

    def __init__(self, problem: ScaledProblem, near: Candidate, shifts: Array, aim: Array) -> None:
        l1, l2, lower, upper = problem.penalty
        aim, objective = problem.penalty.absorbed(aim), near.objective
        self.ideal, self._objective = _lowest(problem, near, shifts, aim), objective
        # All below is in units of the typical shift.
        unit = problem.root_mean_square(shifts) or 1.0
        self.gradient = problem.design.transpose_times(problem.shares * shifts, exactly=True) / unit
        self.vector = self.gradient - aim / unit
        room = problem.room(near, shifts) / unit
        self.weights = (problem.shares * room) ** 2
        self.spread = 1 / (problem.root_mean_square(room) or 1.0)
        in_box = objective / unit / np.maximum(upper - lower, TINY * objective / unit)
        self.hold = (np.maximum(l1, abs(aim)) / unit) ** 2 + in_box**2 / len(aim)
        self.hold += l2 / unit * (objective / unit) + problem.anchored * problem.ranks.total(
            self.weights.sum()
        )

    def bound(self, length: float) -> float:
        """Return a value that no point's objective is below, given the vector's norm in M^-1."""
        return self.ideal - _REACH * self._objective * length


def _lowest(problem: ScaledProblem, near: Candidate, shifts: Array, gradient: Array) -> float:
    """Return the least of the penalty plus the tangents' mean, if that has this gradient."""
    heights = problem.tangents(near.predictions, shifts)
    rest = problem.penalty.lowest(gradient, near.point)
    return float(problem.ranks.total(problem.shares @ heights + problem.ranks.once(rest)))
