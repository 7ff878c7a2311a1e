"""A table as its file gave it: named columns of cells, each of which knows where it came from."""

import difflib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surestep._columns.cells import Cells, Rule, as_text
from surestep._columns.dialect import Dialect
from surestep._core import InputError, Mask, Ranks, listed, quoted

MAX_COLUMNS = 10_000
SAMPLE_SIZE = 2000


def name_key(name: str) -> str:
    """Column names match whatever their letter case, spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def check_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}; "
            "use the LIBSVM format for wider data"
        )


class Whole(Protocol):
    """A file that is handled a batch of rows at a time."""

    surveys: dict[tuple[int, Rule], Counter[str]]

    def parts(self, index: int) -> Iterator["Column"]:
        """One column, batch after batch."""


@dataclass(frozen=True, eq=False)
class Table:
    """Some rows of a table: one rank's, or one batch. All of its rows decide what a column is."""

    source: str
    names: list[str]
    frame: pl.DataFrame
    """One column for each name. Its own labels are positions: Polars reads `^a.*$` as a pattern."""
    positions: NDArray[np.int64]
    """Where each row is in the file, counted in `unit`s from 1."""
    dialect: Dialect
    form: str
    """The kind of file, as in "data.csv is separated by ';'"."""
    separator: str | None = None
    """None for a file that is not delimited text."""
    notes: tuple[str, ...] = ()
    has_header: bool = True
    levels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The columns that the file declares categorical, with the label of each code that has one."""
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The order of the categories, in the columns whose type declares one."""
    origins: pl.Series | None = None
    """Each row's file, if there are several."""
    ranks: Ranks = field(default_factory=Ranks)
    whole: Whole | None = None

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def unit(self) -> str:
        return "row" if self.separator is None else "line"

    def take(self, rows: Mask) -> Self:
        frame, positions = self.frame.filter(rows), self.positions[rows]
        origins = None if self.origins is None else self.origins.filter(rows)
        return replace(self, frame=frame, positions=positions, origins=origins)

    def noting(self, notes: Sequence[str]) -> Self:
        return replace(self, notes=(*self.notes, *notes)) if notes else self

    def place(self, row: int) -> str:
        source = self.source if self.origins is None else self.origins[row]
        return f"{source}, {self.unit} {self.positions[row]}"

    def has(self, name: str) -> bool:
        return name_key(name) in self._indices_by_key

    def column(self, name: str) -> "Column":
        matches = self._indices_by_key.get(name_key(name), [])
        matches = [index for index in matches if self.names[index] == name] or matches
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns named {quoted(name)}; rename one"
            )
        if not matches:
            raise InputError(f"{self.source} has no column {quoted(name)}; {self._suggest(name)}")
        return Column(self, matches[0])

    def select(self, entries: Sequence[str]) -> list["Column"]:
        """Each entry is a column's name or, failing that, a list of names with commas between."""
        return [
            self.column(name.strip())
            for entry in entries
            for name in ([entry] if self.has(entry) else entry.split(","))
            if name.strip()
        ]

    @property
    def columns(self) -> list["Column"]:
        # Not kept: a cycle of references would hold a large table's text until the next collection.
        return [Column(self, index) for index in range(len(self.names))]

    @cached_property
    def cells(self) -> list[Cells]:
        return [Cells(stored, self.dialect.markers) for stored in self.frame]

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        by_key = defaultdict(list)
        for index, name in enumerate(self.names):
            by_key[name_key(name)].append(index)
        return by_key

    def _suggest(self, name: str) -> str:
        if not self.has_header:
            return f"its columns are {listed(self.names)}"
        if close := difflib.get_close_matches(name_key(name), self._indices_by_key, n=1):
            return f"did you mean {quoted(self.names[self._indices_by_key[close[0]][0]])}?"
        return f"its header has {listed(self.names)}"


@dataclass(frozen=True)
class Column:
    table: Table
    index: int

    @property
    def name(self) -> str:
        return self.table.names[self.index]

    @property
    def ranks(self) -> Ranks:
        return self.table.ranks

    @property
    def stored(self) -> pl.Series:
        return self.table.cells[self.index].stored

    @property
    def is_readable(self) -> bool:
        dtype = self.stored.dtype
        opaque = (pl.Binary, pl.Duration, pl.Object, pl.Map, pl.BaseExtension)
        return not (dtype.is_nested() or isinstance(dtype, opaque))

    @property
    def text(self) -> pl.Series:
        """Every cell as text. Other types pass through text too, so each rule is written once."""
        return as_text(self._cells.stored)

    @property
    def cells(self) -> pl.Series:
        """The text without outer spaces, and null where the value is missing."""
        return self.each(pl.Series.clone)

    @property
    def labels(self) -> pl.Series:
        """The cells, with the file's labels in place of its codes."""
        if not (levels := dict(self.table.levels.get(self.name, {}))):
            return self.cells
        return self.each(lambda cells: cells.str.strip_suffix(".0").replace(levels))

    @property
    def declared_order(self) -> Sequence[str]:
        labels = self.table.levels.get(self.name, {}).values()
        return self.table.orders.get(self.name, list(labels))

    @property
    def spellings(self) -> pl.Series:
        return self._cells.spellings

    @property
    def present(self) -> Mask:
        return self._cells.present

    @property
    def sample(self) -> pl.Series:
        """Enough of the values, from all over the file, to tell what kind of column this is."""
        cells = self._cells
        if cells.sample is None:
            rows = np.flatnonzero(cells.present)
            start, count = self.ranks.span(len(rows))
            stride = count // SAMPLE_SIZE + 1
            own = cells.clean(cells.stored.gather(rows[-start % stride :: stride])).to_list()
            cells.sample = pl.Series(list(chain(*self.ranks.gather(own))), dtype=pl.String)
        return cells.sample

    def each(self, rule: Rule) -> pl.Series:
        return self._cells.each(rule)

    def where(self, rule: Rule) -> Mask:
        return self.each(rule).cast(bool).fill_null(False).to_numpy()

    def parts(self) -> Iterator["Column"]:
        """This column in each of the file's batches."""
        return self.table.whole.parts(self.index) if self.table.whole else iter([self])

    def survey(self, rule: Rule) -> Counter[str]:
        """How many cells get each of the rule's results, on all ranks and in all batches."""
        whole, own = self.table.whole, self._cells.surveys
        if whole and (self.index, rule) in whole.surveys:
            return whole.surveys[self.index, rule]
        if rule not in own:
            tally = sum((part._cells.tally(rule) for part in self.parts()), Counter[str]())
            own[rule] = sum(self.ranks.gather(tally), Counter())
            if whole:
                whole.surveys[self.index, rule] = own[rule]
        return own[rule]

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
        amount = f"{count:,} or more" if self.table.whole else f"{count:,}"
        others = f" (the first of {amount})" if count > 1 else ""
        raise InputError(f"{next(chain(*self.ranks.gather(shown)))}{others} {problem}")

    @property
    def _cells(self) -> Cells:
        if not self.is_readable:
            raise self.error(f"its type, {self.stored.dtype}, has no reading as text or numbers")
        return self.table.cells[self.index]
