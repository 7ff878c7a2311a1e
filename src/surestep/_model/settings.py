"""What a fit was asked for. It is checked before any file is read."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from surestep._core import InputError, Option, check_choice, check_number, quoted
from surestep._core.types import Errors
from surestep._losses import LOSSES, PARAMETERS, check_parameters, make_loss
from surestep._losses.protocol import Loss

Solver = Literal["auto", "sps_safe", "ima_sps_safe"]

_FEWEST_RESAMPLES, _MOST_RESAMPLES = 20, 100_000
_LEAST_MEMORY = 10**6
_RANGES: dict[str, dict[str, Any]] = {
    "alpha": {"word": "cv"},
    "l1_ratio": {"highest": 1},
    "tol": {"strict": True},
    "max_iter": {"lowest": 1},
}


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
    errors: Errors | None = None
    bootstrap: int = 0
    tol: float | None = None
    max_iter: int = 1000
    seed: int = 0
    memory: str | int | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if not self.quantile:
            del given["quantile"]
        kinds = {"loss": LOSSES, "errors": get_args(Errors), "solver": get_args(Solver)}
        for name in kinds.keys() & given.keys():
            check_choice(Option(name), given[name], kinds[name])
        for name in _RANGES.keys() & given.keys():
            check_number(Option(name), given[name], **_RANGES[name])
        for owner, name in PARAMETERS.items():
            is_own = PARAMETERS.get(self.stated_loss or "") == name
            _require(is_own or name not in given, name, "goes with ", Option("loss", owner))
        check_parameters(self.loss, given, Option)
        _require(len(set(self.quantile)) == len(self.quantile), "quantile", "repeats a value")
        _require(not self.l1_ratio or bool(self.alpha), "l1_ratio", "needs ", Option("alpha"))
        _require(not self.balanced or self.classifies, "balanced", "needs a loss for classes")
        _require(0 <= self.holdout < 1, "holdout", "must be a share below 1, such as 0.2")
        _require(0 <= self.seed < 2**32, "seed", f"must be from 0 to {2**32 - 1}")
        if self.bootstrap:
            check_number(Option("bootstrap"), self.bootstrap, _FEWEST_RESAMPLES, _MOST_RESAMPLES)
            _require(not self.errors, "bootstrap", "does not go with ", Option("errors"))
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


def _require(is_met: bool | None, name: str, *problem: str | Option) -> None:
    if not is_met:
        raise InputError(Option(name), " ", *problem)
