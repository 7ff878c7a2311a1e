"""Parquet and Arrow files, through PyArrow, which knows their row groups and what pandas stored."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from surestep._core import InputError
from surestep._tables.cells import LABELS, Cells, as_category, from_codes, from_numpy, from_objects
from surestep._tables.columns import GAP, Role
from surestep._tables.local import LocalFile, View
from surestep._tables.part import Batch, Context, Declared, Outline, Piece, Typed, Want
from surestep._tables.typed import wide_integers

_BUFFER = 1 << 18
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_LABELLED = ("unicode", "object", "categorical")


def from_arrow(array: Any, role: Role) -> Cells:
    """The levels of a dictionary keep its order."""
    array = array if isinstance(array, pa.Array | pa.ChunkedArray) else pa.array(array)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        categories = from_arrow(array.dictionary, "labels" if role == "any" else role)
        return as_category(categories, role).at(_codes(array))
    if kind in _STRINGS or (role in LABELS and types.is_integer(kind)):
        array = array.dictionary_encode()
        levels = array.dictionary.to_pylist()
        return from_codes("category" if kind in _STRINGS else "number", _codes(array), levels)
    if types.is_null(kind):
        return Cells.gaps(len(array))
    if types.is_boolean(kind) or kind == pa.bool8():
        truths = getattr(array, "storage", array).cast(pa.bool_()).cast(pa.int8())
        return Cells("boolean", truths.to_numpy(zero_copy_only=False))
    if types.is_time(kind):
        array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
    elif types.is_decimal(kind) and role not in LABELS:
        array = array.cast(pa.string()).cast(pa.float64())  # A direct cast can miss the last bit.
    elif not types.is_primitive(kind):
        return from_objects(array.to_pylist(), role)
    return from_numpy(array.to_numpy(zero_copy_only=False))


def _codes(array: Any) -> Any:
    codes = array.indices.cast(pa.int32())
    return (codes.fill_null(GAP) if codes.null_count else codes).to_numpy()


class _ArrowFile(Typed):
    def __init__(self, file: LocalFile, form: str, context: Context) -> None:
        self._file, self._form, self._context = file, form, context
        self._patch, self._is_signed = (0, b""), dict[int, bool]()
        with self._opened() as stream:
            try:
                schema = self._read_schema(stream)
            except pa.ArrowNotImplementedError:
                self._patch, self._is_signed = wide_integers.as_bytes(stream, form)
                schema = self._read_schema(View(stream, self._patch))
            self._schema, self._about = schema, schema.metadata or {}
            stored = schema.pandas_metadata or {}
        self._pandas = {column.get("field_name"): column for column in stored.get("columns", ())}
        index = stored.get("index_columns", [])
        ranges = [each for each in index if isinstance(each, dict) and each["name"] is not None]
        ranges = [each for each in ranges if str(each["name"]) not in schema.names]
        self._ranges = dict(enumerate(ranges, len(schema)))
        names = schema.names + [str(each["name"]) for each in ranges]
        index = [j for j, name in enumerate(names) if name in index or j in self._ranges]
        labels = [n for n, each in self._pandas.items() if each.get("pandas_type") in _LABELLED]
        self.outline = Outline(file.name, form, names, index=index, categories=labels)
        for j, field in enumerate(schema):
            kind = getattr(field.type, "storage_type", field.type)
            if (pa.types.is_nested(kind) or "binary" in str(kind)) and j not in self._is_signed:
                self.outline.unreadable[j] = str(kind).split("<")[0]

    def _read_schema(self, stream: Any) -> Any:
        raise NotImplementedError

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self._file.seekable() as stream:
            try:
                yield View(stream, self._patch) if self._patch[1] else stream
            except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
                self._file.check_unchanged()
                reason = str(error).splitlines()[0]
                problem = f"is a damaged {self._form} file, or has a type that Arrow lacks"
                raise InputError(f"{self._file.name} {problem}: {reason}") from error

    def _column(self, rows: Any, want: Want, start: int = 0) -> tuple[Cells, Declared]:
        if index := self._ranges.get(want.position):
            places = np.arange(start, start + rows.num_rows)
            return Cells("number", index["start"] + index["step"] * places), Declared("number")
        field = self._schema.field(want.position)
        array, stored = rows.column(field.name), self._pandas.get(field.name, {})
        if frequency := _frequency(field):
            return _periods(array, frequency), Declared("date")
        if (signed := self._is_signed.get(want.position)) is not None:
            number = partial(int.from_bytes, byteorder="little", signed=signed)
            whole = [each and number(each) for each in array.to_pylist()]
            return from_objects(whole, want.role), Declared("number")
        # Parquet keeps a dictionary only of strings, and pandas notes the others.
        is_category = want.role == "any" and stored.get("pandas_type") == "categorical"
        cells = from_arrow(array, "labels" if is_category else want.role)
        cells = cells.labelled()._replace(kind="category") if is_category else cells
        if enum := (field.metadata or {}).get(b"_PL_ENUM_VALUES2"):
            return cells, Declared(cells.kind, list(_polars_enum(enum)))
        # Unless pandas or R wrote it, a dictionary may only save space.
        is_ordered = pa.types.is_dictionary(field.type) and want.role != "numbers"
        is_ordered = is_ordered and (stored or field.type.ordered or b"r" in self._about)
        order = cells.levels if is_ordered else None
        return cells, Declared.typed(cells.kind, field.type, order or ())


def _frequency(field: Any) -> str | None:
    """A pandas period has a type of its own only once pandas has registered that."""
    about = field.metadata or {}
    if about.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(about[b"ARROW:extension:metadata"])["freq"]
    return getattr(field.type, "freq", None)


def _periods(array: Any, frequency: str) -> Cells:
    import pandas as pd

    chunks = getattr(array, "chunks", [array])
    stored = pa.chunked_array([getattr(chunk, "storage", chunk) for chunk in chunks], pa.int64())
    ordinals = stored.fill_null(pd.NaT.value).to_numpy()
    periods = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency.replace("A-", "Y-"))
    return from_numpy(periods.start_time.to_numpy())


def _polars_enum(stored: bytes) -> Iterator[str]:
    """Each category follows its length and a semicolon."""
    at = 0
    while start := stored.find(b";", at) + 1:
        at = start + int(stored[at : start - 1])
        yield stored[start:at].decode()


class Ipc(_ArrowFile):
    def _read_schema(self, stream: Any) -> Any:
        return (pa.ipc.open_file if self._form == "Arrow" else pa.ipc.open_stream)(stream).schema

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        with self._opened() as stream:
            if self._form == "Arrow":
                reader = pa.ipc.open_file(stream)
                records = map(reader.get_batch, range(reader.num_record_batches))
            else:
                records = pa.ipc.open_stream(stream)
            return self._kept(((each, len(each)) for each in records), wants)


class Parquet(_ArrowFile):
    """Rows are read when a pass asks for them, a few row groups or a slice of one at a time."""

    def _read_schema(self, stream: Any) -> Any:
        file = pq.ParquetFile(stream)
        self._metadata, self._groups = file.metadata, range(file.num_row_groups)
        sizes = [file.metadata.row_group(k).num_rows for k in self._groups]
        self._starts = np.cumsum([0, *sizes]).tolist()
        return file.schema_arrow

    def share(self, index: int, count: int) -> bool:
        total = len(self._groups)
        self._groups = range(-(-total * index // count), -(-total * (index + 1) // count))
        return bool(self._groups) or index == 0

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        most, starts, runs = self._context.rows_per_batch(len(wants)), self._starts, list[range]()
        for k in self._groups:
            if runs and starts[k + 1] - starts[runs[-1].start] <= most:
                runs[-1] = range(runs[-1].start, k + 1)
            elif starts[k + 1] > starts[k]:
                runs.append(range(k, k + 1))
        if not runs:
            return {}, []
        pieces = []
        for run in runs:
            size = starts[run.stop] - starts[run.start]
            cursor = _Cursor(partial(self._batches, run, wants, most), count := -(-size // most))
            pieces += [Piece(partial(cursor, k), min(most, size - k * most)) for k in range(count)]
        with self._reader(wants) as (reader, names):
            first = next(reader.iter_batches(1, runs[0][:1], names, use_threads=False))
            declared = {want: self._column(first, want)[1] for want in wants}
        leaves = {column.path: j for j, column in enumerate(self._metadata.schema)}
        groups = [self._metadata.row_group(k) for k in self._groups]
        for want in wants:  # The writer of a column without values had to guess its type.
            j = leaves.get(self.outline.names[want.position])
            gaps = (getattr(g.column(j).statistics, "null_count", 0) == g.num_rows for g in groups)
            if j is not None and all(gaps):
                declared[want] = Declared(None)
        return declared, pieces

    @contextmanager
    def _reader(self, wants: Sequence[Want]) -> Iterator[tuple[Any, list[str]]]:
        names = [self.outline.names[j] for j in {w.position for w in wants} - self._ranges.keys()]
        with self._opened() as stream:
            options = {"metadata": self._metadata, "buffer_size": _BUFFER, "pre_buffer": False}
            yield pq.ParquetFile(stream, **options), names

    def _batches(self, groups: range, wants: Sequence[Want], most: int) -> Iterator[Batch]:
        start = self._starts[groups.start]
        with self._reader(wants) as (reader, names):
            if len(groups) > 1:
                slices = [reader.read_row_groups(groups, names, use_threads=False)]
            else:  # A group's slices come in order, so its columns are what threads can share.
                threads = self._context.run.threads > 1
                slices = reader.iter_batches(most, groups, names, use_threads=threads)
            for rows in slices:
                self._file.check_unchanged()
                columns = {want: self._column(rows, want, start)[0] for want in wants}
                yield Batch(columns, np.arange(start, start := start + len(rows)) + 1).copied()


class _Cursor:
    """Batches that can only be read in order, for threads that ask for them nearly in order."""

    def __init__(self, start: Callable[[], Iterator[Batch]], count: int) -> None:
        self._start, self._count, self._lock = start, count, threading.Lock()
        self._rest: Iterator[Batch] | None = None
        self._next, self._ahead = 0, dict[int, Batch]()

    def __call__(self, index: int) -> Batch:
        with self._lock:
            if index in self._ahead:
                return self._ahead.pop(index)
            rest, self._rest = self._rest, None
            if rest is None or index < self._next:
                rest, self._next, self._ahead = self._start(), 0, {}
            self._ahead.update((k, next(rest)) for k in range(self._next, index + 1))
            self._next = index + 1
            self._rest = rest if self._next < self._count else None
            return self._ahead.pop(index)
