"""Passes over the matrix whose sums keep twice the precision, for terms that nearly cancel.

Each product and each addition hands on its own rounding error, which is summed separately.
"""

import numpy as np

from surestep._compiler import inline, kernel
from surestep._core import Array
from surestep.linear_model._kernels.rows import RowView, column, prefetch_row, span

_SPLITTER = 2.0**27 + 1


@inline
def _halves(value: float) -> tuple[float, float]:
    """Split into two numbers so short that their products are exact."""
    stretched = _SPLITTER * value
    high = stretched - (stretched - value)
    return high, value - high


@inline
def _add_product(total: float, a: float, b: float) -> tuple[float, float]:
    """Return total + a b as rounded, and what the rounding lost."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    result = total + product
    added = result - total
    return result, (total - (result - added)) + (product - added) + lost


@kernel
def multiply(rows: RowView, chosen: Array, vector: Array, offset: float, out: Array) -> None:
    """Set out[k] = <a_i, vector> + offset for the k-th chosen row i."""
    for k, i in enumerate(chosen):
        start, stop = span(rows, i)
        total, rest = offset, 0.0
        for at in range(start, stop):
            value = np.float64(rows.values[at])
            total, lost = _add_product(total, value, vector[column(rows, start, at)])
            rest += lost
        out[k] = total + rest


@kernel
def combine(rows: RowView, chosen: Array, amounts: Array, sums: Array, rests: Array) -> None:
    """Add amounts[k] * (a_i, 1) to sums + rests for the k-th chosen row i."""
    for k, i in enumerate(chosen):
        prefetch_row(rows, chosen, k)
        amount = amounts[k]
        if amount != 0:
            start, stop = span(rows, i)
            for at in range(start, stop):
                j = column(rows, start, at)
                sums[j], lost = _add_product(sums[j], np.float64(rows.values[at]), amount)
                rests[j] += lost
            sums[rows.width], lost = _add_product(sums[rows.width], 1.0, amount)
            rests[rows.width] += lost
