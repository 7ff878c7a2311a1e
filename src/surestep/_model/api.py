"""`surestep.fit` and `surestep.load`, with the other names that `surestep` takes from here."""

import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import numpy as np

from surestep._core.types import Errors
from surestep._formulas import Request, Roles
from surestep._model.comparison import compare as compare
from surestep._model.fitting import NOT_CONVERGED, fit_source
from surestep._model.keywords import reading_of
from surestep._model.model import Data, Model
from surestep._model.settings import Settings, Solver, bytes_in
from surestep._passes import Run
from surestep._tables import open_source


def fit(
    formula: str,
    data: Data,
    loss: str | None = None,
    quantile: float | Sequence[float] | None = None,
    weights: str | None = None,
    offset: str | None = None,
    cluster: str | Sequence[str] | None = None,
    alpha: float | Literal["cv"] | None = None,
    *,
    errors: Errors | None = None,
    bootstrap: int = 0,
    exposure: str | None = None,
    frequency: str | None = None,
    l1_ratio: float = 0.0,
    epsilon: float | Literal["auto"] | None = None,
    power: float | None = None,
    theta: float | None = None,
    balanced: bool = False,
    positive: bool = False,
    solver: Solver = "auto",
    holdout: float = 0.0,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int = 1000,
    memory: str | int | None = None,
    **reading: Any,
) -> Model:
    """Fit a formula to a table, to its proven optimum and with robust standard errors.

    Bad input raises ValueError. Rows that were left out, and whatever casts doubt on the result,
    are both a warning and a line of the summary.

    Parameters
    ----------
    formula : str
        Such as `"log(wage) ~ education * region + bs(age, df=4) | firm"`. It can use the table's
        columns and a fixed list of functions, but no Python variables. Factors after a bar are
        absorbed.
    data : pandas or Polars frame, LazyFrame, or one or more paths
        A file may have any format that the command reads, and may be larger than memory.
    loss : str, optional
        Any loss of `LinearRegressor` or `LinearClassifier`. By default "squared_error" for
        numbers, "log_loss" for two classes or for 0 and 1, and "multinomial" for more classes.
        "log_loss" also fits proportions, with their trials as `weights`.
    quantile : float or sequence of floats, optional
        Fit this quantile, or each of these.
    weights : str, optional
        The column of the rows' sampling or precision weights. Estimates and robust errors
        depend only on their ratios.
    offset : str, optional
        A column, or an expression such as `"log(years)"`, to add on the link's scale.
    cluster : str or pair of str, optional
        The column, or the two, that say which rows' errors may be correlated.
    alpha : float or "cv", optional
        The penalty's strength, as for the estimators, or "cv" to choose it by cross-validation.
        Left out, there is none unless the classes are separated.
    errors : {"classical", "HC1", "HC3"}, optional
        The kind of standard error. By default the one whose intervals cover best.
    bootstrap : int
        Take the standard errors from this many resamples.
    exposure : str, optional
        A column whose logarithm is an offset, for a loss with a log link.
    frequency : str, optional
        The column of how many observations each row stands for.
    l1_ratio : float
        The L1 share of the penalty.
    epsilon : float or "auto", optional
        The threshold of the Huber and insensitive losses. Huber's is estimated by default.
    power : float, optional
        The Tweedie loss's, from 1 to 2. By default 1.5.
    theta : float, optional
        The negative binomial's, whose variance is mean + mean^2 / theta. Estimated by default.
    balanced : bool
        Give every class the same total weight.
    positive : bool
        Keep every coefficient at 0 or above.
    solver : {"auto", "sps_safe", "ima_sps_safe"}
        The last two are the Polyak paper's, and stop near the optimum.
    holdout : float
        The share of rows to keep out of the fit, for scores and prediction intervals.
    seed : int
        For the holdout, the bootstrap and all folds.
    tol : float, optional
        The relative gap at which to stop. By default 1e-10, or 1e-8 for a loss with kinks.
    max_iter : int
    memory : str or int, optional
        A budget such as "2GB", past which rows stay on disk. By default half of what is free.
    **reading
        The command's options for reading a file, such as `encoding`, `sheet` and `decimal`.

    Examples
    --------
    >>> import pandas as pd
    >>> area, error = list(range(30, 90)), [-10, 0, 10] * 20
    >>> rent = [100 + 20 * a + e for a, e in zip(area, error)]
    >>> model = fit("rent ~ area", pd.DataFrame({"area": area, "rent": rent}), errors="HC1")
    >>> model.tidy()[["term", "estimate", "std_error"]].round(2)
            term  estimate  std_error
    0  Intercept     98.68       3.82
    1       area     20.02       0.06
    """
    given = dict(locals())
    clusters = tuple(cluster) if isinstance(cluster, list | tuple) else (cluster,)
    roles = {"weights": weights, "frequency": frequency, "offset": offset, "exposure": exposure}
    for keyword, value in [
        ("formula", formula),
        *roles.items(),
        *(("cluster", c) for c in clusters),
    ]:
        if not isinstance(value, str if keyword == "formula" else str | None):
            kind = type(value).__name__
            raise TypeError(f"{keyword} names columns, so it must be text, not {kind}.")
    given["quantile"] = [] if quantile is None else np.ravel(quantile).astype(float).tolist()
    settings = Settings(
        **{each.name: given[each.name] for each in fields(Settings) if each.name in given}
    )
    request = Request(formula, Roles(**roles, clusters=tuple(filter(None, clusters))))
    with ExitStack() as resources:
        run = resources.enter_context(Run(bytes_in(memory)))
        with open_source(data, reading_of(reading), run, sought=request.sought) as source:
            result = fit_source(source, request, settings)
        if result.calibrated:
            resources.pop_all()  # The rows on disk last for as long as the model needs them.
    assert result.model.report
    for doubt in result.model.report.warnings:
        warnings.warn(doubt, _category(doubt), stacklevel=2)
    return Model(result.model, result.notes, result.calibrated, source.paths)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a file that `Model.save` or the command wrote. No code in it is ever run."""
    from surestep._model.file import load_model

    return Model(load_model(Path(path).expanduser()))


def _category(doubt: str) -> type[Warning]:
    if not doubt.startswith(NOT_CONVERGED):
        return UserWarning
    from sklearn.exceptions import ConvergenceWarning

    return ConvergenceWarning
