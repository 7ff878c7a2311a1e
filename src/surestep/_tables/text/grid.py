"""The rows below a header, as batches of cells. Delimited files and sheets both come this way."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from surestep._core import Array, Floats, InputError, Option, counted, quoted
from surestep._tables.cells import Cells
from surestep._tables.part import Batch, Context, Outline, Piece, Want
from surestep._tables.text import numbers, totals
from surestep._tables.text.header import Header, Row, filled, stripped
from surestep._tables.text.kinds import tags_of
from surestep._tables.text.margins import Pattern, Verdict, is_skipped

_FOOTER_ROWS = 50
_WITNESSES = 4
"""Besides those wanted, how many columns of labels and of numbers are read to find totals."""
_MOST_ROWS_OF_TOTALS = 20_000


class Grid:
    def __init__(
        self, name: str, separator: str | None, header: Header, top: list[Row], context: Context
    ) -> None:
        self._context, self._width = context, len(header.names)
        self._unit = "line" if separator else "row"
        self._place = f"{name}, {self._unit}"
        self._header = header.names if header.is_written and self._width > 1 else None
        self._opening, self.start = list(header.notes), header.line
        top = [row for row in top if row.line > header.line]
        self._pattern = pattern = Pattern(top[1:] or top, self._width, context.markers)
        verdict = header.is_written and bool(top) and pattern.holds_units(top[0].cells)
        if top and self._skips("this could be data or a row of units", verdict, top[0].line):
            self._opening.append(f"Skipped {self._unit} {top[0].line}: a row of units.")
            self.start = top[0].line
        columns = (Counter(t for cell in cells for t in tags_of(cell)) for cells in pattern.columns)
        self.outline = Outline(
            *(name, f"separated by {separator!r}" if separator else "a workbook", header.names),
            notes=self._opening,
            separator=separator,
            has_header=header.is_written,
            marks=numbers.marks_proved(columns) if separator else frozenset(),
        )
        words = [j for j in range(self._width) if j not in pattern.numeric]
        self.label_columns = sorted({0, *words[:_WITNESSES]})

    @contextmanager
    def collecting(self, wants: Sequence[Want]) -> Iterator[list[Piece]]:
        """Rows are added inside the block. After it, the list holds all but the totals."""
        numeric = [w for w in wants if w.position in self._pattern.numeric and w.role != "text"]
        self._witnesses = {j: Want(j, "numbers") for j in self._pattern.numeric[:_WITNESSES]}
        self._witnesses |= {want.position: want for want in numeric}
        self.wants = list(dict.fromkeys([*wants, *self._witnesses.values()]))
        self._pieces, self._labels = list[Piece](), dict[int, str]()
        self._counts, self._widths = Counter[str](), set[int]()
        self._first_short: Row | None = None
        self._last = Row(0, [])
        self.outline.notes = notes = list(self._opening)
        yield self._pieces
        count, unit = self._counts, self._unit
        short = f"first in {unit} {self._first_short and self._first_short.line}"
        wordings = {
            "blank": f"Skipped {counted(count['blank'], 'blank row')}.",
            "header": f"Skipped {counted(count['header'], 'repeat')} of the header.",
            "gap": f"Read {counted(count['gap'], f'empty {unit}')} between values as missing.",
            "short": f"Filled {counted(count['short'], 'short row')} with empty cells, {short}.",
        }
        notes += [note for what, note in wordings.items() if count[what]]
        if self._pieces and self._context.reading.doubtful_rows != "keep":
            self._drop_totals()

    def add_rows(
        self,
        rows: list[Row],
        is_last: bool,
        encode: Callable[[Sequence[Any], Want], Cells],
        may_be_cut: bool = False,
    ) -> None:
        """The last rows must come together with any remarks below them."""
        rows = [row for row in rows if self._is_data(row.cells)]
        if is_last and (rows := self._without_footer(rows)):
            self._last = rows[-1].spelled()
        if {self._width} == {len(cells) for _, cells in rows} >= self._widths:
            self._widths.add(self._width)
        else:
            rows = [self._fitted(row) for row in rows]
        if may_be_cut and self._first_short and self._first_short.line == self._last.line:
            advice = "; the file seems cut off, and if it is whole, end it with a line break"
            raise self._ragged(self._first_short, advice)
        for some in self._context.slices(len(rows), len(self.wants)):
            lines, written = zip(*rows[some], strict=True)
            columns, labels = list(zip(*written, strict=True)), {}
            for cells in (columns[j] for j in self.label_columns):
                words = {c for c in set(cells) if isinstance(c, str) and totals.LABEL.search(c)}
                labels |= (
                    {k: c for k, c in zip(lines, cells, strict=True) if c in words} if words else {}
                )
            cells_by_want = {want: encode(columns[want.position], want) for want in self.wants}
            self.add(Batch(cells_by_want, np.array(lines)), labels)

    def add(self, batch: Batch, labels: Mapping[int, str]) -> None:
        """`labels` has the lines with a word such as Total. Of very many, the last are kept."""
        self._pieces.append(self._context.keep(batch))
        if labels:
            self._labels = dict(sorted({**self._labels, **labels}.items())[-_MOST_ROWS_OF_TOTALS:])

    def _is_data(self, cells: list[Any]) -> bool:
        first = stripped(str(cells[0])) if cells else ""
        if not first and not filled(cells):
            is_gap = self._width == 1 and cells in ([], [""])  # Of the only column.
            self._counts["blank"] += not is_gap
            return is_gap
        if self._header and first.strip('\ufeff"') == self._header[0]:
            is_header = Row(0, cells[1 : self._width]).spelled().cells == self._header[1:]
            self._counts["header"] += is_header
            return not is_header
        return True

    def _without_footer(self, rows: list[Row]) -> list[Row]:
        end = len(rows)
        written = list(
            islice((k for k in reversed(range(end)) if filled(rows[k].cells)), _FOOTER_ROWS)
        )
        for k, above in pairwise(written):
            line, cells = rows[k].spelled()
            breaks = "".join(map(str, rows[above].cells)).count("\n") * (self._unit == "line")
            verdict = self._pattern.opens_footer(cells, line > rows[above].line + 1 + breaks)
            if self._skips("this could be data or a remark", verdict, line):
                end = k
            elif not self._pattern.continues_footer(cells):
                break
        if remarks := [rows[k].spelled().cells for k in written[::-1] if k >= end]:
            lines, text = counted(len(remarks), self._unit), next(filter(None, remarks[0]))
            self.outline.notes.append(f"Skipped {lines} below the table, from {quoted(text)}.")
        while end and not (
            rows[end - 1].cells if self._unit == "line" else filled(rows[end - 1].cells)
        ):
            end, self._counts["blank"] = end - 1, self._counts["blank"] + 1
        return rows[:end]

    def _fitted(self, row: Row) -> Row:
        """A short row has left off empty cells. A row that alone is longer has slipped."""
        width, cells, separator = self._width, row.cells, self.outline.separator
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
                advice: list[str | Option] = [f"; put values that hold {separator!r} in quotes"]
                if self._widths == {width + 1}:
                    advice += (
                        ", or pass ",
                        Option("row_names", True),
                        " if each row starts with its name",
                    )
                raise self._ragged(row, *advice)
        return Row(row.line, cells[:width] + [""] * (width - len(cells)))

    def _ragged(self, row: Row, *advice: str | Option) -> InputError:
        expected = f"the header has {self._width}"
        if len(row.cells) == self._width:
            expected = f"the rows above have {max(self._widths)}"
        fields = counted(len(row.cells), "field")
        return InputError(f"{self._place} {row.line}: {fields}, but {expected}", *advice)

    def _skips(self, doubt: str, verdict: Verdict, line: int) -> bool:
        return is_skipped(verdict, f"{self._place} {line}", doubt, self._context.reading)

    def _drop_totals(self) -> None:
        pieces, labels, notes = self._pieces, self._labels, self.outline.notes
        lines, values = self._numbers(pieces[-1])
        peaks = np.fmax.reduce(np.abs(values[:-1]), initial=-1)
        if not labels and not (np.abs(values[-1]) > peaks).any():
            return  # This spares most files a pass.
        found = totals.find_totals(
            map(self._numbers, pieces),
            labels,
            (pieces[0].make().lines[0], last := int(lines[-1])),
            self._pattern.is_stranger(self._last.cells),
            partial(self._skips, "this may be a total or another summary of the rows above"),
        )
        if last in labels and last not in found and list(labels.values()).count(labels[last]) == 1:
            notes.append(
                f"Kept {self._unit} {last}, {quoted(labels[last])}, as data: it is no sum."
            )
        if found:
            more = f" and {counted(len(found) - 1, 'more such row')}" if len(found) > 1 else ""
            notes.append(f"Skipped {self._unit} {found[0]}{more}: a total of other rows.")
            for k, piece in enumerate(pieces):
                if not (is_kept := ~np.isin((batch := piece.make()).lines, found)).all():
                    pieces[k] = self._context.keep(batch.take(is_kept))

    def _numbers(self, piece: Piece) -> tuple[Array, Floats]:
        batch, marks = piece.make(), self.outline.marks
        mark = self._context.reading.decimal or ("comma" if marks == {"comma"} else "point")
        values = np.full((piece.size, len(self._witnesses)), np.nan, order="F")
        for column, want in zip(values.T, self._witnesses.values(), strict=True):
            kind, cells, levels, _ = batch.columns[want]
            if levels is not None:
                texts = (stripped(str(cell)) for cell in levels)
                column[:] = np.array([*(numbers.value_of(text, mark) for text in texts), np.nan])[
                    cells
                ]
            elif kind == "number":
                column[:] = cells
        return batch.lines, values
