"""The adapter for skorch, whose closure already gives the optimizer its loss."""

from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback

from surestep.torch._trainers.optimizers import ours


class SureStepCallback(Callback):
    """Makes validation, checkpoints and the fitted net use a surestep optimizer's averaged weights.

    Give the net `lr=1` as well: skorch's default of 0.01 would multiply every step.
    """

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        # First, so that the other callbacks find the weights already swapped.
        net.callbacks_ = sorted(net.callbacks_, key=lambda named: named[1] is not self)

    def on_batch_begin(self, net: NeuralNet, training: bool, **kwargs: Any) -> None:
        _switch(net, training)

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        _switch(net, training=False)

    # An interrupt ends training in the middle of an epoch.
    on_train_end = on_epoch_end


def _switch(net: NeuralNet, training: bool) -> None:
    for optimizer in ours(getattr(net, f"{name}_") for name in net._optimizers):
        if training:
            optimizer.train()
        else:
            optimizer.eval()
