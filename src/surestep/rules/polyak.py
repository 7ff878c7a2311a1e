"""Polyak step sizes.

From Oikonomou and Loizou, "Safeguarded Stochastic Polyak Step Sizes for Non-smooth Optimization".
"""

from surestep.rules.arithmetic import TINY, Value, at_least, at_most
from surestep.rules.averaging import blend

SAFEGUARD_DECAY = 0.9
BELOW_BOUND = (
    "A loss was below lower_bound. Set lower_bound to a value that no batch's loss can go under: "
    "a wrong one stalls the papers' Polyak steps, and SureStep goes on without it."
)


def polyak_step(excess: Value, squared_norm: Value, safeguard: Value) -> Value:
    """Return max(excess, 0) / max(|g|^2, M).

    The excess is the loss above its lower bound; iterate averaging adds <g, z - x> to it.
    """
    divisor = at_least(squared_norm, safeguard)
    return at_least(excess, 0.0) * (divisor > 0) / at_least(divisor, TINY)


def capped_step(excess: Value, squared_norm: Value, c: Value, cap: Value) -> Value:
    """Return SPS_max's min(excess / (c |g|^2), cap)."""
    return at_most(polyak_step(excess, c * squared_norm, 0.0), cap)


def smooth_cap(cap: Value, step: Value, growth: Value) -> Value:
    """Return growth * step. A step of zero leaves the cap, which would else stay zero for ever."""
    return growth * step + cap * (step == 0)


def cap_growth(batches_per_epoch: float) -> float:
    """Return tau^(batch / n) with the paper's tau = 2: the cap may double in an epoch."""
    return 2 ** (1 / batches_per_epoch)


def smooth_safeguard(previous: Value, squared_norm: Value, steps_taken: Value) -> Value:
    """Return M_t = 0.9 M_(t-1) + 0.1 |g_t|^2, starting from M_0 = |g_0|^2."""
    return blend(previous, squared_norm, 1 - SAFEGUARD_DECAY * at_most(steps_taken, 1.0))
