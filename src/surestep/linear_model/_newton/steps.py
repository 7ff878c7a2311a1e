"""Newton steps that move the point and every row's shift at once.

Kinks are blurred, less and less as the steps catch up. The point follows a line search on the
blurred objective, while each kink's dual takes its own full step, as in Chan, Golub and Mulet,
"A nonlinear primal-dual method for total variation-based image restoration".
"""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import clamp
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._newton.hessian import Hessian
from surestep.linear_model._newton.kinks import Kinks
from surestep.linear_model._newton.line_search import search
from surestep.linear_model._newton.linear_system import LinearSystem
from surestep.linear_model._problem.objective import ScaledProblem

# Damping is relative to the loss's curvature, and fades with every step.
_FIRST_DAMPING, _DAMPING_DECAY, _LEAST_DAMPING = 1e-6, 0.1, 1e-30
# This many times a column's rounding error never fades, so that the error is not fitted.
_ROUNDING_DAMPING = 10.0
# The first blur, as a share of the objective.
_FIRST_LEVEL = 0.15
# Steps that take over earlier duals start with this share of that.
_RESUMED_LEVEL = 0.1
# The blur is steered to where a step's own error is this many times the blur's.
_AIMED_LAG = 6.0
_LARGEST_FALL, _LARGEST_RISE = 0.1, 4.0
# A step this short has run into a kink, so the blur may rise again.
_JAMMED = 0.02
# Slopes that overshoot their range cost about this much more to repair than they show.
_OVERSHOOT_COST = 3.0
_CURVATURE_MEMORY = 0.2
# Far from the optimum, a short iterative solve keeps the step where its model can be trusted.
_FIRST_ITERATIONS, _MORE_ITERATIONS = 10, 2


class Newton:
    """The state of the steps. `level` is the blur, in the objective's units.

    Given the columns' `independence`, the steps are careful: they sum exactly, and damp a column
    only by as much as it differs from the others. `earlier` steps, on the same rows under a
    similar penalty, hand on their rows' duals.
    """

    def __init__(
        self,
        problem: ScaledProblem,
        start: Candidate,
        independence: Array | None,
        earlier: "Newton | None" = None,
    ) -> None:
        self._careful = independence is not None
        self._independence = 1.0 if independence is None else independence
        self.problem, self.point, self.predictions = problem, start.point, start.predictions
        self.level = _FIRST_LEVEL * start.typical_objective + problem.negligible
        self._kinks = kinks = Kinks(problem, start)
        kinks.linearize(kinks.spread(self.predictions, self.point), self.level)
        if earlier:
            self.level *= _RESUMED_LEVEL
            of_rows = slice(kinks.of_coordinates.start)
            kinks.duals[of_rows] = earlier._kinks.duals[of_rows]
        self._damping, self._length, self._has_sharpened = _FIRST_DAMPING, 1.0, False
        self._iterations = _FIRST_ITERATIONS
        # Each row's share times its slope, their sum along the rows, and its derivative.
        self._slopes, self._loss_gradient = (
            np.zeros_like(self.predictions),
            np.zeros_like(self.point),
        )
        self._hessian = Hessian(problem.design, self._slopes)

    def step(self, least_gap: float) -> float:
        """Take a step. Returns an estimate of the duality gap after it.

        The blur stops falling once it costs `least_gap`. Sharper kinks would only keep more duals
        running into their ends, and a proof has to repair each of those.
        """
        kinks = self._kinks
        inputs = kinks.spread(self.predictions, self.point)
        kinks.settle_far_rows(inputs, self.level, self._length < _JAMMED)
        kinks.linearize(inputs, self.level)
        self._linearize_loss()
        damping = self._damping + _ROUNDING_DAMPING * self.problem.design.rounding
        self._damping = max(self._damping * _DAMPING_DECAY, _LEAST_DAMPING)
        damping = (
            damping * self._independence + self.problem.anchored
        ) * self.problem.null.curvature
        self.system = system = LinearSystem(
            self.problem,
            kinks,
            self.point,
            self._slopes,
            self._loss_gradient,
            self._hessian,
            damping,
            self._independence * self.problem.design.rounding,
            self._careful,
            self._iterations,
        )
        self._iterations += _MORE_ITERATIONS

        input_moves = kinks.spread(system.moves, system.direction)
        self._length = length = self._search(inputs, input_moves)
        blur_gap, gap, overshoot = kinks.advance_duals(inputs, input_moves, length)
        self.point = self.point + length * system.direction
        self.predictions = self.predictions + length * system.moves
        repair = _OVERSHOOT_COST * overshoot
        if blur_gap > 0:
            self._adjust_level((system.decrement + repair) / blur_gap, least_gap / blur_gap)
        # A full step removes nearly all of the decrement.
        return gap + repair + system.decrement * (0.01 if length == 1 else 1.0)

    def candidate(self, objective: float) -> Candidate:
        """Return the point, with the coordinates that zero or a bound holds put exactly there."""
        problem = self.problem
        prox_step = 1 / problem.null.curvature
        if objective > problem.negligible:
            coefficients = self.point[: problem.design.n_coefficients]
            prox_step = max(prox_step, float(np.max(coefficients**2)) / objective)
        point = problem.penalty.within_bounds(self._kinks.snap(self.point, prox_step))
        return problem.evaluate(point, self.predictions if (point == self.point).all() else None)

    def _adjust_level(self, lag: float, least: float) -> None:
        """Sharpen the kinks as far as the steps can follow. The blur's error is quadratic in it."""
        may_rise = self._length < _JAMMED or not self._has_sharpened
        factor = clamp((lag / _AIMED_LAG) ** 0.5, _LARGEST_FALL, _LARGEST_RISE if may_rise else 1.0)
        self.level *= max(factor, min(least**0.5, 1.0))
        self._has_sharpened |= factor < 1

    def _linearize_loss(self) -> None:
        """Update the rows' slopes, gradient and Hessian, redoing only what has changed."""
        problem, kinks = self.problem, self._kinks
        if problem.loss.has_kinks:
            slopes, weights = kinks.of_rows(kinks.slopes), kinks.of_rows(kinks.curvatures)
        else:
            slopes = problem.slopes(self.predictions)
            weights = problem.shares * problem.curvatures(self.predictions)
            slopes *= problem.shares
            if self._length < 0.5:
                # A row that has just left a parabola is likely to cut the next step short too.
                chosen = self._hessian.chosen
                remembered = _CURVATURE_MEMORY * self._hessian.weights
                weights[chosen] = np.maximum(weights[chosen], remembered)
        changed = np.flatnonzero(slopes != self._slopes)
        if self._careful or problem.ranks.total(len(changed)) > problem.n_rows / 2:
            self._loss_gradient = problem.design.transpose_times(slopes, exactly=self._careful)
        else:
            change = slopes[changed] - self._slopes[changed]
            self._loss_gradient += problem.design.transpose_times(change, changed)
        self._slopes, self._hessian = slopes, self._hessian.reweighted(weights)

    def _search(self, inputs: Array, input_moves: Array) -> float:
        """Return a length near the blurred objective's minimum along the direction."""
        problem, kinks, system = self.problem, self._kinks, self.system
        l2_curvature = problem.ranks.once(float(problem.penalty.l2 @ system.direction**2))
        kinks_at_zero = kinks.slope_along(self.level, inputs, input_moves, 0.0)

        def slope_at(length: float) -> float:
            rise = kinks.slope_along(self.level, inputs, input_moves, length)
            rise += length * l2_curvature - kinks_at_zero
            if not problem.loss.has_kinks:
                slopes = problem.slopes(self.predictions + length * system.moves)
                rise += float(system.moves @ (problem.shares * slopes - self._slopes))
            return problem.ranks.total(rise) - system.decrement

        return search(slope_at, -system.decrement)
