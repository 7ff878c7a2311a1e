"""Telling which of SureStep's weights were changed from outside, at no cost in memory.

The last bits of a weight's two buffers hold a 16-bit hash of the value that the rule left. One edit
in 65,536 is missed, and then carries that weight's z and x along with it.
"""

from typing import NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import stamp
from surestep._rules.updates import Outcome, Update


def stamped(y: Value, lag: Value, square: Value) -> tuple[Value, Value]:
    return stamp(lag, y, 0), stamp(square, y, 1)


def is_edited(y: Value, lag: Value, square: Value) -> Value:
    new_lag, new_square = stamped(y, lag, square)
    return (new_lag != lag) | (new_square != square)


class Stamped(NamedTuple):
    """Tells an update which weights were edited, and stamps what it returns."""

    update: Update

    def apply(self, g: Value, y: Value, lag: Value, square: Value, *more: Value) -> Outcome:
        new, terms = self.update.apply(g, y, lag, square, is_edited(y, lag, square), *more)
        return (new[0], *stamped(*new)), terms


class StampedAlong(Stamped):
    """The same, for an update that is given its direction."""

    buffers = ("lag", "square", "direction")
