"""What the table's path asks of the solvers, and what it gets back."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from surestep._core import Floats
from surestep._passes import Rows


class Task(NamedTuple):
    """A design's shape, a loss and a penalty. `LinearRegressor` explains the shared names."""

    loss: str
    n_terms: int
    quantiles: Sequence[float] = ()
    n_classes: int = 0
    """0 for numbers, and for proportions under `log_loss`."""
    n_levels: Sequence[int] = ()
    """Of each absorbed factor. Some levels may have no rows."""
    fit_intercept: bool = True
    epsilon: float | Literal["auto"] | None = None
    power: float | None = None
    theta: float | None = None
    """The negative binomial's, whose variance is mean + mean^2 / theta. None estimates it."""
    alpha: float | Literal["cv"] = 0.0
    l1_ratio: float = 0.0
    positive: bool = False
    solver: str = "auto"
    tol: float | None = None
    """None asks for every digit that matters, and does not fail for those that rounding denies."""
    max_iter: int = 1000
    seed: int = 0


class Solution(NamedTuple):
    """There is a fit for each quantile, or for each of three or more classes, or else one."""

    task: Task
    """With the `epsilon`, `theta` and `alpha` that were estimated or chosen."""
    estimates: Floats
    """A row for each fit: its intercept, then its coefficients.

    Without a penalty, a multinomial model's first class has zeros.
    """
    objectives: Floats
    gaps: Floats
    """A proven bound on each fit's objective / optimum - 1, or infinity."""
    status: str
    """`converged`, `max_iter`, `imprecise`, `separated` or `stalled`, as for the estimators."""
    at_fault: Sequence[int] = ()
    """The terms that separate, or whose rounding spoils the fit."""
    effects: Sequence[Floats] = ()
    """For each absorbed factor, a row for each level and a column for each fit. NaN if unseen."""
    escape: tuple[Floats, Sequence[Floats]] | None = None
    """Estimates and effects that move only separated rows, by 1 at most, if they were found."""

    def linear(self, rows: Rows) -> Floats:
        return linear_predictions(self.estimates, self.effects, rows)


Callback = Callable[[Any], None]
"""Takes a `Progress`, perhaps from several threads."""


def linear_predictions(estimates: Floats, effects: Sequence[Floats], rows: Rows) -> Floats:
    """Return a column for each fit, on the link's scale."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = rows.matrix @ estimates[:, 1:].T + estimates[:, 0]
        for effect, levels in zip(effects, rows.absorbed, strict=True):
            values += effect[levels]
        return values if rows.offset is None else values + rows.offset[:, None]
