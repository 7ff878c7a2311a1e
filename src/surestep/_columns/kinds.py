"""What a column holds, and its values once that is known."""

from typing import Literal

from surestep._columns.dates import holds_dates, read_dates, short_year_notes
from surestep._columns.numbers import (
    Scale,
    conversion_notes,
    holds_codes,
    holds_numbers,
    read_numbers,
    refuse_units,
)
from surestep._columns.table import Column
from surestep._core import Floats, listed, quoted

Kind = Literal["number", "date", "category"]


def kind_of(
    column: Column, or_else: str = "", as_numbers: str = "--numeric"
) -> tuple[Kind, list[str]]:
    """The kind that the cells show, with a note if they could be taken for another."""
    name, levels = quoted(column.name), column.table.levels.get(column.name)
    if levels is not None and not (levels and _has_unlabelled(column)):
        reason = "has labels for its codes" if levels else "declares it categorical"
        note = f"Read {name} as categories, since the file {reason}; {as_numbers} reads numbers."
        if levels or holds_numbers(column):
            return "category", [note]
    if holds_dates(column):
        return "date", []
    if not holds_numbers(column):
        if levels is None:
            refuse_units(column, or_else)
        return "category", []
    if holds_codes(column):
        note = f"Read {name} as codes, since some start with 0; {as_numbers} reads numbers."
        return "category", [note]
    if levels:
        examples = listed([f"{code} = {label}" for code, label in levels.items()], most=3)
        note = f"Read {name} as numbers, since only some have labels ({examples})"
        return "number", [f"{note}; pass any that mark a gap to --missing."]
    return "number", []


def read_quantity(
    column: Column, kind: Kind, or_else: str = "", fitted: Scale | None = None
) -> tuple[Floats, list[str]]:
    """Numbers, or dates in days, with NaN for a gap; and notes on what was converted."""
    if kind == "date":
        return read_dates(column, or_else), short_year_notes(column)
    return read_numbers(column, or_else, fitted), conversion_notes(column, fitted)


def _has_unlabelled(column: Column) -> bool:
    codes = list(column.table.levels[column.name])
    return column.count(column.where(lambda cells: ~cells.str.strip_suffix(".0").is_in(codes))) > 0
