"""Choosing the penalty's strength by the loss on held-out rows."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from surestep._core import Array, InputError
from surestep._passes import Rows, Run
from surestep.linear_model._kernels.rowwise import each_row
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._problem.objective import pose
from surestep.linear_model._solvers.path import alpha_range, path
from surestep.linear_model._table import Table
from surestep.linear_model._threads import each_fit


class Paths(NamedTuple):
    """Falling multiples of a plan's penalty, and those at which some fit has not converged."""

    plan: Plan
    alphas: Array
    unsolved: list[float]

    @staticmethod
    def spanning(table: Table, plan: Plan, count: int) -> "Paths":
        """From a strength that leaves almost nothing of the model to one that leaves almost all."""
        fits = range(len(plan.objectives))
        ends = np.array([alpha_range(pose(table.rows, table.columns, plan, k)) for k in fits])
        return Paths(plan, np.geomspace(ends[:, 0].max(), ends[:, 1].min(), count), [])

    def estimates(self, table: Table) -> Array:
        """Return those of all fits, with a first axis over the alphas."""
        by_fit = self._models(table)
        return np.array([self.plan.stacked(models) for models in zip(*by_fit, strict=True)])

    def held_out_losses(
        self, rows: Rows, folds: Sequence[tuple[Array, Array]], run: Run
    ) -> tuple[Array, int]:
        """Return the mean loss by alpha and fold, and the index of the best alpha."""
        ranks, weights = run.ranks, rows.row_weights
        totals = ranks.total(np.array([[weights[part].sum() for part in fold] for fold in folds]))
        # A fold with no weight on either side says nothing about alpha.
        is_telling, sums = totals.all(axis=1), []
        if not is_telling.any():
            raise InputError("No split of cv has rows of nonzero weight on both sides.")
        for k in np.flatnonzero(is_telling).tolist():
            training, held_out = map(rows.take, folds[k])
            by_fit = enumerate(self._models(Table.of(training, self.plan, run)))
            sums.append(np.mean([self._losses(held_out, *each) for each in by_fit], axis=0))
        losses = ranks.total(np.transpose(sums))
        return losses / totals[is_telling, 1], int(losses.sum(axis=1).argmin())

    def _models(self, table: Table) -> list[Sequence[Predictor]]:
        def run(plan: Plan, fit: int) -> Sequence[Predictor]:
            posed = pose(table.rows, columns, plan, fit)
            models, are_solved = zip(*path(posed, self.alphas, plan, fit), strict=True)
            self.unsolved.extend(self.alphas[~np.array(are_solved)])
            return models

        columns = table.columns
        return each_fit(run, self.plan._replace(callback=None), table.threads)

    def _losses(self, rows: Rows, fit: int, models: Sequence[Predictor]) -> list[float]:
        loss, (targets, baseline) = self.plan.objectives[fit].loss, self.plan.targets(rows, fit)
        values = loss.value if self.plan.is_joint else partial(each_row, "value", loss)
        X, weights = rows.matrix.astype(np.float64, copy=False), rows.row_weights
        return [float(weights @ values(each.predict(X) + baseline, targets)) for each in models]
