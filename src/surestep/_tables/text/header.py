"""Which of a file's first rows names its columns."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from surestep._core import InputError, Option, counted, listed
from surestep._tables.cells import stripped
from surestep._tables.part import Context, name_key

TOP_ROWS = 100
"""How many of the first rows show what a table is like."""

_NUMERAL = re.compile(r"\W*\d[\W\d]*([eE][-+]?\d+)?")


class Row(NamedTuple):
    line: int
    cells: list[Any]

    def spelled(self) -> "Row":
        """With a sheet's typed cells as text, and without outer spaces."""
        texts = (f"{c:.15g}" if isinstance(c, float) else stripped(str(c)) for c in self.cells)
        return Row(self.line, list(texts))


class Candidate(NamedTuple):
    """The likeliest header under one way to split a file, and how well that way does."""

    found: int
    splits: bool
    rows_that_agree: int
    row: int


class Header(NamedTuple):
    names: list[str]
    line: int
    """If the file has no header, the line above the first data."""
    is_written: bool = True
    notes: tuple[str, ...] = ()


def is_numeral(cell: str) -> bool:
    """Digits and no words: a number, an amount or a date."""
    return _NUMERAL.fullmatch(cell) is not None


def filled(cells: Sequence[Any]) -> int:
    return sum(not isinstance(cell, str) or bool(stripped(cell)) for cell in cells)


def best_header(rows: Sequence[Row], sought: Sequence[str]) -> Candidate:
    """The first row with the most sought names, which settle what a sniffer can only guess at."""
    keys, cells = set(map(name_key, sought)), [row.cells for row in rows]
    found = [len(keys.intersection(map(name_key, row))) for row in cells]
    fullest = max(counts := list(map(filled, cells)))
    is_full = [2 * count > fullest for count in counts]

    def merit(k: int) -> tuple[int, bool]:
        # One sought name under a possible header may be only a cell's value.
        rivals = (is_full[j] and len(cells[j]) == len(cells[k]) for j in range(k))
        if found[k] == 1 and any(rivals) and _looks_like_data(cells[k], cells[k + 1 :]):
            return 0, False
        return found[k], is_full[k]  # A title can be the target's name, in a row left empty.

    best = max(range(len(found)), key=merit)
    rows_that_agree = sum(len(row) == len(cells[best]) for row in cells)
    splits = len(cells[best]) > 1 and (found[best] > 0 or 2 * rows_that_agree > len(rows))
    return Candidate(found[best], splits, rows_that_agree, best)


def find_header(place: str, rows: Sequence[Row], context: Context) -> Header:
    """`rows` are the first that are not blank, and `place` is such as `rents.csv, line`."""
    reading, sought, unit = context.reading, context.sought, place.rpartition(" ")[2]
    best = best_header(rows, sought)
    are_numbered = bool(sought) and all(re.fullmatch(r"column_\d+", name) for name in sought)
    is_expected = not best.found and (context.habits.names or are_numbered)
    if reading.names or not reading.header or is_expected:
        return _unwritten(f"{place} {rows[0].line}", rows, context)
    line, names = rows[best.row].line, list(rows[best.row].cells)
    shape, below = list(map(is_numeral, names)), [row.cells for row in rows[best.row + 1 :]]
    is_like_the_rest = not below or any(shape == list(map(is_numeral, row)) for row in below)
    if sought and not best.found and any(shape) and is_like_the_rest:
        raise InputError(
            f"{place} {line}: this looks like data, and no {unit} names {listed(sought, most=3)}; "
            "if the file has no header, pass ",
            *(Option("names"), " with its columns in order, or "),
            *(Option("header", False), " to call them column_1, column_2 and so on"),
        )
    notes = [f"Skipped {counted(line - 1, unit)} above the header."] if best.row else []
    return Header(names[: _width(names)], line, notes=tuple(notes))


def _unwritten(place: str, rows: Sequence[Row], context: Context) -> Header:
    """Only a column's place says what it is, so the number of columns must be just right."""
    stated, habits, first = context.reading.names, context.habits, rows[0].cells
    width = max(_width(row.cells) for row in rows)
    names = list(stated or habits.names) or [f"column_{j + 1}" for j in range(width)]
    written = max(width, min(len(row.cells) for row in rows))  # The last column may be empty.
    if not stated and written == len(names) - 1 and habits.target in names:
        names.remove(habits.target)
    if not width <= len(names) <= written:
        given = [Option("names"), " has"] if stated else ["the model was fitted to"]
        raise InputError(
            f"{place}: {counted(width, 'column')} with no header, but ",
            *(*given, f" {len(names):,}; pass "),
            *(Option("names"), " with this file's columns in order"),
        )
    are_names = all(name.isidentifier() and name != "NA" for name in first)
    if len(rows) > 2 and are_names and all(is_numeral(c) for r in rows[1:] for c in r.cells):
        raise InputError(
            f"{place}: this looks like a header, with {listed(first)}; use those names, without ",
            *(Option("header", False), " or ", Option("names")),
        )
    note = f"The file has no header: its columns are {listed(names)}."
    return Header(names, rows[0].line - 1, is_written=False, notes=(note,))


def _width(cells: list[str]) -> int:
    return max((j + 1 for j, cell in enumerate(cells) if cell), default=0)


def _looks_like_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether a cell has digits and no letters, or comes again in its column."""
    pairs = chain.from_iterable(zip(row, other, strict=False) for other in below if other != row)
    return any(map(is_numeral, row)) or any(a and a == b for a, b in pairs)
