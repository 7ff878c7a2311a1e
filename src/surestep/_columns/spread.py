"""Exact answers about values that are spread over the ranks, without collecting them on one."""

import numpy as np
import polars as pl

from surestep._core import Floats, Ranks

_PIVOTS = 256


def median(values: Floats, ranks: Ranks) -> float:
    """The median of all ranks' values, none of which is NaN."""
    ordered, count = np.sort(values), ranks.tally(len(values))
    middle = sorted({(count - 1) // 2, count // 2})
    return float(np.mean([_value_at(place, ordered, ranks) for place in middle]))


def _value_at(place: int, ordered: Floats, ranks: Ranks) -> float:
    """Each turn counts the values below some pivots, and keeps those between the right two."""
    while True:
        pivots = np.unique(ranks.join(ordered[:: len(ordered) // _PIVOTS + 1]))
        starts = np.append(np.searchsorted(ordered, pivots, "left"), len(ordered))
        stops = np.searchsorted(ordered, pivots, "right")
        below, through = ranks.tally(np.array([starts[:-1], stops]))
        last = np.searchsorted(below, place, "right") - 1  # The first pivot is the least value.
        if place < through[last]:
            return float(pivots[last])
        place, ordered = place - through[last], ordered[stops[last] : starts[last + 1]]


def smallest_distinct(values: Floats, count: int, ranks: Ranks) -> Floats:
    """The lowest `count` of all ranks' distinct values, or all if they are fewer."""
    return np.unique(ranks.join(np.unique(values)[:count]))[:count]


def are_unique(cells: pl.Series, ranks: Ranks) -> bool:
    """Whether no value occurs twice. Equal values hash alike, so a part at a time will do."""
    if ranks.tally(not cells.is_unique().all()):
        return False
    if ranks.count == 1:
        return True
    parts = cells.hash() % ranks.count
    return all(
        pl.concat(ranks.gather(cells.filter(parts == part))).is_unique().all()
        for part in range(ranks.count)
    )
