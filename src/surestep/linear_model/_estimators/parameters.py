"""The parameters that the regressor and the classifier share, and the problems that they pose."""

import sys
import warnings
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from surestep._core import Array, Ranks, check_choice, check_count, check_number
from surestep._passes import Rows, Run
from surestep._rules.polyak import Averaging, Safeguard
from surestep.linear_model._estimators import validation
from surestep.linear_model._estimators.times import in_units, time_units
from surestep.linear_model._monitor import TIGHTEST_TOLERANCE
from surestep.linear_model._plan import PaperSettings
from surestep.linear_model._task import Task

FLOATS = (np.float64, np.float32)
_MAY_DIFFER_BY_RANK = ("random_state", "shuffle", "verbose", "n_jobs")


@dataclass(kw_only=True, eq=False, repr=False)
class LinearParameters(BaseEstimator):
    """Subclasses say which losses to fit, and to which targets.

    A default is also a class attribute, so a pickle from before a parameter existed gains it.
    """

    alpha: float = 0.0
    l1_ratio: float = 0.0
    penalty: str | None = "elasticnet"
    fit_intercept: bool = True
    positive: bool = False
    bounds: tuple[Any, Any] | None = None
    tol: float | None = 1e-4
    max_iter: int = 1000
    solver: str = "auto"
    safeguard: Safeguard = 1.0
    averaging: Averaging = 9.0
    batch_size: int = 32
    shuffle: bool = True
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None

    def _loss_task(self) -> Task:
        """Return a task that has only the loss and its parameters, which are checked."""
        raise NotImplementedError

    def _n_outputs(self) -> int:
        """Return the number of linear predictions for each row."""
        return len(self._loss_task().losses)

    def _rows(self, X: Any, targets: Array, weights: Array, offset: Any, ranks: Ranks) -> Rows:
        if offset is not None:
            offset = validation.check_offset(offset, len(targets), self._n_outputs())
        first = ranks.span(len(targets))[0]
        return Rows(X, targets, np.arange(first, first + len(targets)), weights, offset=offset)

    def _run(self, ranks: Ranks) -> Run:
        """The rows are in memory already, so there is no budget."""
        threads = None if self.n_jobs is None else joblib.effective_n_jobs(self.n_jobs)
        return Run(sys.maxsize, ranks, threads=threads)

    def _in_fitted_units(self, name: str, given: Any, converted: Any) -> Any:
        return in_units(name, given, converted, getattr(self, "_time_units", {}).get(name, {}))

    def _validated(self, X: Any, y: Any, ranks: Ranks, *, reset: bool) -> tuple[Any, Array]:
        check_choice("penalty", self.penalty, ("elasticnet", "l1", "l2", None))
        check_choice("solver", self.solver, ("auto", "sps_safe", "ima_sps_safe"))
        check_number("alpha", self.alpha)
        check_number("l1_ratio", self.l1_ratio, highest=1)
        check_number("tol", 0 if self.tol is None else self.tol)
        check_number("safeguard", self.safeguard, word="smooth")
        check_number("averaging", self.averaging, word="growing")
        check_count("max_iter", self.max_iter)
        check_count("batch_size", self.batch_size)
        # NaN and infinity in X show in the columns' moments, which saves a pass.
        options = {"accept_sparse": "csr", "dtype": FLOATS, "ensure_all_finite": False}
        fewest = int(ranks.count == 1)
        matrix, labels = validate_data(
            self, X, y, reset=reset, ensure_min_samples=fewest, **options
        )
        if reset:
            self._time_units = {"X": time_units(X), "y": time_units(y)}
        matrix = self._in_fitted_units("X", X, matrix)
        if ranks.count > 1:
            self._check_group(matrix, ranks)
        return matrix, labels

    def _check_group(self, X: Any, ranks: Ranks) -> None:
        if self.solver != "auto":
            raise ValueError(f'solver="{self.solver}" runs in one process only; use "auto".')
        facts = {
            "the number of columns": X.shape[1],
            "the columns' names": list(getattr(self, "feature_names_in_", [])),
            "the type of X": X.dtype.name,
            "the units of times": self._time_units,
            "having a model to start from": self.warm_start and self.__sklearn_is_fitted__(),
        }
        shared = {k: v for k, v in self.get_params().items() if k not in _MAY_DIFFER_BY_RANK}
        validation.check_agreement(facts | shared, ranks)

    def _column_names(self) -> list[Any]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _task(self) -> Task:
        l1_ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty or "", float(self.l1_ratio))
        alpha = 0.0 if self.penalty is None else float(self.alpha)
        if self.penalty is not None and not alpha and (l1_ratio or self.penalty == "l2"):
            warnings.warn("penalty and l1_ratio have no effect while alpha is 0.", stacklevel=4)
        return self._loss_task()._replace(
            fit_intercept=bool(self.fit_intercept),
            alpha=alpha,
            l1_ratio=l1_ratio,
            bounds=validation.check_bounds(self.bounds, self.positive, self._column_names()),
            solver=self.solver,
            paper=PaperSettings(self.safeguard, self.averaging, int(self.batch_size)),
            tol=self.tol or TIGHTEST_TOLERANCE,
            max_iter=self.max_iter,
            seed=check_random_state(self.random_state).randint(2**31 - 1),
            shuffle=self.shuffle,
        )
