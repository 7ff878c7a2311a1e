"""The adapter for Lightning."""

import math
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from surestep.torch._trainers.optimizers import averaged, clipping_harms, ours
from surestep.torch._trainers.patching import replaced


class SureStepCallback(Callback):
    """Makes the trainer serve any surestep optimizer. Others are left as they are.

    The optimizer gets each step's loss, and `gradient_clip_val` no longer clips where that would
    harm the step. Validation, checkpoints and the trained model use the averaged weights.
    With several optimizers, pass each its own loss: `optimizer.step(loss=loss)`.
    """

    def __init__(self) -> None:
        self._has_loss = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # The Tuner runs this loop with every callback removed, so no hook could serve it.
        vars(trainer.fit_loop)["run"] = partial(self._fit, trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        vars(trainer.fit_loop).pop("run", None)

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        for optimizer in ours(trainer.optimizers):
            optimizer.train()

    def on_before_zero_grad(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        # A step that the scaler skipped left its loss, and a module may override zero_grad.
        for optimizer in ours(trainer.optimizers):
            optimizer.forget_loss()
        self._has_loss = False

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor
    ) -> None:
        # With several optimizers, nothing says whose loss this is.
        if len(trainer.optimizers) > 1:
            return
        loss = loss.detach()
        if (scaler := getattr(trainer.precision_plugin, "scaler", None)) is not None:
            # Unlike get_scale, this does not wait for the device.
            loss = loss / scaler.scale(torch.ones((), device=loss.device))
        for optimizer in ours(trainer.optimizers):
            optimizer.record(loss)
        self._has_loss = True

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        # training_step returned None to skip the batch, but Lightning steps all the same.
        if pl_module.automatic_optimization and not self._has_loss:
            for each in ours(trainer.optimizers):
                each.record(math.nan)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for optimizer in ours(trainer.optimizers):
            optimizer.eval()

    on_test_start = on_predict_start = on_train_epoch_end = on_validation_start

    def _fit(self, trainer: Any) -> None:
        optimizers, save = ours(trainer.optimizers), trainer.save_checkpoint

        # on_save_checkpoint comes after the weights are read, and never for save_weights_only.
        def save_averaged(*args: Any, **kwargs: Any) -> None:
            with averaged(optimizers):
                save(*args, **kwargs)

        # First, so that the other callbacks find the weights already swapped.
        callbacks = [self, *(each for each in trainer.callbacks if each is not self)]
        clip = None if any(map(clipping_harms, optimizers)) else trainer.gradient_clip_val
        with replaced(
            trainer, callbacks=callbacks, save_checkpoint=save_averaged, gradient_clip_val=clip
        ):
            try:
                type(trainer.fit_loop).run(trainer.fit_loop)
            finally:
                for optimizer in optimizers:
                    optimizer.eval()
