"""A model's record on new rows: scores, calibration, lift and coverage, as plain tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Array, Floats
from surestep._passes import Chunks, Rows, quantiles
from surestep._statistics.intervals import Calibration, Interval
from surestep._statistics.responses import class_scores, log_chances, responses
from surestep._statistics.scores import Scores, means, score
from surestep._statistics.sums import frequencies, tally
from surestep.linear_model._task import Solution

Table = dict[str, Array]
"""Columns of equal length, or none."""

_BINS = 10
_LEVELS = 0.5, 0.8, 0.9, 0.95


class Evaluation(NamedTuple):
    """`fit` is an index among the model's fits. Each `bin` has about a tenth of the weight."""

    scores: list[Scores]
    calibration: Table
    """fit, bin, rows, predicted, actual: means in bins from the lowest predictions up.

    For a class, these are its chance and its share. A quantile's `actual` is the mean target, and
    it also has `coverage`: the share of rows at or below it.
    """
    lift: Table
    """fit, bin, share, captured, lift: from the highest predictions down.

    `share` of the weight holds `captured` of the target's total, and `lift` is their ratio.
    """
    coverage: Table
    """kind ("quantile" or "interval"), level, coverage, and an interval's mean width."""


def evaluate(
    rows: Chunks[Rows], solution: Solution, calibrations: Sequence[Calibration] = ()
) -> Evaluation:
    """Every row must have a prediction."""
    scores = score(rows, solution)
    calibration, lift = zip(
        *(_by_bin(rows, solution, k) for k in range(len(solution.estimates))), strict=True
    )
    coverage = _coverage(rows, solution, scores, calibrations)
    return Evaluation(scores, _stacked(calibration), _stacked(lift), coverage)


def _stacked(tables: Sequence[Table]) -> Table:
    tables = [each for each in tables if each] or [{}]
    return {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}


def _by_bin(rows: Chunks[Rows], solution: Solution, k: int) -> tuple[Table, Table]:
    task = solution.task
    is_rate = task.losses[0].log_link

    def columns(chunk: Rows) -> tuple[Floats, Floats, Floats]:
        """What is predicted, what happened, and the exposure for a rate."""
        linear, exposure = solution.linear(chunk), np.ones(chunk.size)
        if not task.n_classes:
            exposure = np.exp(chunk.offset) if is_rate and chunk.offset is not None else exposure
            return responses(task, linear)[:, k], chunk.target, exposure
        own, logarithms = k + (linear.shape[1] == 1), log_chances(task, linear)
        predicted = class_scores(linear) if logarithms is None else np.exp(logarithms)
        return predicted[:, own], 1.0 * (chunk.target == own), exposure

    def ranked(chunk: Rows) -> tuple[Floats, Floats]:
        predicted, _, exposure = columns(chunk)
        # Rounding keeps rows with equal predictions in one bin.
        return (predicted / exposure).astype(np.float32).astype(float), chunk.row_weights * exposure

    def keyed(chunk: Rows) -> tuple[Array, Floats]:
        predicted, actual, exposure = columns(chunk)
        parts = np.array([exposure, predicted, actual, actual <= predicted]) * chunk.row_weights
        return np.searchsorted(edges, ranked(chunk)[0]), np.vstack([frequencies(chunk), parts]).T

    edges = quantiles(rows.map(ranked), np.arange(1, _BINS) / _BINS)
    counts, weights, predicted, actual, below = tally(rows, keyed)[1].T
    names = {"fit": np.full(len(counts), k), "bin": np.arange(1, len(counts) + 1)}
    calibration = names | {
        "rows": counts,
        "predicted": predicted / weights,
        "actual": actual / weights,
    }
    if task.quantiles:
        calibration["coverage"] = below / weights
    if actual.min() < 0 or not actual.any():  # A share of a total needs parts that are positive.
        return calibration, {}
    share, captured = (each[::-1].cumsum() / each.sum() for each in (weights, actual))
    return calibration, names | {"share": share, "captured": captured, "lift": captured / share}


def _coverage(
    rows: Chunks[Rows],
    solution: Solution,
    scores: list[Scores],
    calibrations: Sequence[Calibration],
) -> Table:
    levels = solution.task.quantiles
    highest = min((1 - 1 / (len(each.margins) + 1) for each in calibrations), default=0)
    intervals = {each: Interval(calibrations, levels, each) for each in _LEVELS if each <= highest}

    def values(chunk: Rows) -> dict[Any, Array]:
        linear, found = solution.linear(chunk), {}
        for level, interval in intervals.items():
            lower, upper = interval.around(linear).T
            is_held = (lower <= chunk.target) & (chunk.target <= upper)
            found[level] = np.column_stack([is_held, upper - lower])
        return found

    lines: list[Any] = [
        ("quantile", level, each["coverage"], np.nan)
        for level, each in zip(levels, scores, strict=False)
    ]
    if intervals:
        lines += [("interval", level, *each) for level, each in sorted(means(rows, values).items())]
    names = "kind", "level", "coverage", "width"
    return dict(zip(names, map(np.array, zip(*lines, strict=True)), strict=False))
