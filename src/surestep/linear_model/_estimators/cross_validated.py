"""Estimators that choose their penalty's strength by cross-validation."""

import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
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
from surestep.linear_model._estimators.base import Callback, Fits, LinearEstimator, Table
from surestep.linear_model._estimators.classifier import LinearClassifier
from surestep.linear_model._estimators.parameters import Sample
from surestep.linear_model._estimators.regressor import LinearRegressor
from surestep.linear_model._estimators.threads import in_threads
from surestep.linear_model._kernels.rowwise import each_row
from surestep.linear_model._problem.columns import Columns
from surestep.linear_model._problem.coordinates import Predictor
from surestep.linear_model._problem.posed import Objective
from surestep.linear_model._solvers.path import alpha_range, path


@dataclass(kw_only=True, eq=False, repr=False)
class _CrossValidated(LinearEstimator):
    """Its objectives are those for an alpha of 1, which a path multiplies."""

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

    def _solve(
        self,
        table: Table,
        objectives: Sequence[Objective],
        starts: Sequence[Predictor | None],
        callback: Callback | None,
    ) -> Fits:
        if self.penalty is None:
            raise ValueError("With penalty=None there is no alpha to choose.")
        self.alphas_, ranks = self._alphas(table, objectives), table.columns.ranks
        with ranks.together():
            folds = self._folds(table)
        unsolved: list[float] = []
        losses = []
        for train, test in folds:
            columns, rows = self._columns(table.sample.take(train), ranks)
            held_out = table.sample.take(test)
            sums = self._follow(columns, rows, objectives, unsolved, held_out)
            losses.append(ranks.total(np.mean(sums, axis=0)))
        totals = ranks.total(np.array([table.sample.weights[test].sum() for _, test in folds]))
        self.loss_path_ = np.transpose(losses) / totals
        best = int(np.argmin(np.sum(losses, axis=0)))
        self.alpha_ = float(self.alphas_[best])

        paths = self._follow(table.columns, table.rows, objectives, unsolved, None)
        stacks = [self._stacked(models, np.dtype(float)) for models in zip(*paths, strict=True)]
        self.coef_path_, self.intercept_path_ = map(np.array, zip(*stacks, strict=True))
        if unsolved:
            warnings.warn(
                f"{len(unsolved)} fits on the paths did not converge, for alphas from "
                f"{min(unsolved):.3g} to {max(unsolved):.3g}, so the choice of alpha may be off. "
                "Raise max_iter or tol, or leave out the smallest alphas.",
                ConvergenceWarning,
                stacklevel=5,
            )
        chosen = [objective.times(self.alpha_) for objective in objectives]
        return super()._solve(table, chosen, [models[best] for models in paths], callback)

    def _alphas(self, table: Table, objectives: Sequence[Objective]) -> Array:
        if isinstance(self.alphas, Integral):
            check_count("alphas", self.alphas)
            tops, bottoms = np.transpose(
                [
                    alpha_range(self._problem(table.columns, objective, table.rows, fit))
                    for fit, objective in enumerate(objectives)
                ]
            )
            return np.geomspace(tops.max(), bottoms.min(), int(self.alphas))
        alphas = np.asarray(self.alphas)
        numeric = alphas.ndim == 1 and alphas.size and alphas.dtype.kind in "fiu"
        if not (numeric and ((alphas > 0) & (alphas < np.inf)).all()):
            raise ValueError(f"alphas must be a count, or numbers above 0; got {self.alphas!r}.")
        return np.unique(alphas.astype(float))[::-1]

    def _folds(self, table: Table) -> list[tuple[Array, Array]]:
        (X, y, weights, _), ranks = table.sample, table.columns.ranks
        folds = list(check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y))
        if not folds or len(set(ranks.gather(len(folds)))) > 1:
            raise ValueError("cv must give at least one split, and as many on every rank.")
        weighed = [[weights[rows].any() for rows in fold] for fold in folds]
        # A fold with no weight on either side says nothing about alpha.
        folds = [
            fold
            for fold, has in zip(folds, ranks.tally(1 * np.array(weighed)), strict=True)
            if all(has)
        ]
        if not folds:
            raise ValueError("No split of cv has rows of nonzero weight on both sides.")
        return folds

    def _follow(
        self,
        columns: Columns,
        rows: Sample,
        objectives: Sequence[Objective],
        unsolved: list[float],
        held_out: Sample | None,
    ) -> list[list[Any]]:
        """Return each fit's models along its path, or their total losses on held-out rows."""
        generators, cancelled = self._generators(len(objectives)), threading.Event()

        def run(fit: int) -> list[Any]:
            posed, results = self._problem(columns, objectives[fit], rows, fit), []
            score = self._scorer(objectives[fit], held_out, fit) if held_out else lambda each: each
            models = path(posed, self.alphas_, self.tol or 0.0, self.max_iter, generators[fit])
            for alpha, (model, is_solved) in zip(self.alphas_, models, strict=True):
                if cancelled.is_set():
                    raise CancelledError
                unsolved.extend([] if is_solved else [alpha])
                results.append(score(model))
            return results

        return in_threads(run, len(objectives), self._threads(columns), cancelled)

    def _scorer(self, objective: Objective, rows: Sample, fit: int) -> Callable[[Predictor], float]:
        loss, (targets, baseline) = objective.loss, self._targets_and_baseline(objective, rows, fit)
        values = loss.value if self._is_joint() else partial(each_row, "value", loss)
        X = rows.X.astype(np.float64, copy=False)
        return lambda model: float(
            rows.weights @ values(X @ model.coefficients + model.intercept + baseline, targets)
        )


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


@dataclass(kw_only=True, eq=False, repr=False)
class LinearClassifierCV(_CrossValidated, LinearClassifier):
    """`LinearClassifier`, with the `alpha` that has the least loss on held-out rows.

    `alphas`, `cv` and the attributes that they bring are as in `LinearRegressorCV`. A count of
    folds keeps the classes' shares in each. All classes share one alpha.
    """
