"""The best constant prediction, whose loss and slope set a problem's scales."""

from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._losses.protocol import Loss
from surestep.linear_model._kernels.rowwise import each_row
from surestep.linear_model._problem.columns import Columns
from surestep.linear_model._problem.posed import Problem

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


def outlier_cap(loss: Loss, sample: Array) -> float:
    """Return the loss beyond which a row is an outlier, and sets no step or tolerance."""
    if not (loss.resists_outliers and sample.any()):
        return np.inf
    return _OUTLIER * lower_quantile(sample[sample > 0], 0.5)


def precision(loss: Loss, rounding: float = ROUNDING) -> float:
    """Return the loss of a fit that is exact but for this rounding, over the null model's."""
    return rounding if loss.classifies or loss.resists_outliers else rounding**2


class _Rows(NamedTuple):
    """This rank's rows. A value for each of them is summarized over all ranks."""

    targets: Array
    offsets: Array
    columns: Columns

    def mean(self, values: Array) -> float:
        return float(self.columns.ranks.total(self.columns.weights @ values)) / self.columns.n_rows

    def largest(self, values: Array) -> float:
        return max(self.columns.ranks.gather(float(values.max(initial=-np.inf))))

    def sample(self, values: Array) -> Array:
        return self.columns.ranks.join(sample_of(values, self.columns.n_rows))

    def quantile(self, values: Array, share: float) -> float:
        return np.quantile(self.sample(values), share)


def fit_null_model(posed: Problem) -> NullModel:
    """Find where to start, and the scales of the loss and its slope."""
    loss, rows = posed.objective.loss, _Rows(posed.targets, posed.baseline, posed.columns)
    level = float(loss.best_constant(rows)) if posed.fit_intercept else 0.0
    at_level = loss, posed.baseline + level, posed.targets
    row_losses = each_row("value", *at_level)
    with np.errstate(over="ignore"):
        mean_loss = rows.mean(row_losses)
        squared_slope = rows.mean(each_row("slope", *at_level) ** 2)
    if not np.isfinite(mean_loss + squared_slope):
        raise ValueError("Input y, or the offset, has values too large for this loss.")
    cap = outlier_cap(loss, rows.sample(row_losses))
    # A log link fits a constant target only to within rounding, which then sets no scale.
    unit = rows.mean(each_row("curvature", *at_level)) if loss.log_link else 1.0
    if mean_loss <= loss.log_link * precision(loss) * unit or squared_slope <= 0:
        return NullModel(level, unit, unit**2, cap, precision(loss) * unit)
    typical = rows.mean(np.minimum(row_losses, cap))
    return NullModel(level, typical, squared_slope, cap, precision(loss) * mean_loss)
