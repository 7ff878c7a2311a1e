"""The methods of Gorbunov et al., "High-Probability Convergence for Composite and Distributed
Stochastic Minimization and Variational Inequalities with Heavy-Tailed Noise", and their baselines.

Worker i keeps a shift h_i, which starts at 0, and draws a gradient G_i. With lam = `clip` and
nu = `shift_rate`, the estimate of the gradient is

    D_i = clip(G_i - h_i, lam);   est = mean(h_i + D_i);   then h_i <- h_i + nu D_i.

With `average`, a method recommends the mean of its iterates, as the theorems for convex and
monotone problems do. Without, it recommends the last, as those for strongly convex ones do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from surestep._core import Array, Checked, Schedule, Value
from surestep._core.checks import value_at
from surestep._rules.averaging import blend
from surestep._rules.clipping import clip_factor, shift_update, triangle_step, triangle_weight
from surestep.methods._protocol import State
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox


class _Estimate(NamedTuple):
    gradient: Array
    shifts: Sequence[Array]
    clipped: Value


@dataclass(frozen=True)
class _Shifted(Checked):
    """Proximal steps along the estimate. A subclass without a parameter has it switched off."""

    step: Schedule
    average: bool = field(default=False, kw_only=True)

    def start(self, x0: Array, workers: Workers) -> State:
        return State(x0, [np.zeros_like(x0)] * len(workers.oracles))

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        step = value_at(self.step, k, "step")
        gradient, shifts, clipped = self._estimate(state.x, state.memory, k, workers)
        x = prox(state.x - step * gradient, step)
        return State(x, shifts, x, step, clipped)

    def recommend(self, state: State, mean: Array) -> Array:
        return mean if self.average else state.x

    def _estimate(self, x: Array, shifts: Sequence[Array], k: int, workers: Workers) -> _Estimate:
        level = value_at(getattr(self, "clip", math.inf), k, "clip")
        rate = value_at(getattr(self, "shift_rate", 0.0), k, "shift_rate")
        estimates, learned, clipped = [], [], []
        for gradient, shift in zip(workers.draw(x), shifts, strict=True):
            norm = workers.norm(difference := gradient - shift)
            estimate, shift = shift_update(shift, difference, clip_factor(norm, level), rate)
            estimates.append(estimate)
            learned.append(shift)
            clipped.append(norm > level)
        estimate, share = workers.mean(estimates, clipped)
        return _Estimate(estimate, learned, share)


@dataclass(frozen=True)
class ProxSGD(_Shifted):
    """x <- prox(x - step mean(G_i)). Under infinite variance its error has heavy tails too."""


@dataclass(frozen=True)
class ProxClippedSGD(_Shifted):
    """x <- prox(x - step mean(clip(G_i, lam))). With no prox, this is clipped SGD.

    It is the naive method: where a worker's gradient at the solution is longer than lam, the
    solution is not a fixed point.
    """

    clip: Schedule


@dataclass(frozen=True, eq=False)
class ProxClippedSGDStar(ProxClippedSGD):
    """x <- prox(x - step est), with each h_i fixed at its worker's gradient at the solution.

    `shifts` is that gradient, or a stack with one for each worker.
    """

    shifts: ArrayLike

    def start(self, x0: Array, workers: Workers) -> State:
        shifts = np.array(self.shifts, float)
        stack = (workers.count, *x0.shape)
        if shifts.shape not in (x0.shape, stack) or not np.isfinite(shifts).all():
            raise ValueError(f"shifts must be finite, of shape {x0.shape} or {stack}.")
        return State(
            x0, list(np.broadcast_to(shifts, stack)[workers.first :][: len(workers.oracles)])
        )


@dataclass(frozen=True)
class ProxClippedSGDShift(ProxClippedSGD):
    """x <- prox(x - step est), with learned shifts.

    >>> import surestep
    >>> method = ProxClippedSGDShift(step=0.5, clip=0.5, shift_rate=0.5)
    >>> oracle = lambda x, rng: (None, x - 3)
    >>> surestep.minimize(oracle, [0.0], method, surestep.prox.L1(1.0), steps=100).x
    array([2.])
    """

    shift_rate: Schedule


@dataclass(frozen=True)
class ProxClippedSGDAShift(ProxClippedSGDShift):
    """The same update for an operator. It needs star-cocoercivity, and cycles on bilinear games."""


@dataclass(frozen=True)
class ProxClippedSSTMShift(ProxClippedSGDShift):
    """The accelerated method. `step` is 1 / (a L), and from y = z = x0 and S = 0:

        s = (k + 2) step / 2;   x = (S y + s z) / (S + s);   z <- prox_s(z - s est(x));
        y <- (S y + s z) / (S + s);   S <- S + s.

    Its iterate is y.
    """

    def start(self, x0: Array, workers: Workers) -> State:
        return State(x0, (x0, 0.0, super().start(x0, workers).memory))

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        y, (z, total, shifts) = state.x, state.memory
        step = triangle_step(value_at(self.step, k, "step"), k)
        weight = triangle_weight(step, total)
        gradient, shifts, clipped = self._estimate(blend(y, z, weight), shifts, k, workers)
        z = prox(z - step * gradient, step)
        y = blend(y, z, weight)
        return State(y, (z, total + step, shifts), y, step, clipped)


@dataclass(frozen=True)
class ProxClippedSEGShift(ProxClippedSGDShift):
    """Extragradient: u = prox(x - step est1(x)); x <- prox(x - step est2(u)).

    The two estimates have their own shifts and draws. The mean is that of the points u.
    """

    average: bool = field(default=True, kw_only=True)

    def start(self, x0: Array, workers: Workers) -> State:
        return State(x0, (super().start(x0, workers).memory,) * 2)

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        step = value_at(self.step, k, "step")
        first = self._estimate(state.x, state.memory[0], k, workers)
        ahead = prox(state.x - step * first.gradient, step)
        second = self._estimate(ahead, state.memory[1], k, workers)
        x = prox(state.x - step * second.gradient, step)
        clipped = (1.0 * first.clipped + second.clipped) / 2
        return State(x, (first.shifts, second.shifts), ahead, step, clipped)
