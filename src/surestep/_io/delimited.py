"""CSV and its relatives.

The standard library splits the lines because it alone says which line each row came from and how
many fields it had. Polars pads a cut-off row with nulls, and DuckDB's sniffer takes a row that
starts with `#DIV/0!` for a comment.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from surestep._columns.dialect import Dialect
from surestep._columns.table import Table
from surestep._core import InputError
from surestep._io.grid import Cells, Grid
from surestep._io.header import Header, best_header, find_header
from surestep._io.margins import Row, filled, is_numeral

SEPARATORS = ",;\t|"


def scan_delimited(
    source: str, head: list[str], rest: Iterable[str], wanted: Sequence[str], dialect: Dialect
) -> Iterator[Table]:
    """Read the table whose header, among the lines of `head`, names the `wanted` columns."""
    separator, top = _split(source, head, wanted, dialect)
    header = find_header(source, "line", top, wanted, dialect)
    if header.is_written and (dialect.row_names or _has_row_names(header, top, head, separator)):
        note = "The header is one name short, so the first column holds the rows' names."
        header = header._replace(names=["", *header.names], notes=(*header.notes, note))
    form, nowhere = f"separated by {separator!r}", np.empty(0, np.int64)
    empty = Table(source, header.names, pl.DataFrame(), nowhere, dialect, form, separator)
    grid = Grid(replace(empty, notes=header.notes, has_header=header.is_written))

    def lines(start: int) -> Iterator[str]:
        line = "\n"
        for line in chain(head[start:], rest):
            yield line
        grid.may_be_cut = not line.endswith("\n")

    # A quoted name may span lines.
    written = next((row.cells for row in top if row.position == header.position), [])
    start = header.position + "".join(written).count("\n")
    return grid.batches(_rows(source, lines(start), separator, start))


def _split(
    source: str, head: list[str], wanted: Sequence[str], dialect: Dialect
) -> tuple[str, list[Row]]:
    """The separator that finds the most of the header, and the first rows under it."""
    splits = {each: rows for each in SEPARATORS + " " if (rows := _first_rows(head, each))}
    if not splits.keys() - {" "}:
        raise InputError(f"{source} has no header" if filled(head) else f"{source} is empty")
    wanted = wanted if dialect.header and not dialect.names else ()
    candidates = {separator: best_header(rows, wanted) for separator, rows in splits.items()}
    by_spaces = candidates.pop(" ", None)
    separator = max(candidates, key=lambda each: candidates[each].merit)
    if by_spaces and by_spaces.splits and not candidates[separator].splits:
        # Names and values hold spaces too, so these separate only where nothing else can.
        below = [row.cells for row in splits[" "][by_spaces.row :]]
        is_table = by_spaces.found or all(is_numeral(cell) for row in below for cell in row if cell)
        if is_table and not candidates[separator].found:
            separator = " "
    return separator, splits[separator]


def _first_rows(head: list[str], separator: str) -> list[Row]:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows, lines_above = [], 0
    with suppress(csv.Error):  # Under the wrong separator a wide line is one over-long field.
        for cells in reader:
            if filled(cells):
                rows.append(Row(lines_above + 1, cells))
            lines_above = reader.line_num
    return rows


def _has_row_names(header: Header, top: list[Row], head: list[str], separator: str) -> bool:
    """R's `write.table` starts each row with a name of its own, and the header with none."""
    rows = [row for row in top if row.position > header.position]
    rows = [row for row in rows if len(row.cells) > 1 or row is rows[0]]  # Not a remark below.
    names = {row.cells[0] for row in rows}
    if {len(row.cells) for row in rows} != {len(header.names) + 1} or len(names) < len(rows):
        return False
    are_quoted = all(head[row.position - 1].startswith('"') for row in rows)
    # With commas, a decimal comma in each row would look the same but for the quotes.
    return any(row.cells[-1].strip() for row in rows) and (separator != "," or are_quoted)


def _rows(source: str, lines: Iterable[str], separator: str, lines_above: int) -> Iterator[Cells]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = lines_above + 1
    try:
        for cells in reader:
            yield line, cells
            line = lines_above + reader.line_num + 1
    except csv.Error as error:
        cause = "a quote is misplaced or never closed, or a cell is too long"
        raise InputError(f"{source}, line {line}: {cause} ({error})") from error
