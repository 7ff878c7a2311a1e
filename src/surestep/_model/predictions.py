"""A model's predictions for a table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import log_expit, log_softmax

from surestep._columns.markers import match_markers, unmatched_notes
from surestep._columns.sparse_rows import Data
from surestep._columns.table import Table, name_key
from surestep._core import Floats, InputError, counted, quoted
from surestep._encoding.dataset import EncodedRows
from surestep._encoding.design import assemble
from surestep._encoding.features import Findings, notes_on, table_in
from surestep._encoding.formula.feature import only_term
from surestep._io.model_file import TableModel
from surestep._losses import LOSSES
from surestep._statistics.estimation import linear_predictions
from surestep._statistics.intervals import Interval

Predictions = dict[str, pl.Series]


def responses(model: TableModel, linear: Floats, in_order: bool = False) -> Floats:
    """The numbers that a regression predicts. Sorting a row's quantiles only brings them nearer.

    A model with no formula sorts them on request only, since the command has always left them.
    """
    if model.quantiles and (in_order or model.formula):
        return np.sort(linear, axis=1)[:, np.argsort(np.argsort(model.quantiles))]
    with np.errstate(over="ignore"):
        return np.exp(linear) if LOSSES[model.loss].log_link else linear


def class_scores(linear: Floats) -> Floats:
    return np.hstack([-linear, linear]) if linear.shape[1] == 1 else linear


def log_chances(model: TableModel, linear: Floats) -> Floats | None:
    """A column for each class, if the loss gives probabilities."""
    if model.loss not in ("log_loss", "multinomial"):
        return None
    is_joint = model.loss == "multinomial" and linear.shape[1] > 1
    return log_softmax(linear if is_joint else log_expit(class_scores(linear)), axis=1)


def predict_rows(
    model: TableModel, data: Data, keep: Sequence[str] = ()
) -> tuple[Predictions, list[str]]:
    """The columns to `keep` and the predictions, one for each row of `data`, with notes."""
    predictor = Predictor(model, keep)
    return predictor.predict(data), predictor.notes


class Predictor:
    """Predicts one file, batch after batch, and gathers the notes on it."""

    def __init__(
        self,
        model: TableModel,
        keep: Sequence[str] = (),
        strict: bool = False,
        level: float | None = None,
    ) -> None:
        self.model, self.keep, self.strict, self.rows = model, keep, strict, 0
        self._interval = None if level is None else Interval(model, level)
        self._features = [*model.features, *filter(None, [model.offset])]
        self._findings = [Findings() for _ in self._features]
        self._matched: set[str] = set()
        self._file_notes: list[str] = []
        self._crossings = 0

    @property
    def notes(self) -> list[str]:
        notes = [*self._file_notes, *notes_on(self._features, self._findings)]
        if self._crossings:
            rows = counted(self._crossings, "row")
            notes.append(f"The quantiles cross in {rows}; those of a --formula never do.")
        return list(dict.fromkeys(notes))

    def linear(self, data: Data) -> Floats:
        """A column for each fit, on the link's scale."""
        self._file_notes = list(data.notes)
        if isinstance(data, Table):
            _require_exact_names(self.model, data)
            data, matched = match_markers(data)
            self._matched |= matched
            self._file_notes += unmatched_notes(data.dialect, self._matched)
        if self.strict:
            _refuse_guesses(self.model, data)
        typed = [feature.read(data) for feature in self._features]
        self._findings = [
            old + new.findings for old, new in zip(self._findings, typed, strict=True)
        ]
        offset = only_term(typed.pop()) if self.model.offset else None
        matrix = assemble([each.block for each in typed], len(data))
        rows = EncodedRows(matrix, np.empty(len(data)), None, offset=offset)
        linear = linear_predictions(self.model.estimates, rows)
        is_finite = np.isfinite(linear) & np.isfinite(responses(self.model, linear))
        if len(overflows := np.flatnonzero(~is_finite.all(axis=1))):
            row = self.rows + overflows[0] + 1
            raise InputError(f"{data.source}, data row {row}: its values are too large")
        self.rows += len(data)
        return linear

    def predict(self, data: Data) -> Predictions:
        """The columns to keep and the predictions, one for each row of `data`."""
        kept = {}
        if isinstance(data, Table):
            kept = {column.name: column.text.replace("", None) for column in data.select(self.keep)}
        elif self.keep:
            raise InputError(
                f"{data.source} is a LIBSVM file, which has no named columns to --keep"
            )
        predictions = self._columns(self.linear(data))
        if clashes := kept.keys() & predictions.keys():
            raise InputError(
                f"cannot --keep {quoted(min(clashes))}: the output has that column already"
            )
        return kept | predictions

    def _columns(self, linear: Floats) -> Predictions:
        model = self.model
        if model.classes:
            best = class_scores(linear).argmax(axis=1)
            columns = {"prediction": pl.Series(model.classes).gather(best)}
            if (logarithms := log_chances(model, linear)) is not None:
                for name, chances in zip(model.classes, np.exp(logarithms).T, strict=True):
                    columns[f"probability_{name}"] = pl.Series(chances)
            return columns
        values = responses(model, linear)
        columns = {"prediction": pl.Series(values[:, 0])}
        if model.quantiles and len(model.quantiles) > 1:
            self._crossings += int((values != responses(model, linear, True)).any(axis=1).sum())
            for quantile, fit in zip(model.quantiles, values.T, strict=True):
                columns[f"quantile_{quantile}"] = pl.Series(fit)
        if self._interval:
            columns["lower"], columns["upper"] = map(pl.Series, self._interval.around(linear).T)
        return columns


def _refuse_guesses(model: TableModel, data: Data) -> None:
    for feature in model.inputs:
        column, guessed = table_in(data).column(feature.name), feature.read(data).guessed
        assert guessed is not None
        if feature.kind == "category":
            column.refuse(guessed & column.present, "is a category not seen in fitting")
        if not feature.missing_term:
            column.refuse(guessed, "is a gap, and the model was fitted to none")


def _require_exact_names(model: TableModel, table: Table) -> None:
    """Where the model tells `x` from `X`, neither may stand in for the other."""
    uses = Counter(map(name_key, {*model.columns, model.target or ""}))
    for name in model.columns:
        if uses[name_key(name)] > 1 and (found := table.column(name).name) != name:
            raise InputError(
                f"{table.source} has {quoted(found)} but no column {quoted(name)}, "
                "and this model tells such names apart"
            )
