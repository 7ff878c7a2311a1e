"""One Newton system: the direction that it gives the point, and the shifts that go with it."""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import clamp
from surestep.linear_model._newton.conjugate_gradients import Solver
from surestep.linear_model._newton.hessian import Hessian
from surestep.linear_model._newton.kinks import Kinks
from surestep.linear_model._null_model import ROUNDING
from surestep.linear_model._problem.objective import ScaledProblem

_MAX_REPAIRS = 16


class LinearSystem:
    """Solved on construction. `moves` are the changes of the predictions along `direction`.

    `slopes` are the rows' slopes times their shares, and `loss_gradient` their sum along the rows.
    `rounding` is each column's error, along which no descent is real. Where a rough solve will do,
    it gets so many `iterations`.
    """

    def __init__(
        self,
        problem: ScaledProblem,
        kinks: Kinks,
        point: Array,
        slopes: Array,
        loss_gradient: Array,
        hessian: Hessian,
        damping: Array,
        rounding: Array,
        careful: bool,
        iterations: int,
    ) -> None:
        self._problem, self._point, self._slopes = problem, point, slopes
        self.hessian, self._damping, self._careful = hessian, damping, careful
        # A firm L2 penalty absorbs what the shifts miss, and a smooth loss forgives a rough step.
        is_ridge = problem.is_firm and not problem.penalty.l1.any()
        self._rough = iterations if is_ridge and not (problem.loss.has_kinks or careful) else 0
        self._loss_gradient = loss_gradient
        self._kink_gradient, self._kink_range = kinks.of_point(kinks.slopes), kinks.slope_range
        self._stiffness = kinks.of_point(kinks.curvatures)
        self._solve = self._factor(hessian, self._stiffness)

        gradient = loss_gradient + problem.penalty.l2 * point + self._kink_gradient
        self.direction = self._solve(-gradient)
        self.moves = problem.design.predict(self.direction)
        # A line search would follow a descent that is only rounding error to any length.
        doubt = problem.null.squared_slope**0.5 * (rounding @ abs(self.direction))
        self.decrement = problem.ranks.first(
            max(abs(float(gradient @ self.direction)) - doubt, 0.0)
        )

    def _factor(self, hessian: Hessian, stiffness: Array) -> Solver:
        problem = self._problem
        solve = hessian.factor(
            stiffness + problem.penalty.l2,
            self._damping,
            careful=self._careful,
            rough=self._rough,
        )
        return lambda rhs: problem.centred(solve(rhs))

    def shifts(self) -> tuple[Array, Array]:
        """Return an estimate of every row's slope at the optimum, and the gradient they aim at.

        After a full step the linearized slopes cancel exactly. Those that this would take out of
        their range stop at its end, and the others make up for them.
        """
        problem, design, l2 = self._problem, self._problem.design, self._problem.penalty.l2
        hessian, solve, stiffness = self.hessian, self._solve, self._stiffness
        direction, moves = self.direction, self.moves[hessian.chosen]
        slopes, gradient, kinked = self._slopes.copy(), self._loss_gradient, self._kink_gradient
        point = self._point
        for _ in range(_MAX_REPAIRS):
            chosen, shares = hessian.chosen, problem.shares[hessian.chosen]
            row_aims = (slopes[chosen] + hessian.weigh(moves)) / shares
            reached = problem.nearest_slopes(row_aims, chosen)
            is_free = problem.is_free(row_aims, reached, chosen)
            change = shares * reached - slopes[chosen]
            slopes[chosen] += change
            if self._careful:
                gradient = design.transpose_times(slopes, exactly=True)
            else:
                gradient = gradient + design.transpose_times(change, chosen)
            point = point + direction
            kink_aims = kinked + stiffness * direction
            kinked = clamp(kink_aims, *self._kink_range)
            aim = -l2 * point - kinked
            residual, size, stopped = problem.ranks.totals(
                problem.ranks.once(abs(gradient - aim).max()),
                abs(slopes).sum(),
                not is_free.all() or (kinked != kink_aims).any(),
            )
            if self._rough or (residual <= ROUNDING / 4 * size and not self._careful):
                break
            if stopped:
                weights = np.zeros_like(slopes)
                weights[chosen] = hessian.weights * is_free
                hessian, stiffness = hessian.reweighted(weights), stiffness * (kinked == kink_aims)
                solve = self._factor(hessian, stiffness)
            direction = solve(aim - gradient)
            moves = design.predict(direction, hessian.chosen)
        return problem.nearest_slopes(slopes / problem.shares), aim
