"""A table's way, from an open source to a model: design, solver, statistics, report."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from surestep._core import InputError, Message, Option, counted, listed, quoted
from surestep._formulas import Dataset, Design, Request, Selection, columns_named, prepare
from surestep._losses import LOSSES
from surestep._losses.protocol import on_residuals
from surestep._model.estimation import Estimation, count, estimate
from surestep._model.predictions import predictable
from surestep._model.settings import Settings
from surestep._model.stored import Holdout, Report, TableModel, fit_names
from surestep._model.summary import shortened
from surestep._passes import Chunks, Rows
from surestep._statistics import Layout, calibrate, infer, score, smearing
from surestep._tables import Source
from surestep.linear_model._absorbed import connections
from surestep.linear_model._task import Callback, Solution, Task

NOT_CONVERGED = "not converged"
_AS_GIVEN = "epsilon", "power", "theta", "l1_ratio", "positive", "solver", "tol", "max_iter", "seed"


class Fit(NamedTuple):
    model: TableModel
    notes: list[str]
    """On how the table was read. They are about this file, so the model does not keep them."""
    calibrated: Callable[[], TableModel] | None
    """For several quantiles: the model with what intervals need, which takes further fits."""


def fit_source(
    source: Source,
    request: Request,
    settings: Settings,
    tell: Callable[[str], None] = lambda line: None,
    callback: Callback | None = None,
) -> Fit:
    """`tell` hears the notes and what is about to be fitted, and `callback` each step."""
    dataset = prepare(
        request,
        source,
        classify=settings.classifies,
        loss=settings.domain,
        holdout=settings.holdout,
        seed=settings.seed,
    )
    design, task = dataset.design, _task(dataset, settings)
    if isinstance(request.model, Selection):
        tell(f"Formula: {shortened(design.text)}")
    for line in [*dataset.notes, _plan(dataset, task, settings)]:
        tell(line)

    rows = _balanced(dataset.training, task.n_classes) if settings.balanced else dataset.training
    try:
        found = estimate(rows, task, design, settings.alpha is None, callback)
    except ValueError as error:
        reason = error.message if isinstance(error, InputError) else str(error)
        raise InputError(f"cannot fit {quoted(design.target_name)}: ", reason) from error
    solution, fits = found.solution, fit_names(design, task.quantiles)
    clusters = columns_named(request.roles.clusters, source)
    layout = Layout(design.terms, design.spans, fits, clusters, dataset.n_clusters)
    inference, doubts = infer(
        found.rows, solution, layout, settings.errors, settings.bootstrap, found.is_separated
    )
    task = solution.task
    model = TableModel(
        loss=task.loss,
        quantiles=list(task.quantiles) or None,
        epsilon=_stated(task.epsilon),
        power=_stated(task.power),
        theta=_stated(task.theta),
        design=design,
        habits=source.habits,
        has_intercept=task.fit_intercept,
        intercepts=solution.estimates[:, 0].tolist(),
        coefficients=solution.estimates[:, 1:].tolist(),
        effects=[np.ma.masked_invalid(each.T).tolist() for each in solution.effects],
        connections=connections(found.rows, task.n_levels),
        smearing=_smearing(found, design),
        inference=inference,
    )
    held_out = dataset.held_out and dataset.held_out.map(partial(_predictable_rows, model))
    if held_out and count(held_out) < 2:
        raise InputError(
            "the model can predict too few of the rows of ",
            Option("holdout", settings.holdout),
            " to be scored on them, since their groups were not fitted",
        )
    scored = dataset.training if settings.balanced else found.rows
    # The classes of a multinomial model share one objective.
    objectives, gaps = (
        np.broadcast_to(each, len(fits)).tolist() for each in (solution.objectives, solution.gaps)
    )
    report = Report(
        rows=found.n_rows,
        alpha=float(task.alpha),
        l1_ratio=task.l1_ratio,
        status=solution.status,
        objectives=objectives,
        gaps=[gap if math.isfinite(gap) else None for gap in gaps],
        scores=score(scored, solution),
        holdout=Holdout(count(held_out), score(held_out, solution)) if held_out else None,
        warnings=[
            Message(each)
            for each in (*dataset.warnings, *found.notes, *_trouble(solution, design), *doubts)
        ],
        why_penalty=found.why_penalty,
    )
    model = replace(model, report=report)

    def calibrated() -> TableModel:
        return replace(model, calibrations=calibrate(found.rows, solution, layout, held_out))

    return Fit(model, dataset.notes, calibrated if len(task.quantiles) > 1 else None)


def _task(dataset: Dataset, settings: Settings) -> Task:
    design = dataset.design
    n_classes = len(design.classes or ())
    usual = "multinomial" if n_classes > 2 else "log_loss" if n_classes else "squared_error"
    return Task(
        settings.stated_loss or usual,
        len(design.terms),
        quantiles=settings.quantile,
        n_classes=n_classes,
        n_levels=[len(factor.levels) for factor in design.absorbed],
        fit_intercept=settings.fit_intercept and design.has_intercept,
        alpha=settings.alpha or 0.0,
        **{name: getattr(settings, name) for name in _AS_GIVEN},
    ).with_defaults()


def _plan(dataset: Dataset, task: Task, settings: Settings) -> str:
    size = f"{counted(dataset.n_rows, 'row')} and {counted(task.n_terms, 'term')}"
    if (ranks := dataset.training.run.ranks.count) > 1:
        size += f" on {ranks} ranks"
    if settings.stated_loss:
        return f"Fitting {size} with {task.loss}."
    holds = counted(task.n_classes, "class", "classes") if task.n_classes else "numbers"
    reason = f"since {quoted(dataset.design.target_name)} holds {holds}"
    return Message(f"Fitting {size} with {task.loss}, {reason} (", Option("loss"), " changes it).")


def _balanced(rows: Chunks[Rows], n_classes: int) -> Chunks[Rows]:
    """Give every class the same total weight."""
    if not n_classes:
        raise InputError(Option("balanced"), " needs classes, and the target holds proportions")
    totals = rows.summarize(lambda c: np.bincount(c.target.astype(int), c.row_weights, n_classes))
    return rows.map(lambda c: c._replace(weights=c.row_weights / totals[c.target.astype(int)]))


def _smearing(found: Estimation, design: Design) -> float | None:
    base, task = design.target_log_base, found.solution.task
    if not base or task.quantiles or not on_residuals(LOSSES[task.loss]):
        return None
    factor = smearing(found.rows, found.solution, base)
    return math.log(factor, base) if 0 < factor < math.inf else None


def _predictable_rows(model: TableModel, rows: Rows) -> Rows:
    return rows.take(predictable(model, rows))


def _stated(parameter: float | str | None) -> float | None:
    return None if parameter is None else float(parameter)


def _trouble(solution: Solution, design: Design) -> list[str]:
    if solution.status == "converged":
        return []
    named = listed([design.terms[j] for j in solution.at_fault]) or "the terms"
    return [Message(f"{NOT_CONVERGED}, because ", solution.trouble(named), ".")]
