"""Columns far from zero, such as dates, moved to it for the length of a fit.

The estimators do that themselves, but in a copy of all the values, since the matrix is their
caller's. For a large table the copy would be a fifth of the memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy import sparse

from surestep._core import Floats
from surestep._encoding.design import Matrix, nonzeros

LARGE = 10_000_000
# Of size to spread. Beyond this, rounding matters, and the estimator must see the true values.
_NEAREST, _FARTHEST = 16, 1e6


@contextmanager
def centred(matrix: Matrix) -> Iterator[Floats]:
    """Subtract an offset from each column, in place, and put back the very same values."""
    offsets, moved = np.zeros(matrix.shape[1]), []
    try:
        for j in _full_columns(matrix):
            assert isinstance(matrix, sparse.csr_matrix)
            places = np.flatnonzero(matrix.indices == j)
            values = matrix.data[places]
            size, spread = abs(values[0]), values.std()
            # The difference of floats within a factor of 2 is exact.
            is_exact = np.abs(values - values[0]).max() < size / 2
            if is_exact and _NEAREST * spread < size < _FARTHEST * spread:
                offsets[j] = values[0]
                matrix.data[places] -= offsets[j]
                moved.append((matrix.data, places, offsets[j]))
            del places, values
        yield offsets
    finally:
        for data, places, offset in moved:
            data[places] += offset


def _full_columns(matrix: Matrix) -> list[int]:
    """The columns that have a value in every row of a large sparse matrix."""
    if not isinstance(matrix, sparse.csr_matrix) or matrix.nnz < LARGE:
        return []
    return np.flatnonzero(nonzeros(matrix) == matrix.shape[0]).tolist()
