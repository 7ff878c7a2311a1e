"""Prediction intervals, by conformalized quantile regression (Romano, Patterson and Candes, 2019).

A band between two fitted quantiles is moved out or in, in proportion to its width, until it holds
the right share of rows that the fit has not seen. Neither end moves past the middle quantile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surestep._core import Floats, InputError, Option

# A lump of rows on an end, such as zeros, must not fall out by a solver's last digits.
SLACK = 1e-3


@dataclass(frozen=True)
class Calibration:
    """How far to move the band between two quantiles, so that it holds a share of new rows."""

    lower: float
    upper: float
    padding: float
    margins: tuple[tuple[float, float], ...]
    """Down and up, in units of the band's width plus `padding`. The kth of m is for k / (m + 1)."""

    def __post_init__(self) -> None:
        numbers = [self.lower, self.upper, self.padding, *np.ravel(self.margins)]
        if not (self.margins and np.isfinite(numbers).all()):
            raise ValueError("a calibration needs 'margins', and finite numbers")


class Interval:
    """The fitted band that is nearest to a level, with its margins for that level."""

    def __init__(
        self, calibrations: Sequence[Calibration], quantiles: Sequence[float], level: float
    ) -> None:
        if not 0 < level < 1:
            raise InputError("an interval's level must be between 0 and 1, such as 0.9")
        if not calibrations:
            again = " again with this release" if len(quantiles) > 1 else ""
            raise InputError(
                f"an interval needs several quantiles, such as 0.05 and 0.95; fit{again} with ",
                Option("quantile"),
            )
        band = min(calibrations, key=lambda each: abs(each.upper - each.lower - level))
        count = len(band.margins)
        if (place := math.ceil(round(level * (count + 1), 9))) > count:
            raise InputError(f"this model is calibrated up to the level {count}/{count + 1}")
        self._ends = [sorted(quantiles).index(each) for each in (band.lower, band.upper)]
        self._padding, self._margins = band.padding, band.margins[max(place - 1, 0)]

    def around(self, predictions: Floats) -> Floats:
        """From a column for each quantile to a lower and an upper end."""
        fits = np.sort(predictions, axis=1).T
        lower, upper = fits[self._ends]
        below, above = np.outer(self._margins, widths := upper - lower + self._padding)
        highest, least = stops(fits, widths)
        ends = np.minimum(lower - below, highest), np.maximum(upper + above, least)
        return np.sort(np.column_stack(ends), axis=1)


def stops(fits: Sequence[Floats] | Floats, widths: Floats) -> tuple[Floats, Floats]:
    """The highest lower end and the least upper end. Of two middle fits, each takes the further."""
    return fits[len(fits) // 2] - SLACK * widths, fits[(len(fits) - 1) // 2] + SLACK * widths
