"""What every reader gives the door: one file or frame of a table, in batches of cells."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, InputError, listed, quoted
from surestep._passes import Run
from surestep._tables.cells import Cells, Held
from surestep._tables.columns import Field, Role, Use
from surestep._tables.local import LocalFile
from surestep._tables.reading import Habits, Reading

MOST_COLUMNS = 10_000


class Want(NamedTuple):
    """A column by its position in a part."""

    position: int
    role: Role
    is_spelled: bool = False
    """Whether text must come as it is written, though all of it is plain numbers."""


class Batch(NamedTuple):
    columns: dict[Want, Cells]
    lines: Array
    indexed: sparse.csr_matrix | None = None

    def take(self, rows: Array | slice) -> "Batch":
        return Batch({w: cells.take(rows) for w, cells in self.columns.items()}, self.lines[rows])

    def copied(self) -> "Batch":
        """Memory that went back to Arrow's pool would be of no use to the design."""
        columns = {want: c._replace(values=c.values.copy()) for want, c in self.columns.items()}
        return self._replace(columns=columns)


class Piece(NamedTuple):
    make: Callable[[], Batch]
    size: int


class Declared(NamedTuple):
    """What a part says of one of its columns."""

    kind: Held
    order: Sequence[str] = ()
    labels: dict[str, str] | None = None
    """For each code that has one, its label."""
    has_unlabelled: bool = False
    is_zoned: bool = False

    @classmethod
    def typed(cls, kind: Held, dtype: Any, order: Sequence[str] = ()) -> "Declared":
        """The `dtype` is pandas', Polars' or Arrow's."""
        dtype = getattr(dtype, "pyarrow_dtype", dtype)
        zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None) or "UTC"
        return cls(kind, order, is_zoned=str(zone) not in ("UTC", "+00:00"))


@dataclass
class Context:
    """What all the parts of one source are read with."""

    reading: Reading
    run: Run
    sought: Sequence[str]
    habits: Habits
    scratch: ExitStack
    """Closes the temporary files."""
    files: dict[Path, LocalFile] = field(default_factory=dict)
    fitted: Mapping[Use, Field] = field(default_factory=dict)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        stated = (*self.habits.missing, *self.reading.missing)
        return tuple(dict.fromkeys(str(marker).strip() for marker in stated))

    def rows_per_batch(self, width: int) -> int:
        return self.run.rows_per_chunk(8 * (width + 2))

    def slices(self, size: int, width: int) -> Iterator[slice]:
        """As few runs of rows as the budget allows, of about one length."""
        count = -(-size // self.rows_per_batch(width))
        return (slice(size * k // count, size * (k + 1) // count) for k in range(count))

    def keep(self, batch: Batch) -> Piece:
        """Hold a batch that cannot be made again, in memory or else in the temporary file."""
        return Piece(self.run.keep(batch.copied()), len(batch.lines))  # type: ignore[arg-type]


@dataclass
class Outline:
    """What the other ranks learn of a part."""

    name: str
    form: str
    """As in "data.csv is separated by ';'"."""
    names: list[str]
    separator: str | None = None
    """None unless it is delimited text."""
    has_header: bool = True
    index: list[int] = field(default_factory=list)
    """The columns that only name the rows. They can be asked for, but `.` leaves them out."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """The type of each column of lists, records or bytes."""
    notes: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    """The columns that pandas stored as labels, of which some may be in its folders' names."""
    has_typed_numbers: bool = False
    """If so, digits that it stores as text are meant as codes."""
    marks: frozenset[str] = frozenset()
    """The decimal marks that its first rows prove."""

    def __post_init__(self) -> None:
        check_width(self.name, len(self.names))

    def positions(self, name: str) -> list[int]:
        """If a table has both `x` and `X`, each must match exactly."""
        found = self._by_key.get(name_key(name), [])
        found = [j for j in found if self.names[j] == name] or found
        return found if len({self.names[j] for j in found}) == 1 else []

    def position(self, name: str) -> int:
        if len(found := self.positions(name)) > 1:
            problem = f"has {len(found)} columns named {quoted(name)}; rename one"
            raise InputError(f"{self.name} {problem}")
        if not found:
            hint = f"its columns are {listed(self.names)}"
            if self.has_header and (close := get_close_matches(name_key(name), self._by_key, n=1)):
                hint = f"did you mean {quoted(self.names[self._by_key[close[0]][0]])}?"
            raise InputError(f"{self.name} has no column {quoted(name)}; {hint}")
        if kind := self.unreadable.get(found[0]):
            problem = f"its type, {kind}, has no reading as numbers or labels"
            raise InputError(f"{self.name}, column {quoted(name)}: {problem}")
        return found[0]

    def check_like(self, first: "Outline") -> None:
        if self.form != first.form:
            clash = f"{self.name} is {self.form}, but {first.name} is {first.form}"
            raise InputError(f"{clash}; save all the files alike")
        for has, lacks in ((first, self), (self, first)) if self.names != first.names else ():
            named = (name for j, name in enumerate(has.names) if name and j not in has.index)
            if absent := [name for name in named if not lacks.positions(name)]:
                raise InputError(f"{lacks.name} has no column {listed(absent)}, but {has.name} has")

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        by_key: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            by_key.setdefault(name_key(name), []).append(j)
        return by_key


class Part:
    outline: Outline
    unit = "row"
    _context: Context

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        """What is declared of these columns, and their batches. The undeclared are text."""
        raise NotImplementedError

    def share(self, index: int, count: int) -> bool:
        """Keep to one of several ranks' shares. Return whether that has anything to read."""
        return index == 0


class Typed(Part):
    def _column(self, rows: Any, want: Want, start: int) -> tuple[Cells, Declared]:
        """Of a block of rows in the source's own form, which has this many above it."""
        raise NotImplementedError

    def _kept(
        self, blocks: Iterable[tuple[Any, int]], wants: Sequence[Want]
    ) -> tuple[dict[Want, Declared], list[Piece]]:
        """Load blocks that come once, with their sizes."""
        context, declared, pieces, start = self._context, {}, [], 0
        for block, size in (each for each in blocks if each[1]):
            batch = Batch({}, np.arange(start, start + size) + 1)
            for want in wants:
                batch.columns[want], declared[want] = self._column(block, want, start)
            pieces += [context.keep(batch.take(rows)) for rows in context.slices(size, len(wants))]
            start += size
        return declared, pieces


def name_key(name: str) -> str:
    """Column names match whatever their letter case, spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def check_width(name: str, width: int) -> None:
    if width > MOST_COLUMNS:
        limit = f"{name} has {width:,} columns, and the limit is {MOST_COLUMNS:,}"
        raise InputError(f"{limit}; use the LIBSVM format for wider data")
