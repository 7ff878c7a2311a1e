"""What the solvers minimize: as the user posed it, and in scaled coordinates."""

import copy
from typing import NamedTuple, Self

import numpy as np

from surestep._core import Array
from surestep._passes import Rows
from surestep._rules.arithmetic import TINY
from surestep.linear_model._kernels.rowwise import each_row
from surestep.linear_model._kernels.shifted import Terms
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._null_model import NullModel, Outcomes, fit_null_model, precision
from surestep.linear_model._penalty import Penalty
from surestep.linear_model._plan import Objective, Plan
from surestep.linear_model._problem.columns import Columns
from surestep.linear_model._problem.design import Design

# A penalty with less than this share of the loss's curvature lets a point go a million times
# further than the loss alone would. On such a way, ordinary rounding errors add up to a gap.
_FIRM = 1e-12
# A working set has this many idle coordinates, and this share of the others more.
_FEWEST_IDLE, _IDLE_SHARE = 100, 0.5


class Problem(NamedTuple):
    """One fit. `baseline` is the user's offset: what each row's prediction starts from."""

    columns: Columns
    objective: Objective
    targets: Array
    fit_intercept: bool
    baseline: Array

    def null_model(self) -> NullModel:
        columns = self.columns
        rows = Outcomes(self.targets, self.baseline, columns.weights, columns.n_rows, columns.ranks)
        return fit_null_model(self.objective.loss, rows, self.fit_intercept)


def pose(rows: Rows, columns: Columns, plan: Plan, fit: int) -> Problem:
    targets, baseline = plan.targets(rows, fit)
    return Problem(columns, plan.objectives[fit], targets, plan.fit_intercept, baseline)


class ScaledProblem:
    """Minimize sum(shares * loss(baseline + Z point, targets)) + penalty(point).

    Each rank holds its own rows and a copy of the point. Every figure that decides a branch comes
    from a total over the ranks, so that all of them take the same one.
    """

    def __init__(self, posed: Problem, design: Design, penalty: Penalty, null: NullModel) -> None:
        columns, objective, self.targets, _, self.baseline = posed
        self.design, self.loss, self.null = design, objective.loss, null
        self.ranks, self.n_rows, self.weights = columns.ranks, columns.n_rows, columns.weights
        self.nonzeros = float(columns.moments.nonzeros.sum())
        self.shares = self.weights / self.n_rows
        self.negligible = precision(self.loss) * null.loss
        self._set_penalty(penalty)

    def under(self, penalty: Penalty) -> Self:
        """Return the same rows and loss under another penalty."""
        problem = copy.copy(self)
        problem._set_penalty(penalty)
        return problem

    def part(self, coordinates: Array) -> Self:
        """Return the problem in which all other coordinates are zero."""
        problem = copy.copy(self)
        problem.design = self.design.part(coordinates)
        problem._set_penalty(self.penalty.part(coordinates))
        return problem

    def working_set(self, is_kept: Array, gradient: Array) -> Array:
        """Return the kept and the unpenalized coordinates, and some that are pulled hardest."""
        l1, _, lower, upper = self.penalty
        is_kept = is_kept | (l1 == 0)
        size = _FEWEST_IDLE + int((1 + _IDLE_SHARE) * np.count_nonzero(is_kept))
        if size >= len(l1):
            return np.arange(len(l1))
        pull = np.maximum(gradient * (lower < 0), -gradient * (upper > 0))
        pull /= np.maximum(l1, TINY**4)
        pull[is_kept] = np.inf
        return self.ranks.first(np.sort(np.argpartition(-pull, size)[:size])).astype(np.intp)

    def _set_penalty(self, penalty: Penalty) -> None:
        self.penalty, design, null = penalty, self.design, self.null
        self.terms = Terms(design.rows, design.scaling, self.loss, penalty)
        self.least_penalty = penalty.at(penalty.within_bounds(np.zeros(design.width)))
        l1, l2, lower, upper = penalty
        # Only shifts that cancel exactly along these coordinates give a lower bound.
        self.unpenalized = ((l1 == 0) & (l2 == 0) & np.isinf(upper - lower))[
            : design.n_coefficients
        ]
        # How hard the penalty holds each coordinate, beside the loss's curvature.
        self.hold = l1**2 / null.squared_slope + l2 / null.curvature
        self.is_firm = bool((self.hold[: design.n_coefficients] > _FIRM).all())
        # Coordinates that may stay where they are, since others can make the same moves.
        self.anchored = np.zeros(design.width, bool)

    def centred(self, point: Array) -> Array:
        """Return the one point that stands for all that predict alike by the model's symmetry."""
        return point

    def losses(self, predictions: Array) -> Array:
        return each_row("value", self.loss, predictions, self.targets)

    def slopes(self, predictions: Array) -> Array:
        return each_row("slope", self.loss, predictions, self.targets)

    def curvatures(self, predictions: Array) -> Array:
        return each_row("curvature", self.loss, predictions, self.targets)

    def tangents(self, predictions: Array, shifts: Array) -> Array:
        return each_row("tangent", self.loss, predictions, self.targets, shifts)

    def nearest_slopes(self, shifts: Array, chosen: Array | None = None) -> Array:
        return self.loss.nearest_slope(
            shifts, self.targets if chosen is None else self.targets[chosen]
        )

    def is_free(self, aims: Array, reached: Array, chosen: Array) -> Array:
        """Tell which shifts the ends of their range have not stopped."""
        return aims == reached

    def room(self, near: Candidate, shifts: Array) -> Array:
        room = self.loss.room(near.predictions, self.targets, shifts, near.objective)
        return np.broadcast_to(room, shifts.shape)

    def escapes(self) -> Array:
        return self.loss.escape(self.targets)

    def gains(self, moves: Array) -> Array:
        """Return how far each row moves in the direction in which its loss falls for ever."""
        return self.escapes() * moves

    def gain_gradient(self, chosen: Array) -> Array:
        """Return the gradient of the sum of the chosen rows' gains."""
        return self.design.transpose_times(self.escapes()[chosen], chosen)

    def two_sided(self) -> list["ScaledProblem"]:
        """Return problems of one prediction a row, such that what separates any separates this."""
        return [self]

    def root_mean_square(self, values: Array) -> float:
        return float(self.ranks.total(self.shares @ values**2)) ** 0.5

    def balanced(self, shifts: Array) -> Array:
        """Shrink the shifts of the heavier sign until all cancel, as a free intercept requires."""
        rising = np.maximum(shifts, 0.0)
        falling = shifts - rising
        up, down = self.ranks.totals(self.shares @ rising, -(self.shares @ falling))
        if up > down:
            return rising * (down / up) + falling
        return rising + falling * (up / down) if down > up else shifts

    def evaluate(self, point: Array, predictions: Array | None = None) -> Candidate:
        """Return the objective at a point within the bounds."""
        if predictions is None:
            predictions = self.design.predict(point)
            predictions += self.baseline
        row_losses = self.losses(predictions)
        loss = typical = float(self.shares @ row_losses)
        if self.null.cap < np.inf:
            typical = float(self.shares @ np.minimum(row_losses, self.null.cap, out=row_losses))
        loss, typical, penalty = self.ranks.totals(
            loss, typical, self.ranks.once(self.penalty.at(point))
        )
        return Candidate(point.copy(), predictions, loss + penalty, typical + penalty)
