"""Penalties and sets.

A prox is any function `prox(x, step)` that returns the minimizer over u of
step * penalty(u) + |u - x|^2 / 2. For a set that is the projection. The classes here also have
`value(x)`: the penalty, or for a set 0 inside and infinity outside.
"""

from surestep._core import keep_old_modules
from surestep.prox._penalties import L1, L2, ElasticNet, GroupLasso, NuclearNorm
from surestep.prox._product import Product
from surestep.prox._protocol import identity as _identity
from surestep.prox._sets import (
    Box,
    Consensus,
    Halfspace,
    Hyperplane,
    L1Ball,
    L2Ball,
    NonNegative,
    Simplex,
)

__all__ = [
    "L1",
    "L2",
    "Box",
    "Consensus",
    "ElasticNet",
    "GroupLasso",
    "Halfspace",
    "Hyperplane",
    "L1Ball",
    "L2Ball",
    "NonNegative",
    "NuclearNorm",
    "Product",
    "Simplex",
]

keep_old_modules(__name__, "penalties product protocol sets", _identity)
