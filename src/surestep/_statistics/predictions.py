"""A model's predictions for a table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from surestep._columns.markers import blank_markers
from surestep._columns.sparse_rows import Data
from surestep._columns.table import Table, name_key
from surestep._core import InputError, quoted
from surestep._encoding.features import Matrix, encode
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
    copied = []
    if isinstance(data, Table):
        _require_exact_names(model, data)
        copied, data = data.select(keep), blank_markers(data, optional=model.missing)
    elif keep:
        raise InputError(f"{data.source} is a LIBSVM file, which has no named columns to --keep")
    matrix, notes = encode(model.features, data)
    predictions = _predict(model, matrix, data.source)
    kept = {column.name: column.text.replace("", None) for column in copied}
    if clashes := kept.keys() & predictions.keys():
        raise InputError(
            f"cannot --keep {quoted(min(clashes))}: the output has that column already"
        )
    return kept | predictions, [*data.notes, *notes]


def _require_exact_names(model: TableModel, table: Table) -> None:
    """Where the model tells `x` from `X`, neither may stand in for the other."""
    uses = Counter(map(name_key, [*model.columns, model.target or ""]))
    for name in model.columns:
        if uses[name_key(name)] > 1 and (found := table.column(name).name) != name:
            raise InputError(
                f"{table.source} has {quoted(found)} but no column {quoted(name)}, "
                "and this model tells such names apart"
            )


def _predict(model: TableModel, matrix: Matrix, source: str) -> Predictions:
    estimator = estimator_of(model)
    with np.errstate(over="ignore", invalid="ignore"):
        is_classifier = isinstance(estimator, LinearClassifier)
        values = (estimator.decision_function if is_classifier else estimator.predict)(matrix)
    values = values.reshape(matrix.shape[0], -1)
    if len(overflows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        raise InputError(f"{source}, data row {overflows[0] + 1}: its values are too large")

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
