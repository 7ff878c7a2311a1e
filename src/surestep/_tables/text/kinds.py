"""What a column of text holds. A survey counts the cells that have each of some traits, in all
chunks and on all ranks, and the counts decide."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from surestep._tables.cells import LABELS, Cell, Cells, Value, stripped
from surestep._tables.columns import Kind, Role
from surestep._tables.text import dates, labels, numbers
from surestep._tables.text.numbers import MISSING, PLACEHOLDERS

MOST_SPELLINGS = 100_000
"""Among more distinct cells than this, which only codes have, none are merged."""

_CALENDAR = re.compile(r"(?i)month|week|day|hour|minute|second|year")


class Survey(NamedTuple):
    tags: Counter[str]
    spellings: Counter[str] | None
    """The rows of each distinct cell, or None if there are too many."""

    def merge(self, other: "Survey") -> "Survey":
        if self.spellings is None or other.spellings is None:
            return Survey(self.tags + other.tags, None)
        self.spellings.update(other.spellings)
        is_few = len(self.spellings) <= MOST_SPELLINGS
        return Survey(self.tags + other.tags, self.spellings if is_few else None)


def tags_of(cell: Cell) -> list[str]:
    if isinstance(cell, Value):
        return ["typed", cell.kind, *["bare", "no code"] * (cell.kind == "number")]
    if cell in MISSING or cell in PLACEHOLDERS:
        return ["placeholder"] * (cell in PLACEHOLDERS)
    if found := numbers.amount(cell):
        return numbers.traits(found)
    if stamp := dates.stamp(cell):
        return ["date", *stamp.days, *["zoned"] * bool(re.search(dates.OFFSET, cell))]
    if cell.lower() in labels.BOOLEANS:
        return ["boolean"]
    return ["word", *["padded"] * bool(re.fullmatch(r"0\d\d+-\d+", cell))]


def survey(cells: Cells, role: Role, markers: Collection[str]) -> Survey:
    tags, spellings = Counter[str](), Counter[str]()
    if cells.levels is None:
        return Survey(_tags_of_values(cells), spellings)
    for cell, count in zip(cells.levels, cells.counts(), strict=True):
        cell = stripped(cell) if isinstance(cell, str) else cell
        if count and cell and cell not in markers:
            spellings[str(cell)] += count
            for tag in () if role in LABELS else tags_of(cell):
                tags[tag] += count
    return Survey(tags, spellings if len(spellings) <= MOST_SPELLINGS else None)


def _tags_of_values(cells: Cells) -> Counter[str]:
    values = cells.values
    count = len(values) - int(np.count_nonzero(np.isnan(values)))
    names = tags_of(Value(cells.kind, 0)) if cells.kind else []  # type: ignore[arg-type]
    if cells.spelling == "whole":
        sizes = np.abs(values, dtype=float)
        below = [int(np.count_nonzero(sizes < limit)) for limit in (100, 1000)]
        counts = {"small": below[0], "hundreds": below[1] - below[0], "ungrouped": count - below[1]}
        counts |= {"no code": int((values < 0).sum()), "number": count, "bare": count}
        return +Counter(counts | {"unspelled": count})
    if cells.spelling:
        names = [*names[1:], cells.spelling, "unspelled", f"read with {cells.spelling}"]
    return +Counter(dict.fromkeys(names, count))


def kind_of(found: Survey, role: Role) -> Kind:
    """Where numbers or dates are the rule, any other cell is a fault and not a category."""
    tags, spellings = found
    cells = sum(tags[each] for each in ("number", "boolean", "date", "duration", "word"))
    for kind in ("date", "duration"):
        if 0 < cells <= 2 * tags[kind]:
            return kind
    if 0 < cells == tags["boolean"]:
        return "boolean"
    if role == "numbers" or (2 * tags["bare"] >= cells and (cells or not tags["placeholder"])):
        return "number"
    if tags["unspelled"]:
        return "category"  # For now: not all the distinct cells are known yet.
    if spellings:
        distinct = spellings.keys() - MISSING - PLACEHOLDERS
        tags, cells = Counter(tag for cell in distinct for tag in tags_of(cell)), len(distinct)
    return "number" if 0 < cells <= 2 * tags["bare"] or 2 * tags["number"] > cells else "category"


def why_codes(name: str, tags: Counter[str], has_typed_numbers: bool) -> str | None:
    """The reason to take a column's digits for no quantity, as in the postcode 02134."""
    if tags["no code"] or not 0 < tags["bare"] == tags["number"]:
        return None
    if tags["padded"] or (tags["padded to two"] and not _CALENDAR.search(name)):
        return "some start with 0"
    return "its cells are stored as text" if has_typed_numbers and not tags["typed"] else None
