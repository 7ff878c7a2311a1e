"""The solvers' one entrance: from rows and a task to a solution."""

from collections.abc import Callable
from functools import partial

import numpy as np

from surestep._core import Floats
from surestep._passes import Chunks, Rows, draws
from surestep.linear_model._fitting.choice import fit_all, fits_in_memory, too_large
from surestep.linear_model._fitting.parameters import with_best_theta, with_best_threshold
from surestep.linear_model._table import Table
from surestep.linear_model._task import Callback, Solution, Task

_USUAL_TOL = 1e-4
# A gap of this over the number of rows leaves estimates a tenth of a standard error off.
_ENOUGH = 1e-2
_ALPHAS, _FOLDS, _FOLD_STREAM = 50, 5, 2


def solve(
    rows: Chunks[Rows], task: Task, callback: Callback | None = None, start: Solution | None = None
) -> Solution:
    """The solution's status tells how the fit ended. Bad input raises a ValueError."""
    if not (task.n_terms or task.n_levels):  # The solvers need a column.
        rows = rows.map(lambda chunk: chunk._replace(matrix=np.zeros((chunk.size, 1))))
        found = solve(rows, task._replace(n_terms=1), callback)
        task = found.task._replace(n_terms=0)
        return found._replace(task=task, estimates=found.estimates[:, :1], at_fault=())
    task = task.with_defaults()
    found = solve_table(Table(rows, task.plan()), task, start, callback)
    if task.is_joint and not task.alpha:  # Only differences between classes mean anything.
        return found._replace(estimates=found.estimates - found.estimates[0])
    return found


def _cross_validated(table: Table, task: Task) -> tuple[float, Floats | None]:
    """Return the alpha with the least loss on held-out folds, which keep clusters whole."""
    from surestep.linear_model._fitting.cross_validation import Paths

    if not fits_in_memory(table, plan := task.plan()):
        raise too_large(table, plan, "cross-validation")
    rows = table.rows
    places = draws(rows.clusters[0] if rows.clusters else rows.ids, task.seed, _FOLD_STREAM)
    folds = [(places * _FOLDS // 1 != k, places * _FOLDS // 1 == k) for k in range(_FOLDS)]
    paths = Paths.spanning(table, plan._replace(tol=max(plan.tol, _USUAL_TOL)), _ALPHAS)
    return float(paths.alphas[paths.held_out_losses(rows, folds, table.run)[1]]), None


def solve_table(
    table: Table,
    task: Task,
    start: Solution | None,
    callback: Callback | None,
    choose_alpha: Callable[[Table, Task], tuple[float, Floats | None]] = _cross_validated,
) -> Solution:
    """Fit, and estimate on the way whatever parameter the task has left open.

    With its choice, `choose_alpha` may return estimates to start from.
    """
    again = partial(solve_table, table, callback=callback, choose_alpha=choose_alpha)
    if task.epsilon == "auto":
        return with_best_threshold(again, table.chunks, task, start)
    if task.loss == "negative_binomial" and task.theta is None:
        return with_best_theta(again, table.chunks, task)
    if task.n_levels:
        from surestep.linear_model._absorbed import solve_absorbed

        return solve_absorbed(table.chunks, task, start)
    estimates = start.estimates if start else None
    if task.alpha == "cv":
        alpha, estimates = choose_alpha(table, task)
        task = task._replace(alpha=alpha)
    plan = task.plan(callback)
    monitors = fit_all(table, plan, None if estimates is None else plan.unstacked(estimates))

    objectives, gaps = np.array([(monitor.objective, monitor.gap) for monitor in monitors]).T
    worst = max(monitors, key=lambda m: (m.fault == "separated", not m.converged, m.gap))
    status = worst.status
    # Rounding can deny the last digits of a tolerance that the user never asked for.
    if task.tol is None and status not in ("converged", "separated"):
        enough = min(_USUAL_TOL, _ENOUGH / table.survey.n_rows)
        status = "converged" if gaps.max() < enough else status
    alike = (each for each in monitors if each.fault == worst.fault and status != "converged")
    at_fault = list(dict.fromkeys(j for each in alike if each.fault for j in each.culprits))
    estimates = plan.stacked([monitor.model for monitor in monitors])
    return Solution(task, estimates, objectives, gaps, status, at_fault, monitors=monitors)
