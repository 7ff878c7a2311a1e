"""One fit from start to finish: into the solver's coordinates, through a solver, and back."""

import numpy as np

from surestep._core import Array
from surestep._losses.multinomial import Multinomial
from surestep._passes import Rows
from surestep.linear_model._monitor import Monitor
from surestep.linear_model._plan import PaperSettings, Plan
from surestep.linear_model._problem.columns import Columns
from surestep.linear_model._problem.coordinates import Frame, scaled_frame, unscaled_frame
from surestep.linear_model._problem.joint import JointFrame
from surestep.linear_model._problem.objective import Problem, ScaledProblem, pose
from surestep.linear_model._solvers.default import minimize
from surestep.linear_model._solvers.paper import PaperRun
from surestep.linear_model._solvers.separation import separation
from surestep.linear_model._solvers.storage import store

# A second attempt leaves nearly all of the tolerance to the stored model's rounding.
_SECOND_AIM = 0.01


def fit_carefully(rows: Rows, columns: Columns, plan: Plan, monitor: Monitor) -> None:
    """Fit with the paper's solver if the plan has its settings, or else with the default one."""
    posed, start, paper = pose(rows, columns, plan, monitor.fit), monitor.model, plan.paper
    rng = plan.generator(monitor.fit)
    frame = frame_of(posed, paper)
    problem = frame.problem
    point, null_point = (problem.ranks.first(frame.to_point(each)) for each in (start, None))
    monitor.noise, shifts, warm = problem.null.noise, None, start is not None
    if paper:
        PaperRun(point, paper).solve(problem, monitor, rng)
    else:
        point = _warm_point(posed, problem, point, null_point) if warm else point
        shifts = minimize(problem, point, warm, monitor, rng)
    if not np.isfinite(monitor.best.objective):
        raise ValueError("The fit overflowed. Rescale the columns, the target or the weights.")

    solved = monitor.converged
    # The paper's solvers come nowhere near a gap that a wider type would save.
    rounded = store(frame, monitor, rows.matrix, may_widen=not paper)
    spoiled = monitor.lost > monitor.tolerance
    if not (monitor.converged or monitor.exhausted or paper) and (warm if spoiled else solved):
        # Either a narrower gap makes room for the rounding, or the start may have brought it along.
        if spoiled:
            monitor.best = problem.evaluate(null_point)
        monitor.aim, monitor.lost, monitor.fault = _SECOND_AIM, 0.0, None
        minimize(problem, monitor.best.point, True, monitor, rng)
        solved = monitor.converged
        rounded = store(frame, monitor, rows.matrix, may_widen=True)

    if (amounts := separation(problem, monitor.best, shifts)) is not None:
        monitor.blame("separated", amounts)
    elif (solved and not monitor.converged) or monitor.lost > monitor.tolerance:
        monitor.blame("rounded", problem.ranks.first(frame.term_sizes(monitor.model)))
    monitor.objective = rounded if monitor.fault == "rounded" else monitor.best.objective
    monitor.release_arrays()


def frame_of(posed: Problem, paper: PaperSettings | None = None) -> Frame:
    if isinstance(posed.objective.loss, Multinomial):
        return JointFrame(posed)
    return (unscaled_frame if paper else scaled_frame)(posed)


def _warm_point(posed: Problem, problem: ScaledProblem, point: Array, null_point: Array) -> Array:
    """Return what is still of use in an earlier model, now that the columns may have changed."""
    # Such a coefficient would keep its old value for ever.
    idle = posed.columns.idle(posed.fit_intercept)
    idle = np.append(idle, False).repeat(len(point) // (len(idle) + 1))
    point = problem.penalty.within_bounds(np.where(idle, 0.0, point))
    with np.errstate(all="ignore"):
        is_better = problem.evaluate(point).objective <= problem.evaluate(null_point).objective
    return point if is_better else null_point
