"""What `fit` was asked to optimize. It is checked before any file is read."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from typer import Option

from surestep._core import InputError
from surestep._losses import LOSSES

LossName = StrEnum("LossName", list(LOSSES))  # type: ignore[misc]


@dataclass(frozen=True)
class Settings:
    loss: Annotated[
        LossName | None,
        Option(
            metavar="NAME",
            help=f"One of {', '.join(LOSSES)}. Default: squared_error, or log_loss for classes.",
        ),
    ] = None
    quantile: Annotated[
        list[str] | None,
        Option(metavar="Q", help="Fit this quantile, such as 0.9, or these: 0.1,0.9."),
    ] = None
    epsilon: Annotated[
        float | None,
        Option(
            help="Threshold of the Huber and epsilon losses, in the target's units. Default: 0.1."
        ),
    ] = None
    alpha: Annotated[
        float | None, Option(help="Strength of the penalty. Default: 0, or 0.0001 for classes.")
    ] = None
    l1_ratio: Annotated[float, Option(help="The L1 share of the penalty: 1 is the lasso.")] = 0.0
    balanced: Annotated[
        bool, Option("--balanced", help="Give every class the same total weight.")
    ] = False
    positive: Annotated[
        bool, Option("--positive", help="Keep every coefficient at 0 or above.")
    ] = False
    fit_intercept: Annotated[bool, Option(help="Fit an intercept, or hold it at 0.")] = True
    solver: Annotated[
        Literal["auto", "sps_safe", "ima_sps_safe"],
        Option(help="auto reaches the optimum; the others are the Polyak paper's, as published."),
    ] = "auto"
    holdout: Annotated[
        float, Option(help="Keep this share of rows out of the fit, and score the model on them.")
    ] = 0.0
    tol: Annotated[float, Option(help="Stop within this relative gap of the optimum.")] = 1e-4
    max_iter: Annotated[int, Option(help="The most epochs and Newton steps, together.")] = 1000
    seed: Annotated[int, Option(help="Seed for the order of rows and the holdout.")] = 0

    def __post_init__(self) -> None:
        loss, quantiles = self.stated_loss, self.quantiles
        requirements = {
            "--quantile must be between 0 and 1, such as 0.9": all(0 < q < 1 for q in quantiles),
            "--quantile repeats a value": len(set(quantiles)) == len(quantiles),
            "--quantile goes with --loss quantile": not quantiles or loss == "quantile",
            "--epsilon must be 0 or more": 0 <= (self.epsilon or 0) < math.inf,
            "--epsilon must be above 0 for huber": loss != "huber" or self.epsilon != 0,
            "--epsilon goes with huber and the epsilon_insensitive losses": self.epsilon is None
            or (loss is not None and LOSSES[loss].parameter == "epsilon"),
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
    def quantiles(self) -> list[float]:
        try:
            return [float(each) for entry in self.quantile or () for each in entry.split(",")]
        except ValueError:
            raise InputError("--quantile takes numbers, such as 0.9 or 0.1,0.9") from None

    @property
    def stated_loss(self) -> str | None:
        """The loss that the options name or imply; None leaves it to the target."""
        if self.loss is None and self.quantiles:
            return "quantile"
        if self.loss is None and self.balanced:
            return "log_loss"
        return self.loss and self.loss.value

    @property
    def classifies(self) -> bool | None:
        return None if self.stated_loss is None else LOSSES[self.stated_loss].classifies
