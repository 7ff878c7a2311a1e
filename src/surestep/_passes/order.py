"""Exact order statistics of values in chunks, in memory that does not grow with them."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from surestep._core import Array, Floats
from surestep._passes.chunks import Chunks

Weighted = tuple[Floats, Floats | None]
"""Values, none of them NaN, and their weights if those differ."""
Keyed = tuple[Array, Floats | None]

_DIGIT_BITS, _FEW_ENOUGH_TO_SORT = 16, 1 << 17
_SIGN, _TINY = np.uint64(1 << 63), np.finfo(float).tiny
# A sum of weights that should reach its mark may fall short by its rounding.
_ROUNDING = 1e-13


def quantiles(values: Chunks[Weighted], shares: Sequence[float] | Floats) -> Floats:
    """Return the least value that has each share of the weight at or below it."""
    return order_statistics(values, shares, are_shares=True)


def order_statistics(
    values: Chunks[Weighted], marks: Sequence[float] | Floats, are_shares: bool = False
) -> Floats:
    """Return the least value that has each weight at or below it: the kth, for a mark of k.

    Each histogram finds 16 more bits of the answers, until few values start as they do.
    """
    keys = values.map(_keyed).kept()
    count, total = keys.summarize(_sizes)
    marks = np.maximum(np.multiply(marks, total if are_shares else 1) * (1 - _ROUNDING), _TINY)
    prefixes, shift = np.zeros(len(marks), np.uint64), 64
    while shift and count > _FEW_ENOUGH_TO_SORT:
        distinct, which = np.unique(prefixes, return_inverse=True)
        histograms = keys.summarize(partial(_histograms, distinct, shift))
        for k, histogram in enumerate(histograms[which]):
            digit = _reached(running := histogram.cumsum(), marks[k])
            marks[k] = max(marks[k] - (running[digit] - histogram[digit]), _TINY)
            prefixes[k] = int(prefixes[k]) << _DIGIT_BITS | int(digit)
        shift -= _DIGIT_BITS
        keys = keys.map(partial(_starting, np.unique(prefixes), shift)).kept()
        count = keys.summarize(_sizes)[0]
    if shift:
        parts, weights = zip(*keys.summarize(lambda each: [each]), strict=True)
        order = np.argsort(few := np.concatenate(parts))
        own = np.ones(count) if weights[0] is None else np.concatenate(weights)[order]
        running, starts = own.cumsum(), few[order].searchsorted(prefixes << shift)
        places = _reached(running, np.r_[0, running][starts] + marks)
        prefixes = few[order[np.maximum(places, starts)]]
    return np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(float)


def _keyed(chunk: Weighted) -> Keyed:
    """Whole numbers that sort as the floats do."""
    bits = np.add(chunk[0], 0.0, dtype=float).view(np.int64)  # Adding 0 turns -0 into 0.
    bits ^= bits >> 63 | _SIGN.view(np.int64)
    return bits.view(np.uint64), chunk[1]


def _sizes(chunk: Keyed) -> tuple[int, float]:
    return len(chunk[0]), len(chunk[0]) if chunk[1] is None else chunk[1].sum()


def _starting(prefixes: Sequence[int] | Array, shift: int, chunk: Keyed) -> Keyed:
    if shift == 64:
        return chunk
    (keys, weights), heads = chunk, chunk[0] >> shift
    rows = np.flatnonzero(reduce(np.logical_or, (heads == prefix for prefix in prefixes)))
    return keys[rows], None if weights is None else weights[rows]


def _histograms(prefixes: Array, shift: int, chunk: Keyed) -> Floats:
    """For each prefix, the weight of the keys that start with it, by their next digit."""
    size, histograms = 1 << _DIGIT_BITS, []
    for prefix in prefixes:
        keys, weights = _starting([prefix], shift, chunk)
        digits = (keys >> shift - _DIGIT_BITS).view(np.int64) & size - 1
        histograms.append(np.bincount(digits, weights, size))
    return np.array(histograms)


def _reached(running: Floats, marks: Floats) -> Array:
    return np.searchsorted(running, np.minimum(marks, running[-1]))
