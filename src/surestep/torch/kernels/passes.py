"""What each pass does to one value of the parameters.

A pass takes the gradient g, the parameter x, three buffers and a tuple of coefficients. It
returns the new x and buffers, and two terms to sum. The same formula runs on floats in a compiled
loop and on whole tensors. It has no literal numbers, which would promote single precision.
"""

from collections.abc import Callable
from typing import NamedTuple

from surestep.rules.arithmetic import Value, or_else, root
from surestep.rules.averaging import blend

Values = tuple[Value, ...]
Pass = Callable[[Value, Value, Value, Value, Value, Values], Values]
BUFFER_SLOTS = 3


class Effects(NamedTuple):
    """The state's names for a pass's buffers, and what the pass does besides reading them."""

    buffers: tuple[str, ...]
    writes: bool
    sums: bool


EFFECTS: dict[Pass, Effects] = {}


def _pass(*buffers: str, writes: bool = True, sums: bool = False) -> Callable[[Pass], Pass]:
    def register(formula: Pass) -> Pass:
        EFFECTS[formula] = Effects(buffers, writes, sums or not writes)
        return formula

    return register


def scramble(bits: Value) -> Value:
    """Return a value's term in its tensor's fingerprint, a sum that wraps around, from its bits."""
    # In a plain sum, an even number of changed signs would overflow to no change.
    return bits ^ (bits >> 23)


@_pass(writes=False)
def measure(g: Value, x: Value, a: Value, b: Value, c: Value, _: Values) -> Values:
    return x, a, b, c, g * g, abs(g)


@_pass()
def descend(g: Value, x: Value, a: Value, b: Value, c: Value, coefficients: Values) -> Values:
    step, decay = coefficients
    return x - (step * g + decay * x), a, b, c, g, g


@_pass("lag", writes=False)
def measure_lead(g: Value, x: Value, lag: Value, b: Value, c: Value, _: Values) -> Values:
    return x, lag, b, c, g * g, g * lag


@_pass("lag")
def follow(g: Value, x: Value, lag: Value, b: Value, c: Value, coefficients: Values) -> Values:
    """The state is z - x, not z, so that an outside change of x carries z along."""
    step, decay, weight = coefficients
    lag = lag - (step * g + decay * x)
    return x + weight * lag, lag - weight * lag, b, c, g, g


@_pass("z", "square", sums=True)
def sure_step(
    g: Value, y: Value, z: Value, square: Value, c: Value, coefficients: Values
) -> Values:
    """Sums <g, g / D> and <g, z - y> of the scaled gradient, for the next step."""
    step, decay, scale, square_weight, floor, mean_weight, z_share = coefficients
    g = scale * g
    # A value's first gradient starts its mean square, however late it comes.
    square = blend(or_else(square, g * g), g * g, square_weight)
    direction, lag = g / (root(square) + floor), z - y
    move = step * direction + decay * y
    return y + (mean_weight * lag - z_share * move), z - move, square, c, g * direction, g * lag


@_pass("shift", writes=False)
def measure_difference(g: Value, x: Value, h: Value, b: Value, c: Value, signs: Values) -> Values:
    difference = signs[0] * g - h
    return x, h, b, c, difference * difference, g * g


@_pass("shift")
def shift_descend(g: Value, x: Value, h: Value, b: Value, c: Value, coefficients: Values) -> Values:
    step, decay, sign, clip, rate = coefficients
    difference = clip * (sign * g - h)
    return x - (step * (h + difference) + decay * x), h + rate * difference, b, c, g, g


@_pass("shift", "z")
def shift_lead(g: Value, x: Value, h: Value, z: Value, c: Value, coefficients: Values) -> Values:
    z, h = shift_descend(g, z, h, c, c, coefficients)[:2]
    return x, h, z, c, g, g


@_pass("y", "z")
def triangle(g: Value, x: Value, y: Value, z: Value, c: Value, weights: Values) -> Values:
    y = blend(y, z, weights[0])
    return blend(y, z, weights[1]), y, z, c, g, g


@_pass("shift", "second_shift", writes=False)
def measure_half(
    g: Value, x: Value, h1: Value, h2: Value, c: Value, coefficients: Values
) -> Values:
    """One of `first` and `second` is 1 and the other 0, which picks the half step's shift."""
    sign, first, second = coefficients
    return measure_difference(g, x, first * h1 + second * h2, c, c, (sign,))


@_pass("shift", "second_shift", "anchor")
def half_step(
    g: Value, x: Value, h1: Value, h2: Value, anchor: Value, coefficients: Values
) -> Values:
    first, second, still = coefficients[5:]
    h, start = first * h1 + second * h2, (first + still) * x + second * anchor
    x, learned = shift_descend(g, start, h, h, h, coefficients[:5])[:2]
    h1, h2 = first * learned + (second + still) * h1, second * learned + (first + still) * h2
    return x, h1, h2, (first + second) * start + still * anchor, g, g
