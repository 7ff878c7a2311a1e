"""Columns of dates and timestamps, read as days since 1970-01-01 00:00 UTC."""

import numpy as np
import polars as pl

from surestep._columns.dialect import DateOrder
from surestep._columns.table import Column
from surestep._core import Floats, counted, quoted

MICROSECONDS_PER_DAY = 86_400e6

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_SHORT_YEAR = r"\d\d?/\d\d?/\d\d|\d\d-\d\d-\d\d|\d\d\.\d\d\.\d\d"  # Not 1.2.10, a version.
_SHORT_YEAR_IN_WORDS = rf"\d\d?[- ]{_MONTH}[- ]\d\d"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}"

# Each spelling of a day, with its format once all punctuation has become single spaces.
_PLAIN_SPELLINGS = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": "%Y %m %d",
    rf"\d\d?[-. ]+{_MONTH}[-., ]+\d{{4}}": "%d %B %Y",
    _SHORT_YEAR_IN_WORDS: "%d %B %y",
    rf"{_MONTH}[-. ]+\d\d?[-, ]+\d{{4}}": "%B %d %Y",
}
_SPELLINGS_BY_ORDER = {
    "dmy": {_YEAR_LAST: "%d %m %Y", _SHORT_YEAR: "%d %m %y"},
    "mdy": {_YEAR_LAST: "%m %d %Y", _SHORT_YEAR: "%m %d %y"},
    "ymd": {_SHORT_YEAR: "%y %m %d"},
}
_CLOCKS = ("%H:%M:%S%.f%#z", "%H:%M:%S%.f", "%H:%M%#z", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
_ANY_DAY = "|".join([*_PLAIN_SPELLINGS, _YEAR_LAST, _SHORT_YEAR])
_TIMESTAMP = rf"^(?P<day>{_ANY_DAY})(?:[T, ]+(?P<clock>\d\d?:\d\d.*?)(?: ?UTC)?)?$"


def holds_dates(column: Column) -> bool:
    return 2 * int(column.sample.str.contains(_TIMESTAMP).sum()) >= max(len(column.sample), 1)


def read_dates(column: Column, or_else: str = "") -> Floats:
    """The column's values in days, NaN where missing. A time with no offset is taken as UTC."""
    spellings = column.cells.drop_nulls().unique(maintain_order=True)
    readings, fractions = _readings(spellings, column.table.dialect.date_order)

    def by_row(values: pl.Series) -> Floats:
        return column.cells.replace_strict(spellings, values, default=None).cast(float).to_numpy()

    best = max(readings.values(), key=lambda reading: column.count(reading.is_not_null()))
    days = by_row(best + fractions)
    column.refuse(
        np.isnan(days) & column.present,
        f"is not a date; write it as 2024-01-31 or pass it to --missing{or_else}",
    )
    possible = {
        order: reading for order, reading in readings.items() if not column.count(reading.is_null())
    }
    for reading in possible.values():
        if column.count(reading != best):
            options = " or ".join(f"--date-order {order}" for order in possible)
            column.refuse(
                by_row(reading != best) == 1, f"can be read as more than one date; pass {options}"
            )
    return days


def short_year_notes(column: Column) -> list[str]:
    is_short = column.cells.str.contains(rf"^(?:{_SHORT_YEAR}|{_SHORT_YEAR_IN_WORDS})(?:\D|$)")
    count = column.count(is_short)
    note = (
        f"{quoted(column.name)} has {counted(count, 'date')} with a two-digit year: "
        "read as 1970 to 2069. Write four digits for other years."
    )
    return [note] if count else []


def certain_days(cells: pl.Series, order: DateOrder | None = None) -> pl.Series:
    """Each cell's value in days, or null if on its own it is no date or could be several."""
    spellings = cells.drop_nulls().unique()
    readings, fractions = _readings(spellings, order)
    earliest, latest = pl.min_horizontal(*readings.values()), pl.max_horizontal(*readings.values())
    days = pl.select(pl.when(earliest == latest).then(earliest)).to_series() + fractions
    return cells.replace_strict(spellings, days, default=None).cast(float)


def _readings(
    spellings: pl.Series, stated: DateOrder | None
) -> tuple[dict[str, pl.Series], pl.Series]:
    """The whole days under each order that is allowed, and the fractions of a day."""
    parts = spellings.str.extract_groups(_TIMESTAMP).struct.unnest()
    readings = {
        order: _days(parts["day"], _PLAIN_SPELLINGS | formats).alias(order)
        for order, formats in _SPELLINGS_BY_ORDER.items()
        if stated in (None, order)
    }
    return readings, _fraction_of_day(parts["clock"])


def _days(days: pl.Series, formats: dict[str, str]) -> pl.Series:
    words = pl.col("day").str.replace_all("[-/., ]+", " ").str.replace(r"(?i)\bsept\b", "Sep")
    readings = (
        pl.when(pl.col("day").str.contains(f"^(?:{spelling})$")).then(
            words.str.to_date(form, strict=False)
        )
        for spelling, form in formats.items()
    )
    return days.to_frame().select(pl.coalesce(readings).dt.epoch("d")).to_series()


def _fraction_of_day(clocks: pl.Series) -> pl.Series:
    stamps = "1970-01-01 " + pl.col("clock").fill_null("00:00")
    readings = (
        stamps.str.to_datetime(f"%F {clock}", time_unit="us", strict=False).dt.epoch("us")
        for clock in _CLOCKS
    )
    return clocks.to_frame().select(pl.coalesce(readings) / MICROSECONDS_PER_DAY).to_series()
