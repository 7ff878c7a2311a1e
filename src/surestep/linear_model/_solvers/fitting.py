"""One fit from start to finish: into the solver's coordinates, through a solver, and back."""

from collections.abc import Callable

import numpy as np

from surestep._core import Array
from surestep.linear_model._problem.coordinates import Predictor, scaled_frame, unscaled_frame
from surestep.linear_model._problem.objective import Problem
from surestep.linear_model._solvers import default
from surestep.linear_model._solvers.monitor import Monitor
from surestep.linear_model._solvers.paper import PaperRun, PaperSettings

# Even an exact fit may lose this many rounding errors, or this share, of the null model's loss.
_ULPS, _LEAST_LEEWAY = 100, 1e-8


def fit_one(
    posed: Problem,
    start: Predictor | None,
    paper: PaperSettings | None,
    monitor: Monitor,
    rng: np.random.Generator | None,
    predict: Callable[[Predictor], Array],
) -> Predictor:
    """Fit with the paper's solver if it has settings, or else with the default one.

    `predict` rounds as the user's predictions will, on columns that are not centred.
    """
    frame = (unscaled_frame if paper else scaled_frame)(posed)
    problem, point = frame.problem, posed.columns.ranks.first(frame.to_point(start))
    monitor.noise = problem.null.noise
    if paper:
        PaperRun(point, paper).solve(problem, monitor, rng)
    else:
        default.solve(problem, point, start is not None, monitor, rng)
    if not np.isfinite(monitor.best.objective):
        raise ValueError("The fit overflowed. Rescale the columns, the target or the weights.")
    model = frame.to_predictor(monitor.best.point)
    with np.errstate(all="ignore"):  # An overflow is refused when the model is stored.
        predictions = predict(model)
        stored = problem.evaluate(monitor.best.point, predictions.astype(float) - frame.level)
    leeway = max(_ULPS * float(np.finfo(predictions.dtype).eps), _LEAST_LEEWAY)
    monitor.confirm(stored.objective, leeway * problem.null.loss)
    return model
