"""What the regressor and the classifier share: several independent fits on one matrix."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib
import numba
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from surestep.checks import check_choice, check_count, check_number
from surestep.linear_model import validation
from surestep.linear_model.design import Columns
from surestep.linear_model.fitting import Model, fit_one
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.monitor import Monitor, Progress
from surestep.linear_model.paper import PaperSettings
from surestep.linear_model.problem import Objective
from surestep.linear_model.stream import Seen, Stream
from surestep.losses import Loss
from surestep.ranks import Ranks

Callback = Callable[[Progress], object]
Result = TypeVar("Result")

_FLOATS = (np.float64, np.float32)
_FIT_REPORT = ("objective_", "gap_", "history_")
_MAY_DIFFER_BY_RANK = ("random_state", "shuffle", "verbose", "n_jobs")


class LinearEstimator(BaseEstimator):
    """Subclasses say which losses to fit, and to which targets."""

    def _losses(self) -> list[Loss]:
        """Return the loss of each independent fit."""
        raise NotImplementedError

    def _targets(self, y: Array, fit: int) -> Array:
        """Return one fit's targets."""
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

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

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
        options = {"accept_sparse": "csr", "dtype": _FLOATS, "ensure_all_finite": False}
        fewest_rows = int(ranks.count == 1)
        matrix, y = validate_data(
            self, X, y, reset=reset, ensure_min_samples=fewest_rows, **options
        )
        validation.check_times("X", X, matrix)
        if ranks.count > 1:
            self._check_group(matrix, ranks)
        return matrix, y

    def _check_group(self, X: Any, ranks: Ranks) -> None:
        if self.solver != "auto":
            raise ValueError(f'solver="{self.solver}" runs in one process only; use "auto".')
        facts = {
            "the number of columns": X.shape[1],
            "the columns' names": list(getattr(self, "feature_names_in_", [])),
            "the type of X": X.dtype.name,
            "having a model to start from": self.warm_start and self.__sklearn_is_fitted__(),
        }
        shared = {k: v for k, v in self.get_params().items() if k not in _MAY_DIFFER_BY_RANK}
        validation.check_agreement(facts | shared, ranks)

    def _objectives(self) -> list[Objective]:
        l1_ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, float(self.l1_ratio))
        alpha = 0.0 if self.penalty is None else float(self.alpha)
        if self.penalty is not None and not alpha and (l1_ratio or self.penalty == "l2"):
            warnings.warn("penalty and l1_ratio have no effect while alpha is 0.", stacklevel=4)
        names = list(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        bounds = validation.check_bounds(self.bounds, self.positive, names)
        penalty = alpha * l1_ratio, alpha * (1 - l1_ratio)
        return [Objective(loss, *penalty, *bounds) for loss in self._losses()]

    def _paper_settings(self) -> PaperSettings | None:
        if self.solver == "auto":
            return None
        averaging = self.averaging if self.solver == "ima_sps_safe" else 0.0
        return PaperSettings(self.safeguard, averaging, int(self.batch_size))

    def _columns(self, X: Any, y: Array, weights: Array, ranks: Ranks) -> tuple[Columns, Array]:
        """Drop the rows of zero weight. Returns the rest, and their targets."""
        kept = weights > 0
        X, owned = validation.canonical(X, kept)
        if X.shape[0] < len(kept):
            y, weights = y[kept], weights[kept]
        may_offset = self.fit_intercept and self.solver == "auto"
        return Columns(X, weights, ranks, may_offset=may_offset, owned=owned), y

    def _generators(self, count: int, rows_seen: int = 0) -> list[np.random.Generator | None]:
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        streams = ([seed, fit, rows_seen] for fit in range(count))
        return [np.random.default_rng(stream) if self.shuffle else None for stream in streams]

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
                print(
                    ", ".join(f"{name} {value:.7g}" for name, value in progress._asdict().items())
                )
            if callback is not None:
                callback(progress)

        def predict(model: Model) -> Array:
            coefficients, intercept = (np.asarray(part, X.dtype) for part in model)
            return (X @ coefficients + intercept)[weights > 0]

        def run(fit: int) -> tuple[Model, Monitor]:
            monitor = Monitor(fit, self.tol or 0.0, self.max_iter, report)
            problem = columns, objectives[fit], self._targets(y, fit), bool(self.fit_intercept)
            model = fit_one(*problem, starts[fit], paper, monitor, generators[fit], predict)
            monitor.release_arrays()
            return model, monitor

        if ranks.count > 1:  # Threads would reach their sums in another order on each rank.
            results = [run(fit) for fit in range(len(objectives))]
        else:
            results = self._in_threads(run, len(objectives), cancelled)
        models, monitors = zip(*results, strict=True)
        self._store(models, X.dtype)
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
                zeros = [Model(np.clip(0.0, each.lower, each.upper), 0.0) for each in objectives]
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

        def run(fit: int) -> Model:
            problem = columns, objectives[fit], self._targets(y, fit), bool(self.fit_intercept)
            return streams[fit].learn(*problem, joined, importance, paper, generators[fit])

        models = self._in_threads(run, len(objectives), threading.Event())
        self._store(models, X.dtype if seen is None else self.coef_.dtype)
        self._seen, self._streams = joined, streams
        self.n_iter_, self.status_ = 1, "streaming"
        self.message_ = f"Learned from {joined.rows:,} rows. A stream has no stopping rule."
        for name in _FIT_REPORT:
            self.__dict__.pop(name, None)

    def _in_threads(
        self, run: Callable[[int], Result], count: int, cancelled: threading.Event
    ) -> list[Result]:
        # joblib's worker processes lower Numba's thread count to their share of the cores.
        n_jobs = self.n_jobs
        threads = (
            numba.config.NUMBA_NUM_THREADS if n_jobs is None else joblib.effective_n_jobs(n_jobs)
        )
        if min(threads, count) == 1:
            return [run(fit) for fit in range(count)]
        with ThreadPoolExecutor(min(threads, count)) as pool:
            try:
                return list(pool.map(run, range(count)))
            finally:
                cancelled.set()

    def _models(self, count: int) -> Sequence[Model | None]:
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
        return [
            Model(row, float(level)) for row, level in zip(coefficients, intercepts, strict=True)
        ]

    def _store(self, models: Sequence[Model], dtype: np.dtype[Any]) -> None:
        with np.errstate(over="ignore"):
            coefficients, intercepts = (np.array(part, dtype) for part in zip(*models, strict=True))
        if not (np.isfinite(coefficients).all() and np.isfinite(intercepts).all()):
            raise ValueError(f"The coefficients overflow {dtype}. Rescale the columns or target.")
        which = 0 if self._has_one_output() else slice(None)
        self.coef_, self.intercept_ = coefficients[which], intercepts[which]

    def _report(self, monitors: Sequence[Monitor]) -> None:
        which = 0 if len(monitors) == 1 else slice(None)
        self.objective_ = np.array([monitor.best.objective for monitor in monitors])[which]
        self.gap_ = np.array([monitor.gap for monitor in monitors])[which]
        self.history_ = [entry for monitor in monitors for entry in monitor.history]
        self.n_iter_ = max(monitor.epochs + monitor.newton_steps for monitor in monitors)
        worst = max(monitors, key=lambda monitor: (not monitor.converged, monitor.gap))
        self.status_, self.message_ = worst.verdict()
        if not worst.converged:
            warnings.warn(self.message_, ConvergenceWarning, stacklevel=4)

    def _linear_predictions(self, X: Any) -> Array:
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, accept_sparse=("csr", "csc"), dtype=_FLOATS)
        validation.check_times("X", X, matrix)
        return safe_sparse_dot(matrix, self.coef_.T, dense_output=True) + self.intercept_
