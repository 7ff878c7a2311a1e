"""Which rows a fit learns from: those without gaps, less any that are held out."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from surestep._core import Array, InputError, Mask, Option, counted, listed, quoted
from surestep._passes import Chunks, draws, order_statistics
from surestep._tables import Frame, Table, Use

_MARKS_IN_A_PASS = 32


def usable_rows(
    table: Table, complete: Sequence[Use], positive: Sequence[Use]
) -> tuple[Chunks[Frame], int, list[str]]:
    """Return the rows with no gap in these columns and no 0 in those, their count, and warnings."""

    def faults(frame: Frame) -> tuple[dict[Use, Mask], dict[Use, Mask]]:
        gaps = {use: rows for use in complete if (rows := frame.columns[use].gaps).any()}
        zeros = {use: frame.columns[use].values == 0 for use in positive}
        return gaps, zeros

    def summary(frame: Frame) -> tuple[int, int, int, dict[Use, int], dict[Use, int]]:
        gaps, zeros = faults(frame)
        left_out = incomplete = _any(frame, gaps)
        for use in positive:
            frame.refuse(frame.columns[use].values < 0, use.name, "it cannot be negative")
            zeros[use] &= ~left_out
            left_out = left_out | zeros[use]
        by_gap, by_zero = ({use: int(k.sum()) for use, k in each.items()} for each in (gaps, zeros))
        return frame.size, int(np.sum(~left_out)), int(incomplete.sum()), by_gap, by_zero

    size, count, incomplete, gaps, zeros = table.chunks.summarize(summary)
    names = listed(list(dict.fromkeys(use.name for use in complete if use in gaps)))
    warnings = [f"Left out {counted(incomplete, 'row')} with a gap in {names}."] * (incomplete > 0)
    for use, rows in zeros.items():
        warnings += [f"Left out {counted(rows, 'row')} where {quoted(use.name)} is 0."] * (rows > 0)
    for use, rows in gaps.items():
        if rows == size:
            raise InputError(f"{table.name}, column {quoted(use.name)}: it has no values")
    if count < 2:
        problem = f"{table.name} has {('no', 'one')[count]} row to fit; it takes at least two."
        raise InputError(" ".join([problem, *warnings]).removesuffix("."))
    if count == size:
        return table.chunks, count, warnings
    usable = table.chunks.map(lambda frame: frame.take(~_any(frame, *faults(frame))))
    return usable, count, warnings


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

    ordered, marks = frames.map(lambda frame: (keys(frame), None)).kept(), counts.cumsum() - held
    batches = np.split(marks, range(_MARKS_IN_A_PASS, len(marks), _MARKS_IN_A_PASS))
    last_fitted = np.concatenate([order_statistics(ordered, batch) for batch in batches])  # type: ignore[arg-type]
    return (
        frames.map(lambda frame: frame.take(keys(frame) <= last_fitted[strata(frame)])),
        frames.map(lambda frame: frame.take(keys(frame) > last_fitted[strata(frame)])),
    )


def _any(frame: Frame, *masks: Mapping[Use, Mask]) -> Mask:
    each = (rows for some in masks for rows in some.values())
    return reduce(np.logical_or, each, np.zeros(frame.size, bool))
