"""The quick way through a large delimited file. It changes no result: what it cannot be sure of,
it leaves to the rules for single rows and cells."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from surestep._tables.cells import LABELS, Cells, encoded, from_strings
from surestep._tables.columns import GAP
from surestep._tables.part import Batch, Context, Want
from surestep._tables.text import totals
from surestep._tables.text.grid import Grid
from surestep._tables.text.numbers import MISSING

_GLANCE = 200
_has_dead_threads = False


def _note_fork() -> None:
    """A forked process would wait for ever on the threads of its parent's Polars."""
    global _has_dead_threads
    _has_dead_threads = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class Reader:
    def __init__(self, grid: Grid, context: Context) -> None:
        self._grid, self._context, self._separator = grid, context, grid.outline.separator or ""
        self._decimals: set[int] = set()
        """The columns that have proved to hold decimal points. Polars parses those itself."""

    def add(self, block: bytes, line: int) -> int:
        """Add the block's rows if each line is one, and return how many that was."""
        count = 0 if _has_dead_threads or self._separator == " " else self._count_rows(block)
        if not count or (frame := self._frame(block)) is None or len(frame) != count:
            return 0
        grid, first = self._grid, frame.to_series(0)
        is_odd = first.is_null()
        if not first.dtype.is_float():
            is_odd |= first.str.strip_chars(' \t\0\ufeff"').is_in(["", grid.outline.names[0]])
        if is_odd.any():  # Such a row may be blank, or the header again.
            lines, blank = block.split(b"\n"), b' \t\r\0"' + self._separator.encode()
            suspects = zip(is_odd.arg_true(), first.filter(is_odd), strict=True)
            if any((cell or "").strip() or not lines[k].strip(blank) for k, cell in suspects):
                return 0
        for rows in self._context.slices(count, len(grid.wants)):
            some, numbers, labels = frame[rows], np.arange(rows.start, rows.stop) + line, {}
            for cells in (some[str(j)] for j in grid.label_columns if j not in self._decimals):
                if (found := cells.str.contains(totals.LABEL).arg_true()).len():
                    labels |= dict(zip(numbers[found].tolist(), cells[found], strict=True))
            columns = {want: _cells(some[str(want.position)], want) for want in grid.wants}
            grid.add(Batch(columns, numbers), labels)
        self._decimals = {want.position for want in columns}
        self._decimals -= {w.position for w, cells in columns.items() if cells.spelling != "point"}
        return count

    def encode(self, cells: Sequence[str], want: Want) -> Cells:
        if _has_dead_threads:
            return encoded("text", cells)
        import polars as pl

        return _cells(pl.Series(cells, dtype=pl.String), want)

    def _count_rows(self, block: bytes) -> int:
        """Polars would pad a short row and cut a long one, so check that there is none."""
        separator, width = self._separator.encode(), len(self._grid.outline.names)
        skeleton = block.translate(None, bytes(set(range(256)) - set(b'"\n' + separator)))
        count = skeleton.count(b"\n")
        if b'"' in skeleton:
            if separator + b' "' in block:
                return 0
            skeleton = b"".join(skeleton.replace(b'""', b"").split(b'"')[::2])
        return count if width > 1 and skeleton == (separator * (width - 1) + b"\n") * count else 0

    def _frame(self, block: bytes) -> Any:
        import polars as pl

        grid = self._grid
        positions = sorted({*grid.label_columns, *(want.position for want in grid.wants)})
        types = [
            pl.Float64 if j in self._decimals else pl.String for j in range(len(grid.outline.names))
        ]
        try:
            return pl.read_csv(
                block,
                has_header=False,
                separator=self._separator,
                schema={str(j): dtype for j, dtype in enumerate(types)},
                columns=positions,
                null_values={str(j): "NA" for j in self._decimals} or None,
            )
        except pl.exceptions.PolarsError:
            if not self._decimals:
                return None
            self._decimals = set()
            return self._frame(block)


def _cells(cells: Any, want: Want) -> Cells:
    """Plain numbers and timestamps as values, with how they were spelled; other text as it is."""
    import polars as pl

    if cells.dtype.is_float():
        return Cells("number", cells.to_numpy(), spelling="point")
    if want.role not in LABELS and not want.is_spelled and (plain := _plain(cells)):
        return plain
    distinct = cells.drop_nulls().unique(maintain_order=True)
    codes = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(GAP)
    return from_strings("text", codes.to_numpy(), distinct.to_list())


def _plain(cells: Any) -> Cells | None:
    import polars as pl

    def whole(cells: Any) -> Any:
        values = cells.cast(pl.Int64, strict=False)
        is_padded = cells.str.starts_with("0") & (cells.str.len_bytes() > 1)
        return values.clear() if is_padded.any() else values.shrink_dtype()

    readings = {
        "whole": whole,
        "point": lambda cells: cells.cast(pl.Float64, strict=False),
        "comma": lambda cells: (
            cells.str.replace(".", "_", literal=True)
            .str.replace(",", ".", literal=True)
            .cast(pl.Float64, strict=False)
        ),
        "stamp": lambda cells: (
            cells.str.replace("T", " ", literal=True)
            .str.strip_suffix("Z")
            .str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
            .dt.epoch("us")
        ),
    }
    glance = cells.drop_nulls().head(_GLANCE)
    glance = glance.filter(~glance.is_in(list(MISSING)))
    spelling = next(
        (s for s, read in readings.items() if 0 < len(glance) == read(glance).count()), None
    )
    if spelling is None:
        return None
    values = readings[spelling](cells)
    if (
        len(values) < len(cells)
        or not cells.filter(values.is_null()).drop_nulls().is_in(list(MISSING)).all()
    ):
        return None
    if spelling == "stamp":
        is_sure = cells.str.contains(r"^\d{4}-").sum() == values.count()
        return Cells("date", values.to_numpy() / 86_400e6, spelling=spelling) if is_sure else None
    if spelling != "whole":
        mark = "[.]" if spelling == "point" else ","
        proof = rf"{mark}(?:\d\d?|\d{{4,}})$|^-?0{mark}"
        if not (glance.str.contains(proof).any() or cells.str.contains(proof).any()):
            is_either = cells.str.contains(r"^-?\d\d?\d?\.\d{3}$").sum() == values.count()
            if not is_either:
                return None
            spelling = "either"
    return Cells("number", values.to_numpy(), spelling=spelling)
