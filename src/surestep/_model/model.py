"""The model that `surestep.fit` and `surestep.load` return."""

import json
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from surestep._core import Array, Floats
from surestep._core.files import check_outputs
from surestep._io.model_file import TableModel, as_json, from_document, save_model
from surestep._io.reading import Source, read_batches
from surestep._statistics.coefficients import Coefficients
from surestep._statistics.intervals import Interval
from surestep._statistics.keywords import as_keywords, dialect_of, value_errors
from surestep._statistics.predictions import (
    Predictor,
    class_scores,
    log_chances,
    responses,
)
from surestep._statistics.summary import summarize

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Model:
    """A linear model of a table. `surestep.fit` makes one, and `surestep.load` opens one.

    The methods that predict take a pandas or Polars frame or a path, with `fit`'s keywords for
    reading a file, and give a result for each row. A gap counts as the fitted median or the
    baseline, and so does a category not seen in fitting. They warn of each, or with
    `strict=True` refuse it.
    """

    def __init__(
        self,
        stored: TableModel,
        notes: Sequence[str] = (),
        calibrated: Callable[[], TableModel] | None = None,
    ) -> None:
        self._stored, self._notes, self._calibrated = stored, list(notes), calibrated

    def __repr__(self) -> str:
        stored = self._stored
        subject = stored.formula.text if stored.formula else stored.target
        return f"<surestep.Model {subject!r}, {stored.loss}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model file's versioned text, and none of the fitted rows."""
        return _unpickled, (as_json(self._complete()), self._notes)

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        if not (names := self._stored.classes):
            return None
        if [name.lower() for name in names] == ["false", "true"]:
            return np.array([False, True])
        for kind in (pl.Int64, pl.Float64):
            numbers = pl.Series(names).cast(kind, strict=False)
            if numbers.cast(pl.String).to_list() == names:
                return numbers.to_numpy()
        return np.array(names, object)

    def summary(self) -> str:
        """Return the method, the fit, the terms and every caveat, for a terminal or a notebook."""
        report = self._stored.report
        remarks = [
            *self._notes,
            *(f"Warning: {each}" for each in (report.warnings if report else ())),
        ]
        return summarize(self._stored, remarks, "tidy()", as_keywords)

    def tidy(self, level: float = 0.95) -> "pd.DataFrame":
        """Return a pandas frame of fit, term, estimate, std_error, lower, upper and p_value.

        `fit` names the target, the quantile or the class. `lower` and `upper` are a confidence
        interval at this `level`. A term that is not identified has NaN throughout.
        """
        import pandas as pd

        with value_errors():
            table = Coefficients.of(self._stored, level)
        names = {
            "fit": [fit for fit in table.fits for _ in table.terms],
            "term": table.terms * len(table.fits),
        }
        figures = "estimate", "std_error", "lower", "upper", "p_value"
        return pd.DataFrame(names | {name: getattr(table, name).ravel() for name in figures})

    def predict(self, data: Source, *, strict: bool = False, **reading: Any) -> Array:
        """Return each row's class, or its number on the scale of the formula's left side.

        Several quantiles get a column each, in the order given to `fit`, and never cross.
        """
        linear = self._linear(data, strict, reading)
        if (classes := self.classes) is not None:
            return classes[class_scores(linear).argmax(axis=1)]
        values = responses(self._stored, linear, in_order=True)
        return values if values.shape[1] > 1 else values[:, 0]

    def predict_proba(self, data: Source, *, strict: bool = False, **reading: Any) -> Floats:
        """Return each row's probability for each of `classes`."""
        logarithms = log_chances(self._stored, self._linear(data, strict, reading))
        if logarithms is None:
            raise ValueError("Probabilities need loss='log_loss' or loss='multinomial'.")
        return np.exp(logarithms)

    def predict_interval(
        self, data: Source, level: float = 0.9, *, strict: bool = False, **reading: Any
    ) -> Floats:
        """Return a lower and an upper column that hold this share of new rows like the fitted ones.

        It needs a fit of several quantiles. Their band is calibrated on the `holdout` rows, or
        else by cross-fitting, for which the first call takes up to ten more fits.
        """
        with value_errors():
            interval = Interval(self._complete(), level)
        return interval.around(self._linear(data, strict, reading))

    def plot(
        self, path: str | os.PathLike[str] | None = None, *, terms: Sequence[str] | None = None
    ) -> "Figure":
        """Draw the coefficients with 95% intervals, against the quantile if there are several.

        `path` names a PNG, SVG or PDF file to write. By default the strongest `terms` are drawn.
        """
        from surestep._model.plots import draw_coefficients, save_figure

        with value_errors():
            figure = draw_coefficients(self._stored, [terms] if isinstance(terms, str) else terms)
            if path is not None:
                save_figure(figure, Path(path).expanduser())
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `surestep.load` and `surestep predict` open."""
        with value_errors():
            check_outputs([place := Path(path).expanduser()], inputs=[])
            save_model(self._complete(), place)

    def _complete(self) -> TableModel:
        if self._calibrated:
            self._stored, self._calibrated = self._calibrated(), None
        return self._stored

    def _linear(self, data: Source, strict: bool, reading: dict[str, Any]) -> Floats:
        stored, predictor = self._stored, Predictor(self._stored, strict=strict)
        if not isinstance(data, str | os.PathLike):  # The caller pairs a frame's rows with these.
            reading = {"doubtful_rows": "keep"} | reading
        dialect = dialect_of(reading, stored.habits)
        with value_errors(), read_batches(data, stored.columns, dialect) as batches:
            linear = np.concatenate([predictor.linear(batch) for batch in batches])
        for note in predictor.notes:
            warnings.warn(as_keywords(note), stacklevel=3)
        return linear


def _unpickled(text: str, notes: Sequence[str]) -> Model:
    with value_errors():
        return Model(from_document(json.loads(text), "the pickle"), notes)
