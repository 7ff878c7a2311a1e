"""Plots of many seeded runs."""

from surestep.plotting._seeds import plot_seeds

__all__ = ["plot_seeds"]
