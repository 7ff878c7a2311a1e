"""A file or a frame as a frame of numbers, dates and categories, by the command's own rules."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from surestep._columns.dates import MICROSECONDS_PER_DAY
from surestep._columns.decimal_mark import habits_of
from surestep._columns.dialect import Dialect, Habits
from surestep._columns.kinds import Kind, kind_of, read_quantity
from surestep._columns.labels import count_labels, label_codes
from surestep._columns.markers import blank_markers
from surestep._columns.numbers import Scale, unit_of
from surestep._columns.table import Column, Table
from surestep._core import InputError, quoted
from surestep._io.reading import Source, read


class ColumnType(NamedTuple):
    """How a column was read. Given with the next file, it has that one read alike."""

    kind: Kind
    scale: Scale | None = None


class TypedTable(NamedTuple):
    frame: pl.DataFrame
    """Float64 for numbers, Datetime in UTC for dates and Enum for categories; null for a gap."""
    notes: list[str]
    types: dict[str, ColumnType]
    habits: Habits
    """To pass as `Dialect(fitted=...)` with the next file."""


def read_table(
    source: Source,
    columns: Sequence[str] | None = None,
    dialect: Dialect = Dialect(),  # noqa: B008 (it is frozen)
    types: Mapping[str, ColumnType] | None = None,
) -> TypedTable:
    """Read these `columns`, under the names given; or by default all that can be read.

    `source` is a path, `-` for standard input, or a pandas or Polars frame. The cells show each
    column's type unless `types` states it. Bad or ambiguous input raises `InputError`.
    """
    data = read(source, columns or list(types or ()), dialect)
    if not isinstance(data, Table):
        raise InputError(f"{data.source} is a LIBSVM file, which has no named columns")
    table = blank_markers(data)
    notes, frame, found = list(table.notes), {}, {}
    if columns is None:
        columns = [column.name for column in table.columns if column.name and column.is_readable]
        notes += [
            f"Left out {quoted(column.name)}: its type is {column.stored.dtype.base_type()}."
            for column in table.columns
            if not column.is_readable
        ]
    for name in columns:
        frame[name], found[name] = _typed(table.column(name), (types or {}).get(name), notes)
    return TypedTable(pl.DataFrame(frame), notes, found, habits_of(table))


def _typed(
    column: Column, stated: ColumnType | None, notes: list[str]
) -> tuple[pl.Series, ColumnType]:
    kind, reasons = (stated.kind, []) if stated else kind_of(column)
    notes += reasons
    if kind == "category":
        cells = column.labels
        labels = count_labels(cells, column.ranks)
        notes += labels.merge_notes(column.name)
        codes = pl.Series(label_codes(cells, labels.names)).replace(-1, None)
        return pl.Series(labels.names, dtype=pl.Enum(labels.names)).gather(codes), ColumnType(kind)

    fitted = stated.scale if stated else None
    values, conversions = read_quantity(column, kind, fitted=fitted)
    notes += conversions
    if kind == "date":
        ticks = pl.Series(np.round(values * MICROSECONDS_PER_DAY), nan_to_null=True)
        return ticks.cast(pl.Int64).cast(pl.Datetime("us", "UTC")), ColumnType(kind)
    numbers = pl.Series(values, nan_to_null=True)
    typical = float(np.nanmedian(values)) if numbers.count() else 0.0
    return numbers, ColumnType(kind, fitted or Scale(unit_of(column), typical))
