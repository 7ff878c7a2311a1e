"""Coordinate descent on a quadratic plus a penalty."""

from surestep._compiler import inline, kernel
from surestep._core import Array
from surestep._rules.shrinkage import shrink
from surestep.linear_model._penalty import Penalty


@inline
def _best(gram: Array, penalty: Penalty, point: Array, gradient: Array, j: int) -> float:
    """Return the coordinate's best value, given the others."""
    step = 1 / gram[j, j]
    l1, l2 = step * penalty.l1[j], step * penalty.l2[j]
    return shrink(point[j] - step * gradient[j], l1, l2, penalty.lower[j], penalty.upper[j])


@kernel
def sweep(
    gram: Array, penalty: Penalty, limits: Array, count: int, point: Array, gradient: Array
) -> bool:
    """Sweep up to `count` times, keeping the quadratic's gradient in step with the point.

    Returns whether every coordinate's slope, the penalty's included, is within its limit.
    """
    for _ in range(count):
        for j in range(len(point)):
            best = _best(gram, penalty, point, gradient, j)
            change = best - point[j]
            if change != 0:
                point[j] = best
                for k in range(len(point)):
                    gradient[k] += change * gram[j, k]
        is_solved = True
        for j in range(len(point)):
            change = _best(gram, penalty, point, gradient, j) - point[j]
            is_solved &= abs(change) * (gram[j, j] + penalty.l2[j]) <= limits[j]
        if is_solved:
            return True
    return False
