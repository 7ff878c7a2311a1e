"""The theorems' parameters and bounds, and measures to check a run or its noise against them."""

from surestep.theory.gap import restricted_gap
from surestep.theory.polyak import polyak_bound
from surestep.theory.shifted import Prescription, accelerated, convex, strongly_convex
from surestep.theory.tails import tail_index

__all__ = [
    "Prescription",
    "accelerated",
    "convex",
    "polyak_bound",
    "restricted_gap",
    "strongly_convex",
    "tail_index",
]
