"""How well a model does on some rows, each kind of model by its own loss."""

import math

import numpy as np
from sklearn import metrics

from surestep._core import Array, Floats
from surestep._encoding.dataset import EncodedRows
from surestep._io.model_file import Scores, TableModel
from surestep._losses import make_loss
from surestep._statistics.estimation import linear_predictions
from surestep._statistics.predictions import class_scores, log_chances, responses


def score(model: TableModel, rows: EncodedRows) -> list[Scores]:
    """One set of scores for the model, or one for each of its quantiles, on all ranks' rows."""
    linear = linear_predictions(model.estimates, rows)
    with np.errstate(all="ignore"):
        if model.classes:
            found = [_of_classes(model, linear, rows)]
        elif model.quantiles:
            fits = zip(model.quantiles, responses(model, linear).T, strict=True)
            found = [_of_quantile(quantile, fit, rows) for quantile, fit in fits]
        else:
            found = [_of_numbers(model, linear, rows)]
    return [{k: float(v) if math.isfinite(v) else None for k, v in each.items()} for each in found]


def _mean(values: Array, rows: EncodedRows) -> float:
    weights = rows.row_weights
    return rows.ranks.tally(weights @ values) / rows.ranks.tally(weights.sum())


def _explained(left: float, whole: float) -> float:
    return 1 - left / whole if whole else float(not left)


def _of_classes(model: TableModel, linear: Floats, rows: EncodedRows) -> dict[str, float]:
    actual, ranks = rows.target.astype(int), rows.ranks
    scores = {"accuracy": _mean(class_scores(linear).argmax(axis=1) == actual, rows)}
    if (logarithms := log_chances(model, linear)) is not None:
        scores["log_loss"] = -_mean(logarithms[np.arange(len(rows)), actual], rows)
    if len(model.fits) == 1 and len(np.unique(ranks.join(np.unique(actual)))) == 2:
        # It is no mean over rows: it takes them all, in order of margin.
        actual, margins, weights = map(ranks.join, (actual, linear[:, 0], rows.row_weights))
        scores["roc_auc"] = metrics.roc_auc_score(actual, margins, sample_weight=weights)
    return scores


def _of_quantile(quantile: float, fit: Floats, rows: EncodedRows) -> dict[str, float]:
    """Koenker and Machado's pseudo-R^2 is the share of the best constant's loss that is gone."""
    loss, offset = (
        make_loss("quantile", quantile=quantile),
        0 if rows.offset is None else rows.offset,
    )
    values, weights = map(rows.ranks.join, (rows.target - offset, rows.row_weights))
    shares = None if rows.weights is None else weights  # Without them there is no need to sort.
    constant = np.quantile(values, quantile, method="inverted_cdf", weights=shares)
    pinball, plain = (
        _mean(loss.value(each, rows.target), rows) for each in (fit, constant + offset)
    )
    return {
        "pinball_loss": pinball,
        "coverage": _mean(rows.target <= fit, rows),
        "pseudo_r2": _explained(pinball, plain),
    }


def _of_numbers(model: TableModel, linear: Floats, rows: EncodedRows) -> dict[str, float]:
    actual, fit, [loss] = rows.target, responses(model, linear)[:, 0], model.losses
    squared, variance = (_mean((actual - each) ** 2, rows) for each in (fit, _mean(actual, rows)))
    scores = {
        "r2": _explained(squared, variance),
        "rmse": math.sqrt(squared),
        "mae": _mean(np.abs(actual - fit), rows),
    }
    if loss.log_link:
        scores = {"deviance": 2 * _mean(loss.value(linear[:, 0], actual), rows), **scores}
    if model.loss == "absolute_error":
        scores["pseudo_r2"] = _of_quantile(0.5, fit, rows)["pseudo_r2"]
    return scores
