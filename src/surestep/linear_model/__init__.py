"""Linear models that reach their optimum with no tuning, as scikit-learn estimators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from surestep._core import keep_old_modules
from surestep.linear_model._monitor import Progress

if TYPE_CHECKING:
    from surestep.linear_model._estimators.classifier import LinearClassifier
    from surestep.linear_model._estimators.cross_validated import (
        LinearClassifierCV,
        LinearRegressorCV,
    )
    from surestep.linear_model._estimators.regressor import LinearRegressor

__all__ = [
    "LinearClassifier",
    "LinearClassifierCV",
    "LinearRegressor",
    "LinearRegressorCV",
    "Progress",
]


def __getattr__(name: str) -> Any:
    """scikit-learn takes a second to import, and `surestep.fit` has no need of it."""
    if name in __all__:
        return getattr(import_module(f"{__name__}._estimators.cross_validated"), name)
    if name in ("Model", "PaperRun", "Seen", "Stream"):  # Older pickles name these.
        stream = import_module(f"{__name__}._solvers.stream")
        return getattr(stream, "Predictor" if name == "Model" else name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


keep_old_modules(__name__, "classifier fitting monitor paper regressor stream _solvers.monitor")
