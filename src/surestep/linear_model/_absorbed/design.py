"""The design Z = [dummies, columns], in coordinates that keep its normal equations accurate."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Chunks, Matrix, Rows
from surestep._passes.blocks import dense, scaled
from surestep.linear_model._absorbed.algebra import ROUNDING, Cholesky
from surestep.linear_model._absorbed.levels import Crossing, Factors, LevelSystem
from surestep.linear_model._absorbed.within import Within, require_memory

# Sparse columns meet the factors only in sums of squares, which have fewer digits to spare.
_DEPENDENT = 1e-10
_HALVINGS = 60
# Four arrays have a number for each term and each level or term.
_BYTES_PER_SUM = 4 * 8

Gram = tuple[Crossing, Floats, Floats]
"""Z' W Z: the dummies' block, the dummies' with the columns, and the columns'."""


class Block(NamedTuple):
    """A chunk of the design. A point holds the effects, and then the columns' coefficients."""

    dummies: sparse.csr_matrix
    columns: Matrix
    target: Floats
    weights: Floats
    offset: Floats

    @property
    def size(self) -> int:
        return len(self.target)

    def times(self, point: Floats) -> Floats:
        count = self.dummies.shape[1]
        return self.dummies @ point[:count] + np.asarray(self.columns @ point[count:])

    def linear(self, point: Floats) -> Floats:
        return self.times(point) + self.offset

    def sums(self, values: Floats) -> Floats:
        """Return Z' W values."""
        weighted = self.weights * values
        return np.concatenate([self.dummies.T @ weighted, self.columns.T @ weighted])

    def gram(self, factors: Factors, curvatures: Floats | float) -> Gram:
        weights = self.weights * curvatures
        weighted = scaled(self.columns, weights)
        crossing = factors.crossing(self.dummies, weights)
        return crossing, dense(self.dummies.T @ weighted), dense(self.columns.T @ weighted)


class System:
    """Solves Z' W Z point = sums, by eliminating the effects."""

    def __init__(self, factors: Factors, gram: Gram, among: Array | None = None) -> None:
        """Without `among`, it finds the `independent` columns, and else it uses only those."""
        crossing, by_level, squares = gram
        self._levels = LevelSystem(factors, crossing)
        self._effects = self._levels.solve(by_level)
        self.squares, tolerance = squares.diagonal(), _DEPENDENT
        if among is not None:
            self.squares, tolerance = self.squares * np.isin(range(len(squares)), among), ROUNDING
        self._columns = Cholesky(squares - by_level.T @ self._effects, self.squares, tolerance)
        self.independent = self._columns.independent

    def solve(self, sums: Floats) -> Floats:
        by_level, by_column = np.split(sums, [len(self._effects)])
        coefficients = self._columns.solve(by_column - self._effects.T @ by_level)
        effects = self._levels.solve(by_level) - self._effects @ coefficients
        return np.concatenate([effects, coefficients])


class Design:
    """Full columns have the factors partialled out and are made orthonormal. The rest stay sparse.

    A column that is mostly zero is far from constant, so it loses little by that.
    """

    def __init__(self, rows: Chunks[Rows], n_levels: Sequence[int]) -> None:
        self.n_rows, self.weight, nonzeros = rows.summarize(_counts)
        need = _BYTES_PER_SUM * (sum(n_levels) + len(nonzeros)) * (len(nonzeros) + 1)
        require_memory(rows, need, "Absorbed factors hold sums for each level and term")
        self._is_full = nonzeros >= self.n_rows / 2
        self._within = within = Within(rows.map(self._full), lambda c: c.row_weights, n_levels)
        self.factors, self.crossing = within.factors, within.levels.crossing
        cholesky = Cholesky(within.gram, within.gram.diagonal())
        self._whitening = np.zeros((len(within.gram), len(cholesky.upper)))
        self._whitening[cholesky.independent] = np.linalg.inv(cholesky.upper)
        self.blocks = rows.map(self.block).kept()
        self.plain = System(self.factors, self.blocks.summarize(lambda b: b.gram(self.factors, 1)))
        """The normal equations under the rows' own weights."""
        self.width = self.factors.size + len(self.plain.squares)

    def block(self, chunk: Rows) -> Block:
        columns = self._within.residuals(self._full(chunk)) @ self._whitening
        if not self._is_full.all():
            parts = sparse.csr_matrix(columns), chunk.matrix[:, ~self._is_full]
            columns = sparse.hstack(parts, "csr")
        offset = np.broadcast_to(0.0, chunk.size) if chunk.offset is None else chunk.offset
        return Block(self.factors.dummies(chunk), columns, chunk.target, chunk.row_weights, offset)

    def system(self, gram: Gram) -> System:
        return System(self.factors, gram, self.plain.independent)

    def regress(self, values: Callable[[Block], Floats]) -> Floats:
        """Return the point whose predictions are nearest to the values."""
        return self.plain.solve(self.blocks.summarize(lambda block: block.sums(values(block))))

    def original(self, point: Floats) -> tuple[Floats, Floats]:
        """Return the effects and the coefficients of the user's own terms."""
        count = self.factors.size
        effects, full, others = np.split(point, [count, count + self._whitening.shape[1]])
        coefficients = self._by_term(self._whitening @ full, others)
        return effects - self._within.stacked @ coefficients[self._is_full], coefficients

    def deviations(self) -> Floats:
        """Return each term's root mean square, about the factors if it is full."""
        others = self.plain.squares[self._whitening.shape[1] :]
        return np.sqrt(self._by_term(self._within.gram.diagonal(), others) / self.weight)

    def _by_term(self, full: Floats, others: Floats) -> Floats:
        values = np.empty(len(self._is_full))
        values[self._is_full], values[~self._is_full] = full, others
        return values

    def _full(self, chunk: Rows) -> Rows:
        if self._is_full.all():
            return chunk
        return chunk._replace(matrix=chunk.matrix[:, self._is_full])


def _counts(chunk: Rows) -> tuple[int, float, Array]:
    matrix, weight = chunk.matrix, chunk.row_weights.sum()
    if isinstance(matrix, np.ndarray):
        return chunk.size, weight, np.full(matrix.shape[1], chunk.size)
    return chunk.size, weight, np.bincount(matrix.indices, minlength=matrix.shape[1])


class Fit(NamedTuple):
    point: Floats
    objective: float
    """The weighted sum of the losses."""
    gap: float = np.inf
    is_exhausted: bool = False
    escape: Floats | None = None
    """A direction in which some rows' losses fall for ever, and none rises."""


def backtrack(
    objective: Callable[[Floats], float],
    point: Floats,
    value: float,
    step: Floats,
    gradient: Floats,
) -> tuple[Floats, float] | None:
    """Halve the step until it gains a tenth of what the gradient promises, but for rounding."""
    for _ in range(_HALVINGS):
        if (found := objective(point + step)) <= value + 1e-12 * abs(value) + gradient @ step / 10:
            return point + step, found
        step = step / 2
    return None
