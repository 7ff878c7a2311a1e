"""The defaults of `minimize` and `solve_vi`. They are surestep's own, and have no theorems.

The step is a distance over the root of summed squared gradients, after Ivgi, Hinder and Carmon,
"DoG is SGD's Best Friend". Here the distance is that of the iterate from its own recent mean, the
gradients are the clipped differences, and both forget their past. So the step grows while there is
far to go, and shrinks as fast as the problem's curvature or sharpness allows.
"""

from dataclasses import dataclass
from typing import NamedTuple

from surestep._core import Array, Value
from surestep._rules.arithmetic import TINY, at_least, at_most
from surestep._rules.averaging import blend, recent_weight, significance
from surestep.methods._protocol import State
from surestep.methods._robust_gradient import estimate_gradient, nothing_learned
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox

_FIRST_REACH = 1e-4
# The step's multiplier starts at 1, since a few gradients make too little energy to restrain more.
_STEPS_PER_GAIN, _LARGEST_GAIN = 50, 4.0
# The reach and the energy fade like k to this power.
_FORGETTING = 3
_SLOW_RECENCY, _FAST_RECENCY = 2, 30
# The fast mean counts once it is this many times its jitter from the slow one, in squares.
_DRIFT = 3.0
# Extragradient's two steps, over `AutoShift`'s.
_EXPLORATION, _UPDATE = 4.0, 0.5


class _Path(NamedTuple):
    """Two means of the iterates, and how much of the way to the fast one to recommend."""

    slow: Array
    fast: Array
    reach: Value
    jitter: Value = 0.0
    drift: Value = 0.0

    def step(self, energy: Value, k: int) -> Value:
        gain = min(1 + k / _STEPS_PER_GAIN, _LARGEST_GAIN)
        # Before any gradient has been seen, a penalty must still be able to move x.
        return gain * self.reach / at_least(energy + (energy == 0), TINY) ** 0.5

    def extended(self, x: Array, term: Array, energy: Value, k: int, workers: Workers) -> "_Path":
        # Growing any faster would outrun the energy, which learns of an overshoot two steps late.
        wanted = at_most(workers.norm(x - self.slow), self.reach * (1 + (k + 1) ** -0.5))
        fading = (energy > 0) * _FORGETTING / (k + 1 + 4 * _FORGETTING)
        reach = at_least(self.reach * (1 - fading), wanted)
        weight = recent_weight(k, _FAST_RECENCY)
        slow = blend(self.slow, term, recent_weight(k, _SLOW_RECENCY))
        fast = blend(self.fast, term, weight)
        jitter = blend(self.jitter, workers.norm(term - fast) ** 2, weight)
        drift = significance(workers.norm(fast - slow) ** 2, _DRIFT * jitter)
        return _Path(slow, fast, reach, jitter, drift)


def _faded(energy: Value, k: int) -> Value:
    return energy * (1 - recent_weight(k + 1, _FORGETTING))


@dataclass(frozen=True)
class AutoShift:
    """Proximal SGD with shifts that sets its own step and clip level.

    It recommends a mean of the iterates, which is shorter while they are still drifting.
    """

    def start(self, x0: Array, workers: Workers) -> State:
        path = _Path(x0, x0, _FIRST_REACH * (1 + workers.norm(x0)))
        return State(x0, (path, 0.0, nothing_learned(x0, workers)))

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        path, energy, learned = state.memory
        drawn = estimate_gradient(state.x, learned, k, workers)
        energy = _faded(energy, k) + drawn.energy
        step = path.step(energy, k)
        x = prox(state.x - step * drawn.gradient, step)
        path = path.extended(x, x, energy, k, workers)
        return State(x, (path, energy, drawn.learned), x, step, drawn.clipped)

    def recommend(self, state: State, mean: Array) -> Array:
        path = state.memory[0]
        return blend(path.slow, path.fast, path.drift)


@dataclass(frozen=True)
class AutoExtragradient(AutoShift):
    """Extragradient with `AutoShift`'s step, clip level and shifts. It draws twice in a step.

    It looks farther ahead than it moves. A game's pull towards the solution goes with the product
    of the two steps, and the noise's push with the square of the second.
    """

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        path, energy, learned = state.memory
        first = estimate_gradient(state.x, learned, 2 * k, workers)
        energy = _faded(energy, k) + first.energy
        step = _EXPLORATION * path.step(energy, k)
        ahead = prox(state.x - step * first.gradient, step)
        second = estimate_gradient(ahead, first.learned, 2 * k + 1, workers)
        energy = energy + second.energy
        step = _UPDATE * path.step(energy, k)
        x = prox(state.x - step * second.gradient, step)
        path = path.extended(x, ahead, energy, k, workers)
        clipped = (1.0 * first.clipped + second.clipped) / 2
        return State(x, (path, energy, second.learned), ahead, step, clipped)
