"""One way in for every kind of table. The content tells the format, since names often do not."""

import codecs
import io
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from surestep._columns.cells import repeats
from surestep._columns.dialect import Dialect
from surestep._columns.sparse_rows import Data, SparseRows
from surestep._columns.totals import find_totals
from surestep._core import InputError, quoted
from surestep._io.columnar import is_json_lines, scan_columnar, scan_json_lines
from surestep._io.delimited import scan_delimited
from surestep._core.files import name_of, open_input, seekable
from surestep._io.frames import table_in_memory
from surestep._io.grid import CELLS_PER_BATCH
from surestep._io.header import HEADER_SEARCH_LINES
from surestep._io.libsvm import is_libsvm, read_libsvm, says_nothing
from surestep._io.spool import spooled
from surestep._io.statistical import scan_statistical, statistical_format
from surestep._io.workbook import scan_workbook

Source = Any
"""A path, with `-` for standard input; or a pandas or Polars frame."""

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLUMNAR = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow stream"}
# The first bytes of files that are often taken for tables, and what to do with each.
_OTHER_FORMATS = {
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it",
    b"[{": "a JSON array; save it as JSON Lines, with one object a line",
    b"RDX": "R's own format; save it with write.csv or arrow::write_parquet",
    b"X\n\x00\x00": "R's own format; save it with write.csv or arrow::write_parquet",
    b"SQLite format": "a database; export a table of it",
}
_LONGEST_PREAMBLE = 100_000


def read(source: Source, wanted: Sequence[str], dialect: Dialect) -> Data:
    """Read a table with at least one row."""
    return require_rows(read_file(source, wanted, dialect))


def read_file(source: Source, wanted: Sequence[str], dialect: Dialect) -> Data:
    """The `wanted` column names help to find the header, and the sheet of a workbook."""
    with closing(_scan(source, wanted, dialect)) as batches:
        return _whole(next(batches), batches)


@contextmanager
def read_batches(
    source: Source, wanted: Sequence[str], dialect: Dialect
) -> Iterator[Iterator[Data]]:
    """The rows that `read` would give, a batch at a time. Each batch has the whole file's notes."""
    with closing(_scan(source, wanted, dialect)) as scanned:
        start = list(islice(scanned, 2))
        if len(start) == 1:
            yield iter([require_rows(_whole(start[0], scanned))])
        else:
            with spooled(chain(start, scanned)) as batches:
                start.clear()
                yield batches


def require_rows(data: Data) -> Data:
    if not len(data):
        raise InputError(f"{data.source} has a header but no rows")
    return data


def _whole(first: Data, rest: Iterator[Any]) -> Data:
    """The batches as one table, without the rows that are totals."""
    if isinstance(first, SparseRows):
        return first
    is_long = 2 * first.frame.width * len(first) >= CELLS_PER_BATCH
    # Repeated text takes a quarter of the memory as a Categorical.
    compact = [c.name for c in first.frame if is_long and c.dtype == pl.String and repeats(c)]
    frames, positions, notes = [], [], list[str]()
    for batch in chain([first], rest):
        frames.append(batch.frame.cast(dict.fromkeys(compact, pl.Categorical)))
        positions.append(batch.positions)
        notes += batch.notes
    frame = pl.concat(frames, how="vertical_relaxed", rechunk=False)
    table = replace(first, frame=frame, positions=np.concatenate(positions), notes=tuple(notes))
    totals, notes = find_totals(table)
    return (table.take(~np.isin(table.positions, totals)) if len(totals) else table).noting(notes)


def _scan(source: Source, wanted: Sequence[str], dialect: Dialect) -> Generator[Any, None, None]:
    """The batches of a table, of which there is at least one; or all of a LIBSVM file."""
    if not isinstance(source, str | os.PathLike):
        yield table_in_memory(source, dialect)
        return
    path = Path(source).expanduser()
    name = name_of(path)
    with open_input(path) as stream:
        start = stream.peek()
        for signature, advice in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise InputError(f"{name} is {advice}")
        if start.startswith(_WORKBOOKS):
            yield from scan_workbook(name, stream.read(), wanted, dialect)
        elif dialect.sheet:
            raise InputError(f"{name} is not a workbook, so it has no --sheet")
        elif forms := [form for magic, form in _COLUMNAR.items() if start.startswith(magic)]:
            with seekable(stream) as file:
                yield from scan_columnar(name, file, forms[0], dialect)
        elif found := statistical_format(start):
            with seekable(stream) as file:
                yield from scan_statistical(path, name, file, *found, dialect)
        else:
            yield from _scan_text(name, stream, wanted, dialect)


def _scan_text(
    source: str, stream: IO[bytes], wanted: Sequence[str], dialect: Dialect
) -> Iterator[Data]:
    try:
        is_utf8 = codecs.lookup(dialect.encoding).name == "utf-8"
        lines = io.TextIOWrapper(stream, encoding="utf-8-sig" if is_utf8 else dialect.encoding)
    except LookupError as error:
        raise InputError(f"--encoding {quoted(dialect.encoding)} is not a text encoding") from error
    try:
        with lines:
            head = _head(lines)
            if head and "\0" in head[0][:2]:
                raise UnicodeError  # No name starts so, yet the codec lets it pass.
            if is_libsvm(head):
                if dialect.markers and not wanted:  # Wanting names is the greater fault.
                    raise InputError(f"{source} is a LIBSVM file; --missing works only on tables")
                yield read_libsvm(source, [*head, *lines])
            elif is_json_lines(head):
                yield from scan_json_lines(source, chain(head, lines), dialect)
            else:
                yield from scan_delimited(source, head, lines, wanted, dialect)
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {dialect.encoding} text; pass --encoding, such as cp1252, utf-16 or "
            "(with no byte-order mark) utf-16-le"
        ) from error


def _head(lines: Iterator[str]) -> list[str]:
    """The first lines, not counting comments and others that could open a file of any format."""
    head = []
    for line in islice(lines, _LONGEST_PREAMBLE):
        head.append(line)
        if not says_nothing(line):
            break
    return [*head, *islice(lines, HEADER_SEARCH_LINES - 1)]
