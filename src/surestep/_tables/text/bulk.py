"""The quick way through a large delimited file, by PyArrow. It changes no result: what it cannot
be sure of, it leaves to the rules for single rows and cells."""

import csv
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from surestep._tables.cells import LABELS, Cells
from surestep._tables.part import Batch, Want
from surestep._tables.text import dates, totals
from surestep._tables.text.grid import Grid
from surestep._tables.text.numbers import MISSING
from surestep._tables.typed.arrow import from_arrow

_GLANCE = 200


class Reader:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._context, self._mark = grid, grid.layout.context, grid.layout.likely_mark
        self._names, self._separator = grid.layout.outline.names, grid.layout.separator
        self._decimals: set[int] = set()
        """The columns that have proved to have that mark. They are parsed straight to floats."""

    def add(self, block: bytes, line: int) -> int:
        """Add the block's rows if each of its lines is one, and return how many that was."""
        grid, table = self._grid, self._table(block)
        if table is None or self._has_odd_rows(block, table.column("0")):
            return 0
        for rows in self._context.slices(len(table), len(grid.wants)):
            some, lines = table[rows], np.arange(line + rows.start, line + rows.stop)
            columns = {want: self.encode(some[str(want.position)], want) for want in grid.wants}
            plain = {want.position for want, cells in columns.items() if cells.spelling}
            for cells in (some[str(j)] for j in grid.totals.label_columns if j not in plain):
                distinct = pc.unique(cells)
                near = distinct.filter(pc.match_substring_regex(distinct, totals.WORDS))
                for word in filter(totals.LABEL.search, near.to_pylist()):
                    found = lines[pc.equal(cells, word).to_numpy()]
                    grid.totals.suspect(dict.fromkeys(found.tolist(), word))
            grid.pieces.append(self._context.keep(Batch(columns, lines)))
        others = {want.position for want, cells in columns.items() if cells.spelling != self._mark}
        self._decimals = plain - others
        return len(table)

    def _table(self, block: bytes) -> Any:
        grid, separator, has_quotes = self._grid, self._separator, b'"' in block
        names = list(map(str, range(len(self._names))))
        has_padded_quotes = has_quotes and f'{separator} "'.encode() in block
        if separator == " " or len(names) == 1 or has_padded_quotes:
            return None
        positions = {*grid.totals.label_columns, *(want.position for want in grid.wants)}
        types = {str(j): pa.float64() if j in self._decimals else pa.string() for j in positions}
        try:
            last = block[block.rfind(b"\n", 0, -1) + 1 :].decode()
            next(csv.reader([last], delimiter=separator, strict=True))  # Is a quote left open?
            table = pa.csv.read_csv(
                pa.py_buffer(block),
                pa.csv.ReadOptions(use_threads=self._context.run.threads > 1, column_names=names),
                pa.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
                pa.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=list(MISSING),
                    decimal_point="," if self._mark == "comma" else ".",
                    include_columns=list(types),
                ),
            )
        except (pa.ArrowInvalid, csv.Error):
            was_typed, self._decimals = bool(self._decimals), set()
            return self._table(block) if was_typed else None
        count = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        return table if len(table) == count else None

    def _has_odd_rows(self, block: bytes, first: Any) -> bool:
        """Whether any row is blank, or is the header again."""
        padding, is_blank = ' \t\r\0\ufeff"', first.is_null()
        if first.type == pa.string():
            first, name = pc.utf8_trim(first, padding), self._names[0]
            if name and pc.any(pc.equal(first, name)).as_py():
                return True
            is_blank = pc.equal(first, "")
        suspects = pc.indices_nonzero(is_blank).to_pylist()
        lines = block.split(b"\n") if suspects else []
        header, padding = self._names[1], padding + self._separator
        starts = (lines[k].decode().strip(padding) for k in suspects)
        return any(not start or (header and start.startswith(header)) for start in starts)

    def encode(self, cells: Any, want: Want) -> Cells:
        """Plain numbers and timestamps as values, with their kind of spelling; other text as is."""
        cells = pa.array(cells, pa.string()) if isinstance(cells, tuple) else cells
        if cells.type == pa.float64():
            return Cells("number", cells.to_numpy(), spelling=self._mark)
        if want.role not in LABELS and not want.is_spelled:
            for read in (_whole, _decimals, _stamps):
                with suppress(pa.ArrowInvalid):
                    read(_present(cells[:_GLANCE]))
                    if plain := read(_present(cells)):
                        return plain
        return from_arrow(cells, "labels")._replace(kind="text")


def _present(cells: Any) -> Any:
    is_missing = pc.is_in(cells, pa.array(MISSING))
    return pc.if_else(is_missing, None, cells) if pc.any(is_missing).as_py() else cells


def _whole(cells: Any) -> Cells | None:
    values = cells.cast(pa.int64()).to_numpy(zero_copy_only=False)
    is_padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    return None if pc.any(is_padded).as_py() else Cells("number", values, spelling="whole")


def _decimals(cells: Any) -> Cells | None:
    def matches(pattern: str, some: Any = cells) -> Any:
        return pc.match_substring_regex(some, pattern)

    has_commas = pc.any(pc.match_substring(cells[:_GLANCE], ",")).as_py()
    mark, spelling = (",", "comma") if has_commas else ("[.]", "point")
    pointed = cells
    if has_commas:
        pointed = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    values = pointed.cast(pa.float64()).to_numpy(zero_copy_only=False)
    proof = rf"{mark}(?:\d\d?|\d{{4,}})$|^-?0{mark}"
    if any(pc.any(matches(proof, some)).as_py() for some in (cells[:_GLANCE], cells)):
        return Cells("number", values, spelling=spelling)
    is_either = pc.all(matches(r"^-?\d\d?\d?\.\d{3}$")).as_py()
    return Cells("number", values, spelling="either") if is_either else None


def _stamps(cells: Any) -> Cells:
    has_zone = pc.any(pc.match_substring_regex(cells[:_GLANCE], r"Z$|:\d\d[-+]")).as_py()
    moments = cells.cast(pa.timestamp("us", "UTC" if has_zone else None))
    is_zoned = has_zone and pc.any(pc.match_substring_regex(cells, dates.OFFSET)).as_py()
    return from_arrow(moments, "any")._replace(spelling="zoned" if is_zoned else "stamp")
