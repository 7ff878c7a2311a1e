"""Passes in blocks that stay in the cache, and products of matrices that are dense or sparse."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from surestep._core import Floats
from surestep._passes.chunks import Chunks, add
from surestep._passes.rows import Matrix, Rows

_CELLS, _FEWEST_ROWS = 1 << 18, 2048
# Products are quicker dense for a matrix with more than the first share filled, and for a column of
# it with more than the second.
_THIN, _FULL = 1 / 16, 1 / 4


def in_blocks(
    rows: Chunks[Rows],
    summary: Callable[[Rows], Any],
    merge: Callable[[Any, Any], Any] = add,
    cells: int = _CELLS,
) -> Any:
    """Make a pass whose summary may hold a few dense numbers for each row and term."""
    return rows.summarize(lambda chunk: reduce(merge, map(summary, blocks(chunk, cells))), merge)


def blocks(chunk: Rows, cells: int = _CELLS, width: int = 0) -> list[Rows]:
    """`width` is that of the work's dense arrays, if it is not the chunk's."""
    if chunk.size <= (length := max(cells // (width or chunk.matrix.shape[1] + 1), _FEWEST_ROWS)):
        return [chunk]
    return [chunk.take(slice(k, k + length)) for k in range(0, chunk.size, length)]


def dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def is_thin(matrix: Any) -> bool:
    return sparse.issparse(matrix) and matrix.nnz <= _THIN * matrix.shape[0] * matrix.shape[1]


def scaled(matrix: Matrix, factors: Floats) -> Matrix:
    """Return each row times its factor."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_matrix((data, matrix.indices, matrix.indptr), matrix.shape)


def squared(matrix: Matrix, factors: Floats) -> Matrix:
    """Return the square of each entry times its column's factor."""
    if isinstance(matrix, np.ndarray):
        return (matrix * factors) ** 2
    data = (matrix.data * factors[matrix.indices]) ** 2
    return sparse.csr_matrix((data, matrix.indices, matrix.indptr), matrix.shape)


def gram(matrix: Matrix, weights: Floats | None = None) -> Floats:
    """Return Z' diag(weights) Z, for weights that are not negative."""
    matrix = matrix if weights is None else scaled(matrix, np.sqrt(weights))
    if isinstance(matrix, np.ndarray):
        return matrix.T @ matrix
    is_full = np.bincount(matrix.indices, minlength=matrix.shape[1]) > _FULL * matrix.shape[0]
    rest = matrix @ sparse.diags(1.0 * ~is_full, format="csr")
    products = dense(rest.T @ rest)
    products[:, is_full] = crossed = matrix.T @ matrix[:, is_full].toarray()
    products[is_full] = crossed.T
    return products
