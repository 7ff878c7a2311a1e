"""What all penalties and sets have in common."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from surestep._core import Array, Value

Prox = Callable[[Array, float], Array]


def identity(x: Array, step: float) -> Array:
    """The prox of no penalty."""
    return x


def is_separable(prox: Prox) -> bool:
    """Tell whether the prox treats each coordinate alone, and so takes a step for each."""
    return prox is identity or bool(getattr(prox, "separable", False))


@dataclass(frozen=True)
class CheckedProx:
    """A user's prox, whose results are copied and checked."""

    prox: Prox

    @property
    def separable(self) -> bool:
        return is_separable(self.prox)

    def __call__(self, x: Array, step: float) -> Array:
        # A copy too, since a prox may write to its argument.
        result = np.array(self.prox(x.copy(), step), float)
        if result.shape != x.shape:
            raise ValueError(f"The prox returned shape {result.shape}, but x has {x.shape}.")
        return result


def penalty_of(prox: Prox | None, x: Array) -> float:
    """Return the prox's value. One that is a bare function counts as a set that holds x."""
    return float(getattr(prox, "value", lambda x: 0.0)(x))


def number_or_array(name: str, value: ArrayLike) -> Value:
    """Return a private copy. A number stays a float, so that it also combines with tensors."""
    array = np.array(value, float)
    if np.isnan(array).any():
        raise ValueError(f"{name} must be a number or an array of numbers; got {value!r}.")
    return array if array.ndim else float(array)


def check_shape(name: str, value: Value, x: Array) -> None:
    """Require a parameter to broadcast to the shape of x."""
    shape = getattr(value, "shape", ())
    if not shape or shape == x.shape:
        return
    axes = zip(shape[::-1], x.shape[::-1], strict=False)
    if len(shape) > x.ndim or any(given not in (1, wanted) for given, wanted in axes):
        raise ValueError(f"{name} has shape {shape}, but x has {tuple(x.shape)}.")


def strength(alpha: ArrayLike) -> Value:
    result = number_or_array("alpha", alpha)
    if not np.all((result >= 0) & np.isfinite(result)):
        raise ValueError(f"alpha must be finite and at least 0; got {alpha!r}.")
    return result
