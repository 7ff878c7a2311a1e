"""The covariance of the estimates: the sandwich, the classical formulas and the bootstrap."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from surestep._core import Floats
from surestep._losses.protocol import Loss, on_residuals
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._passes import Rows, draws
from surestep._statistics import leverage
from surestep._statistics.curvature import Fit, predictor, smooth
from surestep._statistics.density import Residuals, level_of
from surestep._statistics.record import Errors
from surestep._statistics.responses import losses_of
from surestep._statistics.space import Space
from surestep._statistics.sums import in_blocks
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Solution

# These losses are likelihoods whose variance follows from their mean.
_WITHOUT_DISPERSION = "log_loss", "poisson", "negative_binomial"
_FIRST_STREAM = 100
_LEAST_ROWS_BEYOND_FOR_A_TERM = 0.5


class Covariance(NamedTuple):
    """Of some fits' estimates at the space's `places`, end to end."""

    matrix: Floats
    freedom: Floats
    """A row for each fit. NaN where a term has no error."""
    clusters: tuple[int, ...] = ()


def local_fit(space: Space, solution: Solution, k: int, errors: Errors | None) -> Fit:
    loss, predicted = losses_of(solution.task)[k], predictor(solution, k)
    if isinstance(loss, PiecewiseQuadratic) and loss.has_kinks:
        residuals = Residuals(space, loss, predicted)
        if errors == "classical" and is_pinball(loss) and not space.within:
            return residuals.hendricks_koenker(solution)
        return residuals.powell()

    def targets(block: Rows) -> Floats:
        second = k + (len(solution.estimates) == 1)
        return np.where(block.target == second, 1.0, -1.0) if loss.classifies else block.target

    def curvatures(block: Rows) -> Floats:
        linear = predicted(block)
        is_expected = errors == "classical" and loss.log_link
        return loss.curvature(linear, np.exp(linear) if is_expected else targets(block))

    def slopes(block: Rows) -> Floats:
        return loss.slope(predicted(block), targets(block))

    return smooth(space, slopes, None if loss.name == "squared_error" else curvatures)


def sandwich(
    fits: Sequence[Fit],
    losses: Sequence[Loss],
    errors: Errors | None,
    n_clusters: Sequence[int],
    hessian: Floats | None = None,
) -> Covariance:
    """H^-1 (the scores' covariance) H^-1. Without a joint Hessian, the fits are separate."""
    space, loss = fits[0].space, losses[0]
    usual = usual_freedom(space, loss) + np.zeros((len(fits), len(space.places)))
    is_joint = hessian is not None
    hessian = linalg.block_diag(*(fit.hessian for fit in fits)) if hessian is None else hessian
    inverse = linalg.cho_solve(linalg.cho_factor(hessian), np.eye(len(hessian)))
    influences = np.vstack([space.in_terms(each) for each in np.split(inverse, len(fits))])

    if errors == "classical" and not is_pinball(loss):
        dispersions = [1.0 if is_joint else _dispersion(fit, loss) for fit in fits]
        middle = hessian * np.repeat(dispersions, space.rank)
        return Covariance(influences @ middle @ influences.T, usual)

    count, terms = space.count, space.rank * (len(fits) if is_joint else 1)
    if n_clusters:
        meat = leverage.of_clusters(fits, errors, n_clusters)
        spent = space.absorbed.unnested + terms * (errors == "HC1")
        factor = (count - 1) / (count - max(spent, 1))
        usual[:] = max(min(meat.clusters) - 1, 1)
    else:
        is_plain = is_pinball(loss) and not (space.is_weighted or space.within)
        known = _slopes_covariance(losses) if is_plain and errors in (None, "classical") else None
        # As in fixest, absorbed factors cost every row alike.
        is_flat = errors == "HC1" or (errors != "HC3" and space.nuisance.has_absorbed)
        meat = leverage.of_rows(fits, "HC1" if errors == "classical" else errors, known, is_flat)
        spent = space.absorbed.parameters * is_flat + terms * (errors == "HC1")
        factor = count / (count - spent)
    matrix = factor * influences @ meat.covariance @ influences.T
    if len(n_clusters) > 1 and (errors is None or matrix.diagonal().min() < 0):
        matrix = factor * influences @ _positive_part(meat.covariance, hessian) @ influences.T
    if errors is None:
        usual = np.array([_freedom(fit, meat, k) for k, fit in enumerate(fits)])
    return Covariance(matrix, usual, meat.clusters)


def is_pinball(loss: Loss) -> bool:
    return loss.name in ("quantile", "absolute_error")


def usual_freedom(space: Space, loss: Loss) -> float:
    return space.count - space.parameters if on_residuals(loss) else np.inf


def _freedom(fit: Fit, meat: leverage.Meat, k: int) -> Floats:
    """An estimated density is noise too, with a degree of freedom for each row in its window."""
    space, noise = fit.space, meat.noise[k]
    if kinks := fit.kinks:
        is_thin = kinks.tail < _LEAST_ROWS_BEYOND_FOR_A_TERM * meat.concentration[k]
        noise = np.where(is_thin, np.nan, noise + 1 / kinks.in_window)
    return 1 / np.clip(noise, 1 / (space.count - space.parameters), 1)


def _slopes_covariance(losses: Sequence[Any]) -> Floats:
    """A row lies below a quantile with a known chance."""
    levels = np.array([level_of(loss) for loss in losses])
    jump = losses[0].high - losses[0].low
    return jump**2 * (np.minimum.outer(levels, levels) - np.outer(levels, levels))


def _dispersion(fit: Fit, loss: Loss) -> float:
    """Pearson's. Where the curvature is no likelihood's, its mean stands for every row's."""
    if loss.name in _WITHOUT_DISPERSION:
        return 1.0

    def summary(block: Rows) -> float:
        weights, squares = block.row_weights, fit.slopes(block) ** 2
        if loss.log_link:
            squares *= weights / fit.weights(block)
        return float(weights @ squares)

    squares, space = in_blocks(fit.space.rows, summary), fit.space
    curvature = (
        1.0 if loss.log_link else np.sum(fit.hessian * np.linalg.inv(space.gram)) / space.rank
    )
    return squares / curvature / (space.count - space.parameters)


def _positive_part(meat: Floats, hessian: Floats) -> Floats:
    """Negative eigenvalues become 0. Measured against the Hessian, no unit changes which."""
    sizes, axes = linalg.eigh(meat, hessian)
    axes = hessian @ axes
    return axes * np.maximum(sizes, 0) @ axes.T


def resampled(space: Space, solution: Solution, resamples: int) -> Floats:
    """Rubin's Bayesian bootstrap, of rows or clusters. Unlike resampling, it loses no category."""
    # This gap leaves estimates about a tenth of a standard error from the optimum.
    task = solution.task._replace(tol=min(1e-4, 1e-2 / space.count))

    def reweighted(stream: int, chunk: Rows) -> Rows:
        factors = np.ones(chunk.size)
        for way, keys in enumerate(chunk.clusters):
            factors *= -np.log1p(-draws(keys, task.seed, stream + way))
        if not chunk.clusters:
            uniform, counts = draws(chunk.ids, task.seed, stream), chunk.frequency
            factors = (
                -np.log1p(-uniform)
                if counts is None
                else special.gammaincinv(counts, uniform) / counts
            )
        return chunk._replace(weights=chunk.row_weights * factors)

    streams = range(_FIRST_STREAM, _FIRST_STREAM + 2 * resamples, 2)
    tables = (space.rows.map(partial(reweighted, stream)) for stream in streams)
    return np.array(
        [solve(each, task, start=solution).estimates[:, space.places] for each in tables]
    )
