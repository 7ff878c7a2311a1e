"""How a cell spells a number: its digits, its sign, its unit and its decimal mark."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from surestep._tables.reading import DecimalMark

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NULL", "null"})
PLACEHOLDERS = frozenset({"?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "NaN", "nan"})
"""Gaps among numbers and dates. Among labels they can mean something."""

CURRENCY = (
    r"[A-Z]{0,3}[$\xa2-\xa5\u058f\u09f3\u0e3f\u17db\u20a0-\u20c0]|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD"
    r"|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|AED|Rs\.?|kr\.?|Fr\.|zł|Kč"
)
MEASURE = (
    r"[mk]?g|lbs?|oz|[mck]m|[ck]?m[23]|ft2?|sq ?ft|mi|ha|m?[lL]|ms|sec|min|hrs?|days?|years?|yrs?"
    r"|°[CF]?|km/h|m/s|mph|[kM]Wh?|[kMGT]B"
)
_SPACERS = " '\u2019"
# A lone letter is a measure only after a space: `5m` may be millions, and `2h` a seat.
_AMOUNT = re.compile(
    rf"([-+(]?) *(?:({CURRENCY}|%) *)?([-+(]?) *"
    rf"([.,]?\d(?:[\d.,{_SPACERS}]*\d)?\.?(?:[eE][-+]?\d+)?|-)(\)?)"
    rf"(?: *({CURRENCY}|%|{MEASURE})| ([mhstWV]))? *([-)]?)",
    re.ASCII,
)
_PLAIN = re.compile(r"[-+]?(?:\d+(?:\.(?:\d\d?|\d{4,}))?|0\.\d+|(?i:inf(?:inity)?))", re.ASCII)
_GROUPED = {  # 523,456 or 5,23,456
    mark: re.compile(
        rf"[1-9](?:\d?\d?(?:[{others}]\d{{3}})+|\d?(?:,\d\d)+,\d{{3}})(?:[{mark}]\d*)?"
    )
    for mark, others in {".": "," + _SPACERS, ",": "." + _SPACERS}.items()
}
_WITHOUT = {mark: str.maketrans(mark, ".", other + _SPACERS) for mark, other in (".,", ",.")}
_MINUSES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_ALIASES = {"EUR": "€", "GBP": "£", "USD": "$", "US$": "$", "INR": "₹"}
_WITH_ANY_UNIT = re.compile(
    rf"[-+(]?(?:(?:{CURRENCY})\s*[\d.,]+[^\W\d]|\d[\d.,\s]*((?:[^\W\d]|°)(?:\D{{0,9}}|[^\s\d]{{0,8}}[23])))\)?"
)
_NEARLY_ALL = 0.99


class Amount(NamedTuple):
    point: float | None
    """Its value if the decimal mark is a point, or None if it then has none. 5% is 0.05."""
    comma: float | None
    unit: str = ""
    digits: str = ""
    is_odd_negative: bool = False
    """As in `(5)` or `5-`."""

    @property
    def value(self) -> float | None:
        """With no column to show the mark, a comma is decimal only if it cannot be thousands."""
        return self.comma if self.point is None else self.point

    @property
    def mark(self) -> str:
        """`point` or `comma` if only that fits; else `either` or `same`, as the values differ."""
        if self.point is None or self.comma is None:
            return "comma" if self.point is None else "point"
        return "same" if self.point == self.comma else "either"


def amount(cell: str) -> Amount | None:
    if _PLAIN.fullmatch(cell):
        value = float(cell)
        return Amount(value, None if "." in cell else value, "", cell.lstrip("-+"))
    if not cell.isascii():  # NFKC makes full-width digits, no-break spaces and `m²` plain.
        cell = unicodedata.normalize("NFKC", cell).translate(_MINUSES)
    if not (match := _AMOUNT.fullmatch(cell)):
        return None
    lead, front, inner, digits, close, back, letter, trail = match.groups("")
    sign, unit = lead + inner + close + trail, front or back or letter
    if sign not in ("", "+", "-", "()") or (front and (back or letter)):
        return None
    if digits == "-":  # A spreadsheet's accounting format writes 0 as `$ -`.
        digits = "0" if re.fullmatch(CURRENCY, unit) else ""
    # Moving the point in the text gives 1.1% the very float that 0.011 has.
    front, back = "-" * (sign in ("-", "()")), "e-2" * (unit == "%")
    point, comma = _value(front, digits, back, "."), _value(front, digits, back, ",")
    if point is None and comma is None:
        return None
    return Amount(point, comma, _ALIASES.get(unit, unit), digits, bool(close or trail))


def _value(sign: str, digits: str, exponent: str, mark: str) -> float | None:
    bare = digits.translate(_WITHOUT[mark])
    if len(bare) < len(digits) and not _GROUPED[mark].fullmatch(digits):
        return None
    try:
        return float(sign + bare + exponent)
    except ValueError:
        return None


def value_of(cell: str, mark: DecimalMark | None = None) -> float:
    """The cell's value, by the mark if that fits, or NaN."""
    if not (found := amount(cell)):
        return math.nan
    value = found.comma if mark == "comma" and found.comma is not None else found.value
    return math.nan if value is None else value


def traits(found: Amount) -> list[str]:
    """What a number tells of its column."""
    digits, tags = found.digits, ["number", mark := found.mark]
    tags.append(f"in {found.unit}" if found.unit else "odd" if found.is_odd_negative else "bare")
    if found.is_odd_negative:
        tags.append("odd negative")
    if mark == "either":
        tags += ["either with comma"] * ("," in digits) + ["last zero"] * digits.endswith("0")
    elif digits.isdigit():
        tags.append("small" if len(digits) < 3 else "hundreds" if len(digits) == 3 else "ungrouped")
        if digits[0] == "0" and len(digits) > 1 and not found.unit:
            tags.append("padded" if len(digits) > 2 else "padded to two")
    if (found.value or 0) < 0 or not digits.isdigit():
        tags.append("no code")
    return tags


def marks_proved(columns: Iterable[Counter[str]]) -> frozenset[str]:
    """The decimal marks that some column of numbers leaves no doubt of."""
    return frozenset(
        mark
        for tags in columns
        for mark, rival in (("point", "comma"), ("comma", "point"))
        if tags[mark] and tags[rival] + tags["word"] <= (1 - _NEARLY_ALL) * tags["number"]
    )


def strange_unit(cell: str) -> str | None:
    """The unit of an amount such as `$5k` or `12 bags`, which has no sure reading."""
    match = _WITH_ANY_UNIT.fullmatch(cell)
    return match and (match[1] or "$") if not cell.endswith("th") else None  # Not 4th, a rank.
