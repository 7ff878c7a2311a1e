"""The log-likelihood of a fit, and the negative binomial's theta that makes it greatest."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import betaln, digamma, gammaln, logsumexp, xlogy

from surestep._core import Array, Floats
from surestep._losses import losses_for
from surestep._passes import Chunks, Rows
from surestep.linear_model._task import Solution, Task

# Counts that vary no more than Poisson's have no finite theta. At the upper end it makes no odds.
_LOG_THETAS = np.log([1e-6, 1e6])
_PRECISION, _MOST_ROUNDS = 1e-6, 50
_DISCRETE = ("poisson", "negative_binomial", "log_loss", "multinomial")


def log_likelihood(rows: Chunks[Rows], solution: Solution) -> tuple[float, int] | None:
    """Return it and the number of parameters beside the terms, or None if there is no likelihood.

    Apart from their frequency, weights are a proportion's trials, divide the variance of a normal
    or gamma target, and multiply any other row's term. That variance is estimated by the mean
    deviance, as in R.
    """
    task = solution.task
    if task.loss not in ("squared_error", "gamma", *_DISCRETE):
        return None
    count, total = rows.summarize(lambda c: (_frequency(c).sum(), _half_deviance(solution, c)))
    if not (total or task.loss in _DISCRETE):
        return None  # An exact fit's is infinite.
    dispersion = 1.0 if task.loss in _DISCRETE else 2 * total / count
    best = rows.summarize(lambda c: _frequency(c) @ _saturated(task, dispersion, c))
    n_others = task.loss in ("squared_error", "gamma", "negative_binomial")
    return float(best - total / dispersion), int(n_others)


def _frequency(chunk: Rows) -> Floats:
    return np.ones(chunk.size) if chunk.frequency is None else chunk.frequency


def _half_deviance(solution: Solution, chunk: Rows) -> float:
    task, linear = solution.task, solution.linear(chunk)
    if linear.shape[1] == 1:
        name = "log_loss" if task.n_classes else task.loss  # Two classes are proportions too.
        losses = losses_for(name, theta=task.theta)[0].value(linear[:, 0], chunk.target)
    else:
        losses = logsumexp(linear, axis=1) - linear[np.arange(chunk.size), chunk.target.astype(int)]
    return float(chunk.row_weights @ losses)


def _saturated(task: Task, dispersion: float, chunk: Rows) -> Floats:
    """Return each observation's log density if its mean were its target."""
    y, weights = chunk.target, chunk.row_weights / _frequency(chunk) / dispersion
    if task.n_classes:
        return np.zeros(chunk.size)
    if task.loss == "squared_error":
        return np.log(weights / (2 * np.pi)) / 2
    if task.loss == "gamma":
        return xlogy(weights, weights) - weights - gammaln(weights) - np.log(y)
    if task.loss == "poisson":
        return weights * (xlogy(y, y) - y - gammaln(y + 1))
    if task.theta is not None and task.loss == "negative_binomial":
        return weights * (_at_own_share(y, task.theta) - np.log1p(y / task.theta))
    return _at_own_share(weights * y, weights * (1 - y))


def _at_own_share(successes: Floats, failures: Floats | float) -> Floats:
    """Return the logarithm of the binomial chance of these counts, given their own proportion."""
    trials = successes + failures
    ways = -np.log1p(trials) - betaln(successes + 1, failures + 1)
    return ways + xlogy(successes, successes / trials) + xlogy(failures, failures / trials)


def with_best_theta(solve: Callable[..., Solution], rows: Chunks[Rows], task: Task) -> Solution:
    """Fit the means and theta in turn, by `solve(task, start=)`.

    Their estimates are uncorrelated, so a few rounds do.
    """
    theta, solution = 1.0, None
    for _ in range(_MOST_ROUNDS):
        solution = solve(task._replace(theta=theta), start=solution)
        # Any penalty that was chosen stays, or the rounds might cycle.
        task, used = solution.task, theta
        theta = _best_theta(rows.map(partial(_counts, solution)).kept(), used)
        if abs(np.log(theta / used)) <= _PRECISION or solution.status == "max_iter":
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
            return float(np.exp(brentq(score, here, there, xtol=_PRECISION / 10)))
        here, stride = there, 3 * stride
    return float(np.exp(here))
