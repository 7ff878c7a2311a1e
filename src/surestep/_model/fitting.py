"""From a dataset to a model with its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from surestep._core import InputError, counted, listed, quoted
from surestep._encoding.dataset import Dataset, EncodedRows
from surestep._io.model_file import Holdout, Report, TableModel
from surestep._losses import LOSSES
from surestep._statistics.cautions import many_gaps
from surestep._statistics.estimation import Callback, Estimator, enough_tol, estimate
from surestep._statistics.inference import infer
from surestep._statistics.intervals import calibrate
from surestep._statistics.scores import score
from surestep._statistics.settings import Settings


@dataclass(frozen=True)
class TableFit:
    dataset: Dataset
    estimator: Estimator
    model: TableModel

    @property
    def report(self) -> Report:
        assert self.model.report
        return self.model.report

    def calibrated(self) -> TableModel:
        """The model with what prediction intervals need. That can take further fits."""
        if len(self.model.quantiles or ()) < 2:
            return self.model
        calibrations = calibrate(self.estimator, self.dataset, self.model.estimates)
        return self.model.model_copy(update={"calibrations": calibrations})


def fit_dataset(
    dataset: Dataset, estimator: Estimator, settings: Settings, callback: Callback | None = None
) -> TableFit:
    rows, habits = dataset.training, dataset.habits
    try:
        estimates = estimate(estimator, rows, callback)
    except ValueError as error:
        subject = quoted(dataset.target_name) if dataset.target_name else "the label"
        raise InputError(f"cannot fit {subject}: {error}") from error
    name = LOSSES[estimator.loss].parameter
    parameter: Any = name and getattr(estimator, f"{name}_", getattr(estimator, name))
    model = TableModel(
        target=dataset.target_name,
        loss=estimator.loss,
        quantiles=parameter if name == "quantile" else None,
        classes=dataset.target.classes,
        missing=list(habits.missing),
        decimal_comma=habits.decimal_comma,
        decimal_point=habits.decimal_point,
        names=list(habits.names),
        epsilon=float(parameter) if name == "epsilon" else None,
        power=float(parameter) if name == "power" else None,
        has_intercept=estimator.fit_intercept,
        offset=dataset.offset,
        features=dataset.features,
        intercepts=estimates[:, 0].tolist(),
        coefficients=estimates[:, 1:].tolist(),
    )
    report = _report(model, estimator, dataset, settings)
    return TableFit(dataset, estimator, model.model_copy(update={"report": report}))


def _report(
    model: TableModel, estimator: Estimator, dataset: Dataset, settings: Settings
) -> Report:
    rows, held_out, count = dataset.training, dataset.held_out, dataset.training.count()
    objectives, gaps = (
        np.broadcast_to(each, len(model.fits)) for each in (estimator.objective_, estimator.gap_)
    )
    status = estimator.status_
    # Rounding can deny the last digits of a tolerance that the user never asked for.
    if settings.tol is None and status != "separated" and gaps.max() < enough_tol(count):
        status = "converged"
    inference = infer(model, estimator, _as_weighted(rows, settings), settings, dataset.cluster)
    trouble = [] if status == "converged" else [f"not converged{_trouble(estimator, model.terms)}."]
    return Report(
        rows=count,
        alpha=float(estimator.alpha),
        l1_ratio=float(estimator.l1_ratio),
        status=status,
        objectives=objectives.tolist(),
        gaps=[gap if math.isfinite(gap) else None for gap in gaps.tolist()],
        scores=score(model, rows),
        holdout=None
        if held_out is None
        else Holdout(rows=held_out.count(), scores=score(model, held_out)),
        deviations=rows.deviations().tolist(),
        not_identified=inference.not_identified,
        standard_errors=inference.errors,
        why_no_errors=inference.why_no_errors,
        warnings=[*trouble, *many_gaps(dataset.incomplete, count), *inference.warnings],
    )


def _as_weighted(rows: EncodedRows, settings: Settings) -> EncodedRows:
    """The rows with the weights that the estimator gave them."""
    if not settings.balanced:
        return rows
    codes = rows.target.astype(int)
    size = max(rows.ranks.gather(codes.max(initial=0))) + 1
    totals = rows.ranks.tally(np.bincount(codes, rows.row_weights, size))
    return replace(rows, weights=rows.row_weights / totals[codes])


def _trouble(estimator: Estimator, terms: Sequence[str]) -> str:
    named = listed([terms[j] for j in estimator._at_fault if terms]) or "the terms"
    if estimator.status_ == "separated":
        what = "classes" if LOSSES[estimator.loss].classifies else "target's zeros"
        return (
            f", because the {what} are separated by {named}, wholly or on some rows, so the "
            "coefficients could grow without end; add a penalty with --alpha, or leave out or "
            "merge what separates them"
        )
    if estimator.solver != "auto":
        return (
            f", because --solver {estimator.solver} reaches only a neighbourhood of the optimum; "
            "--solver auto goes all the way"
        )
    if estimator.status_ == "imprecise":
        return (
            f", because rounding spoils the fit of {named}; centre columns that are far from "
            "zero, or drop any that nearly repeat others"
        )
    return (
        f" after {counted(estimator.n_iter_, 'iteration')}; raise --max-iter or --tol, or add a "
        "penalty with --alpha"
    )
