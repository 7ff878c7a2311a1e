"""Checksums of tensors, which tell if something other than the optimizer has changed one."""

from itertools import accumulate

import torch
from torch.nn.functional import pad

from surestep._core import Value
from surestep.torch._runtime.joining import Tensors, blocks
from surestep.torch._runtime.precision import working_dtype

# Each parameter's last fingerprint: an int, or off the CPU a tensor that is updated in place.
Known = dict[torch.Tensor, Value]
# High bits are folded down so far. In a plain sum, two changed signs would overflow to no change.
FOLD = 23


def scramble(bits: Value) -> Value:
    """Return a value's term in its tensor's fingerprint, a sum that wraps around, from its bits."""
    return bits ^ (bits >> FOLD)


def integer_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.int64 if tensor.dtype is torch.float64 else torch.int32


def fingerprints(tensors: Tensors) -> torch.Tensor:
    """Return each tensor's fingerprint, as the compiled loops take it."""
    dtype, integer = working_dtype(tensors[0]), integer_dtype(tensors[0])
    totals = torch.zeros(len(tensors), dtype=integer, device=tensors[0].device)
    for block in blocks(tensors):
        # One running sum serves all the pieces.
        terms = scramble(block.read(tensors).to(dtype).view(integer))
        sums = pad(terms, (1, 0)).cumsum(0, dtype=integer)
        ends = accumulate((piece.numel() for piece in block.pieces(tensors)), initial=0)
        totals[block.members].add_(torch.stack([sums[end] for end in ends]).diff())
    return totals


def exchange(known: Known, params: Tensors, found: list[int] | torch.Tensor) -> Value:
    """Store the parameters' fingerprints. Returns whether each differs from one that was known."""
    if isinstance(found, list):
        olds = list(map(known.get, params))
        if olds == found:
            return [False] * len(found)
        known.update(zip(params, found, strict=True))
        return [old is not None and int(old) != new for old, new in zip(olds, found, strict=True)]
    homes = homes_of(known, params, found)
    differs = torch.stack(homes) != found
    torch._foreach_copy_(homes, found.unbind())
    return differs


def homes_of(known: Known, params: Tensors, found: torch.Tensor) -> list[torch.Tensor]:
    """Return the known fingerprints, as tensors like those found. A new one starts as found."""
    homes, device, dtype = [], found.device, found.dtype
    for k, param in enumerate(params):
        home = known.get(param)
        if not (isinstance(home, torch.Tensor) and home.device == device and home.dtype is dtype):
            start = found[k] if home is None else torch.as_tensor(home)
            home = known[param] = start.to(device, dtype, copy=True)
        homes.append(home)
    return homes


def changed(known: Known, param: torch.Tensor, part: torch.Tensor) -> Value:
    """`exchange` one parameter's, given this rank's part of it."""
    found = fingerprints([part])
    on_host = found.is_cpu and not isinstance(known.get(param), torch.Tensor)
    return exchange(known, [param], found.tolist() if on_host else found)[0]
