"""Linear models that reach their optimum with no tuning, as scikit-learn estimators."""

from surestep.linear_model.classifier import LinearClassifier
from surestep.linear_model.monitor import Progress
from surestep.linear_model.regressor import LinearRegressor

__all__ = ["LinearClassifier", "LinearRegressor", "Progress"]
