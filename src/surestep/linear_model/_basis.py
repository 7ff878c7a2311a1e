"""Directions that are orthonormal in M = Z' diag(weights) Z + diag(extra), however ill-conditioned.

A Gram matrix squares the columns' conditioning, so it resolves only some of them. What those
leave of the others is measured again on the rows themselves, until only rounding error is left.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack

from surestep._core import Array, Ranks

EPSILON = np.finfo(np.float64).eps
# A Gram matrix is trusted with a column that the others leave this share of its square.
RESOLVED = 1e-8
_PROJECTIONS = 3
# A combination of columns is zero but for rounding if it is within this many of its terms'
# rounding errors. Adding the terms up loses a share of each one's error as well.
_ULPS, _ULPS_PER_TERM = 2.0, 0.5
_OVERFLOW = "The columns and the target differ too much in size for floating point. Rescale them."


Measure = Callable[[Array], tuple[Array, Array]]
"""Takes directions V, and returns Z' W Z V and (Z V)' W (Z V), as summed over the rows."""


class Basis:
    """`directions` are orthonormal, and M is zero along `nulls` but for the columns' rounding.

    Together they span everything once `complete` has settled the suspects. There is a null for
    each `dependent` column. All ranks hold the same.

    `sizes` are the norms of the columns' terms, and `rounding` those of their errors.
    """

    def __init__(
        self,
        gram: Array,
        measure: Measure,
        ranks: Ranks,
        extra: Array | float = 0.0,
        sizes_and_rounding: tuple[Array, Array] | None = None,
    ) -> None:
        norms = np.sqrt(abs(gram.diagonal()))
        sizes, rounding = sizes_and_rounding or (norms, EPSILON * norms)
        self._rounding: Array = rounding
        self._measure, self._agreed = measure, ranks.first
        self._extra = extra = extra + np.zeros(len(gram))
        self._sizes = np.sqrt(sizes**2 + extra)
        identity, empty = np.eye(len(gram)), self._sizes == 0
        self.directions, self.nulls = identity[:, :0], identity[:, empty]
        # Each suspect is one column, its owner, less a combination of resolved ones.
        self._owners, self.dependent = np.flatnonzero(~empty), empty
        self._suspects = identity[:, ~empty]
        self._resolve((gram + np.diag(extra))[np.ix_(~empty, ~empty)], self._sizes[~empty])
        self.is_weak = False

    @property
    def is_complete(self) -> bool:
        return not len(self._owners)

    def complete(self) -> Self:
        """Sort the suspects into directions and nulls. The basis `is_weak` if any is no null."""
        while not self.is_complete:
            gram = self._project()
            if not np.isfinite(gram).all():
                raise ValueError(_OVERFLOW)
            if not self.is_complete:
                self.is_weak = True
                self._resolve(gram, gram.diagonal() ** 0.5)
        return self

    def solve(self, vector: Array) -> Array:
        """Return M^-1 vector, with nothing along the nulls."""
        return self.directions @ (vector @ self.directions)

    def length(self, vector: Array) -> float:
        """Return the vector's norm in M^-1."""
        return self._agreed(float(np.linalg.norm(vector @ self.directions)))

    def noise(self, directions: Array) -> Array:
        """Return how long rounding alone can make each direction, in M."""
        errors = abs(directions) * self._rounding[:, None]
        return _ULPS * np.linalg.norm(errors, axis=0) + _ULPS_PER_TERM * errors.sum(axis=0)

    def independence(self) -> Array:
        """Return the share of each column's square that the others leave, or 1 if it is none."""
        inflation = ((self._sizes[:, None] * self.directions) ** 2).sum(axis=1)
        shares = 1 / np.where(self.dependent, 1.0, np.maximum(inflation, 1.0))
        return self._agreed(shares)

    def _project(self) -> Array:
        """Take the directions out of the suspects. Returns the Gram matrix of those not null."""
        for projections_left in reversed(range(_PROJECTIONS + 1)):
            suspects, held = self._suspects, self._extra[:, None] * self._suspects
            images, gram = self._measure(suspects)
            gram += suspects.T @ held
            null = self._agreed(1.0 * (gram.diagonal() ** 0.5 <= self.noise(suspects))) > 0
            self.nulls = np.hstack([self.nulls, suspects[:, null]])
            self.dependent[self._owners[null]] = True
            self._owners, self._suspects = self._owners[~null], suspects[:, ~null]
            if self.is_complete or not projections_left:
                break
            overlaps = self.directions.T @ (images + held)[:, ~null]
            self._suspects = self._agreed(self._suspects - self.directions @ overlaps)
        return gram[np.ix_(~null, ~null)]

    def _resolve(self, gram: Array, sizes: Array) -> None:
        """Turn into directions the suspects that this Gram matrix of theirs can tell apart."""
        if self.is_complete:
            return
        root, order, count, _ = lapack.dpstrf(gram / np.outer(sizes, sizes), tol=RESOLVED)
        order, count = self._agreed(order - 1.0).astype(np.intp), int(self._agreed(count))
        units = (self._suspects / sizes)[:, order]
        found = blas.dtrsm(1.0, root[:count, :count], units[:, :count], side=1)
        rest = (units[:, count:] - found @ root[:count, count:]) * sizes[order[count:]]
        self.directions = np.hstack([self.directions, self._agreed(found)])
        self._owners, self._suspects = self._owners[order[count:]], self._agreed(rest)
