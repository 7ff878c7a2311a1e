"""One way in for every kind of file. The content tells the format, since names often do not."""

import codecs
import io
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from surestep._columns.dialect import Dialect
from surestep._columns.numbers import lone_numbers
from surestep._columns.sparse_rows import Data
from surestep._columns.table import Table, check_width
from surestep._core import InputError, quoted
from surestep._io.delimited import HEADER_SEARCH_LINES, read_delimited
from surestep._io.files import open_input
from surestep._io.libsvm import is_libsvm, read_libsvm

# The first bytes of files that are often taken for tables, and what to do with each.
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"ARROW1": "an Arrow or Feather file; save it as Parquet",
    b"\xff\xff\xff\xff": "an Arrow stream; save it as Parquet",
    b"\x1f\x8b": "compressed with gzip; end its name in .gz",
    b"BZh91AY": "compressed with bzip2; end its name in .bz2",
    b"\xfd7zXZ": "compressed with xz; end its name in .xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it",
}


def read(path: Path, wanted: Sequence[str], dialect: Dialect) -> Data:
    """Read a file with at least one row."""
    return require_rows(read_file(path, wanted, dialect))


def read_file(path: Path, wanted: Sequence[str], dialect: Dialect) -> Data:
    """The `wanted` column names help to find a CSV's header."""
    with open_input(path) as stream:
        start = stream.peek()
        for signature, advice in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise InputError(f"{path} is {advice}")
        if start.startswith(b"PAR1"):
            return _read_parquet(str(path), stream.read(), dialect)
        return _read_text(str(path), stream, wanted, dialect)


def require_rows(data: Data) -> Data:
    if not len(data):
        raise InputError(f"{data.source} has a header but no rows")
    return data


def _read_text(
    source: str, stream: io.BufferedReader, wanted: Sequence[str], dialect: Dialect
) -> Data:
    try:
        is_utf8 = codecs.lookup(dialect.encoding).name == "utf-8"
        lines = io.TextIOWrapper(stream, encoding="utf-8-sig" if is_utf8 else dialect.encoding)
    except LookupError as error:
        raise InputError(f"--encoding {quoted(dialect.encoding)} is not a text encoding") from error
    try:
        with lines:
            head = list(islice(lines, HEADER_SEARCH_LINES))
            if head and "\0" in head[0][:2]:
                raise UnicodeError  # No name starts so, yet the codec lets it pass.
            if is_libsvm(head):
                if dialect.missing and not wanted:  # Wanting names is the greater fault.
                    raise InputError(f"{source} is a LIBSVM file; --missing works only on tables")
                return read_libsvm(source, [*head, *lines])
            return read_delimited(source, chain(head, lines), wanted, dialect)
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {dialect.encoding} text; pass --encoding, such as cp1252, utf-16 or "
            "(with no byte-order mark) utf-16-le"
        ) from error


def _read_parquet(source: str, content: bytes, dialect: Dialect) -> Table:
    # Polars gets bytes, never a path, which it might expand as a pattern or fetch as a URL.
    try:
        names = list(pl.read_parquet_schema(io.BytesIO(content)))
        check_width(source, len(names))
        frame = pl.read_parquet(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{source} is a damaged Parquet file: {error}") from error
    frame.columns = [str(j) for j in range(len(names))]
    narrow = (cells for cells in frame if cells.dtype.is_float() and cells.dtype != pl.Float64)
    frame = frame.with_columns(_widened(cells, dialect) for cells in narrow)
    return Table(source, names, frame, np.arange(1, len(frame) + 1), dialect)


def _widened(cells: pl.Series, dialect: Dialect) -> pl.Series:
    """The numbers that the writer meant: -99.9, not -99.90000153, and a marker it had to round."""
    meant = cells.cast(pl.String).cast(pl.Float64)
    for code in lone_numbers(pl.Series(dialect.missing, dtype=pl.String)).drop_nulls():
        rounded = pl.Series([code]).cast(cells.dtype)
        meant = meant.set((cells == rounded).fill_null(False), code)
    return meant
