"""Factors whose levels get no errors, and which are partialled out as absorbed ones are."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from surestep._core import Array
from surestep._passes import Chunks, Rows
from surestep._statistics.record import Layout
from surestep.linear_model._task import Task

MOST_LEVELS = 1_000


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
        if task.loss == "multinomial" and task.n_classes > 2:
            factors = []
        inside = nested(rows, factors, layout.n_clusters)
        written = [each for each in factors if each.width > MOST_LEVELS or each in inside]
        is_left = np.ones(task.n_terms, bool)
        for _, start, width in written:
            is_left[start : start + width] = False
        n_levels = [*task.n_levels, *(each.width + 1 for each in written)]
        return cls(written, n_levels, np.flatnonzero(is_left))

    @property
    def has_absorbed(self) -> bool:
        return len(self.n_levels) > len(self.written)

    def absorbing(self, chunk: Rows) -> Rows:
        if not self.written:
            return chunk
        levels = (*chunk.absorbed, *(each.levels(chunk) for each in self.written))
        return chunk._replace(matrix=chunk.matrix[:, self.others], absorbed=levels)


def plain_factors(layout: Layout) -> list[Factor]:
    starts = np.cumsum([0, *(span.width for span in layout.spans)]).tolist()
    pairs = zip(layout.spans, starts, strict=False)
    return [Factor(span.name, start, span.width) for span, start in pairs if span.is_factor]


def nested(rows: Chunks[Rows], factors: list[Factor], n_clusters: Sequence[int]) -> list[Factor]:
    """Those that have each level within one cluster, for some way of clustering."""
    # Held-out rows may have left some clusters empty, but not half.
    ways = list(enumerate(n_clusters))
    pairs = [(each, way) for each in factors for way, count in ways if 2 * each.width >= count - 2]

    def extremes(chunk: Rows) -> list[Array]:
        found = [np.full((2, each.width + 1), -np.inf) for each, _ in pairs]
        for (highest, least), (factor, way) in zip(found, pairs, strict=True):
            levels, clusters = factor.levels(chunk), chunk.clusters[way].astype(float)
            np.maximum.at(highest, levels, clusters)
            np.maximum.at(least, levels, -clusters)
        return found

    found = rows.summarize(extremes, lambda a, b: list(map(np.maximum, a, b))) if pairs else []
    return [pair[0] for pair, each in zip(pairs, found, strict=True) if each.sum(axis=0).max() <= 0]
