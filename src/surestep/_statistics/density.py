"""The curvature that a loss with kinks has on average, which is a density of the residuals."""

import numpy as np
from scipy import linalg, stats

from surestep._core import Floats
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._statistics.basis import Basis

_ROWS_TO_TRUST = 10
_MOST_OF_A_TAIL = 0.8
_TIED = 1e-4
_LEAST_SCALE, _TYPICAL = 0.2, 0.95


class TiedError(Exception):
    """So many residuals are equal that they have no density."""


def mean_curvatures(loss: PiecewiseQuadratic, residuals: Floats, basis: Basis) -> Floats:
    """Powell's estimate: how much each row's slope changes over a window of predictions.

    The window holds Hall and Sheather's share of the rows, and widens with a row's own scale.
    Where it has few rows for each term, the estimate leans on that scale alone.
    """
    ranks, quantile = basis.ranks, loss.low / (loss.low - loss.high)
    count = ranks.tally(len(residuals))
    reach = _bandwidth(quantile, count)
    if loss.softness:
        is_on_parabola = np.abs(residuals) < loss.high * loss.softness
        if ranks.tally(is_on_parabola.sum()) > 2 * reach * count:
            return is_on_parabola / loss.softness

    scales = _scales(residuals, basis)
    standardized = ranks.join(residuals / scales)
    # Each term but the first draws a row onto the fit, and those say nothing of the density.
    drawn = max(basis.rank - 2, 0)
    through = np.partition(np.abs(standardized), drawn)[drawn]
    is_free = np.abs(residuals / scales) > through
    free = standardized[np.abs(standardized) > through]
    if len(free) < 2:
        raise TiedError
    centre = np.clip(np.mean(free < 0), reach, 1 - reach)
    low, high = np.quantile(free, [centre - reach, centre + reach])
    if high - low < _TIED:
        raise TiedError
    rise = loss.slope(high * scales, residuals) - loss.slope(low * scales, residuals)
    typical = ranks.tally(rise[is_free].sum()) / len(free)
    trust = 1 / (1 + (_ROWS_TO_TRUST * basis.rank / (2 * reach * count)) ** 2)
    # A window's mean density is below that at its centre: by this much, for normal residuals.
    left, middle, right = stats.norm.ppf([quantile - reach, quantile, quantile + reach])
    peak = stats.norm.pdf(middle) * (right - left) / (2 * reach)
    return peak * (typical + trust * is_free * (rise - typical)) / ((high - low) * scales)


def _bandwidth(quantile: float, count: int) -> float:
    """Hall and Sheather (1988), for 95% intervals."""
    x = stats.norm.ppf(quantile)
    shape = 1.5 * stats.norm.pdf(x) ** 2 / (2 * x**2 + 1)
    reach = (stats.norm.ppf(0.975) ** 2 * shape / count) ** (1 / 3)
    return min(reach, _MOST_OF_A_TAIL * min(quantile, 1 - quantile))


def _scales(residuals: Floats, basis: Basis) -> Floats:
    """A linear fit to the residuals' sizes, in which the largest count no more than the rest."""
    everyone = np.abs(basis.ranks.join(residuals))
    cap = np.quantile(everyone, _TYPICAL)
    if not (mean := np.minimum(everyone, cap).mean()):
        raise TiedError
    deviations = np.minimum(np.abs(residuals), cap) - mean
    sums = basis.sums(deviations)
    coefficients = linalg.cho_solve(basis.cholesky, sums)
    # James and Stein's shrinkage, since a fit of many terms to equal scales is all noise.
    noise = basis.rank * np.minimum(everyone, cap).var()
    signal = max(1 - noise / max(sums @ coefficients, 1e-300), 0.0)
    return np.maximum(mean + signal * basis.times(coefficients), _LEAST_SCALE * mean)
