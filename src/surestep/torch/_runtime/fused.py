"""Running an update on the CPU, as one compiled loop over all tensors' memory."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from surestep._compiler import inline, inline_all, summing_kernel
from surestep._rules import updates
from surestep._rules.updates import Update, buffers_of
from surestep.torch._runtime.bucket import Bucket
from surestep.torch._runtime.fingerprints import Known, scramble
from surestep.torch._runtime.intrinsics import bits, narrowed, pointer, prefetch, widened
from surestep.torch._runtime.joining import Tensors
from surestep.torch._runtime.precision import is_half
from surestep.torch._runtime.tracing import MOST_TERMS, formula_of, with_coefficients

# The type of a tensor's values in memory, and of the arithmetic.
DTYPES: dict[torch.dtype, Any] = {
    torch.bfloat16: (np.uint16, np.float32),
    torch.float32: (np.float32, np.float32),
    torch.float64: (np.float64, np.float64),
}
# Sums are in the tensors' precision within a block, and in double precision across blocks.
_BLOCK = 128
# A core waits for memory most of the time, so it asks for each cache line this many values early.
_AHEAD, _LINE = 2048, 16
# Threads share out segments. Their length is fixed, so the sums do not depend on the threads.
_SEGMENT = 2**18
_VALUES_PER_THREAD = 2**20

inline(scramble)
inline_all(updates)


@functools.cache
def _loop(operands: int, watched: bool, half: bool) -> Callable[..., None]:
    first_read, after_read = int(not half), 2 + operands

    def loop(
        segments: Any, update: Update, stored: Any, zero: float, out: Any, prints: Any
    ) -> None:
        """A segment is a start, a stop, and the addresses of g, x, exact x and four buffers."""
        for row in range(len(segments)):
            start, stop, at_g, at_x, at_exact, at_a, at_b, at_c, at_d = segments[row]
            for first in range(start, stop, _BLOCK):
                g, x = pointer(at_g, first, stored), pointer(at_x, first, stored)
                a, b = pointer(at_a, first, zero), pointer(at_b, first, zero)
                c, d = pointer(at_c, first, zero), pointer(at_d, first, zero)
                exact = pointer(at_exact, first, zero)
                for ahead in range(_AHEAD, _AHEAD + _BLOCK, _LINE):
                    prefetch((exact, g, x, a, b, c, d)[first_read:after_read], ahead)
                first_sum = second_sum = third_sum = zero
                fingerprint = 0
                for i in range(min(_BLOCK, stop - first)):
                    shown = x[i]
                    kept = exact[i] if half else widened(shown)
                    value = kept if not half or narrowed(kept, stored) == shown else widened(shown)
                    old = value, a[i], b[i], c[i], d[i]
                    new, terms = update.apply(widened(g[i]), *old[:operands])
                    # The lengths are known when this compiles, so the padding and tests vanish.
                    written, new = len(new), new + old
                    terms = terms + (zero, zero, zero)  # noqa: RUF005
                    if written > 0:
                        x[i] = shown = narrowed(new[0], stored)
                        if half:
                            exact[i] = new[0]
                    if written > 1:
                        a[i] = new[1]
                    if written > 2:
                        b[i] = new[2]
                    if written > 3:
                        c[i] = new[3]
                    if written > 4:
                        d[i] = new[4]
                    first_sum += terms[0]
                    second_sum += terms[1]
                    third_sum += terms[2]
                    if watched:
                        fingerprint += scramble(bits(widened(shown)))
                out[row, 0] += first_sum
                out[row, 1] += second_sum
                out[row, 2] += third_sum
                prints[row] += fingerprint

    loop.__qualname__ = f"update_{operands}" + "_watched" * watched + "_half" * half
    return summing_kernel(loop)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


class FusedBucket(Bucket):
    """CPU tensors that are `addressable`."""

    def __init__(self, params: Tensors, columns: dict[str, Tensors], watched: bool) -> None:
        super().__init__(params, columns, watched)
        (self._stored, self._type), self._half = DTYPES[params[0].dtype], is_half(params[0])
        self._sizes = tuple(map(torch.Tensor.numel, columns["x"]))
        self._threads = min(torch.get_num_threads(), sum(self._sizes) // _VALUES_PER_THREAD)

    def run(self, update: Update, values: Any) -> Sequence[float]:
        ok, *coefficients = values if isinstance(values, list) else values.tolist()
        if not ok:
            return ()
        formula, names = formula_of(update), self._slots(update)
        segments = _table(self._sizes, tuple(map(self._addresses, names)))
        loop = _loop(1 + len(buffers_of(update)), self.watched, self._half)
        out = np.zeros((len(segments), MOST_TERMS))
        self._prints = np.zeros(len(segments), f"i{self._type().itemsize}")
        update = with_coefficients(update, map(self._type, coefficients))
        constants = update, self._stored(), self._type()
        if self._threads > 1:
            arrays = segments, out, self._prints
            parts = (np.array_split(array, 4 * self._threads) for array in arrays)
            pool = _pool(self._threads)
            list(pool.map(lambda rows, *to: loop(rows, *constants, *to), *parts))
        else:
            loop(segments, *constants, out, self._prints)
        if "x" in formula.writes:
            torch.autograd.graph.increment_version(self.columns["x"])
        return out.sum(axis=0).tolist()

    def fingerprints(self) -> list[int]:
        totals = np.zeros(len(self.params), self._prints.dtype)
        np.add.at(totals, _segments(self._sizes)[0], self._prints)
        return totals.tolist()

    def remember(self, known: Known) -> None:
        known.update(zip(self.params, self.fingerprints(), strict=True))


@functools.lru_cache(maxsize=32)
def _table(sizes: tuple[int, ...], columns: tuple[tuple[int, ...], ...]) -> Any:
    """Return the loop's segments. The allocator often gives gradients their last addresses."""
    owners, spans = _segments(sizes)
    return np.ascontiguousarray(np.hstack([spans, np.array(columns, np.int64).T[owners]]))


@functools.lru_cache(maxsize=256)
def _segments(sizes: tuple[int, ...]) -> tuple[Any, Any]:
    """Return each segment's tensor, and its start and stop there."""
    pieces = [
        (owner, start, min(start + _SEGMENT, size))
        for owner, size in enumerate(sizes)
        for start in range(0, size, _SEGMENT)
    ]
    table = np.array(pieces, np.int64).reshape(-1, 3)
    return table[:, 0], table[:, 1:]
