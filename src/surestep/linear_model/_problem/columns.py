"""The user's matrix, its rows' weights and its columns' moments."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Ranks
from surestep.linear_model._basis import EPSILON
from surestep.linear_model._kernels import products
from surestep.linear_model._kernels.rows import RowView, view_rows

# Centring after the fact loses (mean / deviation)^2 in precision. Past this ratio we do it first.
_FAR_FROM_ZERO = 16.0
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


def column_moments(rows: RowView, chosen: Array, shares: Array, ranks: Ranks) -> Moments:
    """Sum over all ranks' chosen rows. The results are means if the shares add up to one."""
    sums = np.zeros((3, rows.width))
    products.column_sums(rows, chosen, shares, *sums)
    return Moments(*ranks.total(sums))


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
        is_far = self.moments.mean**2 > _FAR_FROM_ZERO**2 * self.moments.variance
        is_far &= self.moments.nonzeros == self.n_rows
        if may_offset and is_far.any():
            # A value from the column, unlike its mean, leaves a constant column exactly zero.
            first_row = ranks.join(X[:1].toarray() if sparse.issparse(X) else X[:1])[0]
            self.offsets = np.where(is_far, first_row, 0.0).astype(np.float64)
            self._measure(subtract_offsets(X, self.offsets, in_place=owned))

    def _measure(self, X: Any) -> None:
        self.rows = view_rows(X)
        shares = self.weights / self.n_rows
        self.moments = column_moments(self.rows, self.every_row, shares, self.ranks)
        # NaN and infinity show in the moments, without a pass of their own.
        if (bad := np.flatnonzero(~np.isfinite(self.moments.square))).size:
            raise ValueError(
                f"Input X contains NaN, infinity or a value too large to square: column {bad[0]}."
            )

    def uncovered_moments(self, labels: Array) -> Moments:
        """Return the moments without the huge cells whose rows can all go the way of their labels.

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
        return np.where(self.constant(moments), self.offsets**2, moments.variance)

    def idle(self, fit_intercept: bool) -> Array:
        """Tell for each column whether no row says anything about its coefficient."""
        return self.constant(self.moments) if fit_intercept else self.moments.square == 0

    def constant(self, moments: Moments) -> Array:
        """Tell for each column whether it varies by no more than its rounding error."""
        return moments.variance <= (_ULPS * EPSILON * self.offsets) ** 2
