"""Graphs of a training step: CUDA's, which replay its kernels, and torch.compile's."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

_REASON = (
    "surestep's optimizers fuse their own step. With fullgraph=True, compile the model and the "
    "loss, and call step() outside the compiled function."
)


def capturing() -> bool:
    """Tell whether a CUDA graph will replay these kernels, on these addresses, with no Python."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile out of a function, with the reason if this PyTorch can show one."""
    if "reason" in inspect.signature(torch.compiler.disable).parameters:
        return torch.compiler.disable(function, reason=_REASON)
    return torch.compiler.disable(function)
