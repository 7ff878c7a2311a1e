"""The options of `fit` that say what to optimize."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from surestep._cli.options import number_or
from surestep._core import InputError
from surestep._core.types import Errors
from surestep._losses import LOSSES
from surestep._model.settings import Settings, Solver

LossName = StrEnum("LossName", list(LOSSES))  # type: ignore[misc]


@dataclass(frozen=True)
class FitOptions:
    loss: Annotated[
        LossName | None,
        Option(
            metavar="NAME",
            help=f"One of {', '.join(LOSSES)}. The target decides by default.",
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
            "estimates Huber's. Default: auto for Huber, else 0.1.",
        ),
    ] = None
    power: Annotated[
        float | None, Option(help="Of the Tweedie loss, from 1 to 2. Default: 1.5.")
    ] = None
    theta: Annotated[
        float | None, Option(help="Of the negative binomial loss. Default: estimated.")
    ] = None
    alpha: Annotated[
        str | None,
        Option(
            metavar="A",
            help="Strength of the penalty; cv chooses it. Default: none, unless classes separate.",
        ),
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
        Solver,
        Option(help="auto reaches the optimum; the others are the Polyak paper's, as published."),
    ] = "auto"
    holdout: Annotated[
        float, Option(help="Keep this share of rows out of the fit, and score the model on them.")
    ] = 0.0
    errors: Annotated[
        Errors | None, Option(help="The kind of standard error. Default: what covers best.")
    ] = None
    bootstrap: Annotated[
        int, Option(metavar="N", help="Take the standard errors from this many resamples.")
    ] = 0
    tol: Annotated[
        float | None,
        Option(help="Stop within this relative gap of the optimum. Default: 1e-8 or finer."),
    ] = None
    max_iter: Annotated[int, Option(help="The most epochs and Newton steps, together.")] = 1000
    seed: Annotated[
        int, Option(help="Seed for the order of rows, the holdout and the bootstrap.")
    ] = 0
    memory: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="A budget such as 2GB. Default: half of what is free.",
        ),
    ] = None

    def settings(self) -> Settings:
        options: dict[str, Any] = vars(self) | {
            "loss": self.loss and self.loss.value,
            "quantile": _quantiles(self.quantile or []),
            "epsilon": number_or("auto", self.epsilon, "--epsilon"),
            "alpha": number_or("cv", self.alpha, "--alpha"),
        }
        return Settings(**options)


def _quantiles(entries: list[str]) -> list[float]:
    try:
        return [float(each) for entry in entries for each in entry.split(",")]
    except ValueError:
        raise InputError("--quantile takes numbers, such as 0.9 or 0.1,0.9") from None
