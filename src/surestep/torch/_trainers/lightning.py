"""The adapter for Lightning."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from surestep.torch._optimizers.base import Optimizer
from surestep.torch._optimizers.polyak import PolyakOptimizer


class SureStepCallback(Callback):
    """Makes the trainer serve any surestep optimizer. Others are left as they are.

    The optimizer gets each step's loss, and `gradient_clip_val` no longer clips a Polyak
    optimizer's gradient. Validation, checkpoints and the trained model use the averaged weights.
    With several optimizers, pass each its own loss: `optimizer.step(loss=loss)`.
    """

    def __init__(self) -> None:
        self._undo: list[tuple[str, Any]] = []
        self._has_loss = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        save = trainer.save_checkpoint

        def save_averaged(*args: Any, **kwargs: Any) -> None:
            with ExitStack() as stack:
                for optimizer in _ours(trainer):
                    stack.enter_context(optimizer.averaged())
                save(*args, **kwargs)

        # on_save_checkpoint comes after the weights are read, and never for save_weights_only.
        self._replace(trainer, "save_checkpoint", save_averaged)
        if any(isinstance(optimizer, PolyakOptimizer) for optimizer in trainer.optimizers):
            # Clipping shrinks the gradient but not the loss, which inflates a Polyak step.
            self._replace(trainer, "gradient_clip_val", None)

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        for optimizer in _ours(trainer):
            optimizer.train()

    def on_before_zero_grad(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        # A step that the scaler skipped left its loss, and a module may override zero_grad.
        for optimizer in _ours(trainer):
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
        for optimizer in _ours(trainer):
            optimizer.record(loss)
        self._has_loss = True

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        # training_step returned None to skip the batch, but Lightning steps all the same.
        if pl_module.automatic_optimization and not self._has_loss:
            for each in _ours(trainer):
                each.record(math.nan)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for optimizer in _ours(trainer):
            optimizer.eval()

    on_test_start = on_predict_start = on_validation_start

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        while self._undo:
            setattr(trainer, *self._undo.pop())
        for optimizer in _ours(trainer):
            optimizer.eval()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)

    def _replace(self, trainer: Trainer, name: str, value: Any) -> None:
        """Set one of the trainer's attributes until training ends."""
        self._undo.append((name, getattr(trainer, name)))
        setattr(trainer, name, value)


def _ours(trainer: Trainer) -> list[Optimizer]:
    return [optimizer for optimizer in trainer.optimizers if isinstance(optimizer, Optimizer)]
