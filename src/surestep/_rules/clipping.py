"""Clipping, and clipping around a learned shift.

From Gorbunov et al., "High-Probability Convergence for Composite and Distributed Stochastic
Minimization and Variational Inequalities with Heavy-Tailed Noise". The methods go by the paper's
names, such as Prox-clipped-SGD-shift.
"""

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_least, at_most


def clip_factor(norm: Value, level: Value) -> Value:
    """Return min(1, level / norm), which scales a vector of this norm to at most the level."""
    return at_most(level / at_least(norm, TINY), 1.0)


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
