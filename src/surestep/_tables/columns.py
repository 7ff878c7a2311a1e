"""What leaves the door: plain typed columns, in chunks. Nothing later looks at a spelling."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, InputError, Mask, Option, quoted
from surestep._passes import Chunks

Kind = Literal["number", "boolean", "date", "duration", "category"]
"""A date counts days since 1970-01-01 UTC, and a duration or a time of day counts hours."""
Role = Literal["any", "numbers", "labels", "text"]
"""How a column is wanted: as what it is, as any kind but a category, as one, or verbatim."""

GAP = -1
"""The code of a missing category."""


class Use(NamedTuple):
    """A column, by the name that its user gave, in one role. A column can have several uses."""

    name: str
    role: Role = "any"


class Field(NamedTuple):
    """What a column holds in one of its uses. That is the same in every chunk and on every rank."""

    name: str
    """As the table spells it."""
    kind: Kind
    unit: str | None = None
    """What text had beside its digits, such as `$` or `%`."""
    order: Sequence[str] = ()
    """The categories that the source declares, or that a fitted model knows, in their order."""
    largest: float | None = None
    """The largest size among a model's fitted values, which tells whether 5% was 0.05 or 5."""
    is_zoned: bool = False
    """Whether its dates were given in another time zone than UTC."""


class Column(NamedTuple):
    values: Array
    """Floats, with NaN for a gap; or for a category, indices into `levels`, with `GAP`."""
    levels: Sequence[str] | None = None
    """This chunk's own, of which some may be unused. The number 7.0 has the label `7`."""

    @property
    def gaps(self) -> Mask:
        return np.isnan(self.values) if self.levels is None else self.values == GAP


class Frame(NamedTuple):
    """A chunk of a table."""

    columns: dict[Use, Column]
    ids: Array
    """Each row's place in the whole table, from 0, however that is cut into chunks and ranks."""
    source: str
    """With a row's entry in `lines` it says where that is: `rents.csv, line` or `the data, row`."""
    lines: Array
    indexed: sparse.csr_matrix | None = None
    """The values of a LIBSVM file, by index. Its label is a column like any other."""

    @property
    def size(self) -> int:
        return len(self.ids)

    def take(self, chosen: Array | slice) -> "Frame":
        columns = {use: Column(c.values[chosen], c.levels) for use, c in self.columns.items()}
        indexed = None if self.indexed is None else self.indexed[chosen]
        return Frame(columns, self.ids[chosen], self.source, self.lines[chosen], indexed)

    def refuse(self, rows: Mask, column: str, *problem: str | Option) -> None:
        """Raise an error that names the first of these rows, if there is one."""
        if rows.any():
            place = f"{self.source} {self.lines[rows.argmax()]}, column {quoted(column)}: "
            raise InputError(place, *problem)


class Table(NamedTuple):
    name: str
    """For messages: `rents.csv`, or `the data` for a frame."""
    fields: dict[Use, Field]
    chunks: Chunks[Frame]
    notes: list[str]
    """What was skipped or converted."""
