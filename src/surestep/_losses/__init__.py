"""The losses of linear models, under scikit-learn's names. `protocol.Loss` says what one is."""

from typing import Any

import numpy as np

from surestep._core import Array
from surestep._losses.logistic import LogLoss
from surestep._losses.multinomial import Multinomial
from surestep._losses.protocol import Loss
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._losses.tweedie import LogLink

# The estimators, the command line, the model file and `minibatch` all take their list from here.
_KINDS: list[Any] = [
    *PiecewiseQuadratic.__subclasses__(),
    LogLoss,
    *LogLink.__subclasses__(),
    Multinomial,
]
LOSSES: dict[str, Loss] = {kind.name: kind.of() for kind in _KINDS}


def make_loss(name: str, **parameters: float) -> Loss:
    """Return the loss of this name, which takes its own parameter from those given."""
    loss = LOSSES[name]
    return loss.of(float(parameters[loss.parameter])) if loss.parameter else loss


def loss_names(*, classifies: bool) -> list[str]:
    return [name for name, loss in LOSSES.items() if loss.classifies == classifies]


def check_targets(loss: Loss, targets: Array) -> None:
    """Refuse a target outside the loss's domain, and name its row."""
    if isinstance(loss, LogLink) and (outside := np.flatnonzero(~loss.admits(targets))).size:
        others = f", and {outside.size - 1:,} more are outside" if outside.size > 1 else ""
        raise ValueError(
            f"The {loss.name} loss needs targets that are {loss.domain}. "
            f"Row {outside[0]} (counting from 0) has {targets[outside[0]]:g}{others}."
        )
