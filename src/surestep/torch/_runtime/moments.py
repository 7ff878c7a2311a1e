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
        max(shard_count(param), 1) * _power_sum(local(param), power).to(params[0].device)
        for param in params
        for power in (2, 4)
    ]
    sums = ranks.mean_scalars(sums)
    return list(zip((float(param.numel()) for param in params), sums[::2], sums[1::2], strict=True))


def _power_sum(y: torch.Tensor, power: int) -> torch.Tensor:
    blocks = (block.to(working_dtype(y.dtype)) for block in y.flatten().split(_BLOCK))
    return torch.stack([block.square().pow_(power // 2).sum() for block in blocks]).sum()
