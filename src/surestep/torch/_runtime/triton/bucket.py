"""Running an update as one Triton launch over all tensors' memory."""

from collections.abc import Sequence
from itertools import accumulate, chain, count
from typing import Any

import torch
import triton.language as tl

from surestep._core import Value
from surestep._rules.updates import Update, buffers_of
from surestep.torch._runtime.bucket import Bucket
from surestep.torch._runtime.fingerprints import Known, homes_of, integer_dtype
from surestep.torch._runtime.joining import Tensors
from surestep.torch._runtime.precision import working_dtype
from surestep.torch._runtime.state import COPIES, LAGS
from surestep.torch._runtime.tracing import MOST_TERMS, Formula, formula_of, statements
from surestep.torch._runtime.triton import kernels
from surestep.torch._runtime.triton.launching import define, launch, upload

# Each thread loads 16 bytes of an array once. Twice as many would take over 64 registers.
_BLOCK, _WARPS = 1024, 8
_TYPES = {
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}
_SLOTS = ("x", "a", "b", "c", "d")
_functions: dict[Any, Any] = {}


class TritonBucket(Bucket):
    """Tensors that are `addressable`."""

    def __init__(self, params: Tensors, columns: dict[str, Tensors], watched: bool) -> None:
        super().__init__(params, columns, watched)
        like = columns["x"][0]
        self._device, self._integer = like.device, integer_dtype(like)
        self._types = {"STORED": _TYPES[like.dtype], "KIND": _TYPES[working_dtype(like)]}
        self._blocks = _blocks(self._device, tuple(map(torch.Tensor.numel, columns["x"])))
        self._known: torch.Tensor | None = None

    def run(self, update: Update, values: Any) -> Sequence[Value]:
        formula, buffers = formula_of(update), buffers_of(update)
        names = self._slots(update)
        tables = {name: self._table(name) for name in dict.fromkeys(names)}
        columns = [tables[name] for name in names]
        shape = len(formula.terms) or 1, len(self._blocks[0])
        sums = torch.empty(shape, dtype=torch.float64, device=self._device)
        self._found = torch.zeros(len(self.params), dtype=self._integer, device=self._device)
        writes = sum(2**k for k, name in enumerate(("x", *buffers)) if name in formula.writes)
        self._launch(
            kernels.update,
            *columns,
            values.to(self._device, torch.float64),
            sums,
            self._found,
            formula=_function(formula, buffers),
            BUFFERS=len(buffers),
            WRITES=writes,
            TERMS=len(formula.terms),
            WATCHED=self.watched,
        )
        if "x" in formula.writes:
            torch.autograd.graph.increment_version(self.columns["x"])
        return sums.sum(1).unbind() if formula.terms else ()

    def exchange(self, known: Known) -> Value:
        if self._known is None:
            homes = homes_of(known, self.params, self._found)
            self._known = upload(self._device, tuple(map(torch.Tensor.data_ptr, homes)))
        changed = torch.empty(len(self.params), dtype=torch.float64, device=self._device)
        arguments = self._known, self._found, changed
        launch(kernels.exchange, self._device, len(self.params), *arguments, num_warps=1)
        return changed

    def restart(self, wanted: Value) -> None:
        wanted = wanted.to(self._device, torch.float64).contiguous()
        for name in (name for name in (*COPIES, *LAGS) if name in self.columns):
            columns = self._table("x"), self._table(name)
            self._launch(kernels.restart, *columns, wanted, COPY=name in COPIES)

    def _launch(self, kernel: Any, *arguments: Any, **options: Any) -> None:
        options |= self._types | {"BLOCK": _BLOCK, "num_warps": _WARPS}
        launch(kernel, self._device, len(self._blocks[0]), *self._blocks, *arguments, **options)

    def _table(self, name: str) -> torch.Tensor:
        return upload(self._device, self._addresses(name))


def _blocks(device: torch.device, sizes: tuple[int, ...]) -> Tensors:
    """Return each block's tensor, each tensor's first block, and the sizes."""
    starts = tuple(accumulate((-(-size // _BLOCK) for size in sizes), initial=0))
    firsts, programs = upload(device, starts), torch.arange(starts[-1], device=device)
    owners = torch.searchsorted(firsts[1 : len(starts)], programs, right=True, out_int32=True)
    return owners, firsts, upload(device, sizes)


def _function(formula: Formula, buffers: Sequence[str]) -> Any:
    """Return the formula as a function of g and the slots, which returns those and three terms."""
    if formula.tape not in _functions:
        names, tape = ("x", *buffers), formula.tape
        new = {slot: formula.writes.get(name) for slot, name in zip(_SLOTS, names, strict=False)}
        results = [slot if new.get(slot) is None else f"v{new[slot]}" for slot in _SLOTS]
        terms = [f"v{line}" for line in formula.terms] + ["0.0"] * (MOST_TERMS - len(formula.terms))
        # A bare literal would be rounded to single precision.
        numbers = (f"tl.full((), float('{number!r}'), KIND)" for number in tape.numbers)
        coefficients = (f"tl.load(coefficients + {k}).to(KIND)" for k in count())
        inputs = chain(["g"], _SLOTS[: len(names)], coefficients)
        body = statements(tape.lines, (*formula.writes.values(), *formula.terms), numbers, inputs)
        parameters = ["g", *_SLOTS, "coefficients", "KIND: tl.constexpr"]
        ending = f"return {', '.join(results + terms)}"
        _functions[tape] = define("formula", parameters, [*body, ending])
    return _functions[formula.tape]
