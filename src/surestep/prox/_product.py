"""A separate penalty or set for each block of coordinates."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from surestep._core import Array, Value, check_count
from surestep.prox._protocol import Prox, identity, is_separable, penalty_of


class Product:
    """Consecutive blocks along the last axis, each given as (size, prox or None).

    >>> from surestep.prox import Box, Simplex
    >>> Product([(2, Simplex()), (1, Box(0, 1))])(np.array([2.0, 2.0, 2.0]), step=1.0)
    array([0.5, 0.5, 1. ])
    """

    def __init__(self, blocks: Iterable[tuple[int, Prox | None]]) -> None:
        self.blocks = [(size, identity if prox is None else prox) for size, prox in blocks]
        for size, _ in self.blocks:
            check_count("Each block's size", size)
        self._ends = np.cumsum([size for size, _ in self.blocks])

    def __repr__(self) -> str:
        return f"Product({self.blocks})"

    @property
    def separable(self) -> bool:
        """Whether all blocks treat each coordinate alone."""
        return all(is_separable(prox) for _, prox in self.blocks)

    def __call__(self, x: Array, step: Value) -> Array:
        for_each = np.shape(step) == x.shape
        parts = [prox(x[at].copy(), step[at] if for_each else step) for prox, at in self._places(x)]
        return np.concatenate(parts, axis=-1)

    def value(self, x: Array) -> float:
        return sum(penalty_of(prox, x[at]) for prox, at in self._places(x))

    def _places(self, x: Array) -> Iterator[tuple[Prox, Any]]:
        if x.shape[-1:] != (self._ends[-1],):
            raise ValueError(f"The blocks cover {self._ends[-1]} coordinates; x has {x.shape}.")
        for (size, prox), end in zip(self.blocks, self._ends, strict=True):
            yield prox, np.s_[..., end - size : end]
