"""Leaving out the rows that say nothing about the terms, because they can be fitted exactly."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from surestep._core import Floats, InputError, Mask, counted
from surestep._passes import Chunks, Rows
from surestep.linear_model._absorbed.design import Design
from surestep.linear_model._absorbed.fitting import check_served, losses_of
from surestep.linear_model._absorbed.levels import Factors
from surestep.linear_model._absorbed.separation import escape_route
from surestep.linear_model._task import Solution, Task, linear_predictions

# The row that escapes fastest moves by 1, and those that stay by far less than this.
_ESCAPING = 1e-4
# The search factorizes a matrix of this many rows and columns at each step.
_MOST_TERMS = 5000
# A log-odds of 0.5 a standard deviation lies about sqrt(observations) / 5 errors from 0. Its
# interval holds the truth under 90% of the time once a bias is over 4 / 5 of an error.
_TOLERABLE_BIAS, _LEAST_BIAS = 4, 0.01


def informative_rows(rows: Chunks[Rows], task: Task) -> tuple[Chunks[Rows], list[str]]:
    """Return the rows to fit, with warnings on those left out and on groups that are too short."""
    check_served(task)
    rows, notes = without_exact_groups(rows, task)
    return rows, notes + _short_groups(rows, task)


def without_exact_groups(rows: Chunks[Rows], task: Task) -> tuple[Chunks[Rows], list[str]]:
    """Drop groups whose effect would be infinite, and groups of one row, until none is left."""
    factors, escape = Factors(task.n_levels), losses_of(task)[0].escape
    one_sided = "all of one class" if task.loss == "log_loss" else "all 0"
    is_dropped, losses = np.zeros(factors.size, bool), Counter[str]()

    def is_left(chunk: Rows) -> Mask:
        return factors.dummies(chunk) @ is_dropped == 0

    def by_level(chunk: Rows) -> tuple[int, Floats]:
        """Count each level's observations, and those that keep its effect from either infinity."""
        left, escapes = is_left(chunk), escape(chunk.target)
        counts = left if chunk.frequency is None else left * chunk.frequency
        columns = np.column_stack([counts, left & (escapes >= 0), left & (escapes <= 0)])
        return int(left.sum()), factors.dummies(chunk).T @ columns

    count, sums = rows.summarize(by_level)
    while True:
        found = (sums[:, 0] > 0) & (sums[:, 1:] == 0).any(axis=1)
        why = f"in absorbed groups whose targets are {one_sided}"
        if not found.any():
            found, why = sums[:, 0] == 1, "alone in an absorbed group"
        if not found.any():
            break
        is_dropped |= found
        before, (count, sums) = count, rows.summarize(by_level)
        losses[why] += before - count
    notes = [f"{counted(lost, 'row')} {why}" for why, lost in losses.items()]
    if notes and not count:
        raise InputError(f"No row is left to fit without {' and '.join(notes)}.")
    kept = rows.map(lambda chunk: chunk.take(is_left(chunk))).kept() if losses else rows
    return kept, [f"Left out {note}." for note in notes]


def separated_rows(rows: Chunks[Rows], solution: Solution) -> tuple[Chunks[Rows], list[str]]:
    """Drop the rows that the terms and effects can take to a mean of 0, or to a sure class.

    There may be two classes at most. Complete separation leaves no rows.
    """
    task = solution.task
    if task.positive or task.n_terms > _MOST_TERMS:
        return rows, []
    n_levels = task.n_levels or [1] * task.fit_intercept

    def plain(chunk: Rows) -> Rows:
        """Weights make no difference, and an intercept is a factor of one level."""
        absorbed = chunk.absorbed or (np.zeros(chunk.size, np.int32),)
        return chunk._replace(weights=None, absorbed=absorbed)

    def staying(design: Design, route: Floats, chunk: Rows) -> Rows:
        return chunk.take(abs(design.block(plain(chunk)).times(route)) < _ESCAPING)

    def unmoved(estimates: Floats, effects: Sequence[Floats], chunk: Rows) -> Rows:
        moves = linear_predictions(estimates, effects, chunk._replace(offset=None))
        return chunk.take(abs(moves[:, 0]) < _ESCAPING)

    before = rows.summarize(lambda chunk: chunk.size)
    if solution.escape:  # That saves the first search.
        rows = rows.map(partial(unmoved, *solution.escape)).kept()
    while count := rows.summarize(lambda chunk: chunk.size):
        design = Design(rows.map(plain), n_levels)
        if (route := escape_route(design, losses_of(task)[0].escape)) is None:
            break
        rows = rows.map(partial(staying, design, route)).kept()
    if count == before:
        return rows, []
    what = "class" if task.loss == "log_loss" else "target of 0"
    lost = counted(before - count, "row")
    return rows, [f"Left out {lost} whose {what} is predicted exactly, by infinite estimates."]


def _short_groups(rows: Chunks[Rows], task: Task) -> list[str]:
    """Groups of T observations make log-odds about T / (T - 1) times too large (Neyman, Scott)."""
    if task.loss != "log_loss":
        return []
    factors = Factors(task.n_levels)

    def by_level(chunk: Rows) -> Floats:
        trials = chunk.frequency if task.n_classes else chunk.weights
        return factors.dummies(chunk).T @ (np.ones(chunk.size) if trials is None else trials)

    sizes = rows.summarize(by_level)
    count, effects = sizes[factors.spans[0]].sum(), np.count_nonzero(sizes)
    bias = effects / max(count - effects, effects, 1)
    if bias < _LEAST_BIAS or bias * np.sqrt(count) <= _TOLERABLE_BIAS:
        return []
    return [
        f"With {count / effects:.1f} observations for each absorbed effect, the coefficients lie "
        f"about {bias:.0%} too far from 0, and their intervals may miss the truth. Absorb coarser "
        "groups, or fit the chances by least squares."
    ]
