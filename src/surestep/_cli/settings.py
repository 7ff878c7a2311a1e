"""The options of `fit` that say what to optimize."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal

from typer import Option

from surestep._core import InputError
from surestep._losses import LOSSES
from surestep._statistics.settings import Settings

LossName = StrEnum("LossName", list(LOSSES))  # type: ignore[misc]


@dataclass(frozen=True)
class FitOptions:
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
        str | None,
        Option(
            metavar="E",
            help="Threshold of the Huber and epsilon losses, in the target's units; auto "
            "estimates Huber's. Default: 0.1, but auto for Huber with a formula.",
        ),
    ] = None
    power: Annotated[
        float | None, Option(help="Of the Tweedie loss, from 1 to 2. Default: 1.5.")
    ] = None
    alpha: Annotated[
        float | None,
        Option(help="Strength of the penalty. Default: 0, but 0.0001 for classes with no formula."),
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
    bootstrap: Annotated[
        int, Option(metavar="N", help="Take the standard errors from this many resamples.")
    ] = 0
    tol: Annotated[
        float,
        Option(help="Stop within this relative gap of the optimum. A formula's default is finer."),
    ] = 1e-4
    max_iter: Annotated[int, Option(help="The most epochs and Newton steps, together.")] = 1000
    seed: Annotated[
        int, Option(help="Seed for the order of rows, the holdout and the bootstrap.")
    ] = 0

    def settings(self, is_tol_stated: bool) -> Settings:
        options: dict[str, Any] = vars(self) | {
            "loss": self.loss and self.loss.value,
            "quantiles": _quantiles(self.quantile or []),
            "epsilon": _epsilon(self.epsilon),
            "tol": self.tol if is_tol_stated else None,
        }
        del options["quantile"]
        return Settings(**options)


def _quantiles(entries: list[str]) -> list[float]:
    try:
        return [float(each) for entry in entries for each in entry.split(",")]
    except ValueError:
        raise InputError("--quantile takes numbers, such as 0.9 or 0.1,0.9") from None


def _epsilon(text: str | None) -> float | str | None:
    try:
        return text if text in (None, "auto") else float(text or "")
    except ValueError:
        raise InputError("--epsilon takes a number, or auto") from None
