"""The best constant prediction, whose loss and slope set a problem's scales."""

from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._losses.protocol import Loss
from surestep.linear_model._kernels import rowwise
from surestep.linear_model._problem.columns import Columns

# A mean shift this small beside the shifts themselves is rounding error in their sum.
ROUNDING = 1e-11
_SAMPLE_SIZE = 2000
# A loss this many times the median is an outlier's.
_OUTLIER = 100.0


class NullModel(NamedTuple):
    """Roughly the best constant prediction, and there the typical loss and mean squared slope.

    A row's loss counts as typical up to `cap`. A gap below `noise` is rounding error.
    """

    level: float
    loss: float
    squared_slope: float
    cap: float
    noise: float

    @property
    def curvature(self) -> float:
        """The curvature of a parabola with that loss and slope."""
        return self.squared_slope / (2 * self.loss)


def sample_of(values: Array, count: int) -> Array:
    """Return this rank's part of an even sample of `count` values, enough for a quantile."""
    return values[:: count // _SAMPLE_SIZE | 1]


def lower_quantile(sample: Array, share: float) -> float:
    """Return the value at or just below a quantile. On a sample, np.quantile is mostly overhead."""
    rank = int(share * (len(sample) - 1))
    return float(np.partition(sample, rank)[rank])


def row_slopes(loss: Loss, predictions: Array, targets: Array) -> Array:
    slopes = np.empty_like(predictions)
    rowwise.slopes(loss, predictions, targets, slopes)
    return slopes


def outlier_cap(loss: Loss, sample: Array) -> float:
    """Return the loss beyond which a row is an outlier, and sets no step or tolerance."""
    if not (loss.resists_outliers and sample.any()):
        return np.inf
    return _OUTLIER * lower_quantile(sample[sample > 0], 0.5)


def capped_sum(row_losses: Array, weights: Array, cap: float) -> float:
    return float(weights @ np.minimum(row_losses, cap))


def precision(loss: Loss, rounding: float = ROUNDING) -> float:
    """Return the loss of a fit that is exact but for this rounding, over the null model's."""
    return rounding if loss.classifies or loss.resists_outliers else rounding**2


class _Spread(NamedTuple):
    """A value for each of this rank's rows, summarized over all ranks."""

    values: Array
    columns: Columns

    def mean(self) -> float:
        return (
            float(self.columns.ranks.total(self.columns.weights @ self.values))
            / self.columns.n_rows
        )

    def sample(self) -> Array:
        return self.columns.ranks.join(sample_of(self.values, self.columns.n_rows))

    def quantile(self, share: float) -> float:
        return np.quantile(self.sample(), share)


def fit_null_model(loss: Loss, targets: Array, columns: Columns, fit_intercept: bool) -> NullModel:
    """Find where to start, and the scales of the loss and its slope."""
    level = float(loss.best_constant(_Spread(targets, columns))) if fit_intercept else 0.0
    predictions, row_losses = np.full(len(targets), level), _Spread(np.empty(len(targets)), columns)
    rowwise.values(loss, predictions, targets, row_losses.values)
    cap, mean_loss = outlier_cap(loss, row_losses.sample()), row_losses.mean()
    squared_slope = _Spread(row_slopes(loss, predictions, targets) ** 2, columns).mean()
    if not np.isfinite(mean_loss):
        raise ValueError("Input y has values too large for this loss.")
    if mean_loss <= 0 or squared_slope <= 0:
        return NullModel(level, 1.0, 1.0, cap, precision(loss))
    typical = _Spread(np.minimum(row_losses.values, cap), columns).mean()
    return NullModel(level, typical, squared_slope, cap, precision(loss) * mean_loss)
