"""How a column of a table, or the indices of a LIBSVM file, become terms of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from pydantic import Field, StrictBool, StrictInt
from scipy import sparse

from surestep._columns.dates import read_dates, short_year_notes
from surestep._columns.labels import UNKNOWN, label_codes, label_keys
from surestep._columns.numbers import read_numbers
from surestep._columns.sparse_rows import MAX_INDEX, Data, SparseRows
from surestep._columns.table import Table
from surestep._core import Floats, InputError, counted, listed, quoted

READERS = {"number": read_numbers, "date": read_dates}

# The fields of the features are also their schema in the model file.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Matrix: TypeAlias = Floats | sparse.csr_matrix


class Encoded(NamedTuple):
    matrix: Matrix
    notes: list[str]


@dataclass(frozen=True)
class Quantity:
    """A number, or a date in days. Gaps take the value `fill`."""

    name: str
    kind: Literal["number", "date"]
    fill: Number
    missing_term: StrictBool

    @property
    def terms(self) -> list[str]:
        value = self.name if self.kind == "number" else f"{self.name} (days)"
        return [value, *_missing_terms(self)]

    def encode(self, data: Data) -> Encoded:
        column = _table(data).column(self.name)
        values = READERS[self.kind](column)
        missing = np.isnan(values)
        terms = [np.where(missing, self.fill, values), *([missing] if self.missing_term else [])]
        fill = f"{self.fill:.10g}" if self.kind == "number" else np.datetime64(int(self.fill), "D")
        notes = _missing_notes(self, column.count(missing), f"filled with the median, {fill}")
        if self.kind == "date":
            notes += short_year_notes(column)
        return Encoded(_sparse_columns(terms), notes)


@dataclass(frozen=True)
class Category:
    """One 0/1 term for each of `categories`. The baseline has none; the unseen count as it."""

    name: str
    kind: Literal["category"]
    baseline: str
    categories: list[str]
    missing_term: StrictBool

    def __post_init__(self) -> None:
        if label_keys(pl.Series([self.baseline, *self.categories])).is_duplicated().any():
            raise ValueError(f"{self.name!r} lists a category twice")

    @property
    def terms(self) -> list[str]:
        return [*(f"{self.name} = {label}" for label in self.categories), *_missing_terms(self)]

    def encode(self, data: Data) -> Encoded:
        column = _table(data).column(self.name)
        codes = label_codes(column.cells, [self.baseline, *self.categories])
        unseen = column.cells.filter((codes == UNKNOWN) & column.present)
        if self.missing_term:
            codes = np.where(column.present, codes, len(self.categories) + 1)
        rows = np.flatnonzero(codes > 0)
        shape = (len(codes), len(self.terms))
        matrix = sparse.csc_matrix((np.ones(len(rows)), (rows, codes[rows] - 1)), shape)

        as_baseline = f"treated as {quoted(self.baseline)}"
        rule = "kept apart" if self.missing_term else as_baseline
        notes = _missing_notes(self, column.count(~column.present), rule)
        if count := data.ranks.tally(len(unseen)):
            distinct = data.ranks.gather(unseen.unique(maintain_order=True))
            examples = listed(pl.concat(distinct).unique(maintain_order=True).to_list(), most=3)
            notes.append(
                f"{quoted(self.name)} has {counted(count, 'row')} with a category not seen "
                f"in fitting ({examples}): {as_baseline}."
            )
        return Encoded(matrix, notes)


@dataclass(frozen=True)
class Indices:
    """The LIBSVM indices seen in fitting. Keeping only those makes a huge index cost nothing."""

    kind: Literal["libsvm"]
    indices: Annotated[list[Annotated[StrictInt, Field(ge=0, le=MAX_INDEX)]], Field(min_length=1)]

    def __post_init__(self) -> None:
        if (np.diff(self.indices) <= 0).any():
            raise ValueError("'indices' must ascend")

    @property
    def terms(self) -> list[str]:
        return [str(index) for index in self.indices]

    def encode(self, data: Data) -> Encoded:
        if not isinstance(data, SparseRows):
            raise InputError(f"{data.source} is a table, but the model was fitted to LIBSVM rows")
        entries, indices = data.values.tocoo(), np.array(self.indices)
        terms = np.searchsorted(indices, entries.col).clip(max=len(indices) - 1)
        seen = indices[terms] == entries.col
        matrix = sparse.csr_matrix(
            (entries.data[seen], (entries.row[seen], terms[seen])), (len(data), len(indices))
        )
        ignored = data.ranks.tally(np.sum(~seen))
        note = f"Ignored {counted(ignored, 'value')} at indices not seen in fitting."
        return Encoded(matrix, [note] if ignored else [])


Feature = Annotated[Quantity | Category | Indices, Field(discriminator="kind")]


def encode(features: Sequence[Feature], data: Data) -> Encoded:
    """The design matrix, in the order of the features' terms and in the user's own units."""
    blocks = [feature.encode(data) for feature in features]
    matrix = sparse.hstack([block.matrix for block in blocks])
    is_dense = 2 * matrix.nnz > matrix.shape[0] * matrix.shape[1]
    notes = [note for block in blocks for note in block.notes]
    return Encoded(matrix.toarray("C") if is_dense else matrix.tocsr(), notes)


def _sparse_columns(columns: Sequence[Floats]) -> sparse.csc_matrix:
    """Several times as fast as SciPy's conversion, which goes by way of coordinates."""
    rows = [np.flatnonzero(column != 0) for column in columns]
    values = np.concatenate([column[own] for column, own in zip(columns, rows, strict=True)])
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_matrix((values, np.concatenate(rows), starts), (len(columns[0]), len(rows)))


def _table(data: Data) -> Table:
    if not isinstance(data, Table):
        raise InputError(f"{data.source} holds LIBSVM rows, but the model was fitted to a table")
    return data


def _missing_terms(feature: Quantity | Category) -> list[str]:
    return [f"{feature.name} (missing)"] if feature.missing_term else []


def _missing_notes(feature: Quantity | Category, count: int, rule: str) -> list[str]:
    term = ", with a term of its own" if feature.missing_term else ""
    note = f"{quoted(feature.name)} has {counted(count, 'missing value')}: {rule}{term}."
    return [note] if count else []
