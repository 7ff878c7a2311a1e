"""Each step's Newton system: the direction that it gives, and the shifts that go with that."""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import clamp
from surestep.linear_model._newton.hessian import Hessian, Solver
from surestep.linear_model._newton.kinks import Kinks
from surestep.linear_model._null_model import ROUNDING
from surestep.linear_model._problem.objective import ScaledProblem

# Damping is relative to the loss's curvature, and fades with every step.
_FIRST_DAMPING, _DAMPING_DECAY, _LEAST_DAMPING = 1e-6, 0.1, 1e-30
# This many times a column's rounding error never fades, so that the error is not fitted.
_ROUNDING_DAMPING = 10.0
# Far from the optimum, a short iterative solve keeps the step where its model can be trusted.
_FIRST_ITERATIONS, _MORE_ITERATIONS = 10, 2
_MAX_REPAIRS = 16


class LinearSystem:
    """After `solve`, `moves` are the changes of the predictions along `direction`.

    `slopes` are the rows' slopes times their shares. Given the columns' `independence`, it is
    careful: it sums exactly, and damps a column only by as much as it differs from the others.
    """

    def __init__(self, problem: ScaledProblem, kinks: Kinks, independence: Array | None) -> None:
        self._problem, self._kinks = problem, kinks
        self._independence = 1.0 if independence is None else independence
        self.slopes, self._loss_gradient = np.zeros(kinks.n_rows), np.zeros(kinks.width)
        self.hessian = Hessian(problem.design, self.slopes, careful=independence is not None)
        # A firm L2 penalty absorbs what the shifts miss, and a smooth loss forgives a rough step.
        is_ridge = problem.is_firm and not problem.penalty.l1.any()
        self._is_rough = is_ridge and not (problem.loss.has_kinks or self.hessian.careful)
        self._fading_damping, self._steps = _FIRST_DAMPING, 0

    def solve(self, point: Array, predictions: Array) -> None:
        """The kinks must have been linearized at this point."""
        problem, kinks, rounding = self._problem, self._kinks, self._problem.design.rounding
        self._linearize_loss(predictions)
        damping = (self._fading_damping + _ROUNDING_DAMPING * rounding) * self._independence
        self._damping = (damping + problem.anchored) * problem.null.curvature
        self._fading_damping = max(self._fading_damping * _DAMPING_DECAY, _LEAST_DAMPING)
        self._rough = (_FIRST_ITERATIONS + _MORE_ITERATIONS * self._steps) * self._is_rough
        self._point, self._steps = point, self._steps + 1
        self._solve = self._factor(self.hessian, kinks.of_point(kinks.curvatures))

        gradient = self._loss_gradient + problem.penalty.l2 * point + kinks.of_point(kinks.slopes)
        self.direction = self._solve(-gradient)
        self.moves = problem.design.predict(self.direction)
        # A line search would follow a descent that is only rounding error to any length.
        doubt = (self._independence * rounding) @ abs(self.direction)
        descent = abs(float(gradient @ self.direction)) - problem.null.squared_slope**0.5 * doubt
        self.decrement = problem.ranks.first(max(descent, 0.0))

    def _linearize_loss(self, predictions: Array) -> None:
        """Update the rows' slopes, gradient and Hessian, redoing only what has changed."""
        problem, kinks, careful = self._problem, self._kinks, self.hessian.careful
        if problem.loss.has_kinks:
            slopes, weights = kinks.of_rows(kinks.slopes), kinks.of_rows(kinks.curvatures)
        else:
            slopes = problem.shares * problem.slopes(predictions)
            weights = problem.shares * problem.curvatures(predictions)
        changed = np.flatnonzero(slopes != self.slopes)
        if careful or problem.ranks.total(len(changed)) > problem.n_rows / 2:
            self._loss_gradient = problem.design.transpose_times(slopes, exactly=careful)
        else:
            change = slopes[changed] - self.slopes[changed]
            self._loss_gradient += problem.design.transpose_times(change, changed)
        self.slopes, self.hessian = slopes, self.hessian.reweighted(weights)

    def _factor(self, hessian: Hessian, stiffness: Array) -> Solver:
        solve = hessian.factor(stiffness + self._problem.penalty.l2, self._damping, self._rough)
        return lambda rhs: self._problem.centred(solve(rhs))

    def shifts(self) -> tuple[Array, Array]:
        """Return an estimate of every row's slope at the optimum, and the gradient they aim at.

        After a full step the linearized slopes cancel exactly. Those that this would take out of
        their range stop at its end, and the others make up for them.
        """
        problem, design, l2 = self._problem, self._problem.design, self._problem.penalty.l2
        hessian, solve, kinks, point = self.hessian, self._solve, self._kinks, self._point
        kinked, stiffness = kinks.of_point(kinks.slopes), kinks.of_point(kinks.curvatures)
        direction, moves = self.direction, self.moves[hessian.chosen]
        slopes, gradient = self.slopes.copy(), self._loss_gradient
        for _ in range(_MAX_REPAIRS):
            chosen, shares = hessian.chosen, problem.shares[hessian.chosen]
            row_aims = (slopes[chosen] + hessian.weigh(moves)) / shares
            reached = problem.nearest_slopes(row_aims, chosen)
            is_free = problem.is_free(row_aims, reached, chosen)
            change = shares * reached - slopes[chosen]
            slopes[chosen] += change
            if hessian.careful:
                gradient = design.transpose_times(slopes, exactly=True)
            else:
                gradient = gradient + design.transpose_times(change, chosen)
            point = point + direction
            kink_aims = kinked + stiffness * direction
            kinked = clamp(kink_aims, *kinks.slope_range)
            aim = -l2 * point - kinked
            residual, size, stopped = problem.ranks.totals(
                problem.ranks.once(abs(gradient - aim).max()),
                abs(slopes).sum(),
                not is_free.all() or (kinked != kink_aims).any(),
            )
            if self._rough or (residual <= ROUNDING / 4 * size and not hessian.careful):
                break
            if stopped:
                weights = np.zeros_like(slopes)
                weights[chosen] = hessian.weights * is_free
                hessian, stiffness = hessian.reweighted(weights), stiffness * (kinked == kink_aims)
                solve = self._factor(hessian, stiffness)
            direction = solve(aim - gradient)
            moves = design.predict(direction, hessian.chosen)
        return problem.nearest_slopes(slopes / problem.shares), aim
