"""What the regressor and the classifier share: several independent fits on one matrix."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from surestep._core import Array, Ranks
from surestep.linear_model._estimators import validation
from surestep.linear_model._estimators.parameters import FLOATS, LinearParameters
from surestep.linear_model._estimators.threads import in_threads
from surestep.linear_model._estimators.verdict import verdict
from surestep.linear_model._problem.coordinates import Predictor
from surestep.linear_model._solvers.fitting import fit_one
from surestep.linear_model._solvers.monitor import Monitor, Progress
from surestep.linear_model._solvers.storage import Storage, Stored
from surestep.linear_model._solvers.stream import Seen, Stream

Callback = Callable[[Progress], object]
# The matrix, the targets as numbers, and the weights.
Inputs = tuple[Any, Array, Array]


class LinearEstimator(LinearParameters):
    """Runs the solvers, and keeps what they find in the fitted attributes."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        callback: Callback | None = None,
        *,
        process_group: Any = None,
    ) -> Self:
        """Fit to the optimum. `callback` gets each `Progress`, perhaps from several threads.

        With a torch.distributed `process_group`, every rank passes its own rows, and all get the
        model of the rows together. Without one the fit is this process's alone.
        """
        ranks = Ranks(process_group or None)
        with self._unchanged_on_error():
            with ranks.together():
                inputs = self._inputs(X, y, sample_weight, ranks, reset=True)
            self._fit(*inputs, callback, ranks)
        return self

    def _inputs(self, X: Any, y: Any, sample_weight: Any, ranks: Ranks, reset: bool) -> Inputs:
        raise NotImplementedError

    def _has_one_output(self) -> bool:
        """Tell whether `coef_` is a vector and `intercept_` a number."""
        return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    @contextmanager
    def _unchanged_on_error(self) -> Iterator[None]:
        """Keep the fitted model whole if a later call fails or is interrupted."""
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _fit(
        self, X: Any, y: Array, weights: Array, callback: Callback | None, ranks: Ranks
    ) -> None:
        if not ranks.total(weights.any()):
            raise ValueError("Every row's weight is zero, so there is nothing to fit.")
        objectives, paper = self._objectives(), self._paper_settings()
        starts = self._models(len(objectives)) if self.warm_start else [None] * len(objectives)
        columns, y = self._columns(X, y, weights, ranks)
        generators, cancelled = self._generators(len(objectives)), threading.Event()

        def report(progress: Progress) -> None:
            if cancelled.is_set():
                raise CancelledError
            if self.verbose:
                print(", ".join(f"{name} {each:.7g}" for name, each in progress._asdict().items()))
            if callback is not None:
                callback(progress)

        def predict(model: Predictor) -> Array:
            return (X @ model.coefficients + model.intercept)[weights > 0]

        # The paper's solvers come nowhere near a gap that a wider type would save.
        dtypes = [X.dtype] if paper or X.dtype == np.float64 else [X.dtype, np.dtype(np.float64)]
        storage = Storage(dtypes, predict)

        def run(fit: int) -> tuple[Stored, Monitor]:
            monitor = Monitor(fit, self.tol or 0.0, self.max_iter, report)
            problem = self._problem(columns, objectives[fit], y, fit)
            stored = fit_one(problem, starts[fit], paper, monitor, generators[fit], storage)
            monitor.release_arrays()
            return stored, monitor

        # Threads would reach their sums in another order on each rank.
        n_jobs = 1 if ranks.count > 1 else self.n_jobs
        fits, monitors = zip(*in_threads(run, len(objectives), n_jobs, cancelled), strict=True)
        models = [fit.model for fit in fits]
        self._store(models, np.result_type(*{fit.dtype for fit in fits}))
        self._seen: Seen | None = Seen.of(columns)
        self._streams = [
            Stream(model, columns.n_rows, monitor.best.typical_objective)
            for model, monitor in zip(models, monitors, strict=True)
        ]
        self._report(monitors)

    def _partial_fit(self, X: Any, y: Array, weights: Array) -> None:
        objectives, paper = self._objectives(), self._paper_settings()
        seen = getattr(self, "_seen", None)
        if not weights.any():
            if not self.__sklearn_is_fitted__():
                zeros = [
                    Predictor(np.clip(0.0, each.lower, each.upper), 0.0) for each in objectives
                ]
                self._store(zeros, X.dtype)
                self._seen, self._streams = None, [Stream(None) for _ in objectives]
            return

        columns, y = self._columns(X, y, weights, Ranks())
        starts = self._models(len(objectives))
        # Copies, so that an error leaves the model as it was.
        streams = [copy.deepcopy(stream) for stream in getattr(self, "_streams", [])]
        streams = streams or [Stream(start) for start in starts]
        batch = Seen.of(columns)
        joined = batch if seen is None else seen.joined(batch)
        importance = columns.mean_weight * joined.rows / joined.weight
        generators = self._generators(len(objectives), joined.rows)

        def run(fit: int) -> Predictor:
            problem = self._problem(columns, objectives[fit], y, fit)
            return streams[fit].learn(problem, joined, importance, paper, generators[fit])

        models = in_threads(run, len(objectives), self.n_jobs, threading.Event())
        self._store(models, X.dtype if seen is None else self.coef_.dtype)
        self._seen, self._streams = joined, streams
        self.n_iter_, self.status_ = 1, "streaming"
        self.message_ = f"Learned from {joined.rows:,} rows. A stream has no stopping rule."
        for name in ("objective_", "gap_", "history_"):
            self.__dict__.pop(name, None)

    def _models(self, count: int) -> Sequence[Predictor | None]:
        """Return the fitted models to continue from, or a None for each if there are none."""
        if not self.__sklearn_is_fitted__():
            return [None] * count
        coefficients = np.atleast_2d(self.coef_).astype(np.float64)
        if coefficients.shape != (count, self.n_features_in_):
            raise ValueError(
                f"Cannot continue from coefficients of shape {coefficients.shape}: this problem "
                f"has {count} fits of {self.n_features_in_} features."
            )
        intercepts = np.broadcast_to(self.intercept_, count) * bool(self.fit_intercept)
        return list(map(Predictor, coefficients, intercepts.tolist()))

    def _store(self, models: Sequence[Predictor], dtype: np.dtype[Any]) -> None:
        with np.errstate(over="ignore"):
            coefficients, intercepts = (np.array(part, dtype) for part in zip(*models, strict=True))
        if not (np.isfinite(coefficients).all() and np.isfinite(intercepts).all()):
            raise ValueError(f"The coefficients overflow {dtype}. Rescale the columns or target.")
        which = 0 if self._has_one_output() else slice(None)
        self.coef_, self.intercept_ = coefficients[which], intercepts[which]

    def _report(self, monitors: Sequence[Monitor]) -> None:
        which = 0 if len(monitors) == 1 else slice(None)
        self.objective_ = np.array([monitor.objective for monitor in monitors])[which]
        self.gap_ = np.array([monitor.gap for monitor in monitors])[which]
        self.history_ = [entry for monitor in monitors for entry in monitor.history]
        self.n_iter_ = max(monitor.epochs + monitor.newton_steps for monitor in monitors)
        self.status_, self.message_, self._at_fault = verdict(monitors, self._column_names())
        if self.status_ != "converged":
            warnings.warn(self.message_, ConvergenceWarning, stacklevel=4)

    def _linear_predictions(self, X: Any) -> Array:
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, accept_sparse=("csr", "csc"), dtype=FLOATS)
        validation.check_times("X", X, matrix)
        return safe_sparse_dot(matrix, self.coef_.T, dense_output=True) + self.intercept_
