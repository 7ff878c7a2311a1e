"""A line search for convex functions that reads only their slope."""

from collections.abc import Callable
from typing import TypeVar

from surestep.rules.arithmetic import clamp

Detail = TypeVar("Detail")

# Accept a slope within these shares of the first one, before and after the minimum.
_UNDERSHOOT, _OVERSHOOT = 0.3, 0.03
_MAX_PROBES = 40


def search(
    probe: Callable[[float], tuple[float, Detail]], first_slope: float, longest: float
) -> tuple[float, Detail]:
    """Return a length near the minimum, trying 1 first, and what else `probe` returned there."""
    short, short_slope = 0.0, first_slope
    long: float | None = None
    long_slope = 0.0
    length = min(1.0, longest)
    for _ in range(_MAX_PROBES):
        slope, detail = probe(length)
        near = _UNDERSHOOT * first_slope <= slope <= -_OVERSHOOT * first_slope
        if near or first_slope == 0 or (slope < 0 and length == longest):
            return length, detail
        if slope < 0:
            short, short_slope = length, slope
        else:
            long, long_slope = length, slope
        if long is None:
            length = min(2 * length, longest)
            continue
        share = clamp(short_slope / (short_slope - long_slope), 0.1, 0.9)
        # A slope that levels off, as a kinked loss's does, makes the secant overshoot.
        length = short + (long - short) * (share / 2 if short == 0 and share <= 0.5 else share)
    return short, probe(short)[1]
