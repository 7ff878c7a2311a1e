"""What the regressor and the classifier share: several independent fits on one matrix."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from surestep._core import Array, Ranks
from surestep.linear_model._estimators import validation
from surestep.linear_model._estimators.parameters import FLOATS, LinearParameters, Sample
from surestep.linear_model._estimators.threads import in_threads
from surestep.linear_model._estimators.verdict import verdict
from surestep.linear_model._problem.columns import Columns
from surestep.linear_model._problem.coordinates import Predictor
from surestep.linear_model._problem.posed import Objective
from surestep.linear_model._solvers.fitting import fit_one
from surestep.linear_model._solvers.monitor import Monitor, Progress
from surestep.linear_model._solvers.storage import Storage, Stored
from surestep.linear_model._solvers.stream import Seen, Stream

Callback = Callable[[Progress], object]
Fits = list[tuple[Stored, Monitor]]


class Table(NamedTuple):
    """The rows as given, those of nonzero weight as the solvers read them, and the way back."""

    sample: Sample
    columns: Columns
    rows: Sample
    storage: Storage


class LinearEstimator(LinearParameters):
    """Runs the solvers, and keeps what they find in the fitted attributes."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        callback: Callback | None = None,
        *,
        offset: Any = None,
        process_group: Any = None,
    ) -> Self:
        """Fit to the optimum. `callback` gets each `Progress`, perhaps from several threads.

        `offset` is added to each row's linear prediction: with a log link, pass log(exposure).
        Several quantiles or classes may each have a column of it.

        With a torch.distributed `process_group`, every rank passes its own rows, and all get the
        model of the rows together. Without one the fit is this process's alone.
        """
        ranks = Ranks(process_group or None)
        with self._unchanged_on_error():
            with ranks.together():
                rows = self._inputs(X, y, sample_weight, offset, ranks, reset=True)
            self._fit(rows, callback, ranks)
        return self

    def _inputs(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, ranks: Ranks, reset: bool
    ) -> Sample:
        raise NotImplementedError

    def _n_outputs(self) -> int:
        """Return the number of linear predictions for each row."""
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

    def _fit(self, sample: Sample, callback: Callback | None, ranks: Ranks) -> None:
        if not ranks.total(sample.weights.any()):
            raise ValueError("Every row's weight is zero, so there is nothing to fit.")
        objectives, X = self._objectives(), sample.X
        starts = self._models(len(objectives)) if self.warm_start else [None] * len(objectives)
        columns, rows = self._columns(sample, ranks)

        def predict(model: Predictor) -> Array:
            return (X @ model.coefficients + model.intercept)[sample.weights > 0]

        # The paper's solvers come nowhere near a gap that a wider type would save.
        is_final = self.solver != "auto" or X.dtype == np.float64
        storage = Storage([X.dtype] if is_final else [X.dtype, np.dtype(np.float64)], predict)
        solved = self._estimate(Table(sample, columns, rows, storage), objectives, starts, callback)
        fits, monitors = zip(*solved, strict=True)
        models = [fit.model for fit in fits]
        self._store(models, np.result_type(*{fit.dtype for fit in fits}))
        self._seen: Seen | None = Seen.of(columns)
        self._streams = [
            Stream(model, columns.n_rows, monitor.best.typical_objective)
            for model, monitor in zip(models, monitors, strict=True)
            if not self._is_joint()
        ]
        self._report(monitors)

    def _estimate(
        self,
        table: Table,
        objectives: Sequence[Objective],
        starts: Sequence[Predictor | None],
        callback: Callback | None,
    ) -> Fits:
        """Solve, and estimate on the way whatever parameter the loss has left open."""
        return self._solve(table, objectives, starts, callback)

    def _solve(
        self,
        table: Table,
        objectives: Sequence[Objective],
        starts: Sequence[Predictor | None],
        callback: Callback | None,
    ) -> Fits:
        (_, columns, rows, storage), paper = table, self._paper_settings()
        generators, cancelled = self._generators(len(objectives)), threading.Event()

        def report(progress: Progress) -> None:
            if cancelled.is_set():
                raise CancelledError
            if self.verbose:
                print(", ".join(f"{name} {each:.7g}" for name, each in progress._asdict().items()))
            if callback is not None:
                callback(progress)

        def run(fit: int) -> tuple[Stored, Monitor]:
            monitor = Monitor(fit, self.tol or 0.0, self.max_iter, report)
            problem = self._problem(columns, objectives[fit], rows, fit)
            stored = fit_one(problem, starts[fit], paper, monitor, generators[fit], storage)
            monitor.release_arrays()
            return stored, monitor

        return in_threads(run, len(objectives), self._threads(columns), cancelled)

    def _partial_fit(self, sample: Sample) -> None:
        objectives, paper, X = self._objectives(), self._paper_settings(), sample.X
        seen = getattr(self, "_seen", None)
        if not sample.weights.any():
            if not self.__sklearn_is_fitted__():
                zeros = [
                    Predictor(np.clip(0.0, each.lower, each.upper), 0.0) for each in objectives
                ]
                self._store(zeros, X.dtype)
                self._seen, self._streams = None, [Stream(None) for _ in objectives]
            return

        columns, rows = self._columns(sample, Ranks())
        starts = self._models(len(objectives))
        # Copies, so that an error leaves the model as it was.
        streams = [copy.deepcopy(stream) for stream in getattr(self, "_streams", [])]
        streams = streams or [Stream(start) for start in starts]
        batch = Seen.of(columns)
        joined = batch if seen is None else seen.joined(batch)
        importance = columns.mean_weight * joined.rows / joined.weight
        generators = self._generators(len(objectives), joined.rows)

        def run(fit: int) -> Predictor:
            problem = self._problem(columns, objectives[fit], rows, fit)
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
        outputs = self._n_outputs()
        if coefficients.shape != (outputs, self.n_features_in_):
            raise ValueError(
                f"Cannot continue from coefficients of shape {coefficients.shape}: this problem "
                f"has {outputs} fits of {self.n_features_in_} features."
            )
        intercepts = np.broadcast_to(self.intercept_, outputs) * np.float64(
            bool(self.fit_intercept)
        )
        if self._is_joint():
            return [Predictor(coefficients.T, intercepts)]
        return list(map(Predictor, coefficients, intercepts.tolist()))

    def _store(self, models: Sequence[Predictor], dtype: np.dtype[Any]) -> None:
        self.coef_, self.intercept_ = self._stacked(models, dtype)

    def _stacked(self, models: Sequence[Predictor], dtype: np.dtype[Any]) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            coefficients, intercepts = (np.array(part, dtype) for part in zip(*models, strict=True))
        if not (np.isfinite(coefficients).all() and np.isfinite(intercepts).all()):
            raise ValueError(f"The coefficients overflow {dtype}. Rescale the columns or target.")
        if self._is_joint():
            coefficients, intercepts = coefficients[0].T.copy(), intercepts[0]
        which = 0 if self._has_one_output() else slice(None)
        return coefficients[which], intercepts[which]

    def _report(self, monitors: Sequence[Monitor]) -> None:
        which = 0 if len(monitors) == 1 else slice(None)
        self.objective_ = np.array([monitor.objective for monitor in monitors])[which]
        self.gap_ = np.array([monitor.gap for monitor in monitors])[which]
        self.history_ = [entry for monitor in monitors for entry in monitor.history]
        self.n_iter_ = max(monitor.epochs + monitor.newton_steps for monitor in monitors)
        self.status_, self.message_, self._at_fault = verdict(
            monitors, self._column_names(), is_classifier(self)
        )
        if self.status_ != "converged":
            warnings.warn(self.message_, ConvergenceWarning, stacklevel=4)

    def _linear_predictions(self, X: Any, offset: Any) -> Array:
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, accept_sparse=("csr", "csc"), dtype=FLOATS)
        matrix = self._in_fitted_units("X", X, matrix)
        predictions = safe_sparse_dot(matrix, self.coef_.T, dense_output=True) + self.intercept_
        if offset is None:
            return predictions
        offset = validation.check_offset(offset, len(predictions), np.size(self.intercept_))
        return predictions + (offset if predictions.ndim == 2 else offset[:, 0])
