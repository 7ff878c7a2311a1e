"""Ways of splitting a model over ranks, under which sums or swapped weights would be wrong."""

import math
from typing import Any

import torch
import torch.distributed as dist

from surestep._core import Ranks
from surestep.torch._runtime.state import Group, is_distributed

# Replicas' gradient norms agree to this, even where each rank computes its own copy.
_AGREEMENT = 1e-4
_REMEDY = (
    "A step needs the whole model's norms, which it can take under DDP, fully_shard (FSDP2) and "
    "DTensor tensor parallelism, but not under FSDP1, ZeroRedundancyOptimizer, DeepSpeed's ZeRO or "
    "pipelines. If each rank trains a model of its own, pass process_group=False."
)


def check_sharding(groups: list[Group], ranks: Ranks) -> bool:
    """Refuse ranks that hold different parts of a model. Returns whether the gradients could tell.

    Frameworks that shard plain tensors leave no common mark, but their ranks' gradients differ.
    """
    params = [param for group in groups for param in group["params"]]
    members = set(dist.get_process_group_ranks(ranks.group)) if ranks.count > 1 else set()
    if any(_holders(param) - members for param in params):
        raise RuntimeError("process_group must include every rank that holds a parameter's shard.")
    if ranks.count == 1:
        return True
    plain = [p.grad for p in params if p.grad is not None and not is_distributed(p)]
    norm = math.hypot(*(float(grad.to_dense().cpu().double().norm()) for grad in plain))
    shapes, norms = zip(*ranks.gather(([tuple(p.shape) for p in params], norm)), strict=True)
    if any(each != shapes[0] for each in shapes):
        raise RuntimeError(f"The ranks' optimizers have different parameters. {_REMEDY}")
    if not math.isfinite(sum(norms)):
        return False
    if max(norms) - min(norms) > _AGREEMENT * max(norms):
        raise RuntimeError(f"The ranks have different gradients. {_REMEDY}")
    return max(norms) > 0 or all(is_distributed(param) for param in params)


def _holders(param: Any) -> set[int]:
    """Return the ranks that hold the other shards of this rank's copy."""
    if not is_distributed(param):
        return set()
    mesh = param.device_mesh
    split = (k for k, placement in enumerate(param.placements) if not placement.is_replicate())
    ranks = {rank for k in split for rank in dist.get_process_group_ranks(mesh.get_group(k))}
    return ranks - {dist.get_rank()}


def drop_gathered_weights(params: list[torch.Tensor]) -> None:
    """Make FSDP2 gather the shards anew. Its root keeps a copy after a forward pass."""
    if not any(is_distributed(param) for param in params):
        return
    # A parameter does not lead to its module, so this is the one list of them.
    from torch.distributed._composable_state import _module_state_mapping
    from torch.distributed.fsdp import FSDPModule

    for module in list(_module_state_mapping):
        if isinstance(module, FSDPModule):
            module.reshard()
