"""Columns of numbers, with a decimal point or a decimal comma."""

from functools import lru_cache

import numpy as np
import polars as pl

from surestep._columns.table import Column, Table
from surestep._core import Floats, Mask

_GAPS = r" '\u00a0\u202f\u2019"
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # The decimal mark, and the thousands mark.
_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK"
    r"|HUF|RUB|TRY|BRL|MXN|ZAR|AED|Rs\.?|kr\.?"
)
_AMOUNT = rf"[-+]?\.?\d[\d.,{_GAPS}]*"
_UNIT = r"[%°\p{L}\p{Sc}]\D{0,9}|\p{L}[\p{L}/]{0,8}[23]"
_WITH_UNIT = rf"^[-+(]?(?:(?:{_CURRENCY})\s*{_AMOUNT}\p{{L}}?|{_AMOUNT}(?P<unit>{_UNIT}))\)?$"


def holds_numbers(column: Column) -> bool:
    """Whether numbers are the rule here, which makes any text a fault and not a category."""
    return any(
        np.mean(_is_number(cells)) >= 0.5 for cells in (column.sample, column.sample.unique())
    )


def refuse_units(column: Column, or_else: str = "") -> None:
    """Amounts such as `$1,200` or `12 kg` would otherwise pass for so many categories."""
    values = column.sample.unique()
    amounts = values.filter(values.str.contains(_WITH_UNIT))
    units = amounts.str.extract(_WITH_UNIT).fill_null("a currency in front")
    uses = units.filter(units != "th").unique_counts().to_numpy().max(initial=0)  # Not 4th, a rank.
    if uses > max(1, len(values) / 2):
        column.refuse(
            column.cells.str.contains(_WITH_UNIT).fill_null(False).to_numpy(),
            f"is a number with a unit; save the column as plain numbers{or_else}",
        )


def read_numbers(column: Column, or_else: str = "") -> Floats:
    """The column's values, NaN where missing. `or_else` ends the advice for a cell of text."""
    values, ambiguous = _read(column)
    if ambiguous is not None:
        column.refuse(
            ambiguous, "could hold decimals or thousands; pass --decimal point or --decimal comma"
        )
    text = values.is_null().to_numpy() & column.present
    column.refuse(text, f"is not a number; correct it or pass it to --missing{or_else}")
    numbers = values.to_numpy(writable=True)
    column.refuse(
        ~np.isfinite(numbers) & column.present,
        "is not a finite number; correct it, or pass it to --missing if it is a gap",
    )
    return numbers


def certain_numbers(column: Column) -> pl.Series:
    """The column's values, null for text and wherever the file leaves the value open."""
    values, ambiguous = _read(column)
    return values if ambiguous is None else values.set(pl.Series(ambiguous), None)


def lone_numbers(texts: pl.Series) -> pl.Series:
    """Values with no column to show their mark: a comma is decimal if it cannot be thousands."""
    return _parse(texts, "point").fill_null(_parse(texts, "comma"))


def has_decimal_commas(table: Table) -> bool:
    stated = table.dialect.decimal
    return stated == "comma" if stated else "comma" in _marks_shown(table)


def _parse(cells: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is not a number under this decimal mark."""
    decimal, thousands = _MARKS[mark]
    if mark == "point" and (plain := cells.cast(float, strict=False)).count() == cells.count():
        return plain
    cells = cells.str.replace_all("\N{MINUS SIGN}", "-", literal=True)
    separators = f"[{thousands}{_GAPS}]"
    groups = rf"\d{{0,2}}({separators}\d{{3}})+|\d?(,\d\d)+,\d{{3}}"  # 523,456 or 5,23,456
    well_grouped = cells.str.contains(rf"^[-+]?[1-9]({groups})([{decimal}]\d*)?$")
    misgrouped = cells.str.contains(separators) & ~well_grouped
    digits = cells.str.replace_all(separators, "").str.replace(decimal, ".", literal=True)
    return digits.cast(float, strict=False).set(misgrouped, None)


def _is_number(cells: pl.Series) -> np.ndarray:
    return lone_numbers(cells).is_not_null().to_numpy()


def _read(column: Column) -> tuple[pl.Series, Mask | None]:
    """The values under the column's decimal mark and, if that is open, the cells in doubt."""
    mark = "point" if column.stored.dtype.is_numeric() else column.table.dialect.decimal
    if mark:
        return _parse(column.values, mark), None
    point = _parse(column.cells, "point")
    # The usual case, settled without a second pass over the whole column.
    cells, by_point = column.ranks.tally(np.array([column.cells.count(), point.count()]))
    if by_point == cells and _mark_shown(column.sample) == "point":
        return point, None
    if not column.count(column.cells.str.contains("[.,]")):
        return point, None
    comma = _parse(column.cells, "comma")
    if by_point != (by_comma := column.count(comma.is_not_null())):
        return (point if by_point > by_comma else comma), None
    differ = (point != comma).fill_null(False).to_numpy()
    if not column.count(differ) or by_point < cells:
        return point, None

    # Every cell is like 1.234 or 1,234. The other columns may show which mark the file uses.
    table = column.table
    marks = _marks_shown(table)
    if len(marks) == 1:
        return (point if "point" in marks else comma), None
    has_commas = column.count(column.cells.str.contains(",", literal=True))
    is_open = marks or has_commas or table.separator == ";" or table.dialect.comma_expected
    return point, (differ if is_open else None)


def _mark_shown(values: pl.Series) -> str | None:
    """The decimal mark, if all the values are numbers under one mark and not under the other."""
    fitting = [mark for mark in _MARKS if _parse(values, mark).count() == len(values)]
    return fitting[0] if len(fitting) == 1 else None


@lru_cache(maxsize=1)
def _marks_shown(table: Table) -> set[str]:
    text_columns = (column for column in table.columns if column.stored.dtype == pl.String)
    return {mark for column in text_columns if (mark := _mark_shown(column.sample))}
