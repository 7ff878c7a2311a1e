"""Linear algebra for matrices that may be dense or sparse, and of less than full rank."""

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Matrix

# A pivot below this share of its column's size is rounding error.
ROUNDING = 1e-13


def head(matrix: Matrix, count: int) -> Matrix:
    """Return the first rows as a view. A sparse slice would copy them."""
    if isinstance(matrix, np.ndarray):
        return matrix[:count]
    parts = matrix.data, matrix.indices, matrix.indptr[: count + 1]
    return sparse.csr_matrix(parts, (count, matrix.shape[1]))


def highest(first: Array, second: Array) -> Array:
    """Merge two summaries that are maxima."""
    return np.maximum(first, second)


def reciprocal(values: Floats) -> Floats:
    """Return 1 / value, or 0 where there is no weight."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 1e-300)


class Cholesky:
    """Of the `independent` columns of a Gram matrix. Solutions are zero for the others.

    A column is dependent if the others leave less than `tolerance` of its squared size.
    """

    def __init__(self, gram: Floats, sizes: Floats, tolerance: float = ROUNDING) -> None:
        from scipy.linalg.lapack import dpstrf

        # Among equals the first column stays, whatever the rounding.
        units = np.sqrt(reciprocal(sizes)) * np.linspace(1, 0.99, len(sizes))
        factor, order, rank = np.zeros((0, 0)), np.zeros(0, int), 0
        if units.size:
            factor, order, rank, _ = dpstrf(gram * np.outer(units, units), tolerance)
        # LAPACK takes the first pivot however small it is.
        rank = int(np.count_nonzero(factor.diagonal()[:rank] ** 2 > tolerance))
        self.independent = order[:rank] - 1
        self.upper = np.triu(factor[:rank, :rank]) / units[self.independent]

    def solve(self, sums: Floats) -> Floats:
        from scipy.linalg import cho_solve

        solution, kept = np.zeros(sums.shape), self.independent
        if kept.size and sums.size:
            solution[kept] = cho_solve((self.upper, False), sums[kept], check_finite=False)
        return solution
