"""Whole passes over the matrix. They sum in double precision, whatever it is stored in."""

import numpy as np

from surestep._compiler import kernel, reduction
from surestep._core import Array
from surestep.linear_model._kernels.rows import RowView, add, column, dot, prefetch_row, span

# A transpose writes to so many rows at a time that they stay in the cache.
_TILE = 32


@kernel
def multiply(rows: RowView, chosen: Array, vector: Array, offset: float, out: Array) -> None:
    """Set out[k] = <a_i, vector> + offset for the k-th chosen row i."""
    for k, i in enumerate(chosen):
        prefetch_row(rows, chosen, k)
        out[k] = dot(rows, i, vector) + offset


@kernel
def combine(rows: RowView, chosen: Array, amounts: Array, out: Array) -> None:
    """Add amounts[k] * a_i to `out` for the k-th chosen row i."""
    for k, i in enumerate(chosen):
        prefetch_row(rows, chosen, k)
        if amounts[k] != 0:
            add(rows, i, amounts[k], None, out)


@kernel
def gram_times(
    rows: RowView, chosen: Array, weights: Array, vector: Array, offset: float, out: Array
) -> None:
    """Add weights[k] * (<a_i, vector> + offset) * (a_i, 1) to `out` for the k-th chosen row i."""
    total = 0.0
    for k, i in enumerate(chosen):
        amount = weights[k] * (dot(rows, i, vector) + offset)
        add(rows, i, amount, None, out)
        total += amount
    out[rows.width] += total


@kernel
def column_sums(
    rows: RowView, chosen: Array, weights: Array, sums: Array, squares: Array, nonzeros: Array
) -> None:
    """Accumulate each column's weighted sum, weighted sum of squares and count of nonzeros."""
    for k, i in enumerate(chosen):
        prefetch_row(rows, chosen, k)
        start, stop = span(rows, i)
        weight = weights[k]
        for at in range(start, stop):
            j, value = column(rows, start, at), np.float64(rows.values[at])
            sums[j] += weight * value
            squares[j] += weight * value * value
            nonzeros[j] += value != 0


@kernel
def capped_column_sums(
    rows: RowView, weights: Array, labels: Array, caps: Array, out: Array
) -> None:
    """Put `column_sums` of the values within their caps in `out`, and then the others' sides.

    A side is the sign of the value times its row's label.
    """
    for i, weight in enumerate(weights):
        start, stop = span(rows, i)
        for at in range(start, stop):
            j, value = column(rows, start, at), np.float64(rows.values[at])
            small = value if abs(value) <= caps[j] else 0.0
            out[0, j] += weight * small
            out[1, j] += weight * small * small
            out[2, j] += small != 0
            out[3, j] += np.sign(value - small) * labels[i]


@kernel
def column_ranges(rows: RowView, chosen: Array, least: Array, most: Array, counts: Array) -> None:
    """Update each column's extremes and count of stored values, over the chosen rows."""
    for i in chosen:
        start, stop = span(rows, i)
        for at in range(start, stop):
            j, value = column(rows, start, at), np.float64(rows.values[at])
            least[j], most[j] = min(least[j], value), max(most[j], value)
            counts[j] += 1


@kernel
def measure_rows(
    rows: RowView, chosen: Array, metric: Array, centre: Array, norms: Array, overlaps: Array
) -> None:
    """Set each chosen row's squared norm in the metric, and its inner product with `centre`."""
    for k, i in enumerate(chosen):
        prefetch_row(rows, chosen, k)
        norms[k] = _squared_norm(rows, i, metric)
        overlaps[k] = dot(rows, i, centre)


@kernel
def outer_products(
    rows: RowView,
    chosen: Array,
    weights: Array,
    places: Array,
    kept_places: Array,
    kept_values: Array,
    out: Array,
) -> None:
    """Add the weighted outer products of the chosen rows, each with a 1 appended, to `out`.

    Column j goes to places[j], or is left out if that is negative. Rising places fill the lower
    triangle. The `kept` arrays are scratch space, as long as `out`.
    """
    for k, i in enumerate(chosen):
        start, stop = span(rows, i)
        kept = 0
        for at in range(start, stop):
            place = places[column(rows, start, at)]
            kept_places[kept], kept_values[kept] = np.uint64(place), rows.values[at]
            kept += place >= 0
        kept_places[kept], kept_values[kept] = len(out) - 1, 1.0
        for a in range(kept + 1):
            place, amount = kept_places[a], weights[k] * kept_values[a]
            for b in range(a + 1):
                out[place, kept_places[b]] += amount * kept_values[b]


@kernel
def gather(rows: RowView, chosen: Array, factors: Array, columns: Array, out: Array) -> None:
    """Copy some columns of the chosen dense rows, and a 1, into `out`, each times its factor."""
    for k, i in enumerate(chosen):
        prefetch_row(rows, chosen, k)
        start, _ = span(rows, i)
        factor, start = factors[k], np.uint64(start)
        if len(columns) == rows.width:  # Consecutive values are copied several at a time.
            for j in range(np.uint64(rows.width)):
                out[k, j] = factor * rows.values[start + np.uint64(j)]
        else:
            for place, j in enumerate(columns):
                out[k, place] = factor * rows.values[start + np.uint64(j)]
        out[k, len(columns)] = factor


@kernel
def standardize_gram(gram: Array, centre: Array, factor: Array) -> None:
    """Centre and scale a Gram matrix of rows (a, 1), in place, from its lower triangle."""
    last = len(gram) - 1
    for a in range(last + 1):
        own = gram[last, a] - centre[a] * gram[last, last]
        for b in range(a + 1):
            centred = gram[a, b] - centre[a] * gram[last, b] - own * centre[b]
            gram[a, b] = centred * factor[a] * factor[b]
    for first in range(0, last + 1, _TILE):
        for a in range(first, last + 1):
            for b in range(first, min(first + _TILE, a)):
                gram[b, a] = gram[a, b]


@reduction
def _squared_norm(rows: RowView, i: int, metric: Array) -> float:
    """Return <a_i, metric * a_i>."""
    start, stop = span(rows, i)
    total = 0.0
    for at in range(start, stop):
        total += rows.values[at] * (rows.values[at] * metric[column(rows, start, at)])
    return total
