"""The rows of a fit, in chunks for the passes and in one piece for the careful solver."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from surestep._passes import Chunks, Rows, Run
from surestep.linear_model._plan import Plan

if TYPE_CHECKING:
    from surestep.linear_model._problem.columns import Columns


class Table:
    """It keeps what all fits to these rows share. `whole` is this rank's rows, if they are one."""

    def __init__(self, chunks: Chunks[Rows], plan: Plan, whole: Rows | None = None) -> None:
        self.chunks, self.run, self._whole = chunks, chunks.run, whole
        self._may_offset = plan.fit_intercept and not plan.paper
        # Threads would reach their sums in another order on each rank.
        self.threads = self.run.threads if self.run.ranks.count == 1 else 1

    @classmethod
    def of(cls, rows: Rows, plan: Plan, run: Run) -> Self:
        """Take this rank's rows from memory, less those of zero weight."""
        rows = rows if rows.weights is None or rows.weights.all() else rows.take(rows.weights > 0)
        length = run.rows_per_chunk(1)
        starts = range(0, max(rows.size, 1), length)
        parts = [partial(rows.take, slice(start, start + length)) for start in starts]
        return cls(Chunks(parts, [min(length, rows.size - k) for k in starts], run), plan, rows)

    @cached_property
    def rows(self) -> Rows:
        if self._whole is not None:
            return self._whole
        with self.run.ranks.together():
            own = [chunk._replace(absorbed=()) for chunk in self.chunks]
            # A rank with no chunk learns from the others what rows are made of.
            empty = self.run.ranks.gather([chunk.take(np.arange(0)) for chunk in own[:1]])
        return Rows.join(own or next(filter(None, empty)))

    @cached_property
    def columns(self) -> "Columns":
        from surestep.linear_model._problem.columns import Columns

        X = _canonical(given := self.rows.matrix)
        owned = not (sparse.issparse(X) or np.may_share_memory(X, given))
        weights, ranks = self.rows.row_weights, self.run.ranks
        return Columns(X, weights, ranks, may_offset=self._may_offset, owned=owned)


def _canonical(X: Any) -> Any:
    """Return the matrix in a layout that the kernels read."""
    if not sparse.issparse(X):
        return np.ascontiguousarray(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
