"""Kinks and bounds smoothed by a logarithmic barrier: the elementwise half of a Newton step.

A term is the function max over low <= t <= high of t r - softness t^2 / 2, of one residual r. A
row's loss is one or two terms, and so are an L1 penalty and a bound on a coefficient. The method
is Mehrotra's, "On the implementation of a primal-dual interior point method". Arrays of two rows
hold the low and the high end; an infinite end has no barrier.
"""

from typing import NamedTuple, Self

import numpy as np

from surestep.linear_model.kernels.rows import Array
from surestep.rules.arithmetic import clamp

_SIDES = np.array([[-1.0], [1.0]])
# A step goes at most this share of the way to an end.
_CAUTION = 0.995


class Terms(NamedTuple):
    """Each term's residual is its input less its `kink`. `share` is its weight in the barrier."""

    kink: Array
    low: Array
    high: Array
    softness: Array
    share: Array

    @classmethod
    def join(cls, groups: list[Self]) -> Self:
        """Concatenate groups, in which a number may stand for an array."""
        full = [np.broadcast_arrays(*group) for group in groups]
        return cls(*(np.concatenate(parts) for parts in zip(*full, strict=True)))


class Move(NamedTuple):
    """A change of the slopes and pressures, and the longest step that keeps them inside."""

    slopes: Array
    pressures: Array
    longest: float


class Barrier:
    """Each term's slope t, its slack to either end, and the pressure with which that end holds.

    At the optimum r = softness t + high's pressure - low's, and each pressure * slack is zero.
    """

    def __init__(self, terms: Terms, inputs: Array, level: float, curvature: float) -> None:
        """Start where each pressure * slack is near level * share."""
        self.terms = terms
        ends = np.stack([terms.low, terms.high])
        finite = np.isfinite(ends)
        self._sides, self._shares = _SIDES * finite, terms.share * finite
        self.total_share = float(self._shares.sum())

        residuals, span = inputs - terms.kink, terms.high - terms.low
        softness = np.where(terms.softness > 0, terms.softness, 1 / curvature)
        gap, closed = level * terms.share, finite.all(axis=0)
        blur = np.where(closed, gap / span, np.sqrt(gap * softness))
        push = _SIDES * residuals
        # (push + root) / 2, written so that a far residual does not cancel it to zero.
        pressures = np.maximum(push, 0.0) + 2 * blur**2 / (np.hypot(push, 2 * blur) + abs(push))
        pressures += closed * blur
        slacks = gap / pressures
        slacks *= np.where(closed, span / slacks.sum(axis=0), 1.0)
        self.pressures, self.slacks = finite * pressures, np.where(finite, slacks, 1.0)
        from_ends = ends - _SIDES * self.slacks
        self.slopes = np.select(list(finite), list(from_ends), residuals / softness)

    @property
    def gap(self) -> float:
        """The terms' part of the duality gap."""
        return float(np.vdot(self.pressures, self.slacks))

    def linearize(self, inputs: Array) -> Array:
        """Prepare a step from these inputs. Returns each term's curvature."""
        terms = self.terms
        self._stiffness = self.pressures / self.slacks
        self._curvatures = 1 / (terms.softness + self._stiffness[0] + self._stiffness[1])
        self._residuals = inputs - terms.kink - terms.softness * self.slopes
        self._aims, self._pulls = np.zeros_like(self.slacks), self._residuals
        return self._curvatures

    def aimed_slopes(self) -> Array:
        """Return the slopes after a full step in which the inputs stayed."""
        return self.slopes + self._curvatures * self._pulls

    def move(self, input_moves: Array) -> Move:
        """Return the full step that goes with this change of the inputs."""
        slopes = self._curvatures * (self._pulls + input_moves)
        shrinkage = self._sides * slopes
        pressures = self._aims - self.pressures + self._stiffness * shrinkage
        fastest = max(
            np.max(shrinkage / self.slacks, initial=0.0),
            -np.min(pressures / (self.pressures + (self._sides == 0)), initial=0.0),
        )
        return Move(slopes, pressures, _CAUTION / max(fastest, _CAUTION))

    def correct(self, predictor: Move) -> None:
        """Aim only as low as the predictor got, and cancel its second-order error."""
        length, shrinkage = predictor.longest, self._sides * predictor.slopes
        pressures = self.pressures + length * predictor.pressures
        reached = np.vdot(pressures, self.slacks - length * shrinkage) / self.gap
        level = clamp(reached, 0.05, 1.0) ** 3 * self.gap / self.total_share
        # After a short predictor its error at full length is no guide.
        error = min(1.0, 2 * length) * predictor.pressures * shrinkage
        self._aims = (level * self._shares + error) / self.slacks
        self._pulls = self._residuals + self._aims[0] - self._aims[1]

    def advance(self, move: Move, length: float) -> None:
        self.slopes += length * move.slopes
        self.slacks -= self._sides * (length * move.slopes)
        self.pressures += length * move.pressures
