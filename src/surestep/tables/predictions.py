"""A model's predictions for a file, and the CSV that holds them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from surestep.linear_model import LinearClassifier
from surestep.tables.choices import Loss
from surestep.tables.errors import InputError, quoted
from surestep.tables.features import Matrix, encode
from surestep.tables.markers import blank_markers
from surestep.tables.model import Model
from surestep.tables.reading import Data
from surestep.tables.table import Table, name_key

Columns = dict[str, pl.Series]

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"


def predict_rows(model: Model, data: Data, keep: Sequence[str] = ()) -> tuple[Columns, list[str]]:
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


def _require_exact_names(model: Model, table: Table) -> None:
    """Where the model tells `x` from `X`, neither may stand in for the other."""
    uses = Counter(map(name_key, [*model.columns, model.target or ""]))
    for name in model.columns:
        if uses[name_key(name)] > 1 and (found := table.column(name).name) != name:
            raise InputError(
                f"{table.source} has {quoted(found)} but no column {quoted(name)}, "
                "and this model tells such names apart"
            )


def _predict(model: Model, matrix: Matrix, source: str) -> Columns:
    estimator = model.estimator()
    with np.errstate(over="ignore", invalid="ignore"):
        is_classifier = isinstance(estimator, LinearClassifier)
        values = (estimator.decision_function if is_classifier else estimator.predict)(matrix)
    values = values.reshape(matrix.shape[0], -1)
    if len(overflows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        raise InputError(f"{source}, data row {overflows[0] + 1}: its values are too large")

    if model.classes:
        columns = {"prediction": pl.Series(model.classes).gather(estimator.predict(matrix))}
        if model.loss is Loss.LOG_LOSS:
            for name, chances in zip(model.classes, estimator.predict_proba(matrix).T, strict=True):
                columns[f"probability_{name}"] = pl.Series(chances)
        return columns
    columns = {"prediction": pl.Series(values[:, 0])}
    if model.quantiles and len(model.quantiles) > 1:
        for quantile, fit in zip(model.quantiles, values.T, strict=True):
            columns[f"quantile_{quantile}"] = pl.Series(fit)
    return columns


def as_csv(columns: Columns) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, the mark for text."""
    header = _as_text(pl.Series(list(columns))).to_list()
    cells = [_as_text(cells) if cells.dtype == pl.String else cells for cells in columns.values()]
    return pl.DataFrame(dict(zip(header, cells, strict=True))).write_csv()


def _as_text(cells: pl.Series) -> pl.Series:
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells)
