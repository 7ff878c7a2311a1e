"""An objective's kinks and bounds as a flat list of terms, and the map from points to them."""

import numpy as np

from surestep import losses
from surestep.linear_model.barrier import Terms
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.problem import Problem


class TermLayout:
    """The chosen rows' terms come first, then the terms of single coordinates.

    The logistic loss has no kink, and so no terms. A dead zone gives each row two.
    """

    def __init__(self, problem: Problem, chosen: Array) -> None:
        self.n_rows, self.width = len(chosen), problem.design.width
        row_groups = _row_terms(problem, chosen)
        self.copies = len(row_groups)
        l1, _, lower, upper = problem.penalty
        sparse, floored, capped = map(np.flatnonzero, (l1 > 0, lower > -np.inf, upper < np.inf))
        self.coordinates = np.concatenate([sparse, floored, capped])
        share = 1 / self.width
        self.terms = Terms.join(
            [
                *row_groups,
                Terms(0.0, -l1[sparse], l1[sparse], 0.0, share),
                Terms(lower[floored], -np.inf, 0.0, 0.0, share),
                Terms(upper[capped], 0.0, np.inf, 0.0, share),
            ]
        )
        self.of_coordinates = slice(self.copies * self.n_rows, None)

    def spread(self, predictions: Array, point: Array) -> Array:
        """Return each term's input."""
        return np.concatenate([*[predictions] * self.copies, point[self.coordinates]])

    def collect(self, values: Array) -> tuple[Array, Array]:
        """Return the sum of the terms' values for each row, and for each coordinate."""
        rows = values[: self.of_coordinates.start].reshape(self.copies, self.n_rows)
        coordinates = np.bincount(self.coordinates, values[self.of_coordinates], self.width)
        return rows[0] if self.copies == 1 else rows.sum(axis=0), coordinates


def _row_terms(problem: Problem, chosen: Array) -> list[Terms]:
    loss, targets, shares = problem.loss, problem.targets[chosen], problem.shares[chosen]
    if loss.logistic:
        return []
    ends = losses.orientation(loss, targets) * shares * np.array([[loss.low], [loss.high]])
    low, high, softness = np.minimum(*ends), np.maximum(*ends), loss.softness / shares
    if loss.dead_zone == 0:
        return [Terms(targets, low, high, softness, shares)]
    return [
        Terms(targets - loss.dead_zone, low, 0.0, softness, shares),
        Terms(targets + loss.dead_zone, 0.0, high, softness, shares),
    ]
