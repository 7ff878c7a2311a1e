"""Several files as one table, whose rows the ranks divide among them a file at a time."""

import glob
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from surestep._columns.dialect import Dialect
from surestep._columns.sparse_rows import Data, SparseRows
from surestep._columns.table import Table, name_key
from surestep._core import InputError, Ranks, counted, listed, quoted
from surestep._core.files import STANDARD_STREAM
from surestep._io.frames import Levels
from surestep._io.reading import read_file, require_rows
from surestep._io.workbook import numbers_as_text

_MOST_NOTES = 6


class _Header(NamedTuple):
    """All that the other ranks learn of a file."""

    source: str
    rows: int
    notes: tuple[str, ...]
    form: str
    separator: str | None = None
    has_header: bool = True
    levels: Levels | None = None
    orders: Mapping[str, Sequence[str]] | None = None
    names: Sequence[str] = ()
    types: Sequence[pl.DataType | None] = ()
    """None for a column without values, whose type a writer may have had to guess."""


def expand(patterns: Sequence[Path]) -> list[Path]:
    """The files in the order given, each pattern's in alphabetical order."""
    paths: list[Path] = []
    for pattern in patterns:
        if glob.escape(str(pattern)) == str(pattern) or os.path.lexists(pattern):
            paths.append(pattern)
        elif matches := glob.glob(str(pattern), recursive=True):  # noqa: PTH207 (may be absolute)
            paths += map(Path, sorted(matches))
        else:
            raise InputError(f"no file matches {pattern}")
    [(path, uses)] = Counter(map(os.path.realpath, paths)).most_common(1)
    if uses > 1:
        raise InputError(f"{path} is named twice, which would count its rows twice")
    return paths


def read_shards(
    paths: Sequence[Path], wanted: Sequence[str], dialect: Dialect, ranks: Ranks
) -> Data:
    """Read this rank's run of the files. Rank after rank, the rows are in the files' order."""
    if ranks.count > 1 and STANDARD_STREAM in paths:
        raise InputError("the ranks cannot share standard input; give them files")
    parts = [read_file(path, wanted, dialect) for path in _own_files(paths, ranks)]
    if len(paths) == ranks.count == 1:
        return require_rows(parts[0])

    by_rank = ranks.gather([_header(part) for part in parts])
    headers = [header for own in by_rank for header in own]
    first, more = headers[0], len(headers) - 1
    source = f"{first.source} (with {counted(more, 'more file')})" if more else first.source
    notes = _notes(headers, idle=by_rank.count([]))
    headers = [header for header in headers if header.rows]
    if not headers:
        raise InputError(f"{source} has a header but no rows")
    for header in headers:
        _check_alike(header, headers[0])
    if headers[0].form == "LIBSVM":
        rows = [part for part in parts if isinstance(part, SparseRows)]
        return replace(_join_sparse_rows(source, rows), notes=notes, ranks=ranks)
    tables = [part for part in parts if isinstance(part, Table) and len(part)]
    return replace(_join_tables(source, tables, headers, dialect), notes=notes, ranks=ranks)


def _own_files(paths: Sequence[Path], ranks: Ranks) -> Sequence[Path]:
    """Ranks that see the same files divide them. A host's own disk may hold other files."""
    listings = ranks.gather(tuple((str(path), _size(path)) for path in paths))
    views = Counter(name for distinct in dict.fromkeys(listings) for name, _ in distinct)
    [(name, uses)] = views.most_common(1)
    if uses > 1:
        raise InputError(
            f"the ranks see different files, and yet several see one named {name}; give every "
            "host the same files, or each its own under names that no other uses"
        )
    peers = [rank for rank, each in enumerate(listings) if each == listings[ranks.index]]
    run = np.array_split(np.arange(len(paths)), len(peers))[peers.index(ranks.index)]
    return [paths[k] for k in run]


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None  # The rank that reads it says why.


def _header(part: Data) -> _Header:
    if isinstance(part, SparseRows):
        return _Header(part.source, len(part), part.notes, "LIBSVM")
    stored = (cells.dtype if cells.count() else None for cells in part.frame)
    types = [pl.String() if dtype == pl.Categorical else dtype for dtype in stored]
    return _Header(
        *(part.source, len(part), part.notes, part.form),
        separator=part.separator,
        has_header=part.has_header,
        levels=part.levels,
        orders=part.orders,
        names=part.names,
        types=types,
    )


def _notes(headers: Sequence[_Header], idle: int) -> tuple[str, ...]:
    notes = [
        f"{header.source}: {note}"
        for header in headers
        for note in (header.notes if header.rows else ["It has no rows."])
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"There are {counted(len(notes) - _MOST_NOTES, 'more such note')}."]
    if idle:
        notes.append(f"No file is left for {counted(idle, 'rank')}; more files would use all.")
    return tuple(notes)


def _keys(names: Sequence[str]) -> list[tuple[str, int]]:
    """What matches a column across files: its name, and how many before it share that."""
    uses = Counter(map(name_key, set(names)))
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        key = name if uses[name_key(name)] > 1 else name_key(name)  # Keeps `x` apart from `X`.
        keys.append((key, seen[key]))
        seen[key] += 1
    return keys


def _check_alike(header: _Header, first: _Header) -> None:
    if header.form != first.form:
        raise InputError(
            f"{header.source} is {header.form}, but {first.source} is {first.form}; "
            "save all the files alike"
        )
    for has, lacks in ((first, header), (header, first)):
        keys = set(_keys(lacks.names))
        named = zip(has.names, _keys(has.names), strict=True)
        if absent := [name for name, key in named if key not in keys]:
            raise InputError(f"{lacks.source} has no column {listed(absent)}, but {has.source} has")


def _common_type(name: str, form: str, sources: dict[pl.DataType, str]) -> pl.DataType:
    """The type that holds every file's values. `sources` names a file for each of their types."""
    if len(sources) <= 1:
        return next(iter(sources), pl.String())
    if all(dtype.is_numeric() for dtype in sources):
        empties = [pl.DataFrame(schema={"": dtype}) for dtype in sources]
        return pl.concat(empties, how="vertical_relaxed").dtypes[0]
    if all(dtype in (pl.Date, pl.Datetime) for dtype in sources):
        return pl.Datetime("us", "UTC")
    if all(each in (pl.String, pl.Date, pl.Datetime) for each in sources):
        return pl.String()
    if form == "a workbook":  # One `?` makes text of a sheet's numbers.
        return pl.String()
    clash = ", ".join(f"{dtype} in {source}" for dtype, source in sources.items())
    raise InputError(f"column {quoted(name)} has types that do not go together: {clash}")


def _join_tables(
    source: str, tables: Sequence[Table], headers: Sequence[_Header], dialect: Dialect
) -> Table:
    """The columns are in the order of the first file, and have one type on all ranks."""
    names = list(headers[0].names)
    keys = _keys(names)
    types: dict[tuple[str, int], dict[pl.DataType, str]] = {key: {} for key in keys}
    for header in headers:
        for key, dtype in zip(_keys(header.names), header.types, strict=True):
            if dtype is not None:
                types[key].setdefault(dtype, header.source)
    first = headers[0]
    schema = {str(j): _common_type(names[j], first.form, types[key]) for j, key in enumerate(keys)}
    for table in tables:  # Text that one file has stored compactly stays so.
        for key, cells in zip(_keys(table.names), table.frame, strict=True):
            if cells.dtype == pl.Categorical and len(types[key]) == 1:
                schema[str(keys.index(key))] = pl.Categorical()

    frames = [pl.DataFrame(schema=schema)]
    for table in tables:
        by_key = dict(zip(_keys(table.names), table.frame, strict=True))
        columns = {
            label: _cast(cells, dtype)
            if cells.count()
            else pl.Series([None], dtype=dtype).clear(len(table))
            for (label, dtype), cells in zip(
                schema.items(), map(by_key.__getitem__, keys), strict=True
            )
        }
        frames.append(pl.DataFrame(columns))
    positions = np.concatenate([np.empty(0, np.int64), *(table.positions for table in tables)])
    files = pl.Series([table.source for table in tables], dtype=pl.Categorical)
    origins = files.gather(np.repeat(np.arange(len(tables)), [len(table) for table in tables]))
    frame = pl.concat(frames, rechunk=False)
    table = Table(source, names, frame, positions, dialect, first.form, first.separator)
    table = replace(table, levels=_join_levels(headers), orders=first.orders or {})
    return replace(table, has_header=first.has_header, origins=origins)


def _cast(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    return (
        numbers_as_text(cells)
        if cells.dtype.is_numeric() and dtype == pl.String
        else cells.cast(dtype)
    )


def _join_levels(headers: Sequence[_Header]) -> Levels:
    names = {name_key(name): name for name in headers[0].names}
    joined: dict[str, dict[str, str]] = {}
    for header in headers:
        for name, labels in (header.levels or {}).items():
            known = joined.setdefault(name if name in names.values() else names[name_key(name)], {})
            for code, label in labels.items():
                if known.setdefault(code, label) != label:
                    raise InputError(
                        f"{header.source}, column {quoted(name)}: {code} is labelled "
                        f"{quoted(label)}, but {quoted(known[code])} in an earlier file"
                    )
    return joined


def _join_sparse_rows(source: str, parts: Sequence[SparseRows]) -> SparseRows:
    width = max((part.values.shape[1] for part in parts), default=1)
    for part in parts:
        part.values.resize(len(part), width)
    blocks = [sparse.csr_matrix((0, width)), *(part.values for part in parts)]
    labels = np.concatenate([np.empty(0), *(part.labels for part in parts)])
    return SparseRows(source, labels, sparse.vstack(blocks, format="csr"))
