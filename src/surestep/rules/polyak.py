"""Polyak step sizes.

From Oikonomou and Loizou, "Safeguarded Stochastic Polyak Step Sizes for Non-smooth Optimization".
"""

from surestep.rules.arithmetic import TINY, Value, at_least
from surestep.rules.averaging import blend

SAFEGUARD_DECAY = 0.9


def polyak_step(excess: Value, squared_norm: Value, safeguard: Value) -> Value:
    """Return max(excess, 0) / max(|g|^2, M).

    The excess is the loss above its lower bound; iterate averaging adds <g, z - x> to it.
    """
    return at_least(excess, 0.0) / at_least(at_least(squared_norm, safeguard), TINY)


def smooth_safeguard(previous: Value, squared_norm: Value, steps_taken: Value) -> Value:
    """Return M_t = 0.9 M_(t-1) + 0.1 |g_t|^2, starting from M_0 = |g_0|^2."""
    return blend(previous, squared_norm, 1 - SAFEGUARD_DECAY * (steps_taken > 0))
