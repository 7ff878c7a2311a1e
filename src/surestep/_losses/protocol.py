"""What the solvers need of a loss."""

from typing import ClassVar, Protocol, Self

from surestep._core import Value


class Summaries(Protocol):
    """A problem's targets, over all ranks, as far as the best constant depends on them."""

    def mean(self) -> float: ...

    def quantile(self, share: float) -> float: ...


class Loss(Protocol):
    """A convex function of one row's prediction. Its methods take floats or arrays.

    A loss is a named tuple of numbers, which lets a compiled kernel call its methods. A slope is
    a derivative in the prediction, and a *shift* is a row's estimate of its slope at the optimum:
    its dual variable.
    """

    name: ClassVar[str]
    # The estimators' keyword whose value `of` takes, if there is one.
    parameter: ClassVar[str | None]

    # Whether the targets are the labels -1 and +1.
    classifies: bool
    # Whether the slope jumps, or may rise as steeply as if it did (Huber's).
    has_kinks: bool
    # Whether the loss can be huge for one target while its slope stays bounded.
    resists_outliers: bool

    @classmethod
    def of(cls, *parameter: float) -> Self: ...

    def value(self, prediction: Value, target: Value) -> Value: ...

    def slope(self, prediction: Value, target: Value) -> Value:
        """At a kink, return the one nearest to zero."""

    def curvature(self, slope: Value, target: Value) -> Value:
        """Return the second derivative where a loss without kinks has this slope."""

    def conjugate(self, slope: Value, target: Value) -> Value:
        """Return the convex conjugate of the loss as a function of the residual or the margin."""

    def tangent(self, prediction: Value, target: Value, slope: Value) -> Value:
        """Return the height at the prediction of the highest line of this slope below the loss."""

    def nearest_slope(self, shift: Value, target: Value) -> Value:
        """Return the slope nearest to the shift among those that the loss can have."""

    def clipped_slope(self, prediction: Value, target: Value, shift: Value, step: Value) -> Value:
        """Return the slope, its difference from the shift clipped so that it cannot overshoot.

        A difference d moves the prediction by -step * d. The result is the slope where the
        prediction lands, which makes the move a prox step, or else stops short of that.
        """

    def best_constant(self, targets: Summaries) -> float:
        """Return roughly the one prediction with the least loss."""

    def steepest(self, objective: float) -> float:
        """Return a bound on the slopes' root mean square, where the mean loss is at most this."""
