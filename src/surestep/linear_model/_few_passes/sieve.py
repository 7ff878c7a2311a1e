"""Around a point near the optimum, which rows are doubtful, and the small problem that they make.

Nearly every row is surely on one side of its kink: its shift has settled. The sieve keeps the
doubtful rows, and replaces each group of the others by its mean. By convexity the small problem
lies below the true one, and the two agree wherever no group straddles a kink.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Rows
from surestep._passes.blocks import gram, in_blocks
from surestep.linear_model._basis import EPSILON
from surestep.linear_model._few_passes.design import Design, lengths, product, sketch_of
from surestep.linear_model._kernels.rowwise import each_row
from surestep.linear_model._null_model import lower_quantile, outlier_cap
from surestep.linear_model._plan import Plan
from surestep.linear_model._table import Table

# Past this width, so many random directions tell a row's spread. With half, rounds often repeat.
_SKETCH = 24
# The share of the rows that tells their density at the kink.
_NEAR = 0.1
# A row is tied if it is within this share of a long distance from a kink, and such rows are grouped
# if they are this share of all.
_TIED, _PILE = 1e-7, 0.02
# Groups are split by at most so many directions and earlier points.
_DIRECTIONS, _REMEMBERED, _CELLS_FOR_GROUPS = 13, 12, 2**22
_SIDES_AND_LABELS = 6


class Sifted(NamedTuple):
    """The doubtful rows; and by key, the others' sums of columns, ones, targets and baselines."""

    kept: list[Rows]
    keys: Array
    sums: Floats

    def joined(self, other: "Sifted") -> "Sifted":
        if np.array_equal(self.keys, other.keys):
            return Sifted(self.kept + other.kept, self.keys, self.sums + other.sums)
        keys, sums = np.r_[self.keys, other.keys], np.vstack([self.sums, other.sums])
        return Sifted(self.kept + other.kept, *_summed(keys, np.ones(len(keys)), sums))


class Sieve:
    """Groups are by side of the `centre`. Once there are `earlier` points, which the groups have
    misled, they are also by side of those and by direction, as in Park and Klabjan, "An aggregate
    and iterative disaggregate algorithm". Rows that tie with the centre are always by direction.
    """

    def __init__(
        self, design: Design, plan: Plan, fit: int, centre: Floats, certain: Array
    ) -> None:
        self.design, self.plan, self.fit, self._certain = design, plan, fit, certain
        self.centre, self.earlier = centre, list[Floats]()
        self.loss: Any = plan.objectives[fit].loss

    def calibrate(self, sample: Table, share: float) -> None:
        """Find how far the centre's predictions may be off, so as to keep this share of the rows.

        That is the sandwich K^-1 G K^-1, where K weighs the sample by its density at the kink. The
        noise may differ vastly between rows, so a first sandwich sets the bandwidths of a second.
        """
        design, loss, agreed = self.design, self.loss, sample.agreed
        uniform = design.table.sample
        distances = self._from_kink(residuals := self._residuals(uniform))
        tied = _TIED * lower_quantile(distances, 1 - _PILE)
        self.has_ties = agreed(np.mean(distances <= tied)) > _PILE and not loss.softness
        self._tied = tied if self.has_ties else -1.0

        def reach(share: float) -> float:
            """Return the distance, over the spread, within which this share of the rows lies."""
            ratios = (distances / lengths(design.times(uniform, self._sketch)))[distances > tied]
            rank = min(share * uniform.size / max(len(ratios), 1), 1.0)
            return lower_quantile(ratios, rank) if len(ratios) else 1.0

        def density(near: float, rows: Rows) -> Floats:
            bandwidths = near * lengths(design.times(rows, self._sketch))
            return rows.row_weights / np.maximum(self._from_kink(self._residuals(rows)), bandwidths)

        squares = in_blocks(sample.chunks, lambda c: gram(design.columns(c), c.row_weights**2))
        self._sketch = np.eye(sample.width)[:, -1:]
        for _ in range(2):
            basis = design.span(sample.chunks, partial(density, reach(_NEAR)))
            values, vectors = np.linalg.eigh(basis.directions.T @ squares @ basis.directions)
            roots = np.sqrt(np.maximum(values, EPSILON * values.max()))
            self._sketch = agreed(sketch_of(basis.directions @ (vectors * roots), _SKETCH))
        self._nulls, self._dependent = basis.nulls, np.flatnonzero(basis.dependent)
        # A quantile's rank varies less the further out it is.
        narrowing = 2 * (-loss.low * loss.high) ** 0.5 / (loss.high - loss.low) or 1.0
        self._reach = reach(share * narrowing)
        self._cap = outlier_cap(loss, loss.value(residuals, 0.0))

    def sift(self, rows: Rows) -> Sifted:
        weights, (targets, baseline) = rows.row_weights, self.plan.targets(rows, self.fit)
        points = np.column_stack([self.centre, *self.earlier[-_REMEMBERED:]])
        products = self.design.times(rows, np.hstack([points, self._sketch]))
        residuals, spreads = products[: points.shape[1]], products[points.shape[1] :]
        residuals += baseline - targets
        distances, certain = self._from_kink(residuals[0]), self._certain
        is_tied = distances <= self._tied
        is_kept = (distances < self._reach * lengths(spreads)) & ~is_tied
        if len(certain):
            is_kept |= certain.take(certain.searchsorted(rows.ids), mode="clip") == rows.ids

        keys: Array = np.zeros(rows.size, np.int8)
        if self.earlier or self.has_ties:
            signs = spreads[: min(_DIRECTIONS, int(np.log2(_CELLS_FOR_GROUPS / len(points))))] > 0
            keys = (1 + 2 ** np.arange(len(signs)) @ signs) * (is_tied | bool(self.earlier))
        for each in residuals:
            keys = 3 * keys + (each > self.loss.dead_zone) + (each >= -self.loss.dead_zone)
        keys = 2 * keys + (self.loss.classifies & (targets > 0))
        kept = Rows(rows.matrix, targets, rows.ids, weights, offset=baseline)
        others = np.array([np.ones(rows.size), targets, baseline]).T
        groups = _summed(keys, weights * ~is_kept, rows.matrix, others)
        return Sifted([kept.take(np.flatnonzero(is_kept))], *groups)

    def small_problem(self, sifted: Sifted) -> Rows:
        """Return the doubtful rows and the groups' means, with targets as the loss takes them."""
        sums, offsets = sifted.sums[sifted.sums[:, -3] > 0], self.design.offsets
        columns, weights = sums[:, :-2], sums[:, -3]
        columns[:, :-1] -= weights[:, None] * offsets
        # Rounding in the sums must not tell apart columns that are the same in every row.
        strays = np.linalg.solve(self._nulls[self._dependent].T, (columns @ self._nulls).T)
        columns[:, self._dependent] -= strays.T
        matrix = columns[:, :-1] / weights[:, None] + offsets
        matrix = sparse.csr_matrix(matrix) if sparse.issparse(sifted.kept[0].matrix) else matrix
        targets, baseline = sums[:, -2:].T / weights
        targets = np.sign(targets) if self.loss.classifies else targets
        groups = Rows(matrix, targets, np.zeros(len(weights), int), weights, offset=baseline)
        return Rows.join([*sifted.kept, groups])

    def compare(self, trial: Floats, rows: Rows, targets: Floats, baseline: Floats) -> Floats:
        """Return the rows' parts of the loss's rise from the centre to the trial, of its value
        there, and of its typical part. No huge target's rounding gets into the first.
        """
        loss, shares = self.loss, rows.row_weights / self.design.table.survey.weight
        value = partial(each_row, "value", loss)
        before, moves = self.design.times(rows, np.array([self.centre, trial - self.centre]).T)
        before += baseline
        reach = abs(moves) + (loss.dead_zone + loss.softness * loss.high)
        labels = targets * loss.classifies
        near = labels + np.minimum(np.maximum(before - targets, -reach), reach)
        rises = value(near + moves, labels) - value(near, labels)
        losses = value(before + moves, targets)
        return np.array([shares @ rises, shares @ losses, shares @ np.minimum(losses, self._cap)])

    def _residuals(self, rows: Rows) -> Floats:
        targets, baseline = self.plan.targets(rows, self.fit)
        return self.design.times(rows, self.centre[:, None])[0] + baseline - targets

    def _from_kink(self, residuals: Floats) -> Floats:
        """Return how far each row is from where its slope changes."""
        zone, flat = self.loss.dead_zone, self.loss.softness * self.loss.high
        return np.maximum(abs(abs(residuals) - zone) - flat, 0) if zone or flat else abs(residuals)


def _summed(keys: Array, weights: Floats, *matrices: Any) -> tuple[Array, Floats]:
    """Return the distinct keys, and for each the weighted sum of its rows of the matrices."""
    if keys.max(initial=0) < _SIDES_AND_LABELS:  # With so few, a dense product is much faster.
        members = keys == np.arange(_SIDES_AND_LABELS, dtype=np.int8)[:, None]
        members = members[distinct := np.flatnonzero(members.any(axis=1))] * weights
    else:
        distinct, codes = np.unique(keys, return_inverse=True)
        members = sparse.csc_matrix((weights, codes, np.arange(len(keys) + 1)))
    return distinct, np.hstack([product(members, matrix) for matrix in matrices])
