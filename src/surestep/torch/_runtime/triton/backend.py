"""A formula as one launch over all of a bucket's tensors, with a program for each segment."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from surestep.torch._runtime.addressing import Addressed, Columns
from surestep.torch._runtime.state import working_dtype
from surestep.torch._runtime.tracing import Formula, Shape, Symbol, formula_of
from surestep.torch._runtime.triton.launching import define, launch, statements, upload

# Each thread moves 16 bytes of an array at a time.
_BLOCK, _WARPS = 1024, 8


class TritonBackend(Addressed):
    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._segments = self.segments_of(upload(self.device, self.sizes))
        # The allocator mostly gives gradients addresses that they had a few steps ago.
        self._table = functools.lru_cache(maxsize=8)(functools.partial(upload, self.device))

    def run(self, shape: Shape, values: Any, columns: Columns) -> Sequence[Tensor]:
        self.launch(shape, values.to(self.device), sums := self.new_sums(shape, self.segment_count))
        return sums.sum(1).unbind()

    def new_sums(self, shape: Shape, segments: int) -> Tensor:
        """Each program has its own place: atomic sums of floats would differ between replicas."""
        terms = len(formula_of(shape, self.dtype).terms)
        return torch.zeros(terms, segments, dtype=torch.float64, device=self.device)

    def launch(self, shape: Shape, values: Tensor, sums: Tensor) -> None:
        arguments = self._segments, self._table(self.addresses), len(self.sizes), values, sums
        kernel = _kernel(shape, self.dtype, self.names)
        launch(kernel, self.device, self.segment_count, *arguments, sums.stride(0), warps=_WARPS)


@functools.cache
def _kernel(shape: Shape, stored: torch.dtype, names: tuple[str, ...]) -> Any:
    formula, dtype = formula_of(shape, stored), working_dtype(stored)
    used = [name for name in names if name in (*formula.reads, *formula.writes)]
    work = [
        *(
            f"at_{name} = tl.load(addresses + {names.index(name)} * tensors + tensor)"
            for name in used
        ),
        # Loads of 16 bytes need aligned addresses and no mask.
        f"aligned = (({' | '.join(f'at_{name}' for name in used)}) & 15) == 0",
        f"whole = tl.where(aligned, length // {_BLOCK} * {_BLOCK}, 0)",
        *_sweep(formula, used, "whole_"),
        *_sweep(formula, used, "rest_"),
    ]
    for k in range(len(formula.terms)):
        total = f"(tl.sum(whole_sum{k}) + tl.sum(rest_sum{k})).to(tl.float64)"
        work.append(f"tl.store(sums + {k} * stride + tl.program_id(0), {total})")
    body = [
        f"STORED: tl.constexpr = {str(stored).replace('torch', 'tl')}",
        f"FLOAT: tl.constexpr = {str(dtype).replace('torch', 'tl')}",
        f"BITS: tl.constexpr = tl.int{8 * dtype.itemsize}",
        "segment = segments + 3 * tl.program_id(0)",
        "tensor, start = tl.load(segment), tl.load(segment + 1)",
        "length = tl.load(segment + 2).to(tl.int32)",
        "if tl.load(values) != 0:",
        *(f"    {line}" for line in work),
    ]
    return define("update", ["segments", "addresses", "tensors", "values", "sums", "stride"], body)


def _sweep(formula: Formula, used: list[str], p: str) -> Iterator[str]:
    """Yield the loop over a segment's whole blocks, or over its rest. `p` starts its names."""
    whole = p == "whole_"
    mask = "None" if whole else f"{p}within < length"

    def leaf(symbol: Symbol) -> str:
        if symbol.operation == "number":
            # A bare literal would be rounded to single precision.
            number = symbol.source if symbol.kind == "bits" else f"float('{symbol.source!r}')"
            return f"tl.full((), {number}, {symbol.kind.upper()})"
        if isinstance(symbol.source, int):
            return f"tl.load(values + {symbol.source}).to(FLOAT)"
        return f"tl.load({p}{symbol.source} + {p}within, {mask}).to(FLOAT)"

    for name in used:
        element = "STORED" if name in ("g", "x") else "FLOAT"
        pointer = f"at_{name}.to(tl.pointer_type({element})) + start"
        yield f"{p}{name} = " + (f"tl.multiple_of({pointer}, 16)" if whole else pointer)
    lines, found = statements(formula.symbols, leaf, p)
    for name, symbol in formula.writes.items():
        lines.append(f"tl.store({p}{name} + {p}within, {found[symbol]}, {mask})")
    for k, term in enumerate(formula.terms):
        yield f"{p}sum{k} = tl.full(({_BLOCK},), 0, FLOAT)"
        lines.append(
            f"{p}sum{k} += " + (found[term] if whole else f"tl.where({mask}, {found[term]}, 0)")
        )
    yield f"for {p}first in range({'0, whole' if whole else 'whole, length'}, {_BLOCK}):"
    yield f"    {p}within = {p}first + tl.arange(0, {_BLOCK})"
    yield from (f"    {line}" for line in lines)
