"""How a column of a table, or the indices of a LIBSVM file, become terms of the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Annotated, Literal, NamedTuple, Protocol, Self

import numpy as np
import polars as pl
from pydantic import Field, StrictBool, StrictInt
from scipy import sparse

from surestep._columns.kinds import read_quantity
from surestep._columns.labels import UNKNOWN, label_codes, label_keys
from surestep._columns.numbers import Scale, unit_of
from surestep._columns.sparse_rows import MAX_INDEX, Data, SparseRows
from surestep._columns.spread import median
from surestep._columns.table import Column, Table
from surestep._core import Floats, InputError, Mask, counted, listed, quoted
from surestep._encoding.design import Block, Entries, Matrix, assemble

# The fields of the features are also their schema in the model file.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]

_EXAMPLES = 3


@dataclass
class Findings:
    """What there is to tell about a feature's cells. Those of several batches add up."""

    counts: Counter[str] = field(default_factory=Counter)
    unseen: list[str] = field(default_factory=list)
    conversions: list[str] = field(default_factory=list)
    parts: list["Findings"] = field(default_factory=list)
    """Those of the columns that a formula reads."""

    def __add__(self, other: Self) -> "Findings":
        unseen = list(dict.fromkeys(self.unseen + other.unseen))[: _EXAMPLES + 1]
        parts = [a + b for a, b in zip_longest(self.parts, other.parts, fillvalue=Findings())]
        conversions = self.conversions or other.conversions
        return Findings(self.counts + other.counts, unseen, conversions, parts)


class Typed(NamedTuple):
    """A feature's values, which no longer need the table's text."""

    block: Block | sparse.csr_matrix
    findings: Findings
    guessed: Mask | None = None
    """The rows of a column with a gap, or with a category not seen in fitting."""


class Span(NamedTuple):
    """Neighbouring terms that belong together."""

    name: str
    width: int
    has_categories: bool = False


class Reader(Protocol):
    """What every kind of feature does."""

    def read(self, data: Data) -> Typed: ...

    def notes(self, findings: Findings) -> list[str]: ...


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
    unit: str | None = None
    """What the fitted cells had beside their digits, such as `$` or `%`."""

    @classmethod
    def of(cls, column: Column, kind: Literal["number", "date"], fitted: Floats) -> Self:
        gaps, unit = np.isnan(fitted), unit_of(column) if kind == "number" else None
        fill = median(fitted[~gaps], column.ranks)
        return cls(column.name, kind, fill, column.count(gaps) > 0, unit)

    @property
    def terms(self) -> list[str]:
        value = self.name if self.kind == "number" else f"{self.name} (days)"
        return [value, *_missing_terms(self)]

    @property
    def spans(self) -> list[Span]:
        return [Span(self.name, len(self.terms))]

    def read(self, data: Data) -> Typed:
        column = table_in(data).column(self.name)
        values, conversions = read_quantity(column, self.kind, fitted=Scale(self.unit, self.fill))
        return self.typed(column, values, conversions)

    def typed(self, column: Column, values: Floats, conversions: list[str]) -> Typed:
        missing = np.isnan(values)
        values[missing] = self.fill
        entries = [Entries(0, values), Entries(1, missing)][: len(self.terms)]
        findings = Findings(Counter(missing=column.count(missing)), conversions=conversions)
        return Typed(Block(len(self.terms), entries), findings, missing)

    def notes(self, findings: Findings) -> list[str]:
        fill = f"{self.fill:.10g}" if self.kind == "number" else np.datetime64(int(self.fill), "D")
        gaps = _missing_notes(self, findings, f"filled with the median, {fill}")
        return [*gaps, *findings.conversions]


@dataclass(frozen=True)
class Category:
    """One 0/1 term for each of `categories`. The baseline has none; the unseen count as it."""

    name: str
    kind: Literal["category"]
    baseline: str
    categories: list[str]
    missing_term: StrictBool

    def __post_init__(self) -> None:
        if label_keys(pl.Series(self.levels)).is_duplicated().any():
            raise ValueError(f"{self.name!r} lists a category twice")

    @property
    def levels(self) -> list[str]:
        return [self.baseline, *self.categories]

    @property
    def terms(self) -> list[str]:
        return [*(f"{self.name} = {label}" for label in self.categories), *_missing_terms(self)]

    @property
    def spans(self) -> list[Span]:
        return [Span(self.name, len(self.terms), has_categories=True)]

    def read(self, data: Data) -> Typed:
        column = table_in(data).column(self.name)
        labels, present = column.labels, column.present
        codes = label_codes(labels, self.levels)
        is_unseen = (codes == UNKNOWN) & present
        if self.missing_term:
            codes[~present] = len(self.categories) + 1
        examples = labels.filter(is_unseen).unique(maintain_order=True).head(_EXAMPLES + 1)
        counts = Counter(missing=column.count(~present), unseen=column.count(is_unseen))
        told = (Findings(unseen=each) for each in data.ranks.gather(examples.to_list()))
        block = Block(len(self.terms), [Entries(codes - 1, codes > 0)])
        return Typed(block, sum(told, Findings(counts)), is_unseen | ~present)

    def notes(self, findings: Findings) -> list[str]:
        as_baseline = f"treated as {quoted(self.baseline)}"
        notes = _missing_notes(self, findings, "kept apart" if self.missing_term else as_baseline)
        if count := findings.counts["unseen"]:
            more = " and more" if len(findings.unseen) > _EXAMPLES else ""
            notes.append(
                f"{quoted(self.name)} has {counted(count, 'row')} with a category not seen "
                f"in fitting ({listed(findings.unseen[:_EXAMPLES])}{more}): {as_baseline}."
            )
        return notes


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

    @property
    def spans(self) -> list[Span]:
        return [Span("indices", len(self.indices))]

    def read(self, data: Data) -> Typed:
        if not isinstance(data, SparseRows):
            raise InputError(f"{data.source} is a table, but the model was fitted to LIBSVM rows")
        entries, indices = data.values.tocoo(), np.array(self.indices)
        terms = np.searchsorted(indices, entries.col).clip(max=len(indices) - 1)
        seen = indices[terms] == entries.col
        matrix = sparse.csr_matrix(
            (entries.data[seen], (entries.row[seen], terms[seen])), (len(data), len(indices))
        )
        return Typed(matrix, Findings(Counter(unseen=int(data.ranks.tally(np.sum(~seen))))))

    def notes(self, findings: Findings) -> list[str]:
        ignored = findings.counts["unseen"]
        note = f"Ignored {counted(ignored, 'value')} at indices not seen in fitting."
        return [note] if ignored else []


def encode(features: Sequence[Reader], data: Data) -> Encoded:
    """The design matrix, in the order of the features' terms and in the user's own units."""
    blocks, findings, _ = zip(*(feature.read(data) for feature in features), strict=True)
    return Encoded(assemble(blocks, len(data)), notes_on(features, findings))


def notes_on(features: Sequence[Reader], findings: Sequence[Findings]) -> list[str]:
    pairs = zip(features, findings, strict=True)
    return [note for feature, found in pairs for note in feature.notes(found)]


def table_in(data: Data) -> Table:
    if not isinstance(data, Table):
        raise InputError(f"{data.source} holds LIBSVM rows, but the model was fitted to a table")
    return data


def _missing_terms(feature: Quantity | Category) -> list[str]:
    return [f"{feature.name} (missing)"] if feature.missing_term else []


def _missing_notes(feature: Quantity | Category, findings: Findings, rule: str) -> list[str]:
    count, term = findings.counts["missing"], ", with a term of its own" * feature.missing_term
    note = f"{quoted(feature.name)} has {counted(count, 'missing value')}: {rule}{term}."
    return [note] if count else []
