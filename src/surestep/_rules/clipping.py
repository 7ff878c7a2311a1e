"""Clipping, and clipping around a learned shift.

From Gorbunov et al., "High-Probability Convergence for Composite and Distributed Stochastic
Minimization and Variational Inequalities with Heavy-Tailed Noise". The methods go by the paper's
names, such as Prox-clipped-SGD-shift.
"""

from typing import NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_least, at_most, or_else
from surestep._rules.averaging import blend, recent_weight

# A learned level is this many typical norms at first. It grows, so that its bias fades.
_LEEWAY, _GROWTH_STEPS, _GROWTH_POWER = 1.5, 100, 0.25
_SCALE_RECENCY = 10


class Lengths(NamedTuple):
    """What a learned clip level remembers of the norms |g - h|: the typical one, the last one, and
    the smaller of the last two.
    """

    scale: Value = 0.0
    latest: Value = 0.0
    repeated: Value = 0.0


def clip_factor(norm: Value, level: Value) -> Value:
    """Return min(1, level / norm), which scales a vector of this norm to at most the level."""
    return at_most(level / at_least(norm, TINY), 1.0)


def learned_clip(
    old: Lengths, steps_taken: Value, norm: Value, level: Value | None
) -> tuple[Value, Lengths]:
    """Return a clip factor and what to remember. Without a level, it follows the recent norms.

    That rule is surestep's own.
    """
    scale = or_else(old.scale, norm)
    if level is None:
        growth = (1 + steps_taken / _GROWTH_STEPS) ** _GROWTH_POWER
        # One long difference may be an outlier. Two in a row are a change of the gradient.
        level = _LEEWAY * at_least(growth * scale, old.repeated)
    factor = clip_factor(norm, level)
    scale = blend(scale, factor * norm, recent_weight(steps_taken, _SCALE_RECENCY))
    return factor, Lengths(scale, norm, at_most(norm, old.latest))


def shift_update(
    shift: Value, difference: Value, factor: Value, rate: Value
) -> tuple[Value, Value]:
    """Return the estimate h + D and the next shift h + nu D, where D = clip(g - h, lambda).

    The difference is g - h, and the factor is its `clip_factor`.
    """
    clipped = factor * difference
    return shift + clipped, shift + rate * clipped


def triangle_step(step: Value, steps_taken: Value) -> Value:
    """Return the similar-triangles method's s = (k + 2) / (2 a L), where `step` is 1 / (a L)."""
    return (steps_taken + 2) * step / 2


def triangle_weight(step: Value, earlier_steps: Value) -> Value:
    """Return z's share in (S y + s z) / (S + s), where S is the sum of the earlier steps."""
    return step / at_least(earlier_steps + step, TINY)
