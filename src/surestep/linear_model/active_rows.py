"""The rows' side of a Newton step: how their kinks are rounded, and which of them still matter.

Far from its kink a row's slope is constant. Such rows are frozen into the gradient, so that a
step costs only the rows near the fit.
"""

import numpy as np

from surestep import losses
from surestep.linear_model.kernels import rowwise
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.problem import Candidate, Problem, sample_of
from surestep.rules.arithmetic import TINY, clamp
from surestep.rules.averaging import blend

# The first rounding covers this share of the rows, and at least this many for each column.
_BAND_SHARE, _BAND_PER_COLUMN = 0.04, 10
# Anchors start halfway to the middle of the slopes' range, which puts enough rows in the band.
# That pull fades faster than the reach, because tied rows need the plain method of multipliers.
_FIRST_CENTRING, _CENTRING_DECAY, _REACH_DECAY = 0.5, 0.2, 0.35
# Freezing keeps this share of the rows, this many for each column, and this many times the band.
_KEPT_SHARE, _KEPT_PER_COLUMN, _KEPT_PER_BAND = 0.15, 30, 3


class ActiveRows:
    """Arrays with an entry for each row that is not frozen, and the gradient of all rows."""

    def __init__(self, problem: Problem, start: Candidate, shifts: Array, norms: Array) -> None:
        self.problem, self.loss = problem, problem.loss
        self.kinked = not self.loss.logistic and bool(np.isfinite(self.loss.low))
        self._all_lengths = np.sqrt(norms) + TINY
        self._activate_all(start.predictions.copy(), np.zeros_like(shifts))
        self.gradient = np.zeros(problem.design.width)
        self._reach = self._first_reach(start.typical_objective) if self.kinked else 0.0
        self._centring = _FIRST_CENTRING
        self._anchors = self._centred(shifts)

    def _activate_all(self, predictions: Array, slopes: Array) -> None:
        problem = self.problem
        self.index, self.targets = problem.design.every_row, problem.targets
        self.shares, self._lengths = problem.shares, self._all_lengths
        self.predictions, self.slopes = predictions, slopes
        self._past_curvatures = np.zeros_like(slopes)
        self._margin = np.inf

    def _first_reach(self, typical_objective: float) -> float:
        share = clamp(_BAND_PER_COLUMN * len(self.gradient) / len(self.index), _BAND_SHARE, 0.5)
        sample = map(sample_of, (self.predictions, self.targets, self._lengths))
        distance = np.quantile(self._distances(*sample), share)
        half_range = (self.loss.high - self.loss.low) / 2
        # Many rows may sit exactly on their kinks.
        least = 0.01 * typical_objective / half_range / self._lengths.mean()
        return float(max(distance, least) / half_range / _FIRST_CENTRING)

    def _distances(self, predictions: Array, targets: Array, lengths: Array) -> Array:
        """How far the point must move for each row to reach its kink."""
        return abs(abs(predictions - targets) - self.loss.dead_zone) / lengths

    def _centred(self, shifts: Array) -> Array:
        if not self.kinked:
            return shifts
        middle = losses.orientation(self.loss, self.targets) * (self.loss.low + self.loss.high) / 2
        return blend(shifts, middle, self._centring)

    @property
    def any_frozen(self) -> bool:
        return self._margin < np.inf

    @property
    def slope_scale(self) -> float:
        """The root mean square of all rows' slopes."""
        return self._frozen_scale if self.any_frozen else self.problem.root_mean_square(self.slopes)

    def derivatives(self, moves: Array, length: float) -> tuple[Array, Array]:
        """Return the rounded losses' slopes and curvatures at predictions + length * moves."""
        slopes, curvatures = np.empty_like(moves), np.empty_like(moves)
        place = self.predictions, moves, length
        rounding = self._anchors, self._lengths, self._reach
        rowwise.clipped_slopes(self.loss, *place, self.targets, *rounding, slopes, curvatures)
        return slopes, curvatures

    def gradient_with(self, slopes: Array) -> Array:
        """Return the gradient that all rows would have if the active ones had these slopes."""
        changed = np.flatnonzero(slopes != self.slopes)
        amounts = (slopes[changed] - self.slopes[changed]) * self.shares[changed]
        return self.gradient + self.problem.design.pull_back(amounts, self.index[changed])

    def set_slopes(self, slopes: Array) -> None:
        self.gradient, self.slopes = self.gradient_with(slopes), slopes

    def with_frozen(self, slopes: Array) -> Array:
        """Return every row's slope, given the active rows'."""
        if not self.any_frozen:
            return slopes
        every = self._frozen_slopes.copy()
        every[self.index] = slopes
        return every

    def remember(self, curvatures: Array) -> Array:
        """Keep some curvature for rows that just left the band, or a step would jump it."""
        if not self.kinked:
            return curvatures
        self._past_curvatures = np.maximum(curvatures, self._past_curvatures)
        return self._past_curvatures

    def advance(self, moves: Array, slopes: Array, trusted: bool) -> None:
        """Follow a step. Remembered curvature fades faster after one that went as predicted."""
        self.predictions += moves
        self.set_slopes(slopes)
        if self.kinked:
            past = self._past_curvatures * (0.1 if trusted else 0.5)
            self._past_curvatures = past * (past * self._lengths * self._reach > 0.01)

    def tighten(self, curvatures: Array) -> None:
        """Anchor at the present slopes, and round the kinks less."""
        self._reach *= _REACH_DECAY
        self._centring *= _CENTRING_DECAY
        self._anchors = self._centred(self.slopes)
        self._past_curvatures = curvatures

    def freeze(self, curvatures: Array) -> Array | slice:
        """Freeze the distant rows if they are the majority. Returns which rows are kept."""
        if not self.kinked:
            return slice(None)
        bending = (curvatures > 0) | (self._past_curvatures > 0)
        band = np.count_nonzero(bending)
        share = max(_KEPT_PER_BAND * band, _KEPT_PER_COLUMN * len(self.gradient)) / len(bending)
        if share > 0.5:
            return slice(None)
        self._frozen_slopes = self.with_frozen(self.slopes)
        if not self.any_frozen:
            self._frozen_scale = self.problem.root_mean_square(self.slopes)
        distances = self._distances(self.predictions, self.targets, self._lengths)
        band_width = self._centring * self._reach * (self.loss.high - self.loss.low)
        margin = np.quantile(sample_of(distances), max(share, _KEPT_SHARE))
        self._margin = float(max(margin, band_width, TINY))
        kept = np.flatnonzero(bending | (distances <= self._margin))
        for name in _ROW_ARRAYS:
            setattr(self, name, getattr(self, name)[kept])
        self._predictions_when_frozen = self.predictions.copy()
        return kept

    def thaw(self, predictions: Array) -> None:
        """Make every row active, given every row's prediction."""
        index, anchors, past_curvatures = self.index, self._anchors, self._past_curvatures
        self._activate_all(predictions, self.with_frozen(self.slopes))
        self._anchors = self._centred(self.slopes)
        self._anchors[index], self._past_curvatures[index] = anchors, past_curvatures

    def longest_step(self, moves: Array) -> float:
        """Limit a step, since without the frozen rows' kinks the objective may fall for ever."""
        return 2 * self._margin / (self._travel(moves) + TINY) if self.any_frozen else np.inf

    def strayed(self) -> bool:
        """Tell whether the point has moved far enough for frozen rows to have crossed kinks."""
        if not self.any_frozen:
            return False
        return self._travel(self.predictions - self._predictions_when_frozen) > self._margin

    def _travel(self, moves: Array) -> float:
        return float(np.max(abs(moves) / self._lengths))


_ROW_ARRAYS = (
    "index",
    "targets",
    "shares",
    "predictions",
    "slopes",
    "_lengths",
    "_anchors",
    "_past_curvatures",
)
