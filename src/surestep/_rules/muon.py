"""Orthogonalized directions, from Jordan et al., "Muon: An optimizer for hidden layers in neural
networks". They run on any array that has `@`.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import TINY, where
from surestep._rules.averaging import blend
from surestep._rules.updates import Outcome

DIRECTIONS = ("adam", "muon")
# Jordan's Newton-Schulz polynomial, which takes singular values to about 1 in five rounds.
_ROUNDS, (_LINEAR, _CUBIC, _QUINTIC) = 5, (3.4445, -4.7750, 2.0315)
# The newest gradient's share in the mean that is orthogonalized.
_NEWEST = 0.4
# A direction's root mean square, where Adam's is 1.
_SIZE = 0.6
# Hidden matrices are not this many times longer than wide, as vocabularies and adapters are.
_LONGEST = 16
# These words count at the end of a module's name: `lm_head`, but not `multi_head_attention`.
_EDGE_WORDS = "positions?|classifier|head|wte|wpe|logits|score"
_EDGE_NAME = re.compile(rf"embed|(?<![a-z])(emb|({_EDGE_WORDS})[\d_]*\b)", re.IGNORECASE)


def is_hidden(name: str, rows: int, columns: int) -> bool:
    """Tell whether a matrix's name and shape are not those of an embedding or a head."""
    return max(rows, columns) <= _LONGEST * min(rows, columns) and not _EDGE_NAME.search(name)


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    """Return a tensor's shape as a matrix, with one row for each output."""
    return shape[0], math.prod(shape[1:])


class Gather(NamedTuple):
    """Updates the mean of the clipped gradients, which takes the place of Adam's mean square."""

    scale: Value

    def apply(self, g: Value, y: Value, lag: Value, square: Value, edited: Value) -> Outcome:
        return (y, where(edited, 0.0, lag), blend(square, self.scale * g, _NEWEST)), ()


def direction(mean: Value) -> Value:
    """Return the direction for a matrix, from its mean gradient."""
    tall = mean.shape[0] > mean.shape[1]
    x = mean.T if tall else mean
    x = x / ((x * x).sum() + TINY) ** 0.5
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = _LINEAR * x + (_CUBIC * gram + _QUINTIC * (gram @ gram)) @ x
    return _SIZE * max(x.shape) ** 0.5 * (x.T if tall else x)
