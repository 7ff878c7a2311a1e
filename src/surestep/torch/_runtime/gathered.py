"""Running an update on any device, with a few operations on many tensors joined into one."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import pad

from surestep._core import Value
from surestep._rules.updates import MeasureGradient, Update, buffers_of, map_coefficients
from surestep.torch._runtime.precision import EXACT, is_half, reconciled, working_dtype

Tensors = list[torch.Tensor]
# Tensors are joined up to this many values, which bounds the temporary memory.
_CHUNK = 2**24


def scramble(bits: Value) -> Value:
    """Return a value's term in its tensor's fingerprint, a sum that wraps around, from its bits."""
    # In a plain sum, an even number of changed signs would overflow to no change.
    return bits ^ (bits >> 23)


def fingerprints(tensors: Tensors) -> Sequence[torch.Tensor]:
    """Return each tensor's fingerprint, as the compiled loops take it."""
    values = _joined(tensors, working_dtype(tensors[0]))
    integer = torch.int32 if values.dtype is torch.float32 else torch.int64
    # One running sum serves all the tensors.
    sums = pad(scramble(values.view(integer)), (1, 0)).cumsum(0, dtype=integer)
    ends = accumulate((tensor.numel() for tensor in tensors), initial=0)
    return torch.stack([sums[end] for end in ends]).diff().unbind()


def _joined(tensors: Tensors, dtype: torch.dtype) -> torch.Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors]).to(dtype)


class GatheredBucket:
    """Tensors of one type and device, in any layout."""

    def __init__(self, params: Tensors, grads: Tensors, states: list[Any]) -> None:
        self.params, self._grads, self._states = params, grads, states
        self._device, self._dtype = params[0].device, working_dtype(params[0])

    def run(self, update: Update, ok: Value = True) -> list[Value]:
        """Return the update's sums. Unless `ok`, the gradient counts as zero."""
        buffers = buffers_of(update)
        update, sums = map_coefficients(self._here, update), []
        for chunk in self._chunks():
            params, half = self.params[chunk], is_half(self.params[0])
            columns = [self._column(EXACT, chunk) if half else params]
            columns += [self._column(name, chunk) for name in buffers]
            g = _joined(self._grads[chunk], self._dtype)
            if isinstance(ok, torch.Tensor):
                # Zero times infinity is NaN, so select.
                g = torch.where(ok.to(self._device), g, 0.0)
            reads_only_g = isinstance(update, MeasureGradient)
            old = [g] if reads_only_g else [_joined(tensors, self._dtype) for tensors in columns]
            if half and not reads_only_g:
                old[0] = reconciled(_joined(params, params[0].dtype), old[0])
            new, terms = update.apply(g, *old)
            sums.append([term.sum() for term in terms])
            for tensors, before, after in zip(columns, old, new, strict=False):
                if after is not before:
                    parts = after.split([tensor.numel() for tensor in tensors])
                    shaped = [part.view(t.shape) for part, t in zip(parts, tensors, strict=True)]
                    torch._foreach_copy_(tensors, shaped)
            if half and new and new[0] is not old[0]:
                torch._foreach_copy_(params, columns[0])
        return [sum(parts) for parts in zip(*sums, strict=True)]

    def fingerprints(self) -> list[Value]:
        return [each for chunk in self._chunks() for each in fingerprints(self.params[chunk])]

    def _column(self, name: str, chunk: slice) -> Tensors:
        return [state[name] for state in self._states[chunk]]

    def _here(self, value: Value) -> Value:
        return value.to(self._device, self._dtype) if isinstance(value, torch.Tensor) else value

    def _chunks(self) -> Iterator[slice]:
        first = size = 0
        for last, param in enumerate(self.params, 1):
            size += param.numel()
            if size >= _CHUNK or last == len(self.params):
                yield slice(first, last)
                first, size = last, 0
