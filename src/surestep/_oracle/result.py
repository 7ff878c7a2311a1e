"""What `minimize` and `solve_vi` report."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from surestep._core import Array

Status = Literal["completed", "settled", "stopped", "diverged", "non_finite"]


class Step(NamedTuple):
    """A callback's argument: the steps taken so far, the points, and the last step's figures."""

    steps_taken: int
    x: Array
    x_last: Array
    loss: float
    step: float
    gradient_norm: float


Callback = Callable[[Step], object]
Measure = Callable[[Array], float]


@dataclass(frozen=True, eq=False)
class History:
    """Arrays with an entry for each step taken.

    Attributes
    ----------
    loss
        The batch's loss before the step, without the penalty. NaN if the oracle gives none.
    step
        The step size.
    gradient_norm
        Of the gradient as drawn. For several workers, the root mean square of their norms.
    clipped
        The share of workers that the step clipped, or 1 if a safeguard or cap set its size.
    error
        The `error` function at the recommended point after the step. Empty if there is none.
    skipped : int
        How many steps were abandoned for a NaN or infinity. They have no entries.
    """

    loss: Array
    step: Array
    gradient_norm: Array
    clipped: Array
    error: Array
    skipped: int

    def __len__(self) -> int:
        return len(self.step)

    @property
    def clipped_share(self) -> float:
        """The mean of `clipped`."""
        return float(self.clipped.sum() / max(len(self), 1))


@dataclass(frozen=True, eq=False)
class Result:
    """The end of a run.

    Attributes
    ----------
    x
        The point that the method recommends. By default it is a mean of iterates, so the exact
        zeros of an L1 penalty are not here but in `x_last`.
    x_last, x_mean
        The last iterate, and the plain mean of the iterates.
    status
        "completed" if all steps were taken, "settled" if `tol` was met, "stopped" by the callback,
        "diverged", or "non_finite" if the oracle kept returning NaN or infinity. The last two come
        with a RuntimeWarning, as does a default that stalls, still speeds up or ends worse.
    message
        The status, then whether the run reached a solution, is still improving, stalled or
        diverged, and what to change.
    solved
        Whether, at 99% confidence and in every coordinate, the residual puts x within 1% of both
        its size and its distance from `x0`. Noise or a kink often leaves a good answer unsolved.
    residual, residual_noise, initial_residual
        The norm of the prox-gradient mapping over the last third of the run, its standard error,
        and its norm over the first four steps. Without a prox, the mapping is the mean gradient.
        They are NaN for fewer than 36 steps.
    """

    x: Array
    x_last: Array
    x_mean: Array
    status: Status
    message: str
    history: History = field(repr=False)
    _run: Any = field(repr=False)
    solved: bool = False
    residual: float = math.nan
    residual_noise: float = math.nan
    initial_residual: float = math.nan

    def resume(
        self,
        steps: int,
        *,
        tol: float | None = None,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> "Result":
        """Take more steps, exactly as an unbroken run would have. This result stays as it is."""
        return self._run.fork().advance(steps, tol, callback, progress)
