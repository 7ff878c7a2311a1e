"""Penalties and sets.

A prox is any function `prox(x, step)` that returns the minimizer over u of
step * penalty(u) + |u - x|^2 / 2. For a set that is the projection. The classes here also have
`value(x)`: the penalty, or for a set 0 inside and infinity outside.
"""

from surestep.prox.penalties import L1, L2, ElasticNet, GroupLasso, NuclearNorm
from surestep.prox.product import Product
from surestep.prox.sets import (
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
