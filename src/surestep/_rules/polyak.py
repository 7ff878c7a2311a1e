"""Polyak step sizes.

From Oikonomou and Loizou, "Safeguarded Stochastic Polyak Step Sizes for Non-smooth Optimization".
The paper labels its equations by name, such as (SPS_safe), and the docstrings cite those labels.

The *excess* is a step's numerator: the batch's loss above its lower bound, f - l. Under (IMA) it
also has the *lead* <g, z - x>, which is the paper's lambda_t <g, x^t - x^(t-1)>: what the loss
would gain, to first order, on the way from the average x to the iterate z that leads it.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_least, at_most, or_else
from surestep._rules.averaging import blend, momentum_weight

Safeguard = float | Literal["smooth"]
Averaging = float | Literal["growing"]

# Appendix D's beta.
_SAFEGUARD_DECAY = 0.9
# A step must stay finite in single precision, however small the gradient.
LARGEST_STEP = 1e30
BELOW_BOUND = (
    "A loss was below lower_bound. Set lower_bound to a value that no batch's loss can go under: "
    "a wrong one stalls the papers' Polyak steps, and SureStep goes on without it."
)


class Sized(NamedTuple):
    """A step size, whether a safeguard or cap set it, and what the next step must be given."""

    step: Value
    limited: Value = False
    memory: Value = 0.0


def polyak_step(excess: Value, squared_norm: Value, safeguard: Value) -> Value:
    """Return max(excess, 0) / max(|g|^2, M): Section 2's (SPS_safe) and (IMA-SPS_safe).

    With M = 0 and the loss at the optimum for l, it is Section 1's (SPS*) and (IMA-SPS).
    """
    divisor = at_least(squared_norm, safeguard)
    return at_least(excess, 0.0) * (divisor > 0) / at_least(divisor, TINY)


def bounded(step: Value, max_step: Value | None) -> Value:
    """Return the step, no larger than `max_step` or than single precision allows."""
    return at_most(step, LARGEST_STEP if max_step is None else at_most(max_step, LARGEST_STEP))


def smooth_safeguard(previous: Value, squared_norm: Value, steps_taken: Value) -> Value:
    """Return Appendix D's M_t = beta M_(t-1) + (1 - beta) |g_t|^2, from M_0 = |g_0|^2."""
    return blend(previous, squared_norm, 1 - _SAFEGUARD_DECAY * at_most(steps_taken, 1.0))


def safeguarded_step(
    excess: Value, squared_norm: Value, memory: Value, k: Value, safeguard: Safeguard
) -> Sized:
    """Size step k by (SPS_safe), with a fixed or a smooth M."""
    level = smooth_safeguard(memory, squared_norm, k) if safeguard == "smooth" else 1.0 * safeguard
    return Sized(polyak_step(excess, squared_norm, level), level > squared_norm, level)


def capped_step(
    excess: Value,
    squared_norm: Value,
    memory: Value,
    c: float,
    cap: float,
    batches_per_epoch: float | None,
) -> Sized:
    """Size a step by Section 2's (SPS_max), min(excess / (c |g|^2), cap), or (Smooth SPS_max).

    The smooth cap is tau^(b / n) times the last step, with tau = 2: it may double in an epoch.
    """
    level = or_else(memory, bounded(LARGEST_STEP, cap))
    step = at_most(polyak_step(excess, c * squared_norm, 0.0), level)
    if batches_per_epoch is None:
        return Sized(step, step == level)
    # A step of zero leaves the cap as it was, or no step could follow.
    return Sized(step, step == level, or_else(2 ** (1 / batches_per_epoch) * step, level))


def network_step(
    size: Callable[[Value, Value], Sized],
    loss: Value,
    squared_norm: Value,
    lead: Value,
    bound: Value,
    max_step: Value | None,
) -> Sized:
    """Size an optimizer's step by one of those rules, of an excess and a squared norm."""
    sized = size(loss - bound + lead, squared_norm)
    step = bounded(sized.step, max_step)
    return Sized(step, sized.limited | (step < sized.step), sized.memory)


def averaging_weight(averaging: Averaging, steps_taken: Value) -> Value:
    """Return z's share in (IMA), for a fixed lambda or for lambda_t = t."""
    return momentum_weight(steps_taken if averaging == "growing" else averaging)
