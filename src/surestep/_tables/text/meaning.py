"""What each cell of a column of text means, once the column's survey is known."""

import datetime as dt
import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from surestep._core import InputError, Message, Option, counted, listed, quoted
from surestep._tables.cells import Cell, Value, stripped
from surestep._tables.columns import Field, Kind, Role
from surestep._tables.part import Context, Outline
from surestep._tables.text import dates, labels, numbers
from surestep._tables.text.kinds import Survey
from surestep._tables.text.numbers import MISSING, PLACEHOLDERS

NOUNS = {"number": "a number", "boolean": "true or false", "date": "a date", "duration": "a time"}
PERCENT = Message(
    *("pass ", Option("percent", "fractions"), " if 0.05 means 5%, or "),
    *(Option("percent", "points"), " if 5 does"),
)


class Doubt(InputError):
    """What is wrong with a cell. Its place and its text will go in front."""


class Request(NamedTuple):
    """How a column is wanted."""

    name: str
    role: Role
    like: Field | None
    is_target: bool
    remedy: Callable[[str, Role], str]
    context: Context
    outline: Outline

    @property
    def or_else(self) -> str:
        advice = Message(", or ", self.remedy(self.name, "labels"), " reads categories")
        return advice if self.role == "any" else ""


def fits(held: str | None, kind: Kind) -> bool:
    return held in (kind, None) or {held, kind} == {"number", "boolean"}


class Categories:
    def __init__(self, request: Request, found: Survey) -> None:
        self._request, self.notes, spellings = request, list[str](), found.spellings or Counter()
        is_sheet, stated = not request.outline.separator, request.context.reading.letter_case
        # A sheet can leave a cell empty, so its NA is meant, as North America is.
        gaps = set(MISSING - {"NA"} if is_sheet else MISSING)
        if request.is_target:
            classes = spellings.keys() - gaps - (PLACEHOLDERS - {"-"})
            is_class = len(classes) == 2 or "+" in classes
            gaps |= PLACEHOLDERS - {"-"} if is_class else PLACEHOLDERS
        self._gaps = gaps.difference(request.like.order if request.like else ())
        is_settled = request.like or request.role == "text"
        counts = {} if is_settled else {c: n for c, n in spellings.items() if c not in gaps}
        rivals = [] if stated else labels.rivals(counts)
        self._rivals = rivals[0] if rivals and not is_sheet else []
        self._names = labels.merged(counts, keeps_case=stated == "keep" or bool(rivals))
        if shared := [name for name, n in Counter(self._names.values()).items() if n > 1]:
            some = listed([text for text, name in self._names.items() if name == shared[0]])
            self.notes.append(f"In {quoted(request.name)}, spellings such as {some} count as one.")
        units = Counter(map(numbers.strange_unit, counts) if request.role == "any" else ())
        self._unit = next((u for u, n in units.items() if u and n > max(1, len(counts) / 2)), None)

    def label(self, cell: Cell) -> str | None:
        """The cell's category, or None for a gap."""
        if self._request.role == "text":
            return str(cell)
        if (text := stripped(str(cell))) in self._gaps:
            return None
        if self._rivals and labels.spelling_key(text) in self._rivals[1:]:
            raise Doubt(
                f"differs from {quoted(self._rivals[0])} only in case, and each is common; pass ",
                *(Option("letter_case", "keep"), " or ", Option("letter_case", "merge")),
            )
        if self._unit and numbers.strange_unit(text) == self._unit:
            problem = "is a number with a unit; save the column as plain numbers"
            raise Doubt(problem, self._request.or_else)
        return self._names.get(text, text)


class Quantities:
    def __init__(self, request: Request, found: Survey, kind: Kind, marks: Collection[str]) -> None:
        self._request, self._kind, self._reading = request, kind, request.context.reading
        tags, name, like = found.tags, quoted(request.name), request.like
        self.mark = self._reading.decimal or _decimal_mark(request, tags, marks)
        most = max(tags[order] for order in dates.ORDERS)
        best = [order for order in dates.ORDERS if tags[order] == most]
        self._orders = [self._reading.date_order] if self._reading.date_order else best
        units = {tag[3:]: count for tag, count in tags.items() if tag.startswith("in ")}
        units = units if kind == "number" else {}
        self.unit = min(units, key=lambda unit: (-units[unit], unit), default=None)
        self.notes = []
        if self.unit == "%":
            are_points = like and not like.unit and self._reading.percent == "points"
            self.notes.append(f"Read {name} as percentages: 5% is {5 if are_points else 0.05}.")
        elif self.unit:
            self.notes.append(f"Read {name} as amounts in {self.unit}.")
        if n := tags["odd negative"]:
            self.notes.append(f"Read {counted(n, 'value')} like (5) or 5- in {name} as negative.")
        if n := tags["placeholder"]:
            self.notes.append(f"Read {counted(n, 'cell')} like - or ? in {name} as missing.")

    def value(self, cell: Cell) -> tuple[float, bool]:
        """The cell's value, which is NaN for a gap, and whether it has a unit beside it."""
        if isinstance(cell, Value):
            if not (fits(cell.kind, self._kind) if self._request.like else cell.kind == self._kind):
                raise self.misfit(str(cell))
            return cell.number, False
        if (text := stripped(cell)) in MISSING or text in PLACEHOLDERS:
            return math.nan, False
        value = None
        if self._kind == "date":
            value = self._days(text)
        elif self._kind == "duration":
            value = dates.hours(re.sub(r"days?$", "days 0:00", text))  # As pandas writes them.
        elif found := numbers.amount(text):
            return self._amount(text, found), bool(found.unit)
        elif self._kind == "boolean" or (self._request.like and text.lower() in labels.BOOLEANS):
            value = labels.TRUTHS.get(text.lower())
        if value is None:
            raise self.misfit(text)
        return value, False

    def misfit(self, text: str) -> Doubt:
        if self._kind == "date" and re.fullmatch(r"[1-6]\d{4}([.,]\d+)?", text):
            problem = "may be a spreadsheet's count of days, from 1900 or 1904"
            return Doubt(problem, "; format it as a date")
        advice = "write it as 2024-01-31" if self._kind == "date" else "correct it"
        problem = f"is not {NOUNS[self._kind]}; {advice} or pass it to "
        return Doubt(problem, Option("missing"), self._request.or_else)

    def _amount(self, text: str, found: numbers.Amount) -> float:
        if self.mark is None and found.mark == "either":
            point, comma = Option("decimal", "point"), Option("decimal", "comma")
            raise Doubt("could hold decimals or thousands; pass ", point, " or ", comma)
        if (value := found.comma if self.mark == "comma" else found.point) is None:
            raise self.misfit(text)
        fitted = self._request.like and self._request.like.unit
        if found.unit not in ("", unit := fitted or self.unit):
            whose = "the model was fitted to" if fitted else "the other cells are in"
            problem = f"has another unit, and {whose} {unit}; convert the column to one unit"
            raise Doubt(problem, self._request.or_else)
        return value

    def _days(self, text: str) -> float | None:
        last_year = self._reading.last_year or self._request.context.habits.last_year
        stamp = dates.stamp(text, last_year)
        if not stamp or (days := stamp.days.get(self._orders[0])) is None:
            return None
        if any(stamp.days.get(order, days) != days for order in self._orders[1:]):
            choices = [Message(" or ", Option("date_order", order)) for order in self._orders[1:]]
            first = Option("date_order", self._orders[0])
            raise Doubt("can be read as more than one date; pass ", first, *choices)
        if stamp.has_short_year and not last_year:
            problem = "has a two-digit year; pass the latest year that it can mean, such as "
            raise Doubt(problem, Option("last_year", dt.date.today().year))
        return days


def _decimal_mark(request: Request, tags: Counter[str], marks: Collection[str]) -> str | None:
    """None if the file leaves it open. `marks` are those that its other columns prove."""
    habits, separator = request.context.habits, request.outline.separator
    if tags["point"] or tags["comma"] or not tags["either"]:
        return "comma" if tags["comma"] > tags["point"] else "point"
    if marks:
        return next(iter(marks)) if len(marks) == 1 else None
    if tags["either with comma"] or separator == ";" or habits.decimal_comma:
        return None
    # A program that writes 2 for 2.000 does not write 1.100, and 1.234 beside 980 is far off.
    is_suspect = tags["last zero"] or separator in ("\t", "|", " ")
    is_odd = tags["hundreds"] or (tags["small"] and is_suspect)
    return None if is_odd and not (habits.decimal_point or tags["ungrouped"]) else "point"
