"""The adapter for accelerate.

It wraps public methods, since accelerate has hooks only for `save_state` and `load_state`. Those
run before the work and not after it, so they could not put the training weights back.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from accelerate import Accelerator

from surestep.torch._optimizers.base import Optimizer
from surestep.torch._trainers.optimizers import averaged, clipping_harms, ours
from surestep.torch._trainers.patching import wrap

_SEVERAL = """\
With several optimizers, the adapter cannot tell whose loss a backward pass carries. Remove it, and
call optimizer.optimizer.record(loss / accelerator.gradient_accumulation_steps) after each one."""


def adapt(accelerator: Accelerator) -> None:
    """Make the accelerator serve a surestep optimizer, before or after `prepare`.

    `backward` records the loss. `clip_grad_norm_` and `clip_grad_value_` no longer clip where
    that would harm the step. `save_state` and `save_model` write the averaged weights. Other
    optimizers are left as they are.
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
        return math.inf if any(map(clipping_harms, prepared(accelerator))) else wanted

    @wrap(accelerator, "clip_grad_norm_")
    def clip_norm(
        original: Callable[..., Any], parameters: Any, max_norm: float, norm_type: float = 2
    ) -> Any:
        return original(parameters, limit(max_norm), norm_type)

    @wrap(accelerator, "clip_grad_value_")
    def clip_value(original: Callable[..., Any], parameters: Any, clip_value: float) -> Any:
        return original(parameters, limit(clip_value))

    def on_the_average(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with averaged(prepared(accelerator)):
            return original(*args, **kwargs)

    # Around a load, this returns from the checkpoint's averaged weights to the caller's mode.
    for name in ("save_state", "save_model", "load_state"):
        wrap(accelerator, name)(on_the_average)


def prepared(accelerator: Accelerator) -> list[Optimizer]:
    """Return the accelerator's surestep optimizer, unwrapped, in a list that may be empty."""
    # Nothing public lists them, and `prepare` may have come before `adapt`.
    optimizers = accelerator._optimizers
    found = ours(optimizers)
    if found and len(optimizers) > 1:
        raise ValueError(_SEVERAL)
    return found
