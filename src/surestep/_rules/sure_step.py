"""The numbers behind a step of the network optimizer, SureStep. docs/pytorch.md gives the reasons.

The step is (IMA-SPS_safe) in Adam's metric D, from the means of past batches. With u the clipped
gradient over its clip level, these words are ours:

- the *power* is <u, u / D>, the squared norm in that metric;
- the *lead* is <u, z - y>, as in `polyak`, and is negative in steady descent;
- the *jitter* is the mean change of the loss from one step to the next;
- a loss is *silent* while it has always been 0, as a policy gradient's surrogate can be.
"""

from typing import NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_least, at_most, clamp, or_else
from surestep._rules.averaging import blend, recent_weight
from surestep._rules.polyak import polyak_step
from surestep._rules.updates import ScheduleFree

_DECAY = 0.99
# Added to D. Gradients are divided by their clip level, so it has no units.
_FLOOR = 1e-8
# Until there have been so many steps, the means may be mostly one bad batch. So a norm that many
# times below their own pulls them down at once.
_OPENING, _OPENING_DROP = 4, 10.0
# A loss counts for at most this many jitters above the mean.
_LOSS_OUTLIER = 4.0
# A loss that does not jitter at all still allows this step.
_SMALLEST_STEP = 1e-4
_FADING_STEPS = 100
# A loss under this share of the gradient's norm, from the first step on, is zero but for rounding.
_SILENCE = 1e-4


class Statistics(NamedTuple):
    """Moving averages, all with outliers capped, and the last loss, capped and not.

    Checkpoints store them under these names.
    """

    mean_norm: Value
    peak_norm: Value
    mean_loss: Value
    mean_jitter: Value
    mean_power: Value
    mean_lead: Value
    last_loss: Value
    last_raw_loss: Value


class Batch(NamedTuple):
    """This batch's loss and its gradient's two norms, and the last batch's power and lead."""

    loss: Value
    norm: Value
    l1_norm: Value
    power: Value
    lead: Value


class SureStepRule(NamedTuple):
    """The ingredients that the benchmarks vary, at their defaults."""

    # Gradients are taken at y = momentum x + (1 - momentum) z.
    momentum: float = 0.8
    warm_up: float = 50.0
    gain: float = 0.6
    # A gradient is clipped to this many peak norms, and is an outlier beyond that many.
    clip: float = 0.5
    outlier: float = 2.0
    # The peak is at most this many mean norms, so that a wild spell is forgotten.
    highest_peak: float = 1000.0
    # The loss is thought to be at most this many jitters above what it can reach.
    jitters: float = 10.0
    # Steps up to this need no evidence. It fades like 1 / sqrt(steps).
    largest_step: float = 0.025
    # Longer ones are earned by steady descent.
    descent_credit: float = 3.0

    def plan(
        self, old: Statistics, steps: Value, batch: Batch, bound: Value, robust: bool
    ) -> tuple[Statistics, ScheduleFree, Value]:
        """Return the new statistics, the update before decay, and whether g is an outlier."""
        weight, opening = _moving_weight(steps + 1), 1.0 * (steps < _OPENING)
        typical = or_else(old.mean_norm, batch.norm)
        typical = blend(typical, at_most(typical, _OPENING_DROP * batch.norm), opening)
        peak = old.peak_norm * (steps > _OPENING)
        largest_usual = self.outlier * at_least(typical, peak)
        mean_norm = blend(typical, at_most(batch.norm, largest_usual), weight)
        # One high loss may be an outlier. Two in a row are a change.
        ceiling = at_least(old.mean_loss + _LOSS_OUTLIER * old.mean_jitter, old.last_raw_loss)
        loss = blend(at_most(batch.loss, ceiling), batch.loss, opening)
        jitter = abs(loss - old.last_loss) * at_most(steps, 1.0)
        # The first direction is the gradient's sign, so its power is known beforehand.
        first_power = batch.l1_norm / at_least(batch.norm, TINY) * (old.mean_power == 0)
        power = or_else(batch.power, first_power)
        new = Statistics(
            mean_norm=mean_norm,
            peak_norm=clamp(peak, mean_norm, self.highest_peak * mean_norm),
            mean_loss=blend(old.mean_loss, loss, weight),
            mean_jitter=blend(old.mean_jitter, jitter, _moving_weight(at_least(steps, 1.0))),
            mean_power=blend(or_else(old.mean_power, power), power, weight),
            mean_lead=blend(old.mean_lead, batch.lead, weight),
            last_loss=loss,
            last_raw_loss=batch.loss,
        )

        level = self.clip * new.peak_norm
        polyak_excess = self.gain * (new.mean_loss - bound) + level * batch.lead
        silent = 1.0 * (new.mean_loss == 0)
        limit = self._limit(new, steps, level, silent)
        excess = blend(at_most(polyak_excess, limit), limit, silent)
        step = polyak_step(excess, level * power, level * new.mean_power)
        step = step * (steps + 1) / (steps + self.warm_up)
        scale = 1 / at_least(at_least(batch.norm * robust, level), TINY)
        mean_weight = recent_weight(steps, 2)
        z_share = 1 - self.momentum * (1 - mean_weight)
        update = ScheduleFree(step, 0.0, scale, weight, _FLOOR, mean_weight, z_share)
        return new, update, batch.norm > largest_usual

    def heard(self, old: Statistics, loss: Value, norm: Value) -> Value:
        """Return the loss, or exactly 0 if it is still silent."""
        speaks = (old.mean_loss != 0) | (abs(loss) > _SILENCE * at_least(old.peak_norm, norm))
        return loss * speaks

    def x_from(self, y: Value, z: Value) -> Value:
        return blend(y, z, 1 - 1 / self.momentum)

    def y_from(self, x: Value, z: Value) -> Value:
        return blend(x, z, 1 - self.momentum)

    def _limit(self, means: Statistics, steps: Value, level: Value, silent: Value) -> Value:
        """Return the most that the loss can plausibly fall, whatever its lower bound says."""
        power = level * means.mean_power
        # With no loss to go by, allow what a move of length 1 would gain.
        by_jitter = self.jitters * means.mean_jitter + _SMALLEST_STEP * power + silent * level
        largest = self.largest_step * (1 + (steps + 1) / _FADING_STEPS) ** -0.5
        descent = level * at_least(-means.mean_lead, 0.0)
        return at_most(by_jitter, largest * power) + self.descent_credit * descent


def _moving_weight(count: Value) -> Value:
    """Return the newest of `count` samples' share in a bias-corrected moving average."""
    return (1 - _DECAY) / (1 - _DECAY**count)
