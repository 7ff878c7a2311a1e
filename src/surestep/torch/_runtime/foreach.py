"""Running an update on any device and in any layout, with PyTorch's own operations.

The formula runs on joined blocks, and `torch._foreach_copy_` puts the results back. Foreach
arithmetic would not do: it has no comparison, selection or signed sum, and on Apple's GPUs it is a
loop over the tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch

from surestep._core import Value
from surestep._rules.updates import Update, buffers_of
from surestep.torch._runtime.bucket import Bucket
from surestep.torch._runtime.fingerprints import fingerprints
from surestep.torch._runtime.joining import Block, blocks
from surestep.torch._runtime.precision import EXACT, reconciled, working_dtype
from surestep.torch._runtime.scalars import select
from surestep.torch._runtime.tracing import formula_of, with_coefficients


class ForeachBucket(Bucket):
    _on_host = True

    def run(self, update: Update, values: Any) -> Sequence[Value]:
        like, formula = self.columns["x"][0], formula_of(update)
        self._on_host = isinstance(values, list)
        ok, *coefficients = values if self._on_host else values.to(like.device, working_dtype(like))
        update, names = with_coefficients(update, coefficients), ("g", "x", *buffers_of(update))
        used, sums = formula.reads | formula.writes.keys(), []
        for block in blocks(self.columns["x"]):
            old = {name: self._read(name, block) for name in {"g", *used}}
            # What the formula neither reads nor changes needs only a stand-in.
            new, terms = update.apply(*(old.get(name, old["g"]) for name in names))
            sums.append([term.sum() for term in terms])
            for name, value in zip(names[1:], new, strict=False):
                if name in formula.writes:
                    self._write(name, block, select(ok, value, old[name]))
        return [sum(parts) for parts in zip(*sums, strict=True)]

    def fingerprints(self) -> list[int] | torch.Tensor:
        found = fingerprints(self.columns["x"])
        return found.tolist() if self._on_host else found

    def _read(self, name: str, block: Block) -> torch.Tensor:
        values = block.read(self.columns[name])
        if name == "x" and EXACT in self.columns:
            return reconciled(values, block.read(self.columns[EXACT]))
        return values.to(working_dtype(self.columns["x"][0]))

    def _write(self, name: str, block: Block, values: torch.Tensor) -> None:
        block.write(self.columns[name], values)
        if name == "x" and EXACT in self.columns:
            block.write(self.columns[EXACT], values)
