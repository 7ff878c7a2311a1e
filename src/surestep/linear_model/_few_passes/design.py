"""A block's columns, centred and with the intercept's; and a sample that no odd row escapes."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Chunks, Matrix, Rows
from surestep._passes.blocks import blocks, dense, gram, in_blocks, scaled
from surestep.linear_model._basis import EPSILON, Basis, Measure
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._table import Table

# Up to this width, dense products are faster than sparse ones.
_DENSE_WIDTH = 200
_ROWS_FOR_A_MEDIAN = 255
# So many random directions tell a row's leverage well enough to find those that stand out.
_SKETCH = 4
# A row lies outside the span of others if this share of its length does.
_OUTSIDE = 1e-8


class Design:
    """Z is the columns less their medians in a sample, and then a column of ones.

    A median, unlike a mean, ignores huge cells, leaves a constant column exactly zero, and keeps a
    sparse one sparse. A point has a row for each column of Z.
    """

    def __init__(self, table: Table, centres: bool = True) -> None:
        self.table, matrix = table, table.sample.matrix
        self.offsets = np.zeros(matrix.shape[1])
        if centres:
            few = dense(matrix[:: matrix.shape[0] // _ROWS_FOR_A_MEDIAN + 1])
            self.offsets = np.sort(few, axis=0)[len(few) // 2]

    def columns(self, rows: Rows) -> Matrix:
        if sparse.issparse(rows.matrix) and self.table.width > _DENSE_WIDTH:
            ones = sparse.csr_matrix(np.ones((rows.size, 1)))
            centres = ones @ sparse.csr_matrix(self.offsets)
            return sparse.hstack([rows.matrix - centres, ones], "csr")
        matrix = dense(rows.matrix)
        order: Any = "C" if matrix.flags.c_contiguous else "F"
        columns = np.empty((rows.size, self.table.width), order=order)
        np.subtract(matrix, self.offsets, out=columns[:, :-1])
        columns[:, -1] = 1.0
        return columns

    def to_point(self, model: Predictor) -> Floats:
        level = model.intercept + self.offsets @ model.coefficients
        return np.concatenate([model.coefficients, [level]])

    def to_model(self, point: Floats) -> Predictor:
        return Predictor(point[:-1], point[-1] - self.offsets @ point[:-1])

    def times(self, rows: Rows, points: Floats) -> Floats:
        """Return a row of predictions for each column of points, without forming Z."""
        coefficients, intercepts = self.to_model(points)
        products = product(coefficients.T, rows.matrix.T)
        products += intercepts[:, None]
        return products

    def basis(self, products: Floats, measure: Measure, factor: Floats | float = 1.0) -> Basis:
        """Return a complete basis, given the Gram matrix of Z times factors, repeated by output."""
        norms = np.sqrt(abs(products.diagonal())).reshape(self.table.width, -1)
        levels = factor * np.append(self.offsets, 0.0)
        rounding = EPSILON * np.hypot(norms, levels[:, None] * norms[-1])
        sizes = norms.ravel(), rounding.ravel()
        return Basis(products, measure, self.table.run.ranks, 0.0, sizes).complete()

    def span(self, rows: Chunks[Rows], weights: Callable[[Rows], Floats]) -> Basis:
        """Return a basis of the rows' weighted columns."""

        def along(directions: Floats, block: Rows) -> tuple[Floats, Floats]:
            moves = (columns := self.columns(block)) @ directions
            amounts = scaled(moves, weights(block))
            return columns.T @ amounts, moves.T @ amounts

        products = in_blocks(rows, lambda block: gram(self.columns(block), weights(block)))
        return self.basis(products, lambda each: in_blocks(rows, lambda block: along(each, block)))


def product(few: Matrix, matrix: Matrix) -> Floats:
    """Return a product as a C-ordered array. BLAS is faster with one row at a time up to two."""
    if isinstance(few, np.ndarray) and 0 < len(few) <= 2:
        return np.array([row @ matrix for row in few])
    return np.ascontiguousarray(dense(few @ matrix))


def sketch_of(factor: Floats, size: int) -> Floats:
    """Return so many columns, at most, that give a row about the length that `factor` gives it."""
    if factor.shape[1] <= size:
        return factor
    mix = np.linalg.qr(np.random.default_rng(0).normal(size=(factor.shape[1], size)))[0]
    return factor @ mix * (factor.shape[1] / size) ** 0.5


def lengths(products: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->j", products, products))


def influential_sample(design: Design, plan: Plan, size: float) -> tuple[Table, Array]:
    """Draw about so many rows, each the likelier the more it can move a fit, and reweight them.

    A row's influence is its weight times the root of its leverage in the survey's sample. So rare
    categories, huge cells and heavy rows are taken for certain. Their ids are returned too.
    """
    table, surveyed, (n_rows, weight, *_) = design.table, design.table.sample, design.table.survey
    basis = design.span(Chunks.of([surveyed]), lambda rows: np.ones(rows.size))
    unseen = basis.nulls / _OUTSIDE / np.maximum(basis.noise(basis.nulls) / EPSILON, 1e-100)
    sketch = np.hstack([sketch_of(basis.directions, _SKETCH), sketch_of(unseen, 1)])
    sketch /= lengths(design.times(surveyed, sketch)).mean()

    def drawn(rows: Rows) -> tuple[Rows, Array]:
        influence = np.concatenate([lengths(design.times(each, sketch)) for each in blocks(rows)])
        if rows.weights is not None:
            influence *= rows.weights * (n_rows / weight)
        chances = (1 + influence) * (size / n_rows / 2)
        chosen = np.flatnonzero(table.draws(rows, 1) < chances)
        rows, chances = rows.take(chosen), np.minimum(chances[chosen], 1.0)
        return rows._replace(weights=rows.row_weights / chances), rows.ids[chances == 1]

    kept, sizes = table.chunks.map(drawn).kept(), list[int]()
    quiet = copy.copy(table.run)  # Passes over a sample are not the table's.
    quiet.progress = None
    table.run.ranks.gather_made(lambda: sizes.extend(rows.size for rows, _ in kept))
    kept = Chunks(kept.parts, sizes, quiet)
    certain = np.sort(np.concatenate(kept.summarize(lambda each: [each[1]])))
    return Table(kept.map(lambda each: each[0]), plan, depth=table.depth + 1), certain
