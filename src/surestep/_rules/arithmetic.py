"""The comparisons that rules are built from, for floats, arrays and tensors alike."""

import sys
from typing import Any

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


def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    """Choose by a comparison. Multiplying by 0 would not do, as a value may be infinite."""
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    return _library(condition).where(condition, chosen, otherwise)


def stamp(carrier: Value, value: Value, byte: int) -> Value:
    """Return the carrier with byte 0 or 1 of the value's hash in place of its last 8 bits.

    So `stamp(stamped, value, byte) != stamped` shows that the value has changed since, at no cost
    in memory. Both are arrays of one type. A carrier that is nearly 0 becomes 0, and shows nothing.
    """
    library = _library(carrier)
    double = carrier.dtype == library.float64
    integer = library.int64 if double else library.int32
    bits = value.view(integer)
    bits = bits ^ (bits >> 32) if double else bits
    digest = ((bits ^ (bits >> 16)) >> 8 * byte) & 255
    stamped = ((carrier.view(integer) & -256) | digest).view(carrier.dtype)
    return where(abs(carrier) < TINY, 0.0, stamped)


def _library(array: Value) -> Any:
    """Return NumPy or JAX's NumPy, or else PyTorch, whose tensors do not name their library."""
    named = hasattr(array, "__array_namespace__")
    return array.__array_namespace__() if named else sys.modules["torch"]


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
