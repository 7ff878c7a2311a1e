"""Proximal Newton steps on a working set, for a smooth loss under a penalty.

Each step minimizes the loss's quadratic model plus the true penalty, over the coordinates that are
not zero and those nearest to leaving zero. So a sparse model costs little however wide its table.
"""

import numpy as np

from surestep.linear_model._monitor import Candidate
from surestep.linear_model._newton import quadratic_program
from surestep.linear_model._newton.hessian import DIRECT_WIDTH, Hessian
from surestep.linear_model._problem.objective import ScaledProblem

# This share of the loss's curvature keeps a coordinate that no row holds from running away.
_DAMPING = 1e-10
# The model is solved to this share of the gap that is wanted.
_MODEL_SHARE = 0.1
_SUFFICIENT_FALL, _BACKTRACK, _SHORTEST = 1e-4, 0.4, 1e-12


class ProximalStep:
    """Taken on construction. `candidate` is None if the step is too wide, or cannot descend.

    `fall` is how much lower the model is, and `shifts` are the rows' slopes in the model. That
    `is_solved` unless the columns are too nearly dependent.
    """

    def __init__(self, problem: ScaledProblem, start: Candidate, gap: float) -> None:
        design, self.candidate, self.fall = problem.design, None, 0.0
        self.is_solved = False
        self.shifts = slopes = problem.slopes(start.predictions)
        gradient = design.transpose_times(problem.shares * slopes)
        if len(working := problem.working_set(start.point != 0, gradient)) > DIRECT_WIDTH:
            return
        hessian = Hessian(design, problem.shares * problem.curvatures(start.predictions))
        gram = design.gram(hessian.weights, hessian.chosen, working)
        np.fill_diagonal(gram, abs(gram.diagonal()) + _DAMPING * problem.null.curvature)
        penalty = problem.penalty.part(working)
        limits = quadratic_program.slope_limits(penalty, _MODEL_SHARE * gap, start.objective)
        end, part = start.point.copy(), start.point[working]
        is_solved = quadratic_program.minimize(gram, penalty, limits, part, gradient[working])
        self.is_solved = bool(problem.ranks.first(float(is_solved)))
        end[working] = problem.ranks.first(part)

        direction = end - start.point
        moves, chosen = design.predict(direction), hessian.chosen
        slopes[chosen] += hessian.weigh(moves[chosen]) / problem.shares[chosen]
        self.shifts = problem.nearest_slopes(slopes)
        rise = gradient @ direction + problem.penalty.at(end) - problem.penalty.at(start.point)
        self.fall, length = -problem.ranks.first(float(rise)), 1.0
        while self.fall > 0 and length > _SHORTEST:
            point = end if length == 1 else start.point + length * direction
            trial = problem.evaluate(point, start.predictions + length * moves)
            if trial.objective <= start.objective - _SUFFICIENT_FALL * length * self.fall:
                self.candidate = trial
                return
            length *= _BACKTRACK
