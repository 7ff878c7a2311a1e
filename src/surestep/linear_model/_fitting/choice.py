"""Which solver gets a table."""

from collections.abc import Sequence

from surestep._core import InputError
from surestep.linear_model._fitting.table import Table
from surestep.linear_model._monitor import Monitor
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._threads import each_fit


def fit_all(table: Table, plan: Plan, starts: Sequence[Predictor] | None = None) -> list[Monitor]:
    """Return the monitor of each fit, which holds its model."""
    from surestep.linear_model._solvers.fitting import fit_carefully

    if (
        plan.loss.log_link
        and plan.fit_intercept
        and not table.chunks.summarize(lambda rows: int(rows.target.any()))
    ):
        raise InputError(f"Every target is 0, so the {plan.loss.name} loss has no optimum.")

    def run(plan: Plan, fit: int) -> Monitor:
        monitor = Monitor(plan, fit, starts[fit] if starts else None)
        fit_carefully(table.rows, columns, plan, monitor)
        return monitor

    columns = table.columns
    return each_fit(run, plan, table.threads)
