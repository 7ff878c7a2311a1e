"""What the compiled backends share. They take tensors by their addresses, and check nothing."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from surestep.torch._runtime.state import working_dtype

# For each of "g", "x" and the buffers' names, one tensor for each parameter.
Columns = dict[str, Sequence[Tensor]]
# A thread or a GPU's program takes so many values at a time, and sums them in their own precision.
SEGMENT = 2**14
_PLAIN = {torch.nn.Parameter, Tensor}
_DTYPE, _BYTES = attrgetter("dtype"), attrgetter("nbytes")


def addressable(g: Tensor, x: Tensor, *buffers: Tensor) -> bool:
    """Tell whether all are plain, dense memory, laid out alike."""
    last = torch.channels_last_3d if x.ndim == 5 else torch.channels_last
    order = torch.contiguous_format if x.is_contiguous() else last
    return (
        g.dtype == x.dtype
        and all(each.dtype == working_dtype(x.dtype) for each in buffers)
        and all(
            type(each) in _PLAIN
            and (each.device, each.shape) == (x.device, x.shape)
            and each.is_contiguous(memory_format=order)
            and not each.is_neg()
            for each in (g, x, *buffers)
        )
    )


class Addressed:
    """A backend for tensors that are `addressable`."""

    def __init__(self, columns: Columns) -> None:
        self.dtype, self.device = columns["x"][0].dtype, columns["x"][0].device
        self.sizes = [x.numel() for x in columns["x"]]
        self.segment_count = sum(-(-size // SEGMENT) for size in self.sizes)
        self._layout: Any = None

    def accepts(self, columns: Columns) -> bool:
        """Take this step's tensors, unless they are laid out otherwise than the first ones.

        On a small model or a GPU this is much of a step's time, so it works on whole columns.
        """
        g, x = columns["g"], columns["x"]
        if not _PLAIN.issuperset(map(type, g)):
            return False
        every = list(chain.from_iterable(columns.values()))
        self.names, self.addresses = tuple(columns), tuple(map(Tensor.data_ptr, every))
        layout = [self.addresses[len(g) :], *map(_BYTES, every), *map(Tensor.stride, x)]
        for detail in (Tensor.stride, _DTYPE, Tensor.get_device, Tensor.is_neg):
            layout += map(detail, g)
        self._layout = self._layout or layout
        return layout == self._layout

    def add(self, name: str, column: Sequence[Tensor]) -> None:
        self.names += (name,)
        self.addresses += tuple(map(Tensor.data_ptr, column))

    def segments_of(self, sizes: Tensor) -> Tensor:
        """Return a row for each segment: its tensor's index, its start there, and its length."""
        counts = -(-sizes // SEGMENT)
        ends, rows = counts.cumsum(0), torch.arange(self.segment_count, device=sizes.device)
        owners = torch.searchsorted(ends[:-1], rows, right=True)
        starts = (rows - (ends - counts)[owners]) * SEGMENT
        return torch.stack([owners, starts, (sizes[owners] - starts).clip(max=SEGMENT)], 1)
