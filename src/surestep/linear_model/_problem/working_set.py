"""The coordinates that matter under an L1 penalty: those not zero, and those nearest to leaving."""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import TINY
from surestep.linear_model._problem.objective import ScaledProblem

# A working set has this many idle coordinates, and this share of the others more.
_FEWEST_IDLE, _IDLE_SHARE = 100, 0.5


def working_set(problem: ScaledProblem, is_kept: Array, gradient: Array) -> Array:
    """Return the kept and the unpenalized coordinates, and some that the gradient pulls most."""
    l1, _, lower, upper = problem.penalty
    is_kept = is_kept | (l1 == 0)
    size = _FEWEST_IDLE + int((1 + _IDLE_SHARE) * np.count_nonzero(is_kept))
    if size >= len(l1):
        return np.arange(len(l1))
    pull = np.maximum(gradient * (lower < 0), -gradient * (upper > 0)) / np.maximum(l1, TINY**4)
    pull[is_kept] = np.inf
    return problem.ranks.first(np.sort(np.argpartition(-pull, size)[:size])).astype(np.intp)
