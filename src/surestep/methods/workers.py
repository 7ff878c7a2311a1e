"""The oracles as methods see them: draws from each worker, and means over all of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from surestep.prox.protocol import Array
from surestep.rules.arithmetic import Value

Oracle = Callable[[Array, np.random.Generator], Any]


class NonFinite(Exception):
    """A draw was NaN or infinite, so the step is abandoned."""


class Workers:
    """This process's workers. A subclass may spread them over processes.

    After `draw` and then `mean`, `loss`, `bound` and `squared_norm` are the means over workers of
    the draws' losses, lower bounds and squared norms. One that the oracles do not give is NaN.
    """

    def __init__(self, oracles: Sequence[Oracle], seed: int, first: int = 0) -> None:
        self.oracles, self.first, self.count = oracles, first, len(oracles)
        self.generators = [np.random.default_rng([seed, first + i]) for i in range(len(oracles))]
        self.loss = self.bound = self.squared_norm = math.nan
        self.below_bound = False

    def inner(self, a: Array, b: Array) -> Value:
        return float(a.dot(b) if a.ndim == 1 else np.vdot(a, b))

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
        n = self.count
        self.loss, self.bound, self.squared_norm = losses / n, bounds / n, squares / n
        return gradients if finite else self._abandon(gradients)

    def mean(self, *columns: Sequence[Value]) -> list[Value]:
        """Return each column's mean over workers. A column has an entry for each local worker."""
        if self.count == 1:
            return [column[0] for column in columns]
        return [sum(column) / self.count for column in columns]

    def agree(self, wish: bool) -> bool:
        """Tell whether any process has the wish."""
        return wish

    def require_same(self, what: str, value: object) -> None:
        """Refuse a value that differs between processes, which would make them hang or drift."""

    def _abandon(self, gradients: list[Array]) -> list[Array]:
        raise NonFinite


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
