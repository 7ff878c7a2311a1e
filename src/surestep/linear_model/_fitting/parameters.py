"""Huber's threshold and the negative binomial's theta, estimated together with the model."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from surestep._core import Array, Floats
from surestep._passes import Chunks, Rows, quantiles
from surestep.linear_model._task import Solution, Task

Solve = Callable[[Task, Solution | None], Solution]
"""It also takes a solution to start from."""

# 1.345 standard deviations keep 95% of least squares' efficiency on normal noise, whose median
# size is 0.6745 of one.
_MEDIANS = 1.345 / 0.67449
# If most rows fit exactly, the threshold stops at this share of where it began.
_LEAST_SHARE = 1e-6
_PRECISION = 1e-3
# Counts that vary no more than Poisson's have no finite theta. At the upper end it makes no odds.
_LOG_THETAS = np.log([1e-6, 1e6])
_THETA_PRECISION, _MOST_ROUNDS = 1e-6, 50


def with_best_threshold(
    solve: Solve, rows: Chunks[Rows], task: Task, latest: Solution | None
) -> Solution:
    """Return the fit whose threshold is 1.345 robust deviations of its own residuals."""
    from scipy.optimize import brentq

    centre = _median(rows, _targets)
    start = np.log(_MEDIANS * (_median(rows, lambda c: abs(_targets(c) - centre), True) or 1.0))
    least = _LEAST_SHARE * np.exp(start)

    @lru_cache(maxsize=1)
    def fitted(logarithm: float) -> Solution:
        nonlocal latest
        latest = solve(task._replace(epsilon=float(np.exp(logarithm))), latest)
        return latest

    @cache
    def excess(logarithm: float) -> float:
        model = fitted(logarithm)

        def sizes(chunk: Rows) -> Floats:
            return abs(_targets(chunk) - model.linear(chunk._replace(offset=None))[:, 0])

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
    return fitted(near)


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


def with_best_theta(solve: Solve, rows: Chunks[Rows], task: Task) -> Solution:
    """Fit the means and theta in turn. Their estimates are uncorrelated, so a few rounds do."""
    theta, solution = 1.0, None
    for _ in range(_MOST_ROUNDS):
        solution = solve(task._replace(theta=theta), solution)
        # Any penalty that was chosen stays, or the rounds might cycle.
        task, used = solution.task, theta
        theta = _best_theta(rows.map(partial(_counts, solution)).kept(), used)
        if abs(np.log(theta / used)) <= _THETA_PRECISION or solution.status == "max_iter":
            return solution
    assert solution is not None
    return solution._replace(status="max_iter")


def _counts(solution: Solution, chunk: Rows) -> tuple[Array, ...]:
    """Return the targets, means and weights, and the distinct targets with their weights."""
    distinct, places = np.unique(chunk.target, return_inverse=True)
    means, weights = np.exp(solution.linear(chunk)[:, 0]), chunk.row_weights
    return chunk.target, means, weights, distinct, np.bincount(places, weights)


def _best_theta(counts: Chunks[tuple[Array, ...]], near: float) -> float:
    from scipy.optimize import brentq
    from scipy.special import digamma

    def own_score(theta: float, chunk: tuple[Array, ...]) -> float:
        targets, means, weights, distinct, totals = chunk
        rest = (means - targets) / (means + theta) - np.log1p(means / theta)
        return float(totals @ (digamma(distinct + theta) - digamma(theta)) + weights @ rest)

    @cache
    def score(log_theta: float) -> float:
        return counts.summarize(partial(own_score, np.exp(log_theta)))

    here = np.log(near)
    stride = np.copysign(0.1, score(here))
    while (there := np.clip(here + stride, *_LOG_THETAS)) != here:
        if score(there) * stride < 0:
            return float(np.exp(brentq(score, here, there, xtol=_THETA_PRECISION / 10)))
        here, stride = there, 3 * stride
    return float(np.exp(here))
