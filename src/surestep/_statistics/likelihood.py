"""The log-likelihood of a fit."""

import numpy as np
from scipy.special import betaln, gammaln, xlogy

from surestep._core import Floats
from surestep._passes import Chunks, Rows
from surestep._statistics.responses import log_chances
from surestep._statistics.sums import frequencies
from surestep.linear_model._task import Solution, Task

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
    count, total = rows.summarize(lambda c: (frequencies(c).sum(), _half_deviance(solution, c)))
    if not (total or task.loss in _DISCRETE):
        return None  # An exact fit's is infinite.
    dispersion = 1.0 if task.loss in _DISCRETE else 2 * total / count
    best = rows.summarize(lambda c: frequencies(c) @ _saturated(task, dispersion, c))
    n_others = task.loss in ("squared_error", "gamma", "negative_binomial")
    return float(best - total / dispersion), int(n_others)


def _half_deviance(solution: Solution, chunk: Rows) -> float:
    task, linear = solution.task, solution.linear(chunk)
    if task.n_classes and (logarithms := log_chances(task, linear)) is not None:
        return -float(
            chunk.row_weights @ logarithms[np.arange(chunk.size), chunk.target.astype(int)]
        )
    return float(chunk.row_weights @ task.losses[0].value(linear[:, 0], chunk.target))


def _saturated(task: Task, dispersion: float, chunk: Rows) -> Floats:
    """Return each observation's log density if its mean were its target."""
    y, weights = chunk.target, chunk.row_weights / frequencies(chunk) / dispersion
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
