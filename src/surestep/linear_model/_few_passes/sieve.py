"""A loss with kinks, after Portnoy and Koenker, "The Gaussian hare and the Laplacian tortoise".

Given a sample's fit, nearly every row is surely on one side of its kink: its shift has settled. One
pass keeps the doubtful rows, and replaces each group of the others by its mean. By convexity, the
small problem that is left lies below the true one, so its bound holds for both. The two agree
unless a group straddles a kink, and one more pass measures by how much they differ.

If that is too much, the next round splits the groups by their side of every fit so far, and by
direction, as in Park and Klabjan, "An aggregate and iterative disaggregate algorithm". Rows that
lie on the fit itself, as where targets tie, are grouped by direction from the start.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Rows, Run
from surestep._passes.blocks import gram, in_blocks
from surestep.linear_model._basis import EPSILON
from surestep.linear_model._few_passes.design import (
    Design,
    influential_sample,
    lengths,
    product,
    sketch_of,
)
from surestep.linear_model._kernels.rowwise import each_row
from surestep.linear_model._monitor import ULPS, Candidate, Monitor
from surestep.linear_model._null_model import lower_quantile, outlier_cap
from surestep.linear_model._plan import Plan
from surestep.linear_model._solvers.fitting import fit_carefully
from surestep.linear_model._table import BYTES_PER_OUTPUT, Table
from surestep.linear_model._threads import each_fit

FitAll = Callable[[Table, Plan], list[Monitor]]

# A row is doubtful within this many standard errors of the sample's fit.
_DOUBT = 4.5
_SKETCH = 24
# The share of the rows that tells their density at the kink.
_NEAR = 0.1
# A row is tied if it is within this share of a long distance from a kink, and such rows are grouped
# if they are this share of all. Only a precise fit to the sample tells.
_TIED, _PILE, _SAMPLE_TOL, _SAMPLE_STEPS = 1e-7, 0.02, 1e-9, 200
# Groups are split by at most so many directions and earlier fits.
_DIRECTIONS, _REMEMBERED, _MOST_ROUNDS = 13, 12, 30
_CELLS_FOR_GROUPS = 2**22


class Sizes(NamedTuple):
    """The rows to sample, the share to keep for each fit, and how many fits share their passes."""

    sample: float
    share: float
    together: int

    @staticmethod
    def of(table: Table, plan: Plan) -> "Sizes | None":
        """Return the sizes that make least work within the budget, if any save much of it."""
        n_rows, row = table.survey.n_rows, table.survey.bytes / table.survey.n_rows
        least, root = table.width**0.5 * n_rows ** (2 / 3), _DOUBT * table.width**0.5
        for together in range(len(plan.objectives), 0, -1):
            cost = 2 * together * row + min(together, table.threads) * (row + BYTES_PER_OUTPUT)
            sample = max(least, (root * n_rows * cost / table.room) ** 2)
            if sample <= (n_rows / 2 if together == 1 else max(least, n_rows / 10)):
                return Sizes(sample, root / sample**0.5, together)
        return None


class _Reduced(NamedTuple):
    """The doubtful rows; and by key, the sums of the others' columns, targets and baselines."""

    kept: list[Rows]
    keys: Array
    sums: Floats


def fit_by_sieve(
    table: Table, plan: Plan, monitors: Sequence[Monitor], sizes: Sizes, fit_all: FitAll
) -> None:
    """Leave in each monitor its best model and bound. `fit_all` fits the sample."""
    design = Design(table)
    sample, certain = influential_sample(design, plan, sizes.sample)
    pilots = fit_all(sample, plan._replace(tol=_SAMPLE_TOL, callback=None, max_iter=_SAMPLE_STEPS))
    sieves = [_Sieve(design, certain, plan, *each) for each in zip(monitors, pilots, strict=True)]
    for sieve in sieves:
        sieve.measure(sample, sizes.share)
    del sample
    for _ in range(_MOST_ROUNDS):
        sieves = [sieve for sieve in sieves if not sieve.is_done]
        for first in range(0, len(sieves), sizes.together):
            _run_round(table, plan, sieves[first : first + sizes.together])


def _run_round(table: Table, plan: Plan, sieves: Sequence["_Sieve"]) -> None:
    def solve(_: Plan, k: int) -> None:
        sieves[k].solve(reduced.pop(k))

    def merge(first: Any, second: Any) -> dict[int, _Reduced]:
        return {k: _joined(first[k], second[k]) for k in first}

    reduced = in_blocks(
        table.chunks, lambda rows: {k: each.reduce(rows) for k, each in enumerate(sieves)}, merge
    )
    each_fit(solve, plan._replace(objectives=plan.objectives[: len(sieves)]), table.threads)
    means = in_blocks(table.chunks, lambda rows: np.array([each.compare(rows) for each in sieves]))
    for sieve, each in zip(sieves, means, strict=True):
        sieve.judge(*each)


class _Sieve:
    """One fit. Its `centre` is the best point so far, and its `trials` the other ones."""

    def __init__(
        self, design: Design, certain: Array, plan: Plan, monitor: Monitor, pilot: Monitor
    ) -> None:
        self.design, self.certain, self.plan, self.monitor = design, certain, plan, monitor
        self.table, self.objective = design.table, plan.objectives[monitor.fit]
        self.loss: Any = self.objective.loss
        self.centre, self.trials, self.is_done = design.to_point(pilot.model), list[Floats](), False
        self.agreed = self.table.agreed

    def measure(self, sample: Table, share: float) -> None:
        """Find how far the centre's predictions may be off, and so which rows are doubtful.

        That is the sandwich K^-1 G K^-1, where K weighs the sample by its density at the kink. The
        noise may differ vastly between rows, so a first sandwich sets the bandwidths of a second.
        """
        design, surveyed, loss = self.design, self.table.sample, self.loss
        distances = self._distances(surveyed)
        tied = self.agreed(_TIED * lower_quantile(distances, 1 - _PILE))
        is_piled = self.agreed(np.mean(distances <= tied)) > _PILE
        self.has_ties = is_piled and not loss.softness
        self.tied = tied if self.has_ties else -1.0

        def reach(share: float) -> float:
            """Return the distance, over the spread, within which this share of the rows lies."""
            ratios = (distances / lengths(design.times(surveyed, self.sketch)))[distances > tied]
            rank = min(share * surveyed.size / max(len(ratios), 1), 1.0)
            return self.agreed(lower_quantile(ratios, rank) if len(ratios) else 1.0)

        def density(near: float, rows: Rows) -> Floats:
            bandwidths = near * lengths(design.times(rows, self.sketch))
            return rows.row_weights / np.maximum(self._distances(rows), bandwidths)

        squares = in_blocks(
            sample.chunks, lambda rows: gram(design.columns(rows), rows.row_weights**2)
        )
        self.sketch = np.eye(self.table.width)[:, -1:]
        for _ in range(2):
            basis = design.span(sample.chunks, partial(density, reach(_NEAR)))
            values, vectors = np.linalg.eigh(basis.directions.T @ squares @ basis.directions)
            roots = np.sqrt(np.maximum(values, EPSILON * values.max()))
            self.sketch = self.agreed(sketch_of(basis.directions @ (vectors * roots), _SKETCH))
        self.nulls, self.dependent = basis.nulls, basis.dependent
        # A quantile's rank varies less the further out it is.
        self.reach = reach(
            share * (2 * (-loss.low * loss.high) ** 0.5 / (loss.high - loss.low) or 1)
        )
        self.cap = outlier_cap(loss, loss.value(*self._predictions(surveyed, self.centre)))

    def reduce(self, rows: Rows) -> _Reduced:
        design, weights = self.design, rows.row_weights
        targets, baseline = self.plan.targets(rows, self.monitor.fit)
        points = np.column_stack([self.centre, *self.trials[-_REMEMBERED:]])
        products = design.times(rows, np.hstack([points, self.sketch]))
        residuals, spreads = products[: points.shape[1]], products[points.shape[1] :]
        residuals += baseline - targets
        distances = self._distance(residuals[0])
        is_tied = distances <= self.tied
        is_kept = (distances < self.reach * lengths(spreads)) & ~is_tied
        if len(self.certain):
            is_kept |= (
                self.certain.take(self.certain.searchsorted(rows.ids), mode="clip") == rows.ids
            )

        keys: Array = np.zeros(rows.size, np.int8)
        if self.trials or self.has_ties:
            bits = min(_DIRECTIONS, int(np.log2(_CELLS_FOR_GROUPS / self.table.width)))
            keys = 2 ** np.arange(len(spreads[:bits])) @ (spreads[:bits] > 0)
            keys = np.where(is_tied | bool(self.trials), 1 + keys, 0)
        for each in residuals[::-1]:
            keys = 3 * keys + (each > self.loss.dead_zone) + (each >= -self.loss.dead_zone)
        keys = 2 * keys + (self.loss.classifies & (targets > 0))
        chosen = np.flatnonzero(is_kept)
        kept = Rows(
            rows.matrix[chosen],
            targets[chosen],
            rows.ids[chosen],
            weights[chosen],
            offset=baseline[chosen],
        )
        return _Reduced(
            [kept],
            *_summed(
                keys,
                weights * ~is_kept,
                rows.matrix,
                np.array([np.ones(rows.size), targets, baseline]).T,
            ),
        )

    def solve(self, reduced: _Reduced) -> None:
        """Take the small problem's solution as the next trial."""
        sums, dependent = reduced.sums[reduced.sums[:, -3] > 0], np.flatnonzero(self.dependent)
        sums[:, :-3] -= sums[:, -3:-2] * self.design.offsets
        # Rounding in the sums must not tell apart columns that are the same in every row.
        sums[:, dependent] -= np.linalg.solve(
            self.nulls[dependent].T, (sums[:, :-2] @ self.nulls).T
        ).T
        weights = sums[:, -3]
        matrix = sums[:, :-3] / weights[:, None] + self.design.offsets
        targets, baseline = sums[:, -2:].T / weights
        groups = Rows(
            sparse.csr_matrix(matrix) if sparse.issparse(reduced.kept[0].matrix) else matrix,
            np.sign(targets) if self.loss.classifies else targets,
            np.zeros(len(weights), reduced.kept[0].ids.dtype),
            weights,
            offset=baseline,
        )
        rows = Rows.join([*reduced.kept, groups])
        reduced.kept.clear()
        monitor = self.monitor
        # All the tied rows count in the gap, but only some of them in this one.
        tol = monitor.tol * (0.01 if self.has_ties else 0.3)
        left = monitor.max_iter - monitor.newton_steps - monitor.epochs
        plan = Plan([self.objective], 0, self.plan.fit_intercept, tol, left, seed=self.plan.seed)
        self.inner = inner = Monitor(plan, 0, self.design.to_model(self.centre))
        fit_carefully(rows, Table.of(rows, plan, Run(threads=1)).columns, plan, inner)
        self.trial = self.agreed(self.design.to_point(inner.model))
        self.promised = self._compared(rows, *plan.targets(rows, 0))[0]

    def compare(self, rows: Rows) -> Floats:
        return self._compared(rows, *self.plan.targets(rows, self.monitor.fit))

    def judge(self, change: float, loss: float, typical: float) -> None:
        """Record the trial, given the means of `compare` over the table."""
        monitor, inner = self.monitor, self.inner
        penalty = self.objective.scaled_penalty(np.ones(self.table.width - 1))
        charge, excess = penalty.at(self.trial), max(change - self.promised, 0.0)
        figures = [
            charge,
            charge - penalty.at(self.centre) + change,
            excess,
            inner.lost,
            inner.noise,
        ]
        figures += [
            max(inner.best.objective - inner.bound, 0.0),
            inner.newton_steps,
            inner.epochs,
            inner.converged,
        ]
        charge, rise, excess, lost, monitor.noise, gap, steps, epochs, solved = self.agreed(
            np.array(figures)
        )
        monitor.newton_steps += int(steps)
        monitor.epochs += int(epochs)
        trial = Candidate(self.trial, self.trial[:0], loss + charge, typical + charge)
        if rise <= ULPS * trial.typical_objective or np.isinf(monitor.best.objective):
            monitor.best, monitor.objective, monitor.lost = trial, trial.objective, lost
            monitor.model = self.design.to_model(self.trial)
        self.trials.append(self.centre if rise < 0 else self.trial)
        self.centre = self.trial if rise < 0 else self.centre
        monitor.record(trial.objective - excess - gap)
        is_tight = excess <= monitor.tolerance + monitor.noise
        self.is_done = monitor.exhausted or (is_tight and (monitor.converged or not solved))
        if self.is_done and not monitor.converged:
            monitor.fault, monitor.culprits = self.table.run.ranks.gather(
                (inner.fault, inner.culprits)
            )[0]

    def _predictions(self, rows: Rows, point: Floats) -> tuple[Floats, Floats]:
        targets, baseline = self.plan.targets(rows, self.monitor.fit)
        return self.design.times(rows, point[:, None])[0] + baseline, targets

    def _distances(self, rows: Rows) -> Floats:
        return self._distance(np.subtract(*self._predictions(rows, self.centre)))

    def _distance(self, residuals: Floats) -> Floats:
        """Return how far each row is from where its slope changes."""
        flat = self.loss.softness * self.loss.high
        return np.maximum(abs(abs(residuals) - self.loss.dead_zone) - flat, 0.0)

    def _compared(self, rows: Rows, targets: Floats, baseline: Floats) -> Floats:
        """Return the rows' parts of how much the trial's loss exceeds the centre's, of that loss,
        and of its typical part. No huge target's rounding gets into the first.
        """
        loss, shares = self.loss, rows.row_weights / self.table.survey.weight
        before, moves = self.design.times(rows, np.c_[self.centre, self.trial - self.centre])
        before += baseline
        losses = each_row("value", loss, before + moves, targets)
        reach = abs(moves) + (loss.dead_zone + loss.softness * loss.high)
        labels = targets * loss.classifies
        near = labels + np.minimum(np.maximum(before - targets, -reach), reach)
        changes = each_row("value", loss, near + moves, labels) - each_row(
            "value", loss, near, labels
        )
        return np.array([shares @ changes, shares @ losses, shares @ np.minimum(losses, self.cap)])


def _summed(keys: Array, weights: Floats, *matrices: Any) -> tuple[Array, Floats]:
    """Return the distinct keys, and for each the weighted sum of its rows of the matrices."""
    if keys.max(initial=0) < 6:  # With only sides and labels, a dense product is much faster.
        distinct = np.flatnonzero([key in keys for key in range(6)])
        members = (keys == distinct[:, None]) * weights
    else:
        distinct, codes = np.unique(keys, return_inverse=True)
        members = sparse.csc_matrix((weights, codes, np.arange(len(keys) + 1)))
    return distinct, np.hstack([product(members, matrix) for matrix in matrices])


def _joined(first: _Reduced, second: _Reduced) -> _Reduced:
    keys, sums = np.r_[first.keys, second.keys], np.vstack([first.sums, second.sums])
    return _Reduced(first.kept + second.kept, *_summed(keys, np.ones(len(keys)), sums))
