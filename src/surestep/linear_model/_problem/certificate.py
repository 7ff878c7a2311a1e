"""The proof that a point is near the optimum: a lower bound on it, from the dual problem."""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import TINY, clamp, soft_threshold
from surestep.linear_model._kernels import rowwise
from surestep.linear_model._problem.null_model import ROUNDING
from surestep.linear_model._problem.objective import Candidate, ScaledProblem


def lower_bound(problem: ScaledProblem, near: Candidate, shifts: Array) -> float:
    """Return a value that no point's objective is below: the dual's, at the repaired shifts.

    Each shift is the slope of a tangent to its row's loss. The tangents' mean plus the penalty
    is below the objective everywhere, and can be minimized one coordinate at a time. Measuring
    it from a point `near` the optimum avoids cancellation.
    """
    design, ranks, shares = problem.design, problem.ranks, problem.shares
    l1, l2, lower, upper = problem.penalty
    least_penalty = problem.penalty_at(problem.within_bounds(np.zeros(design.width)))
    shifts = _balanced(problem, shifts) if design.scaling.intercept_factor else shifts
    # The gradient of the tangents' mean.
    gradient = design.transpose_times(shares * shifts)
    rounding = (ROUNDING + design.rounding) * np.sqrt(ranks.total(shares @ shifts**2))
    gradient = soft_threshold(gradient, rounding)
    gradient[-1] = 0.0

    # The tangents must not fall faster than the L1 penalty rises on the way to infinity.
    steep = (l2 == 0) & np.isinf(np.where(gradient < 0, upper, lower)) & (abs(gradient) > l1)
    if steep.any():
        flattening = np.min(l1[steep] / abs(gradient[steep]))
        if flattening == 0:
            return least_penalty
        shifts, gradient = flattening * shifts, flattening * gradient

    descent = np.where(steep, 0.0, soft_threshold(-gradient, l1))
    lowest = clamp(descent / np.where(l2 > 0, l2, TINY**4), lower, upper)
    heights = np.empty_like(shifts)
    rowwise.tangents(problem.loss, near.predictions, problem.targets, shifts, heights)
    rest = gradient @ (lowest - near.point) + problem.penalty_at(lowest)
    return max(least_penalty, float(ranks.total(shares @ heights + ranks.once(rest))))


def _balanced(problem: ScaledProblem, shifts: Array) -> Array:
    """Shrink the shifts of the heavier sign until all cancel, as a free intercept requires."""
    rising = np.maximum(shifts, 0.0)
    falling = shifts - rising
    up, down = problem.ranks.totals(problem.shares @ rising, -(problem.shares @ falling))
    if up > down:
        return rising * (down / up) + falling
    return rising + falling * (up / down) if down > up else shifts
