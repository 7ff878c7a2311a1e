"""What the driver needs of a method."""

from typing import Any, NamedTuple, Protocol

from surestep._core import Array, Value
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox


class State(NamedTuple):
    """Where a run is. Nothing in it is ever changed in place, so a step can be abandoned.

    `memory` is the method's own. `term` is what the last step adds to the mean of the iterates,
    and `clipped` the share of workers that it clipped or safeguarded.
    """

    x: Array
    memory: Any = None
    term: Array | None = None
    step: Value = 0.0
    clipped: Value = 0.0


class Method(Protocol):
    """The type of everything in `surestep.methods`: what `minimize` and `solve_vi` can run.

    A method holds only parameters, so one object can serve many runs. The driver calls the three
    functions below. Their `State` and `Workers` are internal, and may change between releases.
    """

    def start(self, x0: Array, workers: Workers) -> State:
        """Return the state before the first step."""

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        """Draw from the workers, and return the state after step k = 0, 1, ..."""

    def recommend(self, state: State, mean: Array) -> Array:
        """Return the method's answer, given the plain mean of its iterates."""
