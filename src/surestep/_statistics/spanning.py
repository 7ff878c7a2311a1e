"""The leverage of partialled-out factors whose levels span clusters. Nested ones have none."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from surestep._core import Array, Floats
from surestep._passes import Matrix, Rows
from surestep._passes.blocks import dense
from surestep._statistics.curvature import Fit
from surestep._statistics.factors import FEW_SPANNING
from surestep._statistics.space import Space
from surestep.linear_model._absorbed import Within, straddling

_CELLS_OF_DUMMIES, _DEPENDENT = 2_000_000, 1e-10


class Spanning(NamedTuple):
    space: Space
    counts: Array
    """For each factor, how many levels span clusters."""

    @classmethod
    def of(cls, space: Space, key_of: Callable[[Rows], Array]) -> Self:
        rows = space.rows.map(lambda c: space.nuisance.absorbing(c)._replace(clusters=(key_of(c),)))
        return cls(space, np.array(straddling(rows, space.nuisance.n_levels), int))

    def spread(self, weights: Floats) -> Floats:
        """Of clusters with these weights, in every direction. It is exact in a balanced panel."""
        evenly = min(self.counts.sum(), self.space.absorbed.parameters) / self.space.count
        return np.maximum(weights / self.space.total * self._mostly().any(), evenly)

    def affordable(self, clusters: int) -> Array:
        """The factors to write as dummies: all that cross, those that mostly do, or none."""
        for chosen in (self.counts > 0, self._mostly()):
            width = self.space.rank + chosen @ self.space.nuisance.n_levels
            if max(self.space.length, clusters * width) * width <= _CELLS_OF_DUMMIES:
                return chosen
        return np.zeros_like(chosen)

    def _mostly(self) -> Array:
        return self.counts > FEW_SPANNING * np.array(self.space.nuisance.n_levels)


def with_dummies(fit: Fit, chosen: Array) -> tuple[Callable[[Rows], Matrix], Floats, Floats]:
    """The fit's columns and then those factors' dummies, with their whitener and Gram matrix."""
    if not chosen.any():
        return fit.space.columns, fit.whitener, fit.information
    nuisance, others = fit.space.nuisance, np.flatnonzero(~chosen)

    def widened(chunk: Rows) -> Rows:
        levels = nuisance.absorbing(chunk).absorbed
        dummies = (np.eye(nuisance.n_levels[k])[levels[k]] for k in np.flatnonzero(chosen))
        matrix = np.hstack([dense(fit.space.columns(chunk)), *dummies])
        absorbed = tuple(levels[k] for k in others)
        return chunk._replace(matrix=matrix, weights=fit.weights(chunk), absorbed=absorbed)

    n_levels = [nuisance.n_levels[k] for k in others]
    within = Within(fit.space.rows.map(widened), lambda chunk: chunk.row_weights, n_levels)
    norms = np.where(within.gram.diagonal() > 0, within.gram.diagonal(), np.inf) ** 0.5
    sizes, axes = np.linalg.eigh(within.gram / np.outer(norms, norms))
    whitener = axes[:, sizes > _DEPENDENT] / np.outer(norms, sizes[sizes > _DEPENDENT] ** 0.5)
    return lambda chunk: within.residuals(widened(chunk)), whitener, within.gram
