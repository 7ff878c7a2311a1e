"""Blocks of terms, their products, and the matrix of them side by side."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Matrix


class Block(NamedTuple):
    """A few entries for each row of the table, which is the last axis."""

    width: int
    values: Array
    places: Array | None = None
    """The term that each entry belongs to. None if there is an entry for each term in turn."""

    @property
    def terms(self) -> Array:
        return np.arange(self.width)[:, None] if self.places is None else self.places

    def reduced(self) -> "Block":
        """Leave out the first term."""
        if self.places is None or self.width == 1:
            return Block(self.width - 1, self.values[1:])
        return Block(self.width - 1, self.values * (self.places > 0), (self.places - 1).clip(0))

    def dense(self, out: Floats) -> Floats:
        """Write a row for each term into zeros."""
        if self.places is None:
            out[:] = self.values
        else:
            np.put_along_axis(out, self.places, self.values, axis=0)
        return out


def multiplied(first: Block, second: Block) -> Block:
    """Every term of the one times every term of the other. The first varies fastest."""
    shape = len(first.values) * len(second.values), first.values.shape[1]
    with np.errstate(over="ignore"):
        values = (first.values * second.values[:, None]).reshape(shape)
    if not shape[0] or (first.places is None and second.places is None):
        return Block(first.width * second.width, values)
    places = first.terms + first.width * second.terms[:, None]
    return Block(first.width * second.width, values, places.reshape(shape))


def assembled(blocks: Iterable[Block], shape: tuple[int, int], is_dense: bool) -> Matrix:
    (length, width), start = shape, 0
    if is_dense:
        terms = np.zeros((width, length))
        for block in blocks:
            block.dense(terms[start : start + block.width])
            start += block.width
        return terms.T
    values, places = [], []
    for block in blocks:
        values.append(block.values)
        places.append(np.broadcast_to(block.terms + start, block.values.shape))
        start += block.width
    data, indices = np.concatenate(values, dtype=float), np.concatenate(places, dtype=np.int32)
    starts = np.arange(length + 1) * len(data)
    matrix = sparse.csr_matrix((data.ravel("F"), indices.ravel("F"), starts), shape)
    matrix.eliminate_zeros()
    return matrix
