"""Joining many tensors' values into flat blocks, whose size bounds the temporary memory."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

Tensors = Sequence[torch.Tensor]
Window = tuple[int | slice, ...]
_LARGEST = 2**22


class Block(NamedTuple):
    """Some neighbours in a list of tensors, or a window into one large tensor."""

    members: slice
    window: Window = ()

    def pieces(self, tensors: Tensors) -> list[torch.Tensor]:
        return [each[self.window] if self.window else each for each in tensors[self.members]]

    def read(self, tensors: Tensors) -> torch.Tensor:
        return torch.cat([piece.reshape(-1) for piece in self.pieces(tensors)])

    def write(self, tensors: Tensors, values: torch.Tensor) -> None:
        pieces = self.pieces(tensors)
        parts = values.to(pieces[0].dtype).split([piece.numel() for piece in pieces])
        torch._foreach_copy_(pieces, list(map(torch.Tensor.view_as, parts, pieces)))


def blocks(tensors: Tensors) -> Iterator[Block]:
    first = size = 0
    for k, tensor in enumerate(tensors):
        if size + tensor.numel() > _LARGEST and k > first:
            yield Block(slice(first, k))
            first, size = k, 0
        size += tensor.numel()
        if size > _LARGEST:
            yield from (Block(slice(k, k + 1), window) for window in _windows(tensor.shape))
            first, size = k + 1, 0
    if first < len(tensors):
        yield Block(slice(first, len(tensors)))


def _windows(shape: Sequence[int]) -> Iterator[Window]:
    """Cut by index, not by address, so that tensors of one shape are cut alike in any layout."""
    if rows := _LARGEST // math.prod(shape[1:]):
        return ((slice(start, start + rows),) for start in range(0, shape[0], rows))
    return ((row, *rest) for row in range(shape[0]) for rest in _windows(shape[1:]))
