"""The user's own markers of a missing value, matched as text, as numbers and as dates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from surestep._columns.dates import certain_days, holds_dates
from surestep._columns.numbers import certain_numbers, lone_numbers
from surestep._columns.table import MISSING_MARKERS, Column, Table
from surestep._core import listed


def blank_markers(table: Table, optional: Sequence[str] = ()) -> Table:
    """Empty the marked cells, and note each marker that matches none unless it is `optional`."""
    markers = pl.Series(table.dialect.missing, dtype=pl.String).str.strip_chars()
    found = np.zeros(len(markers), dtype=bool)
    # Text goes first: a `?` among numbers would hide which decimal mark they have.
    readings: list[tuple[pl.Series, Callable[[Column], pl.Series | None]]] = [
        (markers, _text),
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
                found |= codes.is_in(values.filter(marked).implode()).fill_null(False).to_numpy()
                blanked.append(pl.when(~marked).then(column.stored).alias(column.stored.name))
        table = replace(table, frame=table.frame.with_columns(blanked))

    quiet = {*MISSING_MARKERS, *map(str.strip, optional)}
    unmatched = [
        each for each in markers.filter(table.ranks.tally(found) == 0) if each not in quiet
    ]
    notes = [f"No cell matches --missing {listed(unmatched)}."] if unmatched else []
    return replace(table, notes=(*table.notes, *notes))


def _text(column: Column) -> pl.Series | None:
    return None if column.stored.dtype.is_numeric() else column.cells


def _days(column: Column) -> pl.Series | None:
    return (
        certain_days(column.cells, column.table.dialect.date_order) if holds_dates(column) else None
    )
