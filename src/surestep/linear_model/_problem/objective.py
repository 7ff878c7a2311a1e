"""What is minimized: as the user posed it, and in scaled coordinates."""

from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._losses.protocol import Loss
from surestep._rules.arithmetic import clamp
from surestep._rules.shrinkage import elastic_net
from surestep.linear_model._kernels import rowwise
from surestep.linear_model._kernels.shifted import Penalty, Scaling, Terms
from surestep.linear_model._problem.columns import Columns
from surestep.linear_model._problem.design import Design
from surestep.linear_model._problem.null_model import NullModel, capped_sum, precision, row_slopes

# A penalty with less than this share of the loss's curvature lets a point go a million times
# further than the loss alone would. On such a way, ordinary rounding errors add up to a gap.
_FIRM = 1e-12


class Objective(NamedTuple):
    """A loss and a penalty, on the columns as given."""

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


class Problem(NamedTuple):
    """One fit as the user posed it."""

    columns: Columns
    objective: Objective
    targets: Array
    fit_intercept: bool


class Candidate(NamedTuple):
    """A feasible point, its predictions and its objective, with and without outliers' excess."""

    point: Array
    predictions: Array
    objective: float
    typical_objective: float


class ScaledProblem:
    """Minimize sum(shares * loss(Z point, targets)) + penalty(point).

    Each rank holds its own rows and a copy of the point. Every figure that decides a branch comes
    from a total over the ranks, so that all of them take the same one.
    """

    def __init__(self, posed: Problem, scaling: Scaling, null: NullModel) -> None:
        columns, objective, targets, _ = posed
        weights = columns.weights
        self.design = design = Design(columns, scaling)
        self.ranks, self.n_rows = columns.ranks, columns.n_rows
        self.loss, self.targets, self.weights, self.null = objective.loss, targets, weights, null
        self.nonzeros = float(columns.moments.nonzeros.sum())
        self.shares = weights / self.n_rows
        self.negligible = precision(self.loss) * null.loss
        self.penalty = objective.scaled_penalty(design.scaling)
        self.terms = Terms(design.rows, scaling, self.loss, self.penalty)
        self.least_penalty = self.penalty_at(self.within_bounds(np.zeros(design.width)))
        l1, l2, lower, upper = self.penalty
        # Only shifts that cancel exactly along these coordinates give a lower bound.
        self.unpenalized = ((l1 == 0) & (l2 == 0) & np.isinf(upper - lower))[:-1]
        # How hard the penalty holds each coordinate, beside the loss's curvature.
        self.hold = l1**2 / null.squared_slope + l2 / null.curvature
        self.is_firm = bool((self.hold[:-1] > _FIRM).all())

    def within_bounds(self, point: Array) -> Array:
        return clamp(point, self.penalty.lower, self.penalty.upper)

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
