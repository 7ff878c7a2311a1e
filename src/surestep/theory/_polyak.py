"""The bound of "Safeguarded Stochastic Polyak Step Sizes for Non-smooth Optimization"."""

import math

from surestep._core import check_count, check_number


def polyak_bound(
    *, lipschitz: float, radius: float, steps: int, safeguard: float = 1.0, excess: float = 0.0
) -> float:
    """Bound E[f(x) - f(x*)] for `SPSSafe` and `IMASPSSafe`, by Theorems 3.1, 3.4 and 3.5.

    With C = max(G^2, M), the bound is sqrt(C / T) R + sqrt(C / M) sigma^2.

    Parameters
    ----------
    lipschitz : float
        G. Every batch's loss must be convex and G-Lipschitz.
    radius : float
        R, at least |x0 - x*|.
    steps : int
        T. Theorem 3.5's last iterate is the one after T - 1 steps.
    safeguard : float
        M.
    excess : float
        The paper's sigma^2: the root mean square, over batches, of the loss at x* less its lower
        bound. It is 0 under interpolation.

    Examples
    --------
    >>> polyak_bound(lipschitz=2, radius=5, steps=100, safeguard=1, excess=0.25)
    1.5
    """
    check_number("lipschitz", lipschitz)
    check_number("radius", radius)
    check_count("steps", steps)
    check_number("safeguard", safeguard)
    check_number("excess", excess)
    scale = max(lipschitz, math.sqrt(safeguard))
    transient = scale * radius / math.sqrt(steps)
    if not excess:
        return transient
    return transient + scale * excess / math.sqrt(safeguard) if safeguard else math.inf
