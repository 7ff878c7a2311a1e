"""Running an estimator on encoded rows."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from surestep._core import Floats
from surestep._encoding.centring import centred
from surestep._encoding.dataset import Dataset, EncodedRows
from surestep._losses import LOSSES
from surestep._statistics.settings import Settings
from surestep.linear_model import LinearClassifier, LinearRegressor, Progress

Estimator = LinearRegressor | LinearClassifier
Callback = Callable[[Progress], None]

USUAL_TOL = LinearRegressor.tol or 0.0
_TOL_WITH_KINKS, _SMOOTH_TOL = 1e-8, 1e-10


def estimator_for(dataset: Dataset, settings: Settings) -> Estimator:
    """A formula asks for inference, so by default it gets no penalty and every digit."""
    classes, loss, defaults = dataset.target.classes, settings.stated_loss, dict[str, Any]()
    if dataset.has_formula:
        loss = loss or ("multinomial" if classes and len(classes) > 2 else None)
    loss = loss or ("log_loss" if classes else "squared_error")
    if dataset.has_formula:
        defaults = {"alpha": 0.0, "tol": _TOL_WITH_KINKS if LOSSES[loss].has_kinks else _SMOOTH_TOL}
        defaults["epsilon"] = "auto" if loss == "huber" else None
    alike = "epsilon", "power", "alpha", "l1_ratio", "positive", "solver", "tol", "max_iter"
    stated = {name: getattr(settings, name) for name in alike} | {
        "loss": loss,
        "quantile": list(settings.quantiles or [0.5]) if loss == "quantile" else None,
        "class_weight": "balanced" if settings.balanced else None,
        "fit_intercept": settings.fit_intercept and dataset.has_intercept,
        "random_state": settings.seed,
    }
    chosen = (*defaults.items(), *stated.items())
    kind: Any = LinearClassifier if LOSSES[loss].classifies else LinearRegressor
    return kind(**{name: value for name, value in chosen if value is not None})


def enough_tol(rows: int) -> float:
    """The gap that leaves estimates about a tenth of a standard error from the optimum."""
    return min(USUAL_TOL, 1e-2 / rows)


def estimate(estimator: Estimator, rows: EncodedRows, callback: Callback | None = None) -> Floats:
    """A row for each fit: its intercept, then its coefficients. The caller tells the status."""
    width = rows.matrix.shape[1]
    matrix = rows.matrix if width else np.zeros((len(rows), 1))  # An estimator needs a column.
    may_centre = estimator.fit_intercept and estimator.solver == "auto" and rows.ranks.count == 1
    with (
        centred(matrix) if may_centre else nullcontext(np.zeros(matrix.shape[1])) as centres,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)
        options = {"offset": rows.offset, "process_group": rows.ranks.group}
        estimator.fit(matrix, rows.target, rows.weights, callback, **options)
    coefficients = np.atleast_2d(estimator.coef_)
    estimates = np.c_[estimator.intercept_ - coefficients @ centres, coefficients[:, :width]]
    if estimator.loss == "multinomial" and len(estimates) > 1 and not estimator.alpha:
        estimates -= estimates[0].copy()  # Only differences between classes mean anything.
    return estimates


def linear_predictions(estimates: Floats, rows: EncodedRows) -> Floats:
    """A column for each fit, on the link's scale."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = rows.matrix @ estimates[:, 1:].T + estimates[:, 0]
        return values if rows.offset is None else values + rows.offset[:, None]
