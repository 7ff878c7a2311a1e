"""Stochastic optimization with no learning rate to tune, which outliers do not derail."""

__version__ = "0.1.0"
