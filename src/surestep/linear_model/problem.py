"""One objective in scaled coordinates: its value, and lower bounds on it from the shifts."""

from typing import NamedTuple

import numpy as np

from surestep.linear_model.design import Columns, Design
from surestep.linear_model.kernels import rowwise
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.kernels.shifted import Penalty, Scaling
from surestep.losses import Loss
from surestep.rules.arithmetic import TINY, clamp, soft_threshold
from surestep.rules.shrinkage import elastic_net

# A mean shift this small beside the shifts themselves is rounding error in their sum.
ROUNDING = 1e-11
_SAMPLE_SIZE = 2000
# A loss this many times the median is an outlier's.
_OUTLIER = 100.0


class Objective(NamedTuple):
    """What the user asked to minimize, on the columns as given."""

    loss: Loss
    l1: float
    l2: float
    lower: Array
    upper: Array

    def scaled_penalty(self, scaling: Scaling) -> Penalty:
        """Return the same penalty in scaled coordinates, with a free intercept appended."""
        factor = scaling.factor
        return Penalty(
            np.append(self.l1 * factor, 0.0),
            np.append(self.l2 * factor**2, 0.0),
            np.append(self.lower / factor, -np.inf),
            np.append(self.upper / factor, np.inf),
        )


class Candidate(NamedTuple):
    """A feasible point, its predictions and its objective, with and without outliers' excess."""

    point: Array
    predictions: Array
    objective: float
    typical_objective: float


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


def row_slopes(loss: Loss, predictions: Array, targets: Array) -> Array:
    slopes = np.empty_like(predictions)
    rowwise.slopes(loss, predictions, targets, slopes)
    return slopes


def outlier_cap(loss: Loss, sample: Array) -> float:
    """Return the loss beyond which a row is an outlier, and sets no step or tolerance."""
    if loss.margin or np.isinf(loss.high) or not sample.any():
        return np.inf
    return _OUTLIER * float(np.quantile(sample[sample > 0], 0.5, method="lower"))


def capped_sum(row_losses: Array, weights: Array, cap: float) -> float:
    return float(weights @ np.minimum(row_losses, cap))


def precision(loss: Loss) -> float:
    """Return an exact fit's rounding error, over the null model's loss."""
    return ROUNDING**2 if np.isinf(loss.high) else ROUNDING


def fit_null_model(loss: Loss, targets: Array, columns: Columns, fit_intercept: bool) -> NullModel:
    """Find where to start, and the scales of the loss and its slope."""
    weights, ranks, n_rows = columns.weights, columns.ranks, columns.n_rows

    def mean(values: Array) -> float:
        return float(ranks.total(weights @ values)) / n_rows

    def sample(values: Array) -> Array:
        return ranks.join(sample_of(values, n_rows))

    level = 0.0
    if fit_intercept and loss.logistic:
        positive = clamp(mean(targets > 0), 1e-6, 1 - 1e-6)
        level = np.log(positive / (1 - positive))
    elif fit_intercept and (loss.margin or np.isinf(loss.high)):
        level = mean(targets)
    elif fit_intercept:
        level = np.quantile(sample(targets), loss.low / (loss.low - loss.high))
    predictions, row_losses = np.full(len(targets), level), np.empty(len(targets))
    rowwise.values(loss, predictions, targets, row_losses)
    slopes = row_slopes(loss, predictions, targets)
    cap, mean_loss = outlier_cap(loss, sample(row_losses)), mean(row_losses)
    squared_slope = mean(slopes**2)
    if not np.isfinite(mean_loss):
        raise ValueError("Input y has values too large for this loss.")
    if mean_loss <= 0 or squared_slope <= 0:
        return NullModel(float(level), 1.0, 1.0, cap, precision(loss))
    typical = ranks.total(capped_sum(row_losses, weights, cap)) / n_rows
    return NullModel(float(level), typical, squared_slope, cap, precision(loss) * mean_loss)


class Problem:
    """Minimize sum(shares * loss(Z point, targets)) + penalty(point).

    Each rank holds its own rows and a copy of the point. Every figure that decides a branch comes
    from a total over the ranks, so that all of them take the same one.
    """

    def __init__(
        self,
        columns: Columns,
        scaling: Scaling,
        objective: Objective,
        targets: Array,
        null: NullModel,
    ) -> None:
        weights = columns.weights
        self.design = design = Design(columns, scaling)
        self.ranks, self.n_rows = columns.ranks, columns.n_rows
        self.loss, self.targets, self.weights, self.null = objective.loss, targets, weights, null
        self.nonzeros = float(columns.moments.nonzeros.sum())
        self.shares = weights / self.n_rows
        self.negligible = precision(self.loss) * null.loss
        self.penalty = objective.scaled_penalty(design.scaling)
        l1, l2, lower, upper = self.penalty
        self._least_penalty = self.penalty_at(self.within_bounds(np.zeros(design.width)))
        self._open_above = (l2 == 0) & np.isinf(upper)
        self._open_below = (l2 == 0) & np.isinf(lower)
        # Only shifts that cancel exactly along these coordinates give a lower bound.
        self.unpenalized = ((self._open_above | self._open_below) & (l1 == 0))[:-1]

    def within_bounds(self, point: Array) -> Array:
        return clamp(point, self.penalty.lower, self.penalty.upper)

    def root_mean_square(self, values: Array) -> float:
        return float(np.sqrt(self.ranks.total(self.shares @ values**2)))

    def slopes(self, predictions: Array) -> Array:
        return row_slopes(self.loss, predictions, self.targets)

    def penalty_at(self, point: Array) -> float:
        """Return the penalty of a point within the bounds."""
        return float(elastic_net(point, self.penalty.l1, self.penalty.l2).sum())

    def evaluate(self, point: Array, predictions: Array | None = None) -> Candidate:
        """Return the objective at a point within the bounds."""
        predictions = self.design.predict(point) if predictions is None else predictions
        row_losses = np.empty_like(predictions)
        rowwise.values(self.loss, predictions, self.targets, row_losses)
        loss, capped, penalty = self.ranks.totals(
            float(self.shares @ row_losses),
            capped_sum(row_losses, self.weights, self.null.cap),
            self.ranks.once(self.penalty_at(point)),
        )
        return Candidate(point.copy(), predictions, loss + penalty, capped / self.n_rows + penalty)

    def lower_bound(self, near: Candidate, shifts: Array) -> float:
        """Return a value that no point's objective is below: the dual's, at the repaired shifts.

        Each shift is the slope of a tangent to its row's loss. The tangents' mean plus the penalty
        is below the objective everywhere, and can be minimized one coordinate at a time. Measuring
        it from a point `near` the optimum avoids cancellation.
        """
        shifts = self._balanced(shifts)
        tilt = self.design.pull_back(self.shares * shifts)
        rounding = (ROUNDING + self.design.rounding) * self.root_mean_square(shifts)
        tilt = soft_threshold(tilt, rounding)
        tilt[-1] = 0.0

        # The tangents must not fall faster than the L1 penalty rises on the way to infinity.
        l1, l2, lower, upper = self.penalty
        steep = np.where(tilt < 0, self._open_above, self._open_below) & (abs(tilt) > l1)
        if steep.any():
            flattening = np.min(l1[steep] / abs(tilt[steep]))
            if flattening == 0:
                return self._least_penalty
            shifts, tilt = flattening * shifts, flattening * tilt

        pull = np.where(steep, 0.0, soft_threshold(-tilt, l1))
        lowest = clamp(pull / np.where(l2 > 0, l2, TINY**4), lower, upper)
        heights = np.empty_like(shifts)
        rowwise.minorants(self.loss, near.predictions, self.targets, shifts, heights)
        once = self.ranks.once
        height, descent, penalty = self.ranks.totals(
            self.shares @ heights, once(tilt @ (lowest - near.point)), once(self.penalty_at(lowest))
        )
        return max(self._least_penalty, float(height + descent + penalty))

    def _balanced(self, shifts: Array) -> Array:
        """Shrink the shifts of the heavier sign until all cancel, as a free intercept requires."""
        if not self.design.scaling.intercept_factor:
            return shifts
        rising = np.maximum(shifts, 0.0)
        falling = shifts - rising
        up, down = self.ranks.totals(self.shares @ rising, -(self.shares @ falling))
        if up > down:
            return rising * (down / up) + falling
        return rising + falling * (up / down) if down > up else shifts
