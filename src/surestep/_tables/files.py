"""Which files make a table, which of them are this rank's, and what reads each."""

import datetime as dt
import glob
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from surestep._core import InputError, Option, Ranks
from surestep._core.files import STANDARD_STREAM
from surestep._tables.cells import as_category, from_objects
from surestep._tables.local import LocalFile
from surestep._tables.part import Batch, Context, Declared, Part, Piece, Want
from surestep._tables.text import libsvm
from surestep._tables.text.delimited import Delimited
from surestep._tables.text.header import TOP_ROWS
from surestep._tables.text.lines import lines
from surestep._tables.typed.json_lines import JsonLines
from surestep._tables.typed.statistical import Statistical

Keys = dict[str, Any]
"""The columns that a file's folders give it, as in `region=north/`."""

# The content tells the format, since names often do not.
_STATISTICAL = {
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00": ("Stata", "read_dta"),
    rb"\$FL[23]@\(#\)": ("SPSS", "read_sav"),
    rb"(?s).{40,60}SPSS PORT FILE": ("SPSS", "read_por"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS", "read_xport"),
}
_COLUMNAR = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow stream"}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NO_TABLES = {
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it",
    rb"\[\s*\{": "a JSON array; save it as JSON Lines, with one object a line",
    rb"RDX|X\n\0\0": "R's own format; save it with write.csv or arrow::write_parquet",
    rb"SQLite format": "a database; export a table of it",
}
_LONGEST_PREAMBLE = 100_000


def expand(patterns: Sequence[str | os.PathLike[str]]) -> dict[Path, Keys]:
    """The files in the order given, each pattern's and each folder's in alphabetical order."""
    found: list[tuple[Path, Keys]] = []
    for pattern in map(Path, map(os.path.expanduser, patterns)):
        paths, fixed = [pattern], len(pattern.parts)
        if glob.escape(str(pattern)) != str(pattern) and not os.path.lexists(pattern):
            paths = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207 (may be absolute)
            fixed = [glob.escape(part) == part for part in pattern.parts].index(False)
        files = sorted({file for path in paths for file in _in_folder(path)})
        if not files:
            raise InputError(f"no file {'is in' if pattern.is_dir() else 'matches'} {pattern}")
        found += zip(files, _keys([file.parts[fixed:-1] for file in files]), strict=True)
    if not found:
        raise InputError("no file is named")
    [(path, uses)] = Counter(os.path.realpath(path) for path, _ in found).most_common(1)
    if uses > 1:
        raise InputError(f"{path} is named twice, which would count its rows twice")
    return dict(found)


def _in_folder(path: Path) -> list[Path]:
    """As in Hive, Spark and Arrow, a name that starts with `_` or `.` holds no data."""
    if path == STANDARD_STREAM or not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return [path]
    if (path / "_delta_log").exists():
        raise InputError(f"{path} is a Delta table, which keeps deleted rows too; export it")
    inside = {file: file.relative_to(path).parts for file in path.rglob("*") if file.is_file()}
    return [file for file in inside if not any(re.match("[_.][^=]*$", n) for n in inside[file])]


def _keys(folders: list[tuple[str, ...]]) -> list[Keys]:
    pairs = ([name.partition("=") for name in each] for each in folders)
    keys: list[Keys] = [{unquote(k): unquote(v) for k, sign, v in each if sign} for each in pairs]
    for name in dict.fromkeys(chain(*keys)):
        texts = {own[name] for own in keys if name in own} - {"__HIVE_DEFAULT_PARTITION__"}
        values: Keys = {text: text for text in texts}
        for parse in (dt.datetime.fromisoformat, json.loads):
            with suppress(ValueError):
                values = {text: parse(text) for text in texts}
        for own in keys:
            own[name] = values.get(own.get(name, ""))
    return keys


def own_files(paths: Sequence[Path], ranks: Ranks) -> tuple[Sequence[Path], tuple[int, int]]:
    """This rank's run of the files, and its place among the ranks that have the same.

    Ranks that see the same files divide them. A host's own disk may hold other files.
    """
    if ranks.count == 1:
        return paths, (0, 1)
    if STANDARD_STREAM in paths:
        raise InputError("the ranks cannot share standard input; give them files")
    own = tuple((str(path), path.stat().st_size if path.exists() else None) for path in paths)
    listings = ranks.gather(own)
    views = Counter(name for distinct in dict.fromkeys(listings) for name, _ in distinct)
    [(name, uses)] = views.most_common(1)
    if uses > 1:
        raise InputError(
            f"the ranks see different files, and yet several see one named {name}; give every "
            "host the same files, or each its own under names that no other uses"
        )
    peers = [rank for rank, each in enumerate(listings) if each == own]
    index, count = peers.index(ranks.index), len(peers)
    if len(paths) >= count:
        return [paths[k] for k in np.array_split(range(len(paths)), count)[index]], (0, 1)
    files = [rank * len(paths) // count for rank in range(count)]
    k = files[index]
    return [paths[k]], (index - files.index(k), files.count(k))


def open_part(path: Path, keys: Keys, context: Context) -> Part:
    if path not in context.files:  # A pipe can be opened only once.
        context.files[path] = LocalFile(path, context.scratch)
    part = _reader(context.files[path], context)
    return _InFolders(part, keys) if keys else part


def _reader(file: LocalFile, context: Context) -> Part:
    for signature, advice in _NO_TABLES.items():
        if re.match(signature, file.start):
            raise InputError(f"{file.name} is {advice}")
    if file.start.startswith(_WORKBOOKS):
        from surestep._tables.typed.workbook import Workbook

        return Workbook(file, context)
    if context.reading.sheet:
        raise InputError(f"{file.name} is not a workbook, so it has no ", Option("sheet"))
    for signature, form in _COLUMNAR.items():
        if file.start.startswith(signature):
            from surestep._tables.typed.arrow import Ipc, Parquet

            return (Parquet if form == "Parquet" else Ipc)(file, form, context)
    for signature, (form, function) in _STATISTICAL.items():
        if re.match(signature, file.start):
            return Statistical(file, form, function, context)
    # Comments, and other lines that could open a file of any format, do not count.
    head, rest = [], lines(file, context.reading.encoding)
    for line in islice(rest, _LONGEST_PREAMBLE):
        head.append(line)
        if not libsvm.NO_FEATURES.fullmatch(line.strip()):
            break
    if head and libsvm.ROW.match(head[-1]):
        return libsvm.Libsvm(file, context)
    head += islice(rest, TOP_ROWS)
    if any(re.match(r'\s*\{\s*"', line) for line in [line for line in head if line.strip()][:2]):
        return JsonLines(file.name, chain(head, rest), context)
    return Delimited(file, head, context)


class _InFolders(Part):
    def __init__(self, part: Part, keys: Keys) -> None:
        self._part, self.unit, names = part, part.unit, part.outline.names
        keys = {name: keys[name] for name in keys if name not in names}
        self._values = dict(enumerate(keys.values(), len(names)))
        self.outline = replace(part.outline, names=[*names, *keys])

    def share(self, index: int, count: int) -> bool:
        return self._part.share(index, count)

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        cells, outline = {}, self.outline
        for want in (want for want in wants if want.position in self._values):
            is_label = want.role == "any" and outline.names[want.position] in outline.categories
            own = from_objects([self._values[want.position]], "labels" if is_label else want.role)
            cells[want] = as_category(own, "any") if is_label else own
        declared, pieces = self._part.load([want for want in wants if want not in cells])
        outline.notes = self._part.outline.notes

        def widened(piece: Piece) -> Batch:
            batch, rows = piece.make(), np.zeros(piece.size, np.intp)
            return batch._replace(columns=batch.columns | {w: cells[w].take(rows) for w in cells})

        declared |= {want: Declared(cells[want].kind) for want in cells}
        return declared, [Piece(partial(widened, piece), piece.size) for piece in pieces]
