"""A fitted model: its coefficients, and all it takes to encode new rows as the old ones were."""

from dataclasses import dataclass

import numpy as np

from surestep.linear_model import LinearClassifier, LinearRegressor
from surestep.tables.choices import Loss
from surestep.tables.features import Feature, Indices
from surestep.tables.table import Floats


@dataclass(frozen=True, eq=False)
class Model:
    target: str | None
    loss: Loss
    quantiles: list[float] | None
    classes: list[str] | None
    missing: list[str]
    """The user's own markers of a missing value."""
    features: list[Feature]
    intercepts: Floats
    coefficients: Floats
    """A row for each of `fits`, and a column for each of `terms`."""
    decimal_comma: bool = False
    """Whether the file that was fitted had decimal commas."""

    @property
    def terms(self) -> list[str]:
        return [term for feature in self.features for term in feature.terms]

    @property
    def columns(self) -> list[str]:
        return [feature.name for feature in self.features if not isinstance(feature, Indices)]

    @property
    def fits(self) -> list[str]:
        """A name for each row of coefficients. Two classes need one row, for the second class."""
        if self.classes:
            return self.classes[1:] if len(self.classes) == 2 else self.classes
        if self.quantiles:
            return [f"quantile {quantile}" for quantile in self.quantiles]
        return [self.target or "label"]

    def estimator(self) -> LinearRegressor | LinearClassifier:
        """An estimator that predicts a column for each fit, or a position in `classes`."""
        estimator: LinearRegressor | LinearClassifier
        if self.classes:
            estimator = LinearClassifier(loss=self.loss.value)
            estimator.classes_ = np.arange(len(self.classes))
        else:
            estimator = LinearRegressor(loss=self.loss.value, quantile=self.quantiles or 0.5)
        estimator.coef_, estimator.intercept_ = self.coefficients, self.intercepts
        estimator.n_features_in_ = self.coefficients.shape[1]
        return estimator
