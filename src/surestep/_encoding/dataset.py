"""From a file that has been read to the arrays that an estimator fits."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from surestep._columns.decimal_mark import habits_of
from surestep._columns.dialect import Habits
from surestep._columns.markers import blank_markers
from surestep._columns.sparse_rows import Data, SparseRows
from surestep._columns.table import Table
from surestep._core import Floats, InputError, Mask, Ranks, counted, listed, quoted
from surestep._encoding.design import Matrix, assemble
from surestep._encoding.features import Feature, notes_on
from surestep._encoding.selection import Selection, select_features, select_indices
from surestep._encoding.target import Target, libsvm_target, read_weights, table_target, target_gaps


@dataclass(frozen=True)
class EncodedRows:
    """This rank's rows."""

    matrix: Matrix
    target: Floats
    weights: Floats | None
    ranks: Ranks = field(default_factory=Ranks)

    def __len__(self) -> int:
        return len(self.target)

    def count(self) -> int:
        """The number of rows on all ranks together."""
        return self.ranks.tally(len(self))

    def deviations(self) -> Floats:
        """Each term's standard deviation over all ranks' rows."""
        share, mean, variance = len(self) / self.count(), 0.0, 0.0
        if share:
            moments = StandardScaler(with_mean=False).fit(self.matrix)
            mean, variance = moments.mean_, moments.var_
        centre = self.ranks.tally(share * mean)
        return np.sqrt(self.ranks.tally(share * (variance + (mean - centre) ** 2)))


@dataclass(frozen=True)
class Dataset:
    target_name: str | None
    target: Target
    features: list[Feature]
    training: EncodedRows
    held_out: EncodedRows | None
    notes: list[str]
    habits: Habits


def prepare(
    data: Data,
    target_name: str | None,
    *,
    classify: bool | None = None,
    selection: Selection = Selection(),  # noqa: B008 (it is frozen)
    weights_name: str | None = None,
    holdout: float = 0.0,
    seed: int = 0,
) -> Dataset:
    """Medians and categories come from the training rows alone, so held-out scores are honest."""
    if isinstance(data, Table):
        data = blank_markers(data)
    notes, weights, ranks = list(data.notes), None, data.ranks
    if isinstance(data, SparseRows):
        if target_name or weights_name or selection != Selection():
            raise InputError(
                f"{data.source} is a LIBSVM file, which has no named columns; leave out "
                "--target, --weights, --features, --exclude, --categorical and --numeric"
            )
        target = libsvm_target(data, classify)
        training = _split(target, holdout, seed, ranks)
        learned, habits = select_indices(data, training), Habits()
    else:
        if not target_name:
            raise InputError(
                f"pass --target with the column to predict; {data.source} has {listed(data.names)}"
            )
        target_name = data.column(target_name).name
        is_categorical = data.column(target_name) in data.select(selection.categorical)
        if classify is None and data.column(target_name) in data.select(selection.numeric):
            classify = False
        data, weights = _rows_to_fit(data, target_name, is_categorical, weights_name, notes)
        target = table_target(data.column(target_name), classify, is_categorical)
        training = _split(target, holdout, seed, ranks)
        reserved = [target_name, weights_name] if weights_name else [target_name]
        learned, feature_notes = select_features(data, selection, reserved, training)
        notes += feature_notes
        habits = habits_of(data, target_name)
    del data  # The text goes before the matrix comes.

    features = [feature for feature, _ in learned]
    blocks, findings = zip(*(typed for _, typed in learned), strict=True)
    notes += [*target.notes, *notes_on(features, findings)]

    def encoded(rows: Mask) -> EncodedRows:
        matrix = assemble(blocks, len(rows), rows)
        own_weights = None if weights is None else weights[rows]
        return EncodedRows(matrix, target.values[rows], own_weights, ranks)

    held_out = encoded(~training) if holdout else None
    return Dataset(target_name, target, features, encoded(training), held_out, notes, habits)


def _rows_to_fit(
    table: Table, target_name: str, is_categorical: bool, weights_name: str | None, notes: list[str]
) -> tuple[Table, Floats | None]:
    """The rows that have a target and a weight above 0, with their weights."""
    column, weights = table.column(target_name), None
    gaps = target_gaps(column, is_categorical)
    if not column.count(~gaps):
        raise column.error("the target has no values")
    if count := column.count(gaps):
        own = (
            column.text.filter(gaps & column.present) if column.count(gaps & column.present) else ()
        )
        marks = column.ranks.gather({mark.strip() for mark in own})
        written = f" or is {listed(sorted(set().union(*marks)))}" if any(marks) else ""
        notes.append(
            f"Left out {counted(count, 'row')} where {quoted(target_name)} is missing{written}."
        )
        table = table.take(~gaps)
    if weights_name:
        weights = read_weights(table.column(weights_name))
        if zeros := column.count(weights == 0):
            notes.append(f"Left out {counted(zeros, 'row')} with the weight 0.")
            table, weights = table.take(weights > 0), weights[weights > 0]
    if table.ranks.tally(len(table)) < 2:
        raise InputError(f"{table.source} has one row to fit; it takes at least two")
    return table, weights


def _split(target: Target, holdout: float, seed: int, ranks: Ranks) -> Mask:
    """Which of this rank's rows to fit. All draw the whole split, so shards do not change it."""
    own = len(target.values)
    if not holdout:
        return np.ones(own, dtype=bool)
    start, count = ranks.span(own)
    classes = ranks.join(target.values.astype(np.int16)) if target.classes else None
    return _draw_split(count, classes, holdout, seed)[start : start + own].copy()


def _draw_split(count: int, classes: NDArray[np.int16] | None, holdout: float, seed: int) -> Mask:
    """Each class keeps its share, and at least one row."""
    training, rows = np.ones(count, dtype=bool), np.arange(count)
    if classes is not None:
        rows = rows[np.bincount(classes)[classes] > 1]
    too_few = InputError(f"{counted(len(training), 'row')} cannot be split by --holdout {holdout}")
    try:
        strata = None if classes is None else classes[rows]
        _, held_out = train_test_split(rows, test_size=holdout, random_state=seed, stratify=strata)
    except ValueError as error:
        raise too_few from error
    training[held_out] = False
    loses_class = classes is not None and len(np.unique(classes[training])) <= classes.max()
    if loses_class or min(len(held_out), training.sum()) < 2:
        raise too_few
    return training
