"""How well a model does on rows that it was not fitted to."""

import numpy as np
from sklearn import metrics

from surestep.linear_model import LinearClassifier
from surestep.tables.choices import Loss
from surestep.tables.errors import InputError
from surestep.tables.model import Model
from surestep.tables.problem import Rows


def score(model: Model, rows: Rows) -> list[dict[str, float]]:
    """One set of scores for the model, or one for each of its quantiles."""
    estimator, actual, weighted = model.estimator(), rows.target, {"sample_weight": rows.weights}
    if rows.weights is not None and not rows.weights.any():
        raise InputError("every held-out row has the weight 0; raise --holdout or change --seed")
    predicted = estimator.predict(rows.matrix)

    if isinstance(estimator, LinearClassifier):
        scores = {"accuracy": metrics.accuracy_score(actual, predicted, **weighted)}
        if model.loss is Loss.LOG_LOSS:
            chances = estimator.predict_proba(rows.matrix)
            scores["log_loss"] = metrics.log_loss(
                actual, chances, labels=estimator.classes_, **weighted
            )
        if len(estimator.classes_) == len(np.unique(actual)) == 2:
            margins = estimator.decision_function(rows.matrix)
            scores["roc_auc"] = metrics.roc_auc_score(actual, margins, **weighted)
        return [scores]

    if model.quantiles:
        return [
            {
                "pinball_loss": metrics.mean_pinball_loss(actual, fit, alpha=quantile, **weighted),
                "coverage": float(np.average(actual <= fit, weights=rows.weights)),
            }
            for quantile, fit in zip(model.quantiles, predicted.T, strict=True)
        ]
    return [
        {
            "r2": metrics.r2_score(actual, predicted, **weighted),
            "rmse": metrics.root_mean_squared_error(actual, predicted, **weighted),
            "mae": metrics.mean_absolute_error(actual, predicted, **weighted),
        }
    ]
