"""Checks of the parameters that methods, penalties and optimizers share."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from surestep._core.errors import InputError, Option

# A number, or a function of the count k = 0, 1, ... of steps taken.
Schedule = float | Callable[[int], float]

# A name means the same in every method and optimizer.
_RANGES: dict[str, dict[str, Any]] = {
    "clip": {"strict": True, "infinite": True},
    "shift_rate": {"highest": 1.0},
    "lower_bound": {"lowest": -np.inf},
    "safeguard": {"word": "smooth"},
    "averaging": {"word": "growing"},
    "c": {"strict": True},
    "cap": {"strict": True, "infinite": True},
    "batches_per_epoch": {"lowest": 1.0},
    **{name: {} for name in ("step", "weight_decay", "radius", "total")},
    "max_step": {"strict": True, "infinite": True},
}
_SCHEDULED = ("step", "clip", "shift_rate")
_OPTIONAL = ("batches_per_epoch", "max_step")
# The highest usual learning rates of Adam and of SGD.
LARGEST_ADAM_RATE, LARGEST_LEFTOVER_RATE = 0.01, 0.1


def check_number(
    name: str | Option,
    value: Any,
    lowest: float = 0.0,
    highest: float = np.inf,
    *,
    strict: bool = False,
    infinite: bool = False,
    word: str | None = None,
) -> None:
    """Require the word, or a number in the range. If `strict`, `lowest` itself is out."""
    if isinstance(value, str) and value == word:
        return
    if isinstance(value, Real) and (infinite or np.isfinite(float(value))):
        number = float(value)
        if (lowest < number if strict else lowest <= number) and number <= highest:
            return
    limits = [f"above {lowest:g}" if strict else f"of at least {lowest:g}"] * (lowest > -np.inf)
    limits += [f"at most {highest:g}"] * (highest < np.inf)
    wanted = f"a number {' and '.join(limits)}" if limits else "a finite number"
    raise InputError(name, f" must be {wanted}{f' or {word!r}' if word else ''}; got {value!r}.")


def check_count(name: str, value: Any, lowest: int = 1) -> None:
    if not (isinstance(value, Integral) and int(value) >= lowest):
        raise ValueError(f"{name} must be a whole number of at least {lowest}; got {value!r}.")


def check_choice(name: str | Option, value: Any, choices: Any) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(name, f" must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_parameter(name: str, value: Any) -> None:
    """Check a method's parameter by its name. A schedule is checked when it is called."""
    exempt = callable(value) if name in _SCHEDULED else value is None and name in _OPTIONAL
    if name in _RANGES and not exempt:
        check_number(name, value, **_RANGES[name])


def warn_of_leftover_rate(lr: float, stacklevel: int) -> bool:
    """Warn if the peak of an `lr` looks meant for Adam or SGD, and tell whether it does."""
    if leftover := 0 < lr <= LARGEST_LEFTOVER_RATE:
        warnings.warn(
            f"lr={lr:g} makes every step that much smaller: lr is a multiplier. Use lr=1, in place "
            "of any trainer's default too, and let any schedule peak at 1.",
            RuntimeWarning,
            stacklevel=stacklevel + 1,
        )
    return leftover


def value_at(schedule: Schedule, k: Any, name: str) -> Any:
    """Return a schedule's value. An array of them, or a tensor on its device, goes unchecked."""
    if not callable(schedule):
        return schedule
    value = schedule(k)
    if not (0 < value <= 1 if isinstance(value, float) else hasattr(value, "shape")):
        check_number(f"{name}({k:.0f})", value, **_RANGES[name])
    return value


class Checked:
    """Checks each field by its name: a name means the same everywhere."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_parameter(name, value)
