"""How well a model does on rows that it was not fitted to."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import metrics

from surestep._core import Floats
from surestep._encoding.dataset import EncodedRows
from surestep._io.model_file import TableModel
from surestep._statistics.predictions import estimator_of
from surestep.linear_model import LinearClassifier


def score(model: TableModel, rows: EncodedRows) -> list[dict[str, float]]:
    """One set of scores for the model, or one for each of its quantiles, on all ranks' rows."""
    estimator, actual, ranks = estimator_of(model), rows.target, rows.ranks
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    total = ranks.tally(weights.sum())
    share = weights.sum() / total

    def output(method: Callable[..., Floats]) -> Floats:
        return method(rows.matrix) if len(rows) else np.empty((0, len(model.fits)))

    def mean(metric: Callable[..., float], fit: Floats, **options: object) -> float:
        own = metric(actual, fit, sample_weight=weights, **options) if share else 0.0
        return float(ranks.tally(share * own))

    predicted = output(estimator.predict)
    if isinstance(estimator, LinearClassifier):
        scores = {"accuracy": mean(metrics.accuracy_score, predicted)}
        if hasattr(estimator, "predict_proba"):
            chances = output(estimator.predict_proba)
            scores["log_loss"] = mean(metrics.log_loss, chances, labels=estimator.classes_)
        if len(estimator.classes_) == len(np.unique(ranks.join(np.unique(actual)))) == 2:
            # The one score that is no mean over rows: it takes them all, in order of margin.
            margins = output(estimator.decision_function)
            actual, margins, weights = map(ranks.join, (actual, margins, weights))
            scores["roc_auc"] = metrics.roc_auc_score(actual, margins, sample_weight=weights)
        return [scores]

    if model.quantiles:
        return [
            {
                "pinball_loss": mean(metrics.mean_pinball_loss, fit, alpha=quantile),
                "coverage": mean(_coverage, fit),
            }
            for quantile, fit in zip(model.quantiles, predicted.T, strict=True)
        ]
    squared_error = partial(mean, metrics.mean_squared_error)
    centre = ranks.tally(weights @ actual) / total
    residual, variance = squared_error(predicted), squared_error(np.full(len(rows), centre))
    return [
        {
            "r2": 1 - residual / variance if variance else float(not residual),
            "rmse": math.sqrt(residual),
            "mae": mean(metrics.mean_absolute_error, predicted),
        }
    ]


def _coverage(actual: Floats, fit: Floats, sample_weight: Floats) -> float:
    return float(np.average(actual <= fit, weights=sample_weight))
