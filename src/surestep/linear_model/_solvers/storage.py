"""What a model loses on its way out of the solver: into a type, and onto uncentred columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from surestep.linear_model._monitor import Candidate
from surestep.linear_model._plan import Predictor
from surestep.linear_model._problem.coordinates import Frame

# Rounding that can move the objective by no more than this share is not looked into.
_NEGLIGIBLE = 1e-12
# A type may cost this share of the tolerance. The solver can make room for that much.
_AFFORDABLE = 0.5


class Stored(NamedTuple):
    """A model, the type to keep it in, its objective there, and how much rounding has cost."""

    model: Predictor
    dtype: np.dtype[Any]
    objective: float
    lost: float


class Storage(NamedTuple):
    """The types that a model may have, narrowest first, and the user's matrix."""

    dtypes: Sequence[np.dtype[Any]]
    matrix: Any

    def store(self, frame: Frame, best: Candidate, tolerance: float) -> Stored:
        """Return the model in the first type that can hold it, or else in the last."""
        loss, null = frame.problem.loss, frame.problem.null
        for dtype in self.dtypes:
            stored = self._store_as(dtype, frame, best)
            if stored.lost <= _AFFORDABLE * tolerance + null.noise:
                break
        return stored._replace(lost=0.0) if null.is_exact(loss, stored.objective) else stored

    def _store_as(self, dtype: np.dtype[Any], frame: Frame, best: Candidate) -> Stored:
        problem, model = frame.problem, frame.to_predictor(best.point)
        with np.errstate(all="ignore"):  # The estimator refuses a model that overflows.
            error = float(np.finfo(dtype).eps) * frame.term_sizes(model).sum()
            error += float(np.finfo(dtype).eps) * np.abs(model.intercept).sum()
            negligible = _NEGLIGIBLE * best.objective
            if problem.ranks.first(error) * problem.null.squared_slope**0.5 <= negligible:
                return Stored(model, dtype, best.objective, 0.0)
            intercept = np.asarray(model.intercept, dtype).astype(float)[()]
            rounded = Predictor(model.coefficients.astype(dtype), intercept)
            point = frame.to_point(rounded)
            predictions = rounded.predict(self.matrix).ravel() + (problem.baseline - frame.level)
            objective = problem.evaluate(point, predictions).objective
        if not np.isfinite(objective):
            return Stored(model, dtype, objective, 0.0)
        # The sums' rounding may by chance hide the coefficients', so that is measured alone too.
        exact = problem.evaluate(point, frame.predict_exactly(rounded) + problem.baseline)
        lost = max(abs(objective - best.objective), exact.objective - best.objective)
        return Stored(model, dtype, objective, lost if lost > negligible else 0.0)
