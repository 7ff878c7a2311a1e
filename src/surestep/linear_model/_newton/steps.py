"""Newton steps that move the point and every row's shift at once.

Kinks are blurred, less and less as the steps catch up. The point follows a line search on the
blurred objective, while each kink's dual takes its own full step, as in Chan, Golub and Mulet,
"A nonlinear primal-dual method for total variation-based image restoration".
"""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import clamp
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._newton.kinks import Kinks
from surestep.linear_model._newton.line_search import search
from surestep.linear_model._newton.linear_system import LinearSystem
from surestep.linear_model._problem.objective import ScaledProblem

# The first blur, as a share of the objective.
_FIRST_LEVEL = 0.15
# The blur is steered to where a step's own error is this many times the blur's.
_AIMED_LAG = 6.0
_LARGEST_FALL, _LARGEST_RISE = 0.1, 4.0
# A step this short has run into a kink, so the blur may rise again.
_JAMMED = 0.02
# Slopes that overshoot their range cost about this much more to repair than they show.
_OVERSHOOT_COST = 3.0


class Newton:
    """The state of the steps. `level` is the blur, in the objective's units."""

    def __init__(
        self, problem: ScaledProblem, start: Candidate, independence: Array | None
    ) -> None:
        self.problem, self.point, self.predictions = problem, start.point, start.predictions
        self.level = _FIRST_LEVEL * start.typical_objective + problem.negligible
        self._kinks = kinks = Kinks(problem, start)
        kinks.linearize(kinks.spread(self.predictions, self.point), self.level)
        self._length, self._has_sharpened = 1.0, False
        self.system = LinearSystem(problem, kinks, independence)

    def step(self, least_gap: float) -> float:
        """Take a step. Returns an estimate of the duality gap after it.

        The blur stops falling once it costs `least_gap`. Sharper kinks would only keep more duals
        running into their ends, and a proof has to repair each of those.
        """
        kinks, system = self._kinks, self.system
        inputs = kinks.spread(self.predictions, self.point)
        kinks.settle_far_rows(inputs, self.level, self._length < _JAMMED)
        kinks.linearize(inputs, self.level)
        system.solve(self.point, self.predictions)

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
                rise += float(system.moves @ (problem.shares * slopes - system.slopes))
            return problem.ranks.total(rise) - system.decrement

        return search(slope_at, -system.decrement)
