"""The margins of prediction intervals, from rows that the fit has not seen."""

import math
from functools import partial

import numpy as np

from surestep._core import Array, Floats
from surestep._passes import Chunks, Rows, draws
from surestep._statistics.factors import has_nested
from surestep._statistics.intervals import SLACK, Calibration, stops
from surestep._statistics.record import Layout
from surestep._statistics.sums import frequencies
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Solution

_FOLDS, _ENOUGH, _MOST_ROWS, _MOST_LEVELS = 10, 5_000, 50_000, 499
# With this many rows or clusters for each parameter, a fit does as well on new rows as on its own.
_NO_OVERFITTING = 2_000
_PADDING = 0.25
_LUMP = 0.01
_FOLD_STREAM, _SAMPLE_STREAM = 1, 99


def calibrate(
    rows: Chunks[Rows], solution: Solution, layout: Layout, held_out: Chunks[Rows] | None = None
) -> tuple[Calibration, ...]:
    """One for each band between two quantiles, from the outermost inwards."""
    levels = sorted(solution.task.quantiles)
    if len(levels) < 2:
        return ()
    # New rows come in new clusters, unless the model needs to know a cluster to predict it.
    way = 0 if layout.n_clusters and not has_nested(rows, solution.task, layout) else None
    if held_out and (count := held_out.summarize(lambda chunk: frequencies(chunk).sum())):
        table = _sample(held_out, solution, way, count)
    else:
        table = _cross_fitted(rows, solution, None if way is None else layout.n_clusters[0])
    *fits, actual, units = table[np.isfinite(table).all(axis=1)].T
    calibrations = []
    for k in range(len(levels) // 2 if len(actual) else 0):
        lower, upper = fits[k], fits[-1 - k]
        # A band on a lump has no width to speak of, and one that is all rounding must not count.
        misses = np.abs(actual - (lower + upper) / 2)
        typical = np.mean(np.minimum(misses, np.quantile(misses, 0.99))) or np.mean(misses)
        padding = _PADDING * float(max(np.median(upper - lower), typical) or 1.0)
        highest, least = stops(fits, widths := upper - lower + padding)
        below, above = np.array([lower - actual, actual - upper]) / widths
        below[actual >= highest], above[actual <= least] = -1, -1  # No margin leaves these out.
        worth = len(actual) if way is None else _worth(np.maximum(below, above), units)
        margins = _margins(below, above, worth)
        calibrations.append(Calibration(levels[k], levels[-1 - k], padding, margins))
    return tuple(calibrations)


def _worth(excesses: Floats, units: Floats) -> float:
    """The number of independent rows that these clustered ones are worth."""
    ranks = np.searchsorted(np.sort(excesses), excesses).astype(float)
    ranks -= ranks.mean()
    sums = np.bincount(np.unique(units, return_inverse=True)[1], ranks)
    effect = (sums @ sums) / (ranks @ ranks or 1.0) * len(sums) / max(len(sums) - 1, 1)
    return len(excesses) / max(effect, 1.0)


def _margins(below: Floats, above: Floats, worth: float) -> tuple[tuple[float, float], ...]:
    """The kth of m pairs holds a new row with a chance of k / (m + 1), and lies within the next."""
    count, levels = len(below), min(len(below), _MOST_LEVELS)
    low, high, margins = math.inf, math.inf, []

    def reaching(excesses: Floats) -> float:
        return float(np.partition(excesses, place)[place]) + SLACK

    for k in range(levels, 0, -1):
        place = min(math.ceil(round(k / (levels + 1) * count * (1 + 1 / worth), 6)), count) - 1
        margin = reaching(excesses := np.maximum(below, above))
        low, high = min(low, margin), min(high, margin)
        # A lump on one edge is all in or all out, so the other edge gives back the surplus.
        if np.count_nonzero(excesses <= margin) - place > max(_LUMP * count, 5):
            high = min(high, reaching(above[below <= low]))
            low = min(low, reaching(below[above <= high]))
        is_inside = (below <= low) & (above <= high)
        below, above = below[is_inside], above[is_inside]
        margins.append((low, high))
    return tuple(reversed(margins))


def _cross_fitted(rows: Chunks[Rows], solution: Solution, clusters: int | None) -> Floats:
    """Predictions by fits that did not see the row. A long table needs only its first folds."""
    task, way = solution.task, None if clusters is None else 0
    length, count = rows.summarize(lambda chunk: (chunk.size, frequencies(chunk).sum()))
    units = clusters or length
    if units > _NO_OVERFITTING * (1 + task.n_terms + sum(task.n_levels)):
        return _sample(rows, solution, way, count)
    # Clusters may be few, so they are dealt out evenly.
    dealt = np.argsort(draws(np.arange(clusters or 0), task.seed, _FOLD_STREAM)) % _FOLDS

    def part(fold: int, is_inside: bool, chunk: Rows) -> Rows:
        folds = (
            draws(chunk.ids, task.seed, _FOLD_STREAM) * _FOLDS // 1
            if way is None
            else dealt[chunk.clusters[way]]
        )
        return chunk.take(np.flatnonzero((folds == fold) == is_inside))

    folds, tables = min(_FOLDS, math.ceil(_FOLDS * _ENOUGH / units)), []
    for fold in range(folds):
        unseen = rows.map(partial(part, fold, True))
        if 0 < unseen.summarize(lambda chunk: chunk.size) < length:
            fitted = solve(rows.map(partial(part, fold, False)), task, start=solution)
            tables.append(_sample(unseen, fitted, way, count * folds / _FOLDS))
    return np.concatenate(tables) if tables else np.empty((0, len(task.quantiles) + 2))


def _sample(rows: Chunks[Rows], solution: Solution, way: int | None, count: float) -> Floats:
    """At most about _MOST_ROWS in `count` observations: sorted quantiles, target and cluster."""
    share = min(_MOST_ROWS / max(count, 1), 1.0)

    def sampled(chunk: Rows) -> list[Array]:
        copies = frequencies(chunk) * share + draws(chunk.ids, solution.task.seed, _SAMPLE_STREAM)
        chunk = chunk.take(np.repeat(np.arange(chunk.size), copies.astype(int)))
        units = chunk.ids if way is None else chunk.clusters[way]
        return [np.column_stack([np.sort(solution.linear(chunk), axis=1), chunk.target, units])]

    return np.concatenate(rows.summarize(sampled))
