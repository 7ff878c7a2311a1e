"""The user's matrix seen through centred and scaled columns, which are never formed."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from surestep.linear_model.kernels import products
from surestep.linear_model.kernels.rows import Array, Rows, as_rows
from surestep.linear_model.kernels.shifted import Scaling
from surestep.ranks import Ranks

# Centring after the fact loses (mean / deviation)^2 in precision. Past this ratio we do it first.
_FAR_FROM_ZERO = 16.0
_GRAM_CHUNK_VALUES = 2**16
_EPSILON = np.finfo(np.float64).eps
# A column that varies by no more than this many rounding errors is constant.
_ULPS = 4
# Cells above the first share of their column's size hide the rest, if that is below the second.
_HUGE, _HIDDEN = 1e-3, 1e-6


class Moments(NamedTuple):
    """Each column's weighted mean, weighted mean square and count of nonzeros."""

    mean: Array
    square: Array
    nonzeros: Array

    @property
    def variance(self) -> Array:
        return np.maximum(self.square - self.mean**2, 0.0)


def column_moments(rows: Rows, chosen: Array, shares: Array, ranks: Ranks) -> Moments:
    """Sum over all ranks' chosen rows. The results are means if the shares add up to one."""
    sums = np.zeros((3, rows.width))
    products.column_sums(rows, chosen, shares, *sums)
    return Moments(*ranks.total(sums))


def far_offsets(moments: Moments, n_rows: int) -> Array:
    """Return the mean of each column that is far from zero in every row, and 0 for the rest."""
    far = (moments.mean**2 > _FAR_FROM_ZERO**2 * moments.variance) & (moments.nonzeros == n_rows)
    return np.where(far, moments.mean, 0.0)


def subtract_offsets(X: Any, offsets: Array, *, in_place: bool) -> Any:
    """Subtract from the stored values. A sparse matrix keeps its pattern."""
    if sparse.issparse(X):
        data = offsets.astype(X.dtype)[X.indices]
        np.subtract(X.data, data, out=data)
        return sparse.csr_array((data, X.indices, X.indptr), shape=X.shape)
    return np.subtract(X, offsets.astype(X.dtype), out=X if in_place else None)


class Columns:
    """A matrix, its rows' weights and its columns' moments: what all fits on it share.

    Weights have mean one. `offsets` have been subtracted from the user's columns: in place if the
    matrix is `owned`, a copy that the user does not see. Arrays over rows hold this rank's rows,
    which may be none. `n_rows` and all that describes the columns are about every rank's.
    """

    def __init__(
        self, X: Any, weights: Array, ranks: Ranks, *, may_offset: bool, owned: bool
    ) -> None:
        self.ranks, self.n_rows = ranks, int(ranks.total(len(weights)))
        self.mean_weight = float(ranks.total(weights.sum())) / self.n_rows
        self.weights = weights / self.mean_weight
        self.every_row = np.arange(len(weights))
        self.offsets = np.zeros(X.shape[1])
        self._measure(X)
        if may_offset and (offsets := far_offsets(self.moments, self.n_rows)).any():
            # A value from the column, unlike its mean, leaves a constant column exactly zero.
            first_row = ranks.join(X[:1].toarray() if sparse.issparse(X) else X[:1])[0]
            self.offsets = np.where(offsets != 0, first_row, 0.0).astype(np.float64)
            self._measure(subtract_offsets(X, self.offsets, in_place=owned))

    def _measure(self, X: Any) -> None:
        self.rows = as_rows(X)
        shares = self.weights / self.n_rows
        self.moments = column_moments(self.rows, self.every_row, shares, self.ranks)
        require_finite(self.moments)

    def uncovered_moments(self, labels: Array) -> Moments:
        """Return the moments without the huge cells that a classifier can send to their own side.

        Such rows cost nothing however far they go. If they set a column's scale, the slope along
        it would look like rounding error, and the duality gap would be false.
        """
        moments, shares = self.moments, self.weights / self.n_rows
        while True:
            sums, caps = np.zeros((4, self.rows.width)), _HUGE * moments.square**0.5
            products.capped_column_sums(self.rows, shares, labels, caps, sums)
            *within, sides = self.ranks.total(sums)
            rest = Moments(*within)
            hidden = (rest.square > 0) & (rest.square < _HIDDEN**2 * moments.square)
            hidden &= abs(sides) == self.moments.nonzeros - rest.nonzeros
            if not hidden.any():
                return moments
            moments = Moments(*np.where(hidden, rest, moments))

    def variance_of(self, moments: Moments) -> Array:
        """Return the variance to scale by. Scaling must not magnify mere rounding error."""
        constant = moments.variance <= (_ULPS * _EPSILON * self.offsets) ** 2
        return np.where(constant, self.offsets**2, moments.variance)


def require_finite(moments: Moments) -> None:
    """Refuse NaN and infinity, which show in the moments without a pass of their own."""
    bad = np.flatnonzero(~np.isfinite(moments.square))
    if bad.size:
        raise ValueError(
            f"Input X contains NaN, infinity or a value too large to square, in column {bad[0]}."
        )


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
        self.rounding = _EPSILON * np.append(sizes, 0.0)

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

    def pull_back(self, amounts: Array, chosen: Array | None = None) -> Array:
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
        pull = factor**2 * centre
        products.measure_rows(self.rows, self.every_row, factor**2, pull, norms, overlaps)
        norms += intercept_factor + centre @ pull - 2 * overlaps
        overlaps -= centre @ pull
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
