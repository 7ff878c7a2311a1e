"""A table on disk, a batch at a time. Its last row can settle how to read its first, and yet a
file of any length takes little memory."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from surestep._columns.cells import Rule, repeats
from surestep._columns.table import Column, Table
from surestep._columns.totals import Positions, find_totals
from surestep._core.files import scratch_file


class _Span(NamedTuple):
    start: int
    size: int


@dataclass
class Spool:
    file: IO[bytes]
    empty: Table
    """The table without its rows."""
    spans: list[list[_Span]] = field(default_factory=list)
    """Where each batch has its columns, and then its positions."""
    skipped: Positions = field(default_factory=lambda: np.empty(0, np.int64))
    surveys: dict[tuple[int, Rule], Counter[str]] = field(default_factory=dict)

    def add(self, batch: Table) -> None:
        columns = [*map(_compact, batch.frame), pl.Series("positions", batch.positions)]
        self.spans.append([self._write(cells) for cells in columns])
        self.empty = self.empty.noting(batch.notes)

    def batches(self) -> Iterator[Table]:
        return self._tables(range(len(self.empty.names)))

    def parts(self, index: int) -> Iterator[Column]:
        return (Column(table, 0) for table in self._tables([index], are_parts=True))

    def _tables(self, indices: Iterable[int], are_parts: bool = False) -> Iterator[Table]:
        names, whole = [self.empty.names[j] for j in indices], None if are_parts else self
        for spans in self.spans:
            frame = pl.DataFrame([self._read(spans[j]) for j in indices])
            positions = self._read(spans[-1]).to_numpy()
            table = replace(self.empty, names=names, frame=frame, positions=positions, whole=whole)
            kept = ~np.isin(positions, self.skipped)
            if kept.any():
                yield table if kept.all() else table.take(kept)

    def _write(self, cells: pl.Series) -> _Span:
        content = cells.to_frame().write_ipc_stream(None, compression="lz4").getvalue()
        return _Span(self.file.seek(0, io.SEEK_END), self.file.write(content))

    def _read(self, span: _Span) -> pl.Series:
        self.file.seek(span.start)
        return pl.read_ipc_stream(self.file.read(span.size)).to_series()


def _compact(cells: pl.Series) -> pl.Series:
    """An Enum has a dictionary of its own, where Categoricals would grow one for the whole file."""
    is_worth_it = cells.dtype == pl.String and repeats(cells)
    return cells.cast(pl.Enum(cells.drop_nulls().unique())) if is_worth_it else cells


@contextmanager
def spooled(batches: Iterator[Table]) -> Iterator[Iterator[Table]]:
    """The batches without the rows that are totals. Each has the notes of the whole table."""
    first = next(batches)
    with scratch_file() as file:
        spool = Spool(file, replace(first, frame=pl.DataFrame(), notes=()))
        for batch in chain([first], batches):
            spool.add(batch)
        skipped, notes = find_totals(replace(batch, whole=spool))
        del first, batch
        if len(skipped):
            spool = replace(spool, skipped=skipped, surveys={})
        spool.empty = spool.empty.noting(notes)
        yield spool.batches()
