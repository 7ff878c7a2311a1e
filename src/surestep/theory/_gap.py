"""The measure of error for a monotone variational inequality."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from surestep._core import Array, check_number
from surestep.prox._protocol import Prox, identity, penalty_of

_MOST_STEPS = 2000
_BISECTIONS = 60
# These three are lengths, as multiples of the radius.
_FIRST_MOVE, _LAST_MOVE, _DIFFERENCE = 100.0, 1e-9, 1e-4


def restricted_gap(
    operator: Callable[[Array], ArrayLike],
    x: ArrayLike,
    solution: ArrayLike,
    radius: float,
    prox: Prox | None = None,
) -> float:
    """Return the maximum of <F(y), x - y> + penalty(x) - penalty(y) over |y - solution| <= radius.

    For an affine monotone F that is a concave problem, and the result is exact up to the ascent's
    tolerance. Otherwise the maximum may be local, and the result is a lower estimate. It is
    infinite if x breaks a constraint. The ascent takes at most 2,000 finite-difference steps.

    Parameters
    ----------
    operator : function
        `operator(y)` is F(y), without noise. Each step of the ascent calls it about four times for
        each coordinate, also at points outside the constraints.
    x, solution : arrays of one shape
    radius : float
    prox : optional
        A penalty of your own needs a `value(x)` method; a bare function counts as a set.

    Examples
    --------
    >>> round(restricted_gap(lambda y: [y[1], -y[0]], [3, 4], solution=[0, 0], radius=2), 6)
    10.0
    """
    check_number("radius", radius, strict=True)
    point, centre = np.array(x, float), np.array(solution, float)
    if point.shape != centre.shape or not np.isfinite([point, centre]).all():
        raise ValueError("x and solution must be finite, and have the same shape.")
    if math.isinf(penalty_of(prox, centre)):
        raise ValueError("solution must satisfy the constraints.")
    own_penalty = penalty_of(prox, point)
    if math.isinf(own_penalty):
        return math.inf

    def payoff(y: Array) -> float:
        field = np.asarray(operator(y.copy()), float)
        if field.shape != y.shape or not np.isfinite(field).all():
            raise ValueError(f"The operator must return a finite array of shape {y.shape}.")
        return float(np.vdot(field, point - y))

    confined = _within_ball(identity if prox is None else prox, centre, radius)
    path = _ascend(lambda y: _slope(payoff, y, _DIFFERENCE * radius), confined, centre, radius)
    return own_penalty + max(payoff(y) - penalty_of(prox, y) for y in path)


def _slope(function: Callable[[Array], float], y: Array, width: float) -> Array:
    """Central differences, which are exact for a quadratic."""
    slope = np.empty_like(y)
    for index in np.ndindex(y.shape):
        nudge = np.zeros_like(y)
        nudge[index] = width
        slope[index] = (function(y + nudge) - function(y - nudge)) / (2 * width)
    return slope


def _within_ball(prox: Prox, centre: Array, radius: float) -> Prox:
    """The prox of the penalty plus the ball.

    A multiplier m on the ball scales both the step and the point's offset by 1 / (1 + m).
    """

    def confined(v: Array, step: float) -> Array:
        best, low, high, scale = centre, 0.0, 1.0, 1.0
        for _ in range(_BISECTIONS):
            u = prox(centre + scale * (v - centre), scale * step)
            if np.linalg.norm(u - centre) <= radius:
                best, low = u, scale
            else:
                high = scale
            if low == high:
                break
            scale = (low + high) / 2
        return best

    return confined


def _ascend(
    slope: Callable[[Array], Array], prox: Prox, y: Array, radius: float
) -> Iterator[Array]:
    """Yield the points of accelerated proximal ascent, with backtracking and restarts."""
    yield y
    ahead, streak = y, 0
    step = _FIRST_MOVE * radius / (float(np.linalg.norm(slope(y))) or 1.0)
    for _ in range(_MOST_STEPS):
        direction = slope(ahead)
        while True:
            new = prox(ahead + step * direction, step)
            move = new - ahead
            if np.linalg.norm(move) <= _LAST_MOVE * radius:
                yield new
                return
            if step * np.vdot(direction - slope(new), move) <= np.vdot(move, move):
                break
            step /= 2
        streak = streak + 1 if np.vdot(move, new - y) > 0 else 0
        y, ahead = new, new + streak / (streak + 3) * (new - y)
        yield y
