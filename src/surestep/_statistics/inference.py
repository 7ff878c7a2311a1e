"""Which terms a fit identifies, and their standard errors; or why it has none."""

from dataclasses import replace
from typing import get_args

import numpy as np
from scipy.linalg import LinAlgError

from surestep._core import (
    Array,
    Floats,
    InputError,
    Mask,
    Message,
    Option,
    counted,
    listed,
    quoted,
)
from surestep._losses.protocol import on_residuals
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._passes import Chunks, Rows
from surestep._statistics import cautions
from surestep._statistics.covariance import (
    Covariance,
    is_pinball,
    local_fit,
    resampled,
    sandwich,
    usual_freedom,
)
from surestep._statistics.curvature import of_classes
from surestep._statistics.density import TiedError, level_of
from surestep._statistics.factors import Nuisance
from surestep._statistics.record import INTERCEPT, ByFitAndTerm, Errors, Inference, Layout
from surestep._statistics.responses import losses_of
from surestep._statistics.space import Space
from surestep.linear_model._absorbed import at_vertex
from surestep.linear_model._likelihood import log_likelihood
from surestep.linear_model._task import Solution, Task

MOST_TERMS = 5_000
# Of estimates whose covariance is stored, and of those for which separate fits' is worked out.
_MOST_STORED, _MOST_JOINT = 600, 2_000
_LEAST_ROWS_BEYOND = 4

_BOOTSTRAP = Option("bootstrap", 200)
_FLAT = Message(
    "too many rows lie on the fit, or too few near it, to tell how the loss curves; try ",
    _BOOTSTRAP,
)


def infer(
    rows: Chunks[Rows],
    solution: Solution,
    layout: Layout,
    errors: Errors | None = None,
    bootstrap: int = 0,
) -> tuple[Inference, list[str]]:
    """Return what the model keeps, and the warnings."""
    check_options(errors, bootstrap, bool(layout.clusters))
    task = solution.task
    if task.alpha:
        harm = "a penalty shrinks the estimates, so intervals around them would not hold their"
        return Inference(
            why_no_errors=Message(harm, " level; ", Option("alpha", 0), " removes it")
        ), []
    nuisance = Nuisance.of(rows, task, layout)
    if len(nuisance.others) > MOST_TERMS:
        return Inference(why_no_errors=Message(f"the limit is {MOST_TERMS:,} terms")), []
    space = Space.of(rows, nuisance, task.fit_intercept, layout.n_clusters)
    found, warnings = _identification(space, layout)
    if solution.status != "separated" and (likelihood := log_likelihood(rows, solution)):
        count = space.parameters * (len(solution.estimates) - _is_joint(task)) + likelihood[1]
        if np.isfinite(likelihood[0]):
            found = replace(found, log_likelihood=float(likelihood[0]), n_parameters=int(count))
    if reason := _obstacle(space, solution, bootstrap):
        return replace(found, why_no_errors=Message(reason)), warnings

    report = _Report(space, solution, layout, errors, found)
    report.by_bootstrap(bootstrap) if bootstrap else report.by_sandwich()
    if solution.status == "converged":
        warnings += cautions.loose_optimum(float(solution.gaps.max()), round(space.count))
    return report.inference(bootstrap), warnings + report.warnings


def check_options(errors: str | None, bootstrap: int, has_clusters: bool) -> None:
    if errors not in (None, *get_args(Errors)):
        raise InputError(Option("errors"), f" takes {listed(get_args(Errors))}, not {errors!r}")
    if errors and bootstrap:
        raise InputError(
            "pass only one of ", Option("errors", errors), " and ", Option("bootstrap", bootstrap)
        )
    if errors == "classical" and has_clusters:
        raise InputError(
            Option("errors", errors),
            " takes the rows for independent, so it does not go with ",
            Option("cluster"),
        )


def _is_joint(task: Task) -> bool:
    return task.loss == "multinomial" and task.n_classes > 2


def _identification(space: Space, layout: Layout) -> tuple[Inference, list[str]]:
    if not (space.nulls.size or space.nuisance.written):
        return Inference(not_identified=()), []
    drift = space.drift(len(layout.terms))
    is_lost, names = (
        np.count_nonzero(drift[: 1 + len(layout.terms)], axis=1) > 0,
        [INTERCEPT, *layout.terms],
    )
    if not is_lost.any():
        return Inference(not_identified=()), []
    warning = (
        f"{counted(is_lost.sum(), 'term is', 'terms are')} not identified, since other terms can "
        f"stand in for each: {_by_interest(layout, is_lost)}."
    )
    lost = tuple(names[j] for j in np.flatnonzero(is_lost))
    return Inference(not_identified=lost, drift=tuple(map(tuple, drift.T.tolist()))), [warning]


def _widths(layout: Layout) -> Array:
    """For the intercept and each term, the width of its span."""
    widths = [span.width for span in layout.spans] or [1] * len(layout.terms)
    return np.concatenate([[1], np.repeat(widths, widths)])


def _by_interest(layout: Layout, chosen: Mask) -> str:
    """The chosen of the intercept and the terms, with those of large factors last."""
    names, order = (
        [INTERCEPT, *layout.terms],
        np.argsort(np.r_[1.5, _widths(layout)[1:]], kind="stable"),
    )
    return listed([names[j] for j in order if chosen[j]], most=5)


def _obstacle(space: Space, solution: Solution, bootstrap: int) -> str | None:
    task, loss = solution.task, losses_of(solution.task)[0]
    together = task.n_classes - 1 if _is_joint(task) else 1
    if task.positive:
        return Message(
            Option("positive", True), " holds estimates at a bound, where they are not normal"
        )
    if task.solver != "auto":
        return Message(Option("solver", task.solver), " stops short of the optimum")
    if loss.classifies and loss.has_kinks and not bootstrap:
        return Message("the hinge loss has no curvature; pass ", _BOOTSTRAP)
    obstacles = {
        "the fit has no optimum": solution.status == "separated",
        f"the limit is {MOST_TERMS:,} terms": together * space.rank > MOST_TERMS,
        "there are no more rows than terms": together * space.parameters >= space.count,
        "no term is left to have one": not space.rank,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


class _Report:
    """Gathers the fits' errors, and why some have none."""

    def __init__(
        self,
        space: Space,
        solution: Solution,
        layout: Layout,
        errors: Errors | None,
        found: Inference,
    ) -> None:
        self.space, self.solution, self.layout = space, solution, layout
        self.errors, self.found, self.losses = errors, found, losses_of(solution.task)
        self.warnings: list[str] = []
        self.reasons: dict[int, str] = {}
        self.parts: list[tuple[list[int], Covariance]] = []
        for k, loss in enumerate(self.losses):
            if isinstance(loss, PiecewiseQuadratic) and loss.resists_outliers and not loss.softness:
                beyond = space.count * min(level_of(loss), 1 - level_of(loss))
                # An effect with no row beyond it is its rows' extreme, and no quantile of them.
                if beyond < max(_LEAST_ROWS_BEYOND + space.rank, 0.9 * space.absorbed.parameters):
                    self.reasons[k] = (
                        f"too few rows lie beyond the quantile: about {beyond:,.0f}, "
                        f"for {counted(space.parameters, 'parameter')}"
                    )
        first = int(_is_joint(solution.task))
        self.wanted = [k for k in range(first, len(self.losses)) if k not in self.reasons]

    def by_bootstrap(self, resamples: int) -> None:
        if not self.wanted:
            return
        draws = resampled(self.space, self.solution, resamples)
        clusters = tuple(self.layout.n_clusters)
        freedom = (
            max(min(clusters) - 1, 1) if clusters else usual_freedom(self.space, self.losses[0])
        )
        for group in self._groups(self.wanted):
            matrix = np.atleast_2d(np.cov(draws[:, group].reshape(resamples, -1).T))
            each = np.full((len(group), draws.shape[2]), float(freedom))
            self.parts.append((group, Covariance(matrix, each, clusters)))

    def by_sandwich(self) -> None:
        space, solution, fits, hessian = self.space, self.solution, {}, None
        if solution.effects and is_pinball(self.losses[0]):
            solution = at_vertex(space.rows, solution)
        if _is_joint(solution.task):
            classes, hessian = of_classes(space, solution)
            fits = dict(enumerate(classes, 1))
        for k in () if fits else self.wanted:
            try:
                fits[k] = local_fit(space, solution, k, self.errors)
                np.linalg.cholesky(fits[k].hessian)
            except (TiedError, LinAlgError):
                self.reasons[k] = _FLAT
                fits.pop(k, None)
        for group in self._groups(list(fits)):
            own, losses = [fits[k] for k in group], [self.losses[k] for k in group]
            try:
                part = sandwich(own, losses, self.errors, self.layout.n_clusters, hessian)
                self.parts.append((group, part))
            except LinAlgError:
                self.reasons |= dict.fromkeys(group, _FLAT)
        for k, fit in fits.items():
            loss = self.losses[k]
            self.warnings += cautions.ties(fit, self.layout.fits[k])
            if loss.log_link or (on_residuals(loss) and not loss.has_kinks):
                self.warnings += cautions.heavy_tail(fit, loss.log_link)

    def inference(self, bootstrap: int) -> Inference:
        places, shape = self.space.places, self.solution.estimates.shape
        if not self.parts:
            self.warnings = []
            return replace(self.found, why_no_errors=Message(next(iter(self.reasons.values()))))
        variances, freedom = np.full((2, *shape), np.nan)
        for group, part in self.parts:
            variances[np.ix_(np.array(group), places)] = part.matrix.diagonal().reshape(
                len(group), -1
            )
            freedom[np.ix_(np.array(group), places)] = part.freedom
        is_identified = ~np.any(self.found.drift, axis=0)[: shape[1]] if self.found.drift else True
        is_thin = (np.isnan(freedom) & ~np.isnan(variances)).any(axis=0) & is_identified
        clusters = self.parts[0][1].clusters
        self._explain(is_thin, clusters, bootstrap)
        errors = np.where(
            is_identified & ~np.isnan(freedom), np.sqrt(np.maximum(variances, 0)), np.nan
        )
        joint, covariance = self._stored()
        return replace(
            self.found,
            method=self._method(clusters, bootstrap),
            standard_errors=_by_fit_and_term(errors),
            freedom=_by_fit_and_term(freedom),
            joint=tuple(joint.tolist()),
            covariance=tuple(covariance[np.tril_indices(len(joint))].tolist()),
            is_wishart=not (self.errors or bootstrap)
            and (bool(clusters) or not self.losses[0].has_kinks),
        )

    def _groups(self, fits: list[int]) -> list[list[int]]:
        """Those whose covariance is worked out together."""
        is_small = len(fits) * len(self.space.places) <= _MOST_JOINT
        return (
            [fits] if fits and (is_small or _is_joint(self.solution.task)) else [[k] for k in fits]
        )

    def _explain(self, is_thin: Mask, clusters: tuple[int, ...], bootstrap: int) -> None:
        for k, reason in sorted(self.reasons.items()):
            self.warnings.append(
                Message(f"The fit of {self.layout.fits[k]} has no standard errors: ", reason, ".")
            )
        if is_thin.any():
            unit = "clusters" if clusters else "rows"
            self.warnings.append(
                f"{counted(is_thin.sum(), 'term rests', 'terms rest')} on too few {unit} to have a "
                f"standard error: {_by_interest(self.layout, is_thin)}. A rare category does that, "
                "and a rare baseline does it to its whole factor; merge them with others."
            )
        if clusters and (self.errors == "HC1" or bootstrap):
            self.warnings += cautions.few_clusters(min(clusters))

    def _method(self, clusters: tuple[int, ...], bootstrap: int) -> str:
        kind = self.errors or (
            "CR2" if clusters else "Powell" if self.losses[0].has_kinks else "HC2"
        )
        method = kind if kind == "classical" else f"sandwich ({kind})"
        if bootstrap:
            method = f"bootstrap of {bootstrap:,} resamples"
        ways = zip(clusters, self.layout.clusters, strict=True)
        if named := [f"{count:,} clusters of {quoted(name)}" for count, name in ways]:
            method += f", in {' and '.join(named)}"
        if names := [each.name for each in self.space.nuisance.written]:
            method += f"; none for the levels of {listed(names)}"
        return method

    def _stored(self) -> tuple[Array, Floats]:
        """The covariance, without as many of the widest spans as keep it small."""
        (group, part), places, width = self.parts[0], self.space.places, 1 + len(self.layout.terms)
        widths = np.tile(_widths(self.layout)[places], len(group))
        limit = np.sort(widths)[_MOST_STORED] if len(widths) > _MOST_STORED else np.inf
        kept = np.flatnonzero((widths < limit) & (len(self.parts) == 1))
        joint = np.add.outer(np.array(group) * width, places).ravel()
        return joint[kept], part.matrix[np.ix_(kept, kept)]


def _by_fit_and_term(values: Floats) -> ByFitAndTerm:
    return tuple(map(tuple, np.where(np.isfinite(values), values, None).tolist()))  # type: ignore[call-overload]
