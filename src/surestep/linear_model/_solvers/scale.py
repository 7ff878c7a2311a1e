"""Huber's threshold, estimated together with the model."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import brentq

from surestep._core import Array
from surestep.linear_model._problem.columns import Columns

# 1.345 standard deviations keep 95% of least squares' efficiency on normal noise, whose median
# size is 0.6745 of one.
_MEDIANS = 1.345 / 0.67449
# If most rows fit exactly, the threshold stops at this share of where it began.
_LEAST_SHARE = 1e-6
_PRECISION = 1e-3


def huber_threshold(residuals: Callable[[float], Array], targets: Array, columns: Columns) -> float:
    """Return a threshold that is 1.345 robust deviations of its own fit's `residuals`."""
    spread = abs(targets - _median(targets, columns))
    start = np.log(_MEDIANS * (_median(spread, columns, spread > 0) or 1.0))
    least = _LEAST_SHARE * np.exp(start)

    @cache
    def excess(logarithm: float) -> float:
        sizes = abs(residuals(np.exp(logarithm)))
        if not columns.ranks.total((sizes > least).any()):
            return 0.0  # An exact fit is the same for any threshold.
        difference = np.log(max(_MEDIANS * _median(sizes, columns), least)) - logarithm
        return 0.0 if abs(difference) < _PRECISION else difference

    near, boldness = start, 1.0
    while step := excess(near):
        far = max(near + boldness * step, np.log(least))
        if excess(far) * step < 0:
            return float(np.exp(brentq(excess, near, far, xtol=_PRECISION)))
        near, boldness = far, 1.5 * boldness
    return float(np.exp(near))


def _median(values: Array, columns: Columns, counted: Array | bool = True) -> float:
    """Return the weighted median over all ranks, or 0 if nothing counts. No rank sends its rows."""
    ranks, weights = columns.ranks, columns.weights * counted
    half = ranks.total(weights.sum()) / 2
    order = np.argsort(values)
    values, below = values[order], np.append(0.0, np.cumsum(weights[order]))

    def least(wanted: float) -> float:
        """Bisect for the least value that has this much weight up to it, in the floats' order."""
        low, high = -(2**63) + 2**52, 2**63 - 2**52
        while high - low > 1:
            middle = (low + high) // 2
            reached = ranks.total(below[np.searchsorted(values, _nth_float(middle), "right")])
            low, high = (low, middle) if reached >= wanted else (middle, high)
        return _nth_float(high)

    return (least(half * (1 - 1e-12)) + least(half * (1 + 1e-12))) / 2 if half else 0.0


def _nth_float(count: int) -> float:
    return float(np.copysign(np.int64(abs(count)).view(np.float64), float(count)))
