"""Stochastic optimization with no learning rate to tune, which outliers do not derail."""

from surestep import methods, prox
from surestep._oracle.minibatch import minibatch
from surestep._oracle.result import History, Result, Step
from surestep._oracle.solve import minimize, solve_vi

__version__ = "0.1.0"
__all__ = ["History", "Result", "Step", "methods", "minibatch", "minimize", "prox", "solve_vi"]
