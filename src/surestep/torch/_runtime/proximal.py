"""Applying a prox to a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from surestep._core import Value
from surestep._rules.arithmetic import where
from surestep.prox import Box, ElasticNet, L2Ball
from surestep.torch._runtime.state import is_distributed, local, working_dtype


def apply_prox(
    prox: Callable[[Any, Any], Any], point: torch.Tensor, step: Value, ok: Value
) -> None:
    """Replace the point by its prox, if `ok`. A user's own prox gets the tensor."""
    built_in = type(prox).__module__.startswith("surestep.")
    uniform = built_in and not any(isinstance(each, np.ndarray) for each in vars(prox).values())
    if uniform and isinstance(prox, ElasticNet | Box):
        point = local(point)
    elif built_in and is_distributed(point):
        raise TypeError(f"{type(prox).__name__} needs the whole tensor, but this one is sharded.")
    x = point.to(working_dtype(point.dtype))
    if built_in and not (uniform and isinstance(prox, ElasticNet | Box | L2Ball)):
        # NumPy answers in double precision, which Apple's GPUs lack.
        values = x.numpy(force=True)
        moved = torch.as_tensor(
            np.asarray(prox(values, float(step)), values.dtype), device=x.device
        )
    else:
        moved = prox(x, step)
    if moved.shape != point.shape:
        raise ValueError(f"The prox returned shape {tuple(moved.shape)} for {tuple(point.shape)}.")
    point.copy_(where(ok, moved, x))
