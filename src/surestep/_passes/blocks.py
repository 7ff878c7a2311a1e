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
# With more than this share of a matrix filled, its products with matrices are faster dense.
_CROWDED = 1 / 16


def in_blocks(
    rows: Chunks[Rows],
    summary: Callable[[Rows], Any],
    merge: Callable[[Any, Any], Any] = add,
    cells: int = _CELLS,
) -> Any:
    """Make a pass whose summary may hold a few dense numbers for each row and term."""
    return rows.summarize(lambda chunk: reduce(merge, map(summary, blocks(chunk, cells))), merge)


def blocks(chunk: Rows, cells: int = _CELLS) -> list[Rows]:
    if chunk.size <= (length := max(cells // (chunk.matrix.shape[1] + 1), _FEWEST_ROWS)):
        return [chunk]
    return [chunk.take(slice(k, k + length)) for k in range(0, chunk.size, length)]


def dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def for_products(matrix: Matrix) -> Matrix:
    """Return a block in the form that is quickest to multiply by a matrix, or by itself."""
    is_crowded = getattr(matrix, "nnz", 0) > _CROWDED * matrix.shape[0] * matrix.shape[1]
    return dense(matrix) if is_crowded else matrix


def scaled(matrix: Matrix, factors: Floats) -> Matrix:
    """Return each row times its factor."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_matrix((data, matrix.indices, matrix.indptr), matrix.shape)


def gram(matrix: Matrix, weights: Floats | None = None) -> Floats:
    """Return Z' diag(weights) Z, for weights that are not negative."""
    matrix = matrix if weights is None else scaled(matrix, np.sqrt(weights))
    return dense(matrix.T @ matrix)
