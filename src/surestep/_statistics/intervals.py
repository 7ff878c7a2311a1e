"""Prediction intervals, by conformalized quantile regression (Romano, Patterson and Candes, 2019).

A band between two fitted quantiles is moved out or in, in proportion to its width, until it holds
the right share of rows that the fit has not seen.
"""

import math

import numpy as np
from sklearn.base import clone

from surestep._core import Floats, InputError
from surestep._encoding.dataset import Dataset, EncodedRows
from surestep._io.model_file import Calibration, TableModel
from surestep._statistics.estimation import USUAL_TOL, Estimator, estimate, linear_predictions

_FOLDS, _ENOUGH_ROWS, _MOST_ROWS, _MOST_LEVELS = 10, 5_000, 50_000, 499
_PADDING = 0.25
# A lump of rows on the band's edge, such as zeros, must not fall out by a solver's last digits.
_SLACK = 1e-3
_LUMP = 0.01


class Interval:
    """The fitted band that is nearest to a level, with its margins for that level."""

    def __init__(self, model: TableModel, level: float) -> None:
        quantiles = sorted(model.quantiles or ())
        if not 0 < level < 1:
            raise InputError("an interval's level must be between 0 and 1, such as 0.9")
        if not model.calibrations:
            again = " again with this release" if len(quantiles) > 1 else ""
            raise InputError(
                f"an interval needs several quantiles; fit{again} with --quantile 0.05,0.95"
            )
        band = min(model.calibrations, key=lambda each: abs(each.upper - each.lower - level))
        count = len(band.margins)
        if (place := math.ceil(round(level * (count + 1), 9))) > count:
            raise InputError(f"this model is calibrated up to the level {count}/{count + 1}")
        self._ends = [quantiles.index(each) for each in (band.lower, band.upper)]
        self._padding, self._margins = band.padding, band.margins[max(place - 1, 0)]

    def around(self, predictions: Floats) -> Floats:
        lower, upper = np.sort(predictions, axis=1)[:, self._ends].T
        below, above = np.outer(self._margins, upper - lower + self._padding)
        return np.sort(np.c_[lower - below, upper + above], axis=1)


def calibrate(estimator: Estimator, dataset: Dataset, estimates: Floats) -> list[Calibration]:
    """One for each band, from the outermost inwards."""
    if (rows := dataset.held_out) is not None:
        predictions, actual = linear_predictions(estimates, rows), rows.target
    else:
        predictions, actual = _cross_fitted(estimator, dataset.training)
    table = dataset.training.ranks.join(np.c_[np.sort(predictions, axis=1), actual])
    *fits, actual = np.random.default_rng(0).permutation(table)[:_MOST_ROWS].T
    quantiles, calibrations = np.sort(estimator.quantile).tolist(), []
    for k in range(len(quantiles) // 2):
        lower, upper = fits[k], fits[-1 - k]
        padding = _PADDING * float(np.median(upper - lower) + _SLACK * np.std(actual) or 1.0)
        excesses = np.array([lower - actual, actual - upper]) / (upper - lower + padding)
        ends = {"lower": quantiles[k], "upper": quantiles[-1 - k]}
        calibrations.append(Calibration(**ends, padding=padding, margins=_margins(*excesses)))
    return calibrations


def _margins(below: Floats, above: Floats) -> list[tuple[float, float]]:
    """The kth of m pairs holds a new row with a chance of k / (m + 1)."""
    excesses, levels = np.sort(np.maximum(below, above)), min(len(below), _MOST_LEVELS)
    margins = []
    for k in range(1, levels + 1):
        place = math.ceil(k * (len(excesses) + 1) / (levels + 1)) - 1
        low = high = float(excesses[place]) + _SLACK
        # A lump on one edge is all in or all out, so the other edge gives back the surplus.
        if np.searchsorted(excesses, low) - place > max(_LUMP * len(excesses), 5):
            high = float(np.partition(above[below <= low], place)[place]) + _SLACK
            low = float(np.partition(below[above <= high], place)[place]) + _SLACK
        margins.append((low, high))
    return margins


def _cross_fitted(estimator: Estimator, rows: EncodedRows) -> tuple[Floats, Floats]:
    """Predictions by fits that did not see the row. A long table needs only its first folds."""
    start, count = rows.ranks.span(len(rows))
    rng, twin = np.random.default_rng(estimator.random_state), clone(estimator)
    twin.set_params(tol=max(USUAL_TOL, estimator.tol or 0))
    folds = rng.permutation(count)[start : start + len(rows)] % _FOLDS
    predictions, actual = [], []
    for fold in range(min(_FOLDS, count, math.ceil(_FOLDS * _ENOUGH_ROWS / count))):
        unseen = rows.take(folds == fold)
        predictions.append(linear_predictions(estimate(twin, rows.take(folds != fold)), unseen))
        actual.append(unseen.target)
    return np.concatenate(predictions), np.concatenate(actual)
