"""The model that `surestep.fit` and `surestep.load` return."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from surestep._core import Array, Floats, InputError, Option, listed
from surestep._core.files import check_outputs
from surestep._model.coefficients import FIGURES, STATISTICS, Coefficients, shown, statistics_of
from surestep._model.evaluation import Evaluation
from surestep._model.keywords import reading_of, several
from surestep._model.page import Page
from surestep._model.predictions import (
    Predictor,
    best_classes,
    chances,
    effects_on,
    new_rows,
    on_original_scale,
    unseen_rule,
)
from surestep._model.stored import TableModel
from surestep._model.summary import shortened, summarize, warning_lines
from surestep._statistics import INTERCEPT, Interval, WaldTest, responses
from surestep._statistics.effects import Effects
from surestep._statistics.hypotheses import Hypotheses

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Data: TypeAlias = Any
"""A pandas or Polars frame, a LazyFrame, or one or more paths."""
Place: TypeAlias = str | os.PathLike[str]


class Model:
    """A linear model of a table. `surestep.fit` makes one, and `surestep.load` opens one.

    The methods that take data take what `fit` does, with its keywords for reading a file. Those
    that predict give a result for each row. That is NaN, with a warning, for a row that the model
    does not know: one with an unseen category, or with a gap that the model has no term for.
    `unseen="average"` gives it the fitted rows' average effect, and `strict=True` refuses it.
    """

    __module__ = "surestep"  # Pickles name this.

    def __init__(
        self,
        stored: TableModel,
        notes: Sequence[str] = (),
        calibrated: Callable[[], TableModel] | None = None,
        inputs: Sequence[Path] = (),
    ) -> None:
        self._stored, self._notes, self._calibrated = stored, list(notes), calibrated
        self._inputs = [path.absolute() for path in inputs]

    def __repr__(self) -> str:
        return f"<surestep.Model {shortened(self._stored.design.text)!r}, {self._stored.loss}>"

    def __getstate__(self) -> tuple[str, list[str]]:
        """A pickle holds the model file's versioned text, and none of the fitted rows."""
        from surestep._model.file import as_json

        return as_json(self._complete()), list(map(str, self._notes))

    def __setstate__(self, state: tuple[str, list[str]]) -> None:
        from surestep._model.file import from_json

        Model.__init__(self, from_json(state[0], "the pickle"), state[1])

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        if not (names := list(self._stored.design.classes or ())):
            return None
        if [name.lower() for name in names] == ["false", "true"]:
            return np.array([False, True])
        for kind in (np.int64, np.float64):
            with suppress(ValueError, OverflowError):
                numbers = np.array([kind(name) for name in names])
                if [str(each).removesuffix(".0") for each in numbers] == names:
                    return numbers
        return np.array(names, object)

    def summary(self, *, exponentiate: bool = False) -> Page:
        """Return the method, the fit, the terms and every caveat, for a terminal or a notebook."""
        remarks = [*self._notes, *warning_lines(self._stored)]
        return summarize(self._stored, remarks, "tidy()", exponentiate=exponentiate)

    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> "pd.DataFrame":
        """Return a pandas frame of fit, term, estimate, std_error, lower, upper and p_value.

        `fit` names the target, the quantile or the class. `lower` and `upper` are a confidence
        interval at this `level`. A term that is not identified has NaN throughout. `exponentiate`
        gives odds ratios or relativities, with their errors by the delta method.
        """
        import pandas as pd

        table = Coefficients.of(self._stored, level, exponentiate)
        names = {
            "fit": [fit for fit in table.fits for _ in table.terms],
            "term": table.terms * len(table.fits),
        }
        return pd.DataFrame(names | {name: getattr(table, name).ravel() for name in FIGURES})

    def covariance(self) -> "pd.DataFrame":
        """Return the estimates' covariance as a square frame, by term or by fit and term.

        A term with no standard error has NaN. Of a very large factor only the variances are kept,
        so its terms are not in the frame.
        """
        import pandas as pd

        stored, estimate = self._with_covariance(), self._stored.estimate
        fits, terms = shown(stored)
        names = pd.MultiIndex.from_product(
            [stored.fits, [INTERCEPT, *stored.design.terms]], names=["fit", "term"]
        )
        places = np.arange(len(names)).reshape(len(stored.fits), -1)[fits, terms]
        joint = np.array(stored.inference.joint, int)
        is_shown = np.isin(joint, places)
        has_error = np.where(np.isnan(estimate.std_error[joint]), np.nan, 1.0)
        values = (estimate.covariance * np.outer(has_error, has_error))[is_shown][:, is_shown]
        index = names[joint[is_shown]]
        index = index.droplevel("fit") if len(places) == 1 else index
        return pd.DataFrame(values, index, index)

    def test(self, hypothesis: str | Sequence[str], *, fit: str | float | None = None) -> WaldTest:
        """Test that a factor's or a spline's terms are all 0, or linear equations in the terms.

        Examples are `"region"`, `"a = b"` and `"a + b = 1, c = 0"`. The test is of all quantiles
        or classes together, unless `fit` names one.
        """
        return self._hypotheses(fit).test(several(hypothesis))

    def test_equal_slopes(self, terms: str | Sequence[str] | None = None) -> WaldTest:
        """Test that these terms, or all but the intercept, are the same at every quantile."""
        if len(self._stored.quantiles or ()) < 2:
            raise InputError("equal slopes need a fit of two or more quantiles")
        return self._hypotheses().equal_slopes(several(terms))

    def effects(
        self,
        data: Data,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        **reading: Any,
    ) -> "pd.DataFrame":
        """Return the average marginal effects over these rows, in a frame like `tidy`'s.

        A number's is the mean slope of the prediction or the chance, and a category's is the mean
        change from the baseline. `terms` names the columns to vary, if not all.
        """
        import pandas as pd

        with self._effects(data, reading) as effects:
            return pd.DataFrame(effects.marginal(several(terms), level))

    def curve(
        self,
        term: str,
        data: Data,
        *,
        values: Sequence[Any] | None = None,
        against: Any = None,
        level: float = 0.95,
        **reading: Any,
    ) -> "pd.DataFrame":
        """Return the rows' mean prediction if all had each `value` of a column, with its band.

        The `values` are by default its categories, or 50 points across its fitted range. With
        `against`, each is the difference from the prediction at that value.
        """
        import pandas as pd

        with self._effects(data, reading) as effects:
            return pd.DataFrame(effects.curve(term, values, against, level))

    def predict(
        self,
        data: Data,
        *,
        original_scale: bool = False,
        unseen: Literal["none", "average"] = "none",
        strict: bool = False,
        **reading: Any,
    ) -> Array:
        """Return each row's class, or its number on the scale of the formula's left side.

        Several quantiles get a column each, in the order given to `fit`, and never cross. After
        `log(y)`, `original_scale` predicts `y`: exactly for a quantile, and smeared for a mean.
        """
        linear = self._linear(data, unseen, strict, reading)
        if (classes := self.classes) is not None and not original_scale:
            best = best_classes(linear)
            if (best < 0).any():
                classes = np.append(
                    classes.astype(object) if classes.dtype == bool else classes, np.nan
                )
            return classes[best]
        values = responses(self._stored.solution.task, linear)
        values = on_original_scale(self._stored, values) if original_scale else values
        return values if values.shape[1] > 1 else values[:, 0]

    def predict_proba(
        self,
        data: Data,
        *,
        unseen: Literal["none", "average"] = "none",
        strict: bool = False,
        **reading: Any,
    ) -> Floats:
        """Return each row's probability for each of `classes`."""
        found = chances(self._stored, self._linear(data, unseen, strict, reading))
        if found is None:
            raise InputError("probabilities need loss='log_loss' or loss='multinomial'")
        return found

    def predict_interval(
        self,
        data: Data,
        level: float = 0.9,
        *,
        original_scale: bool = False,
        unseen: Literal["none", "average"] = "none",
        strict: bool = False,
        **reading: Any,
    ) -> Floats:
        """Return a lower and an upper column that hold this share of new rows like the fitted ones.

        It needs a fit of several quantiles. Their band is calibrated on the `holdout` rows, or
        else by cross-fitting, for which the first call takes up to ten more fits.
        """
        stored = self._complete()
        interval = Interval(stored.calibrations, stored.quantiles or (), level)
        ends = interval.around(self._linear(data, unseen, strict, reading))
        return on_original_scale(stored, ends) if original_scale else ends

    def evaluate(self, data: Data, **reading: Any) -> Evaluation:
        """Score the model on new rows that have the target, with calibration, lift and coverage.

        The result prints, has `scores`, `calibration`, `lift` and `coverage`, and can `plot`.
        """
        evaluation = Evaluation(self._complete(), data, reading_of(reading))
        for note in evaluation.notes:
            warnings.warn(note, stacklevel=2)
        return evaluation

    def plot(self, path: Place | None = None, *, terms: Sequence[str] | None = None) -> "Figure":
        """Draw the coefficients with 95% intervals, against the quantile if there are several.

        `path` names a PNG, SVG or PDF file to write. By default the strongest `terms` are drawn,
        but not a spline's, which mean nothing apart: `plot_curves` draws those.
        """
        from surestep._core.pictures import saved
        from surestep._model.plots import draw_coefficients

        return saved(draw_coefficients(self._stored, several(terms)), path)

    def plot_curves(
        self,
        data: Data,
        path: Place | None = None,
        *,
        terms: str | Sequence[str] | None = None,
        **reading: Any,
    ) -> "Figure":
        """Draw the `curve` of each of these columns, or of the first twelve, with its 95% band."""
        from surestep._core.pictures import saved
        from surestep._model.plots import draw_curves

        with self._effects(data, reading) as effects:
            return saved(draw_curves(self._stored, effects, several(terms)), path)

    def save(self, path: Place) -> None:
        """Write a model file, which `surestep.load` and `surestep predict` open."""
        from surestep._model.file import save_model

        check_outputs([place := Path(path).expanduser()], self._inputs)
        save_model(self._complete(), place)

    # The plug-in interface of maketables.

    @property
    def __maketables_coef_table__(self) -> "pd.DataFrame":
        table = self.tidy()
        is_one = table["fit"].nunique() == 1
        table.index = table["term"] if is_one else table["term"] + " (" + table["fit"] + ")"
        table["t"] = table["estimate"] / table["std_error"]
        names = {"estimate": "b", "std_error": "se", "t": "t", "p_value": "p"}
        names |= {"lower": "ci95l", "upper": "ci95u"}
        return table[list(names)].rename(columns=names).rename_axis("Coefficient")

    @property
    def __maketables_depvar__(self) -> str:
        return self._stored.design.target_name

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(factor.name for factor in self._stored.design.absorbed) or None

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return [key for key in STATISTICS if self.__maketables_stat__(key) is not None]

    def __maketables_stat__(self, key: str) -> float | str | None:
        stored = self._stored
        if key == "se_type":
            return stored.inference.method
        is_one_of_many = key == "pseudo_r2" and len(stored.quantiles or ()) > 1
        return None if is_one_of_many else statistics_of(stored, 0).get(key)

    def _complete(self) -> TableModel:
        if calibrated := self._calibrated:
            self._stored, self._calibrated = calibrated(), None
        return self._stored

    def _hypotheses(self, fit: str | float | None = None) -> Hypotheses:
        """About the fit of this quantile or class, or else about all but a reference class."""
        stored = self._with_covariance()
        fits = dict(list(enumerate(stored.fits))[bool(stored.reference_class) :])
        chosen = [k for k in fits if fit is None or fits[k] in (str(fit), f"quantile {fit}")]
        if not chosen:
            raise InputError(Option("fit"), f" must be one of {listed([*fits.values()])}")
        return Hypotheses(stored.design, stored.estimate, chosen)

    def _with_covariance(self) -> TableModel:
        if why := self._stored.why_no_covariance:
            raise InputError(why)
        return self._stored

    @contextmanager
    def _effects(self, data: Data, reading: dict[str, Any]) -> Iterator[Effects]:
        with effects_on(self._stored, data, reading_of(reading)) as effects:
            yield effects
        for note in dict.fromkeys(effects.notes):
            warnings.warn(note, stacklevel=4)

    def _linear(self, data: Data, unseen: str, strict: bool, reading: dict[str, Any]) -> Floats:
        with new_rows(self._stored, data, reading_of(reading)) as source:
            predictor = Predictor(self._stored, source, unseen_rule(unseen, strict))
            parts = [np.empty((0, len(self._stored.fits))), *(linear for _, linear in predictor)]
        for note in [*predictor.table.notes, *predictor.warnings]:
            warnings.warn(note, stacklevel=3)
        return np.concatenate(parts)
