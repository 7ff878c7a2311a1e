"""Which columns a model uses, and as what."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surestep._columns.dates import holds_dates
from surestep._columns.labels import MAX_LABELS, count_labels
from surestep._columns.numbers import holds_numbers, refuse_units
from surestep._columns.sparse_rows import SparseRows
from surestep._columns.spread import are_unique, median
from surestep._columns.table import Column, Table
from surestep._core import InputError, Mask, quoted
from surestep._encoding.features import READERS, Category, Feature, Indices, Quantity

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


class _UnusableError(Exception):
    """Why a column cannot be a feature: a note if it came by default, an error if it was named."""


def select_features(
    table: Table, selection: Selection, reserved: Sequence[str], training: Mask
) -> tuple[list[Feature], list[str]]:
    """Learn features from the `training` rows, with notes. No `reserved` column is one."""
    named = table.select(selection.features)
    categorical = table.select(selection.categorical)
    taken = table.select(reserved)
    for column in taken:
        # The target, which comes first, may be named as categorical to make classes of it.
        if column in named or (column in categorical and column is not taken[0]):
            raise column.error("the target or the weights cannot also be a feature")
    skipped = {*taken, *table.select(selection.exclude)}

    features: list[Feature] = []
    notes: list[str] = []
    for column in dict.fromkeys(named + categorical) if named else table.columns:
        if column in skipped:
            continue
        if not column.name:
            notes.append(f"Left out column {table.columns.index(column) + 1}: it has no name.")
            continue
        table.column(column.name)  # Refuses a name that `predict` could not find again.
        try:
            if column in categorical:
                features.append(_category(column, training, notes, forced=True))
            else:
                features.append(_feature(column, training, notes, named=column in named))
        except _UnusableError as reason:
            if column in named + categorical:
                raise column.error(str(reason)) from None
            notes.append(f"Left out {quoted(column.name)}: {reason}.")
    if not features:
        raise InputError(" ".join([f"{table.source} has no column to predict from.", *notes[:3]]))
    [(term, uses)] = Counter(term for feature in features for term in feature.terms).most_common(1)
    if uses > 1:
        raise InputError(
            f"{table.source}: two terms would be named {quoted(term)}; rename a column"
        )
    return features, notes


def select_indices(rows: SparseRows, training: Mask) -> list[Feature]:
    indices = np.unique(rows.ranks.join(np.unique(rows.values[training].indices))).tolist()
    if not indices:
        raise InputError(f"{rows.source} has no values in the rows to fit")
    return [Indices("libsvm", indices)]


def _feature(column: Column, training: Mask, notes: list[str], named: bool) -> Feature:
    if not column.is_readable:
        raise _UnusableError(f"its type is {column.stored.dtype.base_type()}")
    if not column.count(column.present[training]):
        raise _UnusableError("it has no values")
    if holds_dates(column):
        return _quantity(column, training, is_date=True)
    if not holds_numbers(column):
        refuse_units(column, _FILL_IN_ADVICE)
        return _category(column, training, notes, forced=False)
    if not named and _ID_NAME.fullmatch(column.name) and _is_serial_number(column):
        raise _UnusableError("it looks like an ID; name it in --features to keep it")
    return _quantity(column, training, is_date=False)


def _is_serial_number(column: Column) -> bool:
    fractions = column.cells.str.contains(r"[.,]\d*[1-9]")
    return not column.count(fractions) and are_unique(column.cells, column.ranks)


def _quantity(column: Column, training: Mask, is_date: bool) -> Quantity:
    values = READERS["date" if is_date else "number"](column, _FILL_IN_ADVICE)[training]
    gaps = np.isnan(values)
    has_gaps, fill = column.count(gaps) > 0, median(values[~gaps], column.ranks)
    if not has_gaps and not column.count(values != fill):
        raise _UnusableError("it has one value throughout")
    return Quantity(column.name, "date" if is_date else "number", fill, has_gaps)


def _category(column: Column, training: Mask, notes: list[str], forced: bool) -> Category:
    labels = count_labels(column.cells.filter(training), column.ranks)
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
    return Category(column.name, "category", baseline, others, has_gaps)
