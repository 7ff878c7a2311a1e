"""What the driver needs of a method."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from surestep.checks import check_parameter
from surestep.methods.workers import Workers
from surestep.prox.protocol import Array, Prox
from surestep.rules.arithmetic import Value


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
    def start(self, x0: Array, workers: Workers) -> State: ...

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State: ...

    def recommend(self, state: State, mean: Array) -> Array: ...


@dataclass(frozen=True)
class Checked:
    """Checks each field by its name: a name means the same in every method."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_parameter(name, value)
