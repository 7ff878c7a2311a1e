"""Running a pass on any device, with a few operations on many tensors joined into one."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import pad

from surestep.rules.arithmetic import Value
from surestep.torch.kernels.passes import BUFFER_SLOTS, EFFECTS, Pass, scramble

# Tensors are joined up to this many values, which bounds the temporary memory.
_CHUNK = 2**24


def working_dtype(param: torch.Tensor) -> torch.dtype:
    """Return the type of a parameter's state and arithmetic: at least single precision."""
    return torch.promote_types(param.dtype, torch.float32)


def fingerprints(tensors: list[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Return each tensor's fingerprint, as the compiled loops take it."""
    values = _joined(tensors, working_dtype(tensors[0]))
    integer = torch.int32 if values.dtype is torch.float32 else torch.int64
    # One running sum serves all the tensors.
    sums = pad(scramble(values.view(integer)), (1, 0)).cumsum(0, dtype=integer)
    ends = accumulate((tensor.numel() for tensor in tensors), initial=0)
    return torch.stack([sums[end] for end in ends]).diff().unbind()


def _joined(tensors: list[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors]).to(dtype)


class GatheredBucket:
    """Tensors of one type and device, in any layout."""

    def __init__(
        self, params: list[torch.Tensor], grads: list[torch.Tensor], states: list[dict[str, Any]]
    ) -> None:
        self.params, self._grads, self._states = params, grads, states
        self._device, self._dtype = params[0].device, working_dtype(params[0])

    def run(self, work: Pass, coefficients: Sequence[Value], ok: Value = True) -> list[Value]:
        """Return the pass's two sums. Unless `ok`, the gradient counts as zero."""
        effects = EFFECTS[work]
        coefficients = tuple(map(self._here, coefficients))
        sums: list[Value] = [0.0, 0.0]
        for chunk in self._chunks():
            columns = [self.params[chunk]]
            columns += [[state[name] for state in self._states[chunk]] for name in effects.buffers]
            g = _joined(self._grads[chunk], self._dtype)
            if isinstance(ok, torch.Tensor):
                # Zero times infinity is NaN, so select.
                g = torch.where(ok.to(self._device), g, 0.0)
            # A pass with no buffer that only sums reads only the gradient.
            reads = effects.writes or effects.buffers
            old = [_joined(tensors, self._dtype) for tensors in columns] if reads else [g]
            x, a, b, c = old + [g] * (1 + BUFFER_SLOTS - len(old))
            *new, first, second = work(g, x, a, b, c, coefficients)
            if effects.sums:
                sums = [sums[0] + first.sum(), sums[1] + second.sum()]
            for tensors, before, after in zip(columns, old, new, strict=False):
                if effects.writes and after is not before:
                    parts = after.split([tensor.numel() for tensor in tensors])
                    shaped = [part.view(t.shape) for part, t in zip(parts, tensors, strict=True)]
                    torch._foreach_copy_(tensors, shaped)
        return sums

    def fingerprints(self) -> list[Value]:
        return [each for chunk in self._chunks() for each in fingerprints(self.params[chunk])]

    def _here(self, value: Value) -> Value:
        return value.to(self._device, self._dtype) if isinstance(value, torch.Tensor) else value

    def _chunks(self) -> Iterator[slice]:
        first = size = 0
        for last, param in enumerate(self.params, 1):
            size += param.numel()
            if size >= _CHUNK or last == len(self.params):
                yield slice(first, last)
                first, size = last, 0
