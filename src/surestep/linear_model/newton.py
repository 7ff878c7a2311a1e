"""Damped Newton steps on the objective with its kinks rounded off.

Each row's kink is rounded by `clipped_slope` around an anchor, and each kink of the penalty by
its prox. Moving the anchors to the slopes found is the method of multipliers, whose fixed point
is the exact optimum. See Li, Sun and Toh, "A highly efficient semismooth Newton augmented
Lagrangian method for solving Lasso problems".
"""

from typing import NamedTuple

import numpy as np

from surestep import losses
from surestep.linear_model import hessian
from surestep.linear_model.active_rows import ActiveRows
from surestep.linear_model.kernels import rowwise
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.line_search import search
from surestep.linear_model.problem import ROUNDING, Candidate, Problem
from surestep.rules.arithmetic import TINY, clamp
from surestep.rules.shrinkage import shrink

# Damping is relative to the loss's curvature.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-5, 1e-16, 1e3
_PENALTY_TIGHTENING = 0.3


class _Derivatives(NamedTuple):
    """Of the rounded objective at one point, less its L2 term; and that point's prox."""

    slopes: Array
    curvatures: Array
    kink_slopes: Array
    kink_curvatures: Array
    feasible_point: Array


class Newton:
    """Holds the point, which may lie a little outside the bounds, and the rounding."""

    def __init__(self, problem: Problem, start: Candidate, shifts: Array, norms: Array) -> None:
        self.problem, self.design = problem, problem.design
        self.point = start.point.copy()
        self.rows = ActiveRows(problem, start, shifts, norms)
        self.took_full_step = False
        self._damping = _FIRST_DAMPING
        self._kink_reach = 1 / problem.null.curvature
        self._kink_anchors = np.zeros_like(self.point)
        if (l1 := problem.penalty.l1).any():
            self._kink_anchors = clamp(-self.design.pull_back(problem.shares * shifts), -l1, l1)
        self._settle()

    @property
    def feasible_point(self) -> Array:
        """The point with exact zeros and within the bounds."""
        return self._here.feasible_point

    def step(self) -> float:
        """Take a step. Returns about twice what it could gain."""
        problem, rows, here = self.problem, self.rows, self._here
        l2 = problem.penalty.l2
        gradient = rows.gradient + here.kink_slopes + l2 * self.point
        curvatures = rows.remember(here.curvatures)
        band = np.flatnonzero(curvatures > 0)
        direction = hessian.solve(
            self.design,
            rows.index[band],
            curvatures[band] * rows.shares[band],
            here.kink_curvatures + l2,
            self._damping * problem.null.curvature,
            -gradient,
        )
        moves = self.design.predict(direction, rows.index)
        decrement = max(-gradient @ direction, 0.0)
        weighted_moves, ridge = rows.shares * moves, l2 @ direction**2

        def probe(length: float) -> tuple[float, _Derivatives]:
            there = self._derivatives(moves, direction, length)
            rise = weighted_moves @ (there.slopes - here.slopes) + length * ridge
            return rise + direction @ (there.kink_slopes - here.kink_slopes) - decrement, there

        length, self._here = search(probe, -decrement, rows.longest_step(moves))
        self.point = self.point + length * direction
        self.took_full_step = length > 0.7
        rows.advance(length * moves, self._here.slopes, self.took_full_step)
        relief = 1 / 30 if length > 0.5 else min((length + TINY) ** -0.5, 10.0)
        self._damping = clamp(self._damping * relief, _LEAST_DAMPING, _MOST_DAMPING)

        # The slopes that the linear model predicts cancel exactly, unless they leave their range.
        predicted = here.slopes + curvatures * moves
        self._shifts = losses.nearest_slope(problem.loss, predicted, rows.targets)
        self._kink_shifts = here.kink_slopes + here.kink_curvatures * direction
        return float(decrement * max(length, 1.0))

    def shifts(self) -> Array:
        """Return the last step's estimate of every row's slope at the optimum."""
        return self.rows.with_frozen(self._shifts)

    def shifts_cancel(self) -> bool:
        """Tell, without a pass over every row, whether `shifts` can give a lower bound."""
        unpenalized = self.problem.unpenalized
        if not unpenalized.any():
            return True
        leftover = self.rows.gradient_with(self._shifts) + self._kink_shifts
        return bool(abs(leftover[:-1][unpenalized]).max() <= ROUNDING / 2 * self.rows.slope_scale)

    def rounding_error(self) -> float:
        """Return the duality gap that would remain if the rounded objective were minimized."""
        problem, rows = self.problem, self.rows
        outside = self.feasible_point - self.point
        if not (rows.kinked or outside.any()):
            return 0.0
        predictions = rows.predictions
        if outside.any():
            predictions = predictions + self.design.predict(outside, rows.index)
        gap = rowwise.tangent_gap(problem.loss, predictions, rows.targets, rows.slopes, rows.shares)
        return gap + float(problem.penalty.l2 @ outside**2) / 2

    def tighten(self) -> None:
        """Anchor at the present slopes, and round the kinks less."""
        self.rows.tighten(self._here.curvatures)
        self._kink_anchors = self._here.kink_slopes
        self._kink_reach *= _PENALTY_TIGHTENING
        self._settle()

    def thaw(self) -> None:
        """Choose the active rows afresh."""
        self.rows.thaw(self.design.predict(self.point))
        self._settle()

    def _settle(self) -> None:
        """Evaluate at the point after the rounding has changed, and freeze the distant rows."""
        here = self._derivatives(self.rows.predictions, self.point, 0.0)
        self.rows.set_slopes(here.slopes)
        kept = self.rows.freeze(here.curvatures)
        self._here = here._replace(slopes=here.slopes[kept], curvatures=here.curvatures[kept])

    def _derivatives(self, moves: Array, direction: Array, length: float) -> _Derivatives:
        l1, _, lower, upper = self.problem.penalty
        reach = self._kink_reach
        pushed = self.point + length * direction + reach * self._kink_anchors
        feasible = shrink(pushed, reach * l1, 0.0, lower, upper)
        held = ((feasible == 0) & (l1 > 0)) | (feasible == lower) | (feasible == upper)
        kink_slopes = np.where(held, (pushed - feasible) / reach, l1 * np.sign(feasible))
        return _Derivatives(
            *self.rows.derivatives(moves, length), kink_slopes, held / reach, feasible
        )
