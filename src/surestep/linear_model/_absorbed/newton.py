"""Smooth losses, by Newton's method. Nothing is held for a row between passes."""

from functools import partial

import numpy as np

from surestep._core import Floats
from surestep._losses.protocol import Loss
from surestep.linear_model._absorbed.design import Block, Design, Fit, Gram

# A loss this small beside the squared target, or beside the curvature, is an exact fit's.
_EXACT = 1e-20
# A step that moves no prediction further leaves an error of about its square.
_LAST_MOVE = 1e-5
# Beside the unit steps of rows that escape, a move this small is none.
_STILL = 1e-7
# Shifts cancel if this share of them is left.
_CANCELLED = 1e-8
_AIM, _REFINEMENTS, _HALVINGS = 1e-9, 4, 60


def least_squares(design: Design) -> Fit:
    """Solve, and solve again for the residuals. What that gains is the gap."""

    def summary(point: Floats, block: Block) -> tuple[float, float, Floats]:
        residuals = block.target - block.linear(point)
        squares = (block.weights @ each**2 / 2 for each in (residuals, block.target - block.offset))
        return next(squares), next(squares), block.sums(residuals)

    point = design.regress(lambda block: block.target - block.offset)
    for _ in range(_REFINEMENTS):
        objective, size, sums = design.blocks.summarize(partial(summary, point))
        point = point + (step := design.plain.solve(sums))
        excess = abs(sums @ step) / 2
        if (gap := excess / (max(objective - excess, _EXACT * size) or 1.0)) <= _AIM:
            break
    return Fit(point, max(objective - excess, 0.0), gap)


def newton(design: Design, loss: Loss, point: Floats, max_iter: int) -> Fit:
    """Minimize a loss with a log or logit link, or find a direction in which it falls for ever."""
    summarize = design.blocks.summarize
    objective, proofs = summarize(partial(_objective, loss, point)), 0
    for _ in range(max_iter):
        gradient, gram = summarize(partial(_derivatives, design, loss, point))
        step = -design.system(gram).solve(gradient)
        gain, other = summarize(partial(_moves, loss, step), np.maximum)
        if max(gain, other) <= _LAST_MOVE:
            gap, proofs = _gap(design, loss, point, step, objective), proofs + 1
            if gap <= _AIM or proofs == _REFINEMENTS:
                return Fit(point + step, objective, gap)
        if gain > 0.5 and other <= _STILL:
            return Fit(point, objective, escape=step)
        for length in 0.5 ** np.arange(_HALVINGS):
            trial = summarize(partial(_objective, loss, point + length * step))
            # The last steps gain less than the objective's rounding.
            if proofs or trial <= objective * (1 + 1e-12) + 0.1 * length * (gradient @ step):
                break
        else:
            return Fit(point, objective)
        point, objective = point + length * step, trial
    return Fit(point, objective, is_exhausted=True)


def first_guess(design: Design, loss: Loss) -> Floats:
    """Return a point that cancels the offsets' level, and under a log link fits the groups' sums."""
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


def _derivatives(design: Design, loss: Loss, point: Floats, block: Block) -> tuple[Floats, Gram]:
    at = block.linear(point), block.target
    return block.sums(loss.slope(*at)), block.gram(design.factors, loss.curvature(*at))


def _moves(loss: Loss, step: Floats, block: Block) -> Floats:
    """Return the longest move in a direction where a row's loss falls for ever, and in another."""
    moves = block.times(step)
    gains = loss.escape(block.target) * moves
    return np.array([gains.max(initial=0.0), (abs(moves) * (gains <= 0)).max(initial=0.0)])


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
