"""The numbers behind a step of the network optimizer, SureStep. docs/pytorch.md gives the reasons.

With u the clipped gradient over its clip level, and d the direction, these words are ours:

- the *count* is the number of weights that have a gradient, or have had one;
- the *jitter* is how much the gradient's norm changes from one step to the next, from 0 to 1;
- the *power* is <u, d>, the squared norm in the direction's metric;
- the *lead* is <u, z - y>, as in `polyak`, and is negative in steady descent.
"""

from typing import Literal, NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_least, at_most, clamp, or_else
from surestep._rules.averaging import blend, recent_weight
from surestep._rules.polyak import LARGEST_STEP, polyak_step
from surestep._rules.updates import Follow, ScheduleFree

Bound = Value | Literal["auto"] | None
# It stands for a loss that was not given, and breaks the automatic bound.
MISSING_LOSS = -1.0

_DECAY = 0.99
# Added to Adam's divisor. Gradients are divided by their clip level, so it has no units.
_FLOOR = 1e-8
# Until there have been so many steps, the mean norm may be mostly one bad batch. So a norm that
# many times below it pulls it down at once.
_OPENING, _OPENING_DROP = 4, 10.0
# A norm counts toward the mean up to this many peaks, and is an outlier beyond.
_OUTLIER = 2.0
# The peak is at most this many mean norms, so that a wild spell is forgotten.
_HIGHEST_PEAK = 1000.0


class Statistics(NamedTuple):
    """The last gradient's norm, moving averages, and how often the bound was broken."""

    gradient_norm: Value = 0.0
    mean_norm: Value = 0.0
    peak_norm: Value = 0.0
    mean_jitter: Value = 0.0
    mean_count: Value = 0.0
    mean_power: Value = 0.0
    mean_lead: Value = 0.0
    mean_loss: Value = 0.0
    below_bound: Value = 0.0


class Batch(NamedTuple):
    """This batch's loss and the sums of `MeasureSizes`, and then the last move's sums."""

    loss: Value
    squared_norm: Value
    squared_weights: Value
    count: Value
    power: Value
    lead: Value
    last_count: Value


class Plan(NamedTuple):
    """What a step does, before any group's `lr` and decay."""

    statistics: Statistics
    step: Value
    outlier: Value
    scale: Value
    square_weight: Value
    mean_weight: Value


class SureStepRule(NamedTuple):
    """The ingredients that the benchmarks vary, at their defaults."""

    # A step's length over all the weights is this over the noise.
    length: float = 0.27
    # A small model counts as having this many more weights.
    extra_count: float = 40_000.0
    least_noise: float = 0.08
    # Jitter counts for more as a run goes on: its square doubles after so many steps.
    fading_steps: float = 1000.0
    warm_up: float = 10.0
    # Steady descent earns longer steps, and none is longer than this share of the weights' norm.
    descent_credit: float = 3.0
    longest_share: float = 0.3
    # When z has overshot, the step stays long enough to fetch it back, or y would drift after it.
    repayment: float = 1.0
    # The less noise there is, the more the average favours recent steps.
    recency: float = 0.5
    # Gradients are taken at y = momentum x + (1 - momentum) z.
    momentum: float = 0.8
    # A gradient is clipped to this many peak norms.
    clip: float = 0.5
    # The automatic bound of 0 is only a guess, so it leaves at least this share of a step.
    least_share: float = 0.1

    def plan(self, old: Statistics, steps: Value, batch: Batch, bound: Bound, robust: bool) -> Plan:
        t, norm = steps + 1, batch.squared_norm**0.5
        weight = (1 - _DECAY) / (1 - _DECAY**t)
        mean_norm, peak_norm, outlier = _track_norm(old, steps, norm, weight, robust)
        both = at_least(norm + old.gradient_norm, TINY)
        count = at_least(batch.count, batch.last_count)
        new = Statistics(
            norm,
            mean_norm,
            peak_norm,
            mean_jitter=blend(
                old.mean_jitter, 1 - 2 * at_most(norm, old.gradient_norm) / both, weight
            ),
            # It starts from 0 and lags the count, which warms up a run and a late layer alike.
            mean_count=blend(old.mean_count, count, 1 / self.warm_up),
            mean_power=blend(old.mean_power, batch.power, weight),
            mean_lead=blend(old.mean_lead, batch.lead, weight),
            mean_loss=blend(old.mean_loss, batch.loss, weight),
            below_bound=old.below_bound,
        )

        level, count = self.clip * peak_norm, at_least(at_least(count, new.mean_count), 1.0)
        noise = (self.least_noise**2 + new.mean_jitter**2 * (1 + t / self.fading_steps)) ** 0.5
        usual = self.length / (noise * (count + self.extra_count) ** 0.5)
        earned = self.descent_credit * polyak_step(-new.mean_lead, batch.power, new.mean_power)
        owed = self.repayment * polyak_step(new.mean_lead, batch.power, new.mean_power)
        # The second term lets weights leave zero.
        longest = self.longest_share * batch.squared_weights**0.5 + usual / t**2
        step = clamp(usual + earned, owed, longest) * new.mean_count / count

        if bound is not None:
            bound, share = (0.0, self.least_share) if isinstance(bound, str) else (bound, 0.0)
            # At a true bound the gradient would vanish. GRPO's loss is always at 0.
            at_bound = (new.mean_loss == bound) & (norm > 0)
            new = new._replace(below_bound=old.below_bound + ((batch.loss < bound) | at_bound))
            # The first direction is the gradient's sign, whose power is at most this.
            power = or_else(batch.power, count**0.5)
            excess = new.mean_loss - bound + level * batch.lead
            cap = polyak_step(excess, level * power, level * new.mean_power)
            # A bound that has been broken tells nothing.
            step = clamp(cap + LARGEST_STEP * (new.below_bound > 0), share * step, step)

        scale = 1 / at_least(at_least(norm * robust, level), TINY)
        mean_weight = recent_weight(steps, 2 + self.recency / noise)
        return Plan(new, step, outlier, scale, weight, mean_weight)

    def move(self, plan: Plan, step: Value, decay: Value, moving: Value) -> ScheduleFree:
        """Return a group's update. Unless it is `moving`, even its averages stand still."""
        scale, square_weight, mean_weight = (moving * each for each in plan[-3:])
        z_share = 1 - self.momentum * (1 - mean_weight)
        return ScheduleFree(Follow(step, decay, scale, mean_weight, z_share), square_weight, _FLOOR)

    def x_from(self, y: Value, z: Value) -> Value:
        return blend(y, z, 1 - 1 / self.momentum)

    def y_from(self, x: Value, z: Value) -> Value:
        return blend(x, z, 1 - self.momentum)


def _track_norm(
    old: Statistics, steps: Value, norm: Value, weight: Value, robust: bool
) -> tuple[Value, Value, Value]:
    """Return the new mean and peak of the norm, and whether this one is an outlier."""
    typical = or_else(old.mean_norm, norm)
    typical = blend(typical, at_most(typical, _OPENING_DROP * norm), 1.0 * (steps < _OPENING))
    peak = old.peak_norm * (steps > _OPENING)
    largest_usual = _OUTLIER * at_least(typical, peak)
    # Unclipped gradients count in full, or u would be huge while the level caught up.
    mean = blend(typical, at_most(norm, largest_usual) if robust else norm, weight)
    return mean, clamp(peak, mean, _HIGHEST_PEAK * mean), robust & (norm > largest_usual)
