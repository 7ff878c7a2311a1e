"""A line search for convex functions that reads only their slope."""

from collections.abc import Callable

from surestep._rules.arithmetic import clamp

# Accept a slope within these shares of the first one, before and after the minimum.
_UNDERSHOOT, _OVERSHOOT = 0.3, 0.03
_MAX_PROBES = 40


def search(slope_at: Callable[[float], float], first_slope: float) -> float:
    """Return a length near the minimum, trying 1 first."""
    short, short_slope = 0.0, first_slope
    long: float | None = None
    long_slope = 0.0
    length = 1.0
    for _ in range(_MAX_PROBES):
        slope = slope_at(length)
        near = _UNDERSHOOT * first_slope <= slope <= -_OVERSHOOT * first_slope
        if near or first_slope >= 0:
            return length
        if slope < 0:
            short, short_slope = length, slope
        else:
            long, long_slope = length, slope
        if long is None:
            length *= 2
            continue
        share = clamp(short_slope / (short_slope - long_slope), 0.1, 0.9)
        length = short + share * (long - short)
    return short
