"""What the regressor and the classifier share: several independent fits on one matrix."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from surestep._core import Array, Ranks, listed
from surestep._passes import Rows
from surestep.linear_model._estimators import validation
from surestep.linear_model._estimators.parameters import FLOATS, LinearParameters
from surestep.linear_model._fit import solve_table
from surestep.linear_model._monitor import Progress
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._problem.objective import pose
from surestep.linear_model._solvers.stream import Seen, Stream
from surestep.linear_model._table import Table
from surestep.linear_model._task import Callback, Solution, Task
from surestep.linear_model._threads import each_fit


class LinearEstimator(LinearParameters):
    """Runs the solvers, and keeps what they find in the fitted attributes."""

    coef_: Array
    intercept_: Array
    _seen: Seen | None
    _streams: list[Stream]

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
    ) -> Rows:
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

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_streams" in state:
            state["_streams"] = [stream.as_plain() for stream in self._streams]
            state["_seen"] = self._seen and tuple(self._seen)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_streams" in state:
            self._seen = state["_seen"] and Seen(*state["_seen"])
            self._streams = [
                each if isinstance(each, Stream) else Stream.from_plain(each)
                for each in state["_streams"]
            ]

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

    def _fit(self, rows: Rows, callback: Callback | None, ranks: Ranks) -> None:
        def report(progress: Progress) -> None:
            if self.verbose:
                print(", ".join(f"{name} {each:.7g}" for name, each in progress._asdict().items()))
            if callback is not None:
                callback(progress)

        if not ranks.total(rows.row_weights.any()):
            raise ValueError("Every row's weight is zero, so there is nothing to fit.")
        task = self._task()
        table = Table.of(rows, task.plan(), self._run(ranks))
        self._seen = Seen.of(table.columns)  # This also refuses values that are not finite.
        solution = self._solve(rows, table, task, report)
        monitors = solution.monitors
        dtype = np.result_type(*{monitor.dtype for monitor in monitors})
        self.coef_, self.intercept_ = self._split(solution.estimates, dtype)
        self._streams = [
            Stream(monitor.model, self._seen.rows, monitor.best.typical_objective)
            for monitor in monitors
            if not task.is_joint
        ]
        self.__dict__.pop("epsilon_", None)
        if task.epsilon == "auto":
            self.epsilon_ = solution.task.epsilon
        self._report(solution)

    def _solve(self, given: Rows, table: Table, task: Task, callback: Callback) -> Solution:
        """The `given` rows include those of zero weight."""
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        start = Solution(task, self._estimates()) if is_warm else None
        return solve_table(table, task, start, callback)

    def _partial_fit(self, rows: Rows) -> None:
        plan, seen, dtype = self._task().plan(), getattr(self, "_seen", None), rows.matrix.dtype
        if not rows.row_weights.any():
            if not self.__sklearn_is_fitted__():
                zeros = [Predictor(np.clip(0.0, *each[-2:]), 0.0) for each in plan.objectives]
                self.coef_, self.intercept_ = self._split(plan.stacked(zeros), dtype)
                self._seen, self._streams = None, [Stream(None) for _ in zeros]
            return

        table = Table.of(rows, plan, self._run(Ranks()))
        columns = table.columns
        starts: Sequence[Any] = [None] * len(plan.objectives)
        if self.__sklearn_is_fitted__():
            starts = plan.unstacked(self._estimates())
        # Copies, so that an error leaves the model as it was.
        streams = copy.deepcopy(getattr(self, "_streams", [])) or list(map(Stream, starts))
        batch = Seen.of(columns)
        joined = batch if seen is None else seen.joined(batch)
        importance = columns.mean_weight * joined.rows / joined.weight

        def run(plan: Plan, fit: int) -> Predictor:
            posed, rng = pose(table.rows, columns, plan, fit), plan.generator(fit, joined.rows)
            return streams[fit].learn(posed, joined, importance, plan.paper, rng)

        estimates = plan.stacked(each_fit(run, plan, table.threads))
        self.coef_, self.intercept_ = self._split(estimates, self.coef_.dtype if seen else dtype)
        self._seen, self._streams = joined, streams
        self.n_iter_, self.status_ = 1, "streaming"
        self.message_ = f"Learned from {joined.rows:,} rows. A stream has no stopping rule."
        for name in ("objective_", "gap_", "history_"):
            self.__dict__.pop(name, None)

    def _estimates(self) -> Array:
        """Return the fitted model to continue from."""
        coefficients, outputs = np.atleast_2d(self.coef_).astype(np.float64), self._n_outputs()
        if coefficients.shape != (outputs, self.n_features_in_):
            raise ValueError(
                f"Cannot continue from coefficients of shape {coefficients.shape}: this problem "
                f"has {outputs} fits of {self.n_features_in_} features."
            )
        return np.column_stack([np.broadcast_to(self.intercept_, outputs), coefficients])

    def _split(self, estimates: Array, dtype: Any) -> tuple[Array, Array]:
        """Return `coef_` and `intercept_`, or a stack of each."""
        which = 0 if self._has_one_output() else slice(None)
        with np.errstate(over="ignore"):
            estimates = estimates[..., which, :].astype(dtype)
        if not np.isfinite(estimates).all():
            raise ValueError(f"The coefficients overflow {dtype}. Rescale the columns or target.")
        return estimates[..., 1:].copy(), estimates.take(0, axis=-1)

    def _report(self, solution: Solution) -> None:
        monitors, culprits, names = solution.monitors, solution.at_fault, self._column_names()
        which = 0 if len(monitors) == 1 else slice(None)
        self.objective_, self.gap_ = solution.objectives[which], solution.gaps[which]
        self.history_ = [entry for monitor in monitors for entry in monitor.history]
        self.n_iter_ = max(monitor.epochs + monitor.newton_steps for monitor in monitors)
        self.status_, distance = solution.status, "its distance from the optimum is unknown"
        if np.isfinite(gap := solution.gaps.max()):
            distance = f"the objective is within {gap:.1e} of the optimum"
        if self.status_ == "converged":
            self.message_ = f"Converged: {distance}, by the duality gap."
            return
        shown = listed([str(names[j]) for j in culprits])
        shown = shown if isinstance(names[0], str) else shown.replace("'", "")
        columns = f"column{'s' * (len(culprits) > 1)} {shown}" if culprits else "the columns"
        state = "there is no optimum" if self.status_ == "separated" else distance
        self.message_ = f"Not converged ({state}), because {solution.trouble(columns)}."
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
