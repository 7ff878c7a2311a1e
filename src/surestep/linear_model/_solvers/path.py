"""Models for a falling sequence of penalties, each found from the one before."""

from collections.abc import Iterator

import numpy as np

from surestep._core import Array
from surestep._losses import LOSSES
from surestep._rules.arithmetic import TINY
from surestep.linear_model._monitor import TIGHTEST_TOLERANCE, Monitor
from surestep.linear_model._newton import quadratic_program
from surestep.linear_model._newton.hessian import DIRECT_WIDTH
from surestep.linear_model._penalty import Penalty
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._problem.coordinates import Frame
from surestep.linear_model._problem.objective import Problem, ScaledProblem
from surestep.linear_model._solvers.default import DefaultSolver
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
    weakest, solver = frame.problem, DefaultSolver(plan.generator(fit), is_thorough=False)
    point = weakest.ranks.first(frame.to_point(None))
    squares = _LeastSquares(frame, plan.tol) if _LeastSquares.suits(weakest) else None
    for alpha in alphas:
        penalty = weakest.penalty.times(alpha / alphas[-1])
        if squares and squares.minimize(penalty):
            point, is_solved = squares.point, True
        else:
            monitor = Monitor(plan, fit)
            monitor.noise = weakest.null.noise
            solver.solve(weakest.under(penalty), point, True, monitor)
            point, is_solved = monitor.best.point, monitor.converged
        yield frame.to_predictor(point), is_solved


class _LeastSquares:
    """The squared error is its own quadratic model, so a path needs the rows only once."""

    def __init__(self, frame: Frame, tol: float) -> None:
        problem, design = frame.problem, frame.problem.design
        self._ranks, self._tol = problem.ranks, max(tol, TIGHTEST_TOLERANCE)
        self._gram = design.gram(problem.shares, design.every_row, np.arange(design.width))
        np.fill_diagonal(self._gram, np.maximum(self._gram.diagonal(), TINY))
        self._at_zero = design.transpose_times(-problem.shares * problem.targets)
        self._loss_at_zero = problem.root_mean_square(problem.targets) ** 2 / 2
        self._floor = problem.negligible
        self.point = problem.ranks.first(frame.to_point(None))

    @staticmethod
    def suits(problem: ScaledProblem) -> bool:
        is_narrow = problem.design.width <= min(DIRECT_WIDTH, 2 * problem.n_rows)
        return is_narrow and problem.loss == LOSSES["squared_error"]

    def minimize(self, penalty: Penalty) -> bool:
        point, gradient = self.point.copy(), self._at_zero + self._gram @ self.point
        loss = max(self._loss_at_zero + (self._at_zero + gradient) @ point / 2, self._floor)
        limits = quadratic_program.slope_limits(penalty, _LIMIT_SHARE * self._tol * loss, loss)
        is_solved = quadratic_program.minimize(self._gram, penalty, limits, point, gradient)
        self.point = self._ranks.first(point)
        return bool(self._ranks.first(float(is_solved)))
