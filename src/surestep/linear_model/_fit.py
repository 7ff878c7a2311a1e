"""The solvers' one call on the table's path."""

from functools import partial

import numpy as np

from surestep._core import Array
from surestep._losses import losses_for
from surestep._passes import Chunks, Rows, draws
from surestep.linear_model._fitting.choice import fit_all, fits_in_memory, too_large
from surestep.linear_model._fitting.threshold import with_best_threshold
from surestep.linear_model._monitor import worst_of
from surestep.linear_model._plan import Objective, PaperSettings, Plan
from surestep.linear_model._table import Table
from surestep.linear_model._task import Callback, Solution, Task

_USUAL_TOL, _TOL_WITH_KINKS, _SMOOTH_TOL = 1e-4, 1e-8, 1e-10
# A gap of this over the number of rows leaves estimates a tenth of a standard error off.
_ENOUGH = 1e-2
_DEAD_ZONE, _POWER = 0.1, 1.5
_ALPHAS, _FOLDS, _FOLD_STREAM = 50, 5, 2


def solve(
    rows: Chunks[Rows], task: Task, callback: Callback | None = None, start: Solution | None = None
) -> Solution:
    """Fit, and estimate on the way whatever parameter the task has left open.

    The solution's status tells how the fit ended. Bad input raises a ValueError.
    """
    task = _with_defaults(task)
    if not (task.n_terms or task.n_levels):  # The solvers need a column.
        rows = rows.map(lambda chunk: chunk._replace(matrix=np.zeros((chunk.size, 1))))
    return _solve(Table(rows, _plan(task, None)), callback, task, start)


def _solve(
    table: Table, callback: Callback | None, task: Task, start: Solution | None = None
) -> Solution:
    again = partial(_solve, table, callback)
    if task.epsilon == "auto":
        return with_best_threshold(
            table.chunks,
            lambda epsilon, latest: again(task._replace(epsilon=epsilon), latest or start),
            _without_offset,
        )[1]
    if task.loss == "negative_binomial" and task.theta is None:
        from surestep.linear_model._likelihood import with_best_theta

        return with_best_theta(again, table.chunks, task)
    if task.n_levels:
        from surestep.linear_model._absorbed import solve_absorbed

        return solve_absorbed(table.chunks, task, callback, start)
    if task.alpha == "cv":
        task = task._replace(alpha=_cross_validated(table, _plan(task, None), task.seed))

    plan, starts = _plan(task, callback), None
    if start and task.n_terms:
        starts = plan.unstacked(start.estimates[:, 1:], start.estimates[:, 0])
    monitors = fit_all(table, plan, starts)
    coefficients, intercepts = plan.stacked([monitor.model for monitor in monitors])
    estimates = np.c_[intercepts, coefficients[:, : task.n_terms]]
    if plan.is_joint and not task.alpha:
        estimates = estimates - estimates[0]  # Only differences between classes mean anything.
    objectives, gaps = np.array([(monitor.objective, monitor.gap) for monitor in monitors]).T
    worst, at_fault = worst_of(monitors)
    status = worst.status
    # Rounding can deny the last digits of a tolerance that the user never asked for.
    if task.tol is None and status not in ("converged", "separated"):
        enough = min(_USUAL_TOL, _ENOUGH / table.survey.n_rows)
        status = "converged" if gaps.max() < enough else status
    at_fault = [j for j in at_fault if j < task.n_terms and status != "converged"]
    return Solution(task, estimates, objectives, gaps, status, at_fault)


def _with_defaults(task: Task) -> Task:
    if task.loss == "quantile" and not task.quantiles:
        return task._replace(quantiles=(0.5,))
    if task.loss == "tweedie" and task.power is None:
        return task._replace(power=_POWER)
    if task.loss == "huber" and task.epsilon is None:
        return task._replace(epsilon="auto")
    if task.loss.endswith("epsilon_insensitive") and task.epsilon is None:
        return task._replace(epsilon=_DEAD_ZONE)
    return task


def _plan(task: Task, callback: Callback | None) -> Plan:
    """A parameter that is still to be estimated stands at 1."""
    epsilon, alpha = (1.0 if isinstance(each, str) else each for each in (task.epsilon, task.alpha))
    name = "log_loss" if task.loss == "multinomial" and task.n_classes == 2 else task.loss
    parameters = {"epsilon": epsilon, "power": task.power, "theta": task.theta or 1.0}
    losses = losses_for(name, task.n_classes, task.quantiles, **parameters)
    if task.n_classes > 2 and name != "multinomial":
        losses *= task.n_classes
    upper = np.full(max(task.n_terms, 1), np.inf)
    lower = np.zeros_like(upper) if task.positive else -upper
    penalty = task.l1_ratio, 1 - task.l1_ratio, lower, upper
    return Plan(
        [Objective(loss, *penalty).times(alpha or 0.0) for loss in losses],
        task.n_classes,
        task.fit_intercept,
        task.tol or (_TOL_WITH_KINKS if losses[0].has_kinks else _SMOOTH_TOL),
        task.max_iter,
        PaperSettings().for_solver(task.solver),
        task.seed,
        callback,
    )


def _without_offset(solution: Solution, rows: Rows) -> Array:
    matrix = rows.matrix if solution.task.n_terms else np.empty((rows.size, 0))
    return solution.linear(rows._replace(matrix=matrix, offset=None))[:, 0]


def _cross_validated(table: Table, plan: Plan, seed: int) -> float:
    """Return the alpha with the least loss on held-out folds, which keep clusters whole."""
    from surestep.linear_model._fitting.cross_validation import Paths

    if not fits_in_memory(table, plan):
        raise too_large(table, plan, "cross-validation")
    rows = table.rows
    places = draws(rows.clusters[0] if rows.clusters else rows.ids, seed, _FOLD_STREAM) * _FOLDS
    folds = [(places // 1 != k, places // 1 == k) for k in range(_FOLDS)]
    paths = Paths.spanning(table, plan._replace(tol=max(plan.tol, _USUAL_TOL)), _ALPHAS)
    return float(paths.alphas[paths.held_out_losses(rows, folds, table.run)[1]])
