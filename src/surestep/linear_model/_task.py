"""What `surestep.fit` and the estimators ask of the solvers, and what they get back."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from surestep._core import Floats, Message, Option
from surestep._losses import BINOMIAL, DEFAULTS, PARAMETERS, make_loss
from surestep._losses.protocol import Loss
from surestep._passes import Rows
from surestep.linear_model._monitor import Monitor, Progress
from surestep.linear_model._plan import Objective, PaperSettings, Plan

Callback = Callable[[Progress], object]
"""It may be called from several threads."""

_TOL_WITH_KINKS, _SMOOTH_TOL = 1e-8, 1e-10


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
    shuffle: bool = True
    bounds: tuple[Floats, Floats] | None = None
    paper: PaperSettings = PaperSettings()

    @property
    def is_joint(self) -> bool:
        """Whether the fits are classes that are fitted together."""
        return self.loss == "multinomial" and self.n_classes > 2

    @property
    def losses(self) -> list[Loss]:
        """One for each fit. A parameter that is still to be estimated has its default."""
        if self.loss == "quantile":
            return [make_loss(self.loss, quantile=each) for each in self.quantiles]
        if self.loss == "log_loss" and not self.n_classes:
            return [BINOMIAL]
        name = "log_loss" if self.loss == "multinomial" and not self.is_joint else self.loss
        given: dict[str, Any] = {"epsilon": self.epsilon, "power": self.power, "theta": self.theta}
        loss = make_loss(name, **{k: v for k, v in given.items() if v not in (None, "auto")})
        return [loss] * (self.n_classes if self.n_classes > 2 else 1)

    def with_defaults(self) -> "Task":
        """Give the loss's parameter its usual value, unless it is one that is estimated."""
        if self.loss == "quantile":
            return self._replace(quantiles=self.quantiles or (DEFAULTS["quantile"],))
        name = PARAMETERS.get(self.loss)
        if name not in ("epsilon", "power") or getattr(self, name) is not None:
            return self
        usual: Any = "auto" if self.loss == "huber" else DEFAULTS[name]
        return self._replace(**{name: usual})

    def plan(self, callback: Callback | None = None) -> Plan:
        """A penalty that is still to be chosen has the strength 1, which a path multiplies."""
        losses, alpha = self.losses, 1.0 if self.alpha == "cv" else self.alpha
        lower, upper = self.bounds or np.outer([-np.inf, np.inf], np.ones(self.n_terms))
        lower = np.maximum(lower, 0.0) if self.positive else lower
        penalty = alpha * self.l1_ratio, alpha * (1 - self.l1_ratio), lower, upper
        return Plan(
            [Objective(loss, *penalty) for loss in (losses[:1] if self.is_joint else losses)],
            self.n_classes,
            self.fit_intercept,
            self.tol or (_TOL_WITH_KINKS if losses[0].has_kinks else _SMOOTH_TOL),
            self.max_iter,
            self.paper.for_solver(self.solver),
            self.seed if self.shuffle else None,
            callback,
        )


class Solution(NamedTuple):
    """There is a fit for each quantile, or for each of three or more classes, or else one."""

    task: Task
    """With the `epsilon`, `theta` and `alpha` that were estimated or chosen."""
    estimates: Floats
    """A row for each fit: its intercept, then its coefficients.

    From `solve`, a multinomial model without a penalty has zeros for its first class.
    """
    objectives: Floats = np.empty(0)
    gaps: Floats = np.empty(0)
    """A proven bound on each fit's objective / optimum - 1, or infinity."""
    status: str = "converged"
    """`converged`, `max_iter`, `imprecise`, `separated` or `stalled`, as for the estimators."""
    at_fault: Sequence[int] = ()
    """The terms that separate, or whose rounding spoils the fit."""
    effects: Sequence[Floats] = ()
    """For each absorbed factor, a row for each level and a column for each fit. NaN if unseen."""
    escape: tuple[Floats, Sequence[Floats]] | None = None
    """Estimates and effects that move only separated rows, by 1 at most, if they were found."""
    monitors: Sequence[Monitor] = ()
    """Each fit's history and work, unless it has absorbed factors."""

    def linear(self, rows: Rows) -> Floats:
        return linear_predictions(self.estimates, self.effects, rows)

    def trouble(self, culprits: str) -> Message:
        """Return the reason for a status other than "converged", and what to do about it."""
        task, status = self.task, self.status
        if status == "separated":
            what = "target's zeros" if task.losses[0].log_link else "classes"
            return Message(
                f"the {what} are separated by {culprits}, wholly or on some rows, so the "
                "coefficients could grow without end; leave out or merge what separates them, or "
                "raise ",
                Option("alpha"),
            )
        if task.solver != "auto":
            return Message(
                Option("solver", task.solver), " reaches only a neighbourhood of the optimum"
            )
        if status == "imprecise":
            return Message(
                f"rounding spoils the fit of {culprits}; centre columns that are far from zero, "
                "also before taking their powers, or drop any that nearly repeat others"
            )
        if status == "stalled":
            return Message("passes got no further; raise ", Option("memory"), " or ", Option("tol"))
        return Message(
            "it ran out of steps at ",
            Option("max_iter", task.max_iter),
            "; raise that or ",
            Option("tol"),
        )


def linear_predictions(estimates: Floats, effects: Sequence[Floats], rows: Rows) -> Floats:
    """Return a column for each fit, on the link's scale."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = rows.matrix @ estimates[:, 1:].T + estimates[:, 0]
        for effect, levels in zip(effects, rows.absorbed, strict=True):
            values += effect[levels]
        return values if rows.offset is None else values + rows.offset[:, None]
