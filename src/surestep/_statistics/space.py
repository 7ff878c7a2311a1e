"""Well-conditioned columns with a design's span, and the moves that the design cannot see.

A Gram matrix settles most designs in one pass. Products of raw columns, such as powers of a year,
would lose every digit in it, so then QR makes the full columns orthonormal.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from surestep._core import Array, Floats, Mask
from surestep._passes import Chunks, Matrix, Rows
from surestep._statistics.estimate import uncancelled
from surestep._statistics.factors import Nuisance
from surestep._statistics.sums import (
    ByRow,
    dense,
    frequencies,
    gram,
    in_blocks,
    scaled,
    side_by_side,
)
from surestep.linear_model._absorbed import Freedom, Within, absorbed_freedom

# A Gram matrix is trusted if the other columns leave each this share of its square.
_RESOLVED = 1e-8
# A column depends on others if less than this is left of its length, or of its squared length.
_LEFT_BY_QR, _LEFT_BY_DEMEANING, _LEFT_BY_CHOLESKY = 1e-11, 1e-7, 1e-10
_FULL = 0.3
_RANDOM_MOVES = 2
_NO_FACTORS = Freedom(0, 0)


@dataclass(frozen=True)
class Space:
    """The intercept and the terms, less what the nuisance factors explain, in a good basis."""

    rows: Chunks[Rows]
    nuisance: Nuisance
    has_intercept: bool
    weights: ByRow
    """Those under which the factors are partialled out."""
    within: Within | None = None
    absorbed: Freedom = _NO_FACTORS
    combination: Any = None
    """A column of coefficients for each vector of the basis, or None if the raw columns serve."""
    gram: Any = None
    """Of the basis, under the rows' own weights."""
    nulls: Any = None
    """The combinations of raw columns that give 0."""
    count: float = 0
    """Of observations, to which a row adds its frequency."""
    length: int = 0
    """Of rows."""
    total: float = 0
    """Of the weights."""
    worth: float = 0
    """Kish's number of equally weighted observations that tell as much."""

    @classmethod
    def of(
        cls, rows: Chunks[Rows], nuisance: Nuisance, has_intercept: bool, n_clusters: Any
    ) -> Self:
        raw = cls(rows, nuisance, has_intercept, _row_weights).under(_row_weights)
        if nuisance.n_levels:
            absorbed = absorbed_freedom(rows.map(nuisance.absorbing), nuisance.n_levels, n_clusters)
            raw = replace(raw, absorbed=absorbed)

        def summary(block: Rows) -> tuple[Any, ...]:
            counts, weights = frequencies(block), block.row_weights
            sizes = counts.sum(), block.size, weights.sum(), weights @ (weights / counts)
            return gram(raw.columns(block), block.weights), *sizes

        products, count, length, total, squares = in_blocks(rows, summary)
        raw = replace(raw, count=count, length=length, total=total, worth=total**2 / squares)
        raw = replace(raw, gram=products, nulls=products[:, :0])
        lengths = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
        kept, _ = _independent(products / np.outer(lengths, lengths), _RESOLVED)
        return raw if kept.all() else raw._sorted_out(lengths)

    @property
    def rank(self) -> int:
        return len(self.gram)

    @property
    def is_weighted(self) -> bool:
        return self.worth < self.count * (1 - 1e-9)

    @property
    def parameters(self) -> int:
        return self.rank + self.absorbed.parameters

    @property
    def places(self) -> Array:
        """Of the raw columns, among the intercept and all terms."""
        has_intercept = self.has_intercept and not self.nuisance.n_levels
        return np.concatenate([np.zeros(int(has_intercept), int), 1 + self.nuisance.others])

    def under(self, weights: ByRow) -> Self:
        """The same basis, with the factors partialled out under other weights."""
        if not self.nuisance.n_levels:
            return self
        space = replace(self, weights=weights)
        within = Within(self.rows.map(space._absorbing), _row_weights, self.nuisance.n_levels)
        return replace(space, within=within)

    def columns(self, block: Rows) -> Matrix:
        matrix = block.matrix
        if self.within:
            matrix = self.within.residuals(self.nuisance.absorbing(block))
        elif self.has_intercept:
            matrix = side_by_side([np.ones((block.size, 1)), matrix])
        if self.combination is None:
            return matrix
        return matrix @ (self.combination if sparse.issparse(matrix) else dense(self.combination))

    def times(self, block: Rows, coefficients: Floats) -> Floats:
        """The basis times a vector, without making its columns."""
        if self.within:
            return self.columns(block) @ coefficients
        raw = self.in_terms(coefficients)
        return block.matrix @ raw[1:] + raw[0] if self.has_intercept else block.matrix @ raw

    def sums(self, block: Rows, weights: Floats) -> Floats:
        """Each row of weights times the basis, without making its columns."""
        if self.within or not self.has_intercept:
            return weights @ self.columns(block)
        raw = np.column_stack([weights.sum(axis=1), weights @ block.matrix])
        return raw if self.combination is None else raw @ self.combination

    def factor_leverages(self, block: Rows) -> Floats:
        return self.within.leverages(self._absorbing(block)) if self.within else np.zeros(1)

    def in_terms(self, coefficients: Floats) -> Floats:
        """From a row for each vector of the basis to one for each of `places`."""
        return coefficients if self.combination is None else self.combination @ coefficients

    def drift(self, n_terms: int) -> Floats:
        """Random moves of the intercept, the terms and the absorbed levels that change no row."""
        rng, (written, n_levels, _) = np.random.default_rng(0), self.nuisance
        moves = np.zeros((1 + n_terms, _RANDOM_MOVES))
        moves[self.places] = own = self.nulls @ rng.normal(
            size=(self.nulls.shape[1], _RANDOM_MOVES)
        )
        if not self.within:
            return moves
        levels = -self.within.stacked @ own
        size = np.abs(self.within.stacked).max(axis=0) @ np.abs(own)
        size[size == 0] = 1.0
        if written:  # What least squares does not recover of random effects, the rows cannot see.
            drawn, factors = size * rng.normal(size=levels.shape), self.within.factors
            sums = self.rows.map(self._absorbing).map(
                lambda chunk: chunk._replace(matrix=factors.dummies(chunk) @ drawn)
            )
            levels += drawn - Within(sums, _row_weights, n_levels).stacked
        absorbed = self.within.factors.split(levels)
        for _, start, width in reversed(written):
            each = absorbed.pop()
            baseline = each[0] * self.has_intercept
            moves[1 + start : 1 + start + width] = uncancelled(each[1:] - baseline, size)
            (absorbed[0] if absorbed else moves[:1])[:] += baseline
        moves[0] = uncancelled(moves[0], size)
        return np.concatenate([moves, *(uncancelled(each, size) for each in absorbed)])

    def _absorbing(self, chunk: Rows) -> Rows:
        return self.nuisance.absorbing(chunk)._replace(weights=self.weights(chunk))

    def _sorted_out(self, lengths: Floats) -> Self:
        """Until the end, the raw columns have unit length."""
        used = in_blocks(self.rows, lambda block: _entries(self.columns(block)))
        full, rest = (
            np.flatnonzero((used > _FULL * self.length) == each) for each in (True, False)
        )

        def triangle(block: Rows) -> Any:
            columns = dense(self.columns(block)[:, full]) / lengths[full]
            return np.linalg.qr(scaled(columns, np.sqrt(block.row_weights)), mode="r")

        stacked = in_blocks(self.rows, triangle, lambda *both: np.linalg.qr(np.vstack(both), "r"))
        orthonormal, dependences = _orthonormal(
            stacked, _LEFT_BY_DEMEANING if self.within else _LEFT_BY_QR
        )
        order = np.argsort(np.r_[full, rest])
        units = sparse.block_diag([orthonormal, sparse.identity(len(rest))], "csr")[order]
        draft = replace(self, combination=scaled(units, 1 / lengths))
        products = in_blocks(self.rows, lambda block: gram(draft.columns(block), block.weights))
        kept, nulls = _independent(products, _LEFT_BY_CHOLESKY)
        nulls = np.hstack([np.pad(dependences, ((0, len(rest)), (0, 0)))[order], units @ nulls])
        return replace(
            self,
            combination=draft.combination[:, kept],
            gram=products[np.ix_(kept, kept)],
            nulls=uncancelled(nulls, np.abs(nulls).max(axis=0)) / lengths[:, None],
        )


def _row_weights(chunk: Rows) -> Floats:
    return chunk.row_weights


def _entries(matrix: Any) -> Array:
    """How many numbers each column stores."""
    is_sparse = sparse.issparse(matrix)
    return matrix.getnnz(axis=0) if is_sparse else np.full(matrix.shape[1], len(matrix))


def _orthonormal(stacked: Floats, least: float) -> tuple[Floats, Floats]:
    """The combinations of the columns that are orthonormal, and those that give 0."""
    if not (width := stacked.shape[1]):
        return np.zeros((0, 0)), np.zeros((0, 0))
    triangle, order = linalg.qr(stacked, mode="r", pivoting=True)
    rank = int(np.sum(np.abs(triangle.diagonal()) > least))
    combinations = np.zeros((width, rank))
    combinations[order[:rank]] = np.linalg.inv(triangle[:rank, :rank])
    return combinations, _null_vectors(triangle[:rank], order)


def _independent(products: Floats, least: float) -> tuple[Mask, Floats]:
    """As many independent columns as there are, and the combinations that give 0."""
    kept = np.zeros(len(products), bool)
    if not products.any():
        return kept, np.eye(len(products))
    factor, order, rank, _ = linalg.lapack.dpstrf(products, tol=least)
    kept[order[:rank] - 1] = True
    return kept, _null_vectors(factor[:rank], order - 1)


def _null_vectors(upper: Floats, order: Array) -> Floats:
    """From the rows of a pivoted triangular factor that are not 0."""
    rank, width = upper.shape
    nulls = np.zeros((width, width - rank))
    nulls[order[rank:]] = np.eye(width - rank)
    if 0 < rank < width:
        nulls[order[:rank]] = -linalg.solve_triangular(upper[:, :rank], upper[:, rank:])
    return nulls
