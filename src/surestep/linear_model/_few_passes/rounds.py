"""A loss with kinks, after Portnoy and Koenker, "The Gaussian hare and the Laplacian tortoise".

Fit a sample. Then in each round, one pass sifts the rows, the careful solver takes the small
problem that is left, and one pass measures how far the true objective is above that problem's. Its
bound holds for both, so one round usually proves the gap.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Floats
from surestep._passes import Rows, Run
from surestep._passes.blocks import blocks, in_blocks
from surestep.linear_model._few_passes.design import Design, influential_sample
from surestep.linear_model._few_passes.sieve import Sieve, Sifted
from surestep.linear_model._monitor import ULPS, Candidate, Monitor
from surestep.linear_model._null_model import ROUNDING, lower_quantile
from surestep.linear_model._plan import Plan
from surestep.linear_model._solvers.fitting import fit_carefully
from surestep.linear_model._table import BYTES_PER_OUTPUT, Table
from surestep.linear_model._threads import each_fit

# A row is doubtful within this many standard errors of the sample's fit.
_DOUBT = 4.5
# Only a precise fit to the sample shows ties, and serves rows whose noise is small.
_SAMPLE_TOL, _SAMPLE_STEPS, _MOST_ROUNDS = 1e-9, 200, 30
# The small problem's share of the tolerance. It holds few of the tied rows that count in the gap.
_SHARE_OF_TOL, _SHARE_WITH_TIES = 0.3, 0.01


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
        room = table.room * table.run.ranks.count
        for together in range(len(plan.objectives), 0, -1):
            cost = 2 * together * row + min(together, table.threads) * (row + BYTES_PER_OUTPUT)
            sample = max(least, (root * n_rows * cost / room) ** 2)
            if sample <= (n_rows / 2 if together == 1 else max(least, n_rows / 10)):
                return Sizes(sample, root / sample**0.5, together)
        return None


class _Trial(NamedTuple):
    """A small problem's solution, its loss's rise from the centre, and its monitor."""

    point: Floats
    rise: float
    small: Monitor


def fit_in_rounds(
    table: Table,
    plan: Plan,
    monitors: Sequence[Monitor],
    sizes: Sizes,
    fit_sample: Callable[[Table, Plan], list[Monitor]],
) -> None:
    """Leave in each monitor its best model and bound."""
    design, left = Design(table), []
    sample, certain = influential_sample(design, plan, sizes.sample)
    precise = plan._replace(tol=_SAMPLE_TOL, callback=None, max_iter=_SAMPLE_STEPS)
    for monitor, pilot in zip(monitors, fit_sample(sample, precise), strict=True):
        sieve = Sieve(design, plan, monitor.fit, design.to_point(pilot.model), certain)
        sieve.calibrate(sample, sizes.share)
        left.append((sieve, monitor))
    del sample
    for _ in range(_MOST_ROUNDS):
        batches = [left[k : k + sizes.together] for k in range(0, len(left), sizes.together)]
        left = [fit for batch in batches for fit in _run_round(table, plan, batch)]


def _run_round(table: Table, plan: Plan, fits: list[tuple[Sieve, Monitor]]) -> list[Any]:
    """Return the fits that need another."""

    def sift(parts: Iterable[Rows]) -> list[Sifted]:
        return reduce(merge, ([sieve.sift(rows) for sieve, _ in fits] for rows in parts))

    def merge(first: list[Sifted], second: list[Sifted]) -> list[Sifted]:
        return list(map(Sifted.joined, first, second))

    # Each rank keeps what it has sifted, and they solve the small problems together.
    own, sifted = table.chunks.map(lambda chunk: sift(blocks(chunk))), dict[int, Sifted]()
    nothing = sift([table.sample.take(np.arange(0))])
    table.run.ranks.gather_made(lambda: sifted.update(enumerate(reduce(merge, own, nothing))))
    trials = each_fit(
        lambda _, k: _solved(*fits[k], fits[k][0].small_problem(sifted.pop(k))),
        plan._replace(objectives=plan.objectives[: len(fits)]),
        table.threads,
    )

    def compared(rows: Rows) -> Floats:
        pairs = ((sieve, trial.point) for (sieve, _), trial in zip(fits, trials, strict=True))
        return np.array([s.compare(point, rows, *plan.targets(rows, s.fit)) for s, point in pairs])

    outcomes = zip(fits, trials, in_blocks(table.chunks, compared), strict=True)
    return [fit for fit, trial, means in outcomes if not _is_done(*fit, trial, *means)]


def _solved(sieve: Sieve, monitor: Monitor, rows: Rows) -> _Trial:
    plan = sieve.plan._replace(
        objectives=[sieve.plan.objectives[sieve.fit]],
        n_classes=0,
        tol=monitor.tol * (_SHARE_WITH_TIES if sieve.has_ties else _SHARE_OF_TOL),
        callback=None,
    )
    small = Monitor(plan, 0, sieve.design.to_model(sieve.centre))
    small.newton_steps, small.epochs = monitor.newton_steps, monitor.epochs
    ranks = sieve.design.table.run.ranks
    fit_carefully(rows, Table.of(rows, plan, Run(ranks=ranks, threads=1)).columns, plan, small)
    point = ranks.first(sieve.design.to_point(small.model))
    return _Trial(point, ranks.total(sieve.compare(point, rows, *plan.targets(rows, 0))[0]), small)


def _is_done(
    sieve: Sieve, monitor: Monitor, trial: _Trial, rise: float, loss: float, typical: float
) -> bool:
    """Record the trial, given the table's means, and move the sieve to it if it is better."""
    table, (point, small_rise, small) = sieve.design.table, trial
    excess = max(rise - small_rise, 0.0)
    penalty = sieve.plan.objectives[sieve.fit].scaled_penalty(np.ones(table.width - 1))
    charge = table.agreed(penalty.at(point))
    rise += charge - table.agreed(penalty.at(sieve.centre))
    for name in ("newton_steps", "epochs", "noise", "lost", "fault", "culprits"):
        setattr(monitor, name, getattr(small, name))
    if rise <= ULPS * (typical + charge) or np.isinf(monitor.best.objective):
        monitor.best = Candidate(point, np.empty(0), loss + charge, typical + charge)
        monitor.model, monitor.objective = sieve.design.to_model(point), loss + charge
    monitor.record(loss + charge - excess - max(small.best.objective - small.bound, 0.0))
    sieve.earlier.append(sieve.centre if rise < 0 else point)
    sieve.centre = point if rise < 0 else sieve.centre
    # Huge targets inflate the monitor's noise, but not the excess's.
    noise = min(monitor.noise, ROUNDING * lower_quantile(abs(table.sample.target), 0.9) or np.inf)
    is_tight = excess <= monitor.tolerance + noise
    return monitor.exhausted or (is_tight and (monitor.converged or not small.converged))
