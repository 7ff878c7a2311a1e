"""The best point and bound so far, the history, and the decision to stop."""

import copy
import time
from typing import Any, Literal, NamedTuple

import numpy as np

from surestep._core import Array
from surestep.linear_model._plan import Plan, Predictor

Fault = Literal["unproved", "rounded", "separated"]

TIGHTEST_TOLERANCE = 1e-10
# The relative rounding error of an objective.
ULPS = 1e-14
# A column is named if it has this share of the worst one's blame.
_NOTABLE = 1e-2


class Progress(NamedTuple):
    """One entry of an estimator's `history_`, and the argument of `fit`'s callback.

    Attributes
    ----------
    fit : int
        Which of the independent fits (classes or quantiles) this is about.
    epoch, newton_steps : int
        The work done so far.
    objective : float
        The objective of the model that would be returned now.
    gap : float
        A proven bound on objective / optimum - 1, or infinity while there is none.
    seconds : float
        Time since this fit began.
    """

    fit: int
    epoch: int
    newton_steps: int
    objective: float
    gap: float
    seconds: float


Progress.__module__ = "surestep.linear_model"  # Pickles name this.


class Candidate(NamedTuple):
    """A feasible point, its predictions and its objective, with and without outliers' excess."""

    point: Array
    predictions: Array
    objective: float
    typical_objective: float


_NO_CANDIDATE = Candidate(np.empty(0), np.empty(0), np.inf, np.inf)


class Monitor:
    """Follows one fit, from the `model` to start from, if any, to the one that it ends with.

    Gaps below `noise`, in the objective's units, are rounding error. `lost` is how far rounding in
    the model, stored as `dtype`, may raise the objective above the best point's.
    """

    def __init__(self, plan: Plan, fit: int, start: Predictor | None = None) -> None:
        self.fit, self.max_iter = fit, plan.max_iter
        self.tol = max(plan.tol, TIGHTEST_TOLERANCE)
        self.model: Any = start
        self.dtype: np.dtype[Any] = np.dtype(np.float64)
        self.epochs = self.newton_steps = 0
        self.history: list[Progress] = []
        self._started = time.perf_counter()
        self.restart(plan)

    def restart(self, plan: Plan) -> None:
        """Keep only the model and the work done, for another solver."""
        self.callback = plan.callback
        self.bound = self.noise = self.lost = 0.0
        self.objective = np.inf  # What the estimator reports, once the fit has ended.
        self.best = _NO_CANDIDATE
        # The share of the tolerance to aim for.
        self.aim = 1.0
        # What is wrong with the problem, if anything is, and the columns at fault, worst first.
        self.fault: Fault | None = None
        self.culprits: list[int] = []

    def offer(self, candidate: Candidate) -> None:
        """Keep the candidate if it is the best. A tie in rounding goes to the later one."""
        if candidate.objective <= self.best.objective * (1 + ULPS):
            self.best = candidate

    def record(self, bound: float = 0.0) -> None:
        """Take a lower bound on the optimum, and add an entry to the history."""
        self.bound = max(self.bound, bound)
        seconds = time.perf_counter() - self._started
        work = self.epochs, self.newton_steps
        self.history.append(Progress(self.fit, *work, self.best.objective, self.gap, seconds))
        if self.callback is not None:
            self.callback(self.history[-1])

    def inner(self, start: Candidate) -> "Monitor":
        """Return a silent monitor for a part of the problem, whose bounds do not hold for this."""
        inner = copy.copy(self)
        inner.best, inner.bound, inner.history, inner.callback = start, 0.0, [], None
        return inner

    def blame(self, fault: Fault, amounts: Array) -> None:
        """Note a fault, and the columns that have a notable amount of the blame."""
        worst_first = np.argsort(-amounts, kind="stable")
        notable = amounts[worst_first] > _NOTABLE * amounts.max()
        self.fault, self.culprits = fault, worst_first[notable].tolist()

    @property
    def gap(self) -> float:
        """The duality gap over the lower bound."""
        excess = self.best.objective - self.bound - self.noise + self.lost
        if excess <= 0:
            return 0.0
        return excess / self.bound if self.bound > 0 else np.inf

    @property
    def tolerance(self) -> float:
        """`tol` in the objective's units. Outliers inflate the objective, but not this."""
        return self.tol / (1 + self.tol) * self.best.typical_objective

    @property
    def allowance(self) -> float:
        """The absolute gap to aim for."""
        return self.aim * self.tolerance

    @property
    def satisfied(self) -> bool:
        """Whether the gap is within the allowance, and not merely by rounding."""
        return bool(self.best.objective * (1 + ULPS) - self.bound <= self.allowance < np.inf)

    @property
    def converged(self) -> bool:
        """Whether the gap is within the tolerance, which is all that is promised."""
        return self.gap <= self.tol

    @property
    def exhausted(self) -> bool:
        return self.epochs + self.newton_steps >= self.max_iter

    @property
    def is_done(self) -> bool:
        return self.satisfied or self.exhausted

    @property
    def status(self) -> str:
        if self.fault == "separated":
            return "separated"
        if self.converged:
            return "converged"
        return "imprecise" if self.fault else "max_iter" if self.exhausted else "stalled"

    def release_arrays(self) -> None:
        """Keep only the figures, so that many fits do not each hold an array of all rows."""
        self.best = self.best._replace(point=np.empty(0), predictions=np.empty(0))
