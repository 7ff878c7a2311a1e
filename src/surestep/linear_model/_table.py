"""The rows of a fit, in chunks for the passes and in one piece for the careful solver."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from surestep._core import Floats
from surestep._core.packing import size_of
from surestep._passes import Chunks, Rows, Run
from surestep.linear_model._plan import Plan
from surestep.linear_model._threads import cached

if TYPE_CHECKING:
    from surestep.linear_model._problem.columns import Columns


# The careful solver's arrays for each row and output, and the share of the budget that they and the
# solver's copies of the rows may take.
BYTES_PER_OUTPUT, _SHARE_OF_THE_BUDGET = 250, 0.5
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29)
_WIDEST, _MATRICES = 3000, 8
_SURVEYED, _SURVEYED_PER_TERM = 20_000, 200


class Survey(NamedTuple):
    """What one pass tells of a table, with a uniform sample if it has few terms."""

    n_rows: int
    weight: float
    bytes: int
    has_nonzero_target: bool
    sample: Rows


class Table:
    """It keeps what all fits to these rows share. `whole` is this rank's rows, if they are one.

    A sample of a table is a table one `depth` further down, which draws its own samples afresh.
    """

    def __init__(
        self, chunks: Chunks[Rows], plan: Plan, whole: Rows | None = None, depth: int = 0
    ) -> None:
        self.chunks, self.run, self.depth = chunks, chunks.run, depth
        self._plan, self.whole, self.width = plan, whole, len(plan.objectives[0].lower) + 1
        self.agreed = self.run.ranks.first
        self.room = _SHARE_OF_THE_BUDGET * self.run.memory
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

    @property
    def is_narrow(self) -> bool:
        """Whether the budget holds the few matrices of terms by terms that passes sum."""
        size = self.width * self._plan.joint_outputs
        return size <= _WIDEST and _MATRICES * 8 * size**2 * self.run.threads <= self.room

    @cached
    def survey(self) -> Survey:
        source = self.run.ranks.tally(sum(self.chunks.sizes))
        is_sampled = _SURVEYED_PER_TERM * self.width <= _SURVEYED
        return self._surveyed(is_sampled * _SURVEYED / max(source, 1))

    @cached
    def sample(self) -> Rows:
        """Rows drawn uniformly, or all of a small table. The survey has usually drawn them."""
        n_rows, _, size, _, sample = self.survey
        wanted = max(_SURVEYED, min(_SURVEYED_PER_TERM * self.width, self.room / size * n_rows / 4))
        if 2 * sample.size > min(wanted, n_rows):
            return sample
        return self._surveyed(wanted / n_rows).sample

    def _surveyed(self, share: float) -> Survey:
        def summary(rows: Rows) -> tuple[int, float, int, int, list[Rows]]:
            sample = rows if share >= 1 else rows.take(np.flatnonzero(self.draws(rows, 0) < share))
            weight = rows.size if rows.weights is None else rows.weights.sum()
            size = size_of((rows.matrix, rows.target, rows.ids, rows.weights, rows.offset))
            return rows.size, weight, size, int(rows.target.any()), [sample]

        n_rows, weight, size, nonzero, samples = self.chunks.summarize(summary)
        return Survey(n_rows, weight, size, nonzero > 0, Rows.join(samples))

    def draws(self, rows: Rows, use: int) -> Floats:
        """Return a number in [0, 1) for each row, spread evenly over any regular run of rows.

        Multiples of an irrational cost a fifth of a hash, and no optimum depends on the sample.
        """
        turn = _PRIMES[(2 * self.depth + use) % len(_PRIMES)] ** 0.5
        multiples = rows.ids.astype(np.uint64) * np.uint64(turn % 1 * 2.0**64)
        return multiples.view(np.int64) * 2.0**-64 + 0.5

    def memory_needed(self, outputs: int) -> float:
        """Return the budget in which each rank can fit its share of the rows all at once."""
        survey = self.survey
        size = 2 * survey.bytes + BYTES_PER_OUTPUT * outputs * survey.n_rows
        return size / self.run.ranks.count / _SHARE_OF_THE_BUDGET

    @cached
    def rows(self) -> Rows:
        if self.whole is not None:
            return self.whole
        own: list[Rows] = []
        self.run.ranks.gather_made(lambda: own.extend(self.chunks))
        return Rows.join(own or [self.survey.sample.take(np.arange(0))])

    @cached
    def columns(self) -> "Columns":
        from surestep.linear_model._problem.columns import Columns

        X = _canonical(given := self.rows.matrix)
        owned = not (sparse.issparse(X) or np.may_share_memory(X, given))
        weights, ranks = self.rows.row_weights, self.run.ranks
        may_offset = self._plan.fit_intercept and not self._plan.paper
        return Columns(X, weights, ranks, may_offset=may_offset, owned=owned)


def _canonical(X: Any) -> Any:
    """Return the matrix in a layout that the kernels read."""
    if not sparse.issparse(X):
        return np.ascontiguousarray(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
