"""A column's cells as its source holds them, before the whole table has settled its kind."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from surestep._core import Array, Floats
from surestep._tables.columns import GAP, Kind, Role

Held = Kind | Literal["text"] | None
"""A kind; `text`, which has yet to be interpreted; or None, where there are no values."""

LABELS = ("labels", "text")
"""The roles in which any column is a category."""
EPOCH = dt.datetime(1970, 1, 1)
DAY, HOUR = dt.timedelta(days=1), dt.timedelta(hours=1)

_LAST_DAY = 2_932_897  # DuckDB and Spark write `infinity` as a tick past the year 9999.


class Value(NamedTuple):
    """A typed cell among text, as a sheet can hold."""

    kind: Kind
    number: float

    def __str__(self) -> str:
        return label(*self)


Cell = str | Value


class Cells(NamedTuple):
    kind: Held
    values: Array
    """Numbers of any type, with NaN for a gap; or indices into `levels`, with `GAP`."""
    levels: Sequence[Any] | None = None
    """The distinct cells of text, or the labels of any other kind."""
    spelling: str | None = None
    """For text that was read straight to values, what all of it was like."""

    @staticmethod
    def gaps(size: int) -> "Cells":
        return Cells(None, np.full(size, np.nan))

    def take(self, rows: Array | slice) -> "Cells":
        values = self.values[rows]
        if self.levels is None or len(self.levels) <= len(values):
            return self._replace(values=values)
        used, codes = np.unique(np.append(values, GAP), return_inverse=True)
        levels = [self.levels[k] for k in used[1:].tolist()]
        return self._replace(values=(codes[:-1] - 1).astype(np.int32), levels=levels)

    def at(self, codes: Array) -> "Cells":
        """Take these cells for a dictionary, and look up each code."""
        gap = np.nan if self.levels is None else GAP
        return self._replace(values=np.append(self.values, gap)[codes])

    def counts(self) -> list[int]:
        """How many rows have each level."""
        return np.bincount(self.values + 1, minlength=len(self.levels or ()) + 1)[1:].tolist()

    def labelled(self) -> "Cells":
        """The same cells with levels."""
        if self.levels is not None:
            return self
        import pandas as pd

        codes, distinct = pd.factorize(self.values)
        if distinct.dtype.kind in "iu" and self.kind == "number":
            return from_codes(self.kind, codes, distinct.tolist())
        return Cells(self.kind, codes, [label(self.kind, value) for value in distinct])


def label(kind: Held, value: Any) -> str:
    """A value's name as a category, which is the same from every source."""
    if kind == "boolean":
        return "true" if value else "false"
    if kind == "date":
        moment = np.datetime64(round(value * 86_400e6), "us")
        return str(moment).removesuffix(".000000").removesuffix("T00:00:00").replace("T", " ")
    if kind == "duration":
        minutes, seconds = divmod(round(abs(value) * 3600, 6), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
        return "-" * bool(value < 0) + clock.removesuffix(".000000")
    is_whole = abs(value) < 1e30 and value == int(value)
    return str(int(value) if is_whole else float(value) if type(value) is Decimal else value)


def stripped(cell: str) -> str:
    return cell.rstrip("\0").strip()  # Fixed-width exports pad with NUL.


def from_codes(kind: Held, codes: Array, distinct: Sequence[Any]) -> Cells:
    """An empty string names no category."""
    levels = list(map(str, distinct))
    codes = np.where(codes == levels.index(""), GAP, codes) if "" in levels else codes
    return Cells(kind, codes, levels)


def encoded(kind: Held, cells: Sequence[Any]) -> Cells:
    places: dict[Any, int] = {None: GAP, "": GAP}
    codes = [places.setdefault(cell, len(places) - 2) for cell in cells]
    return Cells(kind, np.array(codes, np.int32), list(places)[2:])


def as_category(categories: Cells, role: Role) -> Cells:
    """Declared categories, in their order. In another role than `any`, they keep their type."""
    if role == "numbers":
        return categories
    kind, codes, levels, _ = categories.labelled()
    names = [None if k < 0 else str((levels or ())[k]) for k in codes.tolist()]
    return encoded("category" if role == "any" or kind == "text" else kind, names)


def from_numpy(values: Array) -> Cells:
    if values.dtype.kind == "m":
        return Cells("duration", values / np.timedelta64(1, "h"))
    if values.dtype.kind == "M":
        days = (values - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        is_endless = (np.abs(days) > _LAST_DAY) | (np.abs(values.view(np.int64)) > 2**63 - 3)
        return Cells("date", np.where(is_endless, np.nan, days))
    return Cells("boolean" if values.dtype.kind == "b" else "number", values)


def widened(values: Array) -> Floats:
    """Short floats that hold short decimals become those: 0.1, and not 0.10000000149."""
    if values.dtype != np.float32:
        return values.astype(float, copy=False)

    def shortened(some: Array) -> Floats:
        digits = 6 - np.floor(np.log10(np.abs(some).clip(1e-30, 1e30), dtype=float))
        scale = 10 ** digits.clip(0, 22)
        return np.round(some * scale) / scale

    glance = values[:64]
    if not np.array_equal(shortened(glance).astype(np.float32), glance, equal_nan=True):
        return values.astype(float)
    return np.where((short := shortened(values)).astype(np.float32) == values, short, values)


def from_objects(cells: Sequence[Any], role: Role, strings: Held = "category") -> Cells:
    """Python's values, with None for a gap. A column of mixed types does not say what it holds."""
    types = set(map(type, cells)) - {type(None)}
    if not types:
        return Cells.gaps(len(cells))
    if types == {str}:
        return encoded(strings, cells)
    if types <= {int, float} and role not in LABELS:
        return Cells("number", np.array(cells, float))
    typed = [None if cell is None else _typed(cell) for cell in cells]
    kinds: set[Held] = {cell.kind if isinstance(cell, Value) else strings for cell in typed if cell}
    kind = kinds.pop() if len(kinds) == 1 else "text"
    if kind in ("category", "text"):
        return encoded(kind, typed)
    if role in LABELS:
        return encoded(kind, [cell and str(cell) for cell in typed])
    return Cells(kind, np.array([c.number if isinstance(c, Value) else None for c in typed], float))


def _typed(cell: Any) -> Cell | None:
    if isinstance(cell, bool | np.bool_):
        return Value("boolean", float(cell))
    if isinstance(cell, int | np.integer):
        return Value("number", int(cell))  # As a float, a long code would be another.
    if isinstance(cell, Real | Decimal):
        is_whole = isinstance(cell, Decimal) and cell.is_finite() and cell == int(cell)
        return None if cell != cell else Value("number", int(cell) if is_whole else float(cell))  # type: ignore[arg-type]
    if isinstance(cell, dt.datetime):
        return Value("date", days_of(cell))
    if isinstance(cell, dt.date):
        return Value("date", float((cell - EPOCH.date()).days))
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(EPOCH, cell, None) - EPOCH
    return Value("duration", cell / HOUR) if isinstance(cell, dt.timedelta) else str(cell)


def days_of(moment: dt.datetime) -> float:
    """A time with no offset counts as UTC."""
    return (moment - (EPOCH.replace(tzinfo=dt.UTC) if moment.tzinfo else EPOCH)) / DAY
