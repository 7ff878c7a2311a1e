"""The user's matrix seen through centred and scaled columns, which are never formed."""

import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from surestep._core import Array, Ranks
from surestep.linear_model._basis import EPSILON
from surestep.linear_model._kernels import exact, products
from surestep.linear_model._kernels.rows import view_rows
from surestep.linear_model._kernels.shifted import Scaling
from surestep.linear_model._problem.columns import Columns, column_moments
from surestep.linear_model._threads import cached

_GRAM_CHUNK_VALUES = 2**16
# Predictions this many times smaller than their terms are summed again, exactly.
_CANCELLATION, _SAMPLE = 1e5, 4096


def standardize(mean: Array, variance: Array, fit_intercept: bool) -> Scaling:
    """Centre the columns, which takes an intercept, and give them a mean square of one."""
    centre = mean if fit_intercept else np.zeros_like(mean)
    spread = variance + (mean - centre) ** 2
    return Scaling(centre, 1 / np.sqrt(np.where(spread > 0, spread, 1.0)), float(fit_intercept))


class Design:
    """The matrix Z of scaled rows. Its last column is the intercept's, zero if there is none.

    Whatever sums over rows does so over every rank's, so all ranks must ask for it together.
    """

    def __init__(self, columns: Columns, scaling: Scaling) -> None:
        self.rows, self.every_row, self.ranks = columns.rows, columns.every_row, columns.ranks
        self.scaling, self.width = scaling, columns.rows.width + 1
        self.n_coefficients = columns.rows.width
        # Centring magnifies the rounding error that a column's values came with.
        self._levels = np.append((scaling.centre + columns.offsets) * scaling.factor, 0.0)
        self.rounding = np.append(self.sizes_and_rounding(np.ones(self.width))[1][:-1], 0.0)

    def sizes_and_rounding(
        self, diagonal: Array, columns: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Return, from a Gram matrix's diagonal, the norms of the columns' terms and errors."""
        centre, factor, _ = self.scaling
        norms = np.sqrt(abs(diagonal))
        sizes = np.hypot(norms, norms[-1] * np.append(centre * factor, 0.0)[columns])
        return sizes, EPSILON * np.hypot(norms, norms[-1] * self._levels[columns])

    def part(self, coordinates: Array) -> Self:
        """Return a copy of the design on some rising coordinates, which end in the intercept."""
        part, columns = copy.copy(self), coordinates[:-1]
        centre, factor, intercept_factor = self.scaling
        part.__dict__.pop("row_measures", None)
        part.rows = view_rows(self.matrix()[:, columns])
        part.scaling = Scaling(centre[columns], factor[columns], intercept_factor)
        part.width, part.n_coefficients = len(coordinates), len(columns)
        part._levels, part.rounding = self._levels[coordinates], self.rounding[coordinates]
        return part

    def of_columns(self, amounts: Array) -> Array:
        """Return the total of each of the user's columns, given an amount for each coordinate."""
        return amounts[:-1]

    def matrix(self) -> Any:
        """Return the unscaled rows as an array or a CSR matrix, without copying them."""
        values, columns, starts, width = self.rows
        shape = len(self.every_row), width
        if columns is None:
            return values.reshape(shape)
        return sparse.csr_array((values, columns, starts), shape)

    def weigh(self, weights: Array, chosen: Array, moves: Array) -> Array:
        """Return W moves, where W is the matrix that the chosen rows' weights stand for."""
        return weights * moves

    def to_coefficients(self, point: Array) -> tuple[Array, float]:
        """Return the coefficients and intercept that predict as the point does."""
        centre, factor, intercept_factor = self.scaling
        coefficients = factor * point[:-1]
        return coefficients, float(intercept_factor * point[-1] - centre @ coefficients)

    def to_point(self, coefficients: Array, intercept: float) -> Array:
        """Invert `to_coefficients`."""
        centre, factor, intercept_factor = self.scaling
        level = intercept_factor * (intercept + centre @ coefficients)
        return np.append(coefficients / factor, level)

    def predict(self, point: Array, chosen: Array | None = None) -> Array:
        """Return Z point, on the chosen rows."""
        chosen = self.every_row if chosen is None else chosen
        predictions, model = np.empty(len(chosen)), self.to_coefficients(point)
        products.multiply(self.rows, chosen, *model, predictions)
        if abs(point).max() > _CANCELLATION * abs(predictions[:_SAMPLE]).max(initial=0.0):
            exact.multiply(self.rows, chosen, *model, predictions)
        return predictions

    def transpose_times(
        self, amounts: Array, chosen: Array | None = None, *, exactly: bool = False
    ) -> Array:
        """Return Z' amounts, on the chosen rows. Summed `exactly`, it is accurate however small."""
        chosen = self.every_row if chosen is None else chosen
        sums, rests = np.zeros((2, self.width))
        if exactly:
            exact.combine(self.rows, chosen, amounts, sums, rests)
            return self._scaled(_exact_total(sums, rests, self.ranks))
        products.combine(self.rows, chosen, amounts, sums)
        sums[-1] = amounts.sum()
        return self._scaled(self.ranks.total(sums))

    def gram_times(self, weights: Array, chosen: Array, vector: Array) -> Array:
        """Return Z' W Z vector in one pass, with no care for terms that cancel."""
        sums = np.zeros(self.width)
        products.gram_times(self.rows, chosen, weights, *self.to_coefficients(vector), sums)
        return self._scaled(self.ranks.total(sums))

    def gram_along(self, directions: Array, weights: Array, chosen: Array) -> tuple[Array, Array]:
        """Return Z' W Z V and (Z V)' W (Z V), without the rounding error of a Gram matrix of Z."""
        matrix, (centre, factor, intercept_factor) = self.matrix(), self.scaling
        coefficients = factor[:, None] * directions[:-1]
        intercepts = intercept_factor * directions[-1] - centre @ coefficients
        sums, gram = np.zeros_like(directions), np.zeros((directions.shape[1],) * 2)
        length = max(
            _GRAM_CHUNK_VALUES // (len(gram) if sparse.issparse(matrix) else self.width), 256
        )
        for first in range(0, len(chosen), length):
            chunk = matrix[chosen[first : first + length]].astype(np.float64, copy=False)
            moves = chunk @ coefficients + intercepts
            amounts = weights[first : first + length, None] * moves
            sums += np.vstack([chunk.T @ amounts, amounts.sum(axis=0)])
            gram += moves.T @ amounts
        sums, gram = self.ranks.totals(sums, gram)
        return self._scaled(sums.T).T, gram

    def _scaled(self, sums: Array) -> Array:
        """Turn sums of the rows (a, 1), along the last axis, into sums of Z's rows."""
        centre, factor, intercept_factor = self.scaling
        totals = sums[..., -1:]
        return np.append(factor * (sums[..., :-1] - totals * centre), intercept_factor * totals, -1)

    @cached
    def row_measures(self) -> tuple[Array, Array]:
        """Each row's |z|^2, and its overlap <a - centre, factor^2 centre>."""
        centre, factor, intercept_factor = self.scaling
        norms, overlaps = np.empty((2, len(self.every_row)))
        scaled_centre = factor**2 * centre
        products.measure_rows(self.rows, self.every_row, factor**2, scaled_centre, norms, overlaps)
        norms += intercept_factor + centre @ scaled_centre - 2 * overlaps
        overlaps -= centre @ scaled_centre
        return norms, overlaps

    def gram_diagonal(self, weights: Array, chosen: Array) -> tuple[Array, Array]:
        """Return the diagonal of Z' diag(weights) Z, and each column's count of nonzeros."""
        centre, factor, intercept_factor = self.scaling
        sums, squares, counts = column_moments(self.rows, chosen, weights, self.ranks)
        total = self.ranks.total(weights.sum())
        diagonal = factor**2 * np.maximum(squares - centre * (2 * sums - total * centre), 0.0)
        return np.append(diagonal, intercept_factor * total), counts

    def gram(self, weights: Array, chosen: Array, head: Array) -> Array:
        """Return Z' diag(weights) Z on the given rising coordinates, which end in the intercept."""
        columns, (centre, factor, intercept_factor) = head[:-1], self.scaling
        raw_gram = self._dense_gram if self.rows.columns is None else self._sparse_gram
        gram = self.ranks.total(raw_gram(weights, chosen, columns))
        centre = np.append(centre[columns], 0.0)
        factor = np.append(factor[columns], intercept_factor)
        products.standardize_gram(gram, centre, factor)
        return gram

    def _dense_gram(self, weights: Array, chosen: Array, columns: Array) -> Array:
        size = len(columns) + 1
        length = max(_GRAM_CHUNK_VALUES // size, 256)
        gram, buffer = np.zeros((size, size)), np.empty((length, size))
        roots = np.sqrt(weights)
        for first in range(0, len(chosen), length):
            part = slice(first, first + length)
            chunk = buffer[: len(roots[part])]
            products.gather(self.rows, chosen[part], roots[part], columns, chunk)
            gram += chunk.T @ chunk
        return gram

    def _sparse_gram(self, weights: Array, chosen: Array, columns: Array) -> Array:
        size = len(columns) + 1
        places = np.full(self.rows.width, -1)
        places[columns] = np.arange(len(columns))
        scratch = np.empty(size, np.uint64), np.empty(size)
        half = np.zeros((size, size))
        products.outer_products(self.rows, chosen, weights, places, *scratch, half)
        return half


def _exact_total(sums: Array, rests: Array, ranks: Ranks) -> Array:
    """Add up the ranks' sums + rests. Parts rounded to one coarse grid add up without error."""
    if ranks.count == 1:
        return sums + rests
    grid = 4 * ranks.total(abs(sums))
    coarse = (sums + grid) - grid
    return np.add(*ranks.totals(coarse, sums - coarse + rests))
