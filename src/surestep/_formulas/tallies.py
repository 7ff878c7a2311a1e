"""What is learned of a column or an expression, as a summary of a chunk and a merge."""

from collections.abc import Callable, Hashable, Mapping
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_matrix

from surestep._core import Floats
from surestep._passes import Chunks, Rows
from surestep._tables import GAP, Column, Frame, Use

Key = TypeVar("Key", bound=Hashable)


class Tally(NamedTuple):
    """Of the values that are present, and the number of gaps."""

    count: float  # type: ignore[assignment]
    gaps: float
    labels: dict[str, float]
    sums: Any = 0.0
    low: float = np.inf
    high: float = -np.inf

    @staticmethod
    def of(column: Column, frequency: Floats | None = None) -> "Tally":
        """The values of a spline or a polynomial have an array for each term."""
        values, size = column.values, column.values.shape[-1]
        whole = size if frequency is None else float(frequency.sum())
        if column.levels is not None:
            gaps, *counts = np.bincount(values - GAP, frequency, minlength=1).tolist()
            labels = dict(compress(zip(column.levels, counts, strict=False), counts))
            return Tally(whole - gaps, gaps, labels)
        if np.isnan(low := values.min(initial=np.inf)):
            present = ~np.isnan(np.atleast_2d(values)).any(axis=0)
            own = None if frequency is None else frequency[present]
            found = Tally.of(Column(values[..., present]), own)
            return found._replace(gaps=whole - found.count)
        with np.errstate(all="ignore"):
            sums = total(values, frequency)
        return Tally(whole, 0, {}, sums, float(low), float(values.max(initial=-np.inf)))

    def merged(self, other: "Tally", most_labels: int | None = None) -> "Tally":
        """Labels are counted until they are too many. With no limit, they are only gathered."""
        labels = self.labels  # A copy for each chunk would be slow, for a million firms.
        if most_labels is None:
            labels.update(other.labels)
        elif len(labels) <= most_labels:
            labels.update({k: labels.get(k, 0) + count for k, count in other.labels.items()})
        return Tally(
            self.count + other.count,
            self.gaps + other.gaps,
            labels,
            self.sums + other.sums,
            min(self.low, other.low),
            max(self.high, other.high),
        )


def tallies(
    frames: Chunks[Frame],
    makers: Mapping[Key, Callable[[Frame], Column]],
    frequency: Callable[[Frame], Floats | None] = lambda _: None,
    most_labels: Mapping[Key, int] | None = None,
) -> dict[Key, Tally]:
    """Tally several things in one pass."""
    if not makers:
        return {}
    limits = [(most_labels or {}).get(key) for key in makers]
    found = frames.summarize(
        lambda frame: [Tally.of(make(frame), frequency(frame)) for make in makers.values()],
        lambda first, second: [*map(Tally.merged, first, second, limits)],
    )
    return dict(zip(makers, found, strict=True))


def column_of(use: Use) -> Callable[[Frame], Column]:
    return lambda frame: frame.columns[use]


def total(values: Floats, frequency: Floats | None) -> Any:
    """Sum over the last axis."""
    return values.sum(axis=-1) if frequency is None else values @ frequency


class Moments(NamedTuple):
    """Of each term."""

    rows: int
    observations: float
    means: Floats
    squares: Floats
    """Summed about the means."""

    @staticmethod
    @np.errstate(all="ignore")
    def of(rows: Rows) -> "Moments":
        matrix, counts = rows.matrix, rows.frequency
        whole = rows.size if counts is None else float(counts.sum())
        if isinstance(matrix, np.ndarray):
            means = total(matrix.T, counts) / (whole or 1)
            squares = [
                d @ (d if counts is None else d * counts) for d in map(np.subtract, matrix.T, means)
            ]
            return Moments(rows.size, whole, means, np.array(squares))
        weights = np.ones(rows.size) if counts is None else counts
        means, cells = weights @ matrix / (whole or 1), (matrix.indices, matrix.indptr)
        entries = (matrix.data - means[matrix.indices]) ** 2, np.ones(matrix.nnz)
        stored, filled = (weights @ csr_matrix((each, *cells), matrix.shape) for each in entries)
        return Moments(rows.size, whole, means, stored + (whole - filled) * means**2)

    @np.errstate(all="ignore")
    def merged(self, other: "Moments") -> "Moments":
        """By Chan, Golub and LeVeque's update."""
        whole, step = self.observations + other.observations, other.means - self.means
        share = other.observations / (whole or 1)
        squares = self.squares + other.squares + self.observations * share * step * step
        return Moments(self.rows + other.rows, whole, self.means + share * step, squares)
