"""Which terms a fit identifies, and their standard errors; or why it has none."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from surestep._core import Array, Floats, InputError, Mask, Message, Option, counted, listed, quoted
from surestep._core.types import Errors
from surestep._losses.protocol import on_residuals
from surestep._passes import Chunks, Rows
from surestep._statistics import cautions
from surestep._statistics.covariance import Covariances, by_bootstrap, by_sandwich
from surestep._statistics.factors import MOST_TERMS, Nuisance
from surestep._statistics.likelihood import log_likelihood
from surestep._statistics.record import INTERCEPT, ByFitAndTerm, Inference, Layout
from surestep._statistics.space import Space
from surestep.linear_model._absorbed import separated_rows
from surestep.linear_model._task import Solution

_MOST_STORED = 600
# Relative to the target, and on a link's scale, where the optimum is found less exactly.
_ROUNDING, _LINK_ROUNDING = 1e-13, 1e-8
_PENALTY = Message(
    "a penalty shrinks the estimates, so intervals around them would not hold their level; ",
    Option("alpha", 0),
    " removes it",
)


def infer(
    rows: Chunks[Rows],
    solution: Solution,
    layout: Layout,
    errors: Errors | None = None,
    bootstrap: int = 0,
    is_separated: bool = False,
) -> tuple[Inference, list[str]]:
    """Return what the model keeps, and the warnings.

    If the penalty is there only because a class `is_separated`, the other terms have errors.
    """
    if errors == "classical" and layout.clusters:
        raise InputError(Option("errors", errors), " does not go with ", Option("cluster"))
    if solution.task.alpha and not is_separated:
        return Inference(why_no_errors=_PENALTY), []
    solution = solution._replace(task=(task := solution.task._replace(alpha=0.0)))
    nuisance = Nuisance.of(rows, task, layout)
    if len(nuisance.others) > MOST_TERMS:
        return Inference(why_no_errors=Message(f"the limit is {MOST_TERMS:,} terms")), []
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            space = Space.of(rows, nuisance, task.fit_intercept, layout.n_clusters)
            return _inferred(space, solution, layout, errors, bootstrap, is_separated)
    except OverflowError:
        return Inference(why_no_errors=Message("their squares overflow; rescale the columns")), []


def _inferred(
    space: Space,
    solution: Solution,
    layout: Layout,
    errors: Errors | None,
    bootstrap: int,
    is_separated: bool,
) -> tuple[Inference, list[str]]:
    # Under a penalty every term has one best value.
    found, warnings = (Inference(), []) if is_separated else _identified(space, layout)
    lost = set(found.not_identified or ())
    is_lost = np.array([name in lost for name in (INTERCEPT, *layout.terms)])
    likelihood = None if solution.status == "separated" else log_likelihood(space.rows, solution)
    if likelihood and np.isfinite(likelihood[0]):
        fits = len(solution.estimates) - solution.task.is_joint
        count = space.parameters * fits + likelihood[1]
        found = replace(found, log_likelihood=likelihood[0], n_parameters=count)
    if obstacle := _obstacle(space, solution, bootstrap):
        return replace(found, why_no_errors=Message(obstacle)), warnings

    is_held = np.zeros(solution.estimates.shape, bool)
    if is_separated:
        is_held = _separating(space, solution)
        if is_held[solution.task.is_joint :, 1:].all() or not is_held.any():
            return Inference(why_no_errors=_PENALTY), []
    result = (
        by_bootstrap(space, solution, layout, bootstrap)
        if bootstrap
        else by_sandwich(space, solution, layout, errors)
    )
    if not result.parts:
        return replace(found, why_no_errors=Message(result.reasons[min(result.reasons)])), warnings
    variances, freedom = np.full((2, *solution.estimates.shape), np.nan)
    for part in result.parts:
        if not np.isfinite(part.matrix).all():
            raise OverflowError
        places = np.array(part.fits)[:, None], space.places
        variances[places] = np.maximum(part.matrix.diagonal(), 0).reshape(len(part.fits), -1)
        freedom[places] = part.freedom
    is_thin = (np.isnan(freedom) & ~np.isnan(variances) & ~is_held).any(axis=0) & ~is_lost
    is_zero = (variances <= _rounding(space, solution)) & ~np.isnan(freedom) & ~is_held & ~is_lost
    freedom[is_held | is_zero] = np.nan
    clusters, has_kinks = result.parts[0].clusters, solution.task.losses[0].has_kinks
    kind = errors or ("CR2" if clusters else "Powell" if has_kinks else "HC2")
    method = kind if kind == "classical" else f"sandwich ({kind})"
    method = f"bootstrap of {bootstrap:,} resamples" if bootstrap else method
    joint, covariance = _stored(result, space, layout)
    # What only the penalty holds is as uncertain as it is large, and so is what depends on it.
    covariance += np.diag((is_held * (1 + solution.estimates**2)).ravel()[joint])
    found = replace(
        found,
        method=method + _scope(clusters, space, layout),
        standard_errors=_by_fit_and_term(
            np.where(is_lost | np.isnan(freedom), np.nan, variances**0.5)
        ),
        freedom=_by_fit_and_term(freedom),
        joint=tuple(joint.tolist()),
        covariance=tuple(covariance[np.tril_indices(len(joint))].tolist()),
        is_wishart=kind in ("CR2", "HC2") and not bootstrap,
    )
    for k, reason in sorted(result.reasons.items()):
        warnings.append(
            Message(f"The fit of {layout.fits[k]} has no standard errors: ", reason, ".")
        )
    if is_thin.any():
        warnings.append(cautions.thin_terms(is_thin.sum(), _by_interest(layout, is_thin), clusters))
    if is_zero.any():
        warnings.append(cautions.no_variance(_by_interest(layout, is_zero.any(axis=0))))
    if clusters and (errors == "HC1" or bootstrap):
        warnings += cautions.few_clusters(min(clusters))
    if solution.status == "converged":
        warnings += cautions.loose_optimum(float(solution.gaps.max()), round(space.count))
    return found, warnings + result.doubts


def _rounding(space: Space, solution: Solution) -> Floats:
    """The variance that each term would have if the predictions' last digits were all the noise."""
    loss, noise = solution.task.losses[0], _LINK_ROUNDING**2 * space.total
    if loss.has_kinks:  # A wild target is no measure of such a fit, whose ties are found apart.
        noise = 0.0
    elif on_residuals(loss):
        noise = float(space.rows.summarize(lambda c: c.row_weights @ (_ROUNDING * c.target) ** 2))
    variances = np.zeros(solution.estimates.shape[1])
    variances[space.places] = space.in_terms((noise / space.count / space.gram.diagonal()) ** 0.5)
    return variances**2


def _identified(space: Space, layout: Layout) -> tuple[Inference, list[str]]:
    drift = space.drift(len(layout.terms))
    is_lost = np.count_nonzero(drift[: 1 + len(layout.terms)], axis=1) > 0
    if not is_lost.any():
        return Inference(not_identified=()), []
    names = tuple(compress([INTERCEPT, *layout.terms], is_lost))
    return Inference(not_identified=names, drift=tuple(map(tuple, drift.T.tolist()))), [
        f"{counted(len(names), 'term is', 'terms are')} not identified, since other terms "
        f"can stand in for each: {_by_interest(layout, is_lost)}."
    ]


def _separating(space: Space, solution: Solution) -> Mask:
    """For each fit and term, whether only rows that are separated from the class tell of it."""
    task, (count, width) = solution.task, solution.estimates.shape
    binary = Solution(task._replace(loss="log_loss", n_classes=2), solution.estimates)

    def against_the_rest(k: int, chunk: Rows) -> Rows:
        return chunk if count == 1 else chunk._replace(target=1.0 * (chunk.target == k))

    found = np.ones((count, width), bool)
    for k in range(count):
        rest = separated_rows(space.rows.map(partial(against_the_rest, k)), binary)[0]
        # A penalty that holds most of the rows pulls on every term.
        if 2 * rest.summarize(lambda chunk: chunk.size) > space.length:
            drift = Space.of(rest, space.nuisance, task.fit_intercept, ()).drift(width - 1)
            found[k] = drift.any(axis=1)
    return found | (found[0] & task.is_joint)  # The other classes are measured from the first.


def _obstacle(space: Space, solution: Solution, bootstrap: int) -> str | None:
    task = solution.task
    together = task.n_classes - 1 if task.is_joint else 1
    if task.positive:
        return Message(Option("positive", True), " holds estimates where they are not normal")
    if task.solver != "auto":
        return Message(Option("solver", task.solver), " stops short of the optimum")
    if task.loss == "hinge" and not bootstrap:
        return Message("the hinge loss has no curvature; pass ", Option("bootstrap", 200))
    obstacles = {
        "the fit has no optimum": solution.status == "separated",
        f"the limit is {MOST_TERMS:,} terms": together * space.rank > MOST_TERMS,
        "there are no more rows than terms": together * space.parameters >= space.count,
        "no term varies but absorbed, nested or very large factors": not space.rank,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _scope(clusters: tuple[int, ...], space: Space, layout: Layout) -> str:
    ways = zip(clusters, layout.clusters, strict=True)
    named = " and ".join(f"{count:,} clusters of {quoted(name)}" for count, name in ways)
    factors = listed([each.name for each in space.nuisance.written])
    return f", in {named}" * bool(named) + f"; none for the levels of {factors}" * bool(factors)


def _stored(result: Covariances, space: Space, layout: Layout) -> tuple[Array, Floats]:
    """The covariance, without as many of the widest spans as keep it small."""
    part, widths = result.parts[0], _widths(layout)
    joint = np.add.outer(np.array(part.fits) * len(widths), space.places).ravel()
    widths = widths[joint % len(widths)]
    limit = np.sort(widths)[_MOST_STORED] if len(widths) > _MOST_STORED else np.inf
    kept = np.flatnonzero((widths < limit) & (len(result.parts) == 1))
    return joint[kept], part.matrix[np.ix_(kept, kept)]


def _widths(layout: Layout) -> Array:
    """For the intercept and each term, the width of its span."""
    widths = [1, *([span.width for span in layout.spans] or [1] * len(layout.terms))]
    return np.repeat(widths, widths)


def _by_interest(layout: Layout, chosen: Mask) -> str:
    """The chosen of the intercept and the terms, with those of large factors last."""
    order = np.argsort(np.r_[1.5, _widths(layout)[1:]], kind="stable")
    names = [INTERCEPT, *layout.terms]
    return listed([names[j] for j in order if chosen[j]], most=5)


def _by_fit_and_term(values: Floats) -> ByFitAndTerm:
    cells: Any = values.astype(object)
    cells[~np.isfinite(values)] = None
    return tuple(map(tuple, cells))
