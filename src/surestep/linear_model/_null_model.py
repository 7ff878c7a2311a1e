"""The best constant prediction, whose loss and slope set a problem's scales."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surestep._core import Array, Ranks
from surestep._losses.protocol import Loss

# A mean shift this small beside the shifts themselves is rounding error in their sum.
ROUNDING = 1e-11
# Any rounding is large beside an exact fit's errors. So a model counts as exact if its errors are
# this share of the null model's, which leaves half of the digits to columns far from zero.
_EXACT = 1e-8
_SAMPLE_SIZE, _CACHED_ROWS = 2000, 8192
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

    def is_exact(self, loss: Loss, objective: float) -> bool:
        return objective <= precision(loss, _EXACT) * self.loss


def in_cache(formula: Callable[..., Array], *arguments: Array) -> Array:
    """Apply a formula to every row, without temporary arrays as long as the table."""
    result = np.empty(len(arguments[0]))
    for first in range(0, len(result), _CACHED_ROWS):
        part = slice(first, first + _CACHED_ROWS)
        result[part] = formula(*(each[part] for each in arguments))
    return result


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


class Outcomes(NamedTuple):
    """This rank's rows. A value for each of them is summarized over all ranks."""

    targets: Array
    offsets: Array
    weights: Array
    """They have a mean of one."""
    n_rows: int
    ranks: Ranks

    def mean(self, values: Array) -> float:
        return float(self.ranks.total(self.weights @ values)) / self.n_rows

    def largest(self, values: Array) -> float:
        return max(self.ranks.gather(float(values.max(initial=-np.inf))))

    def sample(self, values: Array) -> Array:
        return self.ranks.join(sample_of(values, self.n_rows))

    def quantile(self, values: Array, share: float) -> float:
        return np.quantile(self.sample(values), share)


def fit_null_model(loss: Loss, rows: Outcomes, fit_intercept: bool) -> NullModel:
    """Find where to start, and the scales of the loss and its slope."""
    level = float(loss.best_constant(rows)) if fit_intercept else 0.0
    at_level = rows.offsets + level, rows.targets
    with np.errstate(over="ignore", invalid="ignore"):
        row_losses = in_cache(loss.value, *at_level)
        mean_loss = rows.mean(row_losses)
        squared_slope = rows.mean(in_cache(loss.slope, *at_level) ** 2)
    if not np.isfinite(mean_loss + squared_slope):
        raise ValueError("Input y, or the offset, has values too large for this loss.")
    cap = outlier_cap(loss, rows.sample(row_losses))
    # A log link fits a constant target only to within rounding, which then sets no scale.
    unit = rows.mean(in_cache(loss.curvature, *at_level)) if loss.log_link else 1.0
    if mean_loss <= loss.log_link * precision(loss) * unit or squared_slope <= 0:
        return NullModel(level, unit, unit**2, cap, precision(loss) * unit)
    typical = rows.mean(np.minimum(row_losses, cap))
    return NullModel(level, typical, squared_slope, cap, precision(loss) * mean_loss)
