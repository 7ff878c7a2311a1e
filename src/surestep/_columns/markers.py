"""The user's own markers of a missing value, matched as text, as numbers and as dates."""

from collections.abc import Callable, Collection
from dataclasses import replace

import polars as pl

from surestep._columns.amounts import lone_numbers
from surestep._columns.cells import MISSING_MARKERS, is_text
from surestep._columns.dates import certain_days, holds_dates
from surestep._columns.dialect import Dialect
from surestep._columns.numbers import certain_numbers
from surestep._columns.table import Column, Table
from surestep._core import listed


def blank_markers(table: Table) -> Table:
    """Empty the marked cells, and note each marker that matches none."""
    table, matched = match_markers(table)
    return table.noting(unmatched_notes(table.dialect, matched))


def match_markers(table: Table) -> tuple[Table, set[str]]:
    """The table without the values that markers stand for, and the markers that match a cell."""
    markers = pl.Series(table.dialect.markers, dtype=pl.String)
    if markers.is_empty():
        return table, set()
    matched: set[str] = set()
    for column in table.columns:  # A marker's own spelling is a gap in every column already.
        if is_text(column.stored.dtype):
            matched.update(markers.filter(markers.is_in(column.spellings.implode())))
    readings: list[tuple[pl.Series, Callable[[Column], pl.Series | None]]] = [
        (lone_numbers(markers), certain_numbers),
        (certain_days(markers, table.dialect.date_order), _days),
    ]
    for codes, read in readings:
        if not codes.count():
            continue
        blanked = []
        for column in table.columns:
            if column.is_readable and (values := read(column)) is not None:
                marked = values.is_in(codes.drop_nulls().implode()).fill_null(False)
                if marked.any():
                    matched.update(markers.filter(codes.is_in(values.filter(marked).implode())))
                    blanked.append(pl.when(~marked).then(column.stored).alias(column.stored.name))
        table = replace(table, frame=table.frame.with_columns(blanked))
    return table, matched.union(*table.ranks.gather(matched))


def unmatched_notes(dialect: Dialect, matched: Collection[str]) -> list[str]:
    """Markers that a model remembers need not match, nor those that are gaps in any case."""
    quiet = {*MISSING_MARKERS, "NaN", "nan", *map(str.strip, dialect.fitted.missing), *matched}
    unmatched = [marker for marker in dialect.markers if marker not in quiet]
    return [f"No cell matches --missing {listed(unmatched)}."] if unmatched else []


def _days(column: Column) -> pl.Series | None:
    if not holds_dates(column):
        return None
    # Read from the raw text, so that a typed date counts as a match for a marker spelt like it.
    spellings = column.text.str.strip_chars()
    return certain_days(spellings, column.table.dialect.date_order)
