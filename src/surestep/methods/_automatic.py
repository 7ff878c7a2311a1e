"""The defaults of `minimize` and `solve_vi`: DoG that forgets, on clipped and shifted gradients.

DoG is from Ivgi, Hinder and Carmon, "DoG is SGD's Best Friend". docs/oracle-defaults.md gives the
whole method, what is proved of it, and what each constant earns.
"""

from dataclasses import dataclass
from typing import NamedTuple

from surestep._core import Array, Value
from surestep._rules.arithmetic import TINY, at_least, at_most, clamp, or_else, root
from surestep._rules.averaging import blend, recent_weight
from surestep._rules.clipping import clip_factor
from surestep.methods._adaptive_clip import Clips, estimate_gradient, first_clips
from surestep.methods._protocol import State
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox, is_separable

# The first radius is a share of the start's norm, plus a length for a start at the origin.
FIRST_SHARE, FIRST_LENGTH = 1e-4, 1e-6
# The slow rate is SLOW / (age + HEAD_START), and the fast one FAST / (age + FAST).
SLOW, HEAD_START, FAST = 2.0, 60.0, 16.0
# The age follows DoG's regret bound to this power, so a far or steep start is soon forgotten.
AGE_POWER = 0.55
# The smoothed iterate is this share of the way from x to the fast mean.
SMOOTHING = 0.6
# No move is longer than this many radii.
LONGEST_MOVE = 1.5
# A gradient this many times the root of all remembered squares is of a new kind.
SURPRISE = 100.0
# A coordinate may take this share of its own DoG step. In a game, its gain is taken to this power.
OWN_STEP, GAME_POWER = 0.4, 0.5
# The step is this many times as long while this share of the path goes the rare gradients' way.
STRAIGHT_STEP, STRAIGHT = 3.0, 0.45
# The slow mean is the answer until its squared distance from the fast one is this many variances.
DRIFT = 1.7
# A radius below this share of x's norm would be lost to rounding.
_ROUNDING = 1e-14


class _DoG(NamedTuple):
    """The figures of one step size, or arrays of them with an entry for each coordinate."""

    radius: Value
    squares: Value = 0.0

    @property
    def step(self) -> Value:
        """It is 0 until there has been a gradient."""
        return (self.squares > 0) * self.radius / root(or_else(self.squares, 1.0))

    def reaching(self, distance: Value) -> "_DoG":
        return _DoG(at_least(self.radius, distance), self.squares)

    def extended(self, square: Value, rate: Value) -> "_DoG":
        """Nothing fades while x stands still, since the next gradient may be as large as ever."""
        kept = 1 - rate * (square > 0)
        return _DoG(kept * self.radius, kept * kept * self.squares + square)

    def halved(self) -> "_DoG":
        return _DoG(self.radius, 4 * self.squares)


class _Path(NamedTuple):
    """Two means of the iterates, and the variance about the fast one.

    `net` and `length` are the faded sums of the prox-gradient mappings, and of their norms.
    """

    fast: Array
    slow: Array
    net: Array
    length: Value = 0.0
    variance: Value = 0.0
    slow_share: Value = 0.0

    def extended(
        self, x: Array, mapping: Array, fast_rate: Value, slow_rate: Value, workers: Workers
    ) -> "_Path":
        fast, slow = blend(self.fast, x, fast_rate), blend(self.slow, x, slow_rate)
        scatter, lag = (workers.inner(v, v) for v in (x - fast, fast - slow))
        variance = blend(self.variance, scatter, fast_rate)
        net = (1 - slow_rate) * self.net + mapping
        length = (1 - slow_rate) * self.length + workers.norm(mapping)
        slow_share = at_most(DRIFT * variance, lag) / or_else(lag, 1.0)
        return _Path(fast, slow, net, length, variance, slow_share)


class _Memory(NamedTuple):
    """`age` counts the draws that still tell of the present, and `record` is the largest square.

    The last four made the last move.
    """

    x0: Array
    path: _Path
    shared: _DoG
    own: _DoG
    clips: Clips
    draws: int
    age: Value
    regret: Value
    record: Value
    probe: Array
    gradient: Value = 0.0
    metric: Value = 1.0
    steps: Value = TINY


@dataclass(frozen=True)
class AutoShift:
    """Proximal SGD with shifts that sets its own steps and clip level, and recommends a mean."""

    def start(self, x0: Array, workers: Workers) -> State:
        return State(x0)

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        if state.memory is None:
            # A jump into the prox's set would pass for a huge gradient.
            x = prox(state.x, TINY)
            dogs = _DoG(FIRST_SHARE * workers.norm(x) + FIRST_LENGTH), _DoG(0.0)
            clips = first_clips(x, workers)
            return State(x, _Memory(x, _Path(x, x, 0 * x), *dogs, clips, 1, 0.0, 0.0, 0.0, x), x)
        return self._move(state.x, state.memory, workers, prox)

    def recommend(self, state: State, mean: Array) -> Array:
        if state.memory is None:
            return state.x
        path = state.memory.path
        return blend(path.fast, path.slow, path.slow_share)

    def _points(
        self, x: Array, memory: _Memory, fast_rate: Value, prox: Prox
    ) -> tuple[Array, Array, Array]:
        """Return where the move starts, the smoothed iterate, and where to draw."""
        smoothed = blend(x, memory.path.fast, SMOOTHING)
        return x, smoothed, smoothed

    def _metric(self, gains: Array) -> Array:
        return gains

    def _move(self, x: Array, memory: _Memory, workers: Workers, prox: Prox) -> State:
        """Draw, and take a prox-gradient step whose size only earlier draws have set."""
        x0, path, shared, own, clips, draws, age, last_regret, record, *_, metric, _ = memory
        fast_rate, slow_rate = recent_weight(age, FAST), SLOW / (age + HEAD_START)
        origin, smoothed, probe = self._points(x, memory, fast_rate, prox)
        offset = smoothed - path.slow
        distance = root(workers.inner(offset, offset / metric))
        shared = shared.reaching(at_least(distance, _ROUNDING * workers.norm(x) + TINY))
        step = shared.step
        if separable := is_separable(prox):
            own = own.reaching(abs(offset))
            metric = self._metric(at_least(OWN_STEP / or_else(step, 1.0) * own.step, 1.0))
        # Where rare draws lead, it takes long moves to get anywhere. The other way lies a runaway.
        led = clips.skewed & (workers.inner(path.net, clips.lengths.total) > 0)
        straight = led & (workers.norm(path.net) > STRAIGHT * path.length)
        step = step * blend(1.0, STRAIGHT_STEP, straight)

        level_rate = at_least(slow_rate, 1 / draws)
        gradient, clipped, clips = estimate_gradient(probe, clips, fast_rate, level_rate, workers)
        step = or_else(step, shared.radius / or_else(workers.norm(gradient), 1.0))
        steps = step * metric
        target = prox(origin - steps * gradient, steps)
        # The prox-gradient mapping leaves out what only presses on a constraint.
        mapping = (origin - target) / steps
        square = workers.inner(mapping, metric * mapping)
        # If x converged before a rare gradient showed, the radius must cover that draw's effect.
        record = at_least(record, square)
        effect = workers.norm(x - x0) * root(square / or_else(record, 1.0)) / draws
        shared = shared.reaching((square > SURPRISE**2 * shared.squares) * effect)
        taken = clip_factor(step * root(square), LONGEST_MOVE * shared.radius)
        x = blend(target, origin, 1 - taken)

        path = path.extended(x, mapping, fast_rate, slow_rate, workers)
        shared = shared.extended(square, slow_rate)
        own = own.extended(mapping * mapping, slow_rate) if separable else own
        regret = shared.radius * root(shared.squares)
        change = (regret / or_else(last_regret, or_else(regret, 1.0))) ** AGE_POWER
        age = clamp(change * (age + HEAD_START) - HEAD_START + 1, 0.0, draws)
        figures = draws + 1, age, regret, record, probe, gradient, metric, steps
        memory = _Memory(x0, path, shared, own, clips, *figures)
        return State(x, memory, x, step, clipped)

    def _retreated(self, state: State) -> State:
        """Go halfway back to the last point with a finite gradient, and halve the steps."""
        if (memory := state.memory) is None:
            return state
        x, fast = (state.x + memory.probe) / 2, (memory.path.fast + memory.probe) / 2
        memory = memory._replace(path=memory.path._replace(fast=fast), steps=memory.steps / 2)
        memory = memory._replace(shared=memory.shared.halved(), own=memory.own.halved())
        return state._replace(x=x, memory=memory)


@dataclass(frozen=True)
class AutoExtragradient(AutoShift):
    """Extragradient with `AutoShift`'s steps, clip level and shifts. It moves twice in a step.

    Each move looks ahead along the draw before it, as in Popov's method, and leans toward a mean of
    the iterates, as in Halpern's. Both damp the circling that a game's operator causes.
    """

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        first = super().advance(state, k, workers, prox)
        second = super().advance(first, k, workers, prox)
        return second._replace(clipped=(1.0 * first.clipped + second.clipped) / 2)

    def _points(
        self, x: Array, memory: _Memory, fast_rate: Value, prox: Prox
    ) -> tuple[Array, Array, Array]:
        smoothed = blend(x, memory.path.fast, SMOOTHING * fast_rate)
        return smoothed, smoothed, prox(smoothed - memory.steps * memory.gradient, memory.steps)

    def _metric(self, gains: Array) -> Array:
        """A player's gradient does not grow as it strays, so nothing else would hold its step."""
        return gains**GAME_POWER
