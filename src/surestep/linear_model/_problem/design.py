"""The user's matrix seen through centred and scaled columns, which are never formed."""

import numpy as np

from surestep._core import Array
from surestep.linear_model._kernels import products
from surestep.linear_model._kernels.shifted import Scaling
from surestep.linear_model._problem.columns import EPSILON, Columns, column_moments

_GRAM_CHUNK_VALUES = 2**16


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
        # Centring magnifies the rounding error that a column's values came with.
        sizes = np.hypot((scaling.centre + columns.offsets) * scaling.factor, 1.0)
        self.rounding = EPSILON * np.append(sizes, 0.0)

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
        predictions = np.empty(len(chosen))
        products.multiply(self.rows, chosen, *self.to_coefficients(point), predictions)
        return predictions

    def transpose_times(self, amounts: Array, chosen: Array | None = None) -> Array:
        """Return Z' amounts, on the chosen rows."""
        centre, factor, intercept_factor = self.scaling
        sums, total = np.zeros(self.rows.width), amounts.sum()
        products.combine(self.rows, self.every_row if chosen is None else chosen, amounts, sums)
        sums, total = self.ranks.totals(sums, total)
        return np.append(factor * (sums - total * centre), intercept_factor * total)

    def measure_rows(self) -> tuple[Array, Array]:
        """Return each row's |z|^2, and its overlap <a - centre, factor^2 centre>."""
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

    def gram(self, weights: Array, chosen: Array, columns: Array) -> Array:
        """Return Z' diag(weights) Z on the given rising columns and then the intercept's."""
        centre, factor, intercept_factor = self.scaling
        raw_gram = self._dense_gram if self.rows.columns is None else self._sparse_gram
        gram = self.ranks.total(raw_gram(weights, chosen, columns))
        centre = np.append(centre[columns], 0.0)
        gram -= np.outer(centre, gram[-1])
        gram -= np.outer(gram[:, -1], centre)
        factor = np.append(factor[columns], intercept_factor)
        return gram * np.outer(factor, factor)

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
        return half + half.T - np.diag(half.diagonal())
