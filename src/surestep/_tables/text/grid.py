"""The rows below a header, as batches of cells. Delimited files and sheets both come this way."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from surestep._core import InputError, Message, Option, counted, quoted
from surestep._tables.cells import Cells, stripped
from surestep._tables.part import Batch, Piece, Want
from surestep._tables.text.header import Row, filled
from surestep._tables.text.margins import Layout
from surestep._tables.text.totals import LABEL, Totals

Encode = Callable[[Sequence[Any], Want], Cells]

_FOOTER_ROWS = 50


class Grid:
    def __init__(self, layout: Layout, wants: Sequence[Want]) -> None:
        self.layout, self.totals, self.pieces = layout, Totals(layout, wants), list[Piece]()
        self.wants = list(dict.fromkeys([*wants, *self.totals.witnesses]))
        self._names, self._width = layout.outline.names, len(layout.outline.names)
        self._notes, self._counts, self._widths = list(layout.notes), Counter[str](), set[int]()
        self._first_short: Row | None = None

    def add(self, rows: list[Row], encode: Encode) -> None:
        self._store([row for row in rows if self._is_data(row.cells)], encode)

    def finish(self, rows: list[Row], encode: Encode, may_be_cut: bool = False) -> list[Piece]:
        """Add the last rows, with any remarks below them, and return all that are data."""
        rows = self._without_footer([row for row in rows if self._is_data(row.cells)])
        self._store(rows, encode)
        if may_be_cut and (short := self._first_short) and [short] == rows[-1:]:
            advice = "; the file seems cut off, and if it is whole, end it with a line break"
            raise self._ragged(short, advice)
        count, unit, pieces = self._counts, self.layout.unit, self.pieces
        first = f"first in {unit} {self._first_short and self._first_short.line}"
        wordings = {
            "blank": f"Skipped {counted(count['blank'], 'blank row')}.",
            "header": f"Skipped {counted(count['header'], 'repeat')} of the header.",
            "gap": f"Read {counted(count['gap'], f'empty {unit}')} between values as missing.",
            "short": f"Filled {counted(count['short'], 'short row')} with empty cells, {first}.",
        }
        notes = [note for what, note in wordings.items() if count[what]]
        if pieces and self.layout.context.reading.doubtful_rows != "keep":
            pieces, more = self.totals.without(pieces, rows[-1].spelled().cells if rows else [])
            notes += more
        self.layout.outline.notes = self._notes + notes
        return pieces

    def _store(self, rows: list[Row], encode: Encode) -> None:
        context = self.layout.context
        if {self._width} == {len(cells) for _, cells in rows} >= self._widths:
            self._widths.add(self._width)
        else:
            rows = [self._fitted(row) for row in rows]
        for some in context.slices(len(rows), len(self.wants)):
            lines, written = zip(*rows[some], strict=True)
            columns = list(zip(*written, strict=True))
            for cells in (columns[j] for j in self.totals.label_columns):
                if words := {c for c in set(cells) if isinstance(c, str) and LABEL.search(c)}:
                    self.totals.suspect({lines[k]: c for k, c in enumerate(cells) if c in words})
            by_want = {want: encode(columns[want.position], want) for want in self.wants}
            self.pieces.append(context.keep(Batch(by_want, np.array(lines))))

    def _is_data(self, cells: list[Any]) -> bool:
        first = stripped(str(cells[0])) if cells else ""
        if not first and not filled(cells):
            is_gap = self._width == 1 and cells in ([], [""])  # Of the only column.
            self._counts["blank"] += not is_gap
            return is_gap
        if self._width > 1 and first.strip('\ufeff"') == self._names[0]:
            is_header = Row(0, cells[1 : self._width]).spelled().cells == self._names[1:]
            self._counts["header"] += is_header
            return not is_header
        return True

    def _without_footer(self, rows: list[Row]) -> list[Row]:
        end, layout, remarks = len(rows), self.layout, list[list[str]]()
        written = (k for k in reversed(range(end)) if filled(rows[k].cells))
        for k, above in pairwise(islice(written, _FOOTER_ROWS)):
            line, cells = rows[k].spelled()
            breaks = "".join(map(str, rows[above].cells)).count("\n") * (layout.unit == "line")
            verdict = layout.opens_footer(cells, line > rows[above].line + 1 + breaks)
            if layout.skips(verdict, line, "this could be data or a remark"):
                end, remarks = k, [row.spelled().cells for row in rows[k:] if filled(row.cells)]
            elif not layout.continues_footer(cells):
                break
        if remarks:
            lines, text = counted(len(remarks), layout.unit), next(filter(None, remarks[0]))
            self._notes.append(f"Skipped {lines} below the table, from {quoted(text)}.")
        while end and not rows[end - 1].cells:
            end, self._counts["blank"] = end - 1, self._counts["blank"] + 1
        return rows[:end]

    def _fitted(self, row: Row) -> Row:
        """A short row has left off empty cells. A row that alone is longer has slipped."""
        width, cells, separator = self._width, row.cells, self.layout.separator
        if not cells:
            self._counts["gap"] += 1
        elif len(cells) < width:
            if separator == " ":
                raise self._ragged(row, "; write NA for a gap")
            self._counts["short"] += 1
            self._first_short = self._first_short or row
        else:
            self._widths.add(len(cells))
            if filled(cells[width:]) or len(self._widths) > 1:
                advice = f"; put values that hold {separator!r} in quotes"
                if self._widths == {width + 1}:
                    option = Option("row_names", True)
                    advice = Message(advice, ", or pass ", option, " if rows start with a name")
                raise self._ragged(row, advice)
        return Row(row.line, cells[:width] + [""] * (width - len(cells)))

    def _ragged(self, row: Row, advice: str) -> InputError:
        expected = f"the header has {self._width}"
        if len(row.cells) == self._width:
            expected = f"the rows above have {max(self._widths)}"
        fields = counted(len(row.cells), "field")
        return InputError(f"{self.layout.place} {row.line}: {fields}, but {expected}", advice)
