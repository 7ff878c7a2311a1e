"""A fit as the user posed it, on the columns as given."""

from typing import NamedTuple

from surestep._core import Array
from surestep._passes import Rows
from surestep.linear_model._null_model import NullModel, Outcomes, fit_null_model
from surestep.linear_model._plan import Objective, Plan
from surestep.linear_model._problem.columns import Columns


class Problem(NamedTuple):
    """One fit. `baseline` is the user's offset: what each row's prediction starts from."""

    columns: Columns
    objective: Objective
    targets: Array
    fit_intercept: bool
    baseline: Array

    def null_model(self) -> NullModel:
        columns = self.columns
        rows = Outcomes(self.targets, self.baseline, columns.weights, columns.n_rows, columns.ranks)
        return fit_null_model(self.objective.loss, rows, self.fit_intercept)


def pose(rows: Rows, columns: Columns, plan: Plan, fit: int) -> Problem:
    targets, baseline = plan.targets(rows, fit)
    return Problem(columns, plan.objectives[fit], targets, plan.fit_intercept, baseline)
