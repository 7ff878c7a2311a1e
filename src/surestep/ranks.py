"""The processes that work on one problem, over torch.distributed. Internal.

A lone process needs no PyTorch, so this module imports it only for a group.
"""

import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from surestep.rules.arithmetic import Value


class Ranks:
    """A process group, or without one this process alone. All ranks must make the same calls."""

    def __init__(self, group: Any = None) -> None:
        self.group = group
        self.index: int = 0 if group is None else group.rank()
        self.count: int = 1 if group is None else group.size()

    @classmethod
    def of(cls, group: Any) -> Self:
        """Take None for the default group, if there is one, and False for this process alone."""
        if group is None:
            dist = sys.modules.get("torch.distributed")
            group = dist and dist.is_available() and dist.is_initialized() and dist.group.WORLD
        return cls(group or None)

    def sum(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return the sum of the ranks' arrays, the same to the last bit on all."""
        if self.count == 1:
            return array
        import torch

        return self._summed(torch.tensor(array)).numpy(force=True)

    def mean_scalars(self, values: Sequence[Value]) -> list[Value]:
        """Return the means of floats, or of tensors without reading them back."""
        if self.count == 1:
            return list(values)
        if isinstance(values[0], float):
            return (self.sum(np.array(values)) / self.count).tolist()
        import torch

        packed = torch.stack([torch.zeros_like(values[0]) + value for value in values])
        return list((self._summed(packed) / self.count).unbind())

    def _summed(self, tensor: Any) -> Any:
        import torch.distributed as dist

        if tensor.is_cpu and dist.get_backend(self.group) == "nccl":
            tensor = tensor.cuda()
        dist.all_reduce(tensor, group=self.group)
        return tensor
