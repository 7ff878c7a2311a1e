"""Excel and OpenDocument workbooks, through calamine."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice

import fastexcel
import numpy as np
import polars as pl

from surestep._columns.cells import MISSING_MARKERS
from surestep._columns.dialect import Dialect
from surestep._columns.table import Table, name_key
from surestep._core import InputError, listed, quoted
from surestep._io.grid import Cells, Grid
from surestep._io.header import HEADER_SEARCH_LINES, best_header, find_header
from surestep._io.margins import Row, filled

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000

_CONTENTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_CELL_WITH_A_VALUE = re.compile(rb"<(?:\w+:)?c r=\"([A-Z]+)(\d+)\"[^>]*(?<!/)>")
_DAY_ZERO = "1899-12-31 "


def scan_workbook(
    source: str, content: bytes, wanted: Sequence[str], dialect: Dialect
) -> Iterator[Table]:
    try:
        if content.startswith(b"PK"):
            _check_archive(source, content)
        book = fastexcel.read_excel(content)
        name, text = _choose_sheet(source, book, wanted, dialect)
        numbers = _numbers(book, name, text)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{source} is damaged, or is a workbook with a password: {reason}"
        ) from error

    notes = [f"Read the sheet {quoted(name)}."] if len(book.sheet_names) > 1 else []
    if not (top := _top(text)):
        raise InputError(f"{source} is empty")
    header = find_header(source, "row", top, wanted, dialect)
    nowhere = np.empty(0, np.int64)
    empty = Table(source, header.names, pl.DataFrame(), nowhere, dialect, "a workbook")
    grid = Grid(replace(empty, notes=(*notes, *header.notes), has_header=header.is_written))
    # One batch, since a column is typed only if all of its cells are.
    batches = list(grid.batches(islice(_rows(text, len(header.names)), header.position, None)))
    positions = np.concatenate([batch.positions for batch in batches])
    columns = zip(text[positions - 1], numbers[positions - 1], header.names, strict=False)
    typed = {str(j): _typed(cells, values) for j, (cells, values, _) in enumerate(columns)}
    yield replace(batches[-1], frame=pl.DataFrame(typed), positions=positions)


def _check_archive(source: str, content: bytes) -> None:
    """calamine holds a sheet's whole rectangle, and ends the process if that does not fit."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not _CONTENTS.intersection(archive.namelist()):
            raise InputError(f"{source} is a zip archive; unpack it")
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{source} unpacks to {size / 1e6:,.0f} MB, and the limit for a workbook is "
                f"{MAX_UNPACKED_BYTES / 1e6:,.0f} MB; save the sheet as CSV"
            )
        for member in archive.infolist():
            with archive.open(member) as stream:  # This also proves the sizes that it claims.
                column, row = _far_corner(iter(lambda: stream.read(1 << 22), b""))
            width = sum(26**k * (ord(letter) - 64) for k, letter in enumerate(reversed(column)))
            if width * row > MAX_SHEET_CELLS:
                raise InputError(
                    f"{source} has a sheet that reaches to {column}{row}, and the limit is "
                    f"{MAX_SHEET_CELLS:,} cells; clear the cells far from the table"
                )


def _far_corner(blocks: Iterator[bytes]) -> tuple[str, int]:
    columns, row, tail = {b"A"}, 0, b""
    for block in blocks:
        if cells := _CELL_WITH_A_VALUE.findall(tail + block):
            letters, digits = zip(*cells, strict=True)
            columns.update(letters)
            row = max(row, *map(int, set(digits)))
        tail = block[-1000:]
    return max(columns, key=lambda letters: (len(letters), letters)).decode(), row


def _choose_sheet(
    source: str, book: fastexcel.ExcelReader, wanted: Sequence[str], dialect: Dialect
) -> tuple[str, pl.DataFrame]:
    """The stated sheet, or else the one that has the wanted columns."""
    names = book.sheet_names
    if stated := dialect.sheet:
        numbered = {str(k + 1): name for k, name in enumerate(names)}
        known = numbered | {name_key(name): name for name in names}
        if name_key(stated) not in known:
            raise InputError(f"{source} has no sheet {quoted(stated)}; it has {listed(names)}")
        names = [known[name_key(stated)]]

    best: list[str] = []
    best_merit, best_text = (-2, False), pl.DataFrame()
    for name in names:
        sheet = _load(book, name, "string")
        text = sheet.to_polars()
        found = best_header(top, wanted).found if (top := _top(text)) else -1
        if (merit := (found, sheet.visible == "visible")) > best_merit:
            best, best_merit, best_text = [name], merit, text
        elif merit == best_merit and top:
            best.append(name)
    if len(best) > 1:
        has = f"has {listed(wanted, most=3)}" if best_merit[0] else "could hold the table"
        raise InputError(
            f"{source}: more than one sheet {has}; pass --sheet, one of {listed(best)}"
        )
    if not best:
        raise InputError(f"{source} is empty")
    return best[0], best_text


def _load(book: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _numbers(book: fastexcel.ExcelReader, name: str, text: pl.DataFrame) -> pl.DataFrame:
    """The cells that hold numbers, and not text that spells one. Their text has been rounded."""
    floats, truths = (_load(book, name, dtype).to_polars() for dtype in ("float", "boolean"))
    return floats.select(
        pl.when(truth.is_not_null() & ~cells.is_in(["true", "false"])).then(values)
        for cells, values, truth in zip(text, floats, truths, strict=True)
    )


def _rows(text: pl.DataFrame, width: int = 0) -> Iterator[Cells]:
    """A remark beside the table is in no column of it."""
    cells = text[:, :width] if width else text
    for k, row in enumerate(cells.fill_null("").iter_rows()):
        yield k + 1, list(row) if any(row) else []


def _top(text: pl.DataFrame) -> list[Row]:
    return [Row(*row) for row in _rows(text.head(HEADER_SEARCH_LINES)) if filled(row[1])]


def _typed(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Numbers if the column has nothing else, and otherwise text."""
    is_whole = (numbers == numbers.round()) & (numbers.abs() < 2**53)
    others = text.filter(numbers.is_null()).drop_nulls()
    if numbers.count() and others.str.strip_chars().is_in(MISSING_MARKERS).all():
        return numbers.cast(pl.Int64) if is_whole.all() else numbers
    if len(others) and others.str.starts_with(_DAY_ZERO).all():
        text = text.str.strip_prefix(_DAY_ZERO)  # Times of day.
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    return numbers_as_text(numbers).fill_null(text)


def numbers_as_text(numbers: pl.Series) -> pl.Series:
    """1.234 as `1234e-3`, which is one number whichever decimal mark the text around it has."""

    def spell(number: float) -> str:
        sign, digits, exponent = Decimal(repr(number).removesuffix(".0")).as_tuple()
        return "-" * sign + "".join(map(str, digits)) + (f"e{exponent}" if exponent else "")

    return numbers.map_elements(spell, return_dtype=pl.String)
