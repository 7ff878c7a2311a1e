"""The losses of linear models, under scikit-learn's names. `protocol.Loss` says what one is."""

from collections.abc import Callable, Mapping
from math import inf, log
from typing import Any

import numpy as np

from surestep._core import Array, InputError, Option, check_number
from surestep._losses.binomial import Trials
from surestep._losses.logistic import Logistic
from surestep._losses.multinomial import Multinomial
from surestep._losses.protocol import Loss
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._losses.tweedie import LogLink

# The estimators, the command line, the model file and `minibatch` all take their list from here.
# The estimators' docstrings have the formulas.
_MAKERS: dict[str, Callable[..., Any]] = {
    "squared_error": lambda: PiecewiseQuadratic(-inf, inf, softness=1.0),
    "absolute_error": lambda: PiecewiseQuadratic(-1.0, 1.0),
    "quantile": lambda q: PiecewiseQuadratic(-q, 1 - q),
    "huber": lambda e: PiecewiseQuadratic(-e, e, softness=1.0),
    "epsilon_insensitive": lambda e: PiecewiseQuadratic(-1.0, 1.0, dead_zone=e),
    "squared_epsilon_insensitive": lambda e: PiecewiseQuadratic(-inf, inf, 0.5, dead_zone=e),
    "hinge": lambda: PiecewiseQuadratic(-1.0, 0.0, classifies=True),
    "squared_hinge": lambda: PiecewiseQuadratic(-inf, 0.0, softness=0.5, classifies=True),
    "log_loss": Logistic,
    "poisson": lambda: LogLink(rise=1.0, fall=0.0),
    "gamma": lambda: LogLink(rise=0.0, fall=1.0),
    "tweedie": lambda power: LogLink(rise=2 - power, fall=power - 1),
    "negative_binomial": lambda theta: Trials(theta, log(theta), log_link=True),
    "multinomial": Multinomial,
}
PARAMETERS = {
    "quantile": "quantile",
    **dict.fromkeys(["huber", "epsilon_insensitive", "squared_epsilon_insensitive"], "epsilon"),
    "tweedie": "power",
    "negative_binomial": "theta",
}
"""The keyword of each loss that has a parameter."""
DEFAULTS = {"quantile": 0.5, "epsilon": 0.1, "power": 1.5, "theta": 1.0}


def make_loss(name: str, **parameters: float) -> Loss:
    """Return the loss of this name, which takes its own parameter from those given."""
    if keyword := PARAMETERS.get(name):
        return _MAKERS[name](float((DEFAULTS | parameters)[keyword]))
    return _MAKERS[name]()


LOSSES = {name: make_loss(name) for name in _MAKERS}
# What `log_loss` is when the targets are proportions, whose weights are their trials.
BINOMIAL: Loss = Trials(1.0, 0.0, log_link=False)  # type: ignore[assignment]


def loss_names(*, classifies: bool) -> list[str]:
    return [name for name, loss in LOSSES.items() if loss.classifies == classifies]


def check_parameters(
    name: str | None, given: Mapping[str, Any], spell: Callable[[str], str | Option] = str
) -> None:
    """Refuse any of the losses' parameters that is given and out of its range."""
    ranges: dict[str, dict[str, Any]] = {
        "epsilon": {"strict": True, "word": "auto"} if name == "huber" else {},
        "power": {"lowest": 1, "highest": 2},
        "theta": {"strict": True},
    }
    for keyword in ranges.keys() & given.keys():
        check_number(spell(keyword), given[keyword], **ranges[keyword])
    levels = np.atleast_1d(given.get("quantile", 0.5))
    are_numbers = levels.ndim == 1 and levels.size and levels.dtype.kind in "fiu"
    if not (are_numbers and ((levels > 0) & (levels < 1)).all()):
        raise InputError(spell("quantile"), " must be between 0 and 1, such as 0.9")


def check_targets(loss: Loss, targets: Array) -> None:
    """Refuse a target outside the loss's domain, and name its row."""
    if not isinstance(loss, LogLink | Trials):
        return
    if (outside := np.flatnonzero(~loss.admits(targets))).size:
        others = f", and {outside.size - 1:,} more are outside" if outside.size > 1 else ""
        raise ValueError(
            f"This loss needs targets that are {loss.domain}. "
            f"Row {outside[0]} (counting from 0) has {targets[outside[0]]:g}{others}."
        )
