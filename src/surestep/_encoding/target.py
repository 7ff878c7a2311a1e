"""The column to predict, and the weights of its rows."""

from typing import NamedTuple

import numpy as np
import polars as pl

from surestep._columns.cells import is_placeholder, is_text
from surestep._columns.dates import holds_dates
from surestep._columns.kinds import kind_of
from surestep._columns.labels import count_labels, in_order, label_codes, label_keys
from surestep._columns.numbers import conversion_notes, holds_numbers, read_numbers
from surestep._columns.sparse_rows import SparseRows
from surestep._columns.spread import smallest_distinct
from surestep._columns.table import Column, Table
from surestep._core import Floats, InputError, Mask, Ranks, quoted
from surestep._losses.protocol import Loss
from surestep._losses.tweedie import LogLink

MAX_CLASSES = 1_000
MAX_AUTOMATIC_LIBSVM_CLASSES = 100

_CLASSES_ADVICE = ", or pass the column to --categorical if these are classes"


class Target(NamedTuple):
    values: Floats
    """The numbers to predict, or each row's position in `classes`."""
    classes: list[str] | None
    notes: tuple[str, ...] = ()


def target_gaps(column: Column, categorical: bool = False) -> Mask:
    """The rows with nothing to learn from. A `?` is no class, but `-` beside `+` is one."""
    if categorical or not is_text(column.stored.dtype):
        return ~column.present
    placeholders = column.where(is_placeholder)
    if column.count(placeholders) and not holds_numbers(column):
        others = count_labels(column.cells.filter(~placeholders), column.ranks).names
        if len(others) < 2 or "+" in others:
            placeholders = column.where(lambda cells: cells.is_in(["?", "NaN", "nan"]))
    return ~column.present | placeholders


def table_target(column: Column, classify: bool | None, categorical: bool = False) -> Target:
    """Read a column that has no gaps. With `classify` None, its values decide."""
    notes: list[str] = []
    if categorical:
        if classify is False:
            raise column.error("a --categorical target needs a loss for classes, such as log_loss")
    elif holds_dates(column) and not classify:
        raise column.error("the target holds dates; give it as a number, such as a count of days")
    else:
        is_number = classify is False or holds_numbers(column)
        if classify is None or (classify and is_number):
            kind, notes = kind_of(column, _CLASSES_ADVICE)
            is_number = kind == "number"
        if is_number:
            # Even for classes: a word among numbers is more likely a slip than a class.
            values = read_numbers(column, _CLASSES_ADVICE)
            column.refuse(np.isnan(values), "is not a number; pass it to --missing")
            if classify is None:
                classify = _are_binary(values, column.ranks)
            if not classify:
                return Target(values, None, (*notes, *conversion_notes(column)))
    place = f"{column.table.source}, column {quoted(column.name)}"
    target = _classes(column.labels, column.name, place, column.ranks)
    return target._replace(notes=(*notes, *target.notes))


def derived_target(values: Floats, name: str, classify: bool | None, table: Table) -> Target:
    """The left side of a formula, such as `log(wage)` or `claims > 0`."""
    if classify or (classify is None and _are_binary(values, table.ranks)):
        return _classes(_as_labels(values), name, f"{table.source}, {quoted(name)}", table.ranks)
    return Target(values, None)


def check_domain(column: Column, values: Floats, loss: Loss | None) -> None:
    if isinstance(loss, LogLink):
        needs = f"gives a target that this loss cannot fit: it must be {loss.domain}"
        column.refuse(~loss.admits(values), needs)


def libsvm_target(rows: SparseRows, classify: bool | None) -> Target:
    """The format has no text, so a few whole numbers are taken for classes."""
    distinct = smallest_distinct(rows.labels, MAX_AUTOMATIC_LIBSVM_CLASSES + 1, rows.ranks)
    count = rows.ranks.tally(len(rows))
    are_few = len(distinct) <= min(MAX_AUTOMATIC_LIBSVM_CLASSES, max(10, count / 2))
    if classify or (classify is None and are_few and (distinct % 1 == 0).all()):
        return _classes(_as_labels(rows.labels), "label", rows.source, rows.ranks)
    return Target(rows.labels, None)


def read_weights(column: Column) -> Floats:
    weights = read_numbers(column)
    column.refuse(~(weights >= 0), "is not a weight; every row needs a number that is 0 or more")
    if not column.count(weights > 0):
        raise column.error("every weight is 0")
    return weights


def _are_binary(values: Floats, ranks: Ranks) -> bool:
    return set(smallest_distinct(values, 3, ranks)) in ({0, 1}, {-1, 1})


def _as_labels(values: Floats) -> pl.Series:
    return label_keys(pl.Series(values).cast(pl.String))


def _classes(cells: pl.Series, name: str, place: str, ranks: Ranks) -> Target:
    labels = count_labels(cells, ranks)
    count, rows = len(labels.names), ranks.tally(len(cells))
    if count == 1:
        raise InputError(
            f"{place}: every row has the class {quoted(labels.names[0])}; it takes two"
        )
    if count > MAX_CLASSES or labels.look_like_ids:
        raise InputError(
            f"{place}: {labels.amount} distinct values in {rows:,} rows are too many for classes "
            f"(the limit is {MAX_CLASSES:,}, and half of the rows)"
        )
    classes = in_order(labels.names)
    codes = label_codes(cells, classes).astype(float)
    return Target(codes, classes, tuple(labels.merge_notes(name)))
