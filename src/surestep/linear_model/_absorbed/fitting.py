"""A task with absorbed factors, from its rows to its solution."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from surestep._core import Array, Floats, InputError, Option
from surestep._losses.protocol import Loss, on_residuals
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._passes import Chunks, Rows
from surestep.linear_model._absorbed.design import Design, Fit
from surestep.linear_model._absorbed.graph import Graph
from surestep.linear_model._absorbed.interior import interior_point, robust_start
from surestep.linear_model._absorbed.levels import Factors
from surestep.linear_model._absorbed.newton import first_guess, least_squares, newton
from surestep.linear_model._task import Solution, Task

_LOSSES = (
    *("squared_error", "quantile", "absolute_error", "huber", "log_loss"),
    *("poisson", "negative_binomial", "gamma", "tweedie"),
)
_TOLERANCE = 1e-6
# A term takes part in an escape if it moves the predictions by this much.
_PART = 1e-5


def solve_absorbed(rows: Chunks[Rows], task: Task, start: Solution | None = None) -> Solution:
    """The task's `epsilon` and `theta` must be numbers. Progress is told by the run's passes."""
    check_served(task)
    design, losses = Design(rows, task.n_levels), losses_of(task)
    if losses[0].has_kinks:
        begun, kinked = robust_start(design), cast(list[PiecewiseQuadratic], losses)
        fits = [interior_point(design, loss, *begun, task.max_iter) for loss in kinked]
    elif on_residuals(losses[0]):
        fits = [least_squares(design)]
    else:
        fits = [newton(design, losses[0], _start(design, rows, losses[0], start), task.max_iter)]
    return _solution(design, task, fits)


def at_vertex(rows: Chunks[Rows], solution: Solution) -> Solution:
    """Return an equally good fit of the quantiles, in which each effect fits some row exactly.

    Where a whole interval of effects is best, as for the median of an even count, `solve_absorbed`
    gives a point inside it.
    """
    for k in Factors(solution.task.n_levels).order:
        effects, size = list(solution.effects), solution.task.n_levels[k]
        effects[k] = effects[k] + moves_to_rows(rows, solution, partial(_levels, k), size)
        solution = solution._replace(effects=effects)
    return solution


def moves_to_rows(
    rows: Chunks[Rows], solution: Solution, levels: Callable[[Rows], Array], size: int
) -> Floats:
    """Return, by level and fit, the move onto one of the level's nearest rows, if it has any."""

    def nearest(chunk: Rows) -> Floats:
        distances, own = np.full((2, size, len(solution.estimates)), np.inf), levels(chunk)
        for fit, residuals in enumerate(chunk.target - solution.linear(chunk).T):
            np.minimum.at(distances[..., fit], ((residuals < 0).astype(int), own), abs(residuals))
        return distances

    up, down = rows.summarize(nearest, lambda a, b: np.minimum(a, b))
    # Rounding must not choose between two rows that are about as near.
    return np.nan_to_num(np.where(down < 1e-3 * up, -down, up), posinf=0.0)


def _levels(k: int, chunk: Rows) -> Array:
    return chunk.absorbed[k]


def losses_of(task: Task) -> list[Loss]:
    """Here two classes are proportions of 0 and 1."""
    return task._replace(n_classes=0).losses


def check_served(task: Task) -> None:
    remedy = ", or write the factors as ordinary terms, such as C(firm)."
    if task.n_classes > 2:
        raise InputError(f"Absorbed factors need a target of two classes at most{remedy}")
    refusals = [
        (task.loss not in _LOSSES, Option("loss", task.loss)),
        (task.alpha != 0, Option("alpha", task.alpha)),
        (task.positive, Option("positive", True)),
        (task.solver != "auto", Option("solver", task.solver)),
    ]
    for is_refused, option in refusals:
        if is_refused:
            raise InputError("Absorbed factors do not go with ", option, f": change that{remedy}")


def _start(design: Design, rows: Chunks[Rows], loss: Loss, start: Solution | None) -> Floats:
    if start is None or start.status not in ("converged", "separated"):
        return first_guess(design, loss)

    def sums(chunk: Rows) -> Floats:
        block = design.block(chunk)
        return block.sums(np.nan_to_num(start.linear(chunk)[:, 0] - block.offset))

    return design.plain.solve(rows.summarize(sums))


def _solution(design: Design, task: Task, fits: list[Fit]) -> Solution:
    graph = Graph(design.factors, design.crossing)

    def in_terms(points: list[Floats]) -> tuple[Floats, list[Floats]]:
        estimates, columns = [], []
        for effects, coefficients in map(design.original, points):
            intercept, centred = graph.centred(effects)
            estimates.append([intercept, *coefficients])
            columns.append(centred)
        return np.array(estimates), design.factors.split(np.column_stack(columns))

    gaps, at_fault, escape = np.array([fit.gap for fit in fits]), [], None
    if fits[0].escape is not None:
        escape = in_terms([fits[0].escape])
        parts = abs(escape[0][0, 1:]) * design.deviations()
        status, at_fault = "separated", np.flatnonzero(parts > _PART).tolist()
    elif (gaps <= (task.tol or _TOLERANCE)).all():
        status = "converged"
    else:
        status = "max_iter" if any(fit.is_exhausted for fit in fits) else "stalled"
    objectives = np.array([fit.objective for fit in fits]) / design.weight
    estimates, effects = in_terms([fit.point for fit in fits])
    return Solution(task, estimates, objectives, gaps, status, at_fault, effects, escape)
