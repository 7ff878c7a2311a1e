"""Newton steps that move the point and every row's shift at once."""

import numpy as np

from surestep import losses
from surestep.linear_model import hessian
from surestep.linear_model.barrier import Barrier
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.line_search import search
from surestep.linear_model.problem import ROUNDING, Candidate, Problem, row_slopes
from surestep.linear_model.terms import TermLayout

# Damping is relative to the loss's curvature, and fades with every step.
_FIRST_DAMPING, _DAMPING_DECAY, _LEAST_DAMPING = 1e-7, 0.1, 1e-30
_MAX_REPAIRS = 3


class Newton:
    """Works on the chosen rows. The others are frozen: they keep their slopes at the start."""

    def __init__(self, problem: Problem, start: Candidate, chosen: Array, level: float) -> None:
        self.problem, self.design, self.chosen = problem, problem.design, chosen
        self.point, self.predictions = start.point.copy(), start.predictions[chosen]
        self._targets, self._shares = problem.targets[chosen], problem.shares[chosen]
        self._layout = TermLayout(problem, chosen)
        inputs = self._layout.spread(self.predictions, self.point)
        self._barrier = Barrier(self._layout.terms, inputs, level, problem.null.curvature)
        self._damping = _FIRST_DAMPING

        self._frozen_slopes = np.zeros_like(problem.targets)
        self._frozen_gradient = np.zeros_like(self.point)
        if len(chosen) < len(problem.targets):
            self._frozen_slopes = problem.slopes(start.predictions)
            self._frozen_slopes[chosen] = 0.0
            self._frozen_gradient = self.design.pull_back(problem.shares * self._frozen_slopes)

    def step(self) -> float:
        """Take a step. Returns an estimate of the duality gap after it."""
        barrier, layout, l2 = self._barrier, self._layout, self.problem.penalty.l2
        inputs = layout.spread(self.predictions, self.point)
        self._weights, extra = layout.collect(barrier.linearize(inputs))
        self._smooth_slopes = self._logistic_slopes(self.predictions)
        if self.problem.loss.logistic:
            self._weights = self._shares * losses.logistic_curvature(self._smooth_slopes / self._shares)
        damping = self._damping * self.problem.null.curvature
        self._damping = max(self._damping * _DAMPING_DECAY, _LEAST_DAMPING)
        self._extra = extra + l2
        self._solve = hessian.factor(self.design, self.chosen, self._weights, self._extra, damping)

        direction, moves = self._direction()
        move = barrier.move(layout.spread(moves, direction))
        if barrier.total_share:
            barrier.correct(move)
            direction, moves = self._direction()
            move = barrier.move(layout.spread(moves, direction))

        length, unfinished = move.longest, 0.0
        if self.problem.loss.logistic:
            longest = length if barrier.total_share else np.inf
            length, unfinished = self._search(moves, self._extra @ direction**2, longest)
        barrier.advance(move, length)
        self.point += length * direction
        self.predictions += length * moves
        return barrier.gap + unfinished

    def shifts(self) -> Array:
        """Return an estimate of every row's slope at the optimum, corrected so that they cancel."""
        problem = self.problem
        slopes, kinks = self._layout.collect(self._barrier.slopes)
        slopes = slopes + self._logistic_slopes(self.predictions)
        rest = self._frozen_gradient + kinks + problem.penalty.l2 * self.point
        shifts = self._frozen_slopes.copy()
        for _ in range(_MAX_REPAIRS):
            leftover = self.design.pull_back(slopes, self.chosen) + rest
            if abs(leftover).max() <= ROUNDING / 4 * abs(slopes).sum():
                break
            direction = self._solve(-leftover)
            slopes = slopes + self._weights * self.design.predict(direction, self.chosen)
            rest = rest + self._extra * direction
        shifts[self.chosen] = losses.nearest_slope(problem.loss, slopes / self._shares, self._targets)
        return shifts

    def feasible_point(self, objective: float) -> Array:
        """Return the point, with the coordinates that zero or a bound holds put exactly there."""
        part, coordinates = self._layout.of_coordinates, self._layout.coordinates
        kinks, barrier = self._layout.terms.kink[part], self._barrier
        point = self.point.copy()
        reach = max(np.max(point[:-1] ** 2) / (objective + 1e-300), 1 / self.problem.null.curvature)
        room = np.where(barrier.pressures[:, part] > 0, barrier.slacks[:, part], np.inf).min(axis=0)
        held = abs(point[coordinates] - kinks) < reach * room
        point[coordinates[held]] = kinks[held]
        return self.problem.within_bounds(point)

    def _logistic_slopes(self, predictions: Array) -> Array | float:
        if not self.problem.loss.logistic:
            return 0.0
        return self._shares * row_slopes(self.problem.loss, predictions, self._targets)

    def _direction(self) -> tuple[Array, Array]:
        slopes, kinks = self._layout.collect(self._barrier.aimed_slopes())
        gradient = self.design.pull_back(slopes + self._smooth_slopes, self.chosen)
        gradient += self._frozen_gradient + kinks + self.problem.penalty.l2 * self.point
        direction = self._solve(-gradient)
        return direction, self.design.predict(direction, self.chosen)

    def _search(self, moves: Array, penalty_curvature: float, longest: float) -> tuple[float, float]:
        """Minimize the logistic loss plus the penalty's quadratic model along the step."""
        decrement = float(self._weights @ moves**2 + penalty_curvature)

        def slope_at(length: float) -> float:
            change = self._logistic_slopes(self.predictions + length * moves) - self._smooth_slopes
            return float(moves @ change) + length * penalty_curvature - decrement

        length = search(slope_at, -decrement, longest)
        return length, decrement * (0.01 if length == 1 else 1.0)
