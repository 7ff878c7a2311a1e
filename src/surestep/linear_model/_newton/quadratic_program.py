"""Minimizing a quadratic plus the penalty, with exact zeros.

Coordinate descent finds which coordinates are free, and a factorization solves for those, which
descent alone does slowly if they are correlated.
"""

import numpy as np
from scipy.linalg import lapack

from surestep._core import Array
from surestep._rules.shrinkage import elastic_net
from surestep.linear_model._kernels import descent
from surestep.linear_model._penalty import Penalty

_MAX_ROUNDS = 30
# A round's sweeps cost about as much as its factorization, with the overhead of calling that.
_COORDINATES_PER_SWEEP, _SPARE_OPERATIONS, _MOST_SWEEPS = 10, 200_000, 1000
# This share of the diagonal gives dependent columns a factorization.
_NUDGE = 1e-12
_LENGTHS = (1.0, 0.25, 0.06)


def slope_limits(penalty: Penalty, gap: float, objective: float) -> Array:
    """Return slopes below which each coordinate leaves about this duality gap, all together."""
    limits = gap / objective * penalty.l1 + np.sqrt(gap / len(penalty.l2) * penalty.l2)
    return np.where(limits > 0, limits, limits.min(where=limits > 0, initial=np.inf))


def minimize(gram: Array, penalty: Penalty, limits: Array, point: Array, gradient: Array) -> bool:
    """Move the point, and the quadratic's gradient there, in place. Tells if the limits are met."""
    size = len(point)
    count = min(size // _COORDINATES_PER_SWEEP + _SPARE_OPERATIONS // size**2 + 3, _MOST_SWEEPS)
    for _ in range(_MAX_ROUNDS):
        if descent.sweep(gram, penalty, limits, count, point, gradient):
            return True
        _solve_for_the_free(gram, penalty, point, gradient)
    return False


def _solve_for_the_free(gram: Array, penalty: Penalty, point: Array, gradient: Array) -> None:
    """Step toward the minimum over the coordinates that are on no kink. Each stops at its next."""
    lower = np.where((penalty.l1 > 0) & (point >= 0), np.maximum(penalty.lower, 0), penalty.lower)
    upper = np.where((penalty.l1 > 0) & (point <= 0), np.minimum(penalty.upper, 0), penalty.upper)
    free = np.flatnonzero((lower < point) & (point < upper))
    if not len(free):
        return
    start, l1, l2, lower, upper = (each[free] for each in (point, *penalty[:2], lower, upper))
    rows = gram[free]
    block = rows[:, free]
    slopes = gradient[free] + l1 * np.sign(start) + l2 * start
    system = block + np.diag(l2 + _NUDGE * block.diagonal())
    _, direction, failed = lapack.dposv(system, -slopes)
    if failed:
        return
    with np.errstate(all="ignore"):
        to_kinks = (np.where(direction > 0, upper, lower) - start) / direction
    first_kink = to_kinks.min(where=direction != 0, initial=1.0)
    for length in (*(each for each in _LENGTHS if each > first_kink), first_kink):
        end = np.clip(start + length * direction, lower, upper)
        move = end - start
        rise = (elastic_net(end, l1, l2) - elastic_net(start, l1, l2)).sum()
        if length == first_kink or rise + move @ (gradient[free] + block @ move / 2) < 0:
            point[free] = end
            gradient += move @ rows
            return
