"""Smooth losses, by Newton's method. Nothing is held for a row between passes."""

from functools import partial

import numpy as np

from surestep._core import Floats
from surestep._losses.protocol import Loss
from surestep.linear_model._absorbed.design import Block, Design, Fit, Gram, backtrack
from surestep.linear_model._absorbed.separation import escape_route

# A loss this small beside the squared target, or beside the curvature, is an exact fit's.
_EXACT = 1e-20
# A step that moves no prediction further leaves an error of about its square.
_LAST_MOVE = 1e-5
# A gain of this share of the first objective is slight.
_SLIGHT = 1e-6
# No effect moves much further than this in the first step.
_REACH = 5
# Shifts cancel if this share of them is left.
_CANCELLED = 1e-8
_AIM, _REFINEMENTS = 1e-9, 4


def least_squares(design: Design) -> Fit:
    """Solve, and solve again for the residuals. What that gains is the gap."""

    def summary(point: Floats, block: Block) -> tuple[float, float, Floats]:
        residuals = (target := block.target - block.offset) - block.times(point)
        objective, size = (float(block.weights @ each**2) / 2 for each in (residuals, target))
        return objective, size, block.sums(residuals)

    point = design.regress(lambda block: block.target - block.offset)
    for _ in range(_REFINEMENTS):
        objective, size, sums = design.blocks.summarize(partial(summary, point))
        point = point + (step := design.plain.solve(sums))
        excess = abs(float(sums @ step)) / 2
        if (gap := excess / (max(objective - excess, _EXACT * size) or 1.0)) <= _AIM:
            break
    return Fit(point, max(objective - excess, 0.0), gap)


def newton(design: Design, loss: Loss, point: Floats, max_iter: int) -> Fit:
    """Minimize a loss with a log or logit link, or find a direction in which it falls for ever."""
    summarize, proofs, may_escape = design.blocks.summarize, 0, True

    def objective(point: Floats) -> float:
        return summarize(partial(_objective, loss, point))

    value = first = objective(point)
    for reach in range(_REACH, _REACH + max_iter):
        gradient, step, has_lost_columns = _step(design, loss, point, reach)
        longest = summarize(partial(_longest_move, step), max)
        # Rows that escape go on moving for ever less gain, until their curvature is lost.
        is_drifting = longest > 0.5 and -gradient @ step <= _SLIGHT * first
        if may_escape and (is_drifting or has_lost_columns):
            if (route := escape_route(design, loss.escape)) is not None:
                return Fit(point, value, escape=route)
            may_escape = False
        if longest <= _LAST_MOVE:
            gap, proofs = _gap(design, loss, point, step, value), proofs + 1
            if gap <= _AIM or proofs == _REFINEMENTS:
                return Fit(point + step, value, gap)
        if not (reached := backtrack(objective, point, value, step, gradient)):
            return Fit(point, value, _gap(design, loss, point, step, value))
        point, value = reached
    return Fit(point, value, is_exhausted=True)


def first_guess(design: Design, loss: Loss) -> Floats:
    """Return a point that cancels the offsets' level and, under a log link, fits group sums."""
    point, spans = np.zeros(design.width), design.factors.spans
    point[spans[0]] = -design.blocks.summarize(lambda b: b.weights @ b.offset) / design.weight

    def sums(block: Block) -> tuple[Floats, Floats]:
        return block.sums(block.target), block.sums(np.exp(block.linear(point).clip(-300, 300)))

    for span in spans if loss.log_link else ():
        found, expected = (each[span] for each in design.blocks.summarize(sums))
        point[span] += np.log(np.divide(found, expected, out=np.ones(len(found)), where=found > 0))
    return point


def _objective(loss: Loss, point: Floats, block: Block) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        return float(block.weights @ loss.value(block.linear(point), block.target))


def _step(design: Design, loss: Loss, point: Floats, reach: float) -> tuple[Floats, Floats, bool]:
    """Return the gradient, the step, and whether some column has no curvature left."""

    def derivatives(block: Block) -> tuple[Floats, Gram]:
        at = block.linear(point), block.target
        return block.sums(loss.slope(*at)), block.gram(design.factors, loss.curvature(*at))

    gradient, (crossing, mixed, own) = design.blocks.summarize(derivatives)
    # A group that has overshot has hardly any curvature. This damping vanishes at the optimum.
    damped = crossing.totals + abs(gradient[: design.factors.size]) / reach
    system = design.system((crossing._replace(totals=damped), mixed, own))
    is_short = system.independent.size < design.plain.independent.size
    return gradient, -system.solve(gradient), is_short


def _longest_move(step: Floats, block: Block) -> float:
    return abs(block.times(step)).max(initial=0.0)


def _gap(design: Design, loss: Loss, point: Floats, step: Floats, objective: float) -> float:
    """The slopes that the step predicts cancel, so their tangents sum to a bound on the optimum."""

    def summary(block: Block) -> tuple[Floats, Floats]:
        at = block.linear(point), block.target
        slopes, curvatures = loss.slope(*at), loss.curvature(*at)
        shifts = loss.nearest_slope(slopes + curvatures * block.times(step), block.target)
        parts = loss.tangent(*at, shifts), slopes**2 + _EXACT * curvatures**2, curvatures
        return block.sums(shifts), np.array(parts) @ block.weights

    left, (bound, size, curvature) = design.blocks.summarize(summary)
    if not left @ design.plain.solve(left) <= _CANCELLED**2 * size:
        return np.inf
    return abs(objective - bound) / max(bound, _EXACT * curvature)
