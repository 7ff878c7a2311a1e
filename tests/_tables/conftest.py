import itertools
from typing import NamedTuple

import numpy as np
import pytest

from surestep._passes import Run
from surestep._tables import Reading, Use, open_source


class Read(NamedTuple):
    """A whole table as plain lists, with None for a gap."""

    values: dict
    fields: dict
    lines: list
    notes: list
    source: object
    frames: list

    def __getitem__(self, name):
        return self.values[name]

    @property
    def kinds(self):
        return {name: field.kind for name, field in self.fields.items()}


def as_list(column):
    if column.levels is None:
        assert column.values.dtype == float
        return [None if np.isnan(value) else value for value in column.values.tolist()]
    assert len(set(column.levels)) == len(column.levels)
    return [None if code < 0 else column.levels[code] for code in column.values.tolist()]


@pytest.fixture
def save(tmp_path):
    names = itertools.count(1)

    def save(content, name=None):
        path = tmp_path / (name or f"data{next(names)}")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save):
    """Read a source, or text or bytes as a file's content. `like` is an earlier result."""

    def read(data, columns=None, role="any", like=None, sought=None, run=None, **options):
        data = save(data, "data.csv") if isinstance(data, str | bytes) else data
        target, habits = options.pop("target", None), options.pop("habits", None)
        sought = (columns or ["y"]) if sought is None else sought
        habits = like.source.habits if like else habits
        with (
            run or Run() as run,
            open_source(data, Reading(**options), run, sought, habits) as source,
        ):
            uses = [Use(name, role) for name in columns or source.names]
            fitted = like and {use: _fitted(like, use.name) for use in uses}
            table = source.read(uses, fitted, target=target)
            frames = list(table.chunks)
        values = {use.name: [v for f in frames for v in as_list(f.columns[use])] for use in uses}
        lines = [line for frame in frames for line in frame.lines.tolist()]
        assert [k for frame in frames for k in frame.ids] == list(range(len(lines)))
        fields = {use.name: table.fields[use] for use in uses}
        return Read(values, fields, lines, table.notes, source, frames)

    return read


def _fitted(earlier, name):
    field, seen = earlier.fields[name], set(earlier[name]) - {None}
    if field.kind == "category":
        return field._replace(order=sorted(seen))
    return field._replace(largest=max(map(abs, seen)))


@pytest.fixture
def column(read):
    """Read a column `x` with these cells, the first of them on line 2."""

    def column(cells, separator="\t", name="x", **options):
        rows = [f"{name}{separator}y", *(f"{cell}{separator}a" for cell in cells)]
        return read("\n".join(rows) + "\n", [name], **options)

    return column
