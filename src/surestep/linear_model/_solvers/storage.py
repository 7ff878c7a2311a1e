"""What a model loses on its way out of the solver: into a type, and onto uncentred columns."""

import numpy as np

from surestep._passes import Matrix
from surestep.linear_model._monitor import Monitor
from surestep.linear_model._plan import Predictor
from surestep.linear_model._problem.coordinates import Frame

# Rounding that can move the objective by no more than this share is not looked into.
_NEGLIGIBLE = 1e-12
# A type may cost this share of the tolerance. The solver can make room for that much.
_AFFORDABLE = 0.5


def store(frame: Frame, monitor: Monitor, matrix: Matrix, may_widen: bool) -> float:
    """Give the monitor its best point as a model, and return the objective after rounding.

    The model has the matrix's type, or float64 if that cannot hold it.
    """
    null, best = frame.problem.null, monitor.best
    monitor.model, monitor.dtype = frame.to_predictor(best.point), matrix.dtype
    objective, lost = _rounded(frame, monitor, matrix)
    is_narrow = may_widen and matrix.dtype != np.float64
    if is_narrow and lost > _AFFORDABLE * monitor.tolerance + null.noise:
        monitor.dtype = np.dtype(np.float64)
        objective, lost = _rounded(frame, monitor, matrix)
    monitor.lost = 0.0 if null.is_exact(frame.problem.loss, objective) else lost
    return objective


def _rounded(frame: Frame, monitor: Monitor, matrix: Matrix) -> tuple[float, float]:
    """Return the objective of the monitor's model in its type, and how much rounding has cost."""
    problem, model, dtype, best = frame.problem, monitor.model, monitor.dtype, monitor.best
    with np.errstate(all="ignore"):  # The estimator refuses a model that overflows.
        error = float(np.finfo(dtype).eps) * frame.term_sizes(model).sum()
        error += float(np.finfo(dtype).eps) * np.abs(model.intercept).sum()
        negligible = _NEGLIGIBLE * best.objective
        if problem.ranks.first(error) * problem.null.squared_slope**0.5 <= negligible:
            return best.objective, 0.0
        intercept = np.asarray(model.intercept, dtype).astype(float)[()]
        rounded = Predictor(model.coefficients.astype(dtype), intercept)
        point = frame.to_point(rounded)
        predictions = rounded.predict(matrix).ravel() + (problem.baseline - frame.level)
        objective = problem.evaluate(point, predictions).objective
    if not np.isfinite(objective):
        return objective, 0.0
    # The sums' rounding may by chance hide the coefficients', so that is measured alone too.
    exact = problem.evaluate(point, frame.predict_exactly(rounded) + problem.baseline)
    lost = max(abs(objective - best.objective), exact.objective - best.objective)
    return objective, lost if lost > negligible else 0.0
