"""The losses of linear models, under scikit-learn's names. `protocol.Loss` says what one is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surestep._core import Array
from surestep._losses.binomial import Binomial, NegativeBinomial, Trials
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
    NegativeBinomial,
    Multinomial,
]
LOSSES: dict[str, Loss] = {kind.name: kind.of() for kind in _KINDS}
# What `log_loss` is when the targets are proportions.
BINOMIAL: Loss = Binomial.of()  # type: ignore[assignment]


def make_loss(name: str, **parameters: float) -> Loss:
    """Return the loss of this name, which takes its own parameter from those given."""
    loss = LOSSES[name]
    return loss.of(float(parameters[loss.parameter])) if loss.parameter else loss


def losses_for(
    name: str, n_classes: int = 0, quantiles: Sequence[float] = (), **parameters: Any
) -> list[Loss]:
    """Return the loss of each fit. For a loss that `classifies`, the labels are -1 and +1."""
    if name == "quantile":
        return [make_loss(name, quantile=each) for each in quantiles]
    return [BINOMIAL if name == "log_loss" and not n_classes else make_loss(name, **parameters)]


def loss_names(*, classifies: bool) -> list[str]:
    return [name for name, loss in LOSSES.items() if loss.classifies == classifies]


def check_targets(loss: Loss, targets: Array) -> None:
    """Refuse a target outside the loss's domain, and name its row."""
    if not isinstance(loss, LogLink | Trials):
        return
    if (outside := np.flatnonzero(~loss.admits(targets))).size:
        others = f", and {outside.size - 1:,} more are outside" if outside.size > 1 else ""
        raise ValueError(
            f"The {loss.name} loss needs targets that are {loss.domain}. "
            f"Row {outside[0]} (counting from 0) has {targets[outside[0]]:g}{others}."
        )
