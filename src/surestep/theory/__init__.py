"""The theorems' parameters and bounds, and measures to check a run or its noise against them."""

from surestep.theory._gap import restricted_gap
from surestep.theory._polyak import polyak_bound
from surestep.theory._shifted import Prescription, accelerated, convex, strongly_convex
from surestep.theory._tails import tail_index

__all__ = [
    "Prescription",
    "accelerated",
    "convex",
    "polyak_bound",
    "restricted_gap",
    "strongly_convex",
    "tail_index",
]
