"""Excel and OpenDocument workbooks, through calamine. Only their cells of text are interpreted."""

import datetime as dt
import io
import re
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from surestep._core import InputError, Option, listed, quoted
from surestep._tables.cells import Cells, from_objects
from surestep._tables.local import LocalFile
from surestep._tables.part import Context, Declared, Part, Piece, Want, name_key
from surestep._tables.text.grid import Grid
from surestep._tables.text.header import TOP_ROWS, Row, best_header, filled, find_header
from surestep._tables.text.margins import Layout

MOST_UNPACKED_BYTES = 1_000_000_000
MOST_EMPTY_CELLS = 5_000_000
"""calamine takes 32 bytes for each cell of a sheet's rectangle, and aborts if those do not fit."""

_DAMAGE = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError, RuntimeError, EOFError)
_DAY_ZERO = {(1900, 1): dt.datetime(1899, 12, 31), (1904, 1): dt.datetime(1904, 1, 1)}
_FILLED = re.compile(rb"<(?:\w+:)?c\s[^>]*?(?<!\w)r=.([A-Z]+)(\d+)[^>]*(?<!/)>(?!</)")
_NOT_COMPUTED = re.compile(  # An empty value is a true result only for a formula of text.
    rb"<c\s(?![^>]*t=.str)[^>]*?(?<!\w)r=.([A-Z]+)(\d+)[^>]*>"
    rb"<f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>"
)
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^>]*|/)?>")
_ODS_REPEATS = re.compile(rb"number-\w+-repeated=.(\d+)")


class Workbook(Part):
    def __init__(self, file: LocalFile, context: Context) -> None:
        self._name, self._context = (name := file.name), context
        with file.open() as stream:
            content = stream.read()
        try:
            self._archive = _Archive(name, content) if content.startswith(b"PK") else None
            book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
            self._sheet, self._merges, top = self._choose_sheet(book)
        except (calamine.CalamineError, *_DAMAGE) as error:
            reason = str(error).partition("\n")[0]
            message = f"{name} is damaged, or is a workbook with a password: {reason}"
            raise InputError(message) from error
        self._layout = Layout(name, "", find_header(f"{name}, row", top, context), top, context)
        self.outline = self._layout.outline
        first = (c for k, c in islice(_rows(self._sheet), TOP_ROWS) if k > self._layout.start)
        self.outline.has_typed_numbers = any(type(cell) in (int, float) for cell in chain(*first))
        if len(book.sheet_names) > 1:
            self._layout.notes.insert(0, f"Read the sheet {quoted(self._sheet.name)}.")

    def _choose_sheet(self, book: Any) -> tuple[Any, list[Any], list[Row]]:
        """The stated sheet, or else the one that has the sought columns, its merges and its top."""
        sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        if stated := self._context.reading.sheet:
            known = {str(k): sheet for k, sheet in enumerate(sheets, 1)}
            known |= {name_key(sheet.name): sheet for sheet in sheets}
            if (key := name_key(str(stated))) not in known:
                names = listed(book.sheet_names)
                raise InputError(f"{self._name} has no sheet {quoted(str(stated))}; it has {names}")
            sheets = [known[key]]
        best, tied, sought = None, list[str](), self._context.sought
        for each in sheets:
            if self._archive:
                self._archive.check_sheet(each.name)
            sheet, merges = _open_sheet(book, each.name)
            if top := [row.spelled() for row in islice(_rows(sheet), TOP_ROWS)]:
                is_visible = each.visible == calamine.SheetVisibleEnum.Visible
                merit = best_header(top, sought).found, is_visible
                if not best or merit > best[0]:
                    best, tied = (merit, sheet, merges, top), []
                tied += [each.name] * (merit == best[0])
        if not best:
            raise InputError(f"{self._name} is empty")
        if len(tied) > 1:
            has = f"has {listed(sought, most=3)}" if best[0][0] else "could hold the table"
            problem = f"{self._name}: more than one sheet {has}; pass "
            raise InputError(problem, Option("sheet"), f", one of {listed(tied)}")
        return best[1:]

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        start, width = self._layout.start, len(self.outline.names)
        positions = {want.position + self._sheet.start[1] for want in wants}
        for column, row in self._archive.not_computed[self._sheet.name] if self._archive else ():
            if _position(column) in positions and row > start:
                raise InputError(
                    f"{self._name}, cell {column}{row}: its formula was never computed; open the "
                    "workbook in a spreadsheet program and save it"
                )
        # A remark beside the table is in no column of it.
        inside = {k: cells[:width] for k, cells in _rows(self._sheet) if k > start}
        left = self._sheet.start[1]
        for (top, column), (bottom, _) in self._merges:
            if column in positions and (merged := inside.get(top + 1)):
                for k in range(top + 2, min(bottom + 1, self._sheet.end[0] + 1) + 1):
                    if k in inside:  # A cell that spans rows holds for each of them.
                        inside[k][column - left] = merged[column - left]
        lines = [k for k, cells in inside.items() if filled(cells)]
        if width == 1 and lines:  # An empty row between two values is a gap.
            lines = list(range(start + 1, lines[-1] + 1))
        rows = [Row(k, inside.get(k, [])) for k in lines]
        return {}, Grid(self._layout, wants).finish(rows, _cells)


def _cells(cells: Sequence[Any], want: Want) -> Cells:
    # Old programs pad text with NUL.
    values = [(c.rstrip("\0") or None) if isinstance(c, str) else c for c in cells]
    # A time of 24 hours or more, unless it is formatted as [h]:mm, comes as a date in January.
    days = [cell for cell in values if isinstance(cell, dt.date)]
    if days and all((day.year, day.month) in _DAY_ZERO for day in days):
        zero = _DAY_ZERO[days[0].year, 1]
        since: Any = {day: dt.datetime.fromisoformat(str(day)) - zero for day in days}
        values = [since.get(cell, cell) for cell in values]
    return from_objects(values, want.role, "text")


def _rows(sheet: Any) -> Iterator[Row]:
    rows = enumerate(sheet.iter_rows() if sheet.start else (), 1)
    return (Row(k, cells) for k, cells in rows if cells.count("") < len(cells) and filled(cells))


def _open_sheet(book: Any, name: str) -> tuple[Any, list[Any]]:
    """Return a sheet and its merged ranges, which calamine cannot read from OpenDocument."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


class _Archive:
    """What must be known of a zipped workbook before calamine may open it."""

    def __init__(self, name: str, content: bytes) -> None:
        self._name, self._zip = name, zipfile.ZipFile(io.BytesIO(content))
        self._sheets: dict[str, str] = {}
        self.not_computed: dict[str, list[tuple[str, int]]] = defaultdict(list)
        members = self._zip.namelist()
        if not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.intersection(members):
            raise InputError(f"{name} is a zip archive; unpack it")
        size = sum(member.file_size for member in self._zip.infolist())
        if size > (most := min(MOST_UNPACKED_BYTES, max(50_000_000, 100 * len(content)))):
            raise InputError(
                f"{name} unpacks to {size / 1e6:,.0f} MB, and the limit for a workbook of its size "
                f"is {most / 1e6:,.0f} MB; save the sheet as CSV"
            )
        for member in members:  # This proves the sizes that they claim.
            deque(self._blocks(member), 0)
        if "content.xml" in members:
            self._check_open_document()
        elif "xl/workbook.xml" in members:
            links = ElementTree.fromstring(self._zip.read("xl/_rels/workbook.xml.rels"))
            targets = {link.get("Id"): link.get("Target", "") for link in links}
            book = ElementTree.fromstring(self._zip.read("xl/workbook.xml"))
            for sheet in book.iterfind("*/{*}sheet"):
                target = next((targets[v] for k, v in sheet.items() if k.endswith("}id")), "")
                self._sheets[sheet.attrib["name"]] = "xl/" + target.lstrip("/").removeprefix("xl/")

    def _blocks(self, member: str, end: bytes = b"") -> Iterator[bytes]:
        """The content, cut only after an `end`."""
        with self._zip.open(member) as stream:
            rest = b""
            while more := stream.read(1 << 22):
                block = rest + more
                cut = block.rfind(end) + len(end) if end in block else len(block)
                rest = block[cut:]
                yield block[:cut]
            yield rest

    def check_sheet(self, sheet: str) -> None:
        if sheet not in self._sheets:
            return
        columns, last, count = {b"A"}, 0, 0
        for block in self._blocks(self._sheets[sheet], b"row>"):
            if cells := _FILLED.findall(block):
                letters, rows = zip(*cells, strict=True)
                columns.update(letters)
                last, count = max(last, *map(int, set(rows))), count + len(cells)
            if b"<f" in block:
                found = _NOT_COMPUTED.findall(block)
                self.not_computed[sheet] += [(column.decode(), int(row)) for column, row in found]
        self._check_span(last, max(_position(column.decode()) for column in columns) + 1, count)

    def _check_open_document(self) -> None:
        row = column = last = width = count = 0
        for block in self._blocks("content.xml", b"row>"):
            for tag, attributes in _ODS_TAG.findall(block):
                repeats = int(found[1]) if (found := _ODS_REPEATS.search(attributes)) else 1
                if tag == b"table":
                    row = 0
                elif tag == b"table-row":
                    row, column = row + repeats, 0
                else:
                    column += repeats
                    if b"value-type" in attributes:
                        last, width, count = max(last, row), max(width, column), count + 1
        self._check_span(last, width, count)

    def _check_span(self, rows: int, columns: int, filled: int) -> None:
        if rows * columns - filled > max(MOST_EMPTY_CELLS, 4 * filled):
            raise InputError(
                f"{self._name} has a sheet that reaches to row {rows:,} and column {columns:,}, "
                f"and the limit is {MOST_EMPTY_CELLS:,} empty cells; clear those far from the table"
            )


def _position(letters: str) -> int:
    return sum(26**k * (ord(letter) - 64) for k, letter in enumerate(reversed(letters))) - 1
