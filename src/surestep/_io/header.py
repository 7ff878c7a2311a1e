"""Which of a file's first rows names its columns."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from surestep._columns.dialect import Dialect
from surestep._columns.table import check_width, name_key
from surestep._core import InputError, counted, listed
from surestep._io.margins import Row, filled, is_numeral

HEADER_SEARCH_LINES = 50

_NUMBERED = re.compile(r"column_\d+")


class Candidate(NamedTuple):
    """The likeliest header under one way to split a file, and how well that way does."""

    found: int
    splits: bool
    rows_that_agree: int
    row: int

    @property
    def merit(self) -> tuple[int, bool, int]:
        return self.found, self.splits, self.rows_that_agree


class Header(NamedTuple):
    names: list[str]
    position: int
    """Its line or row. If the file has none, the one above the first data."""
    is_written: bool = True
    notes: tuple[str, ...] = ()


def best_header(rows: Sequence[Row], wanted: Sequence[str]) -> Candidate:
    """The first row with the most wanted names, which settle what a sniffer can only guess at."""
    keys = {name_key(name) for name in wanted}
    cells = [row.cells for row in rows]
    fullest = max(map(filled, cells))

    def found(row: list[str]) -> int:
        return len(keys.intersection(map(name_key, row)))

    def is_full(row: list[str]) -> bool:
        return 2 * filled(row) > fullest

    def merit(k: int) -> tuple[int, bool]:
        row = cells[k]
        rivals = (above for above in cells[:k] if len(above) == len(row))
        # One wanted name under a possible header may be only a cell's value.
        if found(row) == 1 and any(map(is_full, rivals)) and _looks_like_data(row, cells[k + 1 :]):
            return 0, False
        return found(row), is_full(row)  # A title can be the target's name, in a row left empty.

    index = max(range(len(rows)), key=merit)
    header = cells[index]
    rows_that_agree = sum(len(row) == len(header) for row in cells)
    splits = len(header) > 1 and (found(header) > 0 or 2 * rows_that_agree > len(rows))
    return Candidate(found(header), splits, rows_that_agree, index)


def find_header(
    source: str, unit: str, rows: Sequence[Row], wanted: Sequence[str], dialect: Dialect
) -> Header:
    """`rows` are the file's first that are not blank."""
    best = best_header(rows, wanted)
    row, below = rows[best.row], [row.cells for row in rows[best.row + 1 :]]
    check_width(source, len(row.cells))
    are_numbered = bool(wanted) and all(map(_NUMBERED.fullmatch, wanted))
    if dialect.names or not dialect.header:
        return _unwritten(source, unit, rows, dialect)
    if not best.found and (dialect.fitted.names or are_numbered):
        return _unwritten(source, unit, rows, dialect)
    if wanted and not best.found and _has_numerals_like(row.cells, below):
        raise InputError(
            f"{source}, {unit} {row.position}: this looks like data, and no {unit} names "
            f"{listed(wanted, most=3)}; if the file has no header, pass --names with its "
            "columns in order, or --no-header to call them column_1, column_2 and so on"
        )
    names = [name.strip() for name in row.cells]
    while not names[-1]:
        names.pop()
    notes = [f"Skipped {counted(row.position - 1, unit)} above the header."] if best.row else []
    return Header(names, row.position, notes=tuple(notes))


def _unwritten(source: str, unit: str, rows: Sequence[Row], dialect: Dialect) -> Header:
    """Only a column's place says what it is, so the number of columns must be just right."""
    width = max(_width(row.cells) for row in rows)
    check_width(source, width)
    fitted = dialect.fitted
    names = list(dialect.names or fitted.names) or [f"column_{j + 1}" for j in range(width)]
    written = max(width, min(len(row.cells) for row in rows))  # The last column may be empty.
    if not dialect.names and written == len(names) - 1 and fitted.target in names:
        names.remove(fitted.target)
    if not width <= len(names) <= written:
        given = "--names has" if dialect.names else "the model was fitted to"
        raise InputError(
            f"{source}, {unit} {rows[0].position}: {counted(width, 'column')} with no header, but "
            f"{given} {len(names):,}; pass --names with this file's columns in order"
        )
    first = rows[0].cells
    if len(rows) > 2 and all(_names_numbers(j, rows) for j in range(len(first))):
        raise InputError(
            f"{source}, {unit} {rows[0].position}: this looks like a header, with {listed(first)}; "
            "use those names, without --no-header or --names"
        )
    note = f"The file has no header: its columns are {listed(names)}."
    return Header(names, rows[0].position - 1, is_written=False, notes=(note,))


def _width(cells: list[str]) -> int:
    return max((j + 1 for j, cell in enumerate(cells) if cell.strip()), default=0)


def _names_numbers(j: int, rows: Sequence[Row]) -> bool:
    first, *others = (row.cells[j] for row in rows if j < len(row.cells))
    return first.strip().isidentifier() and first != "NA" and all(map(is_numeral, others))


def _has_numerals_like(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row has numbers, and has them just where the next one does."""
    pattern = list(map(is_numeral, row))
    return any(pattern) and (not below or pattern in [list(map(is_numeral, r)) for r in below])


def _looks_like_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether a cell has digits and no letters, or comes again in its column."""
    pairs = chain.from_iterable(zip(row, other, strict=False) for other in below if other != row)
    return any(map(is_numeral, row)) or any(a == b and a.strip() for a, b in pairs)
