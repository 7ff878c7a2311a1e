"""The defaults' step sizes, and the age that sets how long they remember.

A step is a distance over the root of summed squared gradients, after Ivgi, Hinder and Carmon,
"DoG is SGD's Best Friend". Here both forget their past, so the step can shrink as well as grow.
docs/methods.md gives the reason for each part.
"""

from typing import NamedTuple, Self

import numpy as np

from surestep._core import Array, Value
from surestep._rules.arithmetic import at_least, at_most, clamp, or_else, root
from surestep._rules.averaging import blend, recent_weight, significance
from surestep.methods._workers import Workers

# The first radius: a share of the start's length, and a length for a start at the origin.
_FIRST_SHARE, _FIRST_LENGTH = 1e-4, 1e-6
# The squares, the radius and the step fade like the age to these powers.
_SQUARES_FADING, _RADIUS_FADING, _STEP_FADING = 3.8, 3.5, 0.5
# The radius and the step fade as if the age were this much more, so a young run keeps its nerve.
_HEAD_START = 12
# Noise beyond the clip moves x as surely as a gradient, and must not pass for a way still to go.
_NOISE_WEIGHT = 8.0
# No draw may move x by more radii than this.
_LONGEST_MOVE = 2.5
# A coordinate's band is lower than the shared one, so that a random walk cannot raise its step.
_SHARED_BAND, _OWN_BAND = (1.6, 4.5), (0.54, 2.0)
# The recency of the mappings' mean, and by how many variances it must stand out to hurry the step.
_HEADING_RECENCY, _HEADING_DOUBT = 3.0, 4.0
# The weights of the radius and of the noise in the extent, whose changes rescale the age.
_EXTENT_POWER, _EXTENT_NOISE = 0.6, 0.3
# The radius stays above this share of x's length. Below it, rounding would hide a slow drift.
_ROUNDING = 1e-12
_SMALLEST = 1e-300


class _Move(NamedTuple):
    """The squared mapping and its noise, and how far apart two means of the iterates are."""

    square: Value
    noise: Value
    distance: Value


class _Pace(NamedTuple):
    """One step size, or an array with one for each coordinate, and what it is made from."""

    step: Value
    radius: Value
    squares: Value
    noise: Value

    def updated(
        self, move: _Move, tick: Value, age: Value, band: tuple[float, float], hurry: Value = 0.0
    ) -> "_Pace":
        """Fade by `tick`, take in the move, and bring the step back into its band."""
        kept = 1 - (move.square > 0) * recent_weight(age + 1, _SQUARES_FADING)
        squares, noise = kept * self.squares + move.square, kept * self.noise + move.noise
        radius = at_least(self.radius * (1 - _RADIUS_FADING * tick), move.distance)
        low = band[0] * radius / root(squares + _NOISE_WEIGHT * noise + _SMALLEST)
        high = band[1] * radius / root(squares + _SMALLEST)
        # Growing any faster would outrun the squares, which learn of an overshoot late.
        low = at_most(blend(low, high, hurry), self.step * (1 + 1 / root(age + 1)))
        step = clamp(self.step * (1 - _STEP_FADING * tick), low, high)
        return _Pace(step, radius, squares, noise)

    def extent(self, terms: Value) -> Value:
        """Return the size of the recent past: of its radius, times that of its gradients."""
        mean_square = (self.squares + _EXTENT_NOISE * self.noise) / at_least(terms, 1.0)
        return self.radius**_EXTENT_POWER * root(mean_square) + _SMALLEST

    def halved(self) -> Self:
        return self._replace(step=self.step / 2, radius=self.radius / 2)


class _Heading(NamedTuple):
    """The mean of the recent mappings, and the variance that it would have if they were noise."""

    mean: Value = 0.0
    variance: Value = 0.0

    def updated(self, mapping: Array, square: Value, age: Value) -> "_Heading":
        weight = recent_weight(age, _HEADING_RECENCY)
        variance = (1 - weight) ** 2 * self.variance + weight**2 * square
        return _Heading(blend(self.mean, mapping, weight), variance)


class StepSizes(NamedTuple):
    """A step that all coordinates share, and the factor of at least 1 by which each exceeds it.

    The factors are also the metric in which gradients and distances are measured. `age` counts the
    draws that still say something about the present. `terms` is the faded count of the squares.
    """

    shared: _Pace
    own: _Pace | None
    metric: Value = 1.0
    age: Value = 0.0
    terms: Value = 0.0
    heading: _Heading = _Heading()

    @classmethod
    def first(cls, x: Array, separable: bool, workers: Workers) -> "StepSizes":
        shared = _Pace(0.0, _FIRST_SHARE * workers.norm(x) + _FIRST_LENGTH, 0.0, 0.0)
        return cls(shared, _Pace(*[np.zeros_like(x)] * 4) if separable else None)

    def primed(self, gradient: Array, workers: Workers) -> Self:
        """Until x has first moved, let the step be the one that moves it by the radius."""
        step, radius, squares, _ = self.shared
        first = radius / or_else(workers.norm(gradient), 1.0)
        step = step * (squares > 0) + first * (squares == 0)
        return self._replace(shared=self.shared._replace(step=step))

    def limited(self, surprise: Value) -> Value:
        """Return the shared step, shortened if the draw has this much that no shift foresaw."""
        step, radius, *_ = self.shared
        return at_most(step, _LONGEST_MOVE * radius / (surprise + _SMALLEST))

    def halved(self) -> Self:
        return self._replace(shared=self.shared.halved(), own=self.own and self.own.halved())

    def updated(
        self, mapping: Array, variance: Array, x: Array, offset: Array, draws: int, workers: Workers
    ) -> "StepSizes":
        """Take in the mapping that led to x and its noise, and the offset between two means."""
        before, own, metric, age, terms, heading = self
        each = _Move(mapping * mapping, age * variance * (mapping != 0), offset)
        square, noise = workers.total(metric * each.square), workers.total(metric * each.noise)
        distance, length = (root(workers.inner(v, v / metric)) for v in (offset, x))
        whole = _Move(square, noise, at_least(distance, _ROUNDING * length))

        # Under noise the radius grows too slowly from a tiny start, so a clear heading hurries it.
        heading = heading.updated(mapping, square, age)
        doubt = _HEADING_DOUBT * (heading.variance + before.noise / (age / 2 + 1) ** 2)
        hurry = significance(workers.inner(heading.mean, metric * heading.mean), doubt)
        # While x stands still, the next gradient may be as large as ever.
        moved = square > 0
        tick = moved / (age + _HEAD_START)
        shared = before.updated(whole, tick, age, _SHARED_BAND, hurry)
        if own is not None:
            own = own.updated(each, tick, age, _OWN_BAND)
            own = own._replace(step=at_least(own.step, shared.step))
            metric = own.step / shared.step

        terms = terms + moved * (1 - terms * recent_weight(age + 1, _SQUARES_FADING))
        # The age shrinks with the radius and the gradients: what went before a transient is stale.
        age = at_most(age * shared.extent(terms) / before.extent(self.terms) + 1, draws)
        return StepSizes(shared, own, metric, age, terms, heading)
