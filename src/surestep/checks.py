"""Checks of the parameters that methods, penalties and optimizers share. Internal."""

from numbers import Integral, Real
from typing import Any

import numpy as np


def check_number(
    name: str,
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
    raise ValueError(f"{name} must be {wanted}{f' or {word!r}' if word else ''}; got {value!r}.")


def check_count(name: str, value: Any, lowest: int = 1) -> None:
    if not (isinstance(value, Integral) and int(value) >= lowest):
        raise ValueError(f"{name} must be a whole number of at least {lowest}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Any) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
