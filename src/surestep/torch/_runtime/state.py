"""A parameter's buffers: how they start, and how they start again."""

from collections.abc import Sequence

import torch
from torch.distributed.tensor import DTensor

from surestep._core import Value
from surestep._rules.updates import POINTS
from surestep.torch._runtime.joining import blocks
from surestep.torch._runtime.precision import EXACT, working_dtype

State = dict[str, torch.Tensor]
# A restart sets these to the parameter, and those to zero. `eval` adds "training".
COPIES, LAGS = (*POINTS, "training"), ("lag",)


def local(tensor: torch.Tensor) -> torch.Tensor:
    """Return this rank's part."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def state_of(optimizer: torch.optim.Optimizer, param: torch.Tensor, names: Sequence[str]) -> State:
    """Return the parameter's state, after creating the buffers that it lacks."""
    state = optimizer.state[param] if names else {}
    for name in names:
        if name not in state:
            state[name] = torch.zeros_like(param, dtype=working_dtype(param))
            if name in (*POINTS, EXACT):
                state[name].copy_(param)
    return state


def restart(param: torch.Tensor, state: State, wanted: Value = True) -> None:
    """Make the state forget where the parameter has been. `wanted` may be on the device."""
    if wanted is False:
        return
    for name in state.keys() & {*COPIES, *LAGS}:
        old = local(state[name])
        new = local(param) if name in COPIES else old.new_zeros(()).expand_as(old)
        if wanted is True:
            old.copy_(new)
            continue
        # Whole, a half-precision parameter would be converted into a temporary of its own size.
        for block in blocks([old]):
            [to], [source] = block.pieces([old]), block.pieces([new])
            torch.where(wanted.to(old.device, torch.bool), source.to(to), to, out=to)
