"""Running an update on the CPU, as one compiled loop over all tensors' memory."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from surestep._compiler import inline, inline_all, summing_kernel
from surestep._rules import updates
from surestep._rules.updates import Update, buffers_of, map_coefficients
from surestep.torch._runtime.gathered import Tensors, scramble
from surestep.torch._runtime.intrinsics import bits, narrowed, pointer, widened
from surestep.torch._runtime.precision import EXACT, is_half

# The type of a tensor's values in memory, and of the arithmetic.
DTYPES: dict[torch.dtype, Any] = {
    torch.bfloat16: (np.uint16, np.float32),
    torch.float32: (np.float32, np.float32),
    torch.float64: (np.float64, np.float64),
}
# Sums are in the tensors' precision within a block, and in double precision across blocks.
_BLOCK = 8192
# Threads share out segments. Their length is fixed, so the sums do not depend on the threads.
_SEGMENT = 2**18
_VALUES_PER_THREAD = 2**20

_MOST_BUFFERS = 3

inline(scramble)
inline_all(updates)


@functools.cache
def _loop(operands: int, watched: bool, half: bool) -> Callable[..., bool]:
    def loop(
        segments: Any, update: Update, stored: Any, zero: float, out: Any, prints: Any
    ) -> bool:
        """A segment is a start, a stop, and the addresses of g, x, exact x and three buffers."""
        written = 0
        for row in range(len(segments)):
            start, stop, at_g, at_x, at_exact, at_a, at_b, at_c = segments[row]
            for first in range(start, stop, _BLOCK):
                g, x = pointer(at_g, first, stored), pointer(at_x, first, stored)
                a, b = pointer(at_a, first, zero), pointer(at_b, first, zero)
                c, exact = pointer(at_c, first, zero), pointer(at_exact, first, zero)
                first_sum = second_sum = zero
                fingerprint = 0
                for i in range(min(_BLOCK, stop - first)):
                    shown = x[i]
                    kept = exact[i] if half else widened(shown)
                    value = kept if not half or narrowed(kept, stored) == shown else widened(shown)
                    old = value, a[i], b[i], c[i]
                    new, terms = update.apply(widened(g[i]), *old[:operands])
                    # The lengths are known when this compiles, so the padding and tests vanish.
                    written, new, terms = len(new), new + old, terms + (zero, zero)  # noqa: RUF005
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
                    first_sum += terms[0]
                    second_sum += terms[1]
                    if watched:
                        fingerprint += scramble(bits(widened(shown)))
                out[row, 0] += first_sum
                out[row, 1] += second_sum
                prints[row] += fingerprint
        return written > 0

    loop.__qualname__ = f"update_{operands}" + "_watched" * watched + "_half" * half
    return summing_kernel(loop)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


class FusedBucket:
    """CPU tensors of one type, whose gradients and state have the parameter's dense layout.

    If `watched`, each update also takes the parameters' fingerprints, while it has them at hand.
    """

    def __init__(self, params: Tensors, grads: Tensors, states: list[Any], watched: bool) -> None:
        self.params, self._grads, self._states = params, grads, states
        (self._stored, self._type), self._half = DTYPES[params[0].dtype], is_half(params[0])
        self._addresses = {"g": [g.data_ptr() for g in grads], "x": [p.data_ptr() for p in params]}
        sizes = np.array([p.numel() for p in params])
        self._threads = min(torch.get_num_threads(), int(sizes.sum()) // _VALUES_PER_THREAD)
        self._owners, self._spans = _segments(sizes.tobytes())
        self._watched = watched
        self._prints = np.zeros(len(self._owners), f"i{self._type().itemsize}")

    def run(self, update: Update, ok: bool = True) -> list[float]:
        """Return the update's two sums."""
        buffers = buffers_of(update)
        exact = EXACT if self._half else "g"
        for name in (exact, *buffers):
            if name not in self._addresses:
                self._addresses[name] = [state[name].data_ptr() for state in self._states]
        # An unused slot points at the gradient.
        columns = ("g", "x", exact, *buffers, *("g",) * (_MOST_BUFFERS - len(buffers)))
        addresses = np.array([self._addresses[name] for name in columns], np.int64)
        segments = np.ascontiguousarray(np.hstack([self._spans, addresses.T[self._owners]]))
        loop, out = _loop(1 + len(buffers), self._watched, self._half), np.zeros((len(segments), 2))
        self._prints.fill(0)
        constants = map_coefficients(self._type, update), self._stored(), self._type()
        if self._threads > 1:
            arrays = segments, out, self._prints
            parts = (np.array_split(array, 4 * self._threads) for array in arrays)
            pool = _pool(self._threads)
            wrote = max(pool.map(lambda rows, *to: loop(rows, *constants, *to), *parts))
        else:
            wrote = loop(segments, *constants, out, self._prints)
        if wrote:
            torch.autograd.graph.increment_version(self.params)
        return out.sum(axis=0).tolist()

    def fingerprints(self) -> list[int]:
        """Return those of the parameters as the last update left them."""
        totals = np.zeros(len(self.params), self._prints.dtype)
        np.add.at(totals, self._owners, self._prints)
        return totals.tolist()


@functools.lru_cache(maxsize=256)
def _segments(packed_sizes: bytes) -> tuple[Any, Any]:
    """Return each segment's tensor, and its start and stop there."""
    sizes = np.frombuffer(packed_sizes, np.int64)
    pieces = [
        (owner, start, min(start + _SEGMENT, size))
        for owner, size in enumerate(sizes)
        for start in range(0, size, _SEGMENT)
    ]
    table = np.array(pieces, np.int64).reshape(-1, 3)
    return table[:, 0], table[:, 1:]
