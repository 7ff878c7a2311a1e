"""Factors with many levels, whose effects are fitted without a column for each."""

from surestep.linear_model._absorbed.dropping import (
    informative_rows,
    separated_rows,
    without_exact_groups,
)
from surestep.linear_model._absorbed.fitting import at_vertex, moves_to_rows, solve_absorbed
from surestep.linear_model._absorbed.graph import (
    Connections,
    Freedom,
    absorbed_freedom,
    connections,
    straddling,
)
from surestep.linear_model._absorbed.within import Within

__all__ = [
    "Connections",
    "Freedom",
    "Within",
    "absorbed_freedom",
    "at_vertex",
    "connections",
    "informative_rows",
    "moves_to_rows",
    "separated_rows",
    "solve_absorbed",
    "straddling",
    "without_exact_groups",
]
