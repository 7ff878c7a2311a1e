"""A step's scalar arithmetic, hundreds of tiny operations, as one kernel."""

import functools
from array import array
from collections.abc import Sequence
from itertools import count
from typing import Any

import torch

from surestep._core import Value
from surestep.torch._runtime.scalars import TensorScalars
from surestep.torch._runtime.tracing import Line, Symbol, Tape, statements
from surestep.torch._runtime.triton.launching import define, launch, upload


class TracedScalars(TensorScalars):
    """Symbols, which are computed when they are packed.

    Each step traces anew, so options may change freely. Its numbers are data to the kernel, which
    is compiled again only if the operations differ.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._tape = Tape()

    def of(self, value: Value) -> Value:
        if isinstance(value, Symbol):
            return value
        if isinstance(value, torch.Tensor):
            return self._tape.input(self.home(value))
        return Symbol(self._tape, self._tape.line_of(value))

    def concrete(self, *values: Value) -> Sequence[Value]:
        return self.pack(values).unbind()

    def pack(self, values: Sequence[Value]) -> Any:
        if not any(isinstance(value, Symbol | torch.Tensor) for value in values):
            return self._upload(values)
        tape, out = self._tape, torch.empty(len(values), dtype=self.dtype, device=self.device)
        results = tuple(map(tape.line_of, values))
        # The tape keeps its inputs, so that their addresses stay good.
        tape.inputs = [self.home(each) for each in tape.inputs]
        addresses = upload(self.device, tuple(each.data_ptr() for each in tape.inputs))
        kernel = _kernel(tuple(tape.lines), results)
        launch(kernel, self.device, 1, self._upload(tape.numbers), addresses, out, num_warps=1)
        return out

    def _upload(self, numbers: Sequence[float]) -> torch.Tensor:
        bits = array("q", array("d", numbers).tobytes())
        return upload(self.device, tuple(bits)).view(torch.float64)[: len(numbers)]


@functools.cache
def _kernel(lines: tuple[Line, ...], results: tuple[int, ...]) -> Any:
    numbers = (f"tl.load(numbers + {k})" for k in count())
    inputs = (f"tl.load(tl.load(addresses + {k}).to(tl.pointer_type(KIND)))" for k in count())
    body = [
        "KIND: tl.constexpr = tl.float64",
        *statements(lines, results, numbers, inputs),
        *(f"tl.store(out + {k}, v{line})" for k, line in enumerate(results)),
    ]
    parameters = ["numbers", "addresses", "out"]
    return define("plan", parameters, body, do_not_specialize=parameters)
