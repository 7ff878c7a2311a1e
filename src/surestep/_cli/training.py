"""Run the estimator on a prepared dataset."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from surestep._cli.output.progress import show_progress
from surestep._cli.output.terminal import tell
from surestep._cli.settings import Settings
from surestep._core import InputError, counted, listed, quoted
from surestep._encoding.centring import centred
from surestep._encoding.dataset import Dataset, EncodedRows
from surestep._io.model_file import TableModel
from surestep._losses import LOSSES
from surestep.linear_model import LinearClassifier, LinearRegressor

_SAME_IN_THE_ESTIMATORS = (
    "epsilon",
    "alpha",
    "l1_ratio",
    "positive",
    "fit_intercept",
    "solver",
    "tol",
    "max_iter",
)


@dataclass(frozen=True)
class TableFit:
    dataset: Dataset
    estimator: LinearRegressor | LinearClassifier
    model: TableModel


def train(dataset: Dataset, settings: Settings) -> TableFit:
    rows, classes = dataset.training, dataset.target.classes
    loss = settings.stated_loss or ("log_loss" if classes else "squared_error")
    quantiles = (settings.quantiles or [0.5]) if loss == "quantile" else None
    estimator = _estimator(loss, quantiles, settings)

    subject = quoted(dataset.target_name) if dataset.target_name else "the label"
    holds = counted(len(classes), "class", "classes") if classes else "numbers"
    reason = "" if settings.stated_loss else f", since {subject} holds {holds} (--loss changes it)"
    size = f"{counted(rows.count(), 'row')} and {counted(rows.matrix.shape[1], 'term')}"
    if rows.ranks.count > 1:
        size += f" on {rows.ranks.count} ranks"
    tell(f"Fitting {size} with {loss}{reason}.")

    fits = len(classes) if classes and len(classes) > 2 else len(quantiles or [None])
    with show_progress(fits) as callback, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Told below, in the options' words.
        try:
            _fit(estimator, rows, callback)
        except ValueError as error:
            raise InputError(f"cannot fit {subject}: {error}") from error

    model = TableModel(
        target=dataset.target_name,
        loss=loss,
        quantiles=quantiles,
        classes=classes,
        missing=list(dataset.habits.missing),
        decimal_comma=dataset.habits.decimal_comma,
        decimal_point=dataset.habits.decimal_point,
        names=list(dataset.habits.names),
        features=dataset.features,
        intercepts=np.atleast_1d(estimator.intercept_).tolist(),
        coefficients=np.atleast_2d(estimator.coef_).tolist(),
    )
    if estimator.status_ != "converged":
        tell(f"Warning: not converged{_trouble(estimator, model.terms)}.")
    return TableFit(dataset, estimator, model)


def _fit(
    estimator: LinearRegressor | LinearClassifier,
    rows: EncodedRows,
    callback: Callable[..., None] | None,
) -> None:
    may_centre = estimator.fit_intercept and estimator.solver == "auto" and rows.ranks.count == 1
    with centred(rows.matrix) if may_centre else nullcontext(np.zeros(0)) as offsets:
        estimator.fit(
            rows.matrix, rows.target, rows.weights, callback, process_group=rows.ranks.group
        )
    if offsets.any():
        estimator.intercept_ -= estimator.coef_ @ offsets


def _trouble(estimator: LinearRegressor | LinearClassifier, terms: Sequence[str]) -> str:
    named = listed([terms[j] for j in estimator._at_fault]) or "the terms"
    if estimator.status_ == "separated":
        return (
            f", because the classes are separated by {named}, wholly or on some rows, so the "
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


def _estimator(
    loss: str, quantiles: list[float] | None, settings: Settings
) -> LinearRegressor | LinearClassifier:
    stated = {name: getattr(settings, name) for name in _SAME_IN_THE_ESTIMATORS}
    stated |= {"loss": loss, "quantile": quantiles, "random_state": settings.seed}
    stated["class_weight"] = "balanced" if settings.balanced else None
    kind = LinearClassifier if LOSSES[loss].classifies else LinearRegressor
    return kind(**{name: value for name, value in stated.items() if value is not None})
