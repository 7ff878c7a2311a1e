"""Columns of numbers: plain ones, and amounts in one currency, one measure or percent."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from surestep._columns.amounts import CURRENCY, GAPS, lone_numbers, parse, plain_numbers, units
from surestep._columns.cells import is_placeholder, is_text
from surestep._columns.decimal_mark import decimal_mark, depends_on_mark
from surestep._columns.table import Column
from surestep._core import Floats, Mask, counted, quoted

_DIGITS = rf"[-+]?\.?\d[\d.,\u00a0\u202f{GAPS}]*"
_ANY_UNIT = r"[%°\p{L}\p{Sc}]\D{0,9}|\p{L}[\p{L}/]{0,8}[23]"
_WITH_UNIT = rf"^[-+(]?(?:(?:{CURRENCY})\s*{_DIGITS}\p{{L}}?|{_DIGITS}(?P<unit>{_ANY_UNIT}))\)?$"
_CODE_NAME = re.compile(r"(?i)(.*[\W_])?(zip|post|postal|fips|plz)?_?(code|zip|fips|plz)")
_PERCENT_ADVICE = "pass --percent fractions if 0.05 means 5%, or --percent points if 5 does"


class Scale(NamedTuple):
    """A column's unit and its median in the file that a model was fitted to."""

    unit: str | None
    typical: float


def holds_numbers(column: Column) -> bool:
    """Whether numbers are the rule here, which makes any text a fault and not a category."""
    if column.stored.dtype.is_numeric() or plain_numbers(column.sample) is not None:
        return True
    values = column.sample.unique()
    is_number = lone_numbers(values).is_not_null()
    bare = values.filter(is_number & (units(values) == "") & ~values.str.contains("[-)]$"))
    return (
        2 * len(bare) >= len(values)
        or 2 * column.sample.is_in(bare.implode()).sum() >= len(column.sample)
        or 2 * is_number.sum() > (~is_placeholder(values)).sum()
    )


def holds_codes(column: Column) -> bool:
    """Whether zeros in front show that the digits are no quantity, as in the postcode 02134."""
    if not is_text(column.stored.dtype) or column.sample.str.contains("^[-+]|[.,]").any():
        return False
    padded = column.survey(_padded_digits)
    # Two digits are more often a month or an hour.
    return bool(padded["long"] or (padded["short"] and _CODE_NAME.fullmatch(column.name)))


def refuse_units(column: Column, or_else: str = "") -> None:
    """Amounts such as `$5k` or `12 bags` would otherwise pass for so many categories."""
    values = column.sample.unique()
    amounts = values.filter(values.str.contains(_WITH_UNIT))
    words = amounts.str.extract(_WITH_UNIT).fill_null("a currency in front")
    uses = words.filter(words != "th").unique_counts().to_numpy().max(initial=0)  # Not 4th, a rank.
    if uses > max(1, len(values) / 2):
        column.refuse(
            column.where(lambda cells: cells.str.contains(_WITH_UNIT)),
            f"is a number with a unit; save the column as plain numbers{or_else}",
        )


def read_numbers(column: Column, or_else: str = "", fitted: Scale | None = None) -> Floats:
    """The column's values, NaN where missing. `or_else` ends the advice for a cell of text."""
    mark = decimal_mark(column)
    if mark is None:
        column.refuse(
            column.where(depends_on_mark),
            "could hold decimals or thousands; pass --decimal point or --decimal comma",
        )
    values = certain_numbers(column)
    if column.count(failed := values.is_null().to_numpy() & column.present):
        column.refuse(
            failed & ~column.where(is_placeholder),
            f"is not a number; correct it or pass it to --missing{or_else}",
        )
    numbers = values.to_numpy(writable=True)
    column.refuse(
        np.isinf(numbers),
        "is not a finite number; correct it, or pass it to --missing if it is a gap",
    )
    return _in_one_unit(column, numbers, fitted, or_else)


def certain_numbers(column: Column) -> pl.Series:
    """The column's values, null for text and wherever the file leaves the value open."""
    if column.stored.dtype in (pl.Float64, pl.Boolean) or column.stored.dtype.is_integer():
        return column.stored.cast(pl.Float64)
    if mark := decimal_mark(column):
        return column.each(partial(parse, mark=mark))
    return column.each(lambda cells: parse(cells, "point").set(depends_on_mark(cells), None))


def unit_of(column: Column) -> str | None:
    """The commonest unit, if any cell has one."""
    if not is_text(column.stored.dtype):
        return None
    counts = column.survey(units)
    return min(filter(None, counts), key=lambda unit: (-counts[unit], unit), default=None)


def conversion_notes(column: Column, fitted: Scale | None = None) -> list[str]:
    name, unit, notes = quoted(column.name), unit_of(column), []
    if _are_points(column, fitted):
        notes.append(f"Read {name} in percentage points, as the model was fitted: 5% is 5.")
    elif unit == "%":
        notes.append(f"Read {name} as percentages: 5% is 0.05.")
    elif unit:
        notes.append(f"Read {name} as amounts in {unit}.")
    elif fitted and fitted.unit == "%" and not column.table.dialect.percent:
        notes.append(f"Read {name} as fractions, since it was fitted in percent: 0.05 is 5%.")
    if is_text(column.stored.dtype):
        oddities = column.survey(_oddities)
        if count := oddities["negative"]:
            notes.append(f"Read {counted(count, 'value')} like (5) or 5- in {name} as negative.")
        if count := oddities["placeholder"]:
            notes.append(f"Read {counted(count, 'cell')} like - or ? in {name} as missing.")
    return notes


def _in_one_unit(column: Column, numbers: Floats, fitted: Scale | None, or_else: str) -> Floats:
    own = unit_of(column)
    if not (unit := (fitted and fitted.unit) or own):
        return numbers
    whose = "the model was fitted to" if fitted and fitted.unit else "the other cells are in"
    is_bare = (numbers != 0) & ~np.isnan(numbers)
    if own:
        column.refuse(
            column.where(lambda cells: ~units(cells).is_in(["", unit])),
            f"has another unit, and {whose} {unit}; convert the column to one unit{or_else}",
        )
        is_bare &= column.where(lambda cells: units(cells) == "")
    return _in_percent(column, numbers, is_bare, fitted) if unit == "%" else numbers


def _in_percent(column: Column, numbers: Floats, is_bare: Mask, fitted: Scale | None) -> Floats:
    """A number that lacks the sign, in this file or in the fitted one, may be 100 times off."""
    stated, has_signs = column.table.dialect.percent, unit_of(column) == "%"
    if _are_points(column, fitted):
        return np.where(is_bare, numbers, 100 * numbers)
    if stated:
        return np.where(is_bare, numbers / 100, numbers) if stated == "points" else numbers
    if fitted and not fitted.unit and abs(fitted.typical) > 1:
        column.refuse(
            ~is_bare & (np.abs(numbers) > 0),
            f"is a percentage, but the model was fitted to plain numbers near {fitted.typical:g}; "
            + _PERCENT_ADVICE,
        )
    if fitted and not has_signs:
        is_bare &= np.abs(numbers) > max(1, 2 * abs(fitted.typical))  # Else surely a fraction.
    column.refuse(is_bare, f"has no % in a column of percentages; {_PERCENT_ADVICE}")
    return numbers


def _are_points(column: Column, fitted: Scale | None) -> bool:
    """Whether the model has 5 where this file has 5%."""
    is_stated = column.table.dialect.percent == "points"
    return is_stated and fitted is not None and not fitted.unit and unit_of(column) == "%"


def _padded_digits(cells: pl.Series) -> pl.Series:
    long = pl.when(cells.str.contains(r"^0\d\d+(-\d+)?$")).then(pl.lit("long"))
    return pl.select(long.when(cells.str.contains(r"^0\d$")).then(pl.lit("short"))).to_series()


def _oddities(cells: pl.Series) -> pl.Series:
    placeholder = pl.when(is_placeholder(cells)).then(pl.lit("placeholder"))
    negative = placeholder.when(cells.str.contains(r"\(|\d ?-$")).then(pl.lit("negative"))
    return pl.select(negative).to_series()
