"""What `fit` was asked to optimize. It is checked before any file is read."""

import math
from dataclasses import dataclass

from surestep.tables.choices import Loss
from surestep.tables.errors import InputError


@dataclass(frozen=True)
class Settings:
    loss: Loss | None = None
    quantiles: list[float] | None = None
    epsilon: float | None = None
    alpha: float | None = None
    l1_ratio: float = 0.0
    balanced: bool = False
    holdout: float = 0.0
    tol: float = 1e-4
    max_iter: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        loss, quantiles = self.stated_loss, self.quantiles or []
        requirements = {
            "--quantile must be between 0 and 1, such as 0.9": all(0 < q < 1 for q in quantiles),
            "--quantile repeats a value": len(set(quantiles)) == len(quantiles),
            "--quantile goes with --loss quantile": not quantiles or loss is Loss.QUANTILE,
            "--epsilon must be 0 or more": 0 <= (self.epsilon or 0) < math.inf,
            "--epsilon must be above 0 for huber": loss is not Loss.HUBER or self.epsilon != 0,
            "--epsilon goes with huber and the epsilon_insensitive losses": self.epsilon is None
            or (loss is not None and loss.has_epsilon),
            "--alpha must be 0 or more": 0 <= (self.alpha or 0) < math.inf,
            "--l1-ratio must be from 0 to 1": 0 <= self.l1_ratio <= 1,
            "--l1-ratio needs --alpha": not self.l1_ratio or self.alpha is not None,
            "--balanced goes with a loss for classes": not self.balanced or self.classifies,
            "--holdout must be a share below 1, such as 0.2": 0 <= self.holdout < 1,
            "--tol must be above 0": 0 < self.tol < math.inf,
            "--max-iter must be 1 or more": self.max_iter >= 1,
            f"--seed must be from 0 to {2**32 - 1}": 0 <= self.seed < 2**32,
        }
        for message, is_met in requirements.items():
            if not is_met:
                raise InputError(message)

    @property
    def stated_loss(self) -> Loss | None:
        """The loss that the options name or imply; None leaves it to the target."""
        if self.loss is None and self.quantiles:
            return Loss.QUANTILE
        if self.loss is None and self.balanced:
            return Loss.LOG_LOSS
        return self.loss

    @property
    def classifies(self) -> bool | None:
        return None if self.stated_loss is None else self.stated_loss.classifies
