"""Run the estimator on a prepared problem."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from surestep.cli.progress import show_progress
from surestep.cli.settings import Settings
from surestep.cli.terminal import tell
from surestep.linear_model import LinearClassifier, LinearRegressor
from surestep.tables.choices import Loss
from surestep.tables.errors import InputError, counted, quoted
from surestep.tables.model import Model
from surestep.tables.problem import Problem


@dataclass(frozen=True)
class Result:
    problem: Problem
    estimator: LinearRegressor | LinearClassifier
    model: Model


def train(problem: Problem, settings: Settings, missing: Sequence[str] = ()) -> Result:
    rows, classes = problem.training, problem.target.classes
    loss = settings.stated_loss or (Loss.LOG_LOSS if classes else Loss.SQUARED_ERROR)
    quantiles = (settings.quantiles or [0.5]) if loss is Loss.QUANTILE else None
    estimator = _estimator(loss, quantiles, settings)

    subject = quoted(problem.target_name) if problem.target_name else "the label"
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
            estimator.fit(
                rows.matrix, rows.target, rows.weights, callback, process_group=rows.ranks.group
            )
        except ValueError as error:
            raise InputError(f"cannot fit {subject}: {error}") from error
    if estimator.status_ == "imprecise":
        tell(
            "Warning: not converged, because rounding spoils the model's predictions; centre "
            "columns that are far from zero, or drop any that nearly repeat others."
        )
    elif estimator.status_ != "converged":
        tell(
            f"Warning: not converged after {counted(estimator.n_iter_, 'iteration')}; "
            "raise --max-iter or --tol, or add a penalty with --alpha."
        )

    model = Model(
        target=problem.target_name,
        loss=loss,
        quantiles=quantiles,
        classes=classes,
        missing=list(missing),
        decimal_comma=problem.decimal_comma,
        features=problem.features,
        intercepts=np.atleast_1d(estimator.intercept_),
        coefficients=np.atleast_2d(estimator.coef_),
    )
    return Result(problem, estimator, model)


def _estimator(
    loss: Loss, quantiles: list[float] | None, settings: Settings
) -> LinearRegressor | LinearClassifier:
    stated: dict[str, Any] = {
        "loss": loss.value,
        "quantile": quantiles,
        "epsilon": settings.epsilon,
        "alpha": settings.alpha,
        "l1_ratio": settings.l1_ratio,
        "class_weight": "balanced" if settings.balanced else None,
        "tol": settings.tol,
        "max_iter": settings.max_iter,
        "random_state": settings.seed,
    }
    kind = LinearClassifier if loss.classifies else LinearRegressor
    return kind(**{name: value for name, value in stated.items() if value is not None})
