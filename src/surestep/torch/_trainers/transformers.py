"""The adapter for the Hugging Face Trainer, which backpropagates and clips through accelerate."""

from collections.abc import Callable
from typing import Any

from transformers import Trainer, TrainerCallback

from surestep.torch._trainers import accelerate


def adapt(trainer: Trainer) -> None:
    """Make the trainer serve a surestep optimizer. Call it before `train`.

    The optimizer gets each step's loss, and `max_grad_norm` no longer clips a Polyak optimizer's
    gradient. Evaluation, checkpoints and the trained model use the averaged weights. Other
    optimizers are left as they are.
    """
    if any(isinstance(each, _Modes) for each in trainer.callback_handler.callbacks):
        return
    accelerate.adapt(trainer.accelerator)
    modes = _Modes(trainer)
    trainer.add_callback(modes)

    @accelerate.wrap(trainer, "save_model")
    def save_model(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        # The mode lasts until the next step, so the optimizer that is saved next agrees with it.
        modes.average()
        original(*args, **kwargs)


class _Modes(TrainerCallback):
    """Swaps the weights where the Trainer does not. It does so itself to evaluate and predict."""

    def __init__(self, trainer: Trainer) -> None:
        self._accelerator = trainer.accelerator

    def average(self) -> None:
        for optimizer in accelerate.prepared(self._accelerator):
            optimizer.eval()

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        for optimizer in accelerate.prepared(self._accelerator):
            optimizer.train()
            optimizer.forget_loss()

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        # on_train_end is too late: a swap there would spoil what load_best_model_at_end loaded.
        self.average()
