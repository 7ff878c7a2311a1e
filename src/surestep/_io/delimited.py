"""CSV and its relatives.

The standard library splits the lines because it alone says which line each row came from and how
many fields it had. Polars pads a cut-off row with nulls, and DuckDB's sniffer takes a row that
starts with `#DIV/0!` for a comment.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from surestep._columns.dialect import Dialect
from surestep._columns.table import Table, check_width, name_key
from surestep._core import InputError, counted

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
CELLS_PER_BATCH = 200_000  # Bounds the number of Python strings alive at once.

_NUMERAL = re.compile(r"\W*\d[\W\d]*")


class Header(NamedTuple):
    separator: str
    names: list[str]
    lines_above: int
    last_line: int


def read_delimited(
    source: str, lines: Iterator[str], wanted: Sequence[str], dialect: Dialect
) -> Table:
    """Read the table whose header names the `wanted` columns."""
    head = list(islice(lines, HEADER_SEARCH_LINES))
    header = _find_header(source, head, wanted)
    body = _Body(source, header, chain(head[header.last_line :], lines))
    frame = body.read()
    notes = []
    if any(line.strip() for line in head[: header.lines_above]):
        notes.append(f"Skipped {counted(header.lines_above, 'line')} above the header.")
    if body.blank_rows:
        notes.append(f"Skipped {counted(body.blank_rows, 'blank row')}.")
    positions = np.array(body.positions, dtype=np.int64)
    return Table(source, header.names, frame, positions, dialect, header.separator, tuple(notes))


def _is_blank(row: list[str]) -> bool:
    return not any(map(str.strip, row))


def _find_header(source: str, head: list[str], wanted: Sequence[str]) -> Header:
    """The caller knows names that the header must hold, which settles what a sniffer guesses at."""
    keys = {name_key(name) for name in wanted}
    candidates = [
        _best_header(rows, keys) for separator in SEPARATORS if (rows := _split(head, separator))
    ]
    if not candidates:
        raise InputError(f"{source} is empty" if _is_blank(head) else f"{source} has no header")
    header = max(candidates, key=lambda candidate: candidate[0])[1]
    check_width(source, len(header.names))
    names = [name.strip() for name in header.names]
    while not names[-1]:
        names.pop()
    words = {name_key(word.strip('"')) for word in names[0].split()}
    if len(names) == 1 and len(words) > 1 and keys & words:
        raise InputError(
            f"{source} has spaces between its columns; use commas, semicolons, tabs or bars"
        )
    return header._replace(names=names)


def _split(head: list[str], separator: str) -> list[Header]:
    """Each row that is not blank, as a possible header."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows, lines_above = [], 0
    with suppress(csv.Error):  # Under the wrong separator a wide line is one over-long field.
        for row in reader:
            if not _is_blank(row):
                rows.append(Header(separator, row, lines_above, reader.line_num))
            lines_above = reader.line_num
    return rows


def _best_header(rows: list[Header], keys: set[str]) -> tuple[tuple[int, bool, int], Header]:
    """The first row with the most wanted names, and a score to compare with other separators."""

    def filled(row: Header) -> int:
        return sum(bool(name.strip()) for name in row.names)

    def found(row: Header) -> int:
        return len(keys.intersection(map(name_key, row.names)))

    def is_full(row: Header) -> bool:
        return 2 * filled(row) > fullest

    def merit(k: int) -> tuple[int, bool]:
        row = rows[k]
        rivals = (above for above in rows[:k] if len(above.names) == len(row.names))
        # One wanted name under a possible header may be only a cell's value.
        if found(row) == 1 and any(map(is_full, rivals)) and _looks_like_data(row, rows[k + 1 :]):
            return 0, False
        return found(row), is_full(row)  # A title can be the target's name, in a row left empty.

    fullest = max(map(filled, rows))
    header = rows[max(range(len(rows)), key=merit)]
    width = len(header.names)
    rows_that_agree = sum(len(row.names) == width for row in rows)
    splits = width > 1 and (found(header) > 0 or 2 * rows_that_agree > len(rows))
    return (found(header), splits, rows_that_agree), header


def _looks_like_data(row: Header, below: list[Header]) -> bool:
    """Whether a cell has digits and no letters, or comes again in its column."""
    pairs = chain.from_iterable(zip(row.names, other.names, strict=False) for other in below)
    return any(map(_NUMERAL.fullmatch, row.names)) or any(a == b and a.strip() for a, b in pairs)


class _Body:
    """The rows below the header. All have one width: a row that differs has slipped or been cut."""

    def __init__(self, source: str, header: Header, lines: Iterable[str]) -> None:
        self.source, self.header, self.lines = source, header, lines
        self.positions: list[int] = []
        self.blank_rows = 0

    def read(self) -> pl.DataFrame:
        batches, cells = [], []
        for row in self._rows():
            cells += row
            if len(cells) >= CELLS_PER_BATCH:
                batches.append(pl.Series(cells, dtype=pl.String))
                cells.clear()
        flat = pl.concat([*batches, pl.Series(cells, dtype=pl.String)], rechunk=True)
        named = len(self.header.names)
        return pl.DataFrame({str(j): flat.gather_every(named, j) for j in range(named)})

    def _rows(self) -> Iterator[list[str]]:
        separator, named = self.header.separator, len(self.header.names)
        reader = csv.reader(self.lines, delimiter=separator, skipinitialspace=True, strict=True)
        line, width = self.header.last_line + 1, None
        try:
            for row in reader:
                # `""` is how a table of one column spells a missing value.
                if _is_blank(row) and not (named == 1 and row == [""]):
                    self.blank_rows += 1
                else:
                    width = width or max(len(row), named)
                    if len(row) != width or (width > named and not _is_blank(row[named:])):
                        raise self._ragged(line, len(row), width)
                    self.positions.append(line)
                    yield row if width == named else row[:named]
                line = self.header.last_line + reader.line_num + 1
        except csv.Error as error:
            cause = "a quote is misplaced or never closed, or a cell is too long"
            raise InputError(f"{self.source}, line {line}: {cause} ({error})") from error

    def _ragged(self, line: int, fields: int, width: int) -> InputError:
        named = len(self.header.names)
        expected = f"the rows above have {width}" if fields == named else f"the header has {named}"
        hint = (
            f"; put values that hold {self.header.separator!r} in quotes" if fields > named else ""
        )
        if fields == named + 1 and not self.positions:
            hint += ", or name the first column if it holds row names (in R, col.names=NA)"
        return InputError(
            f"{self.source}, line {line}: {counted(fields, 'field')}, but {expected}{hint}"
        )
