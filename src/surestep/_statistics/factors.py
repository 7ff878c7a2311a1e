"""Factors whose levels get no errors, and which are partialled out as absorbed ones are."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from surestep._core import Array
from surestep._passes import Chunks, Rows
from surestep._statistics.record import Layout
from surestep.linear_model._absorbed import at_vertex, moves_to_rows, straddling
from surestep.linear_model._task import Solution, Task

# With more terms than can have errors, factors of over so many levels give way to the others.
MOST_TERMS, MOST_LEVELS = 5_000, 1_000
# A factor is as good as nested if at most this share of its levels span clusters.
FEW_SPANNING = 0.25
# Among so many rows, it makes no difference to a density whether one of them is on the fit.
_MANY_ROWS_A_LEVEL = 10_000


class Factor(NamedTuple):
    """A factor that is written out as terms."""

    name: str
    start: int
    width: int

    def levels(self, chunk: Rows) -> Array:
        """0 for the baseline, and otherwise the place of the row's term, counted from 1."""
        numbers = np.zeros(chunk.matrix.shape[1])
        numbers[self.start : self.start + self.width] = np.arange(1, self.width + 1)
        return (chunk.matrix @ numbers).astype(int)


class Nuisance(NamedTuple):
    """The absorbed factors, then those written out that are too large or nested in clusters."""

    written: list[Factor]
    n_levels: list[int]
    others: Array
    """The places of the terms that are left."""

    @classmethod
    def of(cls, rows: Chunks[Rows], task: Task, layout: Layout) -> Self:
        # Without an intercept, only the first factor has the constant that absorbing would add.
        factors = plain_factors(layout)[: None if task.fit_intercept else 1]
        if task.is_joint:
            factors = []
        inside = nested(rows, factors, layout.n_clusters)
        widest = MOST_LEVELS if task.n_terms > MOST_TERMS else MOST_TERMS
        written = [each for each in factors if each.width > widest or each in inside]
        is_left = np.ones(task.n_terms, bool)
        for _, start, width in written:
            is_left[start : start + width] = False
        n_levels = [*task.n_levels, *(each.width + 1 for each in written)]
        return cls(written, n_levels, np.flatnonzero(is_left))

    @property
    def has_absorbed(self) -> bool:
        return len(self.n_levels) > len(self.written)

    def levels(self, k: int, chunk: Rows) -> Array:
        written = k - len(chunk.absorbed)
        return chunk.absorbed[k] if written < 0 else self.written[written].levels(chunk)

    def absorbing(self, chunk: Rows) -> Rows:
        if not self.written:
            return chunk
        levels = (*chunk.absorbed, *(each.levels(chunk) for each in self.written))
        return chunk._replace(matrix=chunk.matrix[:, self.others], absorbed=levels)


def plain_factors(layout: Layout) -> list[Factor]:
    starts = np.cumsum([0, *(span.width for span in layout.spans)]).tolist()
    pairs = zip(layout.spans, starts, strict=False)
    return [Factor(span.name, start, span.width) for span, start in pairs if span.is_factor]


def through_rows(rows: Chunks[Rows], solution: Solution, layout: Layout, length: int) -> Solution:
    """Return an equally good fit of the quantiles that passes through a row of each level.

    The median of an even count may lie between two rows, which would look like a peak of density.
    """
    solution = at_vertex(rows, solution)
    for factor in plain_factors(layout):
        if length < _MANY_ROWS_A_LEVEL * factor.width:
            moves = moves_to_rows(rows, solution, factor.levels, factor.width + 1)
            estimates, baseline = solution.estimates.copy(), moves[0] * solution.task.fit_intercept
            estimates[:, 0] += baseline
            estimates[:, 1 + factor.start + np.arange(factor.width)] += (moves[1:] - baseline).T
            solution = solution._replace(estimates=estimates)
    return solution


def has_nested(rows: Chunks[Rows], task: Task, layout: Layout) -> bool:
    absorbed = zip(straddling(rows, task.n_levels), task.n_levels, strict=True)
    is_absorbed = any(count <= FEW_SPANNING * levels for count, levels in absorbed)
    return is_absorbed or bool(nested(rows, plain_factors(layout), layout.n_clusters))


def nested(rows: Chunks[Rows], factors: list[Factor], n_clusters: Sequence[int]) -> list[Factor]:
    """Those that have nearly every level within one cluster."""
    # Held-out rows may have left some clusters empty, but not half.
    wide = [each for each in factors if any(2 * each.width >= count - 2 for count in n_clusters)]
    coded = rows.map(lambda c: c._replace(absorbed=tuple(each.levels(c) for each in wide)))
    counts = straddling(coded, [each.width + 1 for each in wide])
    return [
        each for each, count in zip(wide, counts, strict=True) if count <= FEW_SPANNING * each.width
    ]
