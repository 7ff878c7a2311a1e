"""Finding rows that are separated, so that an unpenalized loss falls without end.

Some rows' losses fall for ever in one direction: a label's margin may rise, and the mean for a
count of zero may sink. Rows are separated if some direction of the point, which the bounds allow
for ever, takes one of them that way and no row any other way.
"""

import numpy as np
from scipy.optimize import linprog

from surestep._core import Array
from surestep.linear_model._kernels import products
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._newton.metric import Metric
from surestep.linear_model._problem.objective import ScaledProblem

# Shifts that cancel are above this share of a typical one only on rows that cannot be separated.
_FLAT = 1e-6
# A margin's change counts as none below this share of the largest change.
_LEVEL = 1e-8
_MAX_ROUNDS, _ROWS_PER_ROUND = 50, 200


def separation(problem: ScaledProblem, best: Candidate, shifts: Array | None) -> Array | None:
    """Return each column's part in separating the rows, or None if nothing does.

    `shifts` are those of a proof, if there is one. They rule out most rows, and usually all.
    """
    design, ranks, (l1, l2, _, _) = problem.design, problem.ranks, problem.penalty
    if l1.any() or l2.any():
        return None
    flat = problem.escapes() != 0
    if shifts is not None:
        flat &= abs(shifts) < _FLAT * problem.null.squared_slope**0.5
    elif problem.loss.classifies:
        flat &= problem.gains(best.predictions) > 0
    if not ranks.total(flat.any()):
        return None
    if (alone := np.any([_separating_alone(each) for each in problem.two_sided()], 0)).any():
        return 1.0 * alone

    rows, zeros = np.flatnonzero(flat), np.zeros(design.width)
    metric = Metric(design, problem.shares * ~flat, zeros)
    # The fit has been running along such a direction, so that is tried before a search.
    direction, is_null = metric.null_part(best.point)
    if not (is_null and _separates(problem, rows, direction)):
        direction = _search(problem, rows, metric.nulls)
    return design.of_columns(direction**2) if _separates(problem, rows, direction) else None


def _separating_alone(problem: ScaledProblem) -> Array:
    """Tell for each column whether some threshold on it has no row on the wrong side."""
    design, ranks, (_, _, lower, upper) = problem.design, problem.ranks, problem.penalty
    least, most, counts = (np.full((2, design.rows.width), x) for x in (np.inf, -np.inf, 0.0))
    # A row that must stay where it is belongs to both sides.
    sides = [np.flatnonzero(problem.escapes() * side >= 0) for side in (-1, 1)]
    for each in zip(sides, least, most, counts, strict=True):
        products.column_ranges(design.rows, *each)
    has_zeros = counts < [[len(rows)] for rows in sides]
    # Without an intercept the threshold is zero, which so belongs to both sides.
    has_zeros |= not design.scaling.intercept_factor
    least = np.min(ranks.gather(np.minimum(least, np.where(has_zeros, 0.0, np.inf))), axis=0)
    most = np.max(ranks.gather(np.maximum(most, np.where(has_zeros, 0.0, -np.inf))), axis=0)
    rising = (most[0] <= least[1]) & (least[0] < most[1]) & np.isinf(upper[:-1])
    falling = (most[1] <= least[0]) & (least[1] < most[0]) & np.isinf(lower[:-1])
    return rising | falling


def _gains(problem: ScaledProblem, rows: Array, direction: Array) -> Array:
    return problem.gains(problem.design.predict(direction))[rows]


def _limits(problem: ScaledProblem, directions: Array) -> Array:
    """Return the entries that the bounds keep from being negative."""
    _, _, lower, upper = problem.penalty
    return np.concatenate([directions[lower > -np.inf], -directions[upper < np.inf]])


def _separates(problem: ScaledProblem, rows: Array, direction: Array) -> bool:
    gains, size = _gains(problem, rows, direction), abs(direction).max()
    extremes = problem.ranks.gather((gains.max(initial=0.0), -gains.min(initial=0.0)))
    gain, loss = np.max(extremes, axis=0)
    allowed = (_limits(problem, direction) >= -_LEVEL * size).all()
    return bool(allowed and gain > _LEVEL * size and loss <= _LEVEL * gain)


def _search(problem: ScaledProblem, rows: Array, nulls: Array) -> Array:
    """Return the least mix of the nulls that separates these rows, or else one that does not.

    A linear program asks for a mean gain of 1. It takes in rows as it finds them on the wrong side.
    """
    design, ranks = problem.design, problem.ranks
    if not nulls.size:
        return np.zeros(design.width)
    mean = problem.gain_gradient(rows) / ranks.total(len(rows))
    table = np.vstack([mean @ nulls, _limits(problem, nulls)])
    for _ in range(_MAX_ROUNDS):
        floors = np.eye(1, len(table))[0]
        mix = linprog(np.ones(2 * nulls.shape[1]), np.hstack([-table, table]), -floors).x
        found = np.zeros(design.width) if mix is None else nulls @ np.subtract(*np.split(mix, 2))
        direction = ranks.first(found)
        if not direction.any() or _separates(problem, rows, direction):
            break
        gains = _gains(problem, rows, direction)
        worst = rows[np.argsort(gains)[:_ROWS_PER_ROUND]]
        added = np.column_stack([_gains(problem, worst, null) for null in nulls.T])
        table = np.vstack([table, ranks.join(added)])
    return direction
