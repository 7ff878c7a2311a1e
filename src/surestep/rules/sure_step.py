"""The numbers behind a step of the network optimizer, SureStep."""

from typing import NamedTuple

from surestep.rules.arithmetic import Value, at_least, at_most
from surestep.rules.averaging import blend, linear_weight
from surestep.rules.clipping import clip_factor
from surestep.rules.polyak import polyak_step

# Gradients are taken at y = MOMENTUM x + (1 - MOMENTUM) z.
MOMENTUM = 0.9
_DECAY = 0.99
_OUTLIER = 2.0
_WARM_UP = 50


class Means(NamedTuple):
    """Moving averages of the clipped norm, the capped loss, <g, g / D> and <g, z - y>."""

    mean_norm: Value
    mean_loss: Value
    mean_power: Value
    mean_lead: Value


class Plan(NamedTuple):
    """A step's coefficients."""

    step: Value
    clip: Value
    square_weight: Value
    floor: Value
    mean_weight: Value


def moving_weight(count: Value) -> Value:
    """Return the newest of `count` samples' share in a bias-corrected moving average."""
    return (1 - _DECAY) / (1 - _DECAY**count)


def plan_step(
    means: Means, steps: Value, excess: Value, norm: Value, power: Value, lead: Value
) -> tuple[Means, Plan]:
    weight = moving_weight(steps + 1)
    clip = clip_factor(norm, _OUTLIER * means.mean_norm + norm * (means.mean_norm == 0))
    excess = at_least(excess, 0.0)
    excess = at_most(excess, _OUTLIER * means.mean_loss + excess * (means.mean_loss == 0))
    means = Means(
        blend(means.mean_norm, clip * norm, weight),
        blend(means.mean_loss, excess, weight),
        blend(means.mean_power, power, weight),
        lead,
    )
    step = polyak_step(means.mean_loss + lead, power, means.mean_power)
    step = step * at_most((steps + 1) / _WARM_UP, 1.0)
    return means, Plan(step, clip, weight, 1e-8 * means.mean_norm, linear_weight(steps + 1))
