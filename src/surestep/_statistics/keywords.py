"""Messages name the command's options. In Python the same options are keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, get_args

from surestep._columns.dialect import (
    DateOrder,
    DecimalMark,
    Dialect,
    DoubtfulRows,
    Habits,
    PlainPercent,
)
from surestep._core import InputError, check_choice
from surestep._losses import LOSSES

_CHOICES = {
    "decimal": get_args(DecimalMark),
    "date_order": get_args(DateOrder),
    "percent": get_args(PlainPercent),
    "doubtful_rows": get_args(DoubtfulRows),
}
_WORDS = "|".join(["auto", *LOSSES, *(word for words in _CHOICES.values() for word in words)])
# Text in quotes is the user's own.
_OPTION = re.compile(
    rf"(?<!\w)'(?:\\.|[^'\\])*'|--(?P<name>[a-z][a-z1-]+)"
    rf"(?: (?:(?P<word>{_WORDS})\b|(?P<numbers>\d(?:[\d.,e-]*\d)?)))?"
)
_OTHERWISE = {
    "no-header": "header=False",
    "row-names": "row_names=True",
    "categorical": "loss='multinomial'",
    "numeric": "loss='squared_error'",
}


def as_keywords(message: str) -> str:
    """
    >>> as_keywords("'--x' is open; pass --date-order dmy, --quantile 0.1,0.9 or --sheet")
    "'--x' is open; pass date_order='dmy', quantile=[0.1,0.9] or sheet"
    """

    def keyword(match: re.Match[str]) -> str:
        name, word, numbers = match.group("name", "word", "numbers")
        if not name:
            return match[0]
        value = repr(word) if word else f"[{numbers}]" if "," in (numbers or "") else numbers
        name = _OTHERWISE.get(name, name.replace("-", "_"))
        return f"{name}={value}" if value else name

    return _OPTION.sub(keyword, message)


@contextmanager
def value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ValueError(as_keywords(str(error))) from None


def dialect_of(reading: dict[str, Any], fitted: Habits = Dialect.fitted) -> Dialect:
    known = [each.name for each in fields(Dialect) if each.name != "fitted"]
    options = {name: value for name, value in reading.items() if value is not None}
    for name, value in options.items():
        if name not in known:
            raise TypeError(f"Unexpected keyword {name!r}. Those for files are {', '.join(known)}.")
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif name in ("missing", "names"):
            options[name] = tuple(
                map(str, [value] if isinstance(value, str | int | float) else value)
            )
        elif name == "sheet":
            options[name] = str(value)
    return Dialect(**options, fitted=fitted)
