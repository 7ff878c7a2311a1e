"""The adapter for the Hugging Face Trainer, which backpropagates and clips through accelerate."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from transformers import SchedulerType, Trainer, TrainerCallback

from surestep.torch._optimizers.base import Optimizer
from surestep.torch._optimizers.matrices import name_parameters
from surestep.torch._optimizers.sure_step import SureStep
from surestep.torch._trainers import accelerate
from surestep.torch._trainers.optimizers import clipping_harms, unwrapped
from surestep.torch._trainers.patching import replaced, wrap


def adapt(trainer: Trainer) -> None:
    """Make the trainer serve a surestep optimizer. Call it before `train`.

    The optimizer gets each step's loss, and `max_grad_norm` no longer clips where that would harm
    the step. For SureStep, the default linear schedule keeps its warm-up and loses its decay.
    Evaluation, checkpoints and the trained model use the averaged weights. Other optimizers are
    left as they are.
    """
    callbacks = trainer.callback_handler.callbacks
    if any(isinstance(each, _Callback) for each in callbacks):
        return
    callback = _Callback(trainer)
    # First, so that the other callbacks find the weights already swapped.
    callbacks.insert(0, callback)

    # The Trainer's arguments are changed only for a call, since another trainer may share them.
    @wrap(trainer, "create_optimizer")
    def create_optimizer(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with replaced(trainer.args, weight_decay=_weight_decay(trainer)):
            optimizer = original(*args, **kwargs)
        if isinstance(own := unwrapped(optimizer), SureStep):
            # The Trainer passes no names, which tell embeddings from hidden matrices.
            name_parameters(own.param_groups, trainer.model)
        return optimizer

    @wrap(trainer, "create_scheduler")
    def create_scheduler(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with replaced(trainer.args, lr_scheduler_type=_schedule(trainer)):
            return original(*args, **kwargs)

    # On meshes that mix sharding with tensor parallelism, newer releases clip without accelerate.
    if hasattr(trainer, "_clip_grad_norm"):

        @wrap(trainer, "_clip_grad_norm")
        def clip(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            harms = clipping_harms(unwrapped(trainer.optimizer))
            with replaced(
                trainer.args, max_grad_norm=math.inf if harms else trainer.args.max_grad_norm
            ):
                return original(*args, **kwargs)

    @wrap(trainer, "save_model")
    def save_model(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        # The mode lasts until the next step, so the optimizer that is saved next agrees with it.
        callback.average()
        original(*args, **kwargs)


def _weight_decay(trainer: Trainer) -> float:
    """Return the decay for the Trainer's groups, which override the optimizer's own keyword."""
    kind, keywords = trainer.optimizer_cls_and_kwargs or (None, {})
    trainers, own = trainer.args.weight_decay, keywords.get("weight_decay")
    if own is None or not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        return trainers
    if trainers and trainers != own:
        warnings.warn(
            f"weight_decay={own} in optimizer_cls_and_kwargs is ignored, since the Trainer's "
            f"arguments have weight_decay={trainers}. Give only one.",
            RuntimeWarning,
            stacklevel=2,
        )
    return trainers or own


def _schedule(trainer: Trainer) -> SchedulerType | str:
    """SureStep's averaging does a decay's work, so the default decay would only slow it."""
    wanted = trainer.args.lr_scheduler_type
    averages = isinstance(unwrapped(trainer.optimizer), SureStep)
    return SchedulerType.CONSTANT_WITH_WARMUP if averages and wanted == "linear" else wanted


class _Callback(TrainerCallback):
    """Swaps the weights where the Trainer does not. It does so itself to evaluate and predict."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def average(self) -> None:
        for optimizer in accelerate.prepared(self._trainer.accelerator):
            optimizer.eval()

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        # Each trial of hyperparameter_search has a new accelerator.
        accelerate.adapt(self._trainer.accelerator)

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        for optimizer in accelerate.prepared(self._trainer.accelerator):
            optimizer.train()
            optimizer.forget_loss()

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        # on_train_end is too late: a swap there would spoil what load_best_model_at_end loaded.
        self.average()
