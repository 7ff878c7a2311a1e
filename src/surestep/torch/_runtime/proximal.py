"""Applying a prox to a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.distributed.tensor import DTensor

from surestep._core import Value
from surestep.prox import Box, ElasticNet, L2Ball
from surestep.torch._runtime.precision import working_dtype
from surestep.torch._runtime.scalars import select
from surestep.torch._runtime.state import local


def apply_prox(
    prox: Callable[[Any, Any], Any], point: torch.Tensor, step: Value, ok: Value
) -> None:
    """Replace the point by its prox, if `ok`. A user's own prox gets the tensor."""
    built_in = type(prox).__module__.startswith("surestep.")
    uniform = built_in and not any(isinstance(each, np.ndarray) for each in vars(prox).values())
    if uniform and isinstance(prox, ElasticNet | Box):
        point = local(point)
    elif built_in and isinstance(point, DTensor):
        raise TypeError(f"{type(prox).__name__} needs the whole tensor, but this one is sharded.")
    x = point.to(working_dtype(point))
    if built_in and not (uniform and isinstance(prox, ElasticNet | Box | L2Ball)):
        moved = torch.as_tensor(prox(x.numpy(force=True), float(step))).to(x.device)
    else:
        moved = prox(x, step)
    if moved.shape != point.shape:
        raise ValueError(f"The prox returned shape {tuple(moved.shape)} for {tuple(point.shape)}.")
    point.copy_(select(ok, moved, x))
