"""Linear algebra for matrices of less than full rank."""

import numpy as np
from scipy.linalg import cho_solve, lapack

from surestep._core import Floats

# A pivot below this share of its column's size is rounding error.
ROUNDING = 1e-13


def reciprocal(values: Floats) -> Floats:
    """Return 1 / value, or 0 where there is no weight."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 1e-300)


class Cholesky:
    """Of the `independent` columns of a Gram matrix. Solutions are zero for the others.

    A column is dependent if the others leave less than `tolerance` of its squared size.
    """

    def __init__(self, gram: Floats, sizes: Floats, tolerance: float = ROUNDING) -> None:
        # Among equals the first column stays, whatever the rounding.
        units = np.sqrt(reciprocal(sizes)) * np.linspace(1, 0.99, len(sizes))
        factor, order, rank = np.zeros((0, 0)), np.zeros(0, int), 0
        if units.size:
            factor, order, rank, _ = lapack.dpstrf(gram * np.outer(units, units), tolerance)
        # LAPACK takes the first pivot however small it is.
        rank = int(np.count_nonzero(factor.diagonal()[:rank] ** 2 > tolerance))
        self.independent = order[:rank] - 1
        self.upper = np.triu(factor[:rank, :rank]) / units[self.independent]

    def solve(self, sums: Floats) -> Floats:
        solution, kept = np.zeros(sums.shape), self.independent
        if kept.size and sums.size:
            solution[kept] = cho_solve((self.upper, False), sums[kept], check_finite=False)
        return solution
