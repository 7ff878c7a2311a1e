"""A table's files or its frame, from their names to chunks of typed columns."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surestep._core import InputError, Message, Option, counted, listed
from surestep._passes import Chunks, Run
from surestep._tables import files
from surestep._tables.cells import Cells
from surestep._tables.columns import Field, Frame, Role, Table, Use
from surestep._tables.conversion import Conversion, joined
from surestep._tables.part import Batch, Context, Declared, Outline, Part, Piece, Want
from surestep._tables.reading import Habits, Reading
from surestep._tables.text import libsvm, numbers
from surestep._tables.text.kinds import Survey, survey
from surestep._tables.text.meaning import Request
from surestep._tables.typed import frames

_MOST_NOTES = 6
_FEW_SPELLINGS = 2000  # So few are quicker to read again in each pass than to keep.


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
        context = Context(reading or Reading(), run, list(sought), habits or Habits())
        with run.ranks.together():
            source = Source(data, context, scratch)
        yield source


class _Chunk(NamedTuple):
    piece: Piece
    wants: dict[Use, Want]
    source: str


class _Report(NamedTuple):
    """What the other ranks learn of a part that has been read."""

    outline: Outline
    declared: dict[Use, Declared]
    rows: int


class Source:
    def __init__(self, data: Any, context: Context, scratch: ExitStack) -> None:
        self._context, ranks = context, context.run.ranks
        self.paths: list[Path] = []
        self.habits = context.habits
        """What a model should remember of the table, once it has been read."""
        self._openers: list[Callable[[], Part]] = []
        self._share = 0, 1
        if isinstance(data, str | os.PathLike | list | tuple):
            patterns = data if isinstance(data, list | tuple) else [data]
            keys = files.expand([Path(os.path.expanduser(each)) for each in patterns])  # noqa: PTH111 (never raises)
            self.paths = list(keys)
            own, self._share = files.own_files(self.paths, ranks)
            opened = (partial(files.open_part, p, keys[p], context, scratch) for p in own)
            # A pipe can be opened only once.
            self._openers = [
                f if k and own[k].is_file() else _once(f) for k, f in enumerate(opened)
            ]
        else:
            self._openers = [_once(partial(frames.open_frame, data, context))]
        firsts, counts = zip(
            *ranks.gather((self._openers[0]().outline, len(self._openers) * (self._share[0] == 0))),
            strict=True,
        )
        self._first: Outline = firsts[0]
        more = sum(counts) - 1 if self.paths else 0
        self.name = self._first.name + f" (with {counted(more, 'more file')})" * bool(more)
        self.is_libsvm = self._first.form == libsvm.FORM
        names, unusable = self._first.names, {*self._first.index, *self._first.unreadable}
        self.names = list({name: 0 for j, name in enumerate(names) if name and j not in unusable})
        self.unreadable = {names[j]: kind for j, kind in self._first.unreadable.items()}
        """The type of each column of lists, records or bytes."""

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
        context, fitted = self._context, like or {}
        target = target and self.find(target)
        requests = {}
        for use in uses:
            name, role, field = self.column(use.name), use.role, fitted.get(use)
            if field and role != "text":
                role = "labels" if field.kind == "category" else "numbers"
            details = name == target, remedy or _remedy, context, self._first.separator
            requests[use] = Request(name, role, field, *details)
        with context.run.ranks.together():
            spelled: set[Use] = set()
            while True:
                chunks, by_rank = self._load(requests, spelled)
                reports = list(chain(*by_rank))
                if not any(report.rows for report in reports) and (self.paths or like is None):
                    raise InputError(f"{self.name} has {'a header but ' * bool(self.paths)}no rows")
                conversions = {
                    use: Conversion(
                        request,
                        joined(
                            request.name,
                            [(r.outline.name, r.declared[use]) for r in reports if r.rows],
                        ),
                    )
                    for use, request in requests.items()
                }
                surveys = self._survey(chunks, {u: c for u, c in conversions.items() if c.is_text})
                marks = numbers.marks_proved(found.tags for found in surveys.values())
                marks = marks.union(*(report.outline.marks for report in reports))
                misread = {
                    u for u, found in surveys.items() if not conversions[u].settle(found, marks)
                }
                if misread <= spelled:
                    break
                spelled |= misread
        start = sum(report.rows for own in by_rank[: context.run.ranks.index] for report in own)
        typed = self._typed(chunks, conversions, start, surveys)
        notes = self._notes(by_rank) + [note for c in conversions.values() for note in c.notes]
        notes += self._check(typed, conversions, surveys)
        reading = context.reading
        marks = frozenset([reading.decimal]) if reading.decimal else marks
        names = () if self._first.has_header else tuple(self._first.names)
        self.habits = Habits(
            context.markers, "comma" in marks, marks == {"point"}, names, target, reading.last_year
        )
        fields = {use: conversion.field for use, conversion in conversions.items()}
        return Table(self.name, fields, typed, list(dict.fromkeys(notes)))

    def _load(
        self, requests: Mapping[Use, Request], spelled: set[Use]
    ) -> tuple[list[_Chunk], list[list[_Report]]]:
        chunks, reports = [], []
        for opener in self._openers:
            if not (part := opener()).share(*self._share):
                continue
            (outline := part.outline).check_like(self._first)
            wants = {
                use: Want(outline.position(request.name), request.role, use in spelled)
                for use, request in requests.items()
            }
            declared, pieces = part.load(list(dict.fromkeys(wants.values())))
            chunks += [_Chunk(piece, wants, f"{outline.name}, {part.unit}") for piece in pieces]
            by_use = {use: declared.get(want, Declared("text")) for use, want in wants.items()}
            reports.append(_Report(outline, by_use, sum(piece.size for piece in pieces)))
        if not chunks:  # A pass needs a chunk, if only an empty one.
            wants = {use: Want(0, "any") for use in requests}
            empty = Batch({Want(0, "any"): Cells.gaps(0)}, np.empty(0, int))
            chunks = [] if self.paths else [_Chunk(Piece(lambda: empty, 0), wants, self.name)]
        return chunks, self._context.run.ranks.gather(reports)

    def _survey(self, chunks: list[_Chunk], texts: Mapping[Use, Conversion]) -> dict[Use, Survey]:
        def summary(chunk: _Chunk) -> dict[Use, Survey]:
            columns, markers = chunk.piece.make().columns, self._context.markers
            return {
                u: survey(columns[chunk.wants[u]], c.request.role, markers)
                for u, c in texts.items()
            }

        def merge(first: dict[Use, Survey], second: dict[Use, Survey]) -> dict[Use, Survey]:
            return {use: first[use].merge(second[use]) for use in first}

        parts, sizes = [partial(summary, each) for each in chunks], [c.piece.size for c in chunks]
        return Chunks(parts, sizes, self._context.run).summarize(dict, merge) if texts else {}

    def _typed(
        self,
        chunks: list[_Chunk],
        conversions: Mapping[Use, Conversion],
        start: int,
        surveys: Mapping[Use, Survey],
    ) -> Chunks[Frame]:
        def frame(chunk: _Chunk, start: int) -> Frame:
            columns, lines, indexed = chunk.piece.make()

            def place(row: int) -> str:
                return f"{chunk.source} {lines[row]}"

            typed = {
                use: convert(columns[chunk.wants[use]], place)
                for use, convert in conversions.items()
            }
            return Frame(typed, np.arange(start, start + len(lines)), chunk.source, lines, indexed)

        sizes = [chunk.piece.size for chunk in chunks]
        starts = accumulate(sizes, initial=start)
        parts = [partial(frame, *each) for each in zip(chunks, starts, strict=False)]
        typed = Chunks(parts, sizes, self._context.run)
        if any(s.spellings is None or len(s.spellings) > _FEW_SPELLINGS for s in surveys.values()):
            return typed.kept()
        is_small = self._context.has_room(8 * sum(sizes) * len(conversions)) and not self.is_libsvm
        return typed.kept(spill=False) if is_small else typed

    def _check(
        self,
        typed: Chunks[Frame],
        conversions: Mapping[Use, Conversion],
        surveys: Mapping[Use, Survey],
    ) -> list[str]:
        """Meet any bad cell before there is any output, and note the markers that match none."""
        stated = [str(marker).strip() for marker in self._context.reading.missing]
        if stated or any(
            s.spellings != {} and conversions[u].kind != "category" for u, s in surveys.items()
        ):
            typed.summarize(lambda frame: 0)
        if not stated:
            return []
        matched = {marker for each in conversions.values() for marker in each.matched}
        quiet = numbers.MISSING.union(["NaN", "nan"], *self._context.run.ranks.gather(matched))
        unmatched = [marker for marker in stated if marker not in quiet]
        note = Message("No cell that is used matches ", Option("missing"), f" {listed(unmatched)}.")
        return [note] if unmatched else []

    def _notes(self, by_rank: list[list[_Report]]) -> list[str]:
        reports = list(chain(*by_rank))
        notes = list(reports[0].outline.notes)
        if self.paths and len(reports) > 1:
            notes = [
                f"{outline.name}: {note}"
                for outline, _, rows in reports
                for note in (outline.notes if rows else ["It has no rows."])
            ]
            if more := len(notes[_MOST_NOTES:]):
                notes[_MOST_NOTES:] = [f"There are {counted(more, 'more such note')}."]
        if idle := by_rank.count([]):
            notes.append(f"No file is left for {counted(idle, 'rank')}; more files would use all.")
        return notes


def _once(opener: Callable[[], Part]) -> Callable[[], Part]:
    part = opener()
    return lambda: part


def _remedy(name: str, role: Role) -> str:
    return Message(Option("categorical" if role == "labels" else "numeric", name))
