"""Frames whose columns have types, from memory or from a file, as tables."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from surestep._columns.amounts import lone_numbers
from surestep._columns.cells import as_text
from surestep._columns.dialect import Dialect
from surestep._columns.table import Table, check_width
from surestep._core import InputError, quoted

Levels = Mapping[str, Mapping[str, str]]

_PERIODS = {  # A pandas frequency, as a number of NumPy's units.
    "Y-DEC": (1, "Y"),
    "A-DEC": (1, "Y"),
    "Q-DEC": (3, "M"),
    "M": (1, "M"),
    "D": (1, "D"),
    "h": (1, "h"),
    "min": (1, "m"),
    "s": (1, "s"),
}
_LAST_DAY = 2_932_897  # The end of the year 9999.
_TICKS_PER_DAY = {"ms": 86_400_000, "us": 86_400_000_000}


def table_of(
    source: str,
    frame: pl.DataFrame,
    dialect: Dialect,
    form: str,
    rows_above: int = 0,
    levels: Levels | None = None,
) -> Table:
    check_width(source, frame.width)
    declared: Levels = {c.name: {} for c in frame if c.dtype in (pl.Categorical, pl.Enum)}
    plain = pl.DataFrame({str(j): _plain(cells, dialect) for j, cells in enumerate(frame)})
    positions = np.arange(rows_above + 1, rows_above + len(frame) + 1)
    levels = {**declared, **(levels or {})}
    orders = {c.name: c.dtype.categories.to_list() for c in frame if isinstance(c.dtype, pl.Enum)}
    table = Table(source, frame.columns, plain, positions, dialect, form)
    return replace(table, levels=levels, orders=orders)


def table_in_memory(frame: Any, dialect: Dialect) -> Table:
    """A Polars or a pandas frame."""
    source = "the frame"
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return table_of(source, frame, dialect, "a frame")
    if not type(frame).__module__.startswith("pandas") or getattr(frame, "ndim", 0) != 2:
        raise TypeError(f"Expected a path or a pandas or Polars frame, not {type(frame).__name__}.")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{source} has several columns named {quoted(repeated)}; rename one")
    columns = {name: _from_pandas(frame.iloc[:, j]) for j, name in enumerate(names)}
    return table_of(source, pl.DataFrame(columns), dialect, "a frame")


def _from_pandas(cells: Any) -> pl.Series:
    """Polars' own conversion needs PyArrow for any column of text."""
    if cells.dtype.name == "category":
        levels = as_text(_from_pandas(cells.cat.categories.to_series()))
        levels = levels.cast(pl.Enum(levels.drop_nulls().unique(maintain_order=True)))
        return levels.gather(pl.Series(cells.cat.codes.to_numpy(np.int64)).replace(-1, None))
    if cells.dtype.name.startswith("period"):
        cells = cells.dt.start_time
    cells = cells.infer_objects()
    if cells.dtype.kind == "M" and getattr(cells.dt, "tz", None):
        cells = cells.dt.tz_convert(None)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biufMm":
        values = cells.to_numpy()
        is_time = values.dtype.kind in "Mm"
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]") if is_time else values)
    values = cells.astype(object).where(cells.notna(), None).tolist()
    try:
        return pl.Series(values)
    except (TypeError, OverflowError):  # Of several types.
        are_numbers = all(isinstance(value, int | float | None) for value in values)
        convert, dtype = (float, pl.Float64) if are_numbers else (str, pl.String)
        return pl.Series([None if each is None else convert(each) for each in values], dtype=dtype)


def _plain(cells: pl.Series, dialect: Dialect) -> pl.Series:
    """The cells in a type that a table reads, with null for whatever marks a gap in theirs."""
    if isinstance(cells.dtype, pl.Extension):
        cells = _unwrapped(cells, cells.dtype)
    if cells.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return cells.cast(pl.String)
    if cells.dtype.is_float():
        return (cells if cells.dtype == pl.Float64 else _widened(cells, dialect)).fill_nan(None)
    if isinstance(cells.dtype, pl.Datetime) and (cells.dtype.time_zone or "").startswith(
        ("+", "-")
    ):
        # The same moments. Polars cannot print them in a zone such as +05:30.
        cells = cells.to_physical().cast(pl.Datetime(cells.dtype.time_unit, "UTC"))
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.set(_is_endless(cells).fill_null(False), None)
    return cells


def _unwrapped(cells: pl.Series, dtype: pl.Extension) -> pl.Series:
    """An extension that is not known stays one: what it stores need not be what it means."""
    stored = cells.ext.storage()
    if dtype.ext_name() == "arrow.bool8":
        return stored != 0
    if dtype.ext_name() == "pandas.period":
        frequency = json.loads(dtype.ext_metadata() or "{}").get("freq", "")
        if frequency.startswith("W-"):  # Week 1 of those that end on Sunday starts on 1969-12-29.
            last_day = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"].index(frequency[2:])
            return (7 * stored + last_day - 10).cast(pl.Int32).cast(pl.Date)
        if frequency in _PERIODS:
            count, unit = _PERIODS[frequency]
            starts = (count * stored).fill_null(0).to_numpy().astype(f"M8[{unit}]")
            return pl.Series(starts.astype("M8[us]")).set(stored.is_null(), None)
    return cells


def _is_endless(cells: pl.Series) -> pl.Series:
    """DuckDB writes `infinity` as the largest tick, and Spark's year 9999 overflows to it."""
    unit = getattr(cells.dtype, "time_unit", None)
    last = 2**63 - 2 if unit == "ns" else _LAST_DAY * _TICKS_PER_DAY.get(unit or "", 1)
    return ~cells.to_physical().is_between(-last, last)


def _widened(cells: pl.Series, dialect: Dialect) -> pl.Series:
    """The numbers that the writer meant: -99.9, not -99.90000153, and a marker it had to round."""
    meant = cells.cast(pl.String).cast(pl.Float64)
    for code in lone_numbers(pl.Series(dialect.markers, dtype=pl.String)).drop_nulls():
        rounded = pl.Series([code]).cast(cells.dtype)
        meant = meant.set((cells == rounded).fill_null(False), code)
    return meant
