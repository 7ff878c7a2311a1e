"""Models for a falling sequence of penalties, each found from the one before."""

from collections.abc import Callable, Iterator

import numpy as np

from surestep._core import Array
from surestep._losses import LOSSES
from surestep._rules.arithmetic import TINY
from surestep.linear_model._monitor import Monitor
from surestep.linear_model._newton import quadratic_program
from surestep.linear_model._newton.hessian import DIRECT_WIDTH
from surestep.linear_model._penalty import Penalty
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._problem.objective import Problem, ScaledProblem
from surestep.linear_model._solvers.default import minimize
from surestep.linear_model._solvers.fitting import frame_of

# An L1 path ends at this share of the penalty at which the first column enters, as it would be if
# that column were on the smallest scale of any.
_L1_RANGE = 1e-3
# An L2 path runs between these multiples of the loss's largest and least curvature.
_L2_TOP, _L2_BOTTOM = 1e2, 1e-4
# Slopes within their limits leave up to twice the gap that the limits are for.
_LIMIT_SHARE = 0.25


def alpha_range(posed: Problem) -> tuple[float, float]:
    """Return multiples of the penalty that leave almost nothing of a model, and almost all."""
    (_, l1, l2, _, _), columns = posed.objective, posed.columns
    frame = frame_of(posed._replace(objective=posed.objective.times(TINY)))
    problem, null = frame.problem, frame.problem.evaluate(frame.to_point(None))
    gradient = problem.design.transpose_times(problem.shares * problem.slopes(null.predictions))
    scales = 1 / problem.design.scaling.factor
    pulls = abs(gradient[: problem.design.n_coefficients]).reshape(len(scales), -1).max(axis=1)
    varies = ~columns.idle(posed.fit_intercept)
    if not (pulls * varies).any():
        return 1.0, _L1_RANGE
    pulls, scales, ends = pulls[varies], scales[varies], []
    if l1:
        ends.append(((pulls * scales).max() / l1, _L1_RANGE * pulls.max() * scales.min() / l1))
    if l2:
        curvatures = problem.null.curvature * scales**2 / l2
        ends.append((_L2_TOP * curvatures.max(), _L2_BOTTOM * curvatures.min()))
    top, bottom = columns.ranks.first(np.min(ends, axis=0))
    return top, bottom


def path(posed: Problem, alphas: Array, plan: Plan, fit: int) -> Iterator[tuple[Predictor, bool]]:
    """Yield the model for each multiple of the penalty, and whether it is within `tol`."""
    frame = frame_of(posed._replace(objective=posed.objective.times(alphas[-1])))
    weakest, rng, agreed = frame.problem, plan.generator(fit), frame.problem.ranks.first
    point, descend = agreed(frame.to_point(None)), _least_squares(weakest)
    for alpha in alphas:
        penalty, monitor = weakest.penalty.times(alpha / alphas[-1]), Monitor(plan, fit)
        if descend and agreed(float(descend(trial := point.copy(), penalty, monitor.tol))):
            point, is_solved = agreed(trial), True
        else:
            monitor.noise = weakest.null.noise
            minimize(weakest.under(penalty), point, True, monitor, rng, is_thorough=False)
            point, is_solved = monitor.best.point, monitor.converged
        yield frame.to_predictor(point), is_solved


def _least_squares(problem: ScaledProblem) -> Callable[[Array, Penalty, float], bool] | None:
    """The squared error is its own quadratic model, so a narrow path needs the rows only once."""
    design, is_squares = problem.design, problem.loss == LOSSES["squared_error"]
    if not is_squares or design.width > min(DIRECT_WIDTH, 2 * problem.n_rows):
        return None
    gram = design.gram(problem.shares, design.every_row, np.arange(design.width))
    np.fill_diagonal(gram, np.maximum(gram.diagonal(), TINY))
    at_zero = design.transpose_times(-problem.shares * problem.targets)
    loss_at_zero = problem.root_mean_square(problem.targets) ** 2 / 2

    def descend(point: Array, penalty: Penalty, tol: float) -> bool:
        gradient = at_zero + gram @ point
        loss = max(loss_at_zero + (at_zero + gradient) @ point / 2, problem.negligible)
        limits = quadratic_program.slope_limits(penalty, _LIMIT_SHARE * tol * loss, loss)
        return quadratic_program.minimize(gram, penalty, limits, point, gradient)

    return descend
