"""The adapter for accelerate. Its optimizer wrapper passes no loss, so this listens to backward."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer

from surestep.torch._optimizers.base import Optimizer
from surestep.torch._optimizers.polyak import PolyakOptimizer

_SEVERAL = """\
With several optimizers, the adapter cannot tell whose loss a backward pass carries. Remove it, and
call optimizer.optimizer.record(loss / accelerator.gradient_accumulation_steps) after each one."""


def adapt(accelerator: Accelerator) -> None:
    """Make the accelerator serve a surestep optimizer, before or after `prepare`.

    `backward` records the loss. `clip_grad_norm_` and `clip_grad_value_` no longer clip a Polyak
    optimizer's gradient. `save_state` and `save_model` write the averaged weights. Other optimizers
    are left as they are.
    """
    if hasattr(accelerator.backward, "_surestep"):
        return

    @wrap(accelerator, "backward")
    def backward(original: Callable[..., None], loss: torch.Tensor, **kwargs: Any) -> None:
        optimizers = prepared(accelerator)
        for optimizer in optimizers:
            optimizer.record(loss.detach() / accelerator.gradient_accumulation_steps)
        original(loss, **kwargs)
        for optimizer in optimizers:
            optimizer._recorder.watch(optimizer.param_groups)

    accelerator.backward._surestep = True

    if accelerator.scaler is not None:

        @wrap(accelerator.scaler, "step")
        def step(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            # After an overflow the optimizer was not called, and still holds the loss.
            for optimizer in prepared(accelerator):
                optimizer.forget_loss()
            return result

    def limit(wanted: float) -> float:
        # Clipping shrinks the gradient but not the loss, which inflates a Polyak step.
        polyak = any(isinstance(each, PolyakOptimizer) for each in prepared(accelerator))
        return math.inf if polyak else wanted

    @wrap(accelerator, "clip_grad_norm_")
    def clip_norm(
        original: Callable[..., Any], parameters: Any, max_norm: float, norm_type: float = 2
    ) -> Any:
        return original(parameters, limit(max_norm), norm_type)

    @wrap(accelerator, "clip_grad_value_")
    def clip_value(original: Callable[..., Any], parameters: Any, clip_value: float) -> Any:
        return original(parameters, limit(clip_value))

    def averaged(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for optimizer in prepared(accelerator):
                stack.enter_context(optimizer.averaged())
            return original(*args, **kwargs)

    # Around a load, this returns from the checkpoint's averaged weights to the caller's mode.
    for name in ("save_state", "save_model", "load_state"):
        wrap(accelerator, name)(averaged)


def prepared(accelerator: Accelerator) -> list[Optimizer]:
    """Return the accelerator's surestep optimizer, unwrapped, in a list that may be empty."""
    ours = []
    for optimizer in accelerator._optimizers:
        while isinstance(optimizer, AcceleratedOptimizer):
            optimizer = optimizer.optimizer
        if isinstance(optimizer, Optimizer):
            ours.append(optimizer)
    if ours and len(accelerator._optimizers) > 1:
        raise ValueError(_SEVERAL)
    return ours


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace one object's method by the decorated function, which gets the old method first."""

    def replace(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *a, **k: function(original, *a, **k)))

    return replace
