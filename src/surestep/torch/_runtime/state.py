"""A parameter's buffers: their precision, how they start, and how they start again."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from surestep._core import Value
from surestep._rules.updates import POINTS

Group = dict[str, Any]
State = dict[str, torch.Tensor]
# Small steps would round away in half precision, so this buffer has such a parameter in float32.
EXACT = "exact"
# A restart sets these to the parameter, and those to zero. `eval` adds "training".
COPIES, LAGS = (*POINTS, "training"), ("lag",)


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the type of a parameter's state and arithmetic: at least single precision."""
    return torch.float32 if dtype.itemsize < 4 else dtype


def is_half(param: torch.Tensor) -> bool:
    return param.element_size() < 4


def reconciled(shown: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """Return the exact values, but the parameter's own wherever something else has changed it."""
    return torch.where(exact.to(shown.dtype) == shown, exact, shown)


def exact_value(param: torch.Tensor, state: State) -> torch.Tensor:
    return reconciled(param, state[EXACT]) if EXACT in state and is_half(param) else param


def is_distributed(tensor: torch.Tensor) -> bool:
    """Tell whether it is a DTensor. That class is slow to import, so its users do that."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> torch.Tensor:
    """Return this rank's part."""
    return tensor.to_local() if is_distributed(tensor) else tensor


def shard_count(param: Any) -> int:
    """Return into how many parts it is split over the ranks, or 0 if it is no DTensor."""
    if not is_distributed(param):
        return 0
    sizes = zip(param.device_mesh.shape, param.placements, strict=True)
    return math.prod(size for size, placement in sizes if not placement.is_replicate())


def buffers_for(param: torch.Tensor, names: Sequence[str]) -> Sequence[str]:
    return (*names, EXACT) if is_half(param) else names


def state_of(optimizer: torch.optim.Optimizer, param: torch.Tensor, names: Sequence[str]) -> State:
    """Return the parameter's state, after creating the buffers that it lacks."""
    # Even an empty one is kept: a distributed checkpoint wants a state for all or for none.
    state = optimizer.state[param]
    for name in buffers_for(param, names):
        if name not in state:
            state[name] = torch.zeros_like(param, dtype=working_dtype(param.dtype))
            if name in (*POINTS, EXACT):
                state[name].copy_(param)
        # The model may have changed its type since.
        state[name] = state[name].to(working_dtype(param.dtype))
    return state


def restart(param: torch.Tensor, state: State, wanted: Value = True) -> None:
    """Make the state forget where the parameter has been. `wanted` may be a mask of its values."""
    for name in state.keys() & {*COPIES, *LAGS}:
        old = local(state[name])
        new = local(param) if name in COPIES else old.new_zeros(())
        if wanted is True:
            old.copy_(new)
        else:
            torch.where(wanted, new.detach(), old, out=old)
