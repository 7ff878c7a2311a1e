"""The prox of a penalty that acts on each coordinate alone."""

from surestep._core import Value
from surestep._rules.arithmetic import clamp, soft_threshold


def shrink(value: Value, l1: Value, l2: Value, lower: Value, upper: Value) -> Value:
    """Minimize (u - value)^2 / 2 + l1 |u| + l2 u^2 / 2 over lower <= u <= upper."""
    return clamp(soft_threshold(value, l1) / (1 + l2), lower, upper)


def elastic_net(value: Value, l1: Value, l2: Value) -> Value:
    """Return l1 |value| + l2 value^2 / 2."""
    return l1 * abs(value) + l2 * value * value / 2
