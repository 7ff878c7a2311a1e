"""The design of a model that scores all classes at once."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from surestep._core import Array
from surestep._rules.arithmetic import TINY
from surestep.linear_model._problem.design import Design

_CHUNK_VALUES = 2**18


class JointDesign(Design):
    """The Kronecker product of a design with the identity, which is never formed.

    Each row and each coordinate is repeated for every class, so the intercepts come last. Only the
    differences between a row's scores matter. So weights w stand for the matrix
    diag(w) - w w' / sum(w) on each row's scores, which for the chances is the softmax's Hessian.
    """

    def __init__(self, single: Design, n_classes: int) -> None:
        self.single, self.n_classes = single, n_classes
        self.rows, self.ranks, self.scaling = single.rows, single.ranks, single.scaling
        self.every_row = np.arange(len(single.every_row) * n_classes)
        self.width, self.n_coefficients = single.width * n_classes, single.rows.width * n_classes
        self._matrix = single.matrix()
        self.rounding = single.rounding.repeat(n_classes)

    def by_class(self, values: Array, chosen: Array | None = None) -> Array:
        """Return values with a column for each class, and zeros where none was chosen."""
        if chosen is not None and len(chosen) < len(self.every_row):
            values, given = np.zeros(len(self.every_row)), values
            values[chosen] = given
        return values.reshape(-1, self.n_classes)

    def sizes_and_rounding(
        self, diagonal: Array, columns: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        whole = np.zeros(self.width)
        whole[columns] = diagonal
        parts = np.array([self.single.sizes_and_rounding(each) for each in self.by_class(whole).T])
        sizes, rounding = parts.transpose(1, 2, 0).reshape(2, -1)[:, columns]
        return sizes, rounding

    def of_columns(self, amounts: Array) -> Array:
        return self.by_class(amounts)[:-1].sum(axis=1)

    def weigh(self, weights: Array, chosen: Array, moves: Array) -> Array:
        table = self.by_class(weights, chosen)
        centred = _centred(table, self.by_class(moves, chosen)[..., None])[..., 0]
        return (table * centred).ravel()[chosen]

    def predict(self, point: Array, chosen: Array | None = None) -> Array:
        scores = np.column_stack([self.single.predict(each) for each in self.by_class(point).T])
        return scores.ravel() if chosen is None else scores.ravel()[chosen]

    def transpose_times(
        self, amounts: Array, chosen: Array | None = None, *, exactly: bool = False
    ) -> Array:
        classes = self.by_class(amounts, chosen).T.copy()
        sums = [self.single.transpose_times(each, exactly=exactly) for each in classes]
        return np.column_stack(sums).ravel()

    def gram_times(self, weights: Array, chosen: Array, vector: Array) -> Array:
        matrix, (centre, factor, intercept_factor) = self._matrix, self.scaling
        coefficients = factor[:, None] * self.by_class(vector)[:-1]
        moves = matrix @ coefficients + intercept_factor * vector[self.n_coefficients :]
        moves = (moves - centre @ coefficients).ravel()[chosen]
        amounts = self.by_class(self.weigh(weights, chosen, moves), chosen)
        sums, totals = self.ranks.totals(matrix.T @ amounts, amounts.sum(axis=0))
        sums -= np.outer(centre, totals)
        sums *= factor[:, None]
        return np.append(sums, intercept_factor * totals)

    def gram_along(self, directions: Array, weights: Array, chosen: Array) -> tuple[Array, Array]:
        table, count = self.by_class(weights, chosen), directions.shape[1]
        directions = directions.reshape(self.single.width, -1)
        sums, gram = np.zeros_like(directions), np.zeros((count, count))
        for part, rows in self._chunks(np.arange(self.single.width), directions.shape[1]):
            moves = _centred(table[part], (rows @ directions).reshape(len(rows), -1, count))
            amounts = table[part, :, None] * moves
            sums += rows.T @ amounts.reshape(len(rows), -1)
            gram += moves.reshape(-1, count).T @ amounts.reshape(-1, count)
        sums, gram = self.ranks.totals(sums, gram)
        return sums.reshape(-1, count), gram

    def gram_diagonal(self, weights: Array, chosen: Array) -> tuple[Array, Array]:
        own = _own_weights(self.by_class(weights, chosen)).T.copy()
        parts = [self.single.gram_diagonal(each, self.single.every_row) for each in own]
        diagonal, counts = (np.column_stack(each).ravel() for each in zip(*parts, strict=True))
        return diagonal, counts

    def gram(self, weights: Array, chosen: Array, head: Array) -> Array:
        table, (columns, classes) = self.by_class(weights, chosen), np.divmod(head, self.n_classes)
        distinct, places = np.unique(columns, return_inverse=True)
        factors = table / np.sqrt(_totals(table))
        gram = np.zeros((len(head), len(head)))
        for part, rows in self._chunks(distinct, len(head)):
            spread = rows.take(places, axis=1) * factors[part].take(classes, axis=1)
            gram -= spread.T @ spread
        gram = self.ranks.total(gram)
        # A class's own block is not found by subtraction, which would cancel for a sure row.
        for k, own in enumerate(_own_weights(table).T.copy()):
            block = np.flatnonzero(classes == k)
            gram[np.ix_(block, block)] = self.single.gram(
                own, self.single.every_row, columns[block]
            )
        return gram

    def _chunks(self, columns: Array, row_length: int) -> Iterator[tuple[slice, Array]]:
        """Yield the single design's rows in parts, on columns that end in the intercept."""
        matrix, (centre, factor, intercept_factor) = self._matrix, self.scaling
        length, columns = max(_CHUNK_VALUES // max(row_length, len(columns)), 256), columns[:-1]
        for first in range(0, matrix.shape[0], length):
            part = slice(first, first + length)
            raw = matrix[part][:, columns]
            rows = np.full((raw.shape[0], len(columns) + 1), intercept_factor)
            rows[:, :-1] = (raw.toarray() if sparse.issparse(raw) else raw) - centre[columns]
            rows[:, :-1] *= factor[columns]
            yield part, rows


def _totals(table: Array) -> Array:
    return np.maximum(table.sum(axis=1, keepdims=True), TINY**8)


def _own_weights(table: Array) -> Array:
    """Return the diagonal of each row's matrix."""
    return table * (table @ (1 - np.eye(table.shape[1])) / _totals(table))


def _centred(table: Array, moves: Array) -> Array:
    """Take from moves, by row, class and direction, their weighted mean over the classes."""
    # Measured from the heaviest class, a tiny difference from the mean keeps its digits.
    moves = moves - moves[np.arange(len(table)), table.argmax(axis=1), None]
    return moves - np.einsum("ik,ikm->im", table / _totals(table), moves)[:, None]
