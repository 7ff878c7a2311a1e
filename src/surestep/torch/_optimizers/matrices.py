"""Which parameters take Muon's direction."""

import warnings
from typing import Any

import torch
import torch.distributed as dist

from surestep._core import Ranks
from surestep._rules.muon import direction, is_hidden, matrix_shape
from surestep.torch._runtime.state import Group, is_distributed

NO_MATRICES = (
    "direction='muon' found no hidden matrix, so every weight takes Adam's direction. To name "
    "some, put them in a group with 'direction': 'muon'."
)


def hidden_matrices(groups: list[Group]) -> set[torch.Tensor]:
    """Return the matrices of the groups that ask for Muon, and those that it finds in the rest."""
    matrices = [
        (param, name, group.get("direction"))
        for group in groups
        for name, param in zip(_names(group), group["params"], strict=True)
        if param.ndim > 1
    ]
    chosen = {param for param, _, asked in matrices if asked == "muon"}
    if groups[0].get("finds_matrices"):
        # A parameter does not lead to its module. But a model's first matrix reads its input, and
        # its last gives its output.
        for param, name, asked in matrices[1:-1]:
            if asked is None and is_hidden(name, *matrix_shape(param.shape)):
                chosen.add(param)
        if not chosen:
            warnings.warn(NO_MATRICES, RuntimeWarning, stacklevel=2)
    return chosen


def orthogonalized(means: list[Any], ranks: Ranks) -> list[torch.Tensor]:
    """Return each matrix's direction. The ranks take one matrix each in turn, and share them."""
    directions = list(means)
    # The matrices of one turn are then of about one size, so no rank waits for long.
    order = sorted(range(len(means)), key=lambda k: means[k].numel())
    for first in range(0, len(order), ranks.count):
        turn = order[first : first + ranks.count]
        wholes = [_whole(means[k]) for k in turn]
        for owner, whole in enumerate(wholes):
            if owner == ranks.index:
                own = direction(whole.flatten(1)).reshape(whole.shape).contiguous()
        for owner, (k, whole) in enumerate(zip(turn, wholes, strict=True)):
            shared = own if owner == ranks.index else whole.new_empty(whole.shape)
            if ranks.count > 1:
                shared = shared.to(ranks.device_for(shared.device))
                dist.broadcast(shared, group=ranks.group, group_src=owner)
            directions[k] = _sharded_like(shared.to(whole.device), means[k])
    return directions


def _whole(mean: Any) -> torch.Tensor:
    """The iteration needs few digits, and multiplies several times faster in a GPU's bfloat16."""
    if mean.dtype is torch.float32 and multiplies_bfloat16(mean.device):
        mean = mean.bfloat16()
    return mean.full_tensor() if is_distributed(mean) else mean


def multiplies_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def _sharded_like(whole: torch.Tensor, mean: Any) -> torch.Tensor:
    if not is_distributed(mean):
        return whole
    return type(mean).from_local(whole, mean.device_mesh).redistribute(placements=mean.placements)


def name_parameters(groups: list[Group], model: Any) -> None:
    """Give the groups the model's names, if they are searched and have none."""
    if groups[0].get("finds_matrices"):
        names = {param: name for name, param in model.named_parameters()}
        for group in groups:
            group.setdefault("param_names", [names.get(param, "") for param in group["params"]])


def _names(group: Group) -> list[str]:
    return group.get("param_names", [""] * len(group["params"]))
