"""What the solvers need of a loss."""

from typing import Protocol

from surestep._core import Value


class Rows(Protocol):
    """This rank's targets and offsets, and summaries over all ranks of a value for each row."""

    @property
    def targets(self) -> Value: ...

    @property
    def offsets(self) -> Value: ...

    def mean(self, values: Value) -> float: ...

    def largest(self, values: Value) -> float: ...

    def quantile(self, values: Value, share: float) -> float: ...


class Loss(Protocol):
    """A convex function of one row's prediction. Its methods take floats or arrays.

    A loss is a named tuple of numbers, which lets a compiled kernel call its methods. A slope is
    a derivative in the prediction, and a *shift* is a row's estimate of its slope at the optimum:
    its dual variable.
    """

    # Whether the targets are the labels -1 and +1.
    classifies: bool
    # Whether the slope jumps, or may rise as steeply as if it did (Huber's).
    has_kinks: bool
    # Whether the loss can be huge for one target while its slope stays bounded.
    resists_outliers: bool
    # Whether a prediction is the logarithm of the target's mean.
    log_link: bool
    # Whether it is the log odds of a class, or of a proportion.
    logit_link: bool

    def value(self, prediction: Value, target: Value) -> Value: ...

    def slope(self, prediction: Value, target: Value) -> Value:
        """At a kink, return the one nearest to zero."""

    def curvature(self, prediction: Value, target: Value) -> Value:
        """Return the second derivative of a loss without kinks."""

    def tangent(self, prediction: Value, target: Value, slope: Value) -> Value:
        """Return the height at the prediction of a line of this slope below the loss.

        The line is the highest such, or tends to that as the slope nears the prediction's.
        """

    def nearest_slope(self, shift: Value, target: Value) -> Value:
        """Return the slope nearest to the shift among those that the loss can have."""

    def clipped_slope(self, prediction: Value, target: Value, shift: Value, step: Value) -> Value:
        """Return the slope, its difference from the shift clipped so that it cannot overshoot.

        A difference d moves the prediction by -step * d. The result is the slope where the
        prediction lands, which makes the move a prox step, or else stops short of that.
        """

    def escape(self, target: Value) -> Value:
        """Return the direction, -1 or 1, in which the loss falls for ever, or 0 if none."""

    def room(self, prediction: Value, target: Value, shift: Value, objective: float) -> Value:
        """Return how far the shift can move either way if its tangent may sink by `objective`.

        That is the least that the prediction pays for each unit of a long move.
        """

    def best_constant(self, rows: Rows) -> float:
        """Return roughly the number that has the least loss when added to the offsets."""


def on_residuals(loss: Loss) -> bool:
    """Tell whether only prediction - target matters, so that both may move alike."""
    return not (loss.classifies or loss.log_link or loss.logit_link)
