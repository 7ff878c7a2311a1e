"""`surestep.fit` and `surestep.load`."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from surestep._encoding.dataset import prepare
from surestep._encoding.formula.parsing import FormulaText
from surestep._encoding.selection import Selection
from surestep._io.model_file import load_model
from surestep._io.reading import Source, read
from surestep._statistics.estimation import estimator_for
from surestep._statistics.fitting import fit_dataset
from surestep._statistics.keywords import as_keywords, dialect_of, value_errors
from surestep._statistics.model import Model
from surestep._statistics.settings import Settings


def fit(
    formula: str,
    data: Source,
    loss: str | None = None,
    quantile: float | Sequence[float] | None = None,
    weights: str | None = None,
    offset: str | None = None,
    cluster: str | None = None,
    alpha: float = 0.0,
    *,
    l1_ratio: float = 0.0,
    epsilon: float | Literal["auto"] | None = None,
    power: float | None = None,
    holdout: float = 0.0,
    bootstrap: int = 0,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int = 1000,
    **reading: Any,
) -> Model:
    """Fit a formula to a table, to its proven optimum and with robust standard errors.

    Rows with a gap in a column that the model uses are left out. Bad input raises ValueError, and
    whatever casts doubt on the result is both a warning and a line of the summary.

    Parameters
    ----------
    formula : str
        Such as `"log(wage) ~ education * C(region) + bs(age, df=4)"`. It can use the table's
        columns and a fixed list of functions, but no Python variables.
    data : pandas or Polars frame, or path
        A file may have any format that the command reads.
    loss : str, optional
        Any loss of `LinearRegressor` or `LinearClassifier`. By default "squared_error" for
        numbers, "log_loss" for two classes or for 0 and 1, and "multinomial" for more classes.
    quantile : float or sequence of floats, optional
        Fit this quantile, or each of these.
    weights : str, optional
        The column of the rows' weights. Only their ratios matter.
    offset : str, optional
        A column, or an expression such as `"log(exposure)"`, to add on the link's scale.
    cluster : str, optional
        The column that says which rows' errors may be correlated.
    alpha, l1_ratio : float
        The penalty, as for the estimators. With one there are no standard errors.
    epsilon : float or "auto", optional
        The threshold of the Huber and insensitive losses. Huber's is estimated by default.
    power : float, optional
        The Tweedie loss's, from 1 to 2. By default 1.5.
    holdout : float
        The share of rows to keep out of the fit, for scores and prediction intervals.
    bootstrap : int
        Take the standard errors from this many resamples.
    seed : int
        For the holdout, the bootstrap and cross-fitting.
    tol : float, optional
        The relative gap at which to stop. By default 1e-10, or 1e-8 for a loss with kinks.
    max_iter : int
    **reading
        The command's options for reading a file: `encoding`, `sheet`, `missing`, `decimal`,
        `date_order`, `percent`, `header`, `names`, `row_names` and `doubtful_rows`.

    Examples
    --------
    >>> import polars as pl
    >>> area, error = list(range(30, 90)), [-10, 0, 10] * 20
    >>> rent = [100 + 20 * a + e for a, e in zip(area, error)]
    >>> model = fit("rent ~ area", pl.DataFrame({"area": area, "rent": rent}))
    >>> model.tidy()[["term", "estimate", "std_error"]].round(2)
            term  estimate  std_error
    0  Intercept     98.68       3.82
    1       area     20.02       0.06
    """
    names = {"formula": formula, "weights": weights, "offset": offset, "cluster": cluster}
    for keyword, value in names.items():
        if not isinstance(value, str if keyword == "formula" else str | None):
            raise TypeError(
                f"{keyword} names columns, so it must be text, not {type(value).__name__}."
            )
    with value_errors():
        settings = Settings(
            loss=loss,
            quantiles=[] if quantile is None else np.ravel(quantile).astype(float).tolist(),
            epsilon=epsilon,
            power=power,
            alpha=alpha or None,
            l1_ratio=l1_ratio,
            holdout=holdout,
            bootstrap=bootstrap,
            tol=tol,
            max_iter=max_iter,
            seed=seed,
        )
        text = FormulaText(formula)
        dataset = prepare(
            read(data, text.columns, dialect_of(reading)),
            text.target,
            classify=settings.classifies,
            loss=settings.domain,
            selection=Selection(formula=text, offset=offset, cluster=cluster),
            weights_name=weights,
            holdout=holdout,
            seed=seed,
        )
        result = fit_dataset(dataset, estimator_for(dataset, settings), settings)
    for doubt in result.report.warnings:
        kind = ConvergenceWarning if doubt.startswith("not converged") else UserWarning
        warnings.warn(as_keywords(doubt), kind, stacklevel=2)
    needs_rows = len(settings.quantiles) > 1
    return Model(result.model, dataset.notes, result.calibrated if needs_rows else None)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a file that `Model.save` or the command wrote. No code in it is ever run."""
    with value_errors():
        return Model(load_model(Path(path).expanduser()))
