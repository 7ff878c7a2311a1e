"""What a model loses on its way out of the solver: into a type, and onto uncentred columns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Array
from surestep.linear_model._problem.coordinates import Frame, Predictor
from surestep.linear_model._problem.null_model import precision
from surestep.linear_model._problem.objective import Candidate

# Even an exact fit's predictions may be off by this many rounding errors, or by this share.
_ULPS, _LEAST_LEEWAY = 100, 1e-8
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
    """The types that a model may have, narrowest first, and how the user's predictions round."""

    dtypes: Sequence[np.dtype[Any]]
    predict: Callable[[Predictor], Array]

    def store(self, frame: Frame, best: Candidate, tolerance: float) -> Stored:
        """Return the model in the first type that can hold it, or else in the last."""
        for dtype in self.dtypes:
            stored = self._store_as(dtype, frame, best)
            if stored.lost <= _AFFORDABLE * tolerance:
                break
        return stored

    def _store_as(self, dtype: np.dtype[Any], frame: Frame, best: Candidate) -> Stored:
        problem, model = frame.problem, frame.to_predictor(best.point)
        with np.errstate(all="ignore"):  # The estimator refuses a model that overflows.
            rounded = Predictor(
                model.coefficients.astype(dtype), float(dtype.type(model.intercept))
            )
            predictions = self.predict(rounded).astype(float) - frame.level
            objective = problem.evaluate(best.point, predictions).objective
            moved = problem.ranks.total(problem.shares @ (predictions - best.predictions) ** 2)
        leeway = precision(problem.loss, max(_ULPS * float(np.finfo(dtype).eps), _LEAST_LEEWAY))
        if not np.isfinite(objective) or objective <= leeway * problem.null.loss:
            return Stored(model, dtype, objective, 0.0)
        lost, negligible = abs(objective - best.objective), _NEGLIGIBLE * best.objective
        # The sums' rounding may by chance hide the coefficients', so that is measured alone too.
        if (moved * problem.null.squared_slope) ** 0.5 > negligible:
            exact = problem.evaluate(best.point, frame.predict_exactly(rounded)).objective
            lost = max(lost, exact - best.objective)
        return Stored(model, dtype, objective, lost if lost > negligible else 0.0)
