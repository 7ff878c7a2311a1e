"""From a file that has been read to the arrays that an estimator fits."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from surestep._columns.dialect import Habits
from surestep._columns.markers import blank_markers
from surestep._columns.sparse_rows import Data, SparseRows
from surestep._columns.table import Table
from surestep._core import Floats, InputError, Mask, Ranks, listed
from surestep._encoding.design import Matrix, assemble
from surestep._encoding.features import notes_on
from surestep._encoding.formula.feature import Feature, Formula
from surestep._encoding.holdout import training_rows
from surestep._encoding.plan import Draft, Plan
from surestep._encoding.selection import Selection, select_indices
from surestep._encoding.target import (
    Target,
    libsvm_target,
)
from surestep._losses.protocol import Loss


@dataclass(frozen=True)
class EncodedRows:
    """This rank's rows."""

    matrix: Matrix
    target: Floats
    weights: Floats | None
    ranks: Ranks = field(default_factory=Ranks)
    offset: Floats | None = None
    clusters: NDArray[np.int64] | None = None
    """Each row's cluster, numbered from 0 over all ranks."""

    def __len__(self) -> int:
        return len(self.target)

    def count(self) -> int:
        """The number of rows on all ranks together."""
        return self.ranks.tally(len(self))

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def members(self, weights: Floats) -> sparse.csr_matrix:
        """A row for each cluster of all ranks, with the weights of this rank's rows in it."""
        assert self.clusters is not None
        names = np.unique(self.ranks.join(np.unique(self.clusters)))
        places = np.searchsorted(names, self.clusters), np.arange(len(self))
        return sparse.csr_matrix((weights, places), (len(names), len(self)))

    def take(self, rows: Mask) -> Self:
        names = "matrix", "target", "weights", "offset", "clusters"
        parts = {name: getattr(self, name) for name in names}
        return replace(self, **{k: each[rows] for k, each in parts.items() if each is not None})

    def deviations(self) -> Floats:
        """Each term's standard deviation over all ranks' rows."""
        zeros = np.zeros(self.matrix.shape[1])
        share, mean, variance = len(self) / self.count(), zeros, zeros
        if share and len(zeros):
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
    offset: Formula | None
    has_intercept: bool
    """False if a formula leaves it out."""
    cluster: str | None
    incomplete: int
    """How many rows were left out for a gap, besides those with no target."""

    @property
    def has_formula(self) -> bool:
        return isinstance(self.features[0], Formula)


def prepare(
    data: Data,
    target_name: str | None,
    *,
    classify: bool | None = None,
    loss: Loss | None = None,
    selection: Selection = Selection(),  # noqa: B008 (it is frozen)
    weights_name: str | None = None,
    holdout: float = 0.0,
    seed: int = 0,
) -> Dataset:
    """Medians and categories come from the training rows alone, so held-out scores are honest."""
    if isinstance(data, Table):
        data = blank_markers(data)
    notes, ranks = list(data.notes), data.ranks
    if isinstance(data, SparseRows):
        if target_name or weights_name or selection != Selection():
            raise InputError(
                f"{data.source} is a LIBSVM file, which has no named columns; leave out "
                "--target, --formula and the other options that name them"
            )
        target = libsvm_target(data, classify)
        training = training_rows(target, holdout, seed, ranks)
        draft = Draft(None, target, training, select_indices(data, training))
    elif not target_name:
        raise InputError(
            f"pass --target with the column to predict; {data.source} has {listed(data.names)}"
        )
    else:
        plan = Plan(data, target_name, selection, weights_name, notes)
        del data
        draft = plan.draft(classify, loss, holdout, seed)
        del plan  # The text goes before the matrix comes.

    features = [feature for feature, _ in draft.learned]
    blocks, findings, _ = zip(*(typed for _, typed in draft.learned), strict=True)
    notes += [*draft.target.notes, *notes_on(features, findings)]

    def encoded(rows: Mask) -> EncodedRows:
        own: list[Any] = [draft.weights, draft.offsets, draft.clusters]
        weights, offsets, clusters = (None if each is None else each[rows] for each in own)
        matrix = assemble(blocks, len(rows), rows)
        return EncodedRows(matrix, draft.target.values[rows], weights, ranks, offsets, clusters)

    return Dataset(
        *(draft.target_name, draft.target, features, encoded(draft.training)),
        held_out=encoded(~draft.training) if holdout else None,
        notes=notes,
        habits=draft.habits,
        offset=draft.offset,
        has_intercept=draft.has_intercept,
        cluster=selection.cluster,
        incomplete=draft.incomplete,
    )
