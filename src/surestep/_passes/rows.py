"""A chunk of a design: what a formula makes, and what the solvers and the statistics take."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats

Matrix: TypeAlias = Floats | sparse.csr_matrix


class Rows(NamedTuple):
    """Complete rows of positive weight. Every chunk of a table has the same parts and types."""

    matrix: Matrix
    """A column for each term but the intercept, in the user's own units."""
    target: Floats
    """A number, a proportion, or the index of a class."""
    ids: Array
    """Each row's place in the whole source, however that is cut into chunks and ranks."""
    weights: Floats | None = None
    """Each row's weight in the loss, its frequency included."""
    frequency: Floats | None = None
    """How many observations each row stands for."""
    offset: Floats | None = None
    absorbed: tuple[Array, ...] = ()
    """For each absorbed factor, the index of each row's level among the whole table's."""
    clusters: tuple[Array, ...] = ()
    """The same for each way of clustering."""
    squared_lengths: Floats | None = None
    """Of the whitened terms, once the statistics have measured them: leverages over weights."""

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def row_weights(self) -> Floats:
        return np.ones(self.size) if self.weights is None else self.weights

    def take(self, chosen: Array | slice) -> "Rows":
        """Return the rows of a mask, of indices or of a slice."""
        return Rows._make(_taken(part, chosen) for part in self)

    @staticmethod
    def join(chunks: Sequence["Rows"]) -> "Rows":
        return chunks[0] if len(chunks) == 1 else Rows._make(_joined(chunks))


def draws(ids: Array, seed: int, stream: int = 0) -> Floats:
    """Return a uniform number for each row or cluster, which depends on nothing but its id.

    Each use of one seed takes a stream of its own. The hash is SplitMix64's.
    """
    start = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
    bits = ids.astype(np.uint64) * 0x9E3779B97F4A7C15 + start
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor
    return ((bits ^ bits >> 31) >> 11) * 2.0**-53


def _taken(part: Any, chosen: Array | slice) -> Any:
    if isinstance(part, tuple):
        return tuple(each[chosen] for each in part)
    return None if part is None else part[chosen]


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(_joined, zip(*parts, strict=True)))
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, "csr")
    return None if parts[0] is None else np.concatenate(parts)
