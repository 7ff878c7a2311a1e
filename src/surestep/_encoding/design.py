"""Blocks of terms side by side as one matrix, which is written once and in its final form."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from surestep._core import Floats, Mask

Matrix: TypeAlias = Floats | sparse.csr_matrix

_STRETCH = 1_000_000


class Entries(NamedTuple):
    """At most one value in each row: its term, which may be the same for all, and the value."""

    terms: int | NDArray[np.int32]
    values: NDArray[Any]


class Block(NamedTuple):
    """The terms of one feature."""

    width: int
    entries: list[Entries]


def nonzeros(matrix: Matrix) -> NDArray[np.int64]:
    """How many values each column has. SciPy's own count would take a copy of all the indices."""
    if isinstance(matrix, np.ndarray):
        return np.count_nonzero(matrix, axis=0)
    stretches = np.array_split(matrix.indices, matrix.nnz // _STRETCH + 1)
    return np.sum([np.bincount(each, minlength=matrix.shape[1]) for each in stretches], axis=0)


def side_by_side(blocks: Sequence[Block]) -> Block:
    return Block(sum(block.width for block in blocks), list(_shifted(blocks, slice(None))))


def product(first: Block, second: Block) -> Block:
    """Every term of the one times every term of the other."""
    entries = [
        Entries(a.terms + first.width * b.terms, a.values * b.values)
        for b in second.entries
        for a in first.entries
    ]
    return Block(first.width * second.width, entries)


def assemble(
    blocks: Sequence[Block | sparse.csr_matrix], length: int, rows: Mask | None = None
) -> Matrix:
    """The matrix of the chosen `rows`. It is dense if most values of all rows are not 0."""
    chosen = slice(None) if rows is None or rows.all() else rows
    if not isinstance(blocks[0], Block):  # LIBSVM rows are a model's only feature.
        matrix = blocks[0]
        is_dense = 2 * matrix.nnz > length * matrix.shape[1]
        matrix = matrix if isinstance(chosen, slice) else matrix[chosen]
        return matrix.toarray("C") if is_dense else matrix

    counts = np.zeros(length, np.int32)
    for _, values in _shifted(blocks, slice(None)):
        counts += values != 0
    shape = len(counts[chosen]), sum(block.width for block in blocks)
    if 2 * counts.sum(dtype=np.int64) > length * shape[1] or not shape[1]:
        return _dense(_shifted(blocks, chosen), shape)
    return _sparse(_shifted(blocks, chosen), shape, counts[chosen])


def _shifted(blocks: Sequence[Block], chosen: Mask | slice) -> Iterator[Entries]:
    """The entries of the chosen rows, with their terms counted from the matrix's first."""
    start = 0
    for block in blocks:
        for terms, values in block.entries:
            yield Entries(
                start + (terms if isinstance(terms, int) else terms[chosen]), values[chosen]
            )
        start += block.width


def _dense(entries: Iterator[Entries], shape: tuple[int, int]) -> Floats:
    matrix = np.zeros(shape)
    for terms, values in entries:
        if isinstance(terms, int):
            matrix[:, terms] = values
        else:
            rows = np.flatnonzero(values)
            matrix[rows, terms[rows]] = values[rows]
    return matrix


def _sparse(
    entries: Iterator[Entries], shape: tuple[int, int], counts: NDArray[np.int32]
) -> sparse.csr_matrix:
    """SciPy would hold the values three times over on the way from columns to rows."""
    starts = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    data, indices, free = np.empty(starts[-1]), np.empty(starts[-1], np.int32), starts[:-1].copy()
    for terms, values in entries:
        is_stored = values != 0
        places = free[is_stored]
        data[places] = values[is_stored]
        indices[places] = terms if isinstance(terms, int) else terms[is_stored]
        free += is_stored
    matrix = sparse.csr_matrix((data, indices, starts), shape)
    matrix.sort_indices()
    return matrix
