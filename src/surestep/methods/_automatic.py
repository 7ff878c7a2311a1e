"""The defaults of `minimize` and `solve_vi`. They are surestep's own, and have no theorems."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surestep._core import Array, Value
from surestep._rules.arithmetic import TINY
from surestep._rules.averaging import blend
from surestep.methods._path import Path
from surestep.methods._protocol import State
from surestep.methods._robust_gradient import Learned, estimate_gradient, nothing_learned
from surestep.methods._step_sizes import StepSizes
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox, is_separable

# `AutoShift` draws this share of the way from x to its fast mean.
_SMOOTHING = 0.6
# `AutoExtragradient` draws this many steps ahead of x. A clipped estimate lags by about two
# draws, and a probe that lagged too would feed the circling.
_LOOK_AHEAD = 3.0


class _Memory(NamedTuple):
    """`gradient` and `steps` made the last move."""

    path: Path
    sizes: StepSizes
    learned: tuple[Learned, ...]
    gradient: Array
    steps: Value = TINY
    draws: int = 0


def _begun(state: State, workers: Workers, prox: Prox) -> State:
    if state.memory is not None:
        return state
    # A jump into the prox's set would pass for a huge gradient.
    x = prox(state.x, TINY)
    sizes = StepSizes.first(x, is_separable(prox), workers)
    return State(x, _Memory(Path(x, x, x, x), sizes, nothing_learned(x, workers), np.zeros_like(x)))


def _move(origin: Array, probe: Array, memory: _Memory, workers: Workers, prox: Prox) -> State:
    """Draw at the probe, and take a prox-gradient step from the origin."""
    path, sizes, learned, _, _, draws = memory
    drawn = estimate_gradient(probe, learned, draws, sizes.age, sizes.metric, workers)
    sizes = sizes.primed(drawn.gradient, workers)
    step = sizes.limited(drawn.surprise)
    steps = step * sizes.metric
    # One draw alone has no scale to be clipped to, so the first only teaches.
    x = prox(origin - steps * drawn.gradient, steps) if draws else origin
    later = path.extended(x, sizes.age, sizes.metric, workers)
    # A surge of the gradient is a wall, and bouncing off it must not pass for travel.
    offset = (1 - drawn.surging) * abs(later.middle - path.slow)
    sizes = sizes.updated((origin - x) / steps, drawn.variance, x, offset, draws + 1, workers)
    memory = _Memory(later, sizes, drawn.learned, drawn.gradient, steps, draws + 1)
    return State(x, memory, x, step, drawn.clipped)


@dataclass(frozen=True)
class AutoShift:
    """Proximal SGD with shifts that sets its own steps and clip level.

    It recommends a mean of the iterates, which is shorter while they are still drifting.
    """

    def start(self, x0: Array, workers: Workers) -> State:
        return State(x0)

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        x, memory, *_ = _begun(state, workers, prox)
        return _move(x, blend(x, memory.path.fast, _SMOOTHING), memory, workers, prox)

    def recommend(self, state: State, mean: Array) -> Array:
        return state.x if state.memory is None else state.memory.path.recommended

    def _retreated(self, state: State) -> State:
        """Go halfway back to the iterates' long mean, and halve the steps."""
        if (memory := state.memory) is None:
            return state
        path = memory.path.contracted()
        memory = memory._replace(path=path, sizes=memory.sizes.halved(), steps=memory.steps / 2)
        return state._replace(x=(state.x + path.long) / 2, memory=memory)


@dataclass(frozen=True)
class AutoExtragradient(AutoShift):
    """Extragradient with `AutoShift`'s steps, clip level and shifts. It moves twice in a step.

    Each move looks ahead along the draw before it, as in Popov's method, and leans toward the
    iterates' mean, as in Halpern's. Both damp the circling that a game's operator causes.
    """

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        first = self._half(_begun(state, workers, prox), workers, prox)
        second = self._half(first, workers, prox)
        return second._replace(clipped=(1.0 * first.clipped + second.clipped) / 2)

    def _half(self, state: State, workers: Workers, prox: Prox) -> State:
        memory = state.memory
        origin = blend(state.x, memory.path.slow, 1 / (memory.sizes.age + 2))
        reach = _LOOK_AHEAD * memory.steps
        return _move(origin, prox(origin - reach * memory.gradient, reach), memory, workers, prox)
