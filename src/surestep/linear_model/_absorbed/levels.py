"""Weighted least squares on the factors' dummies D, from sums by level."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, permutations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Floats
from surestep._passes import Matrix, Rows
from surestep._passes.blocks import dense, scaled
from surestep.linear_model._absorbed.algebra import ROUNDING, Cholesky, reciprocal

_MOST_DENSE_CELLS = 1 << 21
# Beyond this many levels outside the largest factor, iterating is quicker than factorizing.
_MOST_DIRECT_LEVELS = 1000
_PRECISION, _MOST_ITERATIONS, _MOST_NEIGHBOURS = 1e-10, 1000, 6


class Crossing(NamedTuple):
    """D' W D. Crossings of chunks add up."""

    totals: Floats
    """Its diagonal: each level's weight."""
    table: Matrix
    """The weight of each pair of levels, with a column for those outside the largest factor."""


class Factors:
    """One numbering of all the factors' levels, which starts with the largest factor's."""

    def __init__(self, n_levels: Sequence[int]) -> None:
        self.order = sorted(range(len(n_levels)), key=lambda k: -n_levels[k])
        edges = [0, *accumulate(n_levels[k] for k in self.order)]
        self.spans = [slice(*each) for each in pairwise(edges)]
        self.size, self.n_first = edges[-1], max(n_levels, default=0)
        self.n_rest = self.size - self.n_first

    def dummies(self, rows: Rows) -> sparse.csr_matrix:
        levels = np.empty((rows.size, len(self.order)), np.int32)
        for column, k, span in zip(levels.T, self.order, self.spans, strict=True):
            column[:] = rows.absorbed[k]
            column += span.start
        starts = np.arange(rows.size + 1, dtype=np.int32) * len(self.order)
        parts = np.ones(levels.size), levels.ravel(), starts
        return sparse.csr_matrix(parts, (rows.size, self.size))

    def crossing(self, dummies: sparse.csr_matrix, weights: Floats) -> Crossing:
        shape, count = (self.size, self.n_rest), len(self.order)
        is_dense = self.size * self.n_rest <= _MOST_DENSE_CELLS
        table = np.zeros(shape) if is_dense else sparse.csr_matrix(shape)
        for i, j in permutations(range(count), 2):
            rows, columns = dummies.indices[i::count], dummies.indices[j::count] - self.n_first
            if j > 0 and is_dense:
                np.add.at(table.ravel(), rows * self.n_rest + columns, weights)
            elif j > 0:
                table += sparse.csr_matrix((weights, (rows, columns)), shape)
        return Crossing(dummies.T @ weights, table)

    def split(self, values: Floats) -> list[Floats]:
        """Return each factor's part, in the user's order."""
        return [values[self.spans[place]] for place in np.argsort(self.order)]


class LevelSystem:
    """Solves D' W D effects = sums. The largest factor's block is diagonal, and is eliminated."""

    def __init__(self, factors: Factors, crossing: Crossing) -> None:
        self.factors, self.crossing = factors, crossing
        first, (totals, table) = factors.n_first, crossing
        self._inverse = reciprocal(totals)
        self._cross, self._rest = table[:first], table[first:]
        self._solve_rest: Callable[[Floats], Floats]
        if factors.n_rest <= _MOST_DIRECT_LEVELS:
            links = dense(self._rest) - dense(self._cross.T @ self._means(self._cross))
            self._solve_rest = Cholesky(np.diag(totals[first:]) + links, totals[first:]).solve
        else:
            self._solve_rest = self._conjugate_gradients()

    def solve(self, sums: Floats) -> Floats:
        first = self.factors.n_first
        rest = self._solve_rest(sums[first:] - self._cross.T @ self._means(sums[:first]))
        return np.concatenate([self._means(sums[:first] - self._cross @ rest), rest])

    def _means(self, sums: Matrix) -> Matrix:
        """Divide the rows by the weights of the largest factor's levels."""
        inverse = self._inverse[: self.factors.n_first]
        return sums * inverse if sums.ndim == 1 else scaled(sums, inverse)

    def leverage_rule(self) -> Callable[[sparse.csr_matrix, Floats], Floats]:
        """Return what takes a chunk's dummies and weights to the diagonal of their hat matrix."""
        first, count = self.factors.n_first, len(self.factors.spans)

        def as_if_balanced(dummies: sparse.csr_matrix, weights: Floats) -> Floats:
            shares = self._inverse[dummies.indices].reshape(-1, count) * weights[:, None]
            return 1 - (1 - shares).prod(axis=1)

        if not isinstance(self._cross, np.ndarray) or self.factors.n_rest > _MOST_DIRECT_LEVELS:
            return as_if_balanced
        # These are the diagonal of the inverse of D' W D, and its columns that match the table.
        rest, shares = self._solve_rest(np.eye(self.factors.n_rest)), self._means(self._cross)
        inverse = np.vstack([-shares @ rest, rest])
        diagonal = self._inverse[:first] - (inverse[:first] * shares).sum(axis=1)

        def exactly(dummies: sparse.csr_matrix, weights: Floats) -> Floats:
            own, *others = (dummies.indices[k::count] for k in range(count))
            pairs = (inverse[i, j - first] for j in others for i in (own, own, *others))
            return weights * sum(pairs, diagonal[own])

        return exactly

    def _conjugate_gradients(self) -> Callable[[Floats], Floats]:
        from scipy.sparse.linalg import LinearOperator, cg

        first, shape = self.factors.n_first, self._rest.shape
        totals = self.crossing.totals[first:]
        spans = [slice(each.start - first, each.stop - first) for each in self.factors.spans[1:]]
        cross, shares = map(sparse.csr_matrix, (self._cross, self._means(self._cross)))
        # Levels with few neighbours, such as workers, are eliminated. The others stay as hubs.
        is_hub = cross[:, spans[0]].getnnz(axis=1) > _MOST_NEIGHBOURS
        links = (cross[~is_hub].T @ shares[~is_hub]).tocsr()
        # A ridge keeps rounding from making the equations inconsistent.
        ridge = ROUNDING * totals
        reduced = sparse.csr_matrix(self._rest) - links + sparse.diags(totals + ridge)
        hubs, back = cross[is_hub], shares[is_hub].T
        rough = [_roughly_inverted(links[k, k], hubs[:, k], ridge[k]) for k in spans]

        def times(effects: Floats) -> Floats:
            return reduced @ effects - back @ (hubs @ effects)

        def guess(sums: Floats) -> Floats:
            return np.concatenate([solve(sums[k]) for solve, k in zip(rough, spans, strict=True)])

        matrix, guide = (LinearOperator(shape, each, dtype=float) for each in (times, guess))

        def solve(sums: Floats) -> Floats:
            effects = np.empty(sums.shape)
            for own, given in zip(np.atleast_2d(effects.T), np.atleast_2d(sums.T), strict=True):
                own[:] = cg(matrix, given, rtol=_PRECISION, maxiter=_MOST_ITERATIONS, M=guide)[0]
            return effects

        return solve


def _roughly_inverted(
    links: sparse.csr_matrix, hubs: sparse.csr_matrix, ridge: Floats
) -> Callable[[Floats], Floats]:
    """One factor's levels are a graph, whose Laplacian has a good approximate factorization.

    Its nodes are a ground, to which the ridge's edges go, then the hubs, and then the levels.
    """
    from approx_chol import Backend, Config, factorize

    inner, outer = sparse.triu(links, 1), sparse.vstack([ridge[None], hubs])
    graph = sparse.bmat([[None, outer], [outer.T, inner + inner.T]], "csr")
    laplacian = sparse.diags(graph @ np.ones(graph.shape[0]), format="csr") - graph
    factor = factorize(laplacian, Config(backend=Backend.Approximate()))

    def solve(sums: Floats) -> Floats:
        found: Floats = factor.solve(np.concatenate([[-sums.sum()], np.zeros(hubs.shape[0]), sums]))
        return found[-len(sums) :] - found[0]

    return solve
