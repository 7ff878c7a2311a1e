"""Parquet, Arrow and JSON Lines, through Polars. It gets open files, never a path, which it might
expand as a pattern or fetch as a URL."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO

import polars as pl

from surestep._columns.dialect import Dialect
from surestep._columns.table import Table, check_width
from surestep._core import InputError
from surestep._core.files import scratch_file
from surestep._io.frames import table_of
from surestep._io.grid import CELLS_PER_BATCH

SCANNERS: dict[str, Callable[[IO[bytes]], pl.LazyFrame]] = {
    "Parquet": pl.scan_parquet,
    "Arrow": pl.scan_ipc,
    "Arrow stream": lambda file: pl.read_ipc_stream(file).lazy(),
    "JSON Lines": lambda file: pl.scan_ndjson(file, infer_schema_length=None),
}

# Without these, Polars panics at a time zone such as +05:30, and at DuckDB's intervals.
_LENIENCY = ("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "POLARS_IMPORT_INTERVAL_AS_STRUCT")
_MOST_DIGITS = 38


def scan_columnar(source: str, file: IO[bytes], form: str, dialect: Dialect) -> Iterator[Table]:
    for name in _LENIENCY:
        os.environ.setdefault(name, "1")
    pl.Config.reload_env_vars()
    try:
        frame = SCANNERS[form](file)
        schema = frame.collect_schema()
        check_width(source, len(schema))
        frame = frame.select(_if_usable(j, *column) for j, column in enumerate(schema.items()))
        rows = 0
        for batch in frame.collect_batches(chunk_size=CELLS_PER_BATCH // max(len(schema), 1)):
            yield table_of(source, batch, dialect, form, rows)
            rows += len(batch)
        if not rows:
            yield table_of(source, frame.clear().collect(), dialect, form)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{source} is a damaged {form} file, or has a type that Polars cannot read: {reason}"
        ) from error


def _if_usable(position: int, name: str, dtype: pl.DataType) -> pl.Expr:
    """A column that no fit reads is not loaded, so that it can neither fail nor take memory."""
    is_too_long = isinstance(dtype, pl.Decimal) and dtype.precision > _MOST_DIGITS
    if dtype.is_nested() or is_too_long:
        return pl.repeat(None, pl.len(), dtype=pl.Binary if is_too_long else dtype).alias(name)
    return pl.nth(position)


def is_json_lines(head: list[str]) -> bool:
    first = next((line.strip() for line in head if line.strip()), "")
    return first.startswith("{") and first[1:].lstrip().startswith('"')


def scan_json_lines(source: str, lines: Iterable[str], dialect: Dialect) -> Iterator[Table]:
    with scratch_file() as file:  # Unpacked, and in UTF-8.
        file.writelines(map(_without_nan, lines))
        file.seek(0)
        try:
            yield from scan_columnar(source, file, "JSON Lines", dialect)
        except InputError:
            file.seek(0)
            _locate_fault(source, file)
            raise


def _without_nan(line: str) -> bytes:
    """Python writes a gap as NaN, which is not JSON."""
    if "NaN" in line:
        with suppress(ValueError, RecursionError):
            record = json.loads(line, parse_constant=lambda word: None if word == "NaN" else word)
            line = json.dumps(record) + "\n"
    return line.encode()


def _locate_fault(source: str, lines: Iterable[bytes]) -> None:
    """Polars' errors name no line."""
    for number, line in enumerate(lines, start=1):
        try:
            is_record = not line.strip() or isinstance(json.loads(line), dict)
        except (ValueError, RecursionError):
            is_record = False
        if not is_record:
            raise InputError(f"{source}, line {number}: JSON Lines needs one whole object a line")
