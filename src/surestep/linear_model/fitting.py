"""One fit from start to finish: into the solver's coordinates, through a solver, and back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surestep.linear_model import solver
from surestep.linear_model.design import Columns, standardize
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.kernels.shifted import Scaling
from surestep.linear_model.monitor import Monitor
from surestep.linear_model.paper import PaperRun, PaperSettings
from surestep.linear_model.problem import NullModel, Objective, Problem, fit_null_model
from surestep.rules.arithmetic import clamp

# Even an exact fit may lose this many rounding errors, or this share, of the null model's loss.
_ULPS, _LEAST_LEEWAY = 100, 1e-8


class Model(NamedTuple):
    """A linear predictor on the user's columns."""

    coefficients: Array
    intercept: float


class Frame:
    """A problem, and the change of variables between its points and the user's models."""

    def __init__(
        self,
        columns: Columns,
        scaling: Scaling,
        objective: Objective,
        targets: Array,
        null: NullModel,
    ) -> None:
        self.objective, self.offsets = objective, columns.offsets
        # Residuals keep their precision when the targets are measured from their own level.
        self.level = 0.0 if objective.loss.margin else null.level
        self.problem = Problem(columns, scaling, objective, targets - self.level, null)

    def to_point(self, model: Model | None) -> Array:
        """Return the nearest point within the bounds. None stands for the null model."""
        problem = self.problem
        coefficients, intercept = model or Model(np.zeros_like(self.offsets), problem.null.level)
        level = intercept + self.offsets @ coefficients - self.level
        return problem.within_bounds(problem.design.to_point(coefficients, level))

    def to_model(self, point: Array) -> Model:
        """Invert `to_point`."""
        coefficients, level = self.problem.design.to_coefficients(point)
        intercept = float(level + self.level - self.offsets @ coefficients)
        return Model(clamp(coefficients, self.objective.lower, self.objective.upper), intercept)


def unscaled_frame(
    columns: Columns, objective: Objective, targets: Array, fit_intercept: bool
) -> Frame:
    """Return the problem just as the user posed it, with the null model at zero."""
    zeros = np.zeros_like(columns.offsets)
    null = fit_null_model(objective.loss, targets, columns, fit_intercept=False)
    return Frame(columns, Scaling(zeros, zeros + 1, float(fit_intercept)), objective, targets, null)


def scaled_frame(
    columns: Columns, objective: Objective, targets: Array, fit_intercept: bool
) -> Frame:
    """Return the problem in coordinates along which it curves alike."""
    null = fit_null_model(objective.loss, targets, columns, fit_intercept)
    moments = columns.uncovered_moments(targets) if objective.loss.margin else columns.moments
    variance = effective_variance(
        columns.variance_of(moments), moments.nonzeros, columns.n_rows, objective, null
    )
    return Frame(
        columns, standardize(moments.mean, variance, fit_intercept), objective, targets, null
    )


def effective_variance(
    variance: Array, nonzeros: Array, n_rows: int, objective: Objective, null: NullModel
) -> Array:
    """Return the variance to scale each column by, given the penalty's own curvature."""
    if len(variance) >= solver.WIDE and (objective.l1 or objective.l2):
        # The penalty holds a rare column, such as a word's, so only its values' size counts.
        variance = variance * n_rows / np.maximum(nonzeros, 1)
    return variance + objective.l2 / null.curvature


def fit_one(
    columns: Columns,
    objective: Objective,
    targets: Array,
    fit_intercept: bool,
    start: Model | None,
    paper: PaperSettings | None,
    monitor: Monitor,
    rng: np.random.Generator | None,
    predict: Callable[[Model], Array],
) -> Model:
    """Fit with the paper's solver if it has settings, or else with the default one.

    `predict` rounds as the user's predictions will, on columns that are not centred.
    """
    frame = (unscaled_frame if paper else scaled_frame)(columns, objective, targets, fit_intercept)
    problem, point = frame.problem, columns.ranks.first(frame.to_point(start))
    monitor.noise = problem.null.noise
    if paper:
        PaperRun(point, paper).solve(problem, monitor, rng)
    else:
        solver.solve(problem, point, start is not None, monitor, rng)
    if not np.isfinite(monitor.best.objective):
        raise ValueError("The fit overflowed. Rescale the columns, the target or the weights.")
    model = frame.to_model(monitor.best.point)
    with np.errstate(all="ignore"):  # An overflow is refused when the model is stored.
        predictions = predict(model)
        stored = problem.evaluate(monitor.best.point, predictions.astype(float) - frame.level)
    leeway = max(_ULPS * float(np.finfo(predictions.dtype).eps), _LEAST_LEEWAY)
    monitor.confirm(stored.objective, leeway * problem.null.loss)
    return model
