"""Huber's threshold, estimated together with the model."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from surestep._core import Floats
from surestep._passes import Chunks, Rows, quantiles

Fitted = TypeVar("Fitted")

# 1.345 standard deviations keep 95% of least squares' efficiency on normal noise, whose median
# size is 0.6745 of one.
_MEDIANS = 1.345 / 0.67449
# If most rows fit exactly, the threshold stops at this share of where it began.
_LEAST_SHARE = 1e-6
_PRECISION = 1e-3


def with_best_threshold(
    rows: Chunks[Rows],
    fit: Callable[[float, Fitted | None], Fitted],
    predict: Callable[[Fitted, Rows], Floats],
) -> tuple[float, Fitted]:
    """Return a threshold that is 1.345 robust deviations of its own fit's residuals, and that fit.

    `fit` takes a threshold and the latest fit. `predict` leaves out the rows' offset.
    """
    from scipy.optimize import brentq

    centre = _median(rows, _targets)
    start = np.log(_MEDIANS * (_median(rows, lambda c: abs(_targets(c) - centre), True) or 1.0))
    least, latest = _LEAST_SHARE * np.exp(start), None

    @lru_cache(maxsize=1)
    def fitted(logarithm: float) -> Fitted:
        nonlocal latest
        latest = fit(float(np.exp(logarithm)), latest)
        return latest

    @cache
    def excess(logarithm: float) -> float:
        model = fitted(logarithm)

        def sizes(chunk: Rows) -> Floats:
            return abs(_targets(chunk) - predict(model, chunk))

        median = _MEDIANS * _median(rows, sizes)
        if median < _MEDIANS * least and not rows.summarize(lambda c: (sizes(c) > least).sum()):
            return 0.0  # An exact fit is the same for any threshold.
        difference = np.log(max(median, least)) - logarithm
        return 0.0 if abs(difference) < _PRECISION else difference

    near, boldness = start, 1.0
    while step := excess(near):
        far = max(near + boldness * step, np.log(least))
        if excess(far) * step < 0:
            near = brentq(excess, near, far, xtol=_PRECISION)
            break
        near, boldness = far, 1.5 * boldness
    return float(np.exp(near)), fitted(near)


def _targets(rows: Rows) -> Floats:
    return rows.target if rows.offset is None else rows.target - rows.offset.ravel()


def _median(rows: Chunks[Rows], of: Callable[[Rows], Floats], positive: bool = False) -> float:
    """Return the weighted median of a value of each row, or of the positive ones, or else 0."""

    def weighted(chunk: Rows) -> tuple[Floats, Floats | None]:
        values = of(chunk)
        counted = values > 0 if positive else slice(None)
        return values[counted], None if chunk.weights is None else chunk.weights[counted]

    values = rows.map(weighted).kept()
    if not values.summarize(lambda each: len(each[0])):
        return 0.0
    return float(quantiles(values, [0.5 - 1e-12, 0.5 + 1e-12]).mean())
