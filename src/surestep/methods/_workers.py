"""The oracles as methods see them: draws from each worker, and means over all of them."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from surestep._core import Array, Ranks, Value, check_count

Oracle = Callable[[Array, np.random.Generator], Any]


class NonFinite(Exception):
    """A draw was NaN or infinite, so the step is abandoned."""


class Workers:
    """This process's workers. Across a process group, a draw and its means cost one all-reduce.

    After `draw` and then `mean`, `loss`, `bound` and `squared_norm` are the means over workers of
    the draws' losses, lower bounds and squared norms. One that the oracles do not give is NaN.
    `draws` has each point and its local gradients, until the driver clears it.
    """

    def __init__(self, oracles: Sequence[Oracle], seed: int, process_group: Any = None) -> None:
        check_count("seed", seed, lowest=0)
        self.oracles, self._ranks = oracles, Ranks(process_group or None)
        self.first, self.count = self._ranks.span(len(oracles))
        own = range(self.first, self.first + len(oracles))
        self.generators = [np.random.default_rng([seed, i]) for i in own]
        self.loss = self.bound = self.squared_norm = math.nan
        self.below_bound = self._failed = False
        self.draws: list[tuple[Array, list[Array]]] = []

    def inner(self, a: Array, b: Array) -> Value:
        return float(np.vdot(a, b))

    def norm(self, a: Array) -> Value:
        return self.inner(a, a) ** 0.5

    def draw(self, x: Array) -> list[Array]:
        """Return each local worker's gradient."""
        gradients, losses, bounds, squares, finite = [], 0.0, 0.0, 0.0, True
        for i, oracle in enumerate(self.oracles):
            # Copies both ways, since an oracle may write to its argument or reuse its result.
            loss, gradient, bound = _unpacked(oracle(x.copy(), self.generators[i]), x)
            gradients.append(gradient)
            squares += self.inner(gradient, gradient)
            losses += math.nan if loss is None else loss
            bounds += math.nan if bound is None else bound
            finite = finite and math.isfinite(squares + (loss or 0.0) + (bound or 0.0))
        self.draws.append((x, gradients))
        n = self.count
        self.loss, self.bound, self.squared_norm = losses / n, bounds / n, squares / n
        # Other ranks are waiting in `mean`, so that is where all of them find out.
        self._failed = not finite
        return gradients if finite else [np.zeros_like(each) for each in gradients]

    def mean(self, *columns: Sequence[Value]) -> list[Value]:
        """Return each column's mean over workers. A column has an entry for each local worker."""
        n, failed = self.count, self._failed
        if n == 1 and not failed:
            return [column[0] for column in columns]
        means = [sum(column) / n for column in columns]
        if self._ranks.count > 1:
            figures = self._ranks.totals(self.loss, self.bound, self.squared_norm, failed, *means)
            self.loss, self.bound, self.squared_norm, failed, *means = figures
        if failed:
            raise NonFinite
        return means

    def share_of_all(self, local_sum: Array) -> Array:
        """Turn a sum over the local workers into the mean over all."""
        return self._ranks.total(local_sum) / self.count

    def agree(self, wish: bool) -> bool:
        """Tell whether any process has the wish."""
        return bool(self._ranks.total(wish))

    def require_same(self, what: str, value: object) -> None:
        """Refuse a value that differs between processes, which would make them hang or drift."""
        text = value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
        if len(set(self._ranks.gather(zlib.crc32(text)))) > 1:
            raise ValueError(f"Every rank must pass the same {what}.")


def _unpacked(answer: Any, x: Array) -> tuple[float | None, Array, float | None]:
    try:
        if not isinstance(answer, (tuple, list)) or len(answer) not in (2, 3):
            raise TypeError
        loss = None if answer[0] is None else _number(answer[0])
        bound = _number(answer[2]) if len(answer) == 3 else None
    except TypeError:
        raise TypeError(
            "The oracle must return (loss or None, gradient), with one number for the loss. For an "
            "operator, which returns just an array, call solve_vi."
        ) from None
    gradient = np.array(answer[1], float)
    if gradient.shape != x.shape:
        raise ValueError(f"A gradient or operator has shape {gradient.shape}, but x has {x.shape}.")
    return loss, gradient, bound


def _number(value: Any) -> float:
    return float(value.item() if isinstance(value, np.ndarray) and value.size == 1 else value)
