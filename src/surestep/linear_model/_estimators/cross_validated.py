"""Estimators that choose their penalty's strength by cross-validation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if

from surestep._core import Array, check_count
from surestep._passes import Rows
from surestep.linear_model._estimators.base import LinearEstimator
from surestep.linear_model._estimators.classifier import LinearClassifier
from surestep.linear_model._estimators.regressor import LinearRegressor
from surestep.linear_model._fit import solve_table
from surestep.linear_model._fitting.cross_validation import Paths
from surestep.linear_model._plan import Plan
from surestep.linear_model._table import Table
from surestep.linear_model._task import Callback, Solution, Task


@dataclass(kw_only=True, eq=False, repr=False)
class _CrossValidated(LinearEstimator):
    alphas: int | Sequence[float] = 50
    cv: Any = 5

    # These parameters of the plain estimators are none of this one's.
    alpha: ClassVar[float] = 1.0  # type: ignore[misc]
    warm_start: ClassVar[bool] = False  # type: ignore[misc]
    solver: ClassVar[str] = "auto"  # type: ignore[misc]
    safeguard: ClassVar[float] = 1.0  # type: ignore[misc]
    averaging: ClassVar[float] = 9.0  # type: ignore[misc]
    batch_size: ClassVar[int] = 32  # type: ignore[misc]

    @available_if(lambda _: False)
    def partial_fit(self, *_: Any) -> Any:
        """A stream cannot be cross-validated."""

    def _solve(self, given: Rows, table: Table, task: Task, callback: Callback) -> Solution:
        if self.penalty is None:
            raise ValueError("With penalty=None there is no alpha to choose.")
        choose = partial(self._choose_alpha, given)
        return solve_table(table, task._replace(alpha="cv"), None, callback, choose)

    def _choose_alpha(self, given: Rows, table: Table, task: Task) -> tuple[float, Array]:
        paths, ranks, (X, y) = self._paths(table, task.plan()), table.run.ranks, given[:2]
        with ranks.together():
            folds = list(check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y))
            if not folds or len(set(ranks.gather(len(folds)))) > 1:
                raise ValueError("cv must give at least one split, and as many on every rank.")
        self.loss_path_, best = paths.held_out_losses(given, folds, table.run)
        self.alphas_, self.alpha_ = paths.alphas, float(paths.alphas[best])
        estimates = paths.estimates(table)
        self.coef_path_, self.intercept_path_ = self._split(estimates, np.dtype(float))
        if unsolved := paths.unsolved:
            warnings.warn(
                f"{len(unsolved)} fits on the paths did not converge, for alphas from "
                f"{min(unsolved):.3g} to {max(unsolved):.3g}, so the choice of alpha may be off. "
                "Raise max_iter or tol, or leave out the smallest alphas.",
                ConvergenceWarning,
                stacklevel=6,
            )
        return self.alpha_, estimates[best]

    def _paths(self, table: Table, plan: Plan) -> Paths:
        if isinstance(self.alphas, Integral):
            check_count("alphas", self.alphas)
            return Paths.spanning(table, plan, int(self.alphas))
        alphas = np.asarray(self.alphas)
        numeric = alphas.ndim == 1 and alphas.size and alphas.dtype.kind in "fiu"
        if not (numeric and ((alphas > 0) & (alphas < np.inf)).all()):
            raise ValueError(f"alphas must be a count, or numbers above 0; got {self.alphas!r}.")
        return Paths(plan, np.unique(alphas.astype(float))[::-1], [])


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressorCV(_CrossValidated, LinearRegressor):
    """`LinearRegressor`, with the `alpha` that has the least loss on held-out rows.

    That is the model's own loss: the pinball loss for quantiles, and the deviance for a log link.
    Several quantiles share one alpha. The parameters and attributes not listed here are
    `LinearRegressor`'s, less `alpha`, `warm_start` and those of the paper's solvers.

    Parameters
    ----------
    alphas : int or sequence of floats, default=50
        The strengths to try, or how many. A count spans, evenly in logarithms, from a strength
        that leaves almost nothing of the model to one that hardly touches any column.
    cv : int, splitter or iterable of (train, test), default=5
        As in scikit-learn. A count does not shuffle, so pass `KFold(shuffle=True)` for sorted rows.
        With a process group, each rank splits its own rows.

    Attributes
    ----------
    alpha_ : float
    alphas_ : ndarray of shape (n_alphas,)
        From the strongest to the weakest.
    loss_path_ : ndarray of shape (n_alphas, n_folds)
        The weighted mean loss on each fold's held-out rows.
    coef_path_, intercept_path_ : ndarray
        `coef_` and `intercept_` on all rows, with a first axis over the alphas.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 50))
    >>> y = X[:, 0] + np.random.default_rng(1).standard_cauchy(200)
    >>> model = LinearRegressorCV(loss="quantile", l1_ratio=1.0, alphas=10).fit(X, y)
    >>> int(abs(model.coef_).argmax()), bool((model.coef_ == 0).mean() > 0.5)
    (0, True)
    """

    __module__ = "surestep.linear_model"


@dataclass(kw_only=True, eq=False, repr=False)
class LinearClassifierCV(_CrossValidated, LinearClassifier):
    """`LinearClassifier`, with the `alpha` that has the least loss on held-out rows.

    `alphas`, `cv` and the attributes that they bring are as in `LinearRegressorCV`. A count of
    folds keeps the classes' shares in each. All classes share one alpha.
    """

    __module__ = "surestep.linear_model"
