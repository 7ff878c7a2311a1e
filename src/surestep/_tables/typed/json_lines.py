"""JSON Lines, whose strings are read as a sheet's are. Any line may bring a new key, so the whole
file is parsed when it is opened."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from surestep._core import InputError
from surestep._tables.cells import Cells, Value, encoded, from_objects
from surestep._tables.part import Batch, Context, Declared, Outline, Part, Piece, Want, check_width

_LINES_AT_ONCE = 20_000


class JsonLines(Part):
    unit = "line"

    def __init__(self, name: str, lines: Iterator[str], context: Context) -> None:
        self.outline, self._pieces = Outline(name, "JSON Lines", []), []
        positions: dict[str, int] = {}
        numbered = ((k, line) for k, line in enumerate(lines, 1) if line.strip())
        while some := list(islice(numbered, min(_LINES_AT_ONCE, context.rows_per_batch(200)))):
            records, columns = [self._record(*each) for each in some], {}
            keys = dict.fromkeys(chain.from_iterable(records))
            check_width(name, len(keys.keys() | positions.keys()))
            for key in keys:
                j = positions.setdefault(key, len(positions))
                columns[Want(j, "any")] = self._cells(j, [record.get(key) for record in records])
            self._pieces.append(context.keep(Batch(columns, np.array([k for k, _ in some]))))
        self.outline.names = list(positions)

    def _record(self, number: int, line: str) -> dict[str, Any]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            place = f"{self.outline.name}, line {number}"
            raise InputError(f"{place}: JSON Lines needs one whole object a line")
        return record

    def _cells(self, position: int, values: list[Any]) -> Cells:
        types = set(map(type, values))
        self.outline.has_typed_numbers |= bool(types & {int, float})
        if nested := types & {list, dict}:
            self.outline.unreadable[position] = nested.pop().__name__
            return Cells.gaps(len(values))
        if int in types and any(type(v) is int and abs(v) > 2**53 for v in values):
            return encoded("text", [Value("number", v) if type(v) is int else v for v in values])
        return from_objects([None if v != v else v for v in values], "any", "text")

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        def chosen(piece: Piece) -> Batch:
            columns, lines, _ = piece.make()
            gaps = Cells.gaps(piece.size)
            return Batch({w: columns.get(Want(w.position, "any"), gaps) for w in wants}, lines)

        return {}, [Piece(partial(chosen, piece), piece.size) for piece in self._pieces]
