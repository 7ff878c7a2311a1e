"""What the driver needs of a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from surestep.checks import check_number
from surestep.methods.workers import Workers
from surestep.prox.protocol import Array, Prox
from surestep.rules.arithmetic import Value

# A number, or a function of the count k = 0, 1, ... of steps taken.
Schedule = float | Callable[[int], float]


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


_RANGES: dict[str, dict[str, Any]] = {
    "step": {},
    "clip": {"strict": True, "infinite": True},
    "shift_rate": {"highest": 1.0},
    "lower_bound": {"lowest": -float("inf")},
    "safeguard": {"word": "smooth"},
    "averaging": {"word": "growing"},
    "c": {"strict": True},
    "cap": {"strict": True, "infinite": True},
    "batches_per_epoch": {"lowest": 1.0},
}
_SCHEDULED = ("step", "clip", "shift_rate")
_OPTIONAL = ("batches_per_epoch",)


@dataclass(frozen=True)
class Checked:
    """Checks each field by its name: a name means the same in every method."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            exempt = callable(value) if name in _SCHEDULED else value is None and name in _OPTIONAL
            if name in _RANGES and not exempt:
                check_number(name, value, **_RANGES[name])


def value_at(schedule: Schedule, k: int, name: str) -> Value:
    if not callable(schedule):
        return schedule
    value = schedule(k)
    # An array holds one value for each run of an ensemble.
    if not (isinstance(value, float) and 0 < value <= 1) and not getattr(value, "ndim", 0):
        check_number(f"{name}({k})", value, **_RANGES[name])
    return value
