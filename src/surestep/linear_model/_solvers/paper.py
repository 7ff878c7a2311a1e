"""SPS_safe and IMA-SPS_safe on the columns as given."""

import numpy as np

from surestep._core import Array
from surestep.linear_model._kernels import paper
from surestep.linear_model._monitor import TIGHTEST_TOLERANCE, Monitor
from surestep.linear_model._plan import PaperSettings
from surestep.linear_model._problem.certificate import lower_bound
from surestep.linear_model._problem.objective import ScaledProblem
from surestep.linear_model._solvers.epochs import shuffle

_PATIENCE = 10


class PaperRun:
    """The iterates of one run, which may see its rows in several calls."""

    def __init__(self, start: Array, settings: PaperSettings) -> None:
        safeguard, averaging, self.batch_size = settings
        self.runs = np.zeros(1, paper.RUN_STATE)
        self.runs["smooth"], self.runs["growing"] = safeguard == "smooth", averaging == "growing"
        self.runs["safeguard"] = 0.0 if safeguard == "smooth" else safeguard
        self.runs["averaging"] = 0.0 if averaging == "growing" else averaging
        self.states = np.zeros(len(start), paper.COLUMN_STATE)
        self.states["x"] = self.states["z"] = start

    def run_epoch(self, problem: ScaledProblem, rng: np.random.Generator | None) -> Array:
        """Visit every row once. Returns the point that the paper's theorem is about."""
        order, touched = problem.design.every_row.copy(), np.empty(len(self.states), np.intp)
        shuffle(order, rng)
        rows = problem.targets, problem.baseline, problem.weights, order
        paper.run_batches(problem.terms, *rows, self.batch_size, self.runs, self.states, touched)
        run = self.runs[0]
        point = self.states["x"] if run["growing"] else self.states["x_sum"] / run["steps"]
        return problem.penalty.within_bounds(point)

    def solve(
        self, problem: ScaledProblem, monitor: Monitor, rng: np.random.Generator | None
    ) -> None:
        """Run until the monitor has converged or is exhausted, or the objective stalls."""
        while not (monitor.converged or monitor.exhausted):
            # The method's own point, even where an earlier one was better.
            monitor.best = candidate = problem.evaluate(self.run_epoch(problem, rng))
            monitor.epochs += 1
            if not np.isfinite(candidate.objective):
                return
            monitor.record(lower_bound(problem, candidate, problem.slopes(candidate.predictions)))
            objectives = [entry.objective for entry in monitor.history]
            earlier = min(objectives[:-_PATIENCE], default=np.inf)
            is_stalled = min(objectives[-_PATIENCE:]) > earlier * (1 - monitor.tol)
            if is_stalled and monitor.tol > TIGHTEST_TOLERANCE:
                return
