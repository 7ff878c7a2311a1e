"""The defaults of `minimize` and `solve_vi`: DoG with restarts, on clipped and shifted gradients.

docs/oracle-defaults.md gives the whole method, what is proved of it, and what each constant earns.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surestep._core import Array, Value
from surestep._rules.arithmetic import TINY, at_least, at_most, or_else, root
from surestep._rules.averaging import blend
from surestep._rules.clipping import clip_factor
from surestep.methods._adaptive_clip import Clip, estimate_gradient, first_clips
from surestep.methods._dog import DISTANCE_KEPT, DoG
from surestep.methods._protocol import State
from surestep.methods._workers import Workers, select
from surestep.prox._protocol import Prox, is_separable

# The first distance is a share of the start's norm, plus a length for a start at the origin.
FIRST_SHARE, FIRST_LENGTH = 1e-4, 1e-6
# The multiples of DoG's step that all coordinates share, and that one may take alone.
SHARED_STEP, OWN_STEP = 1.6, 0.4
# No move is longer than this share of the radius, but for one that continues a straight stage.
LONGEST_MOVE = 0.4
# What the clip removed counts among the squares with this weight.
REMOVED_WEIGHT = 0.25
# The smoothed iterate is this share of the way from x to the stage's mean.
SMOOTHING = 0.4
# A game draws this many steps ahead of x.
LOOK_AHEAD = 2.0
# A stage has at least this many draws, plus this share of all so far, and grows by this at most.
SHORTEST_STAGE, STAGE_SHARE, STAGE_GROWTH = 8, 0.125, 3.0
# A stage's share of noise is 1 less this power of its straightness, and at least this much.
STRAIGHTNESS_POWER, LEAST_NOISE_SHARE = 8, 0.08
# A distance below this share of x's norm would be lost to rounding.
ROUNDING = 1e-14


class _Stage(NamedTuple):
    """The draws since the last restart, which was at `anchor`, and what earlier stages left."""

    x: Array
    anchor: Array
    mean: Array
    shared: DoG
    own: DoG
    answer: Array
    answer_weight: Value = 0.0
    last_distance: Value = 0.0
    last_noise_share: Value = 1.0
    last_mapping_sum: Value = 0.0
    length: Value = 0.0
    draws: Value = 0.0
    mapping_sum: Value = 0.0
    mapping_norms: Value = 0.0

    @property
    def smoothed(self) -> Array:
        return blend(self.x, self.mean, SMOOTHING)

    def recommended(self, discount: Value = 1.0) -> tuple[Array, Value]:
        """Return the mean of this stage and the earlier ones, and its weight in draws."""
        # A stage runs over only while x stands still, and then the past should fade.
        discount = discount * at_most(self.length / or_else(self.draws, 1.0), 1.0)
        weight = DISTANCE_KEPT * discount * self.answer_weight + self.draws
        return blend(self.answer, self.mean, self.draws / or_else(weight, 1.0)), weight

    def restarted(self, metric: Value, all_draws: int, workers: Workers) -> "_Stage":
        """Start again from the mean. Stages lengthen only while noise is what limits them."""
        net = root(workers.inner(self.mapping_sum, metric * self.mapping_sum))
        straightness = net / or_else(self.mapping_norms, 1.0)
        noise_share = at_least(1 - straightness**STRAIGHTNESS_POWER, LEAST_NOISE_SHARE)
        distance = self.shared.stage_distance
        shrinkage = at_most(distance / or_else(self.last_distance, TINY), 1.0)
        likeness = at_most(shrinkage, self.last_distance / or_else(distance, TINY))
        length = STAGE_GROWTH * likeness * noise_share * self.length
        return _Stage(
            self.smoothed,
            self.mean,
            self.mean,
            self.shared.restarted(noise_share, ROUNDING * workers.norm(self.x) + TINY),
            self.own.restarted(noise_share),
            *self.recommended(shrinkage),
            last_distance=distance,
            last_noise_share=noise_share,
            last_mapping_sum=self.mapping_sum,
            length=at_least(length, SHORTEST_STAGE + STAGE_SHARE * all_draws),
        )


class _Memory(NamedTuple):
    """`radius` is the farthest that x has been from `x0`. The last four made the last move."""

    x0: Array
    radius: Value
    stage: _Stage
    clips: tuple[Clip, ...]
    draws: int
    metric: Value
    probe: Array
    gradient: Value = 0.0
    steps: Value = TINY


@dataclass(frozen=True)
class AutoShift:
    """Proximal SGD with shifts that sets its own steps and clip level, and recommends a mean."""

    def start(self, x0: Array, workers: Workers) -> State:
        return State(x0)

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        if state.memory is None:
            return _first_draw(state.x, workers, prox)
        return _move(state.memory, self._probe(state.memory, prox), workers, prox)

    def recommend(self, state: State, mean: Array) -> Array:
        return state.x if state.memory is None else state.memory.stage.recommended()[0]

    def _probe(self, memory: _Memory, prox: Prox) -> Array:
        return memory.stage.smoothed

    def _retreated(self, state: State) -> State:
        """Go halfway back to the last point with a finite gradient, and halve the steps."""
        if (memory := state.memory) is None:
            return state
        stage = memory.stage
        x, mean = (stage.x + memory.probe) / 2, (stage.mean + memory.probe) / 2
        stage = stage._replace(x=x, mean=mean, shared=stage.shared.halved(), own=stage.own.halved())
        return state._replace(x=x, memory=memory._replace(stage=stage, steps=memory.steps / 2))


@dataclass(frozen=True)
class AutoExtragradient(AutoShift):
    """Extragradient with `AutoShift`'s steps, clip level and shifts. It moves twice in a step.

    Each move looks ahead along the draw before it, as in Popov's method. That, and restarting from
    a mean, damps the circling that a game's operator causes.
    """

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        first = super().advance(state, k, workers, prox)
        second = super().advance(first, k, workers, prox)
        return second._replace(clipped=(1.0 * first.clipped + second.clipped) / 2)

    def _probe(self, memory: _Memory, prox: Prox) -> Array:
        steps = LOOK_AHEAD * memory.steps
        return prox(memory.stage.x - steps * memory.gradient, steps)


def _first_draw(x0: Array, workers: Workers, prox: Prox) -> State:
    # A jump into the prox's set would pass for a huge gradient.
    x = prox(x0, TINY)
    radius = FIRST_SHARE * workers.norm(x) + FIRST_LENGTH
    stage = _Stage(x, x, x, DoG(radius), DoG(0.0), x, length=SHORTEST_STAGE)
    stage = stage._replace(last_mapping_sum=np.zeros_like(x))
    return State(x, _Memory(x, radius, stage, first_clips(x, workers), 1, 1.0, x), x)


def _move(memory: _Memory, probe: Array, workers: Workers, prox: Prox) -> State:
    """Draw at the probe and take a prox-gradient step, whose size only earlier draws have set."""
    x0, radius, stage, clips, draws, metric, *_ = memory
    # Near 1 while x breaks new ground, where a long step or a biased clip could carry it away.
    exploring = at_most(stage.shared.distance / radius, 1.0)
    weight = 1 / at_most(stage.length, draws)
    gradient, removed, clipped, clips = estimate_gradient(
        probe, clips, weight, exploring**2, workers
    )
    square = or_else(workers.inner(gradient, gradient), 1.0)
    step = SHARED_STEP / (1 + exploring) * stage.shared.step
    step = or_else(step, radius / root(square))

    steps = step * metric
    target = prox(stage.x - steps * gradient, steps)
    back = stage.x - target
    # If only rare draws move x, it takes long moves to get anywhere. They are measured by where the
    # draw was, and not by the radius, so that one overshoot cannot license the next.
    way = probe - x0
    onward = (workers.inner(back, way) < 0) & (workers.inner(back, stage.last_mapping_sum) > 0)
    outward = onward * workers.norm(way) / stage.last_noise_share
    longest = LONGEST_MOVE * at_least(radius, outward)
    taken = clip_factor(workers.norm(back), longest)
    x = blend(target, stage.x, 1 - taken)

    stage = _extended(stage, x, back / steps, removed / square, metric, workers, prox)
    if is_separable(prox):
        metric = at_least(OWN_STEP * stage.own.step / or_else(stage.shared.step, 1.0), 1.0)
    over = (stage.draws >= stage.length) & (stage.mapping_norms > 0)
    if np.any(over):
        stage = select(over, stage.restarted(memory.metric, draws, workers), stage)
    radius = at_least(radius, workers.norm(x - x0))
    memory = _Memory(x0, radius, stage, clips, draws + 1, metric, probe, gradient, taken * steps)
    return State(x, memory, x, step, clipped)


def _extended(
    stage: _Stage,
    x: Array,
    mapping: Array,
    removed: Value,
    metric: Value,
    workers: Workers,
    prox: Prox,
) -> _Stage:
    """Take in a move. Its prox-gradient mapping leaves out what only presses on a constraint."""
    mean = blend(stage.mean, x, 1 / (stage.draws + 1))
    offset = blend(x, mean, SMOOTHING) - stage.anchor
    square, inflation = workers.inner(mapping, metric * mapping), 1 + REMOVED_WEIGHT * removed
    distance = root(workers.inner(offset, offset / metric))
    own = stage.own
    if is_separable(prox):
        own = own.extended(abs(offset), inflation * mapping * mapping)
    return stage._replace(
        x=x,
        mean=mean,
        shared=stage.shared.extended(distance, inflation * square),
        own=own,
        draws=stage.draws + 1,
        mapping_sum=stage.mapping_sum + mapping,
        mapping_norms=stage.mapping_norms + root(square),
    )
