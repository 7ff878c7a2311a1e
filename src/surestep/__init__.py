"""Stochastic optimization with no learning rate to tune, which outliers do not derail."""

from typing import TYPE_CHECKING, Any

from surestep import methods, prox
from surestep._core import keep_old_modules
from surestep._oracle.minibatch import minibatch
from surestep._oracle.result import History, Result, Step
from surestep._oracle.solve import minimize, solve_vi

if TYPE_CHECKING:
    from surestep._model.api import compare, fit, load
    from surestep._model.model import Model

__version__ = "0.2.0"
__all__ = [
    "History",
    "Model",
    "Result",
    "Step",
    "compare",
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
    from surestep._model import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _unpickled(*state: Any) -> Any:
    """What the pickles of version 0.1 call."""
    model = object.__new__(__getattr__("Model"))
    model.__setstate__(state)
    return model


keep_old_modules(__name__, "_statistics.model", _unpickled)
