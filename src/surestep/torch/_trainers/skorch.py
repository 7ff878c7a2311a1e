"""The adapter for skorch. Its closure gives the optimizer the loss, except under accelerate."""

from functools import partial
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback

from surestep.torch._optimizers.base import Optimizer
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
        if training and hasattr(net, "accelerator") and len(net._optimizers) == 1:
            # No hook gets the loss in time. The patch undoes itself, so the net can be pickled.
            vars(net)["train_step_single"] = partial(_record_once, net)

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        _switch(net, training=False)

    # An interrupt ends training in the middle of an epoch.
    on_train_end = on_epoch_end


def _record_once(net: NeuralNet, *args: Any, **kwargs: Any) -> Any:
    del vars(net)["train_step_single"]
    step = net.train_step_single(*args, **kwargs)
    for optimizer in _optimizers(net):
        optimizer.record(step["loss"].detach() / net.accelerator.gradient_accumulation_steps)
    return step


def _optimizers(net: NeuralNet) -> list[Optimizer]:
    return ours(getattr(net, f"{name}_") for name in net._optimizers)


def _switch(net: NeuralNet, training: bool) -> None:
    for optimizer in _optimizers(net):
        if training:
            optimizer.train()
        else:
            optimizer.eval()
