"""The best point and bound so far, the history, and the decision to stop."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surestep.linear_model._problem.objective import Candidate

_TIGHTEST_TOLERANCE = 1e-10
# The relative rounding error of an objective.
_ULPS = 1e-14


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


class Monitor:
    """Follows one fit. Gaps below `noise`, in the objective's units, are rounding error."""

    def __init__(
        self, fit: int, tol: float, max_iter: int, callback: Callable[[Progress], object] | None
    ) -> None:
        self.fit, self.tol, self.max_iter, self.callback = fit, tol, max_iter, callback
        self.epochs = self.newton_steps = 0
        self.bound = self.noise = self.lost = 0.0
        self.best = Candidate(np.empty(0), np.empty(0), np.inf, np.inf)
        self.history: list[Progress] = []
        self._started = time.perf_counter()

    def offer(self, candidate: Candidate) -> None:
        """Keep the candidate if it is the best. A tie in rounding goes to the later one."""
        if candidate.objective <= self.best.objective * (1 + _ULPS):
            self.best = candidate

    def record(self, bound: float = 0.0) -> None:
        """Take a lower bound on the optimum, and add an entry to the history."""
        self.bound = max(self.bound, bound)
        seconds = time.perf_counter() - self._started
        work = self.epochs, self.newton_steps
        self.history.append(Progress(self.fit, *work, self.best.objective, self.gap, seconds))
        if self.callback is not None:
            self.callback(self.history[-1])

    def confirm(self, objective: float, leeway: float) -> None:
        """Take the objective of the model as stored, if its rounding exceeds what is tolerated."""
        lost = abs(objective - self.best.objective)
        if lost > self.tol * self.best.objective + leeway:
            self.lost, self.best = lost, self.best._replace(objective=objective)

    @property
    def gap(self) -> float:
        """The duality gap over the lower bound."""
        excess = max(self.best.objective - self.bound - self.noise, self.lost)
        if excess <= 0:
            return 0.0
        return excess / self.bound if self.bound > 0 else np.inf

    @property
    def allowance(self) -> float:
        """The absolute gap to aim for. Outliers inflate the objective, but do not loosen this."""
        tol = max(self.tol, _TIGHTEST_TOLERANCE)
        return tol / (1 + tol) * self.best.typical_objective

    @property
    def satisfied(self) -> bool:
        """Whether the gap is within the allowance, and not merely by rounding."""
        return bool(self.best.objective * (1 + _ULPS) - self.bound <= self.allowance < np.inf)

    @property
    def converged(self) -> bool:
        """Whether the gap is within the tolerance, which is all that is promised."""
        return self.gap <= max(self.tol, _TIGHTEST_TOLERANCE)

    @property
    def exhausted(self) -> bool:
        return self.epochs + self.newton_steps >= self.max_iter

    def release_arrays(self) -> None:
        """Keep only the figures, so that many fits do not each hold an array of all rows."""
        self.best = self.best._replace(point=np.empty(0), predictions=np.empty(0))

    def verdict(self) -> tuple[str, str]:
        """Return why the fit stopped, as a status and as a message."""
        distance = "its distance from the optimum is unknown"
        if np.isfinite(self.gap):
            distance = f"the objective is within {self.gap:.1e} of the optimum"
        if self.converged:
            return "converged", f"Converged: {distance}, by the duality gap."
        if self.lost:
            return "imprecise", (
                f"Not converged: rounding in the model's predictions moves the objective by "
                f"{self.lost:.1e}. Pass X as float64, centre columns that are far from zero, or "
                "drop any that nearly repeat others."
            )
        if self.exhausted:
            return "max_iter", (
                f"Not converged after max_iter={self.max_iter}: {distance}. Raise max_iter or tol, "
                "add a penalty if columns are nearly collinear, or remove cells of absurd size."
            )
        return "stalled", (
            f"Not converged: the objective stopped improving, and {distance}. The paper's solvers "
            "reach only a neighbourhood of the optimum; the default solver goes all the way."
        )
