"""Well-conditioned columns with a design's span, and the moves that the design cannot see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from surestep._core import Array, Floats
from surestep._passes import Chunks, Matrix, Rows, add
from surestep._passes.blocks import blocks, dense, gram, in_blocks, is_thin, scaled, squared
from surestep._statistics.estimate import uncancelled
from surestep._statistics.factors import Nuisance
from surestep._statistics.sums import ByRow, frequencies, side_by_side
from surestep.linear_model._absorbed import Freedom, Within, absorbed_freedom
from surestep.linear_model._basis import EPSILON, Basis

# Partialling factors out may leave errors of this share of what is left of a column.
_DEMEANING_ERROR = 4e-8
_RANDOM_MOVES, _FEW_VECTORS = 2, 16
_NO_FACTORS = Freedom(0, 0)


class Whitener(NamedTuple):
    """A wide factor's levels do not meet, so that each can be a whitened column by itself."""

    lone: Floats | None
    """For each term that is one, its factor."""
    rest: Floats
    """The other whitened columns, as combinations of the basis."""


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

        products, count, length, total, squares = raw.summarize(summary)
        raw = replace(raw, count=count, length=length, total=total, worth=total**2 / squares)
        if not np.isfinite(products).all():
            raise OverflowError
        return replace(raw, gram=products)._independent()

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

    @cached_property
    def with_leverages(self) -> Self:
        """The same, with rows that carry their leverages: passes then find those only once."""
        pairs = self.rows.beside(
            partial(replace(self).squared_lengths, self.split(whitener_of(self.gram)))
        )
        rows = pairs.map(lambda pair: pair[0]._replace(squared_lengths=pair[1]))
        return replace(self, rows=rows)

    def summarize(self, summary: Callable[[Rows], Any]) -> Any:
        """A pass that makes nothing denser than the columns, so sparse chunks can stay whole."""

        def of_chunk(chunk: Rows) -> Any:
            is_whole = sparse.issparse(chunk.matrix) and not self.within
            return reduce(add, map(summary, [chunk] if is_whole else blocks(chunk)))

        return self.rows.summarize(of_chunk)

    def split(self, whitener: Floats) -> Whitener:
        raw, first = self.in_terms(whitener), int(self.has_intercept)
        is_lone = (np.count_nonzero(raw, axis=0) == 1) & ~raw[:first].any(axis=0)
        if self.within or is_lone.sum() < max(self.rank / 2, _FEW_VECTORS):
            return Whitener(None, whitener)
        return Whitener(raw[first:] @ is_lone, np.ascontiguousarray(whitener[:, ~is_lone]))

    def squared_lengths(self, whitener: Whitener, chunk: Rows, columns: Any = None) -> Floats:
        """Of each row of the basis, once whitened. `columns` are the basis's, if at hand."""
        lone, rest = whitener
        width = rest.shape[1] + 1 if is_thin(chunk.matrix) else 0
        products: Any = (self.times(block, rest) for block in blocks(chunk, width=width))
        products = [columns @ rest] if self.within and columns is not None else products
        lengths = np.concatenate([np.einsum("ij,ij->i", each, each) for each in products])
        return (
            lengths if lone is None else lengths + squared(chunk.matrix, lone) @ np.ones(len(lone))
        )

    def columns(self, block: Rows) -> Matrix:
        matrix = block.matrix
        if self.within:
            matrix = self.within.residuals(self.nuisance.absorbing(block))
        elif self.has_intercept:
            matrix = side_by_side([np.ones((block.size, 1)), matrix])
        return matrix if self.combination is None else matrix @ self.combination

    def times(self, block: Rows, coefficients: Floats) -> Floats:
        """The basis times a vector or a matrix, without making its columns."""
        if self.within:
            return self.columns(block) @ coefficients
        raw, matrix = self.in_terms(coefficients), block.matrix
        matrix = matrix if raw[:1].size <= _FEW_VECTORS or is_thin(matrix) else dense(matrix)
        products = (raw[self.has_intercept :].T @ matrix.T).T
        if self.has_intercept:
            products += raw[0]
        return products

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
        (written, n_levels, _), moves = self.nuisance, np.zeros((1 + n_terms, _RANDOM_MOVES))
        if not (self.nulls.size or written):
            return moves
        rng = np.random.default_rng(0)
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

    def _independent(self) -> Self:
        """Drop the columns that depend on others. Of those that nearly do, take what is left."""

        def along(directions: Floats, block: Rows) -> tuple[Floats, Floats]:
            amounts = scaled(moves := self.times(block, directions), block.row_weights)
            return self.sums(block, amounts.T).T, moves.T @ amounts

        def measure(directions: Floats) -> tuple[Floats, Floats]:
            return in_blocks(self.rows, partial(along, directions))

        norms = np.sqrt(self.gram.diagonal())
        errors = norms * (_DEMEANING_ERROR if self.within else EPSILON)
        basis = Basis(self.gram, measure, self.rows.run.ranks, 0.0, (norms, errors))
        firm = np.flatnonzero(basis.directions.any(axis=1))
        weak = basis.complete().directions[:, len(firm) :]
        norms = np.where(norms > 0, norms, 1.0)[:, None]
        parts = basis.nulls * norms
        parts = uncancelled(parts / np.abs(parts).max(axis=0, initial=0), np.ones(1))
        space = replace(self, nulls=parts / norms)
        if len(firm) == len(norms):
            return space
        images, own = measure(weak) if weak.size else (weak, weak[:0])
        products = np.block([[self.gram[np.ix_(firm, firm)], images[firm]], [images[firm].T, own]])
        chosen = sparse.identity(len(norms), format="csr")[:, firm]
        return replace(space, combination=sparse.hstack([chosen, weak], "csr"), gram=products)


def whitener_of(products: Floats) -> Floats:
    """The combinations of some columns that are orthonormal, given their Gram matrix.

    Those that meet the fewest others are taken first, which leaves the most zeros.
    """
    order = np.argsort(np.count_nonzero(products, axis=0), kind="stable")
    return linalg.lapack.dtrtri(linalg.cholesky(products[order][:, order]))[0][np.argsort(order)]


def _row_weights(chunk: Rows) -> Floats:
    return chunk.row_weights
