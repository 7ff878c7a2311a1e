"""Steps that a CUDA graph would replay wrongly, as something that changes is on the host."""

from collections.abc import Sequence
from typing import Any

import torch

from surestep.torch._runtime.state import buffers_for


def check_capture(optimizer: torch.optim.Optimizer, buffers: Sequence[str], loss: Any) -> None:
    if fault := _fault(optimizer, buffers, loss):
        raise RuntimeError(f"A CUDA graph cannot replay this step: {fault}.")


def _fault(optimizer: torch.optim.Optimizer, buffers: Sequence[str], loss: Any) -> str | None:
    groups, statistics = optimizer.param_groups, optimizer.param_groups[0]["statistics"]
    if not isinstance(steps := statistics["steps"], torch.Tensor):
        return "take one step before the capture, and after loading a checkpoint"
    if statistics["evaluating"]:
        return "call train() before the capture"

    def on_host(value: Any) -> bool:
        return not isinstance(value, torch.Tensor) or value.device != steps.device

    if loss is not None and on_host(loss):
        return "pass the loss as a tensor on the model's device"
    for group in groups:
        changes = "initial_lr" in group or isinstance(group["lr"], torch.Tensor)
        if changes and on_host(group["lr"]):
            return "an lr that changes must be a tensor on the model's device"
        for param in (param for param in group["params"] if param.grad is not None):
            if on_host(param) or param.grad.layout is not torch.strided:
                return "the gradients must be dense, and on one device"
            if set(buffers_for(param, buffers)) - optimizer.state.get(param, {}).keys():
                return "take one step with all the gradients before the capture"
    return None
