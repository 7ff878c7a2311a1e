"""The curvature that a loss with kinks has on average, which is a density of the residuals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, special

from surestep._core import Array, Floats
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._passes import Rows, quantiles
from surestep._passes.blocks import gram
from surestep._statistics.curvature import Fit, Kinks, predictor, smooth
from surestep._statistics.space import Space
from surestep._statistics.sums import ByRow, frequencies
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Solution

# A row's own part in the density counts half if the window holds this many rows like it.
_ROWS_TO_TRUST = 10
# A window takes at most this share of the rows on either side, and its skew is believed this far.
_MOST_OF_A_TAIL, _MOST_SKEW = 0.5, 1.5
_TIED = 1e-4
# The scale is refitted until it settles, unless each term has so many rows that it hardly matters.
_SCALE_ROUNDS, _SETTLED, _ROWS_TO_NEED_NO_SCALE = 4, 0.1, 10_000
_LEAST_SCALE, _TYPICAL = 0.2, 0.95
# Rows are banded by the logarithm of their leverage over the mean one, from this up.
_LEAST_LEVERAGE, _BANDS = 0.007, 30
_NEGLIGIBLE = 0.05
# Levels with fewer rows each, one of which is on the fit, do not tell their scales apart.
_ROWS_TO_TELL_A_SCALE = 2.5
# A row that marks a window's edge must not fall in or out by its rounding.
_SOFT_EDGE = 0.05


class TiedError(Exception):
    """So many rows lie on the fit that the others do not tell the density there."""


def level_of(loss: Any) -> float:
    return loss.low / (loss.low - loss.high)


class Residuals:
    """Of one fit: their scale in each row, and the shares of them below and on the fit."""

    def __init__(self, space: Space, loss: PiecewiseQuadratic, predicted: ByRow) -> None:
        self.space, self.loss, self.predicted = space, loss, predicted
        sizes = space.rows.map(lambda chunk: (np.abs(self.of(chunk)), chunk.frequency))
        drawn, usual, self._cap = quantiles(sizes, [space.parameters / space.count, 0.75, _TYPICAL])
        # The rows that a quantile passes through are only as near to it as the solver has come.
        nearest = 0 if loss.softness or loss.dead_zone else min(1.5 * drawn, 1e-3 * usual)
        self._tolerance = max(nearest, 1e-5 * usual, 1e-7 * self._cap)
        if not self._cap:
            raise TiedError
        self._mean, self._coefficients = 1.0, np.zeros(space.rank)
        self._stretches: list[tuple[Callable[[Rows], Array], Floats]] = []
        for _ in range(_SCALE_ROUNDS if space.count < _ROWS_TO_NEED_NO_SCALE * space.rank else 1):
            totals, sums, on_count = space.summarize(self._summary)
            self.below, self.on, self.on_parabola, mean, square = totals / space.total
            if self._refit_scale(mean, square, sums) < _SETTLED:
                break
        # Each parameter but the first draws a row onto the fit, which tells nothing of the density.
        self._drawn = min((space.parameters - 1) / max(on_count, 1), 1.0)
        self.tied = (on_count - space.parameters) / space.count

    def _refit_scale(self, mean: float, square: float, sums: Floats) -> float:
        """The scale is a linear fit to the residuals' sizes. Returns its relative change."""
        explained, gram, total = sums[0] - mean * sums[1], self.space.gram, self.space.total
        coefficients = linalg.cho_solve(linalg.cho_factor(gram), explained)
        # James and Stein's shrinkage, since a fit of many terms to equal scales is all noise.
        noise = self.space.rank * (square - mean**2) * total / self.space.worth
        coefficients *= max(1 - noise / max(explained @ coefficients, 1e-300), 0)
        change = coefficients - self._coefficients
        self._mean, self._coefficients = mean, coefficients
        return np.sqrt(change @ gram @ change / total) / mean

    def of(self, block: Rows) -> Floats:
        return block.target - self.predicted(block)

    def scales(self, block: Rows) -> Floats:
        linear = self._mean + self.space.times(block, self._coefficients)
        scales = np.maximum(linear, _LEAST_SCALE * self._mean)
        for group_of, stretches in self._stretches:
            scales *= stretches[group_of(block)]
        return scales

    def _stretch(self, group_of: Callable[[Rows], Array], size: int) -> bool:
        """Give each group its own scale, if they differ beyond doubt. Roots tame the outliers."""

        def summary(block: Rows) -> Floats:
            sizes = np.abs(self.of(block))
            counts, groups = frequencies(block) * (sizes > self._tolerance), group_of(block)
            roots = np.sqrt(sizes / self.scales(block))
            return np.array([np.bincount(groups, counts * roots**k, size) for k in range(3)])

        counts, sums, squares = self.space.summarize(summary)
        mean, seen = sums.sum() / max(counts.sum(), 1), np.count_nonzero(counts)
        if not 1 < seen < counts.sum() - 1:
            return False
        excesses, sizes = sums - mean * counts, np.maximum(counts, 1)
        noise = np.sum(squares - sums**2 / sizes) / (counts.sum() - seen)
        if np.sum(excesses**2 / sizes) <= noise * (seen + 3 * np.sqrt(2 * seen)):
            return False
        # Each group is drawn to the mean as if it had one more row, which lay there.
        self._stretches.append((group_of, (1 + excesses / (counts + 1) / mean) ** 2))
        return True

    def slopes(self, block: Rows) -> Floats:
        """The rows on the fit share the slope that balances the others'."""
        residuals, reach = self.of(block), self._tolerance
        above, below = (self.loss.slope(each, residuals) for each in (-reach, reach))
        share = np.clip((level_of(self.loss) - self.below) / self.on, 0, 1) if self.on else 0.5
        return above + share * (below - above)

    def powell(self) -> Fit:
        """Powell's estimate: how much each row's slope changes over a window of predictions.

        The window holds Hall and Sheather's share of the rows, and widens with a row's own scale.
        Where it has few rows like one, the estimate leans on that scale alone. Then the scale must
        follow the absorbed levels and the rows' leverage too, as a firm's noise does its size.
        """
        self.space = space = self.space if self.space.within else self.space.with_leverages
        level, design = level_of(self.loss), smooth(space, self.slopes, None)
        reach = min(bandwidth(level, space.worth), _MOST_OF_A_TAIL * min(level, 1 - level))
        if self.loss.softness and self.on_parabola > 2 * reach:
            return smooth(space, self.slopes, partial(self._hubers_curvatures, design))
        for k, size in enumerate(space.nuisance.n_levels):
            self._stretch(partial(space.nuisance.levels, k), size)
        fit, borrowed = self._windowed(reach)
        for _ in range(_SCALE_ROUNDS):
            if borrowed < _NEGLIGIBLE or not self._stretch(partial(_leverage_band, design), _BANDS):
                break
            if space.count < _ROWS_TO_TELL_A_SCALE * space.absorbed.parameters:
                raise TiedError
            fit, borrowed = self._windowed(reach)
        return fit

    def _hubers_curvatures(self, design: Fit, block: Rows) -> Floats:
        """A rare category may have no row on the parabola. It borrows a little of the mean."""
        trust = self._trust(design, block, self.on_parabola)[0]
        is_curved = self._is_curved(self.of(block))
        return np.where(is_curved, 1, (1 - trust) * self.on_parabola) / self.loss.softness

    def _trust(self, fit: Fit, block: Rows, width: float) -> tuple[Floats, Floats]:
        """In a window of this share, with the leverages. A row's weight may follow its target."""
        typical = self.space.total / self.space.worth
        leverages = fit.leverages(block) * typical / block.row_weights
        return np.minimum(1.01 / (1 + (_ROWS_TO_TRUST * leverages / width) ** 2), 1), leverages

    def _windowed(self, reach: float) -> tuple[Fit, float]:
        """The fit, and the greatest share of its curvature in any direction that is borrowed."""
        space, loss, level, gone = self.space, self.loss, level_of(self.loss), self._drawn * self.on
        # Rows drawn onto the fit have left one side or the other, perhaps with none to spare.
        centre = self.below + self.on / 2
        sides = np.maximum(np.array([centre, 1 - centre]) - gone / 2, 0)
        reaches = np.minimum(reach, _MOST_OF_A_TAIL * sides / (1 - gone)) * [-1, 1]
        shares = centre + reaches * (1 - gone) + np.array([-gone, gone]) / 2.001  # Not past them.
        standardized = self.space.rows.map(lambda c: (self.of(c) / self.scales(c), c.weights))
        low, high = quantiles(standardized, shares)
        if high - low < _TIED:
            raise TiedError
        width, furthest = np.ptp(reaches) * (1 - gone), max(-low, high) + _SOFT_EDGE * (high - low)
        bend = loss.dead_zone + loss.softness * max(-loss.low, loss.high)

        def summary(block: Rows) -> tuple[Any, ...]:
            residuals, scales = self.of(block), self.scales(block)
            trust, leverages = self._trust(fit, block, width)
            # Nearly all rows of a long table are outside the window and borrow nothing.
            is_near = np.abs(residuals) <= furthest * scales + bend
            block = block.take(rows := np.flatnonzero(is_near | (trust < 1)))
            residuals, scales, trust = residuals[rows], scales[rows], trust[rows]
            edge = _SOFT_EDGE * (high - low) * scales / (loss.high - loss.low) * (not loss.softness)
            upper, lower = (
                loss.clipped_slope(end * scales, residuals, (loss.low + loss.high) / 2, edge)
                for end in (high, low)
            )
            weights, is_on = block.row_weights, np.abs(residuals) <= self._tolerance
            rises = weights * (1 - self._drawn * is_on) * (upper - lower) / (1 - gone)
            columns = fit.space.columns(block)
            own, others = (
                gram(columns[chosen := np.flatnonzero(each > 0)], each[chosen])
                for each in (trust * rises / scales, (1 - trust) * weights / scales)
            )
            squares = rises @ (rises / frequencies(block))
            return own, others, rises.sum(), squares, [leverages.max(initial=0)]

        # Effects must be partialled out under weights like the densities.
        densities = (lambda block: 1 / self.scales(block)) if self.space.within else None
        fit = smooth(self.space, self.slopes, densities)
        own, others, rise, squares, leverages = space.summarize(summary)
        # An effect that is put on one of its rows makes the residuals lopsided, but not skewed.
        peak = _peak(level, reaches, low, high, 1.0 if self.space.within else _MOST_SKEW)
        others *= rise / space.total
        borrowed = linalg.eigvalsh(others, own + others)[-1]
        kinks = Kinks(min(level, 1 - level), rise**2 / squares, max(leverages))
        if space.within:  # A row's share in the variance does not depend on its density.
            plain = space.summarize(lambda b: gram(fit.space.columns(b), b.weights))
            fit = replace(fit, weights=lambda block: block.row_weights, information=plain)
        hessian = (own + others) * peak / (high - low)
        return replace(fit, hessian=hessian, kinks=kinks, tied=self.tied), borrowed

    def hendricks_koenker(self, solution: Solution) -> Fit:
        """quantreg's `nid`: a row's density is one over its fitted quantile's rate of change."""
        level, jump = level_of(self.loss), self.loss.high - self.loss.low
        reach = bandwidth(level, self.space.worth)
        while reach > min(level, 1 - level):
            reach /= 2
        task = solution.task._replace(loss="quantile", quantiles=[level - reach, level + reach])
        pair = solve(self.space.rows, task)
        lower, upper = predictor(pair, 0), predictor(pair, 1)

        def densities(block: Rows) -> Floats:
            gaps = upper(block) - lower(block)
            return 2 * reach * jump / np.where(gaps > self._tolerance, gaps, np.inf)

        return replace(smooth(self.space, self.slopes, densities), tied=self.tied)

    def _is_curved(self, residuals: Floats) -> Any:
        return np.abs(residuals) < self.loss.high * self.loss.softness

    def _summary(self, block: Rows) -> tuple[Any, ...]:
        residuals, weights, counts = self.of(block), block.row_weights, frequencies(block)
        # The largest count no more than the rest of those with their scale.
        stretch = np.maximum(self.scales(block) / self._mean, 1) if self._coefficients.any() else 1
        sizes = np.minimum(np.abs(residuals), self._cap * stretch)
        is_on, is_below = sizes <= self._tolerance, residuals < -self._tolerance
        parts = is_below, is_on, self._is_curved(residuals), sizes, sizes**2
        totals = np.array([weights @ each for each in parts])
        sums = self.space.sums(block, np.array([weights * sizes, weights]))
        return totals, sums, counts @ is_on


def _leverage_band(design: Fit, block: Rows) -> Array:
    leverages, space = design.leverages(block) / block.row_weights, design.space
    relative = np.maximum(leverages * space.total / space.rank, _LEAST_LEVERAGE)
    return np.minimum(np.log(relative / _LEAST_LEVERAGE), _BANDS - 1).astype(int)


def bandwidth(level: float, count: float) -> float:
    """Hall and Sheather (1988), for 95% intervals."""
    x = special.ndtri(level)
    shape = 1.5 * _normal_density(x) ** 2 / (2 * x**2 + 1)
    return (special.ndtri(0.975) ** 2 * shape / count) ** (1 / 3)


def _peak(level: float, reaches: Floats, low: float, high: float, most_skew: float) -> float:
    """The density at the fit over its mean in a window, for a normal that is stretched smoothly.

    The stretch at the fit is the geometric mean of those of the window's two sides.
    """
    middle = special.ndtri(level)
    left, right = special.ndtri(level + reaches) - middle
    skew = 1.0
    if low * high < 0 and left * right < 0:
        skew = min((high - low) / (right - left) / np.sqrt(low * high / (left * right)), most_skew)
    return skew * _normal_density(middle) * (right - left) / np.ptp(reaches)


def _normal_density(x: float) -> float:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
