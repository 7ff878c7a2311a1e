"""How far a run is from a solution, judged from its own draws.

The draws are averaged in short spans. The last few give the prox-gradient mapping, their scatter
gives its noise, and their trend tells whether it is still falling.
"""

import math
from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox

# The spans grow with the run, so that this many of them cover its last third.
_SPANS, _SHORTEST = 8, 4
_GROWTH = 1.5 ** (1 / _SPANS)
FEWEST_STEPS = (_SPANS + 1) * _SHORTEST
# The mapping's step covers this share of the way travelled. So long a step reaches the bound or the
# zero that a mean of iterates falls just short of.
_REACH = 0.01
# The share of a number that may be rounding.
_ROUNDING = 1e-14
_SMALLEST = 1e-300


class Span(NamedTuple):
    """The mean point and gradient of consecutive draws."""

    point: Array
    gradient: Array

    def mapping(self, prox: Prox, step: float) -> Array:
        """Return the prox-gradient mapping, which is zero only at a solution."""
        return (self.point - prox(self.point - step * self.gradient, step)) / step


class Trend(NamedTuple):
    """What a series of vectors says about their mean: its norm, and that of its standard error.

    `strength` is its root mean square in standard errors, which are taken by coordinate so that a
    badly scaled one counts as much as any. `fall` is the share of it lost between the halves.
    """

    size: float
    noise: float
    strength: float
    fall: float

    @classmethod
    def of(cls, series: Array, mean: Array, noise: Array) -> "Trend":
        half = len(series) // 2
        drop = series[:half].mean(axis=0) - series[-half:].mean(axis=0)
        strength = _length(mean / (noise + _SMALLEST)) / math.sqrt(mean.size)
        fall = float(np.vdot(drop, mean) / (np.vdot(mean, mean) + _SMALLEST))
        return cls(_length(mean), _length(noise), strength, fall)


class Residual(NamedTuple):
    """The prox-gradient mapping and the points' velocity, over the last third of a run.

    `initial` is the mapping's norm in the first span. `wander` is the farthest that a late span is
    from the recommended point, as a share of the way that the run has come. `uphill` is the lesser
    cosine of that way with the first mapping and with the last.
    """

    mapping: Trend
    velocity: Trend
    initial: float
    wander: float
    uphill: float


class Tally:
    """The first span, the latest ones, and the sums of the one still open."""

    def __init__(self, x0: Array) -> None:
        self.first: Span | None = None
        self.latest: tuple[Span, ...] = ()
        self._open(x0, 0)

    def _open(self, like: Array, steps_taken: int) -> None:
        self._points, self._gradients, self._count = np.zeros_like(like), np.zeros_like(like), 0
        self._due = max(steps_taken + _SHORTEST, math.floor(_GROWTH * steps_taken))

    def add(self, workers: Workers, steps_taken: int) -> None:
        """Take in the step's draws."""
        for point, gradients in workers.draws:
            self._count += 1
            self._points += point
            for gradient in gradients:
                self._gradients += gradient
        if steps_taken == self._due:
            gradient = workers.share_of_all(self._gradients) / self._count
            span = Span(self._points / self._count, gradient)
            self.first, self.latest = self.first or span, (*self.latest, span)[-_SPANS:]
            self._open(gradient, steps_taken)

    @np.errstate(over="ignore", invalid="ignore")
    def residual(self, x: Array, prox: Prox) -> Residual:
        """Measure at the recommended point x, after at least `FEWEST_STEPS`."""
        assert self.first is not None
        points, gradients = map(np.array, zip(*self.latest, strict=True))
        point, gradient, error = points.mean(axis=0), gradients.mean(axis=0), _error(gradients)
        way = x - self.first.point
        travelled = _length(way)
        reach = _REACH * (travelled or _length(x) or 1)
        step = reach / (_length(gradient) + _length(error) or 1)
        initial = self.first.mapping(prox, reach / (_length(self.first.gradient) or 1))
        mean = Span(point, gradient).mapping(prox, step)
        mappings = np.array([each.mapping(prox, step) for each in self.latest])
        moves = np.diff(points, axis=0)
        rounding = _ROUNDING * (abs(point) / step + abs(gradient))
        noise = np.maximum(_error(mappings), error) + rounding
        farthest = max(_length(x - each) for each in points) - _ROUNDING * _length(x)
        return Residual(
            Trend.of(mappings, mean, noise),
            Trend.of(moves, moves.mean(axis=0), _error(moves) + np.spacing(abs(point))),
            _length(initial),
            max(farthest, 0.0) / (travelled + _SMALLEST),
            min(_cosine(way, initial), _cosine(way, mean)),
        )


def _error(samples: Array) -> Array:
    """Return the standard error of the samples' mean, by coordinate."""
    return samples.std(axis=0, ddof=1) / math.sqrt(len(samples))


def _cosine(a: Array, b: Array) -> float:
    return float(np.vdot(a, b) / (_length(a) * _length(b) + _SMALLEST))


def _length(v: Array) -> float:
    return float(np.linalg.norm(v))
