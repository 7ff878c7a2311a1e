"""What a fit was asked for. It is checked before any file is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from surestep._core import InputError
from surestep._losses import LOSSES, make_loss
from surestep._losses.protocol import Loss

_FEWEST_RESAMPLES, _MOST_RESAMPLES = 20, 100_000


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the data, or to the estimator."""

    loss: str | None = None
    quantiles: Sequence[float] = ()
    epsilon: float | Literal["auto"] | None = None
    power: float | None = None
    alpha: float | None = None
    l1_ratio: float = 0.0
    balanced: bool = False
    positive: bool = False
    fit_intercept: bool = True
    solver: str = "auto"
    holdout: float = 0.0
    bootstrap: int = 0
    tol: float | None = None
    max_iter: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        loss, quantiles = self.stated_loss, self.quantiles
        if loss is not None and loss not in LOSSES:
            raise InputError(f"--loss must be one of {', '.join(LOSSES)}")
        parameter = LOSSES[loss].parameter if loss else None
        requirements = {
            "--quantile must be between 0 and 1, such as 0.9": all(0 < q < 1 for q in quantiles),
            "--quantile repeats a value": len(set(quantiles)) == len(quantiles),
            "--quantile goes with --loss quantile": not quantiles or loss == "quantile",
            "--epsilon must be 0 or more": self.epsilon in (None, "auto")
            or (not isinstance(self.epsilon, str) and 0 <= (self.epsilon or 0) < math.inf),
            "--epsilon must be above 0 for huber": loss != "huber" or self.epsilon != 0,
            "--epsilon auto goes with --loss huber": self.epsilon != "auto" or loss == "huber",
            "--epsilon goes with huber and the epsilon_insensitive losses": self.epsilon is None
            or parameter == "epsilon",
            "--power must be from 1 to 2": self.power is None or 1 <= self.power <= 2,
            "--power goes with --loss tweedie": self.power is None or parameter == "power",
            "--alpha must be 0 or more": 0 <= (self.alpha or 0) < math.inf,
            "--l1-ratio must be from 0 to 1": 0 <= self.l1_ratio <= 1,
            "--l1-ratio needs --alpha": not self.l1_ratio or self.alpha is not None,
            "--balanced goes with a loss for classes": not self.balanced or self.classifies,
            "--holdout must be a share below 1, such as 0.2": 0 <= self.holdout < 1,
            f"--bootstrap takes from {_FEWEST_RESAMPLES} to {_MOST_RESAMPLES:,} resamples": (
                not self.bootstrap or _FEWEST_RESAMPLES <= self.bootstrap <= _MOST_RESAMPLES
            ),
            "--tol must be above 0": self.tol is None or 0 < self.tol < math.inf,
            "--max-iter must be 1 or more": self.max_iter >= 1,
            f"--seed must be from 0 to {2**32 - 1}": 0 <= self.seed < 2**32,
        }
        for message, is_met in requirements.items():
            if not is_met:
                raise InputError(message)

    @property
    def stated_loss(self) -> str | None:
        """The loss that the options name or imply; None leaves it to the target."""
        if self.loss is None and self.quantiles:
            return "quantile"
        if self.loss is None and self.power is not None:
            return "tweedie"
        if self.loss is None and self.balanced:
            return "log_loss"
        return self.loss

    @property
    def classifies(self) -> bool | None:
        return None if self.stated_loss is None else LOSSES[self.stated_loss].classifies

    @property
    def domain(self) -> Loss | None:
        """A loss that admits the same targets as the one to be fitted."""
        if self.power is not None:
            return make_loss("tweedie", power=self.power)
        return LOSSES.get(self.stated_loss or "")
