"""Finding a direction that takes some rows the way of their escape, and no row any other way.

Along it the likelihood rises for ever, but by amounts that soon vanish, at a rate that differs by
row. So a loss with a barrier's tail stands in: about -log(margin) for a row that has an escape, and
a parabola for the others. It has a minimum unless rows are separated. If they are, each Newton step
doubles all their margins while the others settle, and so the step itself becomes the direction.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from surestep._core import Floats
from surestep.linear_model._absorbed.design import Block, Design, Gram, backtrack

# Beside the longest move of a row that escapes, one this small is none.
_STILL = 1e-7
_MOST_STEPS = 100


def escape_route(design: Design, escapes: Callable[[Floats], Floats]) -> Floats | None:
    """Return such a direction, whose longest move is 1. It may leave some separable rows behind."""
    blocks = design.blocks.map(
        lambda block: block._replace(target=escapes(block.target), weights=np.ones(block.size))
    )

    def objective(point: Floats) -> float:
        return blocks.summarize(lambda block: _barrier(block, point)[0].sum())

    def derivatives(point: Floats, block: Block) -> tuple[Floats, Gram]:
        _, slopes, curvatures = _barrier(block, point)
        return block.sums(slopes), block.gram(design.factors, curvatures)

    def extremes(point: Floats, step: Floats, block: Block) -> Floats:
        (_, slopes, curvatures), moves = _barrier(block, point), block.times(step)
        gains = block.target * moves
        falls = np.divide(gains * curvatures, abs(slopes), out=0 * gains, where=gains > 0)
        return np.max([falls, gains, abs(moves) * (gains <= 0)], axis=1, initial=0.0)

    value = objective(point := np.zeros(design.width))
    for _ in range(_MOST_STEPS):
        gradient, gram = blocks.summarize(partial(derivatives, point))
        step = -design.system(gram).solve(gradient)
        by_chunk = partial(extremes, point, step)
        fall, gain, other = blocks.summarize(by_chunk, lambda a, b: np.maximum(a, b))
        # The slopes that the step predicts cancel. If none changes sign, no row can escape.
        if fall < 0.5:
            break
        if other < _STILL * gain:
            return step / gain
        if not (reached := backtrack(objective, point, value, step, gradient)):
            break
        point, value = reached
    return None


def _barrier(block: Block, point: Floats) -> tuple[Floats, Floats, Floats]:
    """Return values, slopes and curvatures. An escaping row's pull t has 1 / t - t = its margin."""
    escapes, linear = block.target, block.times(point)
    log_pulls = -np.arcsinh(escapes * linear / 2)
    pulls, stays = np.exp(log_pulls), escapes == 0
    return (
        np.where(stays, linear**2 / 2, pulls**2 / 2 + log_pulls),
        np.where(stays, linear, -escapes * pulls),
        np.where(stays, 1.0, pulls**2 / (1 + pulls**2)),
    )
