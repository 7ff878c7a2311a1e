"""Linear models that reach their optimum with no tuning, as scikit-learn estimators."""

from surestep._core import keep_old_modules
from surestep.linear_model._estimators.classifier import LinearClassifier
from surestep.linear_model._estimators.cross_validated import LinearClassifierCV, LinearRegressorCV
from surestep.linear_model._estimators.regressor import LinearRegressor
from surestep.linear_model._solvers.monitor import Progress

__all__ = [
    "LinearClassifier",
    "LinearClassifierCV",
    "LinearRegressor",
    "LinearRegressorCV",
    "Progress",
]

keep_old_modules(__name__, "classifier monitor regressor")
