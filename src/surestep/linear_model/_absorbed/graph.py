"""What the rows identify of the effects.

Each row joins two factors' levels. In each connected part of that graph, one factor's effects can
rise as the other's fall. With three or more factors there may be other such moves, not found here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats, Mask
from surestep._passes import Chunks, Rows
from surestep.linear_model._absorbed.algebra import reciprocal
from surestep.linear_model._absorbed.levels import Crossing, Factors


class _Parts(NamedTuple):
    """The connected part of each level of two factors, or -1 for a level without rows."""

    larger: Array
    smaller: Array

    @property
    def number(self) -> int:
        return int(self.smaller.max()) + 1


class Graph:
    """Factors are named by their place in `factors.spans`."""

    def __init__(self, factors: Factors, crossing: Crossing) -> None:
        self._factors, self._crossing = factors, crossing
        places = range(len(factors.spans))
        self.parts = {pair: self._connected(*pair) for pair in combinations(places, 2)}

    @staticmethod
    def of(rows: Chunks[Rows], factors: Factors) -> "Graph":
        crossing = rows.summarize(lambda c: factors.crossing(factors.dummies(c), np.ones(c.size)))
        return Graph(factors, crossing)

    def rank(self, places: Sequence[int]) -> int:
        """Return the number of free parameters in an intercept and these factors' effects."""
        seen = sum(np.count_nonzero(self._crossing.totals[self._factors.spans[k]]) for k in places)
        moves = sum(max(self.parts[i, j].number for i in places if i < j) for j in places[1:])
        return max(int(seen - moves), 1)

    def centred(self, effects: Floats) -> tuple[float, Floats]:
        """Return an intercept, and the one set of effects that stands for all that predict alike.

        Where a finer factor and a coarser one could carry a difference, the coarser one does.
        """
        spans, totals, effects = self._factors.spans, self._crossing.totals, effects.copy()
        for j in range(1, len(spans)):
            i = max(range(j), key=lambda i: self.parts[i, j].number)
            (larger, smaller), own = self.parts[i, j], spans[i]
            sums = np.bincount(larger + 1, totals[own] * effects[own])
            means = sums * reciprocal(np.bincount(larger + 1, totals[own]).astype(float))
            effects[own] -= means[larger + 1]
            effects[spans[j]] += means[smaller + 1]
        levels = [np.average(effects[span], weights=totals[span]) for span in spans]
        for span, level in zip(spans, levels, strict=True):
            effects[span] -= level
        return float(sum(levels)), np.where(totals > 0, effects, np.nan)

    def _connected(self, i: int, j: int) -> _Parts:
        from scipy.sparse.csgraph import connected_components

        spans, first = (self._factors.spans[i], self._factors.spans[j]), self._factors.n_first
        columns = slice(spans[1].start - first, spans[1].stop - first)
        edges = sparse.csr_matrix(self._crossing.table[spans[0], columns] > 0)
        # Joining each larger level's neighbours to its first leaves a graph of the smaller factor.
        firsts, count = edges.indices.take(edges.indptr[:-1], mode="clip"), edges.shape[0]
        stars = sparse.csr_matrix((np.ones(count, bool), firsts, np.arange(count + 1)), edges.shape)
        smaller = connected_components(stars.T.tocsr() @ edges, directed=False)[1]
        labels = np.concatenate([smaller[firsts], smaller])
        is_seen = np.concatenate([self._crossing.totals[span] > 0 for span in spans])
        places = np.cumsum(np.bincount(labels, is_seen) > 0) - 1
        return _Parts(*np.split(np.where(is_seen, places[labels], -1), [count]))


@dataclass(frozen=True)
class Split:
    """Two factors whose graph is not connected, and the part of each of their levels, or -1."""

    factors: tuple[int, int]
    parts: tuple[tuple[int, ...], tuple[int, ...]]

    def __post_init__(self) -> None:
        if min(self.factors) < 0 or not all(-1 <= k < len(p) for p in self.parts for k in p):
            raise ValueError("The parts of two absorbed factors do not match their levels.")


@dataclass(frozen=True)
class Connections:
    """Which combinations of levels have a known sum of effects. It is stored in the model file."""

    splits: tuple[Split, ...] = ()

    def identifies(self, absorbed: Sequence[Array]) -> Mask:
        """Tell for each row that no two of its fitted levels lie in different parts."""
        is_known = np.ones(len(absorbed[0]), bool)
        for split in self.splits:
            sides = zip(split.factors, split.parts, strict=True)
            one, other = (np.array([*parts, -1])[absorbed[k]] for k, parts in sides)
            is_known &= (one == other) | (one < 0) | (other < 0)
        return is_known

    def matches(self, n_levels: Sequence[int]) -> bool:
        sides = (each for s in self.splits for each in zip(s.factors, s.parts, strict=True))
        return all(k < len(n_levels) and len(parts) == n_levels[k] for k, parts in sides)


def connections(rows: Chunks[Rows], n_levels: Sequence[int]) -> Connections:
    if len(n_levels) < 2:
        return Connections()
    order = (factors := Factors(n_levels)).order
    splits = (
        Split((order[i], order[j]), (tuple(parts.larger.tolist()), tuple(parts.smaller.tolist())))
        for (i, j), parts in Graph.of(rows, factors).parts.items()
        if parts.number > 1
    )
    return Connections(tuple(splits))


class Freedom(NamedTuple):
    """The degrees of freedom that the intercept and the effects take."""

    parameters: int
    unnested: int
    """The same without the factors that are nested in clusters, as fixest counts them."""


def absorbed_freedom(
    rows: Chunks[Rows], n_levels: Sequence[int], n_clusters: Sequence[int] = ()
) -> Freedom:
    factors, places = Factors(n_levels), range(len(n_levels))
    spanning = straddling(rows, n_levels) if n_clusters else n_levels
    graph = Graph.of(rows, factors)
    unnested = graph.rank([k for k in places if spanning[factors.order[k]]])
    return Freedom(graph.rank(places), unnested)


def straddling(rows: Chunks[Rows], n_levels: Sequence[int]) -> list[int]:
    """How many of each absorbed factor's levels span clusters, in the way that leaves fewest."""

    def extremes(chunk: Rows) -> list[Array]:
        found = [np.full((2, len(chunk.clusters), count), -np.inf) for count in n_levels]
        for (highest, least), levels in zip(found, chunk.absorbed, strict=True):
            for way, clusters in enumerate(each.astype(float) for each in chunk.clusters):
                np.maximum.at(highest[way], levels, clusters)
                np.maximum.at(least[way], levels, -clusters)
        return found

    found = rows.summarize(extremes, lambda a, b: list(map(np.maximum, a, b))) if n_levels else []
    return [int(np.sum(each.sum(axis=0) > 0, axis=1).min()) for each in found]
