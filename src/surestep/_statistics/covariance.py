"""The covariance of the estimates: the sandwich, the classical formulas and the bootstrap."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from surestep._core import Floats, Message, Option, counted
from surestep._core.types import Errors
from surestep._losses.protocol import Loss, on_residuals
from surestep._passes import Rows, draws
from surestep._passes.blocks import in_blocks
from surestep._statistics import cautions, leverage
from surestep._statistics.curvature import Fit, of_classes, of_smooth_loss, predictor
from surestep._statistics.density import Residuals, TiedError, level_of
from surestep._statistics.factors import through_rows
from surestep._statistics.record import Layout
from surestep._statistics.space import Space
from surestep._statistics.sums import frequencies
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Solution, Task

_PINBALL = "quantile", "absolute_error"
# These losses are likelihoods whose variance follows from their mean.
_WITHOUT_DISPERSION = "log_loss", "multinomial", "poisson", "negative_binomial"
# Separate fits with more estimates than this in all get no joint covariance.
_MOST_JOINT = 2_000
# The rows beyond a quantile must outnumber the terms by this many.
_SPARE_ROWS_BEYOND = 4
# With so few of its own rows beyond it, a term has 2 degrees of freedom, or no error.
_FEW_FOR_A_TERM, _TOO_FEW_FOR_A_TERM = 0.5, 0.1
_FIRST_STREAM = 100
_FLAT = Message(
    "too many rows lie on the fit, or too few near it, to tell how the loss curves; try ",
    Option("bootstrap", 200),
)


class Part(NamedTuple):
    """The covariance of some fits' estimates at the space's `places`, end to end."""

    fits: list[int]
    matrix: Floats
    freedom: Floats | float
    """For each fit and term. NaN where a term has no error."""
    clusters: tuple[int, ...] = ()


class Covariances(NamedTuple):
    parts: list[Part]
    reasons: dict[int, str]
    """Why the other fits have none."""
    doubts: list[str]


def by_sandwich(
    space: Space, solution: Solution, layout: Layout, errors: Errors | None
) -> Covariances:
    wanted, reasons = _with_rows_enough(space, solution)
    losses, fits, hessian = solution.task.losses, dict[int, Fit](), None
    if solution.task.loss in _PINBALL:
        solution = through_rows(space.rows, solution, layout, space.length)
    if solution.task.is_joint:
        fits, hessian = of_classes(space, solution)
    for k in () if fits else wanted:
        try:
            fit = _local_fit(space, solution, k, errors)
            np.linalg.cholesky(fit.hessian)
            fits[k] = fit
        except (TiedError, linalg.LinAlgError):
            reasons[k] = _FLAT
    parts, doubts = [], []
    for group in _groups(list(fits), space, solution):
        try:
            own = {k: fits[k] for k in group}
            parts.append(
                Part(group, *_sandwich(solution.task, own, errors, layout.n_clusters, hessian))
            )
        except linalg.LinAlgError:
            reasons |= dict.fromkeys(group, _FLAT)
    for k, fit in fits.items():
        doubts += cautions.ties(fit, layout.fits[k]) + cautions.heavy_tail(fit, losses[k])
    return Covariances(parts, reasons, doubts)


def by_bootstrap(space: Space, solution: Solution, layout: Layout, resamples: int) -> Covariances:
    """Rubin's Bayesian bootstrap, of rows or clusters. Unlike resampling, it loses no category."""
    wanted, reasons = _with_rows_enough(space, solution)
    # This gap leaves estimates about a tenth of a standard error from the optimum.
    task = solution.task._replace(tol=min(1e-4, 1e-2 / space.count))

    def reweighted(resample: int, chunk: Rows) -> Rows:
        weights = chunk.row_weights
        counts = 1.0 if chunk.clusters else frequencies(chunk)
        for way, keys in enumerate(chunk.clusters or [chunk.ids]):
            uniform = draws(keys, task.seed, _FIRST_STREAM + 2 * resample + way)
            is_one = np.all(counts == 1)  # A sum of exponentials is a gamma, but slow to draw.
            drawn = -np.log1p(-uniform) if is_one else special.gammaincinv(counts, uniform)
            weights = weights * drawn / counts
        return chunk._replace(weights=weights)

    tables = (space.rows.map(partial(reweighted, k)) for k in range(resamples if wanted else 0))
    found = np.array([solve(each, task, start=solution).estimates for each in tables])
    clusters, parts = tuple(layout.n_clusters), []
    freedom = _usual_freedom(space, task.losses[0], clusters)
    for group in _groups(wanted, space, solution):
        matrix = np.cov(found[:, group][:, :, space.places].reshape(resamples, -1).T)
        parts.append(Part(group, np.atleast_2d(matrix), freedom, clusters))
    return Covariances(parts, reasons, [])


def _with_rows_enough(space: Space, solution: Solution) -> tuple[list[int], dict[int, str]]:
    reasons, losses = {}, solution.task.losses
    # An effect with no row beyond it is its rows' extreme, and no quantile of them.
    least = max(_SPARE_ROWS_BEYOND + space.rank, 0.9 * space.absorbed.parameters)
    for k, level in enumerate(map(level_of, losses) if solution.task.loss in _PINBALL else ()):
        if (beyond := space.count * min(level, 1 - level)) < least:
            needs = counted(space.parameters, "parameter")
            reasons[k] = f"too few rows lie beyond the quantile: about {beyond:,.0f}, for {needs}"
    return [k for k in range(solution.task.is_joint, len(losses)) if k not in reasons], reasons


def _groups(fits: list[int], space: Space, solution: Solution) -> list[list[int]]:
    are_together = solution.task.is_joint or 0 < len(fits) * len(space.places) <= _MOST_JOINT
    return [fits] if are_together else [[k] for k in fits]


def _local_fit(space: Space, solution: Solution, k: int, errors: Errors | None) -> Fit:
    loss: Any = solution.task.losses[k]
    if not loss.has_kinks:
        return of_smooth_loss(space, solution, k, is_expected=errors == "classical")
    residuals = Residuals(space, loss, predictor(solution, k))
    if errors == "classical" and solution.task.loss in _PINBALL and not space.within:
        return residuals.hendricks_koenker(solution)
    return residuals.powell()


def _sandwich(
    task: Task,
    by_place: dict[int, Fit],
    errors: Errors | None,
    n_clusters: Sequence[int],
    hessian: Floats | None,
) -> tuple[Floats, Floats | float, tuple[int, ...]]:
    """H^-1 (the scores' covariance) H^-1. Without a joint Hessian, the fits are separate."""
    fits, losses = list(by_place.values()), [task.losses[k] for k in by_place]
    space, loss = fits[0].space, losses[0]
    terms = space.rank if hessian is None else len(hessian)
    hessian = linalg.block_diag(*(fit.hessian for fit in fits)) if hessian is None else hessian
    inverse = linalg.cho_solve(linalg.cho_factor(hessian), np.eye(len(hessian)))
    influences = np.vstack([space.in_terms(each) for each in np.split(inverse, len(fits))])
    if errors == "classical" and task.loss not in _PINBALL:
        middle = hessian * np.repeat([_dispersion(fit, task) for fit in fits], space.rank)
        return influences @ middle @ influences.T, _usual_freedom(space, loss, ()), ()

    count, spent = space.count, terms * (errors == "HC1")
    if n_clusters:
        meat = leverage.of_clusters(fits, errors, n_clusters)
        factor = (count - 1) / (count - spent - space.absorbed.unnested) if spent else 1.0
    else:
        is_plain = task.loss in _PINBALL and not (space.is_weighted or space.within)
        known = _slopes_covariance(losses) if is_plain and errors in (None, "classical") else None
        # A quantile passes through one row of each level, whatever the rows' leverages.
        has_vertex = space.nuisance.has_absorbed and any(fit.kinks for fit in fits)
        is_flat = errors == "HC1" or (errors != "HC3" and has_vertex)
        meat = leverage.of_rows(fits, errors, known, is_flat)
        factor = count / (count - spent - space.absorbed.parameters * is_flat)
    matrix = factor * influences @ meat.covariance @ influences.T
    # Two ways' subtraction can leave next to nothing. MacKinnon, Nielsen and Webb take the largest
    # of three errors; as matrices, that holds for every combination of terms too.
    if meat.ways and (errors != "HC1" or matrix.diagonal().min() <= 0):
        largest = reduce(partial(_larger, hessian), (*meat.ways, meat.covariance))
        matrix = factor * influences @ largest @ influences.T
    if errors:
        return matrix, _usual_freedom(space, loss, meat.clusters), meat.clusters
    noise = meat.noise.copy()
    for own, concentration, fit in zip(noise, meat.concentration, fits, strict=True):
        if fit.kinks:  # A density is noise too, with a degree of freedom for each row it counts.
            own += 1 / fit.kinks.in_window
            own += 0.5 * (fit.kinks.tail < _FEW_FOR_A_TERM * concentration)
            own[fit.kinks.tail < _TOO_FEW_FOR_A_TERM * concentration] = np.nan
    return matrix, 1 / np.clip(noise, 1 / (count - space.parameters), 1), meat.clusters


def _usual_freedom(space: Space, loss: Loss, clusters: tuple[int, ...]) -> float:
    if clusters:
        return max(min(clusters) - 1, 1)
    return space.count - space.parameters if on_residuals(loss) else np.inf


def _slopes_covariance(losses: Sequence[Any]) -> Floats:
    """A row lies below a quantile with a known chance."""
    levels, jump = np.array([level_of(loss) for loss in losses]), losses[0].high - losses[0].low
    return jump**2 * (np.minimum.outer(levels, levels) - np.outer(levels, levels))


def _dispersion(fit: Fit, task: Task) -> float:
    """Pearson's. Where the curvature is no likelihood's, its mean stands for every row's."""
    if task.loss in _WITHOUT_DISPERSION:
        return 1.0
    space, loss = fit.space, task.losses[0]
    total = in_blocks(space.rows, lambda b: frequencies(b) @ fit.squares(b, loss.log_link))
    curvature = 1 if loss.log_link else np.mean(np.linalg.solve(space.gram, fit.hessian).diagonal())
    return total / curvature / (space.count - space.parameters)


def _larger(hessian: Floats, first: Floats, second: Floats) -> Floats:
    """At least either in every direction. Measured against the Hessian, no unit changes it."""
    sizes, axes = linalg.eigh(second - first, hessian)
    axes = hessian @ axes
    return first + axes * np.maximum(sizes, 0) @ axes.T
