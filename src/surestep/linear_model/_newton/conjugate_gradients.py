"""Preconditioned conjugate gradients."""

from collections.abc import Callable

import numpy as np

from surestep._core import Array, Ranks

Solver = Callable[[Array], Array]


def conjugate_gradients(
    times: Solver,
    precondition: Solver,
    rhs: Array,
    accuracy: float,
    limit: int,
    ranks: Ranks,
    *,
    careful: bool,
) -> tuple[Array, bool]:
    """Return a solution of times(x) = rhs, and whether it was reached within the limit."""
    solution, residual = np.zeros_like(rhs), rhs
    direction = first_descent = precondition(rhs)
    product = residual @ direction
    # The plain residual says little about a weak direction; the preconditioned one does.
    goal = accuracy**2 * (product if careful else rhs @ rhs)
    with np.errstate(all="ignore"):
        for iteration in range(limit + 1):
            is_far = ranks.first(float((product if careful else residual @ residual) > goal))
            if not is_far or iteration == limit:
                break
            image = times(direction)
            length = product / (direction @ image)
            solution, residual = solution + length * direction, residual - length * image
            descent, last_product = precondition(residual), product
            product = residual @ descent
            direction = descent + product / last_product * direction
    solution = ranks.first(solution)
    # A singular system may break the iteration down. The preconditioner still descends.
    return (solution, not is_far) if np.isfinite(solution).all() else (first_descent, False)
