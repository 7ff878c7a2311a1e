"""Columns of dates and timestamps, read as days since 1970-01-01 00:00 UTC."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from surestep._columns.cells import is_placeholder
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
_SPELLINGS_BY_ORDER: dict[DateOrder, dict[str, str]] = {
    "dmy": {_YEAR_LAST: "%d %m %Y", _SHORT_YEAR: "%d %m %y"},
    "mdy": {_YEAR_LAST: "%m %d %Y", _SHORT_YEAR: "%m %d %y"},
    "ymd": {_SHORT_YEAR: "%y %m %d"},
}
_CLOCKS = ("%H:%M:%S%.f%#z", "%H:%M:%S%.f", "%H:%M%#z", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
_SERIAL = r"^[1-6]\d{4}([.,]\d+)?$"
_ANY_DAY = "|".join([*_PLAIN_SPELLINGS, _YEAR_LAST, _SHORT_YEAR])
_TIMESTAMP = rf"^(?P<day>{_ANY_DAY})(?:[T, ]+(?P<clock>\d\d?:\d\d.*?)(?: ?UTC)?)?$"


def holds_dates(column: Column) -> bool:
    sample = column.sample.filter(~is_placeholder(column.sample))
    dates = int(sample.str.contains(_TIMESTAMP).sum())
    return dates > 0 and (2 * dates >= len(column.sample) or dates == len(sample))


def read_dates(column: Column, or_else: str = "") -> Floats:
    """The column's values in days, NaN where missing. A time with no offset is taken as UTC."""
    orders = _best_orders(column)
    days = column.each(partial(_days_if_agreed, orders[:1])).cast(float).to_numpy(writable=True)
    if column.count(failed := np.isnan(days) & column.present):
        column.refuse(
            failed & column.where(lambda cells: cells.str.contains(_SERIAL)),
            "may be a spreadsheet's count of days, from 1900 or 1904; format the column as dates",
        )
        column.refuse(
            failed & ~column.where(is_placeholder),
            f"is not a date; write it as 2024-01-31 or pass it to --missing{or_else}",
        )
    if len(orders) > 1:
        options = " or ".join(f"--date-order {order}" for order in orders)
        is_open = column.each(partial(_days_if_agreed, orders)).is_null().to_numpy()
        column.refuse(
            is_open & ~np.isnan(days), f"can be read as more than one date; pass {options}"
        )
    return days


def short_year_notes(column: Column) -> list[str]:
    count = column.survey(_short_years).total()
    note = (
        f"{quoted(column.name)} has {counted(count, 'date')} with a two-digit year: "
        "read as 1970 to 2069. Write four digits for other years."
    )
    return [note] if count else []


def certain_days(cells: pl.Series, order: DateOrder | None = None) -> pl.Series:
    """Each cell's value in days, or null if on its own it is no date or could be several."""
    return _days_if_agreed([order] if order else list(_SPELLINGS_BY_ORDER), cells)


def _short_years(cells: pl.Series) -> pl.Series:
    is_short = cells.str.contains(rf"^(?:{_SHORT_YEAR}|{_SHORT_YEAR_IN_WORDS})(?:\D|$)")
    return pl.select(pl.when(is_short).then(pl.lit("short"))).to_series()


def _best_orders(column: Column) -> list[DateOrder]:
    """The orders that read the most cells. Under one order, the others' cells are errors."""
    if stated := column.table.dialect.date_order:
        return [stated]
    fitting = column.survey(_orders_that_fit)
    if fitting.keys() <= {" ".join(_SPELLINGS_BY_ORDER), ""} and not column.survey(_short_years):
        return ["ymd"]  # Every date has its year first or its month in words.
    counts = {
        order: sum(count for orders, count in fitting.items() if order in orders)
        for order in _SPELLINGS_BY_ORDER
    }
    return [order for order, count in counts.items() if count == max(counts.values())]


def _orders_that_fit(cells: pl.Series) -> pl.Series:
    days = cells.str.extract(_TIMESTAMP).rename("day")
    spellings = days.unique()
    fitting = (
        pl.when(_days(spellings, _PLAIN_SPELLINGS | formats).is_not_null()).then(pl.lit(order))
        for order, formats in _SPELLINGS_BY_ORDER.items()
    )
    orders = pl.select(pl.concat_str(fitting, separator=" ", ignore_nulls=True)).to_series()
    return days.replace_strict(spellings, orders, return_dtype=pl.String)


def _days_if_agreed(orders: Sequence[DateOrder], cells: pl.Series) -> pl.Series:
    """Each cell's value in days, if all of the orders that can read it give the same."""
    parts = cells.str.extract_groups(_TIMESTAMP).struct.unnest()
    spellings, clocks = parts["day"].unique(), parts["clock"].unique()
    readings = [
        _days(spellings, _PLAIN_SPELLINGS | _SPELLINGS_BY_ORDER[order]).alias(order)
        for order in orders
    ]
    earliest, latest = pl.min_horizontal(readings), pl.max_horizontal(readings)
    days = pl.select(pl.when(earliest == latest).then(earliest)).to_series()
    whole = parts["day"].replace_strict(spellings, days, return_dtype=pl.Float64)
    return whole + parts["clock"].replace_strict(
        clocks, _fraction_of_day(clocks), return_dtype=pl.Float64
    )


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
