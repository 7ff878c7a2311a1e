"""The change of variables between the user's coefficients and a solver's point."""

from fractions import Fraction

import numpy as np

from surestep._core import Array
from surestep._losses.protocol import on_residuals
from surestep._rules.arithmetic import clamp
from surestep.linear_model._kernels import exact
from surestep.linear_model._kernels.shifted import Scaling
from surestep.linear_model._null_model import NullModel
from surestep.linear_model._plan import Objective, Predictor
from surestep.linear_model._problem.design import Design, standardize
from surestep.linear_model._problem.objective import Problem, ScaledProblem

# From this many columns on, a Newton step costs more than many epochs, and most columns are rare.
WIDE = 600


class Frame:
    """A problem, and the change of variables between its points and the user's models."""

    def __init__(self, posed: Problem, scaling: Scaling, null: NullModel) -> None:
        self.objective, self.offsets = posed.objective, posed.columns.offsets
        self._magnitudes = abs(self.offsets) + posed.columns.moments.square**0.5
        # Residuals keep their precision when the targets are measured from their own level.
        self.level = null.level if on_residuals(self.objective.loss) else 0.0
        design = Design(posed.columns, scaling)
        penalty = self.objective.scaled_penalty(scaling.factor)
        posed = posed._replace(targets=posed.targets - self.level)
        self.problem = ScaledProblem(posed, design, penalty, null)

    def to_point(self, model: Predictor | None) -> Array:
        """Return the nearest point within the bounds. None stands for the null model."""
        problem = self.problem
        coefficients, intercept = model or Predictor(
            np.zeros_like(self.offsets), problem.null.level
        )
        level = intercept + self.offsets @ coefficients - self.level
        return problem.penalty.within_bounds(problem.design.to_point(coefficients, level))

    def to_predictor(self, point: Array) -> Predictor:
        """Invert `to_point`."""
        coefficients, level = self.problem.design.to_coefficients(point)
        intercept = float(level + self.level - self.offsets @ coefficients)
        return Predictor(clamp(coefficients, self.objective.lower, self.objective.upper), intercept)

    def term_sizes(self, model: Predictor) -> Array:
        """Return how large each column's term typically is in the user's predictions."""
        return abs(model.coefficients) * self._magnitudes

    def predict_exactly(self, model: Predictor) -> Array:
        """Return a model's predictions, less the level, without rounding in their sums."""
        design, predictions = self.problem.design, np.empty(len(self.problem.targets))
        coefficients = model.coefficients.astype(np.float64)
        level = self._exact_offset(coefficients) + Fraction(model.intercept) - Fraction(self.level)
        exact.multiply(design.rows, design.every_row, coefficients, float(level), predictions)
        return predictions + float(level - Fraction(float(level)))

    def _exact_offset(self, coefficients: Array) -> Fraction:
        moved = np.flatnonzero(self.offsets)
        return sum(
            (Fraction(self.offsets[j]) * Fraction(coefficients[j]) for j in moved), Fraction()
        )


def unscaled_frame(posed: Problem) -> Frame:
    """Return the problem just as the user posed it, with the null model at zero."""
    zeros = np.zeros_like(posed.columns.offsets)
    null = posed._replace(fit_intercept=False).null_model()
    return Frame(posed, Scaling(zeros, zeros + 1, float(posed.fit_intercept)), null)


def scaled_frame(posed: Problem) -> Frame:
    """Return the problem in coordinates along which it curves alike."""
    (columns, objective, targets, fit_intercept, _), null = posed, posed.null_model()
    loss, moments = objective.loss, columns.moments
    if not on_residuals(loss):
        moments = columns.uncovered_moments(targets if loss.classifies else loss.escape(targets))
    variance = effective_variance(
        columns.variance_of(moments), moments.nonzeros, columns.n_rows, objective, null
    )
    return Frame(posed, standardize(moments.mean, variance, fit_intercept), null)


def effective_variance(
    variance: Array, nonzeros: Array, n_rows: int, objective: Objective, null: NullModel
) -> Array:
    """Return the variance to scale each column by, given the penalty's own curvature."""
    if len(variance) >= WIDE and (objective.l1 or objective.l2):
        # The penalty holds a rare column, such as a word's, so only its values' size counts.
        variance = variance * n_rows / np.maximum(nonzeros, 1)
    return variance + objective.l2 / null.curvature
