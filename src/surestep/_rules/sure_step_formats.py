"""SureStep's statistics, from the formats of earlier releases."""

from collections.abc import Mapping

from surestep._core import Value
from surestep._rules.sure_step import Statistics, Sums, SureStepRule, shortening

# Those releases clipped to this many peak norms.
_EARLIER_CLIP = 0.5


def upgraded(
    rule: SureStepRule, old: Mapping[str, Value], variation: Value, count: Value
) -> dict[str, Value]:
    """Return statistics that go on with the same clip level and average, from the same step."""
    norm, steps = _EARLIER_CLIP / rule.clip * old["peak_norm"], old["steps"]
    new = Statistics(
        gradient_norm=old["gradient_norm"],
        mean_squared_norm=norm**2,
        usual_norm=norm,
        highest_usual_norm=norm,
        age=steps,
        step_size=old["step_size"],
        count=count * (steps > 0),
        highest_lr=1.0 * (steps > 0),
        full_step=old["step_size"] * shortening(rule.noise(variation, steps)),
        mean_variation=variation,
        mean_metric_norm=old["mean_power"],
        # The lead starts at 0, and needs a window's worth of steps to be set against.
        averaged_diffusion=old["step_size"] ** 2 * old["mean_power"],
        mean_loss=old["mean_loss"],
        below_bound=old["below_bound"],
    )
    return new._asdict() | Sums(old["power"], old["lead"] / rule.momentum)._asdict()


def lag_from(rule: SureStepRule, offset: Value) -> Value:
    """Return y - x, given z - y."""
    return (1 / rule.momentum - 1) * offset
