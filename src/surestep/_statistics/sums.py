"""Sums over the rows by keys, such as clusters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Chunks, Matrix, Rows
from surestep._passes.blocks import dense, in_blocks

ByRow = Callable[[Rows], Floats]
Sums = tuple[Array, Floats]
"""Keys in order, and a row for each."""

# Sums by key shrink more in longer blocks.
_CELLS_TO_TALLY = 1 << 20


def frequencies(chunk: Rows) -> Floats:
    return np.ones(chunk.size) if chunk.frequency is None else chunk.frequency


def side_by_side(matrices: Sequence[Any]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if any(map(sparse.issparse, matrices)):
        return sparse.hstack([sparse.csr_matrix(each) for each in matrices], "csr")
    if matrices[-1].flags.c_contiguous:  # A matrix is copied fastest in the order that it has.
        return np.hstack(matrices)
    return np.concatenate([each.T for each in matrices]).T


def tally(rows: Chunks[Rows], keyed: Callable[[Rows], tuple[Array, Matrix]]) -> Sums:
    """In one pass, add up the rows that `keyed` gives, by their keys."""
    pieces = in_blocks(rows, lambda block: [_summed(*keyed(block))], _merged, _CELLS_TO_TALLY)
    return _joined(pieces)


def _summed(keys: Array, values: Matrix) -> Sums:
    distinct, codes = np.unique(keys, return_inverse=True)
    parts = np.ones(len(keys)), codes, np.arange(len(keys) + 1)
    return distinct, dense(sparse.csc_matrix(parts, (len(distinct), len(keys))) @ values)


def _joined(pieces: list[Sums]) -> Sums:
    keys, values = zip(*pieces, strict=True)
    return pieces[0] if len(pieces) == 1 else _summed(np.concatenate(keys), np.concatenate(values))


def _merged(first: list[Sums], second: list[Sums]) -> list[Sums]:
    """Later pieces wait until they outweigh the first, which keeps the time linear."""
    pieces = first + second
    is_due = sum(len(keys) for keys, _ in pieces) > 3 * len(first[0][0])
    return [_joined(pieces)] if is_due else pieces
