"""Sums by key, such as by cluster, as a summary that merges in time linear in the chunks."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats
from surestep._passes import Chunks

Chunk = TypeVar("Chunk")
Sums = tuple[Array, Floats]
"""Keys in order, and a row for each."""


def grouped(keys: Array) -> tuple[Array, Any]:
    """The distinct keys, and the sparse matrix that adds up the rows of each."""
    distinct, codes = np.unique(keys, return_inverse=True)
    parts = np.ones(len(keys)), codes, np.arange(len(keys) + 1)
    return distinct, sparse.csc_matrix(parts, (len(distinct), len(keys)))


def tally(chunks: Chunks[Chunk], keyed: Callable[[Chunk], tuple[Array, Floats]]) -> Sums:
    """In one pass, add up the rows that `keyed` gives, by their keys."""
    pieces = chunks.summarize(lambda chunk: [_summed([keyed(chunk)])], _merged)
    return pieces[0] if len(pieces) == 1 else _summed(pieces)


def _summed(pieces: list[Sums]) -> Sums:
    keys, values = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    distinct, members = grouped(keys)
    return distinct, members @ values


def _merged(first: list[Sums], second: list[Sums]) -> list[Sums]:
    """Later pieces wait until they outweigh the first."""
    pieces = first + second
    return (
        [_summed(pieces)] if sum(len(keys) for keys, _ in pieces) > 3 * len(first[0][0]) else pieces
    )
