"""Which columns a model uses, and as what."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from surestep._columns.kinds import kind_of, read_quantity
from surestep._columns.labels import MAX_LABELS, count_labels
from surestep._columns.numbers import holds_numbers
from surestep._columns.sparse_rows import SparseRows
from surestep._columns.spread import are_unique
from surestep._columns.table import Column, Table
from surestep._core import InputError, Mask, quoted
from surestep._encoding.features import Category, Indices, Quantity, Typed
from surestep._encoding.formula.feature import Feature
from surestep._encoding.formula.parsing import FormulaText

MAX_AUTOMATIC_CATEGORIES = 1_000

_ID_NAME = re.compile(
    r"(?i:(.*[ _.])?(id|index)|rownames?|unnamed: 0|__index_level_\d+__)|.*[a-z]I[Dd]"
)
_FILL_IN_ADVICE = ", or pass the column to --categorical or --exclude"


@dataclass(frozen=True)
class Selection:
    """The user's wishes. With no `features`, every column that is of use is one."""

    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    complete_cases: bool = False
    """Leave out the rows that have a gap, and do not fill it."""
    formula: FormulaText | None = None
    """It takes the place of all of the above."""
    offset: str | None = None
    cluster: str | None = None


Learned = tuple[Feature, Typed]


class _UnusableError(Exception):
    """Why a column cannot be a feature: a note if it came by default, an error if it was named."""


def select_features(
    table: Table,
    selection: Selection,
    reserved: Sequence[str],
    training: Mask,
    unless_named: Sequence[str] = (),
) -> tuple[list[Learned], list[str]]:
    """Learn features from the `training` rows, with notes. No `reserved` column is one."""
    named = table.select(selection.features)
    categorical = table.select(selection.categorical)
    numeric = table.select(selection.numeric)
    for column in set(numeric) & set(categorical):
        raise column.error("it cannot be both --numeric and --categorical")
    taken = table.select(reserved)
    for column in taken:
        # The target, which comes first, may be named as categorical to make classes of it.
        if column in named or (column in categorical and column is not taken[0]):
            raise column.error("the target or the weights cannot also be a feature")
    skipped = {*taken, *table.select(selection.exclude)}
    skipped |= set(table.select(unless_named)) - {*named, *categorical, *numeric}

    features: list[Learned] = []
    notes: list[str] = []
    for column in dict.fromkeys(named + categorical + numeric) if named else table.columns:
        if column in skipped:
            continue
        if not column.name:
            notes.append(f"Left out column {column.index + 1}: it has no name.")
            continue
        table.column(column.name)  # Refuses a name that `predict` could not find again.
        try:
            if column in categorical:
                features.append(_category(column, training, notes, forced=True))
            elif column in numeric:
                features.append(_quantity(column, training, "number"))
            else:
                features.append(_feature(column, training, notes, named=column in named))
        except _UnusableError as reason:
            if column in named + categorical + numeric:
                raise column.error(str(reason)) from None
            notes.append(f"Left out {quoted(column.name)}: {reason}.")
    if not features:
        raise InputError(" ".join([f"{table.source} has no column to predict from.", *notes[:3]]))
    terms = Counter(term for feature, _ in features for term in feature.terms)
    [(term, uses)] = terms.most_common(1)
    if uses > 1:
        raise InputError(
            f"{table.source}: two terms would be named {quoted(term)}; rename a column"
        )
    return features, notes


def select_indices(rows: SparseRows, training: Mask) -> list[Learned]:
    indices = np.unique(rows.ranks.join(np.unique(rows.values[training].indices))).tolist()
    if not indices:
        raise InputError(f"{rows.source} has no values in the rows to fit")
    feature = Indices("libsvm", indices)
    return [(feature, feature.read(rows))]


def _feature(column: Column, training: Mask, notes: list[str], named: bool) -> Learned:
    if not column.is_readable:
        raise _UnusableError(f"its type is {column.stored.dtype.base_type()}")
    if not column.count(column.present[training]):
        raise _UnusableError("it has no values")
    kind, reasons = kind_of(column, _FILL_IN_ADVICE)
    may_be_id = not named and kind != "date" and _ID_NAME.fullmatch(column.name)
    if may_be_id and holds_numbers(column) and _is_serial_number(column):
        raise _UnusableError("it looks like an ID; name it in --features to keep it")
    notes += reasons
    if kind == "category":
        return _category(column, training, notes, forced=False)
    return _quantity(column, training, kind)


def _is_serial_number(column: Column) -> bool:
    fractions = column.where(lambda cells: cells.str.contains(r"[.,]\d*[1-9]"))
    return not column.count(fractions) and are_unique(column.cells, column.ranks)


def _quantity(column: Column, training: Mask, kind: Literal["number", "date"]) -> Learned:
    values, conversions = read_quantity(column, kind, _FILL_IN_ADVICE)
    fitted = values[training]
    if not column.count(~np.isnan(fitted)):
        raise _UnusableError("it has no values")
    feature = Quantity.of(column, kind, fitted)
    if not column.count(fitted != feature.fill):
        raise _UnusableError("it has one value throughout")
    return feature, feature.typed(column, values, conversions)


def _category(column: Column, training: Mask, notes: list[str], forced: bool) -> Learned:
    labels = count_labels(column.labels.filter(training), column.ranks)
    count, has_gaps = len(labels.names), column.count(~column.present[training]) > 0
    like_an_id = f"it looks like an ID, with {labels.amount} distinct values"
    if count > MAX_LABELS:
        raise _UnusableError(f"{like_an_id}; the limit is {MAX_LABELS:,}")
    if not forced and (labels.look_like_ids or count > MAX_AUTOMATIC_CATEGORIES):
        raise _UnusableError(f"{like_an_id}; --categorical would keep it")
    if count + has_gaps < 2:
        raise _UnusableError("it has one value throughout")
    notes += labels.merge_notes(column.name)
    baseline = labels.names[int(np.argmax(labels.counts))]
    others = [name for name in labels.names if name != baseline]
    feature = Category(column.name, "category", baseline, others, has_gaps)
    return feature, feature.read(column.table)
