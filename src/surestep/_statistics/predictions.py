"""A model's predictions for a table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from surestep._columns.markers import match_markers, unmatched_notes
from surestep._columns.sparse_rows import Data
from surestep._columns.table import Table, name_key
from surestep._core import InputError, quoted
from surestep._encoding.design import Matrix, assemble
from surestep._encoding.features import Findings, notes_on
from surestep._io.model_file import TableModel
from surestep.linear_model import LinearClassifier, LinearRegressor

Predictions = dict[str, pl.Series]


def estimator_of(model: TableModel) -> LinearRegressor | LinearClassifier:
    """An estimator that predicts a column for each fit, or a position in the model's classes."""
    estimator: LinearRegressor | LinearClassifier
    if model.classes:
        estimator = LinearClassifier(model.loss)
        estimator.classes_ = np.arange(len(model.classes))
    else:
        estimator = LinearRegressor(model.loss, quantile=model.quantiles or 0.5)
    estimator.coef_, estimator.intercept_ = np.array(model.coefficients), np.array(model.intercepts)
    estimator.n_features_in_ = estimator.coef_.shape[1]
    return estimator


def predict_rows(
    model: TableModel, data: Data, keep: Sequence[str] = ()
) -> tuple[Predictions, list[str]]:
    """The columns to `keep` and the predictions, one for each row of `data`, with notes."""
    predictor = Predictor(model, keep)
    return predictor.predict(data), predictor.notes


class Predictor:
    """Predicts one file, batch after batch, and gathers the notes on it."""

    def __init__(self, model: TableModel, keep: Sequence[str] = ()) -> None:
        self.model, self.keep, self.rows = model, keep, 0
        self._findings = [Findings() for _ in model.features]
        self._matched: set[str] = set()
        self._file_notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        return [*self._file_notes, *notes_on(self.model.features, self._findings)]

    def predict(self, data: Data) -> Predictions:
        """The columns to keep and the predictions, one for each row of `data`."""
        kept, self._file_notes = {}, list(data.notes)
        if isinstance(data, Table):
            _require_exact_names(self.model, data)
            kept = {column.name: column.text.replace("", None) for column in data.select(self.keep)}
            data, matched = match_markers(data)
            self._matched |= matched
            self._file_notes += unmatched_notes(data.dialect, self._matched)
        elif self.keep:
            raise InputError(
                f"{data.source} is a LIBSVM file, which has no named columns to --keep"
            )
        blocks, findings = zip(*(each.read(data) for each in self.model.features), strict=True)
        self._findings = [old + new for old, new in zip(self._findings, findings, strict=True)]
        predictions = _predict(self.model, assemble(blocks, len(data)), data.source, self.rows)
        self.rows += len(data)
        if clashes := kept.keys() & predictions.keys():
            raise InputError(
                f"cannot --keep {quoted(min(clashes))}: the output has that column already"
            )
        return kept | predictions


def _require_exact_names(model: TableModel, table: Table) -> None:
    """Where the model tells `x` from `X`, neither may stand in for the other."""
    uses = Counter(map(name_key, [*model.columns, model.target or ""]))
    for name in model.columns:
        if uses[name_key(name)] > 1 and (found := table.column(name).name) != name:
            raise InputError(
                f"{table.source} has {quoted(found)} but no column {quoted(name)}, "
                "and this model tells such names apart"
            )


def _predict(model: TableModel, matrix: Matrix, source: str, rows_above: int) -> Predictions:
    estimator = estimator_of(model)
    with np.errstate(over="ignore", invalid="ignore"):
        is_classifier = isinstance(estimator, LinearClassifier)
        values = (estimator.decision_function if is_classifier else estimator.predict)(matrix)
    values = values.reshape(matrix.shape[0], -1)
    if len(overflows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        row = rows_above + overflows[0] + 1
        raise InputError(f"{source}, data row {row}: its values are too large")

    if model.classes:
        columns = {"prediction": pl.Series(model.classes).gather(estimator.predict(matrix))}
        if hasattr(estimator, "predict_proba"):
            for name, chances in zip(model.classes, estimator.predict_proba(matrix).T, strict=True):
                columns[f"probability_{name}"] = pl.Series(chances)
        return columns
    columns = {"prediction": pl.Series(values[:, 0])}
    if model.quantiles and len(model.quantiles) > 1:
        for quantile, fit in zip(model.quantiles, values.T, strict=True):
            columns[f"quantile_{quantile}"] = pl.Series(fit)
    return columns
