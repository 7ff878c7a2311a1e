"""The multinomial problem, laid out so that Newton steps and the proof see one prediction a row.

Each of the user's rows becomes a row for every class, and its loss is entered under its own class.
"""

from typing import Any

import numpy as np

from surestep._core import Array
from surestep._losses import LOSSES
from surestep._losses.multinomial import Multinomial
from surestep.linear_model._basis import RESOLVED
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._null_model import NullModel
from surestep.linear_model._penalty import Penalty
from surestep.linear_model._plan import Predictor
from surestep.linear_model._problem.coordinates import Frame, scaled_frame
from surestep.linear_model._problem.joint_design import JointDesign
from surestep.linear_model._problem.objective import Problem, ScaledProblem

_LOSS = Multinomial()
# Flows of chance between classes are rounding error below this share of the largest.
_NO_FLOW = 1e-13


class JointProblem(ScaledProblem):
    """`against_rest` has each class's logistic problem, all in the same coordinates."""

    design: JointDesign

    def __init__(self, posed: Problem, against_rest: list[ScaledProblem]) -> None:
        self._against_rest, self._labels = against_rest, posed.targets
        first, count = against_rest[0], len(against_rest)
        losses, squared_slopes = np.array([each.null[1:3] for each in against_rest]).T
        null = NullModel(0.0, losses.mean(), squared_slopes.mean(), np.inf, first.null.noise)
        posed = posed._replace(targets=posed.targets.ravel(), baseline=posed.baseline.ravel())
        penalty = Penalty(*(each.repeat(count) for each in first.penalty))
        super().__init__(posed, JointDesign(first.design, count), penalty, null)
        self.weights, self.shares = self.weights.repeat(count), self.shares.repeat(count)

    def _set_penalty(self, penalty: Penalty) -> None:
        super()._set_penalty(penalty)
        # A shift of all classes alike changes no chance, and an L2 penalty is least without one.
        self._is_symmetric = self.design.by_class(penalty.is_smooth())
        is_loose = self._is_symmetric & (self.design.by_class(self.hold) < RESOLVED)
        commonest = self.ranks.total(self._against_rest[0].shares @ self._labels).argmax()
        self.anchored = (is_loose & (np.arange(self.design.n_classes) == commonest)).ravel()

    def centred(self, point: Array) -> Array:
        table = self.design.by_class(point)
        return (table - self._is_symmetric * table.mean(axis=1, keepdims=True)).ravel()

    def losses(self, predictions: Array) -> Array:
        return self._entered(_LOSS.value(self.design.by_class(predictions), self._labels))

    def slopes(self, predictions: Array) -> Array:
        return _LOSS.slope(self.design.by_class(predictions), self._labels).ravel()

    def curvatures(self, predictions: Array) -> Array:
        return _LOSS.chances(self.design.by_class(predictions)).ravel()

    def tangents(self, predictions: Array, shifts: Array) -> Array:
        scores, slopes = map(self.design.by_class, (predictions, shifts))
        return self._entered(_LOSS.tangent(scores, self._labels, slopes))

    def nearest_slopes(self, shifts: Array, chosen: Array | None = None) -> Array:
        slopes = _LOSS.nearest_slope(self.design.by_class(shifts, chosen), self._labels).ravel()
        return slopes if chosen is None else slopes[chosen]

    def is_free(self, aims: Array, reached: Array, chosen: Array) -> Array:
        labels = self.targets[chosen]
        return (aims + labels >= 0) & (reached + labels > 0)

    def room(self, near: Candidate, shifts: Array) -> Array:
        # Each wrong class has a margin, like the one margin of a logistic row.
        return abs(shifts)

    def escapes(self) -> Array:
        return self.targets - 1

    def gains(self, moves: Array) -> Array:
        scores = self.design.by_class(moves)
        return ((self._labels * scores).sum(axis=1, keepdims=True) - scores).ravel()

    def gain_gradient(self, chosen: Array) -> Array:
        wrong = self.design.by_class(np.ones(len(chosen)), chosen)
        return self.design.transpose_times(self._entered(wrong.sum(axis=1)) - wrong.ravel())

    def two_sided(self) -> list[ScaledProblem]:
        return self._against_rest

    def balanced(self, shifts: Array) -> Array:
        """Shrink each class's rows until it gives the others as much chance as it gets."""
        weighted = self.design.by_class(self.shares) * self._labels
        is_present = self.ranks.total(weighted.sum(axis=0)) > 0
        slopes = _LOSS.nearest_slope(self.design.by_class(shifts) * is_present, self._labels)
        flows = self.ranks.total(slopes.T @ weighted)
        kept = 1 - np.linalg.lstsq(flows, flows.sum(axis=1), rcond=_NO_FLOW)[0]
        kept = self.ranks.first(np.maximum(kept, 0.0) * is_present)
        return (slopes * (self._labels @ kept / (kept.max() or 1.0))[:, None]).ravel()

    def _entered(self, row_values: Array) -> Array:
        return (self._labels * row_values[:, None]).ravel()


class JointFrame(Frame):
    """A model's coefficients and intercept have a last axis over the classes, as the targets do."""

    def __init__(self, posed: Problem) -> None:
        logistic = posed.objective._replace(loss=LOSSES["log_loss"])
        problems = [
            posed._replace(objective=logistic, targets=2 * labels - 1, baseline=baseline.copy())
            for labels, baseline in zip(posed.targets.T, posed.baseline.T, strict=True)
        ]
        first = scaled_frame(problems[0])
        scaling = first.problem.design.scaling
        self._frames = [
            first,
            *(Frame(each, scaling, each.null_model()) for each in problems[1:]),
        ]
        self.objective, self.level = posed.objective, 0.0
        self.problem = JointProblem(posed, [frame.problem for frame in self._frames])

    def to_point(self, model: Predictor | None) -> Array:
        pairs = zip(self._frames, self._split(model), strict=True)
        table = np.column_stack([frame.to_point(each) for frame, each in pairs])
        return self.problem.centred(table.ravel())

    def to_predictor(self, point: Array) -> Predictor:
        table = point.reshape(-1, len(self._frames))
        coefficients, intercepts = zip(*map(self._frames[0].to_predictor, table.T), strict=True)
        return Predictor(np.column_stack(coefficients), np.array(intercepts))

    def term_sizes(self, model: Predictor) -> Array:
        return np.max([self._frames[0].term_sizes(each) for each in self._split(model)], axis=0)

    def predict_exactly(self, model: Predictor) -> Array:
        return np.column_stack([*map(self._frames[0].predict_exactly, self._split(model))]).ravel()

    def _split(self, model: Predictor | None) -> list[Any]:
        if model is None:
            return [None] * len(self._frames)
        return list(map(Predictor, model.coefficients.T.copy(), model.intercept))
