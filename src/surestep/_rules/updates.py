"""What a step does to each value of the parameters, for any backend.

An update is a named tuple of coefficients. Its `apply` takes a value of the gradient g, of the
parameter and of some buffers, by their names in the optimizer's state. It returns the new parameter
and buffers, or none if it only measures, and then terms for the backend to sum. It runs on whole
arrays, and on the symbols from which PyTorch's kernels are written, so it may not branch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_most, where
from surestep._rules.averaging import blend
from surestep._rules.clipping import shift_update

Outcome = tuple[tuple[Value, ...], tuple[Value, ...]]


Update = Any
# These buffers are points, which start at the parameter's value. The others start at zero.
POINTS = ("y", "z", "anchor")


def group_step(step: Value, lr: Value, weight_decay: Value) -> tuple[Value, Value]:
    """Return a group's step, and the share of its weights that the decay removes."""
    step = step * lr
    return step, at_most(step * weight_decay, 1.0)


def group_weight(weight: Value, lr: Value) -> Value:
    """Return a group's averaging weight. At an lr of 0 even the average stands still."""
    return weight * (lr != 0)


def descent(x: Value, direction: Value, step: Value, decay: Value) -> Value:
    """Return how far x falls: a step along the direction, and the share `decay` of x itself."""
    # A weight of -inf may mask a class, and must not become NaN.
    return step * direction + where(abs(x) < 1 / TINY, decay * x, 0.0)


def between(y: Value, z: Value, share: Value) -> Value:
    """Return the point that share of the way from y to z, even if both are -inf."""
    return where(y == z, y, blend(y, z, share))


class MeasureGradient(NamedTuple):
    """Sums |g|^2."""

    def apply(self, g: Value, x: Value) -> Outcome:
        return (), (g * g,)


class Descend(NamedTuple):
    """The Polyak paper's (SSM)."""

    step: Value
    decay: Value

    def apply(self, g: Value, x: Value) -> Outcome:
        return (x - descent(x, g, self.step, self.decay),), ()


class MeasureLead(NamedTuple):
    """Sums |g|^2 and the lead <g, z - x>."""

    def apply(self, g: Value, x: Value, lag: Value) -> Outcome:
        return (), (g * g, g * lag)


class DescendAndAverage(NamedTuple):
    """The Polyak paper's (IMA). It keeps the lag z - x, so an edit of x carries z along."""

    step: Value
    decay: Value
    weight: Value

    def apply(self, g: Value, x: Value, lag: Value) -> Outcome:
        lag = lag - descent(x, g, self.step, self.decay)
        return (x + self.weight * lag, lag - self.weight * lag), ()


class MeasureDifference(NamedTuple):
    """Sums |g - h|^2 and |g|^2. A `sign` of -1 turns g round, to maximize."""

    sign: Value

    def apply(self, g: Value, x: Value, shift: Value) -> Outcome:
        difference = self.sign * g - shift
        return (), (difference * difference, g * g)


class ShiftedDescend(NamedTuple):
    """Prox-clipped-SGD-shift, before its prox."""

    step: Value
    decay: Value
    sign: Value
    clip_factor: Value
    shift_rate: Value

    def apply(self, g: Value, x: Value, shift: Value) -> Outcome:
        difference = self.sign * g - shift
        estimate, shift = shift_update(shift, difference, self.clip_factor, self.shift_rate)
        return (x - descent(x, estimate, self.step, self.decay), shift), ()


class DescendLeader(NamedTuple):
    """Prox-clipped-SSTM-shift's step of z, before its prox."""

    descend: ShiftedDescend

    def apply(self, g: Value, x: Value, shift: Value, z: Value) -> Outcome:
        z, shift = self.descend.apply(g, z, shift)[0]
        return (x, shift, z), ()


class SimilarTriangles(NamedTuple):
    """The rest of that step: y moves toward z, and x to where the next gradient is taken."""

    weight: Value
    next_weight: Value

    def apply(self, g: Value, x: Value, y: Value, z: Value) -> Outcome:
        y = between(y, z, self.weight)
        return (between(y, z, self.next_weight), y, z), ()


class MeasureHalf(NamedTuple):
    """Measures against an extragradient half's own shift. One of `first` and `second` is 1."""

    measure: MeasureDifference
    first: Value
    second: Value

    def apply(self, g: Value, x: Value, shift: Value, second_shift: Value) -> Outcome:
        return self.measure.apply(g, x, self.first * shift + self.second * second_shift)


class HalfStep(NamedTuple):
    """Half a step of Prox-clipped-SEG-shift. One of `first` and `second` is 1.

    Both halves start from the anchor, which is x as the first one finds it.
    """

    descend: ShiftedDescend
    first: Value
    second: Value

    def apply(
        self, g: Value, x: Value, shift: Value, second_shift: Value, anchor: Value
    ) -> Outcome:
        first, second = self.first, self.second
        start = where(first != 0, x, anchor)
        x, h = self.descend.apply(g, start, first * shift + second * second_shift)[0]
        return (x, first * h + second * shift, second * h + first * second_shift, start), ()


def buffers_of(update: Update) -> tuple[str, ...]:
    code = update.apply.__code__
    return getattr(update, "buffers", code.co_varnames[3 : code.co_argcount])


def map_coefficients(convert: Callable[[Value], Value], update: Update) -> Update:
    """Return the update with each coefficient converted, as to a backend's type of number."""
    parts = [map_coefficients(convert, c) if isinstance(c, tuple) else convert(c) for c in update]
    return type(update)(*parts)
