"""Which rows a fit learns from: those without gaps, less any that are held out."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from surestep._core import Array, InputError, Mask, Option, counted, listed, quoted
from surestep._passes import Chunks, draws, order_statistics
from surestep._tables import Frame, Table, Use

_MARKS_IN_A_PASS = 32


def usable_rows(
    table: Table, complete: Sequence[Use], positive: Sequence[Use]
) -> tuple[Chunks[Frame], int, list[str]]:
    """Return the rows with no gap in these columns and no 0 in those, their count, and warnings."""

    def sifted(frame: Frame) -> Iterator[Mask]:
        """The rows that are left after the gaps, and then after each column's zeros."""
        left = np.ones(frame.size, bool)
        for use in complete:
            left &= ~frame.columns[use].gaps
        yield left
        for use in positive:
            frame.refuse(frame.columns[use].values < 0, use.name, "it cannot be negative")
            yield (left := left & (frame.columns[use].values != 0))

    def summary(frame: Frame) -> tuple[Array, dict[Use, int]]:
        gaps = {use: int(np.count_nonzero(frame.columns[use].gaps)) for use in complete}
        return np.array([frame.size, *map(np.count_nonzero, sifted(frame))]), gaps

    counts, gaps = table.chunks.summarize(summary)
    size, count = int(counts[0]), int(counts[-1])
    names = list(dict.fromkeys(use.name for use in complete if gaps[use]))
    reasons = [f"with a gap in {listed(names)}"]
    reasons += [f"where {quoted(use.name)} is 0" for use in positive]
    losses = zip(-np.diff(counts), reasons, strict=True)
    warnings = [f"Left out {counted(lost, 'row')} {reason}." for lost, reason in losses if lost]
    for use, rows in gaps.items():
        if rows == size > 0:
            raise InputError(f"{table.name}, column {quoted(use.name)}: it has no values")
    if count < 2:
        problem = f"{table.name} has {('no', 'one')[count]} row to fit; it takes at least two."
        raise InputError(" ".join([problem, *warnings]).removesuffix("."))
    if count == size:
        return table.chunks, count, warnings
    return table.chunks.map(lambda frame: frame.take([*sifted(frame)][-1])), count, warnings


def split(
    frames: Chunks[Frame],
    strata: Callable[[Frame], Array | int],
    sizes: Sequence[float],
    share: float,
    seed: int,
) -> tuple[Chunks[Frame], Chunks[Frame]]:
    """Return the rows to fit and those to hold out. Each stratum keeps its share, and a row."""
    counts = np.array(sizes, int)
    held = np.minimum(np.diff(np.ceil((share * counts.cumsum()).round(6)), prepend=0), counts - 1)
    if min(held.sum(), counts.sum() - held.sum()) < 2:
        rows = counted(int(counts.sum()), "row")
        raise InputError(f"{rows} cannot be split by ", Option("holdout", share))

    def keys(frame: Frame) -> Array:
        return strata(frame) + draws(frame.ids, seed)

    ordered, marks = frames.map(lambda frame: (keys(frame), None)), counts.cumsum() - held
    batches = np.split(marks, range(_MARKS_IN_A_PASS, len(marks), _MARKS_IN_A_PASS))
    last_fitted = np.concatenate([order_statistics(ordered, batch) for batch in batches])  # type: ignore[arg-type]
    return (
        frames.map(lambda frame: frame.take(keys(frame) <= last_fitted[strata(frame)])),
        frames.map(lambda frame: frame.take(keys(frame) > last_fitted[strata(frame)])),
    )
