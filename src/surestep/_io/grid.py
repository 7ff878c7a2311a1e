"""The rows below a header, as batches of a table. Text files and sheets both come this way."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, starmap

import numpy as np
import polars as pl

from surestep._columns.table import Table
from surestep._core import InputError, counted, quoted
from surestep._io.margins import Pattern, Row, Verdict, filled

CELLS_PER_BATCH = 2_000_000
_CELLS_PER_SERIES = 50_000  # Bounds the number of Python strings alive at once.
_CHUNK = 100  # With more rows alive at once, Python's collector takes a third of the time.
_MARGIN = 50  # The rows at each end of a table in which units and remarks are looked for.

Cells = tuple[int, list[str]]
"""A `Row` as a plain tuple, which is several times as quick to make."""


@dataclass
class Grid:
    """Each note is on the last batch, of which there is always one."""

    empty: Table
    """The table without its rows."""
    may_be_cut: bool = False
    """Whether the last line has no end. It is known once the rows are used up."""
    _notes: list[str] = field(default_factory=list)
    _blank: int = 0
    _gaps: int = 0
    _headers: int = 0
    _short: int = 0
    _first_short: Row | None = None
    _widths: set[int] = field(default_factory=set)

    def batches(self, rows: Iterator[Cells]) -> Iterator[Table]:
        width = len(self.empty.names)
        pieces, cells, positions = list[pl.Series](), list[str](), list[int]()
        for chunk in filter(None, self._chunks(self._not_blank(rows))):
            if len(positions) * width >= CELLS_PER_BATCH:
                yield self._batch([*pieces, pl.Series(cells, dtype=pl.String)], positions)
                pieces, cells, positions = [], [], []
            elif len(cells) >= _CELLS_PER_SERIES:
                pieces.append(pl.Series(cells, dtype=pl.String))
                cells = []
            places, written = zip(*chunk, strict=True)
            if {width} == set(map(len, written)) >= self._widths:
                self._widths.add(width)
            else:
                written = tuple(starmap(self._fitted, chunk))
            for row in written:
                cells += row
            positions += places
        if self.may_be_cut and self._first_short and self._first_short.position == positions[-1]:
            advice = "; the file seems cut off, and if it is whole, end it with a line break"
            raise self._ragged(*self._first_short, advice)
        pieces.append(pl.Series(cells, dtype=pl.String))
        yield self._batch(pieces, positions).noting(self._closing_notes())

    def _not_blank(self, rows: Iterator[Cells]) -> Iterator[Cells]:
        names = self.empty.names if self.empty.has_header else None
        if len(self.empty.names) == 1:
            names = None
        for row in rows:
            cells = row[1]
            if not (cells and (cells[0].strip() or filled(cells))):
                if len(self.empty.names) == 1 and cells in ([], [""]):
                    yield row  # It may be the column's missing value.
                else:
                    self._blank += 1
            elif cells == names:
                self._headers += 1
            else:
                yield row

    def _chunks(self, rows: Iterator[Cells]) -> Iterator[list[Cells]]:
        """The rows of data. Each chunk waits for the next, since the last may end in a footer."""
        width = len(self.empty.names)
        chunk = list(islice(rows, _CHUNK))
        if width == 1 and _is_double_spaced(chunk):
            chunk, rows = [row for row in chunk if row[1]], (row for row in rows if row[1])
        top = [Row(*row) for row in chunk[:_MARGIN] if filled(row[1])]
        pattern = Pattern.of(top[1:] or top, width, self.empty.dialect.markers)
        if top and self.empty.has_header and self._skips(pattern.holds_units(top[0].cells), top[0]):
            self._notes.append(f"Skipped {self.empty.unit} {top[0].position}: a row of units.")
            chunk.remove(top[0])
        while following := list(islice(rows, _CHUNK)):
            # Empty lines are values only if a value follows, so a run of them waits whole.
            if len(following) == _CHUNK and any(cells for _, cells in following[:-_MARGIN]):
                yield chunk
                chunk = []
            chunk += following
        yield self._without_footer(chunk, pattern)

    def _without_footer(self, chunk: list[Cells], pattern: Pattern) -> list[Cells]:
        written = [k for k, (_, cells) in enumerate(chunk) if filled(cells)]
        start = len(chunk)
        for above, k in list(pairwise(written))[: -_MARGIN - 1 : -1]:
            row = Row(*chunk[k])
            after_blank = row.position > chunk[above][0] + 1 + "".join(chunk[above][1]).count("\n")
            if self._skips(pattern.opens_footer(row.cells, after_blank), row, "a remark"):
                start = k
            elif not pattern.continues_footer(row.cells):
                break
        if remarks := [cells for _, cells in chunk[start:] if filled(cells)]:
            text = next(cell for cell in remarks[0] if cell.strip())
            lines = counted(len(remarks), self.empty.unit)
            self._notes.append(f"Skipped {lines} below the table, from {quoted(text)}.")
        while start and not chunk[start - 1][1]:
            start, self._blank = start - 1, self._blank + 1
        return chunk[:start]

    def _skips(self, verdict: Verdict, row: Row, what: str = "a row of units") -> bool:
        stated = self.empty.dialect.doubtful_rows
        if verdict is None and not stated:
            raise InputError(
                f"{self._place(row.position)}: this could be data or {what}; pass "
                "--doubtful-rows skip or --doubtful-rows keep"
            )
        return stated == "skip" if verdict is None else verdict

    def _fitted(self, position: int, cells: list[str]) -> list[str]:
        """A short row has left off empty cells. A row that alone is longer has slipped."""
        width = len(self.empty.names)
        if not cells:
            self._gaps += 1
        elif len(cells) < width:
            if self.empty.separator == " ":
                raise self._ragged(position, cells, "; write NA for a gap")
            self._short += 1
            self._first_short = self._first_short or Row(position, cells)
        else:
            self._widths.add(len(cells))
            if filled(cells[width:]) or (len(self._widths) > 1 and self.empty.separator):
                raise self._ragged(position, cells, self._advice_on_long(cells))
        return cells[:width] + [""] * (width - len(cells))

    def _advice_on_long(self, cells: list[str]) -> str:
        if not self.empty.separator:
            return "; name each column"
        advice = f"; put values that hold {self.empty.separator!r} in quotes"
        is_first = self._widths == {len(self.empty.names) + 1} == {len(cells)}
        return advice + ", or pass --row-names if each row starts with its name" * is_first

    def _ragged(self, position: int, cells: list[str], advice: str) -> InputError:
        width = len(self.empty.names)
        expected = f"the header has {width}"
        if len(cells) == width:
            expected = f"the rows above have {max(self._widths)}"
        return InputError(
            f"{self._place(position)}: {counted(len(cells), 'field')}, but {expected}{advice}"
        )

    def _place(self, position: int) -> str:
        return f"{self.empty.source}, {self.empty.unit} {position}"

    def _batch(self, pieces: list[pl.Series], positions: list[int]) -> Table:
        flat, width = pl.concat(pieces, rechunk=True), len(self.empty.names)
        frame = pl.DataFrame({str(j): flat.gather_every(width, j) for j in range(width)})
        return replace(self.empty, frame=frame, positions=np.array(positions, np.int64), notes=())

    def _closing_notes(self) -> list[str]:
        unit = self.empty.unit
        gaps, short = counted(self._gaps, f"empty {unit}"), counted(self._short, "short row")
        first = self._first_short and self._first_short.position
        notes = [
            (self._blank, f"Skipped {counted(self._blank, 'blank row')}."),
            (self._headers, f"Skipped {counted(self._headers, 'repeat')} of the header."),
            (self._gaps, f"Read {gaps} between values as missing."),
            (self._short, f"Filled {short} with empty cells, first in {unit} {first}."),
        ]
        return [*self.empty.notes, *self._notes, *(note for count, note in notes if count)]


def _is_double_spaced(chunk: list[Cells]) -> bool:
    """Python's csv module on Windows often writes an empty line after every row."""
    return len(chunk) >= 6 and all(bool(cells) == k % 2 for k, (_, cells) in enumerate(chunk))
