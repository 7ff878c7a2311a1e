"""An objective's kinks as one flat table: its rows' losses, its L1 penalty and its bounds."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from surestep._core import Array, Value
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._rules.arithmetic import TINY, at_most
from surestep.linear_model._kernels import smoothing
from surestep.linear_model._kernels.smoothing import KinkTable
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._null_model import lower_quantile, sample_of
from surestep.linear_model._problem.objective import ScaledProblem

# The Newton system keeps at least this share of the rows, and this many for each column.
_KEPT_SHARE, _KEPT_PER_COLUMN = 0.05, 50
_LARGEST_CUTOFF, _CAUTION = 0.03, 0.1


class Kinks:
    """The rows' kinks come first (none for a smooth loss, two for a dead zone), then the rest.

    Each has a dual: an estimate of its slope at the optimum, on a scale from -1 to 1.
    Every rank follows the coordinates' kinks, but in a sum they count on the first alone.
    """

    def __init__(self, problem: ScaledProblem, start: Candidate) -> None:
        self.n_rows, self.width = len(start.predictions), problem.design.width
        self._ranks, self._all_rows = problem.ranks, problem.n_rows
        row_groups = _row_kinks(problem)
        self.coordinates, coordinate_groups = _coordinate_kinks(problem, start)
        self.table = KinkTable(
            *map(np.concatenate, zip(*row_groups, *coordinate_groups, strict=True))
        )
        self.copies = len(row_groups)
        self.of_coordinates = slice(self.copies * self.n_rows, None)
        self._counted = (
            len(self.table.position) if problem.ranks.index == 0 else self.copies * self.n_rows
        )
        self.duals, self.slopes, self.curvatures = np.zeros((3, len(self.table.position)))
        self._cutoffs, self._largest_cutoff = np.zeros_like(self.duals), _LARGEST_CUTOFF
        if self.copies:
            self._norms = np.tile(
                problem.design.row_measures[0] * problem.weights + TINY, self.copies
            )
        middle, half_span = self.of_point(self.table.middle), self.of_point(self.table.half_span)
        self.slope_range = middle - half_span, middle + half_span

    def spread(self, predictions: Array, point: Array) -> Array:
        """Return each kink's input."""
        if self.copies == 1 and not len(self.coordinates):
            return predictions
        return np.concatenate([*[predictions] * self.copies, point[self.coordinates]])

    def of_rows(self, values: Array) -> Array:
        """Return the sum of each row's kinks' values."""
        rows = values[: self.of_coordinates.start].reshape(self.copies, self.n_rows)
        return rows[0].copy() if self.copies == 1 else rows.sum(axis=0)

    def of_point(self, values: Array) -> Array:
        """Return the sum of each coordinate's kinks' values."""
        return np.bincount(self.coordinates, values[self.of_coordinates], self.width)

    def linearize(self, inputs: Array, level: float) -> None:
        """Set the slopes and curvatures."""
        arrays = self._cutoffs, self.duals, self.slopes, self.curvatures
        smoothing.linearize(self.table, level, inputs, *arrays)

    def slope_along(self, level: float, inputs: Array, moves: Array, length: float) -> float:
        """Return this rank's part of the blurred kinks' derivative, less a constant."""
        return smoothing.slope_along(self.table, level, inputs[: self._counted], moves, length)

    def advance_duals(self, inputs: Array, moves: Array, length: float) -> Sequence[float]:
        """Step the duals. Returns the duality gap before and after, and the slopes' overshoot."""

        def advance(part: slice) -> tuple[float, float, float]:
            table = KinkTable(*(column[part] for column in self.table))
            state = self.curvatures[part], self.duals[part]
            return smoothing.advance_duals(table, inputs[part], moves[part], length, *state)

        if self._counted < len(inputs):
            advance(slice(self._counted, None))
        return self._ranks.totals(*advance(slice(self._counted)))

    def settle_far_rows(self, inputs: Array, level: float, is_jammed: bool) -> None:
        """Let the rows far from their kinks drop out of the Newton system, if many others stay.

        A long row's prediction is the least certain, so it must be the farthest, as must a heavy
        row. A jammed step may have had no row to hold some direction, so fewer drop out then.
        """
        self._largest_cutoff *= _CAUTION if is_jammed else 1.0
        share = max(_KEPT_SHARE, _KEPT_PER_COLUMN * self.width / self._all_rows)
        if share > 0.5 or not self.copies:
            return
        rows, count = slice(self.of_coordinates.start), self.copies * self._all_rows
        position, _, _, flat, softness = (sample_of(column[rows], count) for column in self.table)
        distances = np.maximum(abs(sample_of(inputs[rows], count) - position) - flat, 0.0)
        blur = level * softness
        slack = (blur / (distances + blur)) ** 2 / 2
        sample = self._ranks.join(slack * sample_of(self._norms, count))
        cutoff = lower_quantile(sample, 1 - share / self.copies)
        self._cutoffs[rows] = at_most(cutoff / self._norms, self._largest_cutoff)

    def snap(self, point: Array, prox_step: float) -> Array:
        """Put on its kink each coordinate that a prox step of this size would hold there."""
        part = self.of_coordinates
        positions = self.table.position[part]
        room = self.table.half_span[part] * (1 - abs(self.duals[part]))
        held = abs(point[self.coordinates] - positions) < prox_step * room
        point = point.copy()
        point[self.coordinates[held]] = positions[held]
        return point


def _group(position: Array, low: Value, high: Value, share: Value, flat: float = 0.0) -> KinkTable:
    """Return kinks whose blur costs each about `share` times the level."""
    half_span = abs(high - low) / 2
    return KinkTable(
        *np.broadcast_arrays(position, (low + high) / 2, half_span, flat, share / half_span / 2)
    )


def _row_kinks(problem: ScaledProblem) -> list[KinkTable]:
    loss, targets, shares = cast(PiecewiseQuadratic, problem.loss), problem.targets, problem.shares
    if not loss.has_kinks:
        return []
    unit = loss.orientation(targets) * shares
    low, high = loss.low * unit, loss.high * unit
    if loss.dead_zone == 0:
        return [_group(targets, low, high, shares, loss.softness * loss.high)]
    return [
        _group(targets - loss.dead_zone, low, 0.0, shares),
        _group(targets + loss.dead_zone, 0.0, high, shares),
    ]


def _coordinate_kinks(problem: ScaledProblem, start: Candidate) -> tuple[Array, list[KinkTable]]:
    """Return the coordinates that have kinks, and those kinks.

    A bound is a kink steeper than anything that can push against it.
    """
    loss, (l1, l2, lower, upper) = cast(PiecewiseQuadratic, problem.loss), problem.penalty
    steepest = max(-loss.low, loss.high) if loss.has_kinks else problem.null.squared_slope**0.5
    if not loss.has_kinks and np.isfinite([lower, upper]).any():
        steepest = max(steepest, problem.root_mean_square(problem.slopes(start.predictions)))
    wall = 2 * (steepest + l1 + l2 * abs(problem.penalty.within_bounds(np.zeros_like(l1))))
    sparse, floored, capped = map(np.flatnonzero, (l1 > 0, lower > -np.inf, upper < np.inf))
    share = 1 / len(l1)
    return np.concatenate([sparse, floored, capped]), [
        _group(np.zeros(len(sparse)), -l1[sparse], l1[sparse], share),
        _group(lower[floored], -wall[floored], 0.0, share),
        _group(upper[capped], 0.0, wall[capped], share),
    ]
