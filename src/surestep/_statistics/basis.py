"""Well-conditioned columns with a design's span, and the terms that the design cannot identify.

Products of raw columns, such as powers of a year, would lose every digit in X'X. So QR first makes
the full columns orthonormal. Sparse ones are left sparse, and sorted out by pivoted Cholesky.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from surestep._core import Floats, Mask, Ranks
from surestep._encoding.design import Matrix, nonzeros

_CELLS_AT_ONCE = 1_000_000
_FULL = 0.3
# A column depends on others if less than this is left of its length, or of its squared length.
_LEFT_BY_QR, _LEFT_BY_CHOLESKY = 1e-11, 1e-10
_PART_IN_A_DEPENDENCE = 1e-6


@dataclass(frozen=True)
class Basis:
    """This rank's rows of the columns: the dense ones, then the sparse ones."""

    dense: Floats
    sparse: Any
    to_terms: Any
    """Turns coefficients of these columns into an intercept and those of the terms."""
    identified: Mask
    """For the intercept and each term, whether all fits with the same predictions agree on it."""
    ranks: Ranks

    @classmethod
    def of(cls, matrix: Matrix, has_intercept: bool, ranks: Ranks) -> Self:
        full, is_full = _full_columns(matrix, ranks)
        full[:, 0] = has_intercept
        to_orthonormal, dependences, full_lengths = _orthonormalize(full, ranks)
        rest = sparse.csr_matrix(matrix[:, ~is_full[1:]])
        squares = np.bincount(rest.indices, rest.data**2, rest.shape[1]).astype(float)
        lengths = _lengths(ranks.total(squares))
        rest.data /= lengths[rest.indices]

        # Until the end, the terms have unit length, and the full ones come first.
        to_units = sparse.block_diag([to_orthonormal, sparse.identity(len(lengths))], "csr")
        rank = to_orthonormal.shape[1]
        draft = cls(full[:, :rank], rest, to_units, is_full, ranks)
        kept, nulls = _independent(draft.gram(np.ones(len(full))), ranks)
        nulls = np.c_[np.pad(dependences, ((0, len(lengths)), (0, 0))), to_units @ nulls]
        is_involved = np.abs(nulls) > _PART_IN_A_DEPENDENCE * np.abs(nulls).max(axis=0, initial=0)
        places = np.argsort(np.argsort(~is_full, kind="stable"))
        to_terms = sparse.diags(1 / np.r_[full_lengths, lengths]) @ to_units[:, kept]
        dense = draft.dense if kept[:rank].all() else draft.dense[:, kept[:rank]]
        identified = ~is_involved.any(axis=1)[places]
        return cls(dense, rest[:, kept[rank:]], to_terms.tocsr()[places], identified, ranks)

    @property
    def rank(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]

    @cached_property
    def cholesky(self) -> Any:
        return linalg.cho_factor(self.gram(np.ones(len(self.dense))))

    def times(self, coefficients: Floats) -> Floats:
        split = self.dense.shape[1]
        return self.dense @ coefficients[:split] + self.sparse @ coefficients[split:]

    def sums(self, weights: Floats) -> Floats:
        """Z' weights, over all ranks."""
        return self.ranks.total(np.r_[weights @ self.dense, weights @ self.sparse])

    def gram(self, weights: Floats) -> Floats:
        """Z' diag(weights) Z, over all ranks."""
        gram, split = np.zeros((self.rank, self.rank)), self.dense.shape[1]
        for rows in _stretches(self.dense):
            weighted = self.dense[rows] * weights[rows, None]
            gram[:split, :split] += self.dense[rows].T @ weighted
            gram[split:, :split] += self.sparse[rows].T @ weighted
        gram[:split, split:] = gram[split:, :split].T
        gram[split:, split:] = (self.sparse.T @ (sparse.diags(weights) @ self.sparse)).toarray()
        return self.ranks.total(gram)

    def group_sums(self, members: Any) -> Any:
        """members @ Z, over all ranks, as a sparse matrix."""
        parts = [sparse.csr_matrix(members @ self.dense), members @ self.sparse]
        return self.ranks.tally(sparse.hstack(parts, "csr"))


def _stretches(matrix: Floats) -> list[slice]:
    length = max(_CELLS_AT_ONCE // max(matrix.shape[1], 1), 4 * matrix.shape[1])
    return [slice(start, start + length) for start in range(0, len(matrix), length)]


def _full_columns(matrix: Any, ranks: Ranks) -> tuple[Floats, Mask]:
    """A place for the intercept, and the columns with few zeros; and which those are."""
    is_full = ranks.tally(nonzeros(matrix)) > _FULL * ranks.tally(matrix.shape[0])
    full = np.empty((matrix.shape[0], 1 + is_full.sum()))
    for rows in _stretches(full):
        part = matrix[rows][:, is_full]
        full[rows, 1:] = part.toarray() if sparse.issparse(part) else part
    return full, np.r_[True, is_full]


def _lengths(squares: Floats) -> Floats:
    return np.where(squares > 0, np.sqrt(squares), 1.0)


def _orthonormalize(full: Floats, ranks: Ranks) -> tuple[Floats, Floats, Floats]:
    """Overwrite the first columns with an orthonormal basis.

    Returns the combinations of unit columns that give it, those that give 0, and the lengths.
    """
    width = full.shape[1]
    triangle: Any = np.zeros((width, width))
    for rows in _stretches(full):
        triangle = np.linalg.qr(np.r_[triangle, full[rows]], mode="r")
    stacked = np.concatenate(ranks.gather(triangle))
    lengths = _lengths((stacked**2).sum(axis=0))
    triangle, order = ranks.gather(linalg.qr(stacked / lengths, mode="r", pivoting=True))[0]
    rank = int(np.sum(np.abs(np.diag(triangle)) > _LEFT_BY_QR))
    combinations = np.zeros((width, rank))
    combinations[order[:rank]] = linalg.solve_triangular(triangle[:rank, :rank], np.eye(rank))
    for rows in _stretches(full):
        full[rows, :rank] = (full[rows] / lengths) @ combinations
    return combinations, _null_vectors(triangle[:rank], order), lengths


def _independent(gram: Floats, ranks: Ranks) -> tuple[Mask, Floats]:
    """As many independent columns as there are, and the combinations that give 0."""
    factor, order, rank, _ = linalg.lapack.dpstrf(gram, tol=_LEFT_BY_CHOLESKY)
    kept = np.isin(np.arange(len(gram)), order[:rank] - 1)
    return ranks.gather((kept, _null_vectors(factor[:rank], order - 1)))[0]


def _null_vectors(upper: Floats, order: Any) -> Floats:
    """From the rows of a pivoted triangular factor that are not 0."""
    rank, width = upper.shape
    nulls = np.empty((width, width - rank))
    nulls[order] = np.r_[
        -linalg.solve_triangular(upper[:, :rank], upper[:, rank:]), np.eye(width - rank)
    ]
    return nulls
