"""Exact order statistics of values in chunks, in memory that does not grow with them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from surestep._core import Array, Floats
from surestep._passes.chunks import Chunks

Weighted = tuple[Floats, Floats | None]
"""Values, none of them NaN, and their weights if those differ."""

_DIGIT_BITS = 16
_SIGN = np.uint64(1 << 63)
# A sum of weights that should reach its mark may fall short by its rounding.
_ROUNDING = 1e-13


def quantiles(values: Chunks[Weighted], shares: Sequence[float] | Floats) -> Floats:
    """Return the least value that has each share of the weight at or below it."""
    values = values.kept()
    total = values.summarize(lambda each: len(each[0]) if each[1] is None else each[1].sum())
    return order_statistics(values, total * np.asarray(shares))


def order_statistics(values: Chunks[Weighted], marks: Sequence[float] | Floats) -> Floats:
    """Return the least value that has each weight at or below it: the kth, for a mark of k.

    A float's bits sort as it does, so four histograms of 16 bits each find it exactly.
    """
    marks = np.maximum(np.asarray(marks) * (1 - _ROUNDING), np.finfo(float).tiny)
    if len(values.parts) == values.run.ranks.count == 1:
        return _in_one_chunk(*values.parts[0](), marks)
    keys = values.map(lambda each: (_keys(each[0]), each[1])).kept()
    prefixes = np.zeros(len(marks), np.uint64)
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        distinct, which = np.unique(prefixes, return_inverse=True)
        histograms = keys.summarize(partial(_histograms, distinct, shift))
        for k, histogram in enumerate(histograms[which]):
            digit = _reached(running := histogram.cumsum(), marks[k])
            marks[k] = max(marks[k] - (running[digit] - histogram[digit]), np.finfo(float).tiny)
            prefixes[k] = int(prefixes[k]) << _DIGIT_BITS | int(digit)
    return np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(float)


def _in_one_chunk(values: Floats, weights: Floats | None, marks: Floats) -> Floats:
    if weights is None:
        places = np.minimum(np.ceil(marks).astype(int), len(values)) - 1
        return np.partition(values, places)[places]
    order = np.argsort(values)
    return values[order[_reached(weights[order].cumsum(), marks)]]


def _reached(running: Floats, marks: Floats) -> Array:
    return np.searchsorted(running, np.minimum(marks, running[-1]))


def _keys(values: Floats) -> Array:
    bits = np.add(values, 0.0, dtype=float).view(np.uint64)  # Adding 0 turns -0 into 0.
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _histograms(prefixes: Array, shift: int, chunk: tuple[Array, Floats | None]) -> Floats:
    """For each prefix, the weight of the keys that start with it, by their next digit."""
    (keys, weights), size = chunk, 1 << _DIGIT_BITS
    digits = keys >> shift
    heads, histograms = digits >> _DIGIT_BITS, np.empty((len(prefixes), size))
    for histogram, prefix in zip(histograms, prefixes, strict=True):
        rows = np.flatnonzero(heads == prefix)
        own = None if weights is None else weights[rows]
        histogram[:] = np.bincount((digits[rows] % size).astype(np.intp), own, size)
    return histograms
