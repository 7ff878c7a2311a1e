"""Which solver gets a table: passes if they are faster or the only way, then the careful one."""

from collections.abc import Sequence

import numpy as np

from surestep._core import InputError, Option
from surestep.linear_model._few_passes.newton import fit_by_newton
from surestep.linear_model._monitor import Monitor
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._table import Table
from surestep.linear_model._threads import each_fit

# If the rows fit in memory, the careful solver is faster beyond this many unknowns, or if a sieve
# would keep more than this share of them. If they are in one piece already, it has no copy to make:
# it is then faster for every smooth loss, and down to the second share.
_QUICK_WIDTH, _QUICK_SHARE, _QUICK_SHARE_OF_A_WHOLE = 64, 0.2, 0.11


def fit_all(table: Table, plan: Plan, starts: Sequence[Predictor] | None = None) -> list[Monitor]:
    """Return the monitor of each fit, which holds its model."""
    if not table.survey.n_rows:
        raise InputError("There are no rows to fit.")
    if plan.loss.log_link and plan.fit_intercept and not table.survey.has_nonzero_target:
        raise InputError("Every target is 0, so a loss with a log link has no optimum.")
    fits = range(len(plan.objectives))
    monitors = [Monitor(plan, fit, starts[fit] if starts else None) for fit in fits]
    is_held = fits_in_memory(table, plan)
    if table.is_narrow and not plan.paper and table.survey.sample.matrix.dtype == np.float64:
        _fit_in_passes(table, plan, monitors, is_held)
    if is_held:
        _finish(table, plan, monitors)
    elif any(each.status == "stalled" and np.isinf(each.gap) for each in monitors):
        raise too_large(table, plan, "this fit")
    return monitors


def fits_in_memory(table: Table, plan: Plan) -> bool:
    return bool(table.agreed(float(_needed(table, plan) <= table.run.memory)))


def too_large(table: Table, plan: Plan, what: str) -> InputError:
    size = f"{np.ceil(_needed(table, plan) / 1e6):.0f}MB"
    return InputError(
        f"{what} cannot be done in passes over {table.survey.n_rows:,} rows of {table.width - 1:,} "
        "terms within the memory budget; pass ",
        Option("memory", size),
        " to hold them all",
    )


def _needed(table: Table, plan: Plan) -> float:
    side_by_side = min(len(plan.objectives), table.threads)
    return table.memory_needed(plan.joint_outputs * side_by_side)


def _fit_in_passes(table: Table, plan: Plan, monitors: Sequence[Monitor], is_held: bool) -> None:
    has_curvature = getattr(plan.loss, "softness", 1.0) > 0
    is_quick = table.whole is None and table.width * plan.joint_outputs <= _QUICK_WIDTH
    is_quick &= bool(plan.objectives[0].scaled_penalty(np.ones(table.width - 1)).is_smooth().all())
    if has_curvature and (is_quick or not is_held):
        for monitor in monitors:
            fit_by_newton(table, plan, monitor, is_held)
    # Huber's loss is sifted only as a last resort, where Newton steps have not begun.
    is_begun = has_curvature and (is_held or np.isfinite(monitors[0].best.objective))
    if plan.loss.has_kinks and not is_begun:
        from surestep.linear_model._few_passes.rounds import Sizes, fit_in_rounds

        sizes = Sizes.of(table, plan)
        most = _QUICK_SHARE if table.whole is None else _QUICK_SHARE_OF_A_WHOLE
        if sizes and (sizes.share <= most or not is_held):
            fit_in_rounds(table, plan, monitors, sizes, fit_all)


def _finish(table: Table, plan: Plan, monitors: Sequence[Monitor]) -> None:
    is_left = [
        not each.model or (each.status != "converged" and not each.exhausted) for each in monitors
    ]
    if not any(is_left):
        return
    from surestep.linear_model._solvers.fitting import fit_carefully

    def run(plan: Plan, fit: int) -> None:
        if is_left[fit]:
            monitors[fit].restart(plan)
            fit_carefully(table.rows, columns, plan, monitors[fit])

    columns = table.columns
    each_fit(run, plan, table.threads)
