"""A table's files or its frame, from their names to chunks of typed columns."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surestep._core import InputError, Message, Option, counted
from surestep._passes import Chunks, Run
from surestep._tables import files
from surestep._tables.cells import Cells
from surestep._tables.columns import Field, Frame, Role, Table, Use
from surestep._tables.conversion import Conversions, RawFrame, joined
from surestep._tables.part import Batch, Context, Declared, Outline, Piece, Want
from surestep._tables.reading import Habits, Reading
from surestep._tables.text import libsvm
from surestep._tables.text.meaning import Request
from surestep._tables.typed.frames import open_frame

_MOST_NOTES = 6


@contextmanager
def open_source(
    data: Any,
    reading: Reading | None = None,
    run: Run | None = None,
    sought: Sequence[str] = (),
    habits: Habits | None = None,
) -> Iterator["Source"]:
    """Open a frame, a path, a pattern, a folder, `-`, or a list of those paths.

    The `sought` names help to find a header or a sheet. Every rank must make the same calls.
    """
    with ExitStack() as scratch:
        run = run or scratch.enter_context(Run())
        context = Context(reading or Reading(), run, list(sought), habits or Habits(), scratch)
        with run.ranks.together():
            source = Source(data, context)
        yield source


class _Report(NamedTuple):
    """What the other ranks learn of a part that has been read."""

    outline: Outline
    declared: dict[Use, Declared]
    rows: int


class Source:
    def __init__(self, data: Any, context: Context) -> None:
        self._context, self._keys, self._share = context, {}, (0, 1)
        self._others: Sequence[Path] = ()
        paths = data if isinstance(data, list | tuple) else [data]
        if all(isinstance(each, str | os.PathLike) for each in paths):
            self._keys = files.expand(paths)
            (path, *self._others), self._share = files.own_files([*self._keys], context.run.ranks)
            self._part = files.open_part(path, self._keys[path], context)
        else:
            self._part = open_frame(data, context)
        self.paths = list(self._keys)
        self._first = first = context.run.ranks.gather(self._part.outline)[0]
        more = f" (with {counted(len(self.paths) - 1, 'more file')})"
        self.name = first.name + (more if len(self.paths) > 1 else "")
        self.is_libsvm = first.form == libsvm.FORM
        unused = {*first.index, *first.unreadable}
        self.names = [*{name: j for j, name in enumerate(first.names) if name and j not in unused}]
        self.unreadable = {first.names[j]: kind for j, kind in first.unreadable.items()}
        """The type of each column of lists, records or bytes."""
        self.habits = context.habits
        """What a model should remember of the table, once it has been read."""

    def find(self, name: str) -> str | None:
        """The column's name as the table spells it."""
        return self._first.names[found[0]] if (found := self._first.positions(name)) else None

    def column(self, name: str) -> str:
        """The same, with an error if there is no such column or it cannot be read."""
        return self._first.names[self._first.position(name)]

    def read(
        self,
        uses: Iterable[Use],
        like: Mapping[Use, Field] | None = None,
        remedy: Callable[[str, Role], str] | None = None,
        target: str | None = None,
    ) -> Table:
        """`like` has a fitted model's fields, and `remedy` says how to ask for another role."""
        context, first, target = self._context, self._first, target and self.find(target)
        context.fitted, requests = like or {}, {}
        for use in uses:
            name, role, field = self.column(use.name), use.role, context.fitted.get(use)
            if field and role != "text":
                role = "labels" if field.kind == "category" else "numbers"
            details = name == target, remedy or _remedy, context, first
            requests[use] = Request(name, role, field, *details)
        with context.run.ranks.together():
            conversions, notes = self._settle(requests, spelled=set())
            if conversions.misread:
                conversions, notes = self._settle(requests, conversions.misread)
            chunks, notes_on_cells = conversions.typed()
        stated, last_year = context.reading.decimal, context.reading.last_year
        marks = {stated} if stated else conversions.marks
        names = () if first.has_header else tuple(first.names)
        marked = "comma" in marks, marks == {"point"}
        exact = conversions.exact_labels
        self.habits = Habits(context.markers, *marked, names, target, last_year, exact)
        return Table(self.name, conversions.fields, chunks, notes + notes_on_cells)

    def _settle(
        self, requests: Mapping[Use, Request], spelled: set[Use]
    ) -> tuple[Conversions, list[str]]:
        """Load this rank's parts, and learn from all ranks' what each column is."""
        context, run, own = self._context, self._context.run, []
        loaded: list[tuple[Piece, dict[Use, Want], str]] = []
        others = (files.open_part(path, self._keys[path], context) for path in self._others)
        for part in chain([self._part] if self._part.share(*self._share) else [], others):
            (outline := part.outline).check_like(self._first)
            wants = {
                use: Want(outline.position(request.name), request.role, use in spelled)
                for use, request in requests.items()
            }
            declared, pieces = part.load(list(dict.fromkeys(wants.values())))
            loaded += [(piece, wants, f"{outline.name}, {part.unit}") for piece in pieces]
            by_use = {use: declared.get(want, Declared("text")) for use, want in wants.items()}
            own.append(_Report(outline, by_use, sum(piece.size for piece in pieces)))
        by_rank = run.ranks.gather(own)
        reports = [report for report in chain(*by_rank) if report.rows]
        if not reports and (self.paths or not context.fitted):
            raise InputError(f"{self.name} has {'a header but ' if self.paths else ''}no rows")
        if not reports:  # An empty frame gets no predictions, but a pass needs a chunk.
            empty = Batch(dict.fromkeys(wants.values(), Cells.gaps(0)), np.empty(0, int))
            loaded = [(Piece(lambda: empty, 0), wants, self.name)]
        sizes = [piece.size for piece, _, _ in loaded]
        starts = accumulate(sizes, initial=sum(r.rows for r in chain(*by_rank[: run.ranks.index])))
        parts = [partial(_raw, *each, next(starts)) for each in loaded]
        columns = {
            use: (request, joined(request.name, {r.outline.name: r.declared[use] for r in reports}))
            for use, request in requests.items()
        }
        marks = frozenset[str]().union(*(report.outline.marks for report in reports))
        raw = Chunks(parts, sizes, run)
        if self._first.form == "Parquet" and not context.fitted:  # A fit takes several passes.
            raw = raw.kept()
        return Conversions(raw, columns, marks, context), self._notes(by_rank)

    def _notes(self, by_rank: list[list[_Report]]) -> list[str]:
        notes, reports = list(by_rank[0][0].outline.notes), [*chain(*by_rank)]
        if len({report.outline.name for report in reports}) > 1:
            own = ((o.name, o.notes if rows else ["It has no rows."]) for o, _, rows in reports)
            notes = [f"{name}: {note}" for name, some in own for note in some]
            if more := len(notes[_MOST_NOTES:]):
                notes[_MOST_NOTES:] = [f"There are {counted(more, 'more such note')}."]
        if idle := by_rank.count([]):
            notes.append(f"No file is left for {counted(idle, 'rank')}; more files would use all.")
        return notes


def _raw(piece: Piece, wants: dict[Use, Want], source: str, start: int) -> RawFrame:
    columns, lines, indexed = piece.make()
    cells = {use: columns[want] for use, want in wants.items()}
    return cells, Frame({}, np.arange(start, start + piece.size), source, lines, indexed)


def _remedy(name: str, role: Role) -> str:
    return Message(Option("categorical" if role == "labels" else "numeric", name))
