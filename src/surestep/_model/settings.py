"""What a fit was asked for. It is checked before any file is read."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

from surestep._core import InputError, Option, quoted
from surestep._losses import LOSSES, make_loss
from surestep._losses.protocol import Loss

ErrorKind = Literal["classical", "HC1", "HC3"]
Solver = Literal["auto", "sps_safe", "ima_sps_safe"]

_FEWEST_RESAMPLES, _MOST_RESAMPLES = 20, 100_000
_LEAST_MEMORY = 10**6


@dataclass(frozen=True)
class Settings:
    """The arguments of `surestep.fit` that name no column. None leaves a choice to the data."""

    loss: str | None = None
    quantile: Sequence[float] = ()
    epsilon: float | Literal["auto"] | None = None
    power: float | None = None
    theta: float | None = None
    alpha: float | Literal["cv"] | None = None
    l1_ratio: float = 0.0
    balanced: bool = False
    positive: bool = False
    fit_intercept: bool = True
    solver: Solver = "auto"
    holdout: float = 0.0
    errors: ErrorKind | None = None
    bootstrap: int = 0
    tol: float | None = None
    max_iter: int = 1000
    seed: int = 0
    memory: str | int | None = None

    def __post_init__(self) -> None:
        loss, quantiles = self.stated_loss, self.quantile
        _require(loss in (None, *LOSSES), "loss", f"must be one of {', '.join(LOSSES)}")
        for name, kinds in ("errors", get_args(ErrorKind)), ("solver", get_args(Solver)):
            is_known = getattr(self, name) in (None, *kinds)
            _require(is_known, name, f"must be one of {', '.join(kinds)}")
        are_shares = all(0 < each < 1 for each in quantiles)
        _require(are_shares, "quantile", "must be between 0 and 1, such as 0.9")
        _require(len(set(quantiles)) == len(quantiles), "quantile", "repeats a value")

        parameter = LOSSES[loss].parameter if loss else None
        owners = {"quantile": "quantile", "power": "tweedie", "theta": "negative_binomial"}
        for name, owner in (owners | {"epsilon": "huber"}).items():
            is_given = getattr(self, name) not in (None, (), [])
            _require(parameter == name or not is_given, name, "goes with ", Option("loss", owner))
        if loss == "huber":
            is_valid = self.epsilon == "auto" or _is_within(self.epsilon, math.ulp(0))
            _require(is_valid, "epsilon", "must be above 0, or auto")
        else:
            _require(_is_within(self.epsilon, 0), "epsilon", "must be a number, 0 or more")
        _require(_is_within(self.power, 1, 2), "power", "must be from 1 to 2")
        _require(_is_within(self.theta, math.ulp(0)), "theta", "must be above 0")

        is_valid = self.alpha == "cv" or _is_within(self.alpha, 0)
        _require(is_valid, "alpha", "must be 0 or more, or cv")
        _require(_is_within(self.l1_ratio, 0, 1), "l1_ratio", "must be from 0 to 1")
        _require(not self.l1_ratio or bool(self.alpha), "l1_ratio", "needs ", Option("alpha"))
        _require(not self.balanced or self.classifies, "balanced", "needs a loss for classes")
        _require(0 <= self.holdout < 1, "holdout", "must be a share below 1, such as 0.2")
        if self.bootstrap:
            is_valid = _FEWEST_RESAMPLES <= self.bootstrap <= _MOST_RESAMPLES
            _require(
                is_valid, "bootstrap", f"takes from {_FEWEST_RESAMPLES} to {_MOST_RESAMPLES:,}"
            )
        _require(_is_within(self.tol, math.ulp(0)), "tol", "must be above 0")
        _require(self.max_iter >= 1, "max_iter", "must be 1 or more")
        _require(0 <= self.seed < 2**32, "seed", f"must be from 0 to {2**32 - 1}")
        bytes_in(self.memory)

    @property
    def stated_loss(self) -> str | None:
        """The loss that the options name or imply; None leaves it to the target."""
        implied = {
            "quantile": bool(self.quantile),
            "tweedie": self.power is not None,
            "negative_binomial": self.theta is not None,
        }
        return self.loss or next((loss for loss, is_implied in implied.items() if is_implied), None)

    @property
    def classifies(self) -> bool | None:
        if self.stated_loss is None:
            return self.balanced or None
        return LOSSES[self.stated_loss].classifies

    @property
    def domain(self) -> Loss | None:
        """A loss that admits the same targets as the one to be fitted."""
        if self.power is not None:
            return make_loss("tweedie", power=self.power)
        return LOSSES.get(self.stated_loss or "")


def bytes_in(memory: str | int | None) -> int | None:
    """Read a budget as people write one.

    >>> bytes_in("1.5GB"), bytes_in("2 mib"), bytes_in("500M")
    (1500000000, 2097152, 500000000)
    """
    if memory is None:
        return None
    size = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    if size and size[2]:
        count = float(size[1]) * (1024 if size[3] else 1000) ** ("kmgt".index(size[2]) + 1)
    else:
        count = float(size[1]) if size else 0
    problem = f"must be a size of at least 1MB, such as 2GB, not {quoted(str(memory))}"
    _require(_LEAST_MEMORY <= count < math.inf, "memory", problem)
    return int(count)


def _is_within(value: Any, lowest: float, highest: float = math.inf) -> bool:
    """None is, since it asks for the default."""
    is_finite = isinstance(value, Real) and math.isfinite(value)
    return value is None or (is_finite and lowest <= value <= highest)


def _require(is_met: bool | None, name: str, *problem: str | Option) -> None:
    if not is_met:
        raise InputError(Option(name), " ", *problem)
