"""From a file that has been read to the arrays that an estimator fits."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from surestep._columns.markers import blank_markers
from surestep._columns.numbers import has_decimal_commas
from surestep._columns.sparse_rows import Data, SparseRows
from surestep._columns.table import Table
from surestep._core import Floats, InputError, Mask, Ranks, counted, listed, quoted
from surestep._encoding.features import Feature, Matrix, encode
from surestep._encoding.selection import Selection, select_features, select_indices
from surestep._encoding.target import Target, libsvm_target, read_weights, table_target


@dataclass(frozen=True)
class EncodedRows:
    """This rank's rows."""

    matrix: Matrix
    target: Floats
    weights: Floats | None
    ranks: Ranks = field(default_factory=Ranks)

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Mask) -> "EncodedRows":
        if rows.all():
            return self
        weights = None if self.weights is None else self.weights[rows]
        return EncodedRows(self.matrix[rows], self.target[rows], weights, self.ranks)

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
    decimal_comma: bool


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
                "--target, --weights, --features, --exclude and --categorical"
            )
        target = libsvm_target(data, classify)
        training = _split(target, holdout, seed, ranks)
        features = select_indices(data, training)
    else:
        if not target_name:
            raise InputError(
                f"pass --target with the column to predict; {data.source} has {listed(data.names)}"
            )
        column = data.column(target_name)
        target_name = column.name
        if not column.count(column.present):
            raise column.error("the target has no values")
        if gaps := column.count(~column.present):
            notes.append(f"Left out {counted(gaps, 'row')} where {quoted(target_name)} is missing.")
            data = data.take(column.present)
        if weights_name:
            weights = read_weights(data.column(weights_name))
            if zeros := column.count(weights == 0):
                notes.append(f"Left out {counted(zeros, 'row')} with the weight 0.")
                data, weights = data.take(weights > 0), weights[weights > 0]
        if ranks.tally(len(data)) < 2:
            raise InputError(f"{data.source} has one row to fit; it takes at least two")
        column = data.column(target_name)
        target = table_target(column, classify, column in data.select(selection.categorical))
        training = _split(target, holdout, seed, ranks)
        reserved = [target_name, weights_name] if weights_name else [target_name]
        features, feature_notes = select_features(data, selection, reserved, training)
        notes += feature_notes

    encoded = encode(features, data)
    rows = EncodedRows(encoded.matrix, target.values, weights, ranks)
    held_out = rows.take(~training) if holdout else None
    notes += [*target.notes, *encoded.notes]
    comma = isinstance(data, Table) and has_decimal_commas(data)
    return Dataset(target_name, target, features, rows.take(training), held_out, notes, comma)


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
