"""The numbers behind a step of the network optimizer, SureStep.

The step is Polyak's, (loss - bound) / <g, g / D>, from the means of past batches. A bound that the
loss cannot reach would keep it too large, so the loss's own behaviour limits it as well.
"""

from typing import NamedTuple

from surestep.rules.arithmetic import TINY, Value, at_least, at_most, clamp, or_else
from surestep.rules.averaging import blend, linear_weight
from surestep.rules.polyak import polyak_step

# Gradients are taken at y = MOMENTUM x + (1 - MOMENTUM) z.
MOMENTUM = 0.8
# Added to D. Gradients are divided by their clip level, so it has no units.
FLOOR = 1e-8
_DECAY = 0.99
_WARM_UP = 50
_GAIN = 0.6
# A gradient is clipped to this many peak norms, and is an outlier beyond that many.
_CLIP, _OUTLIER = 0.5, 2.0
# The peak is at most this many mean norms, so that a wild spell is forgotten.
_HIGHEST_PEAK = 1000.0
# A loss counts for at most this many jitters above the mean.
_LOSS_OUTLIER = 4.0
# The loss is thought to be at most this many jitters above what it can reach.
_JITTERS = 10.0
# Steps within these limits need no evidence. The larger fades like 1 / sqrt(steps).
_SMALLEST_STEP, _LARGEST_STEP, _FADING_STEPS = 1e-4, 0.025, 100
# Longer ones are earned by steady descent.
_DESCENT_CREDIT = 3.0
# Until there have been so many steps, the means may be mostly one bad batch.
_OPENING = 4


class Means(NamedTuple):
    """Moving averages, all with outliers capped, and the last loss, capped and not.

    The jitter is the change of the loss between steps. With u the clipped gradient over its clip
    level, the power is <u, u / D> and the lead <u, z - y>, which is negative in steady descent.

    The level follows the mean norm's peak. If it followed the mean down, a rare class's gradients
    would be clipped ever harder as the common class's shrank, until the model ignored them.
    """

    mean_norm: Value
    peak_norm: Value
    mean_loss: Value
    mean_jitter: Value
    mean_power: Value
    mean_lead: Value
    last_loss: Value
    last_raw_loss: Value


class Plan(NamedTuple):
    """A step's coefficients. `scale` turns the gradient into u."""

    step: Value
    scale: Value
    square_weight: Value
    mean_weight: Value
    outlier: Value


def plan_step(
    old: Means,
    steps: Value,
    loss: Value,
    bound: Value,
    norm: Value,
    power: Value,
    lead: Value,
    robust: bool,
) -> tuple[Means, Plan]:
    """`norm` is this gradient's. `power` and `lead` are the previous one's."""
    weight, opening = _moving_weight(steps + 1), steps < _OPENING
    typical = or_else(old.mean_norm, norm)
    typical = blend(typical, at_most(typical, 10 * norm), 1.0 * opening)
    peak = old.peak_norm * (steps > _OPENING)
    largest_usual = _OUTLIER * at_least(typical, peak)
    mean_norm = blend(typical, at_most(norm, largest_usual), weight)
    # One high loss may be an outlier. Two in a row are a change.
    ceiling = at_least(old.mean_loss + _LOSS_OUTLIER * old.mean_jitter, old.last_raw_loss)
    raw_loss, loss = loss, blend(at_most(loss, ceiling), loss, 1.0 * opening)
    jitter = abs(loss - old.last_loss) * at_most(steps, 1.0)
    means = Means(
        mean_norm,
        clamp(peak, mean_norm, _HIGHEST_PEAK * mean_norm),
        blend(old.mean_loss, loss, weight),
        blend(old.mean_jitter, jitter, _moving_weight(at_least(steps, 1.0))),
        blend(or_else(old.mean_power, power), power, weight),
        blend(old.mean_lead, lead, weight),
        loss,
        raw_loss,
    )

    level = _CLIP * means.peak_norm
    usual_power, lead = level * means.mean_power, level * lead
    largest = _LARGEST_STEP * (1 + (steps + 1) / _FADING_STEPS) ** -0.5
    believable = at_most(
        _JITTERS * means.mean_jitter + _SMALLEST_STEP * usual_power, largest * usual_power
    ) + _DESCENT_CREDIT * level * at_least(-means.mean_lead, 0.0)
    excess = at_most(_GAIN * (means.mean_loss - bound) + lead, believable)
    step = polyak_step(excess, level * power, usual_power) * (steps + 1) / (steps + _WARM_UP)
    scale = 1 / at_least(at_least(norm * robust, level), TINY)
    return means, Plan(step, scale, weight, linear_weight(steps + 1), norm > largest_usual)


def _moving_weight(count: Value) -> Value:
    """Return the newest of `count` samples' share in a bias-corrected moving average."""
    return (1 - _DECAY) / (1 - _DECAY**count)
