"""The defaults' step size: a distance over the root of summed squared gradients.

From Ivgi, Hinder and Carmon, "DoG is SGD's Best Friend". Here both fade at each restart, so that a
far or steep start is forgotten.
"""

from typing import NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import at_least, or_else, root

# The shares of the distance and of the squares that a restart keeps.
DISTANCE_KEPT, SQUARES_KEPT = 0.4, 0.3
# A restart first moves each toward the last stage's own, by this power of their ratio.
DISTANCE_POWER, SQUARES_POWER = 0.5, 0.25


class DoG(NamedTuple):
    """The figures of one step size, or arrays of them with an entry for each coordinate."""

    distance: Value
    squares: Value = 0.0
    stage_distance: Value = 0.0
    stage_squares: Value = 0.0

    @property
    def step(self) -> Value:
        """It is 0 until there has been a gradient."""
        return (self.squares > 0) * self.distance / root(or_else(self.squares, 1.0))

    def extended(self, distance: Value, square: Value) -> "DoG":
        """Take in a distance from the stage's start, and a squared gradient."""
        return DoG(
            at_least(self.distance, distance),
            self.squares + square,
            at_least(self.stage_distance, distance),
            self.stage_squares + square,
        )

    def restarted(self, noise_share: Value, least_distance: Value = 0.0) -> "DoG":
        """Squares that were a steady descent, and not noise, are no reason for short steps."""
        distance = self.distance ** (1 - DISTANCE_POWER) * self.stage_distance**DISTANCE_POWER
        squares = self.squares ** (1 - SQUARES_POWER) * self.stage_squares**SQUARES_POWER
        distance = at_least(DISTANCE_KEPT * distance, least_distance)
        return DoG(distance, SQUARES_KEPT * noise_share * squares)

    def halved(self) -> "DoG":
        return self._replace(squares=4 * self.squares)
