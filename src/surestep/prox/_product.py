"""A separate penalty or set for each block of coordinates."""

from collections.abc import Iterable, Iterator

import numpy as np

from surestep._core import Array, check_count
from surestep.prox._protocol import Prox, identity, penalty_of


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

    def __call__(self, x: Array, step: float) -> Array:
        return np.concatenate([prox(part.copy(), step) for prox, part in self._parts(x)], axis=-1)

    def value(self, x: Array) -> float:
        return sum(penalty_of(prox, part) for prox, part in self._parts(x))

    def _parts(self, x: Array) -> Iterator[tuple[Prox, Array]]:
        if x.shape[-1:] != (self._ends[-1],):
            raise ValueError(f"The blocks cover {self._ends[-1]} coordinates; x has {x.shape}.")
        for (size, prox), end in zip(self.blocks, self._ends, strict=True):
            yield prox, x[..., end - size : end]
