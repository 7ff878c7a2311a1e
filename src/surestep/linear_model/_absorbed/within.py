"""The terms with the factors partialled out, as in the theorem of Frisch, Waugh and Lovell."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from surestep._core import Floats, InputError, Option
from surestep._core.packing import size_of
from surestep._passes import Chunks, Rows
from surestep._passes.blocks import dense, scaled
from surestep.linear_model._absorbed.levels import Crossing, Factors, LevelSystem

# The factors absorb a term if they leave less than this share of its size.
_ABSORBED = 1e-10
# At its peak a fit holds this many arrays as large as the table of pairs, by how that is stored.
_DENSE_COPIES, _SPARSE_COPIES = 7, 20
# This much is always to be had.
_LITTLE_MEMORY = 10**7


class Within:
    """Regresses each term on the factors, under weights that may be zero, in two passes."""

    def __init__(
        self, rows: Chunks[Rows], weights: Callable[[Rows], Floats], n_levels: Sequence[int]
    ) -> None:
        self._weights, self.factors = weights, Factors(n_levels)
        crossing, sums = rows.summarize(self._by_level)
        copies = _DENSE_COPIES if isinstance(crossing.table, np.ndarray) else _SPARSE_COPIES
        need = copies * size_of(crossing.table)
        require_memory(rows, need, "Absorbed factors hold each pair of levels that share a row")
        self.levels = LevelSystem(self.factors, crossing)
        self.stacked = self.levels.solve(sums)
        """The effects on each term, in `factors`' numbering."""
        explained = (self.stacked * sums).sum(axis=0)
        # What the first solution's rounding left is removed too, or it would look like a term.
        sums, gram = rows.summarize(self._left_over)
        correction = self.levels.solve(sums)
        gram -= sums.T @ correction
        self.is_absorbed = gram.diagonal() <= _ABSORBED**2 * abs(explained)
        self.stacked += correction
        self.gram: Floats = gram * np.outer(~self.is_absorbed, ~self.is_absorbed)
        """The weighted sum of the residuals' outer products."""

    def residuals(self, chunk: Rows) -> Floats:
        """Return a column for each term, which is exactly zero if the factors absorb it."""
        residuals = dense(chunk.matrix) - self.factors.dummies(chunk) @ self.stacked
        residuals[:, self.is_absorbed] = 0.0
        return residuals

    def leverages(self, chunk: Rows) -> Floats:
        """Return the factors' part of each row's leverage. It is rough for many pairs of levels."""
        return self._leverage_rule(self.factors.dummies(chunk), self._weights(chunk))

    @cached_property
    def _leverage_rule(self) -> Callable[..., Floats]:
        return self.levels.leverage_rule()

    def _by_level(self, chunk: Rows) -> tuple[Crossing, Floats]:
        dummies, weights = self.factors.dummies(chunk), self._weights(chunk)
        sums = dense(dummies.T @ scaled(chunk.matrix, weights))
        return self.factors.crossing(dummies, weights), sums

    def _left_over(self, chunk: Rows) -> tuple[Floats, Floats]:
        dummies = self.factors.dummies(chunk)
        residuals = dense(chunk.matrix) - dummies @ self.stacked
        weighted = scaled(residuals, self._weights(chunk))
        return dummies.T @ weighted, residuals.T @ weighted


def require_memory(chunks: Chunks[Any], need: int, why: str) -> None:
    if need > _LITTLE_MEMORY and need > chunks.summarize(lambda _: chunks.run.memory, min):
        option = Option("memory", f"{need // 10**6 + 1}MB")
        raise InputError(f"{why} in memory: pass ", option, " or more.")
