"""CSV and its relatives.

The standard library defines what the rows are, since it alone says which line each came from and
how many fields it had. PyArrow takes over the long stretches in which every line is a whole row.
"""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress

from surestep._core import InputError, Option
from surestep._tables.cells import encoded
from surestep._tables.local import LocalFile
from surestep._tables.part import Context, Declared, Part, Piece, Want
from surestep._tables.text.grid import Grid
from surestep._tables.text.header import Header, Row, best_header, filled, find_header, is_numeral
from surestep._tables.text.lines import blocks, split
from surestep._tables.text.margins import Layout

SEPARATORS = ",;\t|"

_SMALL_FILE = 1 << 18  # Below this many bytes, importing PyArrow takes longer than it saves.
_LARGEST_BLOCK = 1 << 25
_FOOT = 1 << 13


class Delimited(Part):
    unit = "line"

    def __init__(self, file: LocalFile, head: list[str], context: Context) -> None:
        self._file, self._context, reading = file, context, context.reading
        sought = context.sought if reading.header and not reading.names else ()
        self._separator, top = _split(file.name, head, sought)
        header = find_header(f"{file.name}, line", top, context)
        if header.is_written:
            if reading.row_names or _has_row_names(header, top, head, self._separator):
                note = "The header is one name short, so the first column holds the rows' names."
                header = header._replace(names=["", *header.names], notes=(*header.notes, note))
            # A quoted name may span lines.
            header = header._replace(line=header.line + "".join(header.names).count("\n"))
        self._layout = Layout(file.name, self._separator, header, top, context)
        self.outline, self._line_bytes = self._layout.outline, sum(map(len, head)) // len(head) + 1

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        grid, line, rest, reader = Grid(self._layout, wants), self._layout.start + 1, b"", None
        body = self._body(self._line_bytes * self._context.rows_per_batch(len(grid.wants)))
        block = next(body)
        for following in body:
            from surestep._tables.text import bulk

            reader, block, rest = reader or bulk.Reader(grid), rest + block, b""
            if not (count := reader.add(block, line)):
                rows, count, rest = self._rows(split(block), line, is_last=False)
                grid.add(rows, reader.encode)
            line, block = line + count, following
        rows, _, _ = self._rows(split(rest + block), line, is_last=True)
        may_be_cut = not block.endswith(b"\n")
        return {}, grid.finish(rows, lambda cells, _: encoded("text", cells), may_be_cut)

    def _body(self, batch: int) -> Iterator[bytes]:
        """The lines below the header in blocks. The last holds the foot, or all of a small file."""
        size = min(batch * 9 // 10, _LARGEST_BLOCK, self._context.run.memory // 32)
        held, above, blank = b"", self._layout.start, b" \t\r\n" + self._separator.encode()
        for block in blocks(self._file, self._context.reading.encoding, max(size, _SMALL_FILE)):
            if above:
                *skipped, block = block.split(b"\n", above)
                above -= len(skipped)
                if above:
                    continue
            if len(held) >= _SMALL_FILE and len(block[: 2 * _FOOT].strip(blank)) > _FOOT:
                yield held
                held = b""
            held += block
        cut = held.rfind(b"\n", 0, max(len(held.rstrip(blank)) - _FOOT, 0)) + 1
        yield from (held[:cut], held[cut:]) if cut and len(held) >= _SMALL_FILE else (held,)

    def _rows(self, lines: list[str], start: int, is_last: bool) -> tuple[list[Row], int, bytes]:
        """The whole rows, the number of their lines, and what is left of a row that goes on."""
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        rows, done = [], 0
        try:
            for cells in reader:
                rows.append(Row(start + done, cells))
                if reader.line_num > done + 1:
                    self._check_quotes(lines[done : reader.line_num], start + done)
                done = reader.line_num
        except csv.Error as error:
            if is_last or reader.line_num < len(lines):
                cause = "a quote is misplaced or never closed, or a cell is too long"
                place = f"{self._file.name}, line {start + done}"
                raise InputError(f"{place}: {cause} ({error})") from error
        return rows, done, "".join(lines[done:]).encode()

    def _check_quotes(self, lines: list[str], start: int) -> None:
        """Two stray quotes, such as ditto marks, would make one cell of the rows between them."""
        counts = {line.count(self._separator) + 1 for line in lines}
        is_meant = self._context.reading.doubtful_rows == "keep"
        if counts == {len(self.outline.names)} != {1} and not is_meant:
            raise InputError(
                f"{self._file.name}, line {start}: a quote joins {len(lines):,} lines that each "
                "look like a row; remove it, or if they are one row pass ",
                Option("doubtful_rows", "keep"),
            )


def _split(name: str, head: list[str], sought: Sequence[str]) -> tuple[str, list[Row]]:
    """The separator that finds the most of the header, and the first rows under it."""
    splits = {each: rows for each in SEPARATORS + " " if (rows := _first_rows(head, each))}
    if not splits.keys() - {" "}:
        raise InputError(f"{name} has no header" if filled(head) else f"{name} is empty")
    candidates = {separator: best_header(rows, sought) for separator, rows in splits.items()}
    by_spaces = candidates.pop(" ", None)
    separator = max(candidates, key=lambda each: candidates[each][:3])
    if by_spaces and by_spaces.splits and not candidates[separator].splits:
        # Names and values hold spaces too, so these separate only where nothing else can.
        cells = (cell for row in splits[" "][by_spaces.row :] for cell in row.cells if cell)
        if (by_spaces.found or all(map(is_numeral, cells))) and not candidates[separator].found:
            separator = " "
    return separator, splits[separator]


def _first_rows(head: list[str], separator: str) -> list[Row]:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows, done = [], 0
    with suppress(csv.Error):  # Under the wrong separator a wide line is one over-long field.
        for cells in reader:
            if filled(cells):
                rows.append(Row(done + 1, cells).spelled())
            done = reader.line_num
    return rows


def _has_row_names(header: Header, top: list[Row], head: list[str], separator: str) -> bool:
    """R's `write.table` starts each row with a name of its own, and the header with none."""
    rows = [row for row in top if row.line > header.line]
    rows = [row for row in rows if len(row.cells) > 1 or row is rows[0]]  # Not a remark below.
    names = {row.cells[0] for row in rows}
    if {len(row.cells) for row in rows} != {len(header.names) + 1} or len(names) < len(rows):
        return False
    are_quoted = all(head[row.line - 1].startswith('"') for row in rows)
    # With commas, a decimal comma in each row would look the same but for the quotes.
    return any(row.cells[-1] for row in rows) and (separator != "," or are_quoted)
