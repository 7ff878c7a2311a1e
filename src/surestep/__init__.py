"""Stochastic optimization with no learning rate to tune, which outliers do not derail."""

from typing import TYPE_CHECKING, Any

from surestep import methods, prox
from surestep._oracle.minibatch import minibatch
from surestep._oracle.result import History, Result, Step
from surestep._oracle.solve import minimize, solve_vi

if TYPE_CHECKING:
    from surestep._statistics.api import fit, load
    from surestep._statistics.model import Model

__version__ = "0.1.0"
__all__ = [
    "History",
    "Model",
    "Result",
    "Step",
    "fit",
    "load",
    "methods",
    "minibatch",
    "minimize",
    "prox",
    "solve_vi",
]


def __getattr__(name: str) -> Any:
    """Tables need libraries that take seconds to import, so they wait until they are used."""
    if name not in __all__:
        raise AttributeError(f"module 'surestep' has no attribute {name!r}")
    from surestep._statistics import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
