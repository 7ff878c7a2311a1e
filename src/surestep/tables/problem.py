"""From a file that has been read to the arrays that an estimator fits."""

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import train_test_split

from surestep.tables.errors import InputError, counted, listed, quoted
from surestep.tables.features import Feature, Matrix, encode
from surestep.tables.libsvm import SparseRows
from surestep.tables.reading import Data
from surestep.tables.selection import Selection, select_features, select_indices
from surestep.tables.table import Floats, Mask
from surestep.tables.target import Target, libsvm_target, read_weights, table_target


@dataclass(frozen=True)
class Rows:
    matrix: Matrix
    target: Floats
    weights: Floats | None

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Mask) -> "Rows":
        if rows.all():
            return self
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.matrix[rows], self.target[rows], weights)


@dataclass(frozen=True)
class Problem:
    target_name: str | None
    target: Target
    features: list[Feature]
    training: Rows
    held_out: Rows | None
    notes: list[str]


def prepare(
    data: Data,
    target_name: str | None,
    *,
    classify: bool | None = None,
    selection: Selection = Selection(),  # noqa: B008 (it is frozen)
    weights_name: str | None = None,
    holdout: float = 0.0,
    seed: int = 0,
) -> Problem:
    """Medians and categories come from the training rows alone, so held-out scores are honest."""
    notes, weights = list(data.notes), None
    if isinstance(data, SparseRows):
        if target_name or weights_name or selection != Selection():
            raise InputError(
                f"{data.source} is a LIBSVM file, which has no named columns; leave out "
                "--target, --weights, --features, --exclude and --categorical"
            )
        target = libsvm_target(data, classify)
        training = _split(target, holdout, seed)
        features = select_indices(data, training)
    else:
        if not target_name:
            raise InputError(
                f"pass --target with the column to predict; {data.source} has {listed(data.names)}"
            )
        column = data.column(target_name)
        target_name = column.name
        if not column.present.any():
            raise column.error("the target has no values")
        if gaps := int(np.sum(~column.present)):
            notes.append(f"Left out {counted(gaps, 'row')} where {quoted(target_name)} is missing.")
            data = data.take(column.present)
        if len(data) < 2:
            raise InputError(f"{data.source} has one row to fit; it takes at least two")
        target = table_target(data.column(target_name), classify)
        weights = read_weights(data.column(weights_name)) if weights_name else None
        training = _split(target, holdout, seed)
        reserved = [target_name, weights_name] if weights_name else [target_name]
        features, feature_notes = select_features(data, selection, reserved, training)
        notes += feature_notes

    encoded = encode(features, data)
    rows = Rows(encoded.matrix, target.values, weights)
    held_out = None if training.all() else rows.take(~training)
    notes += [*target.notes, *encoded.notes]
    return Problem(target_name, target, features, rows.take(training), held_out, notes)


def _split(target: Target, holdout: float, seed: int) -> Mask:
    """Which rows to fit. Each class keeps its share, and at least one row."""
    training = np.ones(len(target.values), dtype=bool)
    if not holdout:
        return training
    rows = np.arange(len(training))
    if target.classes:
        _, inverse, counts = np.unique(target.values, return_inverse=True, return_counts=True)
        rows = rows[counts[inverse] > 1]
    too_few = InputError(f"{counted(len(training), 'row')} cannot be split by --holdout {holdout}")
    try:
        strata = target.values[rows] if target.classes else None
        _, held_out = train_test_split(rows, test_size=holdout, random_state=seed, stratify=strata)
    except ValueError as error:
        raise too_few from error
    training[held_out] = False
    loses_class = target.classes and len(np.unique(target.values[training])) < len(target.classes)
    if loses_class or min(len(held_out), training.sum()) < 2:
        raise too_few
    return training
