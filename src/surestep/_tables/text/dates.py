"""How a cell spells a date or a time."""

import datetime as dt
import re
from functools import lru_cache
from typing import NamedTuple, get_args

from surestep._tables.cells import EPOCH, days_of
from surestep._tables.reading import DateOrder

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
OFFSET = r":\d\d[.\d]* ?[A-Z]*[-+](?:0[1-9]|1\d)"
"""What ends a time that is not in UTC."""

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: k for k, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, None)}
_MONTH = rf"(?:{'|'.join(_MONTH_NUMBERS)})"
_STAMP = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|\d\d?/\d\d?/\d\d|\d\d-\d\d-\d\d|\d\d\.\d\d\.\d\d"  # Not 1.2.10, a version.
    rf"|\d\d?[-/. ]*{_MONTH}[-/., ]*(?:\d\d)?\d\d|{_MONTH}[-. ]+\d\d?[-, ]+\d{{4}})"
    r"(?:[T,: ]+(\d\d?:\d\d.*))?",
    re.IGNORECASE | re.ASCII,
)
_CLOCK = re.compile(
    r"(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s?([ap]m)?"
    r" ?(?:Z|UTC|GMT)? ?(?:([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?Z?)?", re.ASCII)


class Stamp(NamedTuple):
    days: dict[DateOrder, float]
    """Its value under each order that can read it."""
    has_short_year: bool = False


def stamp(cell: str, last_year: int | None = None) -> Stamp | None:
    """None unless the cell has the shape of a date."""
    if _ISO.fullmatch(cell):
        try:
            return Stamp(dict.fromkeys(ORDERS, days_of(dt.datetime.fromisoformat(cell))))
        except ValueError:
            return Stamp({})
    if not (match := _STAMP.fullmatch(cell)):
        return None
    day = _day(match[1].lower(), last_year or 2069)
    if match[2] is None:
        return day
    if (clock := hours(match[2], most=24)) is None:
        return Stamp({})
    return day._replace(days={order: days + clock / 24 for order, days in day.days.items()})


def certain_days(cell: str, order: DateOrder | None = None) -> float | None:
    """The value of a date that needs no column to settle it."""
    if not (found := stamp(cell)) or found.has_short_year:
        return None
    values = {days for each, days in found.days.items() if order in (each, None)}
    return values.pop() if len(values) == 1 else None


@lru_cache(1 << 14)
def _day(text: str, last_year: int) -> Stamp:
    parts = re.findall(r"\d+|[a-z]+", text)
    is_short = not re.search(r"\d{4}", text)
    fixed = "mdy" if parts[0].isalpha() else "ymd" if len(parts[0]) == 4 else None
    days = {}
    for order in ORDERS:
        layout = fixed or ("dmy" if parts[1].isalpha() else order)
        year, month, day = (parts[layout.index(letter)] for letter in "ymd")
        number = last_year - (last_year - int(year)) % 100 if is_short else int(year)
        try:
            date = dt.datetime(number, _MONTH_NUMBERS.get(month) or int(month), int(day))
        except ValueError:
            continue
        days[order] = float((date - EPOCH).days)
    return Stamp(days, is_short)


def hours(cell: str, most: float = float("inf")) -> float | None:
    """The value of a duration or a time of day, in UTC if it has an offset."""
    if not (match := _CLOCK.fullmatch(cell)) or int(match[2]) > (12 if match[5] else most):
        return None
    days, hour, minutes, seconds, half, sign, offset, offset_minutes = match.groups("0")
    whole = int(hour) % 12 + 12 * (half.lower() == "pm") if match[5] else int(hour)
    ahead = (60 * int(offset) + int(offset_minutes)) * (-1 if sign == "-" else 1)
    whole_minutes = 60 * (24 * int(days) + whole) + int(minutes) - ahead
    return (60 * whole_minutes + float(seconds.replace(",", "."))) / 3600
