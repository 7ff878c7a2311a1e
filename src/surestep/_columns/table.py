"""A table as its file gave it: named columns of cells, each of which knows where it came from."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surestep._columns.dialect import Dialect
from surestep._core import InputError, Mask, Ranks, listed, quoted

MAX_COLUMNS = 10_000
MISSING_MARKERS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null")


def name_key(name: str) -> str:
    """Column names match whatever their letter case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def check_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}; "
            "use the LIBSVM format for wider data"
        )


@dataclass(frozen=True, eq=False)
class Table:
    """This rank's rows of a table. What is decided about a column is decided from every rank's."""

    source: str
    names: list[str]
    frame: pl.DataFrame
    """One column for each name. Its own labels are positions: Polars reads `^a.*$` as a pattern."""
    positions: NDArray[np.int64]
    """Where each row is in the file, counted in `unit`s from 1."""
    dialect: Dialect
    separator: str | None = None
    """None for a file that is not delimited text."""
    notes: tuple[str, ...] = ()
    origins: pl.Series | None = None
    """Each row's file, if there are several."""
    ranks: Ranks = field(default_factory=Ranks)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def unit(self) -> str:
        return "row" if self.separator is None else "line"

    def take(self, rows: Mask) -> Self:
        frame, positions = self.frame.filter(rows), self.positions[rows]
        origins = None if self.origins is None else self.origins.filter(rows)
        return replace(self, frame=frame, positions=positions, origins=origins)

    def place(self, row: int) -> str:
        source = self.source if self.origins is None else self.origins[row]
        return f"{source}, {self.unit} {self.positions[row]}"

    def column(self, name: str) -> "Column":
        matches = self._columns_by_key.get(name_key(name), [])
        matches = [column for column in matches if column.name == name] or matches
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns named {quoted(name)}; rename one"
            )
        if not matches:
            raise InputError(f"{self.source} has no column {quoted(name)}; {self._suggest(name)}")
        return matches[0]

    def select(self, entries: Sequence[str]) -> list["Column"]:
        """Each entry is a column's name or, failing that, a list of names with commas between."""
        return [
            self.column(name.strip())
            for entry in entries
            for name in ([entry] if name_key(entry) in self._columns_by_key else entry.split(","))
            if name.strip()
        ]

    @cached_property
    def columns(self) -> list["Column"]:
        return [Column(self, *pair) for pair in zip(self.names, self.frame, strict=True)]

    @cached_property
    def _columns_by_key(self) -> dict[str, list["Column"]]:
        by_key = defaultdict(list)
        for column in self.columns:
            by_key[name_key(column.name)].append(column)
        return by_key

    def _suggest(self, name: str) -> str:
        if close := difflib.get_close_matches(name_key(name), self._columns_by_key, n=1):
            return f"did you mean {quoted(self._columns_by_key[close[0]][0].name)}?"
        return f"its header has {listed(self.names)}"


@dataclass(frozen=True, eq=False)
class Column:
    table: Table
    name: str
    stored: pl.Series

    @property
    def is_readable(self) -> bool:
        dtype = self.stored.dtype
        return not dtype.is_nested() and dtype not in (pl.Binary, pl.Duration)

    @property
    def text(self) -> pl.Series:
        """Every cell as text. Other types pass through text too, so each rule is written once."""
        if self.stored.dtype == pl.Time:
            return self.stored.dt.to_string("%T%.f")  # A cast would drop fractions of a second.
        try:
            return self.stored.cast(pl.String)
        except pl.exceptions.PolarsError as error:
            problem = f"its type, {self.stored.dtype}, has no reading as text or numbers"
            raise self.error(problem) from error

    @cached_property
    def cells(self) -> pl.Series:
        """The text without outer spaces, and null where the value is missing."""
        text = self.text.str.strip_chars_end("\0").str.strip_chars()  # Fixed-width exports pad.
        return text.set(text.is_in(MISSING_MARKERS), None)

    @cached_property
    def values(self) -> pl.Series:
        """The cells, but numbers stay numbers where a slow trip through text changes nothing."""
        is_plain = self.stored.dtype == pl.Float64 or self.stored.dtype.is_integer()
        return self.stored if is_plain else self.cells

    @cached_property
    def present(self) -> Mask:
        return self.values.is_not_null().to_numpy()

    @cached_property
    def sample(self) -> pl.Series:
        """Enough of the values, from all over the file, to tell what kind of column this is."""
        values = self.values.drop_nulls()
        start, count = self.ranks.span(len(values))
        stride = count // 2000 + 1
        own = values.gather_every(stride, -start % stride).cast(pl.String).to_list()
        return pl.Series(list(chain(*self.ranks.gather(own))), dtype=pl.String)

    @property
    def ranks(self) -> Ranks:
        return self.table.ranks

    def count(self, cells: Mask | pl.Series) -> int:
        """How many of these are true, on all ranks together."""
        return int(self.ranks.tally(cells.sum()))

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.table.source}, column {quoted(self.name)}: {problem}")

    def refuse(self, bad: Mask, problem: str) -> None:
        """If any rank has `bad` cells, raise an error that shows the first, then `problem`."""
        if not (count := self.count(bad)):
            return
        shown = [
            f"{self.table.place(row)}, column {quoted(self.name)}: {quoted(self.text[row] or '')}"
            for row in np.flatnonzero(bad)[:1].tolist()
        ]
        others = f" (the first of {count:,})" if count > 1 else ""
        raise InputError(f"{next(chain(*self.ranks.gather(shown)))}{others} {problem}")
