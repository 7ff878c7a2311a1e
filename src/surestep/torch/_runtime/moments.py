"""The moments of each parameter's values, over all of its shards."""

import torch

from surestep._core import Ranks, Value
from surestep.torch._runtime.state import Group, local, shard_count, working_dtype

# So many values are raised to a power at a time.
_BLOCK = 2**22


def moments(groups: list[Group], ranks: Ranks) -> list[tuple[float, Value, Value]]:
    """Return the size, and the sums of y^2 and y^4, of each parameter that is not frozen."""
    params = [param for group in groups for param in group["params"] if param.requires_grad]
    if not params:
        return []
    sums = [
        max(shard_count(param), 1) * each.to(params[0].device)
        for param in params
        for each in _power_sums(local(param))
    ]
    sums = ranks.mean_scalars(sums)
    return list(zip((float(param.numel()) for param in params), sums[::2], sums[1::2], strict=True))


def _power_sums(y: torch.Tensor) -> list[torch.Tensor]:
    squares = (block.to(working_dtype(y.dtype)).square() for block in y.flatten().split(_BLOCK))
    sums = [(each.sum(), each.square().sum()) for each in squares]
    return [torch.stack(parts).sum() for parts in zip(*sums, strict=True)]
