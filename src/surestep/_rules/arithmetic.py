"""The comparisons that rules are built from, for floats, arrays and tensors alike."""

from surestep._core import Value

# A floor for divisors that may be zero. It is a normal number in single precision too.
TINY = 1e-36
_NUMBERS = (float, int)


def at_least(value: Value, floor: Value) -> Value:
    """Return the larger of the two, element by element."""
    if not isinstance(value, _NUMBERS):
        return value.clip(min=floor)
    if isinstance(floor, _NUMBERS):
        return floor if value < floor else value
    return floor.clip(min=value)


def at_most(value: Value, cap: Value) -> Value:
    """Return the smaller of the two, element by element."""
    if not isinstance(value, _NUMBERS):
        return value.clip(max=cap)
    if isinstance(cap, _NUMBERS):
        return cap if value > cap else value
    return cap.clip(max=value)


def or_else(value: Value, fallback: Value) -> Value:
    """Return the value, or the finite fallback where it is zero."""
    # Adding the value gives a float fallback a tensor's precision.
    return value + (value == 0) * (value + fallback)


def root(value: Value) -> Value:
    """Return the square root. In a kernel, unlike a power, it keeps single precision."""
    return value**0.5


def clamp(value: Value, low: Value, high: Value) -> Value:
    """Return the point of [low, high] that is nearest to the value."""
    return at_most(at_least(value, low), high)


def soft_threshold(value: Value, amount: Value) -> Value:
    """Move the value toward zero by the amount, and stop at zero."""
    return value - clamp(value, -amount, amount)
