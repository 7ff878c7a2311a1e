"""The losses of linear models, under scikit-learn's names. `protocol.Loss` says what one is."""

from typing import Any

from surestep._losses.logistic import LogLoss
from surestep._losses.protocol import Loss
from surestep._losses.quadratic import PiecewiseQuadratic

# The estimators, the command line, the model file and `minibatch` all take their list from here.
_KINDS: list[Any] = [*PiecewiseQuadratic.__subclasses__(), LogLoss]
LOSSES: dict[str, Loss] = {kind.name: kind.of() for kind in _KINDS}


def make_loss(name: str, **parameters: float) -> Loss:
    """Return the loss of this name, which takes its own parameter from those given."""
    loss = LOSSES[name]
    return loss.of(float(parameters[loss.parameter])) if loss.parameter else loss


def loss_names(*, classifies: bool) -> list[str]:
    return [name for name, loss in LOSSES.items() if loss.classifies == classifies]
