"""The backend for any device and layout: PyTorch's own operations, on blocks of joined tensors.

One operation copies a column's tensors into flat memory, and one copies them back, so the count of
operations depends only on the count of values. Foreach arithmetic would not do: it has no
comparison, selection or signed sum, and on Apple's GPUs it is a loop over the tensors.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from surestep._core import Value
from surestep._rules.arithmetic import where
from surestep._rules.updates import buffers_of
from surestep.torch._runtime.addressing import Columns
from surestep.torch._runtime.state import EXACT, reconciled, working_dtype
from surestep.torch._runtime.tracing import Shape, formula_of, put_together

Window = tuple[int | slice, ...]
# Flat memory for each name, type and device, which all of an optimizer's blocks share.
Scratch = dict[tuple[str, torch.dtype, torch.device], Tensor]
# A CPU's block stays in its cache. A GPU's is large enough to hide the cost of a launch.
_CPU_BLOCK, _BLOCK = 2**17, 2**22


class PortableBackend:
    def __init__(self, columns: Columns, scratch: Scratch) -> None:
        like = columns["x"][0]
        self.dtype, self.device, self._layout = like.dtype, like.device, _layout(columns)
        cuts = _cuts(columns["x"], _CPU_BLOCK if like.is_cpu else _BLOCK)
        self._blocks = [_Block(columns["x"], *cut, scratch) for cut in cuts]

    def accepts(self, columns: Columns) -> bool:
        return _layout(columns) == self._layout

    def add(self, name: str, column: Sequence[Tensor]) -> None:
        """Blocks read the columns afresh."""

    def run(self, shape: Shape, values: Any, columns: Columns) -> Sequence[Value]:
        dtype, formula = working_dtype(self.dtype), formula_of(shape, self.dtype)
        if not isinstance(values, list):
            values = values.to(self.device, dtype).unbind()
        ok, update, sums = values[0] != 0, put_together(shape, values[1:]), []
        names, used = ("g", "x", *buffers_of(update)), {"g", *formula.reads, *formula.writes}
        for block in self._blocks:
            old = {name: block.read(name, columns[name]) for name in used}
            old["g"] = old["g"].to(dtype)
            if EXACT in old:
                old["x"] = old[EXACT] = reconciled(old["x"], old[EXACT])
            # What the formula does not use needs only a stand-in.
            new, terms = update.apply(*(old.get(name, old["g"]) for name in names))
            sums.append([term.sum(dtype=dtype) for term in terms])
            pairs = zip(names[1:], new, strict=False)
            kept = {n: where(ok, each, old[n]) for n, each in pairs if n in formula.writes}
            for name in formula.writes:
                block.write(name, columns[name], kept["x" if name == EXACT else name])
        return [torch.stack(parts).sum() for parts in zip(*sums, strict=True)]


def _layout(columns: Columns) -> list[Any]:
    return [(x.shape, x.dtype, x.device) for x in columns["x"]]


class _Block:
    """Some neighbours in a column, or a window into one large tensor."""

    def __init__(
        self, x: Sequence[Tensor], members: slice, window: Window, scratch: Scratch
    ) -> None:
        self._members, self._window, self._scratch = members, window, scratch
        # A GPU copies many tensors in one launch only if their strides agree.
        self._likes = [torch.empty_like(piece, device="meta") for piece in self._pieces(x)]
        self._sizes = [like.numel() for like in self._likes]
        self._views: dict[Any, tuple[Tensor, list[Tensor]]] = {}

    def read(self, name: str, column: Sequence[Tensor]) -> Tensor:
        flat, views = self._memory(name, column[0])
        torch._foreach_copy_(views, self._pieces(column))
        return flat

    def write(self, name: str, column: Sequence[Tensor], values: Value) -> None:
        # Other results may be the very memory that was read, so this has its own.
        flat, views = self._memory("out", column[0])
        flat[:] = values
        torch._foreach_copy_(self._pieces(column), views)

    def _pieces(self, column: Sequence[Tensor]) -> list[Tensor]:
        members = column[self._members]
        return [members[0][self._window]] if self._window else list(members)

    def _memory(self, name: str, like: Tensor) -> tuple[Tensor, list[Tensor]]:
        key, size = (name, like.dtype, like.device), sum(self._sizes)
        if key not in self._views:
            if key not in self._scratch or len(self._scratch[key]) < size:
                # Powers of two, so that the smaller ones which stay in use add up to no more.
                length = 2 ** (size - 1).bit_length()
                self._scratch[key] = torch.empty(length, dtype=like.dtype, device=like.device)
            flat = self._scratch[key][:size]
            parts = zip(flat.split(self._sizes), self._likes, strict=True)
            self._views[key] = flat, [part.as_strided(x.shape, x.stride()) for part, x in parts]
        return self._views[key]


def _cuts(tensors: Sequence[Tensor], most: int) -> Iterator[tuple[slice, Window]]:
    first = size = 0
    for k, tensor in enumerate(tensors):
        if size + tensor.numel() > most and k > first:
            yield slice(first, k), ()
            first, size = k, 0
        size += tensor.numel()
        if size > most:
            yield from ((slice(k, k + 1), window) for window in _windows(tensor.shape, most))
            first, size = k + 1, 0
    if first < len(tensors):
        yield slice(first, len(tensors)), ()


def _windows(shape: Sequence[int], most: int) -> Iterator[Window]:
    """Cut by index, not by address, so that tensors of one shape are cut alike in any layout."""
    if rows := most // math.prod(shape[1:]):
        return ((slice(start, start + rows),) for start in range(0, shape[0], rows))
    return ((row, *rest) for row in range(shape[0]) for rest in _windows(shape[1:], most))
